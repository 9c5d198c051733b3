"""Contingency tables of many sets of columns, in every environment."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise
from math import prod

import numpy as np

from ikl.backends.rows import Rows

Columns = tuple[int, ...]
KEPT = 1 << 25  # counts held for later calls, and counts made in one pass over streamed rows
BIT_CELLS = 160  # past this many cells, one key per row is quicker than one bit mask per cell
BIT_STATES = 32  # past this many states, a column's masks outweigh its codes fourfold


class Tally:
    """Counts rows that are in memory. A table has one axis per column, and a last axis over the blocks."""

    def __init__(self, blocks: Sequence[np.ndarray], arities: Sequence[int]) -> None:
        self._blocks, self._arities = blocks, arities
        self.sizes = np.array([block.shape[1] for block in blocks])
        self._words = np.r_[0, np.cumsum(np.maximum(-(-self.sizes // 64), 1))]
        # Narrow sums are quicker, and no count exceeds its block's rows.
        self._dtype = np.promote_types(np.min_scalar_type(self.sizes.max()), np.uint16)
        self._masks: dict[int, np.ndarray] = {}
        self.known: dict[Columns, np.ndarray] = {(): self.sizes.astype(self._dtype)}

    def __call__(self, wanted: Sequence[Columns]) -> list[np.ndarray]:
        return [self._count(columns) for columns in wanted]

    def _count(self, columns: Columns) -> np.ndarray:
        shape = [self._arities[column] for column in columns]
        if not columns:
            return self.sizes.astype(self._dtype)
        if prod(shape) > BIT_CELLS or max(shape) > BIT_STATES:
            return self._by_keys(columns, prod(shape)).reshape(*shape, -1)
        return self._by_bits(columns).reshape(*shape, -1)

    def _by_bits(self, columns: Columns) -> np.ndarray:
        both = self._mask(columns[-1])
        for column in columns[-2::-1]:
            both = (self._mask(column)[:, None] & both).reshape(-1, both.shape[1])
        return np.add.reduceat(np.bitwise_count(both), self._words[:-1], 1, self._dtype)

    def _mask(self, column: int) -> np.ndarray:
        """State by word: one bit per row, with each block starting on a new word."""
        if column not in self._masks:
            states = np.arange(self._arities[column], dtype=np.uint8)[:, None]
            padded = np.full(64 * self._words[-1], BIT_STATES, np.uint8)
            for start, block in zip(64 * self._words, self._blocks):
                padded[start : start + block.shape[1]] = block[column]
            self._masks[column] = np.packbits(padded == states, 1).view(np.uint64)
        return self._masks[column]

    @cached_property
    def _codes(self) -> np.ndarray:
        return np.concatenate(self._blocks, 1)

    def _by_keys(self, columns: Columns, cells: int) -> np.ndarray:
        keys = cell_keys(self._codes, columns, self._arities)
        table = np.empty((cells, len(self.sizes)), self._dtype)
        for block, (start, stop) in enumerate(pairwise([0, *np.cumsum(self.sizes).tolist()])):
            table[:, block] = np.bincount(keys[start:stop], minlength=cells)
        return table


def cell_keys(block: np.ndarray, columns: Columns, arities: Sequence[int]) -> np.ndarray:
    """Each row's cell in the flattened table of these columns."""
    keys = block[columns[0]].astype(np.min_scalar_type(prod(arities[column] for column in columns)))
    for column in columns[1:]:
        keys *= arities[column]
        np.add(keys, block[column], out=keys, casting="unsafe")
    return keys


def _flat_counts(
    wanted: Sequence[Columns], arities: Sequence[int], env: int, block: np.ndarray
) -> np.ndarray:
    return np.concatenate(Tally([block], arities)(wanted), None, dtype=np.int64)


def _streamed(rows: Rows, arities: Sequence[int], wanted: Sequence[Columns]) -> list[np.ndarray]:
    """The same tables as a `Tally` gives, from one pass over the rows."""
    flat = np.stack(rows.reduce(partial(_flat_counts, wanted, arities), np.add), 1)
    shapes = [[arities[column] for column in columns] for columns in wanted]
    tables = np.split(flat, np.cumsum([prod(shape) for shape in shapes])[:-1])
    return [table.reshape(*shape, -1) for table, shape in zip(tables, shapes)]


class Counts:
    """Tables of all rows, or of the given `blocks`. Recent ones are kept, whatever their columns' order."""

    def __init__(self, rows: Rows, blocks: Sequence[np.ndarray] | None = None) -> None:
        self.arities = [len(states or ()) for states in rows.states]
        self.sizes = rows.sizes if blocks is None else np.array([block.shape[1] for block in blocks])
        if blocks is None and rows.streamed:
            self._count = partial(_streamed, rows, self.arities)
        else:
            blocks = blocks or [rows.block(env) for env in range(len(self.sizes))]
            self._count = partial(Tally(blocks, self.arities))
        self._kept: dict[Columns, np.ndarray] = {}
        self._held = 0

    def cells(self, columns: Iterable[int]) -> int:
        """The number of cells in one environment's table."""
        return prod(map(self.arities.__getitem__, columns))

    def batches(self, wanted: Sequence[Columns], limit: int) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """The tables, with axes in the order asked, in runs of about `limit` counts."""
        weights = np.array([self.cells(columns) for columns in wanted]) * len(self.sizes)
        for outer in _runs(weights, KEPT):
            tables = self._tables(wanted[outer])
            for inner in _runs(weights[outer], limit):
                yield slice(outer.start + inner.start, outer.start + inner.stop), tables[inner]

    def tables(self, wanted: Sequence[Columns]) -> Iterator[np.ndarray]:
        """The tables one by one, with axes in the order asked."""
        return (table for _, tables in self.batches(wanted, KEPT) for table in tables)

    def _tables(self, wanted: Sequence[Columns]) -> list[np.ndarray]:
        if self._held > KEPT:
            self._kept, self._held = {}, 0
        keys = [tuple(sorted(columns)) for columns in wanted]
        if new := [key for key in dict.fromkeys(keys) if key not in self._kept]:
            tables = self._count(new)
            self._kept.update(zip(new, tables))
            self._held += sum(table.size for table in tables)
        return [
            self._kept[key].transpose(*map(key.index, columns), len(key))
            for key, columns in zip(keys, wanted)
        ]


def _runs(weights: np.ndarray, limit: int) -> list[slice]:
    """Consecutive runs that each pass the limit by at most their last item."""
    starts = np.flatnonzero(np.diff((np.cumsum(weights) - weights) // limit, prepend=-1)).tolist()
    return [slice(*ends) for ends in pairwise([*starts, len(weights)])]
