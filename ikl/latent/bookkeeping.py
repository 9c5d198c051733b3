"""Columns of numbers that describe a cell, such as its depth, and sit in a table beside its genes."""

import numpy as np
import pandas as pd

from ikl.core.cell_facts import FEWEST_GENES, names_a_fact
from ikl.core.names import Name


def bookkeeping(table: pd.DataFrame) -> list[Name]:
    """Columns with such a name, the odd ones among counts, and one that always reaches the total of the others."""
    named = [name for name in table.columns if names_a_fact(name)]
    named += _no_counts(table.drop(columns=named))
    rest = table.drop(columns=named)
    if rest.shape[1] <= FEWEST_GENES or rest.empty or (rest.min() < 0).any():
        return named
    largest = rest.sum().idxmax()
    own = rest[largest].to_numpy(float, na_value=np.nan)
    others = rest.sum(axis=1).to_numpy(float) - own
    return [*named, largest] if (own >= others * (1 - 1e-6)).all() else named


def _no_counts(table: pd.DataFrame) -> list[Name]:
    """A few columns of fractions or negative numbers among many of counts, which would hide that those are counts."""
    counted, odd = 0, []
    for name, column in table.items():
        values = column.to_numpy(float, na_value=np.nan)
        if (values < 0).any() or (values > np.floor(values)).any():
            odd.append(name)
        else:
            counted += bool((values > 0).any())  # a gene that is never seen is whole on any scale
    return odd if counted >= FEWEST_GENES * len(odd) else []
