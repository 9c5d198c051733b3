"""Weighted ridge regression that picks its own penalties and predicts each fold from the others."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from operator import mul
from typing import Any

import numpy as np

from ikl.backends.ridge import Ridge

SPARSITY = 4.0  # a lone feature stays if its squared z-score passes 1 + SPARSITY
DROPPED = 0.2  # degrees of freedom below which a block that is still shrinking is left out
RESOLVED = 1e-5  # the least share of a variance that single precision measures well
ROOM = 96  # features that there is room for at first
Term = tuple[Any, ...]  # the name of a block of features: its kind, and then the places of its parents
LINES: Term = ("lines",)


@dataclass(frozen=True)
class Smooth:
    """A tuned regression: the blocks that it selected, with their penalties and degrees of freedom.

    Most are a step towards another, so predictions are made only when they are read.
    """

    penalties: dict[Term, float]
    dof: dict[Term, float]
    _of: "Smoother"  # as it was then
    _sums: np.ndarray  # fold by feature
    _centre: float

    def _solved(self, combine: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The slopes on the features as they were given, from some combination of the folds."""
        of = self._of
        at, block = of._positions(self.penalties)
        # The intercept's small ridge keeps a fold with no other rows finite.
        penalty = np.array([1e-9 * of.size, *self.penalties.values()])[block]
        ridge = Ridge(combine(of._grams).take(at, 1).take(at, 2), penalty)
        solved = ridge.solve(combine(self._sums).take(at, 1)[..., None])[..., 0]
        slopes = np.zeros((len(solved), at.max() + 1))
        slopes[:, at] = solved * of._scales[at]
        return slopes

    @cached_property
    def _by_fold(self) -> np.ndarray:
        return self._solved(lambda parts: parts.sum(0) - parts)

    @cached_property
    def fitted(self) -> np.ndarray:
        """Each row's value under the fit to all rows."""
        slopes, x = self._solved(lambda parts: parts.sum(0, keepdims=True))[0], self._of._x
        return np.add(slopes.astype(x.dtype) @ x[: len(slopes)], self._centre, dtype=float)

    @cached_property
    def held_out(self) -> np.ndarray:
        """Each row's value under the fit to the other folds."""
        x = self._of._x[: self._by_fold.shape[1]]
        parts = [slopes @ x[:, fold] for slopes, fold in zip(self._by_fold.astype(x.dtype), self._of.folds)]
        return np.concatenate(parts, dtype=float) + self._centre

    @cached_property
    def slopes(self) -> dict[Term, np.ndarray]:
        """Each block's slopes, fold by feature."""
        return {name: self._by_fold[:, self._of.blocks[name]] for name in self.penalties}


