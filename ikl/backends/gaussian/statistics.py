"""Linear-Gaussian family statistics from moments: what the exact and the sampled backend share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ikl.backends.base import Backend
from ikl.backends.gaussian.model import LOG_2PI, GaussianModel, Linear
from ikl.backends.gaussian.moments import Mixture, Moments
from ikl.backends.gaussian.regression import Regression, batches, padded, regress
from ikl.backends.layout import Family, Fit, Pool
from ikl.core.model import Model


@dataclass
class Fitted(Regression):
    """A batch of shared mechanisms."""

    at: np.ndarray  # positions among the families asked for
    columns: np.ndarray
    means: np.ndarray  # of the columns, in the mixture
    blocks: np.ndarray
    weights: np.ndarray  # of the environments, in the mixture
    rows: np.ndarray  # what the mixture is worth in independent rows; infinite if exact
    held_out: (
        bool  # whether environments outside the mixture pay for the fit's errors, as they do under a mask
    )

    @property
    def nodes(self) -> np.ndarray:
        return self.columns[:, -1]


def entropy(variance: np.ndarray) -> np.ndarray:
    """A Gaussian's entropy, and 0 for a constant, which is no coordinate."""
    return np.where(variance > 0, (LOG_2PI + 1 + np.log(np.where(variance > 0, variance, 1))) / 2, 0)


def peak(variance: np.ndarray) -> np.ndarray:
    """Its log-density at the mean, and 0 for a constant."""
    return (variance > 0) / 2 - entropy(variance)


def scale(variance: np.ndarray) -> np.ndarray:
    """What makes a residual's square the exponent of its density; 0 for a constant."""
    return (variance > 0) / np.sqrt(2 * np.where(variance > 0, variance, 1))


