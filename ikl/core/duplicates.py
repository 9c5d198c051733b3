"""Rows that are copies of others. They carry no evidence, but would count as if they did.

Rows are copies if two measurements hardly tie but where whole rows do, or if each of many distinct rows
recurs a multiple of the same number of times and they form no full factorial design.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
import pandas as pd

from ikl.core.columns import is_number
from ikl.core.names import Name
from ikl.core.stack import Stack

LEAST = 20  # distinct rows. That all of them recur evenly by chance is then a one in a million.
PROBES = 64  # rows that are looked up before a whole table is compared
SKETCHED = 128  # distinct rows of a streamed environment that are followed
BLOCK = 1 << 18  # values that are hashed at a time


def originals(table: pd.DataFrame, columns: list[Name], measured: list[Name]) -> pd.DataFrame:
    """The table with each copied row once. Rows that recur by chance, as categories do, stay."""
    if len(table) < 2 * LEAST or not _suspect(table, columns, measured):
        return table
    values = table[columns].nunique()
    first = firsts(row_hashes(table[columns]), values[measured].to_numpy(), values.tolist)
    return table if first.all() else table[first]


def firsts(hashes: np.ndarray, measured: np.ndarray, levels: Callable[[], list[int]]) -> np.ndarray:
    """Which rows are no copies. `measured` has the number of values of measurements, and `levels()` of all columns."""
    kinds = pd.factorize(hashes)[0]
    counts, turn = np.bincount(kinds), pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    if (counts > 1).sum() < LEAST:
        return np.ones(len(kinds), bool)
    # If two measurements hardly tie but where whole rows do, then no rows tie by chance. One that is common is an atom.
    if (measured > 0.95 * len(counts)).sum() > 1 and np.median(counts) < LEAST:
        return np.asarray((turn == 0) | (counts[kinds] >= LEAST))
    factorial = counts.min() == counts.max() and len(counts) == prod(levels())  # replicated by design
    return np.asarray(turn < counts[kinds] // (1 if factorial else np.gcd.reduce(counts)))


def row_hashes(table: pd.DataFrame) -> np.ndarray:
    """A hash of each row, which is the same whether a chunk holds a number as an integer or as a float."""
    numeric = np.array(list(map(is_number, table.dtypes)))
    numbers = table if numeric.all() else table.loc[:, numeric]
    factors = pd.util.hash_array(np.arange(1, numbers.shape[1] + 1)) | np.uint64(1)
    hashes, step = np.zeros(len(table), np.uint64), max(BLOCK // max(len(factors), 1), 1024)
    for start in range(0, len(table), step):
        bits = (numbers.iloc[start : start + step].to_numpy(float, na_value=np.nan) + 0.0).view(np.uint64)
        bits ^= bits >> np.uint64(32)  # a small whole number has none but high bits
        hashes[start : start + step] = np.einsum("ij,j->i", bits, factors)
    if not numeric.all():
        hashes += pd.util.hash_pandas_object(table.loc[:, ~numeric], index=False).to_numpy()
    return np.asarray(pd.util.hash_array(hashes))


@dataclass(frozen=True)
class Sketch:
    """The distinct rows with the lowest hashes, which are a random sample, and how often each occurs."""

    hashes: np.ndarray
    counts: np.ndarray

    def __add__(self, other: "Sketch") -> "Sketch":
        hashes, kinds = np.unique(np.concatenate([self.hashes, other.hashes]), return_inverse=True)
        counts = np.bincount(kinds, np.concatenate([self.counts, other.counts])).astype(int)
        return Sketch(hashes[:SKETCHED].copy(), counts[:SKETCHED].copy())

    def suspect(self, measured: bool) -> bool:
        """Whether there may be copies. Unless rows are finely `measured`, only even repeats would show them."""
        repeats = self.counts.max() if measured else np.gcd.reduce(self.counts)
        return len(self.counts) >= LEAST and int(repeats) > 1


def sketches(stack: Stack, idle: Collection[Name]) -> Iterator[tuple[Name, Sketch]]:
    """Each environment's sketch, of all columns but the `idle` ones."""
    unused = stack.table.columns.isin(idle)
    hashes = row_hashes(stack.table.loc[:, ~unused] if unused.any() else stack.table)
    for name, span in stack.spans.items():
        distinct, counts = np.unique(hashes[span], return_counts=True)
        yield name, Sketch(distinct[:SKETCHED].copy(), counts[:SKETCHED].copy())


def _suspect(table: pd.DataFrame, columns: list[Name], measured: list[Name]) -> bool:
    """Whether a few probes leave it open that the table holds copies."""
    for column in measured[:2]:
        values = table[column].to_numpy()
        probes = np.unique(values[:: len(values) // PROBES + 1])
        if len(probes) > PROBES / 4:  # a fine measurement, which alone tells rows apart
            return bool(np.isin(values, probes).sum() > len(probes))
    # Otherwise copies show only if every row recurs.
    for row in range(0, len(table), len(table) // 4):
        same = np.arange(len(table))
        for column in columns:
            array = table[column].array
            values = array.codes if isinstance(array, pd.Categorical) else array.to_numpy()
            if len(same := same[values[same] == values[row]]) == 1:
                return False
    return True
