"""Exact family statistics of linear-Gaussian models."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular

from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.gaussian.moments import FetchedMoments, WholeMoments, fits
from ikl.backends.gaussian.statistics import Fitted, GaussianStatistics, Mixture, entropy
from ikl.backends.layout import Family, Fit, Layout
from ikl.core.environments import Environments
from ikl.core.model import Model


class ExactGaussian(GaussianStatistics):
    """Environments that are all linear-Gaussian models."""

    def __init__(self, envs: Environments) -> None:
        self.layout = Layout(envs)
        self._models = [cast(GaussianModel, envs.sources[name]) for name in self.layout.environments]
        self.counts = np.full(len(envs), np.inf)
        width = len(self.layout.variables)
        whole = fits(self.layout.targets, width)
        means, spreads, within = [], [], np.zeros((width, width))
        for mean, root in map(self._solve, self._models):
            covariance = root @ root.T
            means.append(mean)
            spreads.append(covariance if whole else covariance.diagonal().copy())
            within += covariance / len(envs)
        arrays = np.stack(means), np.stack(spreads)
        self.moments = WholeMoments(*arrays) if whole else FetchedMoments(*arrays, within, self._fetch)

    def _solve(self, model: GaussianModel) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and a square root of the covariance: each variable as a sum of independent noises."""
        order = model.graph.order
        weights, intercepts, variances = model.arrays(order)
        sources = np.column_stack([intercepts, np.diag(np.sqrt(variances))])
        solved = solve_triangular(-weights, sources, lower=True, unit_diagonal=True, check_finite=False)
        solved = solved[np.argsort([self.layout.position[node] for node in order])]
        return solved[:, 0], solved[:, 1:]

    def _fetch(self, keys: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        roots = ((env, self._solve(self._models[env])[1]) for env in keys)
        return {env: (root @ root.T).take(keys[env]) for env, root in roots}

    def joint_entropies(self) -> np.ndarray:
        noises = [[m.mechanisms[node].variance for node in self.layout.variables] for m in self._models]
        return entropy(np.array(noises)).sum(1)

    def residual_variances(self, model: GaussianModel, forms: np.ndarray) -> np.ndarray:
        # From the square root, which keeps twice the digits when variances dwarf the noise.
        return np.stack([((forms @ self._solve(truth)[1]) ** 2).sum(1) for truth in self._models], 1)

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        return self.gaussian_cross_entropies(cast(GaussianModel, model))

    def batch_cross_entropies(self, fit: Fitted, mixture: Mixture) -> np.ndarray:
        fixed = self.constant()[fit.nodes] & (fit.variance > 0)[:, None]
        return np.where(fixed, np.inf, super().batch_cross_entropies(fit, mixture))

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        if (self.constant() & ~self.layout.targets).any():
            return self.cells(families, self.cross_entropies(families, fit)).mean(1)
        return super().losses(families, fit)
