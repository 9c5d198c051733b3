"""Tables of one node's rows, counted by pool: the environments that share its mechanism, and each that targets it.

A search needs no table per environment, and these are as many times smaller.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import prod

import numpy as np

from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.tables import cell_keys
from ikl.backends.categorical.tally import BIT_STATES, Columns

WORDS = 1 << 15  # mask words combined at once, so that they stay in the processor's cache
ROWS_PER_WORD = 0.7  # counted by keys in the time that a word of a mask takes
GRAIN = 2.0**-32  # weights are multiples of this, so that their sums are exact in any order


class Pools:
    """The pools of a node that some environments target. Environments count equally.

    A row is worth some *effective* rows of its pool, and `units` has, per pool, the weight of one in a loss.
    """

    def __init__(self, targeted: np.ndarray, sizes: np.ndarray, inflation: np.ndarray) -> None:
        member, weights = targeted.cumsum() * targeted - targeted.all(), 1 / sizes / len(sizes)
        units = np.bincount(member, weights * inflation) / np.bincount(member)
        self.units: list[float] = units.tolist()
        self._member, self._sizes = member.astype(np.min_scalar_type(len(units))), sizes
        self._worth = np.rint(weights / units[member] / GRAIN) * GRAIN
        self._equal = bool((self._worth == 1).all())

    def by_row(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's pool, and its worth unless that is always 1."""
        return self._member.repeat(self._sizes), None if self._equal else self._worth.repeat(self._sizes)

    @cached_property
    def by_word(self) -> np.ndarray:
        """Word of a mask by pool, the worth of its rows."""
        worth = (self._member[:, None] == np.arange(len(self.units))) * self._worth[:, None]
        return worth.astype(np.float32 if self._equal else float).repeat(_words(self._sizes), 0)


def _words(sizes: np.ndarray) -> np.ndarray:
    """Each environment starts on a new word, so that a word's rows are worth the same."""
    return -(-sizes // 64)


class PooledCounter:
    """Counts tables that add one *extra* column to a base: each is that column's state by pool by cell of the base."""

    def __init__(self, blocks: Sequence[np.ndarray], arities: Sequence[int]) -> None:
        self._codes, self._arities = np.concatenate(blocks, 1), arities
        sizes = np.array([block.shape[1] for block in blocks])
        bits = 64 * _words(sizes)
        self._filled = np.arange(bits.sum()) < (starts(bits) + sizes).repeat(bits)
        self._all = np.packbits(self._filled).view(np.uint64)[None]
        self._masks: dict[int, np.ndarray] = {}

    def most_states(self, base: Columns, pools: Pools) -> float:
        """The most states that an extra column can have for `by_bits` to be the quicker."""
        shape = [self._arities[column] for column in base]
        if max(shape) > BIT_STATES:
            return 0
        words = self._all.size * prod(shape) * (1 + len(pools.units) / 8)
        return min(1 + self._codes.shape[1] / (ROWS_PER_WORD * words), BIT_STATES)

    def by_bits(self, base: Columns, extras: Sequence[int], pools: Pools) -> np.ndarray:
        """The extras' last states, and then the others of one extra after another. No extra may be constant."""
        cells, worth = self._mask(base[0]), pools.by_word
        for column in base[1:]:
            cells = (cells[:, None] & self._mask(column)).reshape(-1, cells.shape[1])
        masks = np.concatenate([self._all, *(self._mask(extra)[:-1] for extra in extras)])[:, None]
        counts = np.empty((len(extras) - 1 + len(masks), len(cells), worth.shape[1]), worth.dtype)
        counted, step = counts[len(extras) - 1 :], max(WORDS // cells.size, 1)
        for run in (slice(start, start + step) for start in range(0, len(masks), step)):
            ones = np.bitwise_count(masks[run] & cells).astype(worth.dtype)
            np.dot(ones.reshape(-1, len(worth)), worth, counted[run].reshape(-1, worth.shape[1]))
        first = list(accumulate((self._arities[extra] - 1 for extra in extras[:-1]), initial=1))
        counts[: len(extras)] = counted[0] - np.add.reduceat(counted, first)
        return counts.swapaxes(1, 2)

    def by_keys(self, base: Columns, extras: Sequence[int | None], pools: Pools) -> Iterator[np.ndarray]:
        """One table for each extra, or for the base alone at None. Configurations without rows may be left out."""
        *above, node = base
        codes, shape = [self._codes[column] for column in above], [self._arities[column] for column in above]
        if above and prod(shape) * len(pools.units) > self._codes.shape[1] / 8:
            configs = cell_keys(codes, shape)
            ranks = np.cumsum(np.bincount(configs) > 0) - 1
            codes, shape = [ranks[configs]], [int(ranks[-1]) + 1]
        member, worth = pools.by_row()
        shape = [len(pools.units), *shape, self._arities[node]]
        keys, cells = cell_keys([member, *codes, self._codes[node]], shape), prod(shape)
        for extra in extras:
            states = 1 if extra is None else self._arities[extra]
            wider = keys if extra is None else cell_keys([self._codes[extra], keys], [states, cells])
            yield np.bincount(wider, worth, states * cells).reshape(states, len(pools.units), -1)

    def _mask(self, column: int) -> np.ndarray:
        """State by word, with one bit per row."""
        if column not in self._masks:
            padded = np.full(len(self._filled), BIT_STATES, np.uint8)
            padded[self._filled] = self._codes[column]
            states = np.arange(self._arities[column], dtype=np.uint8)[:, None]
            self._masks[column] = np.packbits(padded == states, 1).view(np.uint64)
        return self._masks[column]
