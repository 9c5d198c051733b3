"""Rough losses on some rows: one unpenalised pass for the mean, one for the scale, and a histogram of the noise."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.location import scale_step
from ikl.backends.nonlinear.noise import stretch
from ikl.backends.nonlinear.table import FoldedRows, Recent
from ikl.backends.ridge import Ridge

SPLINES = 5
PRODUCTS = 6
CLASSES = 12
SHIFTS = 4
TOGETHER = 40_000  # residuals that are worked on at once: more would leave the processor's cache
KEPT = 1024  # columns whose features are kept


class _Child(NamedTuple):
    """A node on some rows: indicators of its classes, and its `continuous` rows on each scale."""

    indicators: np.ndarray
    continuous: np.ndarray
    y: np.ndarray
    jacobians: np.ndarray


class _Projection:
    """Least squares on some features."""

    def __init__(self, x: np.ndarray) -> None:
        ridge = Ridge(x @ x.T, 1e-3, relative=2e-5)
        self._x, self._whitener = x, ridge.whitener()
        self.dof = len(x) - float((self._whitener**2).sum(0) @ ridge.penalty)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return (self._whitener @ (self._x @ y) @ self._whitener).astype(np.float32) @ self._x


class RoughFits:
    """Families on the rows at the positions `at`. They share each parent's features."""

    def __init__(self, table: FoldedRows, at: np.ndarray) -> None:
        self.table, self.at = table, at
        self._whole: tuple[RoughFits, np.ndarray] | None = None
        self._features: Recent[np.ndarray] = Recent(KEPT)
        self._children: Recent[_Child] = Recent(KEPT)

    def within(self, envs: np.ndarray) -> "RoughFits":
        """The same on the rows of some environments, with the features cut from these."""
        if len(some := np.flatnonzero(envs[self.table.env[self.at]])) == len(self.at):
            return self
        part = RoughFits(self.table, self.at[some])
        part._whole = self, some
        return part

    def losses(self, node: int, parent_sets: Sequence[tuple[int, ...]]) -> np.ndarray:
        """A node's loss under each set of parents, up to a constant."""
        child, n = self._children.get(node, partial(self._child, node)), len(self.at)
        losses, step = np.zeros(len(parent_sets)), TOGETHER // n + 1
        for start in range(0, len(parent_sets), step):
            some = slice(start, start + step)
            sets = [[self._parent(parent) for parent in parents] for parents in parent_sets[some]]
            if len(child.indicators) > 1:
                losses[some] = [_class_loss(blocks, child.indicators) for blocks in sets]
            if len(child.y):
                if len(child.continuous) < n:
                    sets = [[block.take(child.continuous, 1) for block in blocks] for blocks in sets]
                fits = [_Projection(_features(blocks, child.y[0])) for blocks in sets]
                scales = [_continuous_losses(fits, y) - log for y, log in zip(child.y, child.jacobians)]
                losses[some] += np.min(scales, 0) * len(child.continuous) / n
        return losses

    def saving(self, family: Family, parent: int) -> float:
        """What one more parent saves."""
        node, others = family
        return float(-np.diff(self.losses(node, [others, (*others, parent)]))[0])

    def _child(self, node: int) -> _Child:
        response = self.table.response(node)
        classes = response.classes[self.at]
        classes = (np.bincount(classes) > 0).cumsum()[classes] - 1
        classes = classes * min(classes.max() + 1, CLASSES) // (classes.max() + 1)
        indicators = (classes == np.arange(classes.max() + 1)[:, None]).astype(np.float32)
        continuous = np.flatnonzero(response.continuous[self.at])
        rows = self.at[continuous]
        scales = response.scales if len(rows) >= 12 else []
        y = np.array([y[rows] - y[rows].mean() for y, _ in scales], np.float32)
        return _Child(indicators, continuous, y, np.array([log[rows].mean() for _, log in scales]))

    def _parent(self, column: int) -> np.ndarray:
        return self._features.get(column, partial(self._whitened, column))

    def _whitened(self, column: int) -> np.ndarray:
        """The plain values, and then orthonormal functions from smooth to rough."""
        if self._whole:
            return self._whole[0]._parent(column).take(self._whole[1], 1)
        basis = self.table.basis(column)
        blocks = [basis.plain[None], basis.line[None], *basis.extras]
        blocks.append(basis.smooth[: SPLINES if self.table.states[column] is None else CLASSES])
        x = np.concatenate([block.take(self.at, 1) for block in blocks], dtype=float)
        x = standardised(x, floor=1e-9)
        x[1:] = Ridge(x[1:] @ x[1:].T / len(self.at), 1e-6).whitener() @ x[1:]
        return x.astype(np.float32)


