"""Exact family statistics of linear-Gaussian models."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from ikl.backends.base import Backend, Joint
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.gaussian.moments import ComputedMoments, WholeMoments, fits
from ikl.backends.gaussian.propagation import propagations
from ikl.backends.gaussian.regression import Regression
from ikl.backends.gaussian.statistics import Fitted, GaussianStatistics, entropy
from ikl.backends.layout import Family, Fit, Layout, Pool
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model

SHAKY = 1e4  # a variance that is this many times smaller than its terms has lost digits
WHOLE = 300  # nodes up to which all covariances cost less than finding those that families ask for


class ExactGaussian(GaussianStatistics):
    """Environments that are all linear-Gaussian models.

    Covariances serve most families. Where variances dwarf the noise, a family is redone from their square
    roots, which keeps twice the digits.
    """

    def __init__(self, envs: Environments) -> None:
        self.layout = Layout(envs)
        self._models = [cast(GaussianModel, envs.sources[name]) for name in self.layout.environments]
        self.counts = np.full(len(envs), np.inf)
        self._parts = propagations(self.layout, self._models)
        means, variances, noises = (
            np.hstack([getattr(part, name) for part in self._parts]).T
            for name in ("means", "variances", "noises")
        )
        self._joint = entropy(noises).sum(1)
        swamped = np.sqrt((variances + means**2) / np.where(noises > 0, noises, np.inf))
        self.rounding = max(self.rounding, 1e-14 * swamped.sum(1).max())
        if not self.rounding < 1e-3:
            node = self.layout.variables[int(swamped.max(0).argmax())]
            raise IKLError(
                f"Node {str(node)!r} is over 1e11 times larger than its noise, so rounding would swamp the "
                "result. Scale the weights or the shifts down."
            )
        width = len(self.layout.variables)
        if width <= WHOLE and fits(self.layout.targets, width):
            a, b = np.triu_indices(width)
            covariances = np.empty((len(envs), width, width))
            covariances[:, a, b] = covariances[:, b, a] = self._covariances(a, b).T
            self.moments = WholeMoments(means, covariances)
        else:
            self.moments = ComputedMoments(means, variances, self._covariances)

    def _covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.hstack([part.covariances(first, second) for part in self._parts])

    def _roots(self, env: int, variables: np.ndarray) -> np.ndarray:
        part, model = (0, env) if len(self._parts) == 1 else (env, 0)
        return self._parts[part].roots(model, variables)

    def _mechanism(self, columns: np.ndarray, env: int) -> tuple[list[float], float] | None:
        """The coefficients and the variance of the last column's mechanism, if the others hold its parents alone."""
        *parents, node = map(self.layout.variables.__getitem__, columns.tolist())
        own = self._models[env].mechanisms[node]
        if own.weights.keys() != set(parents):
            return None
        return [*(-own.weights[parent] for parent in parents), 1.0], own.variance

    def _common_mechanism(self, columns: np.ndarray, envs: list[int]) -> tuple[list[float], float] | None:
        node = self.layout.variables[columns[-1]]
        own = [self._models[env].mechanisms[node] for env in envs]
        return self._mechanism(columns, envs[0]) if own.count(own[0]) == len(own) else None

    def _redo(
        self, fit: Regression, columns: np.ndarray, blocks: np.ndarray, weights: Callable[[int], np.ndarray]
    ) -> None:
        """Refit the shaky regressions of a batch by least squares on the square roots."""
        spreads = np.sqrt(np.einsum("bii->bi", blocks))
        repeats = np.c_[np.zeros(len(columns), bool), columns[:, 1:] == columns[:, :1]]  # from `padded`
        spreads[repeats] = 0
        terms = (np.abs(fit.coefficients) * spreads).sum(1) ** 2
        dropped = fit.rank < (spreads[:, :-1] > 0).sum(1)
        for b in np.flatnonzero((spreads[:, -1] > 0) & (dropped | (terms > SHAKY * fit.variance))).tolist():
            envs, free = np.flatnonzero(weights(b)), spreads[b] > 0
            shares, chosen = weights(b)[envs], columns[b, free]
            if (free | repeats[b]).all() and (known := self._common_mechanism(chosen, envs.tolist())):
                fit.coefficients[b, free], fit.variance[b] = known
                continue
            means = self.moments.means[np.ix_(envs, chosen)]
            roots = (self._roots(env, chosen) for env in envs.tolist())
            parts = zip(np.sqrt(shares), roots, means - shares @ means)
            stacked = np.vstack([w * np.vstack([root.T, apart]) for w, root, apart in parts])
            scaled = stacked[:, :-1] / spreads[b, free][:-1]
            slopes = np.linalg.lstsq(scaled, stacked[:, -1], rcond=1e-14)[0]
            fit.coefficients[b, free] = np.r_[-slopes / spreads[b, free][:-1], 1]
            fit.variance[b] = ((stacked[:, -1] - scaled @ slopes) ** 2).sum()

    def fitted(self, families: Sequence[Family], fit: Pool, everywhere: bool = False) -> Iterator[Fitted]:
        for batch in super().fitted(families, fit, everywhere):
            self._redo(batch, batch.columns, batch.blocks, batch.weights.__getitem__)
            yield batch

    def own(self, columns: np.ndarray, envs: np.ndarray) -> tuple[Regression, np.ndarray]:
        blocks = self.moments.blocks(envs, columns)
        fit = self.regress(blocks, self.counts[envs])
        self._redo(fit, columns, blocks, lambda b: 1.0 * (np.arange(len(self.counts)) == envs[b]))
        return fit, entropy(fit.variance)

    def variances_of(self, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        variances = super().variances_of(columns, coefficients)
        terms = np.einsum("bk,bke->be", np.abs(coefficients), np.sqrt(self.moments.variances.T[columns]))
        for b, env in np.argwhere(terms**2 > SHAKY * variances).tolist():
            if (known := self._mechanism(columns[b], env)) and known[0] == coefficients[b].tolist():
                variances[b, env] = known[1]
            else:
                variances[b, env] = ((coefficients[b] @ self._roots(env, columns[b])) ** 2).sum()
        return variances

    def joint(self) -> Joint:
        return Joint(self._joint)

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        return self.gaussian_cross_entropies(cast(GaussianModel, model))

    def batch_cross_entropies(self, fit: Fitted) -> np.ndarray:
        fixed = self.constant()[fit.nodes] & (fit.variance > 0)[:, None]
        return np.where(fixed, np.inf, super().batch_cross_entropies(fit))

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        if (self.constant() & ~self.layout.targets).any():
            return Backend.losses(self, families, fit)
        return super().losses(families, fit)
