"""Checking the columns of sampled environments."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, listing
from ikl.core.stack import Stack


class Variables(Names):
    """The variables' names. A column with another role is refused by that role, and not as absent."""

    def __init__(self, variables: Iterable[Name], roles: Mapping[Name, str]) -> None:
        super().__init__(variables)
        self._roles = roles

    def _matches(self, name: Name) -> list[Name]:
        # The column M2 is not the variable m2, whatever role it has.
        return [] if name in self._roles and name not in self._exact else super()._matches(name)

    def find(self, name: Name, what: str = "Node") -> Name:
        if name not in self and name in (others := Names(self._roles)):
            raise IKLError(f"{what} {str(name)!r} is {self._roles[others.find(name, what)]}.")
        return super().find(name, what)


def is_number(dtype: object) -> bool:
    """Whether a dtype holds real numbers. Booleans are categories."""
    return getattr(dtype, "kind", "O") in "iuf"


def whole(table: pd.DataFrame) -> bool:
    """Whether no value is missing or infinite."""
    dtypes = table.dtypes.tolist()
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iub" for dtype in dtypes):
        return True
    if len(dtypes) and dtypes.count(dtypes[0]) == len(dtypes) and dtypes[0] in (np.float32, np.float64):
        return bool(np.isfinite(table.to_numpy()).all())
    return not any(
        column.hasnans if column.dtype.kind != "f" else not np.isfinite(column.to_numpy(float)).all()
        for _, column in table.items()
    )


@dataclass(frozen=True)
class Tally:
    """The rows of an environment, and its missing and infinite values per column (0 if it has none)."""

    rows: int
    missing: Any = 0
    infinite: Any = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.rows + other.rows, self.missing + other.missing, self.infinite + other.infinite)

    def observed(self, name: Name, columns: pd.Index) -> np.ndarray:
        """Which columns the environment observes. It is an error for one of those to have gaps."""
        seen = np.broadcast_to(self.missing < self.rows, len(columns))
        if not seen.any():
            raise IKLError(
                f"The table of environment {str(name)!r} is empty. Give it values or leave it out."
            )
        if self.rows < 2:
            raise IKLError(f"Environment {str(name)!r} has a single row. Give it more or leave it out.")
        if (gaps := seen & (self.missing > 0)).any():
            raise IKLError(
                f"Column {listing(columns[gaps])} has missing values (NaN) in environment {str(name)!r}. "
                'Fill them in, leave the column out with columns=, or those rows with missing="drop".'
            )
        if np.any(self.infinite):
            raise IKLError(
                f"Column {listing(columns[self.infinite > 0])} has infinite values in environment "
                f"{str(name)!r}. Drop those rows; if they come from the log of zero, use log1p."
            )
        return seen


def tallies(stack: Stack) -> Iterator[tuple[Name, Tally]]:
    """Each environment's tally."""
    table = stack.table
    if whole(table):
        return ((name, Tally(rows)) for name, rows in stack.sizes.items())
    missing = table.isna().to_numpy()
    infinite = np.zeros_like(missing)
    floats = [dtype.kind == "f" for dtype in table.dtypes]
    infinite[:, floats] = np.isinf(table.loc[:, floats].to_numpy(float, na_value=np.nan))
    return (
        (name, Tally(stack.sizes[name], missing[span].sum(0), infinite[span].sum(0)))
        for name, span in stack.spans.items()
    )


def checked(name: Name, table: pd.DataFrame) -> pd.DataFrame:
    """One environment's table, less the columns that it does not observe at all."""
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()]
        raise IKLError(f"Environment {str(name)!r} has more than one column named {listing(twice)}.")
    tally = dict(tallies(Stack(table, {name: len(table)}))).get(name, Tally(0))
    seen = tally.observed(name, table.columns)
    return table if seen.all() else table.loc[:, seen]


def unobserved_notes(columns: Iterable[tuple[Name, pd.Index, pd.Index]]) -> list[str]:
    """Notes on empty columns, from each environment's name, the columns it was given and those it has."""
    empty: dict[tuple[Name, ...], list[Name]] = {}
    for name, given, kept in columns:
        if len(kept) < len(given):
            empty.setdefault(tuple(given[~given.isin(kept)]), []).append(name)
    return [f"Column {listing(c)} is empty, so not observed, in {listing(e)}." for c, e in empty.items()]