def _class_loss(blocks: list[np.ndarray], indicators: np.ndarray) -> float:
    """Linear probabilities, kept off zero."""
    project, rates = _Projection(_features(blocks, indicators[0])), indicators.mean(1, keepdims=True)
    chances = np.maximum([project(row) for row in indicators], 0.1 * rates)
    seen = (chances * indicators).sum(0) / chances.sum(0)
    return float((len(rates) - 1) * project.dof / (2 * len(seen)) - np.log(seen).mean())


def _continuous_losses(fits: list[_Projection], y: np.ndarray) -> np.ndarray:
    n, dof = len(y), np.array([fit.dof for fit in fits])
    share = np.full(n, 1 / n, np.float32)
    residuals = y - np.array([project(y) for project in fits])
    size = np.abs(residuals) + 1e-6
    logs = scale_step(size / (size @ share)[:, None], share, 0.3)
    logs -= (logs @ share)[:, None]
    scales = np.array([project(row) for project, row in zip(fits, logs)])
    # James-Stein shrinkage, so that a constant scale stays nearly constant.
    explained, total = np.vecdot(scales, scales), np.vecdot(logs, logs)
    shrink = np.maximum(1 - (dof + 2 * np.sqrt(2 * dof)) / n * total / (explained + 1e-12), 0)
    scales *= -shrink[:, None].astype(np.float32)
    residuals *= np.exp(scales.clip(-4, 4, out=scales))
    return _entropies(residuals, share) - scales @ share + shrink * dof / (2 * n) - np.log1p(-dof / n) / 2


def _features(blocks: list[np.ndarray], y: np.ndarray) -> np.ndarray:
    """A constant, as many functions of each parent as the rows allow, and the products that tell most."""
    each = len(y) // (4 * max(len(blocks), 1))
    rows = [np.ones((1, len(y)), np.float32), *(block[1 : 1 + each] for block in blocks)]
    if len(blocks) > 1 and each > SPLINES + PRODUCTS:
        pairs = list(combinations(range(len(blocks)), 2))
        if len(pairs) > PRODUCTS:
            plain, lines = (np.array([block[i] for block in blocks]) for i in (0, 1))
            y = y - _Projection(lines)(y)
            scores = np.abs((plain * (y - y.mean())) @ plain.T)[*np.array(pairs).T]
            pairs = [pairs[i] for i in np.argsort(-scores)[:PRODUCTS]]
        rows += [blocks[a][:1] * blocks[b][:1] for a, b in pairs]
    return np.concatenate(rows)


def _entropies(z: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The entropy of each row's histogram on the asinh scale, with Miller's correction.

    It is averaged over shifts of the bins (Scott 1985), or the luck of their edges would buy needless parents.
    """
    n, unit = len(share), np.abs(z) @ share + 1e-7
    (stretched, root), width = stretch(z / unit[:, None]), 2 / n ** (1 / 3) / SHIFTS
    stretched -= stretched.min(1, keepdims=True)
    bins = (stretched * (1 / width)).astype(np.intp)
    length = bins.max() + SHIFTS
    bins += np.arange(len(z))[:, None] * length
    counts = np.bincount(bins.ravel(), minlength=len(z) * length)
    shares = np.convolve(counts, np.full(SHIFTS, 1 / (SHIFTS * n)))[: len(counts)].reshape(len(z), length)
    occupied = np.count_nonzero(shares, 1) / SHIFTS
    entropies = (occupied - 1) / (2 * n) - np.vecdot(shares, np.log(shares + 1e-300))
    return entropies + np.log(root) @ share + np.log(unit * width)
