"""A family's features on some rows: main effects, and the further terms that residuals ask for."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import combinations
from math import ceil

import numpy as np

from ikl.backends.bases import cosines, standardised
from ikl.backends.nonlinear.pursuit import best_sum
from ikl.backends.nonlinear.smoother import LINES, Smooth, Smoother, Term
from ikl.backends.nonlinear.table import FOLDS, FoldedRows

FEWEST = 12  # rows below which parents are ignored
ROUGH = 10  # spline functions in the first step past the smooth ones
PRODUCTS = 15  # products of two parents that one round tries
SURFACES = 4  # likewise for smooth interactions, and for products of three parents
FAINT = 2  # the squared z-score from which a product gets a first try: main effects can hide most of it
CLEAR = 9  # a squared z-score that chance seldom gives
SLIGHT = 0.0005  # nats
GLANCED = 6000  # rows that tell which further terms and shapes are worth a try
SCREENED = 16  # parents whose interactions are searched


class ModelMatrix:
    """The parents' features at the sorted positions `at`. Rows of weight 0 are only predicted."""

    def __init__(
        self,
        table: FoldedRows,
        parents: Sequence[int],
        at: np.ndarray,
        weights: np.ndarray,
        straight: bool = False,
        movable: bool = False,
        plain: bool = False,
    ) -> None:
        """A `straight` design has only lines, and a `movable` one only terms that `moved` can follow.

        A `plain` one gets neither projection pursuit nor Bayes' rule.
        """
        self.table, self.parents, self.positions = table, tuple(parents), at
        self.movable, self.plain = movable, plain
        self.at = slice(None) if len(at) == len(table.env) else at
        self.bounds = np.searchsorted(table.fold[self.at], np.arange(FOLDS + 1))
        # Weights sum to the number of equally weighted, independent rows that they are worth.
        self.weights = weights * (weights.sum() / (weights**2 @ (1 / table.worth)[table.env[self.at]]))
        self.size = float(self.weights.sum())
        self.rows = np.count_nonzero(weights)
        # Whole folds, which are random samples unless there are groups.
        folds = FOLDS if table.groups is not None else min(ceil(FOLDS * GLANCED / (self.rows + 1)), FOLDS)
        self.glanced = slice(self.bounds[folds])
        self.bases = [table.basis(parent) for parent in parents] if self.rows >= FEWEST else []
        self.curved = bool(self.bases) and not straight
        self.lines = np.array([basis.line[self.at] for basis in self.bases])
        self.mains: dict[Term, np.ndarray] = {}
        for j, basis in enumerate(self.bases if self.curved else ()):
            self.mains["smooth", j] = self._cut(basis.smooth)
            self.mains |= {("extra", j, i): self._cut(extra) for i, extra in enumerate(basis.extras)}
        self.start = [LINES, *self.mains]
        self._made: dict[Term, np.ndarray] = {}

    def _cut(self, features: np.ndarray) -> np.ndarray:
        return features if isinstance(self.at, slice) else features.take(self.at, 1)

    def smoother(self, weights: np.ndarray, names: Iterable[Term] = ()) -> Smoother:
        """A regression on the main effects and these further terms."""
        smoother = Smoother(weights, self.bounds, self.size)
        made = {name: self._made[name] for name in names if name in self._made}
        smoother.add({LINES: self.lines} | self.mains | made)
        return smoother

    def regress(
        self, smoother: Smoother, target: np.ndarray, start: Smooth | None = None, noise: float = 0.0
    ) -> Smooth:
        """Fit, then add the terms that the residuals ask for until they ask for none."""
        tried = dict.fromkeys([*self.start, *(start.penalties if start else ())])
        smooth = smoother.fit(target, tried, start, noise)
        search = True
        for turn in range(3 if self.curved and self.rows >= 50 else 0):
            wanted = self._wanted(smoother, target, smooth, turn == 0 and start is None, search)
            new = [name for name in wanted if name not in tried]
            if not new:
                break
            tried |= dict.fromkeys(new)
            smoother.add({name: self._make(name) for name in new if name not in smoother.blocks})
            last = smooth
            smooth = smoother.fit(target, dict.fromkeys([LINES, *last.penalties, *new]), last, noise)
            if not (kept := smooth.penalties.keys() & new):
                break
            # Finer curves can have hidden an interaction only if they took much of the residuals.
            before, after = ((target - fit.fitted) ** 2 @ smoother.weights for fit in (last, smooth))
            search = after < 0.9 * before or any(not name[0].startswith("rough") for name in kept)
        return smooth

    def _make(self, name: Term) -> np.ndarray:
        if name not in self._made:
            kind, *parents = name
            if kind.startswith("rough"):
                rough = self.bases[parents[0]].rough
                self._made[name] = self._cut(rough[:ROUGH] if kind == "rough" else rough[ROUGH:])
            elif kind == "product":
                self._made[name] = self._plain[parents].prod(0)[None]
            else:
                a, b = map(self._damped, parents)
                self._made[name] = (a[:, None] * b).reshape(-1, a.shape[1])
        return self._made[name]

    def _damped(self, parent: int) -> np.ndarray:
        return self._low[parent] / np.arange(1, len(self._low[parent]) + 1, dtype=np.float32)[:, None]

    def moved(self, smooth: Smooth, fold: int, rows: np.ndarray) -> np.ndarray:
        """Held-out predictions for a fold, had the first parent taken its value in each of `rows` instead."""
        here = slice(self.bounds[fold], self.bounds[fold + 1])
        level = smooth.held_out[here].copy()
        left, right = [np.ones((1, len(rows)))], [level[None]]
        for name, slopes in smooth.slopes.items():
            if name == LINES or name[1] == 0:
                own, others = self._factors(name, here)
                right.append(slopes[fold, : len(own) * len(others)].reshape(len(own), -1) @ others)
                left.append(own[:, rows])
                level -= np.einsum("ij,ij->j", own[:, here], right[-1])
        return np.concatenate(left, dtype=np.float32).T @ np.concatenate(right, dtype=np.float32)

    def _factors(self, name: Term, here: slice) -> tuple[np.ndarray, np.ndarray]:
        """A term as products of the first parent's functions, on all rows, with the others', on some."""
        if name[0] == "surface":
            return self._damped(0), self._damped(name[2])[:, here]
        if name[0] == "product":
            return self._plain[:1], self._plain[list(name[2:]), here].prod(0)[None]
        own = self.lines[:1] if name == LINES else (self.mains | self._made)[name]
        return own, np.ones((1, here.stop - here.start))

    def _centred(self, features: np.ndarray) -> np.ndarray:
        return standardised(features, self.weights, 1e-6).astype(np.float32, copy=False)

    @cached_property
    def _plain(self) -> np.ndarray:
        return self._centred(np.array([basis.plain[self.at] for basis in self.bases]))

    @cached_property
    def _low(self) -> list[np.ndarray]:
        return [self._centred(self._cut(basis.low)) for basis in self.bases]

    def _wanted(
        self, smoother: Smoother, target: np.ndarray, smooth: Smooth, first: bool, search: bool
    ) -> list[Term]:
        """Terms worth a try. Their scores are not adjusted for the terms in the fit, so they only shortlist.

        Interactions are looked for only in a `search`.
        """
        pull = (smoother.weights * (left := target - smooth.fitted))[self.glanced]
        pull = (pull / (np.sqrt(pull @ pull) or 1.0)).astype(np.float32)
        wanted: list[Term] = [
            (finer, j)
            for j in range(len(self.bases))
            for coarser, finer, most in (("smooth", "rough", 4.5), ("rough", "roughest", 4.0))
            if smooth.dof.get((coarser, j), 0) > most and self._bends((finer, j), pull)
        ]
        if len(self.bases) < 2 or not search:
            return wanted
        busy = self._busiest(pull)
        products, surfaces = self._products(pull, busy, FAINT if first else CLEAR), self._surfaces(pull, busy)
        if first:  # the best often leave nothing to the rest
            surfaces = surfaces[: SURFACES // 2]
        if first and not (self.movable or self.plain):
            # A curve of one weighted sum of the parents takes in all their interactions at once.
            total = best_sum(self.lines, target, smoother.weights, self.table.fold[self.at], left)
            if total is not None:
                wanted.append(("link", len(self._made)))
                self._made[wanted[-1]] = cosines(total, self.weights, 10)
        return wanted + products + surfaces

    def _bends(self, name: Term, pull: np.ndarray) -> bool:
        """Whether finer splines promise more than chance gives them, and more than is worth another fit."""
        scores = _scores(self._make(name), np.ones((1, len(pull)), np.float32), pull)
        return bool(
            np.max(np.cumsum(scores - 1), initial=0) > 2 + 2 * SLIGHT * self.weights[self.glanced].sum()
        )

    def _busiest(self, pull: np.ndarray) -> np.ndarray:
        if len(self.bases) <= SCREENED:
            return np.arange(len(self.bases))
        scores = np.triu(_scores(self._plain, self._plain, pull), 1)
        return np.sort(np.argsort(-np.maximum(scores.max(0), scores.max(1)))[:SCREENED])

    def _products(self, pull: np.ndarray, busy: np.ndarray, least: float) -> list[Term]:
        """Products worth a try."""
        plain = self._plain[busy, self.glanced]
        pairs = np.array(list(combinations(range(len(busy)), 2)))
        scores = _scores(plain, plain, pull)[*pairs.T]
        best = np.argsort(-scores, kind="stable")[:PRODUCTS]
        wanted: list[Term] = [("product", *busy[pair]) for pair in pairs[best[scores[best] >= least]]]
        if len(busy) > 2:
            scores = _scores(plain[pairs[:, 0]] * plain[pairs[:, 1]], plain, pull)
            scores[pairs[:, 1:] >= np.arange(len(busy))] = 0
            for pair, third in zip(*np.unravel_index(np.argsort(-scores, None)[:SURFACES], scores.shape)):
                wanted += [("product", *busy[pairs[pair]], busy[third])] if scores[pair, third] > 12 else []
        return wanted

    def _surfaces(self, pull: np.ndarray, busy: np.ndarray) -> list[Term]:
        low = np.concatenate([self._low[j][:, self.glanced] for j in busy])
        sizes = np.array([len(self._low[j]) for j in busy])
        starts, cells = np.cumsum(sizes) - sizes, np.outer(sizes, sizes)
        totals = np.add.reduceat(np.add.reduceat(_scores(low, low, pull), starts), starts, 1)
        excess = np.triu((totals - cells) / np.sqrt(2 * cells), 1)
        best = zip(*np.unravel_index(np.argsort(-excess, None)[:SURFACES], excess.shape))
        return [("surface", busy[a], busy[b]) for a, b in best if excess[a, b] > 3]


def _scores(left: np.ndarray, right: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The squared z-score of each product of a left and a right feature against weighted residuals."""
    pulled, right = left[:, : len(pull)] * pull, right[:, : len(pull)]
    return (pulled @ right.T) ** 2 / (np.square(pulled, out=pulled) @ (right * right).T + 1e-20)
