"""The conditional density of a Gaussian mixture, for conditionals whose shape depends on the parents.

Those arise where an edge is reversed: if y = x² + noise, then x given y has two modes.

Components are held as their weighted sums of (1, x)(1, x)'. Any leading axes stand for separate mixtures.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ikl.backends.bases import quadratics

PARTS = 3  # the folds are merged into this many, since each takes a fit of its own
TRAINING = 4000  # rows behind one fit
SEEDED = 600  # rows that the components' seeds are picked from
# The share of those rows in each EM step. The noise of small batches helps to leave poor optima.
STEPS = (1 / 16,) * 8 + (1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 2, 1)
RELEVANCE = 3  # rows' worth of a shared component in one that is adapted to an environment


@dataclass(frozen=True)
class Mixture:
    """For each part of the folds, the mixture that was fitted to the others. `points` are coordinate by row."""

    points: np.ndarray
    moments: np.ndarray
    log_spread: float  # of the first coordinate, which the points are divided by

    def log_density(self, bounds: np.ndarray) -> np.ndarray:
        """The held-out log-density of the first coordinate given the others."""
        result, part = np.empty(self.points.shape[1]), _parts(bounds)
        for k, moments in enumerate(self.moments):
            at = np.flatnonzero(part == k)
            result[at] = _conditional(moments, quadratics(self.points.take(at, 1), np.float32))
        return result - self.log_spread

    def adapted(self, at: np.ndarray, used: np.ndarray) -> np.ndarray:
        """The same once each environment has adapted the components to itself, in one EM step (Reynolds et al. 2000).

        `at` has the rows' positions, environment by fold by row, of which some are `used`.
        """
        parts, (envs, folds, rows) = np.arange(PARTS)[:, None], at.shape
        held = parts + np.arange(0, folds, PARTS)
        others = np.array([np.setdiff1d(np.arange(folds), some) for some in held])

        def features(chosen: np.ndarray) -> np.ndarray:
            values = quadratics(self.points.take(at[:, chosen].ravel(), 1), np.float32)
            return values.reshape(len(values), envs, PARTS, -1).transpose(1, 2, 0, 3)

        training = features(others)
        weights = used[:, others].reshape(envs, PARTS, -1).astype(np.float32)
        moments = _expected(_coefficients(*_components(self.moments)), training, weights)
        moments += RELEVANCE * self.moments / (self.moments[..., :1, :1] + 1e-6)
        # That prior steadies a component's shape. It must not keep one alive that the environment lacks.
        moments *= 1 - (RELEVANCE - 0.1) / np.maximum(moments[..., :1, :1], RELEVANCE)
        result = np.empty(at.shape, np.float32)
        result[:, held] = _conditional(moments, features(held)).reshape(envs, *held.shape, rows)
        return result - self.log_spread


def fit_mixture(
    points: np.ndarray, weights: np.ndarray, bounds: np.ndarray, rng: np.random.Generator
) -> Mixture | None:
    """EM for each part at once, on growing batches. None if the rows are too few."""
    share, dim = weights / weights.sum(), len(points)
    points = points - (points @ share)[:, None]
    spread = np.sqrt(points**2 @ share) + 1e-12
    points, part = np.clip(points / spread[:, None], -1e3, 1e3).astype(np.float32), _parts(bounds)
    pools = [np.flatnonzero((part != k) & (weights > 0)) for k in range(PARTS)]
    size = min(TRAINING, *map(len, pools))
    components = min(int(np.sqrt(size / (1 + dim)) / 1.6), 24)
    if components < 2:
        return None
    chosen = np.array([rng.choice(pool, size, replace=False) for pool in pools])
    features = np.array([quadratics(points.take(at, 1), np.float32) for at in chosen])
    weights = (weights[chosen] / weights[chosen].mean(1, keepdims=True)).astype(np.float32)
    # Seeds at even ranks of the first coordinate give each cluster its share, so less is left to luck.
    some, shape = features[:, 1 : dim + 1, :SEEDED].astype(float), (PARTS, components)
    ranks = (2 * np.arange(components) + 1) * some.shape[2] // (2 * components)
    seeds = np.take_along_axis(some, some[:, :1].argsort()[..., ranks], 2).mT
    covariances = np.broadcast_to(np.eye(dim) * 0.5 * components ** (-1 / dim), (*shape, dim, dim))
    fit = np.ones(shape), seeds, covariances
    for step, fraction in enumerate(STEPS):
        length = min(max(int(fraction * size), 20 * components), size)
        start = step % (size // length) * length
        batch = slice(start, start + length)
        moments = _expected(_coefficients(*fit), features[..., batch], weights[:, batch])
        fit = _components(moments)
    return Mixture(points, moments, float(np.log(spread[0])))


def _parts(bounds: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(bounds) - 1) % PARTS, np.diff(bounds))


def _expected(coefficients: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The components' moments, with each row shared out among them by its chances."""
    logs = coefficients @ features
    chances = np.exp(logs.clip(-50, 50, out=logs), out=logs)
    totals = np.ones((1, logs.shape[-2]), np.float32) @ chances
    sums = chances @ (features * (weights[..., None, :] / totals)).mT
    return sums.take(_places(sums.shape[-1]), -1).astype(float)