def cross_entropy(square: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The cross-entropy of a mechanism with this variance, where its residual has this mean square."""
    with np.errstate(divide="ignore", invalid="ignore"):
        spread = (LOG_2PI + np.log(variance) + square / variance) / 2
    return np.where(variance > 0, spread, np.where(square > 0, np.inf, 0))


class GaussianStatistics(Backend):
    """Regressions on each environment's moments. An exact environment is one with infinitely many rows."""

    name = "gaussian"
    draws = 1024
    moments: Moments
    counts: np.ndarray  # independent rows per environment
    covariates: tuple[int, ...] = ()  # their columns

    def log_bias(self, rows: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """The bias of a log residual variance."""
        return np.zeros(np.broadcast(rows, rank).shape)

    def regress(self, blocks: np.ndarray, rows: np.ndarray) -> Regression:
        """Regressions on blocks that stand for this many rows."""
        return regress(blocks)

    @cached_property
    def _mixtures(self) -> dict[Fit, tuple[np.ndarray, Mixture | None]]:
        return {}

    def _mixture(self, fit: Fit) -> tuple[np.ndarray, Mixture | None]:
        if fit not in self._mixtures:
            weights = self.weights(fit)
            self._mixtures[fit] = weights, self.moments.mixture(weights)
        return self._mixtures[fit]

    def weights(self, fit: Fit) -> np.ndarray:
        """Node by environment, as in `Layout.weights`."""
        return self.layout.weights(fit)

    def announce(self, families: Sequence[Family], where: np.ndarray) -> None:
        """Tell the moments which cells will be read."""

        def cells() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for at, columns in batches(families, self.covariates):
                which, envs = np.nonzero(where[at])
                yield envs, columns[which]

        self.moments.want(cells())

    def fitted(self, families: Sequence[Family], fit: Pool, everywhere: bool = False) -> Iterator[Fitted]:
        """The families' shared mechanisms, a batch at a time; `everywhere` if all environments get read."""
        pools, mixture = self._mixture(fit) if isinstance(fit, str) else (self.layout.pool((), fit), None)
        if everywhere := everywhere or mixture is None:
            self.announce(families, np.broadcast_to(True, (len(families), len(self.counts))))
        for at, columns in batches(families, self.covariates, len(self.counts) if everywhere else 1):
            weights = pools[columns[:, -1] if isinstance(fit, str) else at]
            if mixture is not None:  # one mixture per node serves all its families
                means, blocks = mixture(columns[:, -1], columns)
            else:
                means = self.moments.mixed_means(weights, columns)
                blocks = np.einsum("be,beij->bij", weights, self.second_moments(columns, means))
            with np.errstate(divide="ignore"):
                rows = 1 / (weights**2 @ (1 / self.counts))
            found = self.regress(blocks, rows)
            yield Fitted(
                found.variance,
                found.rank,
                found.coefficients,
                at,
                columns,
                means,
                blocks,
                weights,
                rows,
                not isinstance(fit, str),
            )

    def second_moments(self, columns: np.ndarray, about: np.ndarray) -> np.ndarray:
        """The columns' second moments about these means: family by environment."""
        apart = self.moments.means[:, columns].swapaxes(0, 1) - about[:, None]
        return self.moments.everywhere(columns) + apart[..., :, None] * apart[..., None, :]

    def offsets(self, fit: Fitted) -> np.ndarray:
        """The mean residual in every environment."""
        return np.einsum(
            "bk,bke->be", fit.coefficients, self.moments.means.T[fit.columns] - fit.means[:, :, None]
        )

    def squares(self, fit: Fitted) -> np.ndarray:
        """The mean squared residual in every environment."""
        return self.variances_of(fit.columns, fit.coefficients) + self.offsets(fit) ** 2

    def own(self, columns: np.ndarray, envs: np.ndarray) -> tuple[Regression, np.ndarray]:
        """Environments' own conditionals, with their entropies."""
        fit = self.regress(self.moments.blocks(envs, columns), self.counts[envs])
        return fit, self._corrected(fit, self.counts[envs])

    def _corrected(self, fit: Regression, rows: np.ndarray) -> np.ndarray:
        return entropy(fit.variance) - self.log_bias(rows, fit.rank) / 2 * (fit.variance > 0)

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        self.announce(families, where)
        entropies = np.zeros(where.shape)
        for at, columns in batches(families, self.covariates, max(where.sum(1).max(initial=0), 1)):
            which, envs = np.nonzero(where[at])
            entropies[at[which], envs] = self.own(columns[which], envs)[1]
        return entropies

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        if fit != "pooled":
            return super().losses(families, fit)
        # A pooled mechanism's mean cross-entropy is the mixture's entropy: one regression, not one per cell.
        families, targeted = padded(families), self.layout.targeted(families)
        losses = (self.entropies(families, targeted) * targeted).mean(1)
        shares = 1 - self.layout.targets.mean(1)
        for batch in self.fitted(families, fit):
            losses[batch.at] += shares[batch.nodes] * self._corrected(batch, batch.rows)
        return losses

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        cross = np.empty((len(families), len(self.counts)))
        for batch in self.fitted(families, fit, everywhere=True):
            cross[batch.at] = self.batch_cross_entropies(batch)
        return cross

    def batch_cross_entropies(self, fit: Fitted) -> np.ndarray:
        """One batch of `cross_entropies`."""
        return cross_entropy(self.squares(fit), fit.variance[:, None])

    def gaussian_cross_entropies(self, model: GaussianModel) -> np.ndarray:
        """A linear-Gaussian model's cross-entropies, variable by environment."""
        forms, intercepts, variances = model.forms(self.layout.variables)
        offsets = forms @ self.moments.means[:, : len(variances)].T - intercepts[:, None]
        cross = cross_entropy(self.residual_variances(model) + offsets**2, variances[:, None])
        return np.where(self.point_masses() & (variances > 0)[:, None], np.inf, cross)

    def residual_variances(self, model: GaussianModel) -> np.ndarray:
        """The variance of each of a model's residuals, in every environment."""
        families, count = self.layout.families(model.graph), len(self.counts)
        forms, variances = model.forms(self.layout.variables)[0], np.empty((len(families), count))
        self.announce(families, np.ones(variances.shape, bool))
        for at, columns in batches(families, copies=count):
            coefficients = forms[at.repeat(columns.shape[1]), columns.ravel()].reshape(columns.shape)
            variances[at] = self.variances_of(columns, coefficients)
        return variances

    def variances_of(self, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The variance of each linear combination of columns, in every environment."""
        return self.moments.variances_of(columns, coefficients)

    def constant(self) -> np.ndarray:
        """Variable by environment: whether it takes one value there."""
        return self.moments.variances.T[: len(self.layout.variables)] == 0

    def point_masses(self) -> np.ndarray:
        """Variable by environment: where it is fixed, so that a density is infinitely far from it."""
        return self.constant()

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        node = family[0]
        if self.point_masses()[node, env]:
            return f"it is fixed at {self.moments.means[env, node]:g} there, to which the mechanism gives probability 0"
        return "the mechanism allows one value only, and others occur"

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        names, mechanisms = self.layout.variables, {}
        for fit in self.fitted(families, pool):
            for columns, form, means, variance in zip(fit.columns, fit.coefficients, fit.means, fit.variance):
                slopes = {names[p]: -w for p, w in zip(columns[:-1], form)} if variance else {}
                mechanisms[names[columns[-1]]] = Linear(slopes, form @ means, variance)
        return GaussianModel({name: mechanisms[name] for name in names})
