"""Counting rows that are in memory, on bit-packed columns where tables are small."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from math import prod

import numpy as np

from ikl.backends.categorical.tables import cell_keys

Columns = tuple[int, ...]
BIT_CELLS = 200  # past this many masks per table, one key per row is quicker
BIT_STATES = 32  # past this many states, a column's masks outweigh its codes fourfold
WORDS = 1 << 16  # mask words combined at once, so that they stay in the processor's cache


class TableCounter:
    """Counts sorted sets of columns. A table has one axis per column, and a last axis over the blocks."""

    def __init__(self, blocks: Sequence[np.ndarray], arities: Sequence[int]) -> None:
        self._blocks, self._arities = blocks, arities
        self._sizes = np.array([block.shape[1] for block in blocks])
        self._words = np.r_[0, np.cumsum(np.maximum(-(-self._sizes // 64), 1))]
        # Narrow sums are quicker, and no count exceeds its block's rows.
        self._dtype = np.promote_types(np.min_scalar_type(self._sizes.max()), np.uint16)
        self._masks: dict[int, np.ndarray] = {}

    def __call__(self, wanted: Sequence[Columns]) -> list[np.ndarray]:
        """Most tables are a common base and one more column, so those with the same base are made together."""
        tables: dict[Columns, np.ndarray] = {}
        bases = {columns: list(combinations(columns, len(columns) - 1)) for columns in wanted}
        uses = Counter(base for some in bases.values() for base in some)
        groups: dict[Columns, list[int]] = defaultdict(list)
        for columns, some in bases.items():
            base = max(some, key=uses.__getitem__)
            shape, extra = [self._arities[column] for column in columns], sum(columns) - sum(base)
            if prod(shape) * (1 - 1 / max(self._arities[extra], 2)) > BIT_CELLS or max(shape) > BIT_STATES:
                tables[columns] = self._by_keys(columns).reshape(*shape, -1)
            else:
                groups[base].append(extra)
        for base, extras in groups.items():
            tables.update(self._by_bits(base, extras))
        return [tables[columns] for columns in wanted]

    def _by_bits(self, base: Columns, extras: list[int]) -> dict[Columns, np.ndarray]:
        cells = self._mask(base[0]) if base else np.bitwise_or.reduce(self._mask(extras[0]))[None]
        for column in base[1:]:
            cells = (cells[:, None] & self._mask(column)).reshape(-1, cells.shape[1])
        whole, step = self._ones(cells), max(WORDS // cells.size, 1)
        masks = np.concatenate([self._mask(extra)[:-1] for extra in extras])
        counts = np.empty((len(masks), *whole.shape), self._dtype)
        for start in range(0, len(masks), step):
            counts[start : start + step] = self._ones(masks[start : start + step, None] & cells)
        shape, tables, start = [self._arities[column] for column in base], {}, 0
        for extra in extras:
            table = np.empty((self._arities[extra], *whole.shape), self._dtype)
            table[:-1] = counts[start : (start := start + len(table) - 1)]
            np.subtract(
                whole, np.add.reduce(table[:-1], 0, self._dtype), table[-1]
            )  # the last state is the rest
            at = bisect(base, extra)
            axes = (*range(1, at + 1), 0, *range(at + 1, len(base) + 2))
            tables[(*base[:at], extra, *base[at:])] = table.reshape(len(table), *shape, -1).transpose(axes)
        return tables

    def _ones(self, masks: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.bitwise_count(masks), self._words[:-1], -1, self._dtype)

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
    def _codes(self) -> list[np.ndarray]:
        """Each column over all blocks, and then each row's block."""
        numbers = np.arange(len(self._sizes), dtype=np.min_scalar_type(len(self._sizes)))
        return [*np.concatenate(self._blocks, 1), np.repeat(numbers, self._sizes)]

    def _by_keys(self, columns: Columns) -> np.ndarray:
        shape = [*(self._arities[column] for column in columns), len(self._sizes)]
        keys = cell_keys([self._codes[column] for column in (*columns, -1)], shape)
        return np.bincount(keys, minlength=prod(shape)).astype(self._dtype)
