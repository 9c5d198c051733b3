"""Counting rows that are in memory, on bit-packed columns where tables are small."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, combinations
from math import prod

import numpy as np

from ikl.backends.categorical.tables import cell_keys

Columns = tuple[int, ...]
BIT_CELLS = 200  # past this many masks per table, one key per row is quicker
KEY_MASKS = 100  # masks that take as long as counting one key per row
BIT_STATES = 32  # past this many states, a column's masks outweigh its codes fourfold
WORDS = 1 << 16  # mask words combined at once, so that they stay in the processor's cache


def shared_bases(wanted: Sequence[Columns], fixed: int = 0) -> dict[Columns, list[tuple[int, int]]]:
    """Most tables are a common base and one more column. Per base, each such table's place and that column.

    A base keeps the first `fixed` columns.
    """
    bases = [list(combinations(columns, len(columns) - 1))[: len(columns) - fixed] for columns in wanted]
    uses, groups = Counter(chain.from_iterable(bases)), defaultdict(list)
    for at, (columns, some) in enumerate(zip(wanted, bases)):
        base = max(some, key=uses.__getitem__)
        groups[base].append((at, sum(columns) - sum(base)))
    return groups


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
        tables: dict[Columns, np.ndarray] = {}
        for base, members in shared_bases(wanted).items():
            extras, shape = [extra for _, extra in members], [self._arities[column] for column in base]
            for extra, table in self._counted(base, extras):
                at = bisect(base, extra)
                axes = (*range(1, at + 1), 0, *range(at + 1, len(base) + 2))
                table = table.reshape(self._arities[extra], *shape, -1)
                tables[(*base[:at], extra, *base[at:])] = table.transpose(axes)
        return [tables[columns] for columns in wanted]

    def _counted(self, base: Columns, extras: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Each further column with its table, in which it comes first. Several can share one key per row."""
        arities, cells = self._arities, prod(self._arities[column] for column in base)
        room = self._sizes.sum() // (2 * cells * len(self._sizes))  # so that rows outnumber the counts
        joined: list[list[int]] = []
        for extra in sorted(extras, key=arities.__getitem__, reverse=True):
            if not joined or prod(arities[column] for column in joined[-1]) * arities[extra] > room:
                joined.append([])
            joined[-1].append(extra)
        packed, keyed = [], []
        for some in joined:
            masks = cells * (sum(arities[extra] - 1 for extra in some) + 2 / len(joined))
            if masks <= KEY_MASKS + 10 * len(some) and all(self.packs(base, extra) for extra in some):
                packed += some
            else:
                keyed.append(some)
        if packed:
            yield from zip(packed, self._by_bits(base, packed))
        if keyed:
            yield from zip(chain(*keyed), self._margins(base, keyed))

    def packs(self, base: Columns, extra: int) -> bool:
        """Whether a table is best counted on bits, by `extended`."""
        shape, states = [self._arities[column] for column in base], self._arities[extra]
        return prod(shape) * (states - 1) <= BIT_CELLS and max([states, *shape]) <= BIT_STATES

    def extended(self, base: Columns, extras: Sequence[int]) -> np.ndarray:
        """State by cell of `base` by block, for further columns: all their states but the last, and then their last.

        A constant column has its state among the former, and zeros among the latter.
        """
        cells = self._mask(base[0]) if base else np.bitwise_or.reduce(self._mask(extras[0]))[None]
        for column in base[1:]:
            cells = (cells[:, None] & self._mask(column)).reshape(-1, cells.shape[1])
        leading = [self._mask(extra)[: max(self._arities[extra] - 1, 1)] for extra in extras]
        masks, step = np.concatenate(leading), max(WORDS // cells.size, 1)
        counts = np.empty((len(masks) + len(extras), len(cells), len(self._sizes)), self._dtype)
        counted, rest = counts[: len(masks)], counts[len(masks) :]
        for start in range(0, len(masks), step):
            counted[start : start + step] = self._ones(masks[start : start + step, None] & cells)
        first = [0, *accumulate(map(len, leading[:-1]))]
        np.subtract(self._ones(cells), np.add.reduceat(counted, first, 0, self._dtype), rest)
        return counts

    def _by_bits(self, base: Columns, extras: list[int]) -> Iterator[np.ndarray]:
        counts, start = self.extended(base, extras), 0
        for extra, last in zip(extras, counts[-len(extras) :, None]):
            states = self._arities[extra]
            yield np.concatenate([counts[start : (start := start + max(states - 1, 1))], last])[:states]

    def _margins(self, base: Columns, joined: list[list[int]]) -> Iterator[np.ndarray]:
        """Each further column's table, as a margin of the table that it has with those joined to it."""
        shape = [*(self._arities[column] for column in base), len(self._sizes)]
        keys, cells = cell_keys([self._codes[column] for column in (*base, -1)], shape), prod(shape)
        for some in joined:
            states = [self._arities[extra] for extra in some]
            total = prod(states) * cells
            stride = np.min_scalar_type(total).type(cells)  # its type widens the keys
            whole = cell_keys([self._codes[extra] for extra in some], states) * stride
            whole += keys
            counts = np.bincount(whole, minlength=total).astype(self._dtype)
            for count in states:
                counts = counts.reshape(count, -1, cells)
                yield counts.sum(1, self._dtype)
                counts = counts.sum(0, self._dtype)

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

    def by_keys(self, columns: Columns) -> np.ndarray:
        """One table, flattened."""
        shape = [*(self._arities[column] for column in columns), len(self._sizes)]
        keys = cell_keys([self._codes[column] for column in (*columns, -1)], shape)
        return np.bincount(keys, minlength=prod(shape)).astype(self._dtype)

    def occupied(self, columns: Columns) -> np.ndarray:
        """The same, without the configurations of all columns but the last that no row has."""
        *above, last = columns
        configs = cell_keys([self._codes[column] for column in above], [self._arities[c] for c in above])
        ranks = np.cumsum(np.bincount(configs) > 0) - 1
        shape = [int(ranks[-1]) + 1, self._arities[last], len(self._sizes)]
        keys = cell_keys([ranks[configs], self._codes[last], self._codes[-1]], shape)
        return np.bincount(keys, minlength=prod(shape))
