"""The rows that the estimator works on, sorted into folds."""

import operator
from collections import OrderedDict
from collections.abc import Callable
from numbers import Real
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from ikl.backends.nonlinear import columns
from ikl.backends.rows import Rows
from ikl.core.environments import generator

FOLDS = 6
FULL_WEIGHT = 100  # a smaller environment counts for less than its share, since its noise would swamp a fit
BUDGET = 1 << 26  # array cells in one cache
V = TypeVar("V")


class Recent(Generic[V]):
    """The most recently used values, up to a number. A pickled copy is empty."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.values: OrderedDict[Any, V] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, (self.size,)

    def get(self, key: Any, make: Callable[[], V]) -> V:
        """The value under `key`, made if need be."""
        value = self.values.get(key)
        return self.put(key, make() if value is None else value)

    def put(self, key: Any, value: V) -> V:
        """Keep a value as the most recent."""
        self.values[key] = value
        self.values.move_to_end(key)
        if len(self.values) > self.size:
            self.values.popitem(last=False)
        return value


class Thinned(Rows):
    """At most about `total` rows, held in memory. Estimates and their errors then rest on the same rows.

    Which rows are taken, and which of those make the subsample, does not depend on their order.
    """

    def __init__(self, rows: Rows, total: int, seed: int) -> None:
        self.layout, self.columns, self.states, self.streamed = rows.layout, rows.columns, rows.states, False
        positions = rows.positions(total)
        self.sizes = np.array([len(at) for at in positions])
        if (self.sizes < rows.sizes).any():
            hashes = rows.reduce(_hashes, operator.iadd)
            positions = [_lowest(np.concatenate(parts), size) for parts, size in zip(hashes, self.sizes)]
        self.groups = None if rows.groups is None else [g[at] for g, at in zip(rows.groups, positions)]
        self._blocks = rows.take(positions)
        self.turns = [_turns(self, e, seed) for e in range(len(self.sizes))]
        if self.groups is None:
            sizes = map(len, self.subsample_positions)
            self.subsample_positions = [turn.argsort()[:size] for turn, size in zip(self.turns, sizes)]

    def block(self, env: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self._blocks[env][:, rows]


def _hashes(_: int, block: np.ndarray) -> list[np.ndarray]:
    """A number for each row. Its last digits, which depend on how it was read, play no part."""
    values = pd.DataFrame(block.T.astype(float, copy=False).view(np.uint64) >> np.uint64(32))
    return [pd.util.hash_pandas_object(values, index=False).to_numpy()]


def _lowest(hashes: np.ndarray, size: int) -> np.ndarray:
    """The sorted positions of a random `size` rows. Equal rows are numbered, so that each has its own chance."""
    order = np.argsort(hashes)
    hashes = hashes[order]
    copy = np.arange(len(hashes)) - np.searchsorted(hashes, hashes)
    return np.sort(
        order[np.argpartition(pd.util.hash_array(hashes + copy.astype(np.uint64)), size - 1)[:size]]
    )


class FoldedRows:
    """All environments in one array of columns by rows, so that each fold is one run of rows."""

    def __init__(self, rows: Thinned, seed: int) -> None:
        self.layout = layout = rows.layout
        self.seed, self.names, self.states, self.targets = seed, rows.columns, rows.states, layout.targets
        self.covariates = tuple(range(len(layout.variables), len(rows.columns)))
        turns = rows.turns
        folds, turn = np.concatenate(_folds(rows, turns, seed)), np.concatenate(turns)
        order = np.lexsort([turn, np.repeat(np.arange(len(rows.sizes)), rows.sizes), folds])
        self.fold, self.turn = folds[order], turn[order]
        self.env = np.repeat(np.arange(len(rows.sizes)), rows.sizes)[order]
        self.values = np.hstack([rows.block(e) for e in range(len(rows.sizes))], dtype=float).take(order, 1)
        self.groups = None if rows.groups is None else np.concatenate(rows.groups).astype(int)[order]
        self.places = np.split(np.argsort(order), np.cumsum(rows.sizes)[:-1])  # of each environment's rows
        self.fixed = np.zeros((len(self.names), len(rows.sizes)), bool)  # targets that are constant
        for node, e in np.argwhere(self.targets):
            self.fixed[node, e] = np.ptp(rows.block(e)[node]) == 0
        # Environment by fold: each cell is one run of rows, in the order of their turns.
        self.counts = np.bincount(self.env * FOLDS + self.fold, minlength=len(turns) * FOLDS).reshape(
            -1, FOLDS
        )
        self.starts = (self.counts.T.cumsum().reshape(FOLDS, -1) - self.counts.T).T
        self.firsts = np.array([places.min() for places in self.places])
        self.rough: Recent[Any] = Recent(len(turns) + 64)  # for `approximate`
        self.rough_parts: Recent[Any] = Recent(32)  # by node or by rows
        self.sizes, self.worth = rows.sizes, rows.effective / rows.sizes
        self._bases: Recent[columns.ParentBasis] = Recent(max(BUDGET // (10 * len(order)), 8))
        self._responses: Recent[columns.Response] = Recent(max(BUDGET // (16 * len(order)), 8))

    def basis(self, column: int) -> columns.ParentBasis:
        """A column as a parent."""
        if self.states[column] is None:
            x = self.values[column]
            return self._bases.get(column, lambda: columns.measured_basis(x, self.env, ~self.held(column)))
        return self._bases.get(column, lambda: columns.state_basis(self._ranks(column)))

    def response(self, node: int) -> columns.Response:
        """A variable as a child."""
        return self._responses.get(node, lambda: self._response(node))

    def rows_of(self, env: int) -> np.ndarray:
        """The sorted positions of an environment's rows."""
        return np.sort(self.places[env])

    def held(self, column: int) -> np.ndarray:
        """The rows in which a `do` holds a column constant."""
        return self.fixed[column].take(self.env)

    def _response(self, node: int) -> columns.Response:
        x, held = self.values[node], self.held(node)
        if self.states[node] is None:
            return columns.measured_response(x, self.env, held, generator(self.seed, self.names[node]))
        return columns.Response(self._ranks(node), np.zeros(len(x), bool), [], np.zeros(len(x)), held)

    def _ranks(self, column: int) -> np.ndarray:
        """Codes in the order of the states if those are numbers, and else of their frequency."""
        states, codes = self.states[column] or (), self.values[column].astype(int)
        seen, first, codes, counts = np.unique(codes, True, True, True)
        if all(isinstance(state, Real) and not isinstance(state, bool) for state in states):
            return np.argsort(np.argsort(np.array(states)[seen]))[codes]
        return np.argsort(np.lexsort([first, -counts]))[codes]

    def weights(self, used: np.ndarray) -> np.ndarray:
        """Row weights for the equal mixture of the `used` environments."""
        return (used / np.maximum(self.sizes, FULL_WEIGHT))[self.env]


