"""What a reference graph gains if each node's mechanism gets one more, linear, term in all earlier nodes.

A search passes over weak edges, and real data are dense with them. Such edges leave the nodes' residuals z
correlated, and a share R² of one residual that the earlier ones explain is worth -log(1 - R²) / 2 nats.

With ẑ predicted by least squares from other rows, the mean of z ẑ estimates R² without bias. A held-out loss would
pay for the fit's noise as well, which with few rows is most of the gain.

Environments share the term, and those with enough rows also get their own. Its worth is shrunk where it could
be noise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ikl.backends.base import SampleBackend
from ikl.backends.bases import standardised
from ikl.backends.dense import tiles
from ikl.backends.layout import Family
from ikl.backends.ridge import Ridge
from ikl.backends.rows import Rows
from ikl.backends.workers import one_thread
from ikl.core.environments import generator
from ikl.graphs.acyclic import topological_order
from ikl.scoring.terms import Density, PerRow

FOLDS = 5
WIDEST = 1000  # earlier nodes in one regression
ROWS_PER_SLOPE = 2  # fewer would make least squares erratic
CLEAR = 2  # standard errors at which a part of the term counts half
TINY = 1e-5  # a smaller share of a variance is lost in single precision


class Gain(NamedTuple):
    """Nats gained in each environment, and each row's held-out gain, which shows their error."""

    nats: np.ndarray
    rows: np.ndarray

    def plus(self, other: "Gain", weight: float = 1.0) -> "Gain":
        """This gain and a multiple of another."""
        return Gain(self.nats + weight * other.nats, self.rows + weight * other.rows)


def linear_term(backend: SampleBackend, families: Sequence[Family], own: np.ndarray) -> Density | None:
    """The term's share of the reference's loss. None if the backend has no residuals."""
    if (residuals := backend.residuals(families, own)) is None:
        return None
    order = topological_order([parents for _, parents in families], range(len(families)))
    sample = _Residuals(backend.rows, np.hstack(residuals, dtype=np.float32)[order])
    with one_thread():  # numpy's and scipy's threads would take turns, each spinning while the other works
        slopes = sample.shared_slopes()
        separate, (absorbed, scatter) = sample.own_slopes(slopes), sample.absorbed(families, own)
    shared = slopes.plus(sample.intercepts(own[order]))
    shared = Gain(shared.nats + absorbed, shared.rows)
    total = Gain(np.zeros(len(residuals)), np.zeros(len(shared.rows)))
    unseen = 0.0
    for gain, beyond in [(shared, scatter), (separate.plus(slopes, -1), 0)]:
        # A part counts as far as it clears its noise, so that it blurs no score where there is nothing to gain.
        if (error := (sample.variance(gain.rows, sample.sizes) + beyond) ** 0.5) > 0:
            share = ndtr(max(gain.nats.mean(), 0) / error - CLEAR)
            total, unseen = total.plus(gain, share), unseen + share**2 * beyond
    unseen += sample.variance(total.rows, sample.sizes) - sample.variance(total.rows, backend.rows.sizes)
    return Density(-total.nats[None], sample.by_environment(total.rows).copy, variance=unseen)


