"""Rows that are copies of others. They carry no evidence, but would count as if they did.

Rows are copies if two measurements hardly tie but where whole rows do, or if each of many distinct rows
recurs a multiple of the same number of times and they form no full factorial design.
"""

from math import prod

import numpy as np
import pandas as pd

from ikl.core.names import Name

LEAST = 20  # distinct rows. That all of them recur evenly by chance is then a one in a million.
PROBES = 64  # rows that are looked up before a whole table is compared


def originals(table: pd.DataFrame, columns: list[Name], measured: list[Name]) -> pd.DataFrame:
    """The table with each copied row once. Rows that recur by chance, as categories do, stay."""
    if len(table) < 2 * LEAST or not _suspect(table, columns, measured):
        return table
    kinds = pd.factorize(pd.util.hash_pandas_object(table[columns], index=False))[0]
    counts, turn = np.bincount(kinds), pd.Series(kinds).groupby(kinds).cumcount().to_numpy()
    if (counts > 1).sum() < LEAST:
        return table
    values = table[columns].nunique()
    # If two measurements hardly tie but where whole rows do, then no rows tie by chance. One that is common is an atom.
    if (values[measured] > 0.95 * len(counts)).sum() > 1 and np.median(counts) < LEAST:
        return table[(turn == 0) | (counts[kinds] >= LEAST)]
    factorial = len(counts) == prod(values.tolist()) and counts.min() == counts.max()  # replicated by design
    return table if factorial else table[turn < counts[kinds] // np.gcd.reduce(counts)]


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