class Smoother:
    """Named blocks of features, with their Gram matrix in each fold. Each block has one ridge penalty.

    The features are held in single precision, which is twice as quick, until a fit proves to need more.
    """

    def __init__(self, weights: np.ndarray, bounds: np.ndarray, size: float) -> None:
        """`bounds` delimit the folds, and `size` is the number of independent rows that the weights are worth."""
        self.weights, self.size = weights, size
        self.folds = [slice(*pair) for pair in pairwise(bounds)]
        self._added: dict[Term, np.ndarray] = {}
        self._clear(np.float32)

    def _clear(self, precision: type) -> None:
        self.blocks: dict[Term, range] = {}  # positions of each block's features; 0 is the intercept
        self._scales, self._starts = np.ones(1), dict[Term, float]()
        self._x: np.ndarray = np.empty((ROOM, len(self.weights)), precision)  # a row is in use for each scale
        self._weights: np.ndarray = self.weights.astype(precision)
        self._single = precision is np.float32
        self._x[0] = 1
        self._grams = np.array([self.weights[fold].sum() for fold in self.folds])[:, None, None]
        self.gram = self._grams.sum(0)

    def _double(self) -> None:
        self._clear(np.float64)
        self.add(self._added)

    def add(self, blocks: Mapping[Term, np.ndarray]) -> None:
        """Centre new blocks, and scale each to a largest variance of 1. LINES come first, and are scaled one by one."""
        blocks = {name: block for name, block in blocks.items() if len(block)}
        if not blocks:
            return
        self._added, lines = self._added | blocks, len(blocks.get(LINES, ()))
        sizes = [len(block) for block in blocks.values()]
        starts, total, old = np.cumsum([0, *sizes]), self.gram[0, 0], len(self.gram)
        if (width := old + starts[-1]) > len(self._x):
            self._x, before = np.empty((width + ROOM, len(self.weights)), self._x.dtype), self._x
            self._x[:old] = before[:old]
        x = np.concatenate(list(blocks.values()), out=self._x[old:width])
        means = x @ self._weights / float(total)
        cross = np.empty((len(self.folds), len(x), width), x.dtype)
        for products, fold in zip(cross, self.folds):
            x[:, fold] -= means[:, None]
            np.matmul(x[:, fold] * self._weights[fold], self._x[:width, fold].T, out=products)
        cross = cross.astype(float, copy=False)
        variance = cross.sum(0).diagonal(old) / total
        if self._single and (variance < RESOLVED * means**2)[:lines].any():
            return self._double()
        varies = variance > 1e-20 + 1e-12 * means**2
        variance[lines:] = np.repeat(np.maximum.reduceat(variance, starts[:-1]), sizes)[lines:]
        scale = varies / np.sqrt(variance + 1e-300)
        self._scales = np.concatenate([self._scales, scale])
        cross *= scale[:, None]
        cross *= self._scales
        grams = np.empty((len(self.folds), old + len(x), old + len(x)))
        grams[:, :old, :old], grams[:, :, old:], grams[:, old:] = self._grams, cross.transpose(0, 2, 1), cross
        self._grams, self.gram = grams, grams.sum(0)
        self._starts |= dict.fromkeys(blocks, self.size / 300 + 0.3)
        # Where the rows allow, lines start free, or a signal in the difference of two close ones would be lost.
        if self.size > 20 * lines > 0:
            self._starts[LINES] = 1e-9 * self.size
        self.blocks |= {name: range(old + a, old + b) for name, (a, b) in zip(blocks, pairwise(starts))}

    def explained(
        self, targets: np.ndarray, names: Iterable[Term], ridge: tuple[float, float]
    ) -> tuple[np.ndarray, float]:
        """Each target's sum of squares that these blocks explain, and their degrees of freedom.

        `ridge` is an absolute and a relative penalty. The targets may end after any fold.
        """
        at, rows = self._positions(name for name in names if name in self.blocks)[0], targets.shape[1]
        gram = self._grams[: sum(fold.stop <= rows for fold in self.folds)].sum(0)
        weighted = (targets * self._weights[:rows]).astype(self._x.dtype, copy=False)
        sums = (self._x[: at.max() + 1, :rows] @ weighted.T)[at] * self._scales[at, None]
        system = Ridge(gram[at[:, None], at], *ridge)
        return system.explained(sums) - sums[0] ** 2 / system.precision[0, 0], float(
            system.dof[1:].sum().clip(0)
        )

    def fit(
        self, target: np.ndarray, names: Iterable[Term], start: Smooth | None = None, noise: float = 0.0
    ) -> Smooth:
        """Regress on these blocks. `start` gives first penalties, and `noise` the variance if it is known."""
        centre, x = target @ self.weights / self.gram[0, 0], self._x[: len(self.gram)]
        centred = (target - centre).astype(x.dtype)
        weighted = centred * self._weights
        sums = np.array([x[:, fold] @ weighted[fold] for fold in self.folds]) * self._scales
        known = start.penalties if start else {}
        first = {name: known.get(name, self._starts[name]) for name in names if name in self.blocks}
        try:
            penalties, dof = self._tune(sums.sum(0), float(weighted @ centred), first, noise)
        except np.linalg.LinAlgError:
            if not self._single:
                raise
            self._double()
            return self.fit(target, first, start, noise)
        return Smooth(penalties, dof, copy(self), sums, centre)

    def _positions(self, names: Iterable[Term]) -> tuple[np.ndarray, np.ndarray]:
        """The features of the intercept and these blocks, and the number of each one's block."""
        parts = [range(1), *(self.blocks[name] for name in names)]
        return np.array([*chain(*parts)]), np.array([k for k, part in enumerate(parts) for _ in part])

    def _tune(
        self, sums: np.ndarray, squares: float, first: dict[Term, float], noise: float
    ) -> tuple[dict[Term, float], dict[Term, float]]:
        """MacKay's (1992) evidence updates, λ = σ² (dof + SPARSITY · min(dof, 1)) / |β|² for each block.

        The second term drops the blocks that only fit noise. They would otherwise carry a little of each
        held-out fold into its own prediction.
        """
        penalties, dof = dict(first), dict.fromkeys(first, 0.0)
        least = 1e-10 * self.size
        for turn in range(10):
            if not turn or len(penalties) < len(first):
                first, (at, block) = dict(penalties), self._positions(penalties)
                gram, right = self.gram.take(at, 0).take(at, 1), sums[at]
            ridge = Ridge(gram, np.array([0.0, *penalties.values()]).take(block))
            whitener = ridge.whitener()
            slopes = whitener.dot(right).dot(whitener)
            doubts = np.vecdot(whitener.T, whitener.T)
            used = np.bincount(block, 1 - ridge.penalty * doubts).tolist()
            lengths, settled = np.bincount(block, slopes * slopes).tolist(), turn > 0
            shrunk = sum(map(mul, penalties.values(), lengths[1:]))
            left = max(squares - float(slopes.dot(right)) - shrunk, 1e-13 * squares)
            variance = noise or left / max(self.size - sum(used), 0.1 * self.size)
            for name, spent, length in zip(first, used[1:], lengths[1:]):
                old, spent = penalties[name], max(spent, 1e-9)
                new = variance * (spent + SPARSITY * min(spent, 1)) / (length + 1e-100)
                new = min(max(new, least), 1e15)
                settled = settled and abs(spent - dof[name]) < 0.3 and new < 1.5 * old
                penalties[name], dof[name] = new, spent
                if new > old and spent < DROPPED:
                    del penalties[name], dof[name]
            if settled or not penalties:
                break
        sizes = gram.diagonal()
        if self._single and (
            left < 10 * RESOLVED * (slopes * slopes @ sizes) or (doubts * sizes).max() > 1 / RESOLVED
        ):
            raise np.linalg.LinAlgError(
                "The fit is too close, or its features too alike, for single precision"
            )
        return penalties, dof