def _components(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts, means and covariances."""
    counts = moments[..., 0, 0] + 1e-6
    means = moments[..., 0, 1:] / counts[..., None]
    scatter = moments[..., 1:, 1:] - moments[..., 1:, :1] * means[..., None, :]
    # A row's worth of the typical covariance keeps a small component from collapsing.
    prior = scatter.diagonal(0, -2, -1).sum(-2, keepdims=True) / counts.sum(-1)[..., None, None]
    rounding = 1e-5 * moments.trace(0, -2, -1)[..., None] + 1e-6
    scatter += (prior + rounding)[..., None] * np.eye(means.shape[-1])
    return counts, means, scatter / (counts[..., None, None] + 1)


def _coefficients(counts: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Each weighted component's log-density as coefficients on `quadratics`."""
    dim = means.shape[-1]
    precision = np.linalg.inv(covariances)
    pulled = (precision @ means[..., None])[..., 0]
    level = np.vecdot(pulled, means) + np.linalg.slogdet(covariances)[1] + dim * np.log(2 * np.pi)
    curved = precision.reshape(*means.shape[:-1], -1) @ _folding(dim)
    return np.concatenate([(np.log(counts) - level / 2)[..., None], pulled, curved], -1, dtype=np.float32)


def _conditional(moments: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The log-density of the first coordinate given the others."""
    counts, means, covariances = _components(moments)
    others = np.delete(features, _places(features.shape[-2])[1], -2)
    joint = _logsumexp(_coefficients(counts, means, covariances) @ features)
    return joint - _logsumexp(_coefficients(counts, means[..., 1:], covariances[..., 1:, 1:]) @ others)


@cache
def _places(count: int) -> np.ndarray:
    """Where each entry of (1, x)(1, x)' stands among this many `quadratics`."""
    size = int(np.sqrt(2 * count))
    places, (first, second) = np.empty((size, size), int), np.triu_indices(size)
    places[first, second] = places[second, first] = np.arange(count)
    return places


@cache
def _folding(dim: int) -> np.ndarray:
    """From a flattened matrix P to the coefficients of -x'Px / 2."""
    count = dim * (dim + 1) // 2
    return np.eye(count)[_places(count).ravel()] / -2


def _logsumexp(logs: np.ndarray) -> np.ndarray:
    """log Σ exp over the components. It works in place, and so is faster than scipy's."""
    logs -= (top := logs.max(-2, keepdims=True))
    return top[..., 0, :] + np.log(np.exp(logs.clip(-60, 0, out=logs), out=logs).sum(-2))