class _Residuals:
    """The subsample's residuals, node by row. Nodes are in causal order, and rows by environment and fold."""

    def __init__(self, rows: Rows, z: np.ndarray) -> None:
        self._rows, self.sizes = rows, np.array(list(map(len, rows.subsample_positions)))
        self._ends, self._env = np.cumsum(self.sizes), np.repeat(np.arange(len(self.sizes)), self.sizes)
        self._weights = (1 / self.sizes).astype(np.float32)[self._env]  # environments count equally
        if rows.groups is None:
            streams = (generator(0, "linear term", name) for name in rows.layout.environments)
            units = np.concatenate([rng.permutation(n) for rng, n in zip(streams, self.sizes)])
        else:
            units = np.unique(np.concatenate(rows.groups), return_inverse=True)[1]
        cells = self._env * FOLDS + units % FOLDS
        self._sorted = np.argsort(cells, kind="stable")
        self._units, self._z = units[self._sorted], standardised(z.take(self._sorted, 1), self._weights)
        self._counts = counts = np.bincount(cells, minlength=len(self.sizes) * FOLDS)
        self._sums = np.zeros((len(z), len(counts)), np.float32)
        self._sums[:, counts > 0] = np.add.reduceat(self._z, (counts.cumsum() - counts)[counts > 0], 1)
        # Centred within its fold, a row tells nothing of the rows that predict it.
        self._centred = self._z - (self._sums / np.maximum(counts, 1, dtype=np.float32)).repeat(counts, 1)
        self._variances = self._z**2 @ self._weights / len(self.sizes)
        self._centred *= np.sqrt(counts / np.maximum(counts - 1, 1), dtype=np.float32).repeat(counts)

    def by_environment(self, rows: np.ndarray) -> PerRow:
        """Values of these rows, in the subsample's order."""
        return np.split(rows[np.argsort(self._sorted)], self._ends[:-1])

    def _means(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._env, rows * self._weights)

    def variance(self, rows: np.ndarray, sizes: np.ndarray) -> float:
        """The variance of the mean over environments of these rows' means, if there were `sizes` of them."""
        centred = rows - self._means(rows)[self._env]
        variance = self._means(centred**2) @ (1 / sizes)
        if self._rows.groups is not None:
            variance = max(variance, (np.bincount(self._units, centred * self._weights) ** 2).sum())
        return float(variance) / len(sizes) ** 2

    def intercepts(self, own: np.ndarray) -> Gain:
        """The gain from an intercept in each environment, which weak edges from a shifted node call for."""
        sums, counts = self._sums.reshape(len(own), -1, FOLDS), self._counts.reshape(-1, FOLDS)
        others = sums.sum(2, keepdims=True) - sums
        others *= ~own[..., None] / np.maximum(self.sizes[:, None] - counts, 1)
        return self._gain(self._z, others.reshape(len(own), -1).repeat(self._counts, 1), slice(None))

    def shared_slopes(self) -> Gain:
        """The gain from slopes that all environments share."""
        return self._slopes(slice(None))

    def own_slopes(self, shared: Gain) -> Gain:
        """The same, where each environment that has the rows for it gets slopes of its own."""
        nats, rows = shared.nats.copy(), shared.rows.copy()
        for env, (end, size) in enumerate(zip(self._ends, self.sizes)):
            if len(self.sizes) > 1 and _slopes_for(size) >= len(self._z):
                gain = self._slopes(at := slice(end - size, end))
                nats[env], rows[at] = gain.nats[env], gain.rows
        return Gain(nats, rows)

    def absorbed(self, families: Sequence[Family], own: np.ndarray) -> tuple[float, float]:
        """The nats by which the shared term's estimate falls short, since the mechanisms saw the same rows.

        Their fit clears the noise along the intercept and along each parent. That takes 1 / 2N off the
        estimate for each, as far as the term's regressors span it. Also the variance of that χ².
        """
        x = np.hstack([block[: len(families)] for block in self._rows.subsample]).take(self._sorted, 1)
        x = standardised(x.astype(float, copy=False), self._weights).astype(np.float32)
        between = np.mean((np.add.reduceat(x, self._ends - self.sizes, 1) / self.sizes) ** 2, 1)
        features = self._centred[: _slopes_for(len(self._env))]
        weighted = features * (self._weights / len(self.sizes))
        whitener = Ridge(weighted @ features.T, 1 / len(self._env), relative=TINY).whitener()
        white = whitener.astype(np.float32) @ weighted
        within = np.concatenate([np.sum((white @ x[some].T) ** 2, 0) for some in tiles(len(x))])
        chance = (len(features) + len(self.sizes)) / len(self._env)
        spanned = np.clip((between + within - chance) / max(1 - chance, TINY), 0, 1)
        directions = (~own).any(1).sum() + spanned[[p for _, parents in families for p in parents]].sum()
        unit = np.mean(1 / self._rows.effective) / (2 * len(self.sizes))
        return float(directions * unit), float(2 * directions * unit**2)

    def _slopes(self, at: slice) -> Gain:
        """Each residual's regression on the earlier ones, fitted to the other folds of these rows."""
        z, weights = self._centred[:, at], self._weights[at] / self._weights[at].sum()
        width = min(len(z), _slopes_for(len(weights)))
        folds = [np.flatnonzero(self._units[at] % FOLDS == k) for k in range(FOLDS)]
        parts = [z.take(fold, 1) for fold in folds]
        products = np.array([(x[:width] * weights[fold]) @ x.T for x, fold in zip(parts, folds)])
        total, predicted = products.sum(0, float), []
        # The ridge is one row's worth, and more where a few rare rows carry a residual: other folds may lack them.
        squares = z[:width] ** 2
        ridge = np.maximum(squares**2 @ weights / (3 * squares @ weights + TINY), 1) / len(weights)
        for x, product in zip(parts, products):
            others = total - product
            # A triangular whitener keeps the order: its first features span the first nodes.
            whitener = Ridge(others[:, :width], ridge, relative=TINY).whitener()
            white = whitener @ x[:width]
            # Whitening takes a node's prediction off it, and scales what is left.
            first = x[:width] - (white / whitener.diagonal()[:, None]).astype(np.float32)
            later = x[width:]
            if len(later):  # these use all the features
                later = others[:, width:].T.astype(np.float32) @ (whitener.T @ white).astype(np.float32)
            predicted.append(np.vstack([first, later]))
        return self._gain(z, np.hstack(predicted).take(np.concatenate(folds).argsort(), 1), at)

    def _gain(self, z: np.ndarray, predicted: np.ndarray, at: slice) -> Gain:
        """The gain from held-out predictions of these rows."""
        weights = self._weights[at] / self._weights[at].sum()
        squares, products, errors = z**2, z * predicted, (z - predicted) ** 2
        total, explained = squares @ weights + TINY, products @ weights
        # Noise must not take the variance that is left to 0. A held-out error overstates it, but at most twofold.
        left = np.maximum(total - explained, np.minimum(errors @ weights + TINY, total) / 2)
        # Where a rare state does not occur, its residual is tiny and predictable, and yet there is nothing to gain.
        # So what is explained counts against no less than the variance in all environments.
        lacking = np.maximum(self._variances - total, 0)
        total, left = total + lacking, left + lacking
        rates = np.divide(np.log(total / left) / 2, explained, np.zeros_like(total), where=explained != 0)
        # Variance explained on a few rare rows is worth far less: the score test divides by the products' mean square.
        # For Gaussian rows that is at most thrice what independence gives.
        usual, found = 3 * (squares @ weights) * (predicted**2 @ weights), products**2 @ weights
        worth = np.divide(usual, found, np.ones_like(found), where=found > usual)
        rates *= worth
        nats = np.bincount(self._env[at], rates @ products * self._weights[at], len(self.sizes))
        # Noise in what is left lowers its logarithm on average. With few rows in many environments that would pass
        # for a gain. Its relative variance is 2 / n times the share that the fit's own noise adds to the errors.
        noise = 2 * (weights @ weights) * np.clip((errors @ weights + lacking) / left - 1, -1, 1)
        nats[np.unique(self._env[at])] -= worth @ noise / 4
        return Gain(nats, ((worth / total) @ squares - (worth / left) @ errors).astype(float) / 2)


def _slopes_for(rows: int) -> int:
    """The slopes that the other folds of so many rows can support."""
    return min(max(rows * (FOLDS - 1) // FOLDS // ROWS_PER_SLOPE, 1), WIDEST)
