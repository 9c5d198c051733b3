"""Bias-corrected linear-Gaussian estimates from samples.

The log of a residual variance from N rows and k coefficients has the bias ψ((N - k)/2) - log(N/2). That is
removed from every family and from each environment's log-determinant. A mixture of m environments counts as N
= m² / Σ(1/n_e) rows. Under fit="observational", the cost of carrying an estimated mechanism to another
environment is removed too.

With V1 the variance of the mean over rows of log p - log q, and V0 the estimate's variance at IKL = 0, the
squared standard error is max(V1 - V0/2, V0). That of a difference is V1 on the families that differ, and at
least the χ² variance of the parameters that differ. V1 uses a subsample spread evenly over the environments,
or all rows if they are grouped.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import digamma

from ikl.backends.base import SampleBackend
from ikl.backends.gaussian.design import DummyCoder, associations, refuse_copies, wide_associations
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.gaussian.moments import FetchedMoments, WholeMoments, measure
from ikl.backends.gaussian.regression import Regression, batches, inverse, regress
from ikl.backends.gaussian.statistics import Fitted, GaussianStatistics, cross_entropy, entropy, peak, scale
from ikl.backends.kept import Kept
from ikl.backends.layout import Family, Fit, nodes_of
from ikl.backends.rows import SUBSAMPLE, Rows
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import listing

# Standard deviations. A small subsample would miss the tails of such data, and understate errors.
OUTLIER = 7
WIDE = 4_000_000  # values in the subsample that they get
SPARE = 4  # rows that a regression needs beyond its slopes


class OwnFits(NamedTuple):
    """Families of one size, each fitted to every environment alone."""

    columns: np.ndarray
    forms: np.ndarray  # environment by family by column: what makes a centred row its residual, times `scale`
    peaks: np.ndarray  # environment by family
    entropies: np.ndarray  # family by environment

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(part.nbytes for part in self)


class GaussianEstimates(GaussianStatistics, SampleBackend):
    """Entropies from the moments of tables, less their bias."""

    moments: WholeMoments | FetchedMoments

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        _refuse_text(envs)
        rows = Rows.of(envs, set(envs.categorical) - set(envs.variables))
        self.rows, self.layout, self.counts = rows, rows.layout, np.maximum(rows.effective, 2)
        self.design = DummyCoder(rows)
        self.covariates = tuple(range(len(self.layout.variables), self.design.width))
        self.moments, furthest = measure(rows, self.design)
        heavy = (furthest**2 > OUTLIER**2 * self.moments.variances)[:, : len(self.layout.variables)].any()
        if heavy and rows.groups is None:
            self.rows = rows.with_subsample(rows.positions(max(WIDE // self.design.width, SUBSAMPLE)))
        # The mean r⁴ of the shared residual, once rows were seen.
        self.kurtoses: dict[Fit, dict[Family, float]] = defaultdict(dict)
        self._kept: Kept[OwnFits] = Kept()
        refuse_copies(rows, self.moments.means, self.moments.within)
        self._stuck = self.constant() & ~self.layout.targets
        self._idle = ~(self._spreads(self.layout.weights("pooled")) > 0) & ~self.layout.targets.all(1)
        self._stuck[self._idle] = False
        names, places = self.layout.variables, self.layout.environments
        if self._idle.any():
            idle = listing(names[i] for i in np.flatnonzero(self._idle))
            self.notes += (f"{idle}: constant wherever not targeted, so left out of the score.",)
        if self._stuck.any():
            cells = listing(f"{names[i]} in {places[e]}" for i, e in np.argwhere(self._stuck))
            self.notes += (f"{cells}: constant without being a target. The term is left at 0.",)

    def _spreads(self, weights: np.ndarray) -> np.ndarray:
        """Each variable's variance in its own mixture."""
        count = len(weights)
        apart = self.moments.means.T[:count] - self.moments.mixed_means(weights, np.arange(count)[:, None])
        return (weights * (self.moments.variances.T[:count] + apart**2)).sum(1)

    def weights(self, fit: Fit) -> np.ndarray:
        # A variable that happens to be constant in the controls would rule out every other value.
        weights = self.layout.weights(fit)
        return np.where((self._spreads(weights) > 0)[:, None], weights, self.layout.weights("pooled"))

    def log_bias(self, rows: np.ndarray, rank: np.ndarray) -> np.ndarray:
        rows = np.where(np.isfinite(rows), rows, 2)  # a node that is always a target has no mixture
        return digamma((rows - rank - 1) / 2) - np.log(rows / 2)

    def regress(self, blocks: np.ndarray, rows: np.ndarray) -> Regression:
        """Where the rows cannot support the slopes, the node gets no credit for its parents."""
        fit = regress(blocks)
        thin = np.flatnonzero((fit.variance == 0) | (rows < fit.rank + SPARE))
        fit.variance[thin], fit.rank[thin], fit.coefficients[thin, :-1] = blocks[thin, -1, -1], 0, 0
        return fit

    def point_masses(self) -> np.ndarray:
        return self.constant() & self.layout.targets

    def own_everywhere(
        self, families: Sequence[Family], chosen: np.ndarray
    ) -> Iterator[tuple[np.ndarray, OwnFits, list[int]]]:
        """Batches that hold the families which a mask has `chosen`, with their places in the list and there."""
        positions, asked = np.flatnonzero(chosen), list(compress(families, chosen.tolist()))
        return ((positions[at], fits, places) for at, fits, places in self._kept(asked, self._own_fits))

    def _own_fits(self, families: list[Family]) -> Iterator[tuple[list[int], OwnFits]]:
        count = len(self.counts)
        for at, columns in batches(families, self.covariates, count, self.moments.batch):
            blocks, size = self.moments.everywhere(columns), columns.shape[1]
            fit = self.regress(blocks.reshape(-1, size, size), np.tile(self.counts, len(at)))
            biases = self.log_bias(self.counts, np.arange(size)[:, None])  # rank by environment
            variance, rank = fit.variance.reshape(-1, count), fit.rank.reshape(-1, count)
            entropies = entropy(variance) - (biases / 2).take(rank * count + np.arange(count)) * (
                variance > 0
            )
            forms = (fit.coefficients.T * scale(fit.variance)).reshape(size, -1, count).T
            yield at.tolist(), OwnFits(columns, np.ascontiguousarray(forms), peak(variance).T, entropies)

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        whole = np.asarray(where.all(1))
        some, entropies = ~whole & where.any(1), np.zeros(where.shape)
        self.announce(families, where)
        entropies[some] = super().entropies(list(compress(families, some.tolist())), where[some])
        for at, fits, places in self.own_everywhere(families, whole):
            entropies[at] = fits.entropies[places]
        if not self._stuck.any():
            return entropies
        stuck = self._stuck[nodes_of(families)] & where
        if len(at := np.flatnonzero(stuck.any(1))):
            pooled = self.cross_entropies([families[i] for i in at.tolist()], "pooled")
            entropies[at] = np.where(stuck[at], pooled, entropies[at])
        return entropies

    def batch_cross_entropies(self, fit: Fitted) -> np.ndarray:
        rows, rank = fit.rows[:, None], fit.rank[:, None]
        squares, variance = self.squares(fit), fit.variance[:, None]
        outside = (fit.weights == 0) & ~self.layout.targets[fit.nodes]
        if outside.any() and not fit.held_out:
            # Away from its own rows a fit pays for its errors, which is no fault of the graph.
            parents = self.second_moments(fit.columns, fit.means)[:, :, :-1, :-1]
            leverage = np.einsum("bij,beji->be", inverse(fit.blocks[:, :-1, :-1]), parents)
            with np.errstate(invalid="ignore"):
                fair = (
                    squares * np.maximum(rows - rank - 3, 1) - variance * ((rank > 0) * leverage + 1)
                ) / rows
            squares = np.where(outside, fair, squares)
        return cross_entropy(squares, variance) - self.log_bias(rows, rank) / 2 * (
            (variance > 0) & ~(outside & fit.held_out)
        )

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        if isinstance(model, GaussianModel):
            return np.where(
                self._idle[:, None] & ~self.layout.targets, 0, self.gaussian_cross_entropies(model)
            )
        return SampleBackend.model_cross_entropies(self, model)

    @cached_property
    def centred(self) -> list[np.ndarray]:
        """The subsample as numbers, less each environment's mean."""
        return [
            self.design(block) - mean[:, None] for block, mean in zip(self.rows.subsample, self.moments.means)
        ]

    @cached_property
    def whitened(self) -> list[tuple[np.ndarray, np.ndarray, int]] | None:
        """Per environment: whitened rows, log conditional variances, and how many covariates precede them."""
        if self._stuck.any() or not isinstance(self.moments, WholeMoments):
            return None
        parts, count = [], len(self.layout.variables)
        for covariance, rows, centred in zip(self.moments.covariances, self.counts, self.centred):
            given = _independent(covariance, self.covariates)
            kept = np.r_[given, np.flatnonzero(covariance.diagonal()[:count] > 0)].astype(int)
            if rows < len(kept) + 2 * SPARE:
                return None
            try:
                lower = np.linalg.cholesky(covariance[np.ix_(kept, kept)])
            except np.linalg.LinAlgError:
                return None
            if (lower.diagonal() ** 2 < 1e-13 * covariance.diagonal()[kept]).any():
                return None
            white = solve_triangular(lower, centred[kept], lower=True, check_finite=False)
            parts.append((white[len(given) :], 2 * np.log(lower.diagonal()[len(given) :]), len(given)))
        return parts

    @cached_property
    def tail_bias(self) -> np.ndarray:
        """What tails that are not Gaussian add to the estimate, per environment, from Mardia's kurtosis."""
        biases = []
        for (white, _, _), n in zip(self.whitened or [], self.counts):
            lengths, d = (white**2).sum(0), len(white)
            biases.append((lengths.var() - (d * (d + 2) * (n - 1) / (n + 1) - d * d)) / (4 * n))
        # The mechanisms carry that bias too: once for each target, and once among a node's other environments.
        spared = np.maximum((~self.layout.targets[~self._idle]).sum(1) - 1, 0)
        return np.array(biases) * spared.sum() / (max(len(spared), 1) * len(self.counts))

    def associations(self) -> np.ndarray:
        count, ridge = len(self.layout.variables), self.design.width / self.counts.sum()
        if self.design.width > self.rows.sizes.sum():
            centred = np.hstack([rows / np.sqrt(rows.shape[1]) for rows in self.centred])
            return wide_associations(centred, self.moments.within, ridge)[:count, :count]
        return associations(self.moments.within, ridge)[:count, :count]

    def prefetch(self, parents: Sequence[Sequence[int]]) -> None:
        families = [(node, tuple(near)) for node, near in enumerate(parents)]
        self.announce(families, self.layout.targets)


def _refuse_text(envs: Environments) -> None:
    if set(envs.categorical).isdisjoint(envs.variables):
        return
    text = set(envs.derived(envs.sources, categorical=False).categorical)
    if labels := [v for v in envs.variables if v in text]:
        raise IKLError(
            f"Linear-Gaussian mechanisms need numbers, but {listing(labels)} "
            'holds categories. Leave those columns out or, to score a graph, use estimator="auto".'
        )


def _independent(covariance: np.ndarray, columns: Sequence[int]) -> list[int]:
    """The columns that are neither constant nor a linear function of earlier ones."""
    kept: list[int] = []
    rest = covariance[np.ix_(columns, columns)].copy()
    for j, column in enumerate(columns):
        if rest[j, j] > 1e-10 * covariance[column, column]:
            kept.append(column)
            rest -= np.outer(rest[j], rest[j]) / rest[j, j]
    return kept
