"""Weighted ridge regression that picks its own penalties and predicts each fold from the others."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ikl.backends.ridge import Ridge

SPARSITY = 4.0  # a lone feature stays if its squared z-score passes 1 + SPARSITY
DROPPED = 0.2  # degrees of freedom below which a block that is still shrinking is left out
RESOLVED = 1e-5  # the least share of a variance that single precision measures well
ROOM = 48  # features that there is room for at first
Term = tuple[Any, ...]  # the name of a block of features: its kind, and then the places of its parents


@dataclass(frozen=True)
class Smooth:
    """A tuned regression: the blocks that it selected, with their penalties and degrees of freedom."""

    penalties: dict[Term, float]
    dof: dict[Term, float]
    fitted: np.ndarray
    held_out: np.ndarray
    slopes: dict[Term, np.ndarray]  # fold by feature, on the features as they were given


class Smoother:
    """Named blocks of features, with their Gram matrix in each fold. Each block has one ridge penalty.

    The features are held in single precision, which is twice as quick, until a fit proves to need more.
    """

    def __init__(self, weights: np.ndarray, bounds: np.ndarray, size: float) -> None:
        """`bounds` delimit the folds, and `size` is the number of independent rows that the weights are worth."""
        self.weights, self.size = weights, size
        self.folds = [slice(*pair) for pair in pairwise(bounds)]
        self._added: list[tuple[dict[Term, np.ndarray], bool]] = []
        self._clear(np.float32)

    def _clear(self, precision: type) -> None:
        self.blocks: dict[Term, np.ndarray] = {}  # positions of each block's features; 0 is the intercept
        self._scales, self._starts = np.ones(1), dict[Term, float]()
        self._x: np.ndarray = np.empty((ROOM, len(self.weights)), precision)  # a row is in use for each scale
        self._weights: np.ndarray = self.weights.astype(precision)
        self._single = precision is np.float32
        self._x[0] = 1
        self._grams = np.array([self.weights[fold].sum() for fold in self.folds])[:, None, None]
        self.gram = self._grams.sum(0)

    def _double(self) -> None:
        added, self._added = self._added, []
        self._clear(np.float64)
        for blocks, each in added:
            self.add(blocks, each)

    def add(self, blocks: Mapping[Term, np.ndarray], each: bool = False) -> None:
        """Centre new blocks, and scale each block (or `each` feature) to a largest variance of 1."""
        blocks = {name: block for name, block in blocks.items() if len(block)}
        if not blocks:
            return
        self._added.append((blocks, each))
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
        if self._single and each and (variance < RESOLVED * means**2).any():
            return self._double()
        varies = variance > 1e-20 + 1e-12 * means**2
        variance = variance if each else np.repeat(np.maximum.reduceat(variance, starts[:-1]), sizes)
        scale = varies / np.sqrt(variance + 1e-300)
        self._scales = np.concatenate([self._scales, scale])
        cross *= scale[:, None]
        cross *= self._scales
        grams = np.empty((len(self.folds), old + len(x), old + len(x)))
        grams[:, :old, :old], grams[:, :, old:], grams[:, old:] = self._grams, cross.transpose(0, 2, 1), cross
        self._grams, self.gram = grams, grams.sum(0)
        # Where the rows allow, lines start free, or a signal in the difference of two close ones would be lost.
        free = each and self.size > 20 * len(x)
        self._starts |= dict.fromkeys(blocks, 1e-9 * self.size if free else self.size / 300 + 0.3)
        self.blocks |= {name: np.arange(old + a, old + b) for name, (a, b) in zip(blocks, pairwise(starts))}

    def products(self, targets: np.ndarray) -> np.ndarray:
        """The weighted products of every feature with each row of `targets`."""
        return (
            self._x[: len(self.gram)]
            @ (targets * self._weights).astype(self._x.dtype, copy=False).T
            * self._scales[:, None]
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
        at, block = self._positions(penalties)
        # The last system uses every row. The intercept's small ridge keeps a fold with no other rows finite.
        grams, sums = self._grams.take(at, 1).take(at, 2), sums.take(at, 1)
        ridge = Ridge(_without_each(grams), np.array([1e-9 * self.size, *penalties.values()])[block])
        slopes = np.zeros((len(self.folds) + 1, len(self.gram)))
        slopes[:, at] = ridge.solve(_without_each(sums)[..., None])[..., 0] * self._scales[at]
        fitted, held_out = self._predict(slopes[:, : at.max() + 1]) + centre
        by_block = {name: slopes[:-1, self.blocks[name]] for name in penalties}
        return Smooth(penalties, dof, fitted, held_out, by_block)

    def _positions(self, names: Iterable[Term]) -> tuple[np.ndarray, np.ndarray]:
        parts = [np.zeros(1, int), *(self.blocks[name] for name in names)]
        return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])

    def _tune(
        self, sums: np.ndarray, squares: float, first: dict[Term, float], noise: float
    ) -> tuple[dict[Term, float], dict[Term, float]]:
        """MacKay's (1992) evidence updates, λ = σ² (dof + SPARSITY · min(dof, 1)) / |β|² for each block.

        The second term drops the blocks that only fit noise. They would otherwise carry a little of each
        held-out fold into its own prediction.
        """
        penalties, dof = dict(first), dict.fromkeys(first, 0.0)
        for turn in range(10):
            if not turn or len(penalties) < len(first):
                first, (at, block) = dict(penalties), self._positions(penalties)
                gram, right = self.gram.take(at, 0).take(at, 1), sums[at]
            ridge = Ridge(gram, np.array([0.0, *penalties.values()])[block])
            whitener = ridge.whitener()
            slopes = whitener @ right @ whitener
            doubts = np.vecdot(whitener.T, whitener.T)
            used = np.bincount(block, 1 - ridge.penalty * doubts).tolist()
            left = max(squares - float(slopes @ (right + ridge.penalty * slopes)), 1e-13 * squares)
            variance = noise or left / max(self.size - sum(used), 0.1 * self.size)
            lengths, settled = np.bincount(block, slopes * slopes).tolist(), turn > 0
            for name, spent, length in zip(first, used[1:], lengths[1:]):
                old, spent = penalties[name], max(spent, 1e-9)
                new = variance * (spent + SPARSITY * min(spent, 1)) / (length + 1e-100)
                new = min(max(new, 1e-10 * self.size), 1e15)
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

    def _predict(self, slopes: np.ndarray) -> np.ndarray:
        """Each row's value under the last row of `slopes`, and under its fold's."""
        values, x = np.empty((2, len(self.weights)), self._x.dtype), self._x[: slopes.shape[1]]
        slopes = slopes.astype(x.dtype)
        for k, fold in enumerate(self.folds):
            np.matmul(slopes.take((-1, k), 0), x[:, fold], out=values[:, fold])
        return values.astype(float, copy=False)


def _without_each(parts: np.ndarray) -> np.ndarray:
    """The sum of all parts but one, for each in turn, and then the sum of all."""
    total = parts.sum(0, keepdims=True)
    return np.concatenate([total - parts, total])
