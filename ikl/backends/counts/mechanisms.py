"""Fitting families to pools of environments, and to single ones."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from ikl.backends.counts.features import Features, View
from ikl.backends.counts.regression import Prior, Regression, fitted
from ikl.backends.counts.sums import Sums
from ikl.backends.layout import Family

INFLATED = 4.0  # a node's excess zeros get slopes if π lies two standard errors above 0
# An environment gets a fit of its own where the second-order estimate of its term passes these nats in all, and
# the third order may pass these per cell.
CLEAR, COARSE = 8.0, 0.003
PILOT, LARGE = 8192, 32_768  # a pool with the larger number of rows is first fitted to about the smaller


@dataclass(frozen=True, eq=False)
class Shared:
    """What is kept of a fit to a pool. The arrays after the first are by environment."""

    parameters: np.ndarray
    losses: np.ndarray
    drift: (
        np.ndarray
    )  # outside the pool only: H⁻¹ times the mean score, or how a row of the pool moves the loss
    divergences: np.ndarray
    steps: np.ndarray
    refit: np.ndarray  # whether the second order does not do


class Mechanisms:
    """Every fit starts from its node's fit with no parents, so fit one node's families in a row."""

    def __init__(self, features: Features, piloted: bool = True) -> None:
        self.features, self.cells, self._piloted = features, features.sample, piloted
        self._parentless, self._prior = lru_cache(4)(self._fit_parentless), cache(features.prior)
        self._starts: dict[tuple[int, bytes | int, bool], np.ndarray] = {}
        self.view = lru_cache(2)(self._view_of)
        self.inflation = cache(self._inflation)

    def __reduce__(self) -> tuple[type, tuple[Features, bool], dict[str, object]]:
        """Cached functions cannot be pickled, so a copy makes its own."""
        return Mechanisms, (self.features, self._piloted), {"_starts": self._starts}

    def weights(self, pool: np.ndarray) -> np.ndarray:
        """The weight of a row in each environment. They add up to the rows that the mixture is worth."""
        shares = pool / self.cells.sizes
        return shares * pool.sum() / shares.sum()

    def _view_of(self, pool: bytes | int) -> tuple[View, np.ndarray]:
        """The rows of a pool or of one environment, and their weights."""
        if isinstance(pool, int):
            return View(self.features, self.cells.spans[pool]), np.ones(self.cells.sizes[pool], np.float32)
        weights = self.weights(np.frombuffer(pool, bool)).astype(np.float32).repeat(self.cells.sizes)
        if 3 * np.count_nonzero(weights) > 2 * len(
            weights
        ):  # a few idle rows cost less than a second evaluation
            return self.features.whole, weights
        return View(self.features, np.flatnonzero(weights)), weights[weights > 0]

    @cached_property
    def _pilot(self) -> "Mechanisms":
        """Fits to an even share of every environment's rows."""
        sizes = self.cells.sizes
        step = min(sizes.sum() // PILOT, LARGE // 1024)
        rows = self.cells.rows([np.arange(0, n, min(step, n - 1)) for n in sizes])
        return Mechanisms(self.features.at(rows), piloted=False)

    def _large(self, pool: bytes | int) -> bool:
        if isinstance(pool, int) or not self._piloted:
            return False
        return bool(self.cells.sizes[np.frombuffer(pool, bool)].sum() > LARGE)

    def untargeted(self, node: int) -> bytes:
        """The mask of the environments that leave a node alone, or of all if none does."""
        pool = ~self.cells.targets[node]
        return (pool | ~pool.any()).tobytes()

    def _inflation(self, node: int) -> float:
        """The information on a node's logit π with no parents, or 0 if it has no clear excess of zeros."""
        key = self.untargeted(node)
        if self._large(key):
            return self._pilot.inflation(node) * float(self.cells.sizes.sum() / self._pilot.cells.sizes.sum())
        information = self._parentless(node, key, False).information(weights=self.view(key)[1])[0]
        variance = np.linalg.inv(information + np.diag(self._prior(0, False)[0].precision))[-2, -2]
        return float(1 / variance) if 0 < INFLATED * variance < 1 else 0.0

    def prior(self, family: Family) -> tuple[Prior, np.ndarray]:
        """See `Features.prior`."""
        return self._prior(len(family[1]), self.inflation(family[0]) > 0)

    def _fit_parentless(self, node: int, pool: bytes | int, inflated: bool) -> Regression:
        (view, weights), prior = self.view(pool), self._prior(0, inflated)[0]
        if (known := self._starts.get((node, pool, inflated))) is not None:
            return view.at((node, ()), known)
        start = prior.mean.copy()
        start[0] = np.log((weights @ self.cells.counts[node][view.rows] + 0.1) / weights.sum())
        if self.features.depth is not None:
            start[self.features.width - 2] = 1
        fit = fitted(view.at((node, ()), start), weights, prior)
        self._starts[node, pool, inflated] = fit.parameters
        return fit

    def fit(self, family: Family, pool: bytes | int) -> Regression:
        """A family's regression on the rows of a pool's mask or of one environment."""
        (node, parents), (view, weights) = family, self.view(pool)
        if self._large(pool):
            rough, fewer = self._pilot.fit(family, pool), self._pilot.view(pool)[1]

            def guide(parameters: np.ndarray) -> np.ndarray:
                matrix = Regression(rough.response, rough.x, parameters).information(weights=fewer)[0]
                return np.asarray(matrix * weights.sum() / fewer.sum())

            return fitted(view.at(family, rough.parameters), weights, self.prior(family)[0], guide)
        inflated = self.inflation(node) > 0
        base = self._parentless(node, pool, inflated)
        x = view.features(family)
        wider = base.extended(x, len(x) - len(parents) if inflated else 1)
        return fitted(wider, weights, self.prior(family)[0]) if parents else base

    def everywhere(self, family: Family, fit: Regression) -> Regression:
        """A fit on all rows."""
        whole = fit.x.shape[1] == self.cells.counts.shape[1]
        return fit if whole else self.features.whole.at(family, fit.parameters)

    def sums(self, family: Family, pool: np.ndarray, parameters: np.ndarray | None = None) -> Sums:
        """The fit to the equal mixture of the environments in a mask, whose `parameters` may be known."""
        cells, whole = self.cells, self.features.whole
        fit = self.fit(family, pool.tobytes()) if parameters is None else whole.at(family, parameters)
        fit = self.everywhere(family, fit)
        return Sums(fit, self.prior(family)[0], cells.spans, self.weights(pool), cells.clusters)

    def shared(self, family: Family, pool: np.ndarray, sums: Sums) -> Shared:
        """What is kept of those sums."""
        drift = (sums.scores[~pool] / sums.sizes[~pool, None] @ sums.inverse).astype(np.float32)
        divergences, steps = sums.departures()
        refit = (divergences * sums.sizes > CLEAR) & (divergences * np.abs(steps).max(1) / 3 > COARSE)
        losses = sums.losses(self.prior(family)[1])
        return Shared(sums.parameters, losses, drift, divergences, steps.astype(np.float16), refit)

    def own(self, family: Family, env: int, near: Shared | None = None) -> tuple[np.ndarray, float]:
        """One environment's own parameters and entropy. The prior is centred on a shared fit, if one is `near`."""
        (prior, penalised), (view, weights) = self.prior(family), self.view(env)
        if near is None:
            fit = self.fit(family, env)
        else:
            prior = prior._replace(mean=near.parameters)
            fit = fitted(view.at(family, near.parameters + near.steps[env].clip(-1, 1)), weights, prior)
        groups = None if self.cells.clusters is None else self.cells.clusters[view.rows]
        sums = Sums(fit, prior, [slice(0, len(weights))], np.ones(1), groups)
        return sums.parameters, float(sums.losses(penalised)[0])
