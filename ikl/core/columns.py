"""Checking the columns of sampled environments, and telling categories from measurements."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.names import Name, listing

MAX_CODES = 20


def is_number(dtype: object) -> bool:
    """Whether a dtype holds real numbers. Booleans are categories."""
    return getattr(dtype, "kind", "O") in "iuf"


def checked(name: Name, table: pd.DataFrame) -> pd.DataFrame:
    """One environment's table, less the columns that it does not observe at all."""
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise IKLError(f"Environment {str(name)!r} has more than one column named {listing(twice)}.")
    if table.empty:
        raise IKLError(f"The table of environment {str(name)!r} is empty. Give it rows or leave it out.")
    if len(table) < 2:
        raise IKLError(f"Environment {str(name)!r} has a single row. Give it more or leave it out.")
    if all(map(is_number, set(table.dtypes))) and np.isfinite(table.to_numpy(float)).all():
        return table
    missing = table.isna().to_numpy()
    table = table.loc[:, ~missing.all(0)] if missing.any() else table
    if table.empty:
        raise IKLError(f"The table of environment {str(name)!r} is empty: every value is missing.")
    missing = missing[:, ~missing.all(0)].sum(0)
    if missing.any():
        raise IKLError(
            f"Column {listing(table.columns[missing > 0])} has missing values (NaN) in environment "
            f"{str(name)!r}. Fill them in or drop those rows."
        )
    floats = [column for column, dtype in table.dtypes.items() if dtype.kind == "f"]
    infinite = [column for column in floats if np.isinf(table[column].to_numpy(float)).any()]
    if infinite:
        raise IKLError(
            f"Column {listing(infinite)} has infinite values in environment {str(name)!r}. "
            "Drop those rows; if they come from the log of zero, use log1p."
        )
    return table


def labelled(tables: Iterable[pd.DataFrame]) -> set[Name]:
    """The columns that hold text, booleans or pandas categories."""
    return {
        column
        for table in tables
        if not all(map(is_number, set(table.dtypes)))
        for column, dtype in table.dtypes.items()
        if not is_number(dtype)
    }


def coded(tables: Mapping[Name, pd.DataFrame], columns: Iterable[Name]) -> set[Name]:
    """The numeric columns that are taken as category codes.

    Those hold only whole numbers: at most `MAX_CODES` distinct ones, each used twice on average.
    """
    seen: dict[Name, set[float]] = {column: set() for column in columns}
    for table in tables.values():
        here = [column for column in seen if column in table.columns]
        if not here:
            continue
        # The first rows rule out nearly every measurement without a pass over the data.
        head = table.head(64)[here].to_numpy(float)
        for column, whole in zip(here, (head == np.rint(head)).all(0)):
            if whole:
                seen[column].update(pd.unique(table[column].to_numpy())[: MAX_CODES + 1].tolist())
            if not whole or len(seen[column]) > MAX_CODES:
                del seen[column]
    rows = sum(map(len, tables.values()))
    return {c for c, values in seen.items() if 2 * len(values) <= rows and all(v % 1 == 0 for v in values)}