def _turns(rows: Rows, env: int, seed: int) -> np.ndarray:
    """Each row's place in a random order of its environment, which does not depend on the order given."""
    # Measurements settle the order before categories do, whose codes follow their names.
    keys = rows.block(env)[np.argsort([states is None for states in rows.states], kind="stable")]
    rng = generator(seed, "folds", rows.layout.environments[env])
    order = np.argsort(keys[-1])
    if not np.diff(keys[-1, order]).all():
        order = np.lexsort(keys)
    return rng.permutation(rows.sizes[env])[np.argsort(order)]


def _folds(rows: Rows, turns: list[np.ndarray], seed: int) -> list[np.ndarray]:
    """Each row's fold. A group stays whole, unless it is all that an environment has."""
    folds = [turn % FOLDS for turn in turns]
    if rows.groups is None:
        return folds
    seen = np.unique(np.concatenate(rows.groups))
    shuffled = generator(seed, "groups").permutation(len(seen))
    for e, groups in enumerate(rows.groups):
        ranks = shuffled[np.searchsorted(seen, groups)]
        # The second choice is for an environment whose groups all fell into one fold.
        choices = ranks % FOLDS, np.unique(ranks, return_inverse=True)[1] % FOLDS
        folds[e] = next((choice for choice in choices if np.ptp(choice)), folds[e])
    return folds
