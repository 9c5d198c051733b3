"""What a column holds: numbers, states or something that is no variable. And making it so."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.categories import MAX_CODES
from ikl.core.columns import is_number
from ikl.core.errors import IKLError
from ikl.core.names import Name, key, listing
from ikl.io.sheets import number, tidy

GAPS = re.compile(r"|na|n/a|nan|null|none|missing|<na>|[-–.?]|#[a-z/0]+[!?]?", re.I)  # among numbers
IDENTIFIER = re.compile(
    r"\(row names\)|unnamed: \d+|\.\.\.\d|level_0|(.*[ _.])?(id|index|timestamp)|idx|row([ _.]?(names?|num|number))?"
)
DATE = re.compile(r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4})([T ].*)?|\d\d?:\d\d:\d\d.*")
GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark} \u00a0\u202f']\d{{3}})+(?:[.,]\d+)?") for mark in ".,"
}


def _is_text(dtype: Any) -> bool:
    return dtype.kind in "OUS" and not isinstance(dtype, pd.CategoricalDtype)


def _factorized(name: Name, column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    try:
        codes, seen = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise IKLError(
            f"Column {str(name)!r} holds lists or other objects. Leave it out with columns=."
        ) from None
    return codes, seen.tolist()


def _parsed(cell: str, comma: bool) -> float | None:
    """A number that may have its thousands marked."""
    thousands = "." if comma else ","
    if GROUPED[thousands].fullmatch(cell):
        cell = re.sub(rf"[{thousands}\s']", "", cell)
    return number(cell)


def as_numbers(name: Name, column: pd.Series, comma: bool) -> np.ndarray:
    """Text as numbers, with NaN for the usual marks of a missing value."""
    codes, seen = _factorized(name, column)
    cells = [tidy(cell) if isinstance(cell, str) else "" for cell in seen]
    commas = [cell for cell in cells if "," in cell and not GAPS.fullmatch(cell)]
    comma = comma or any(not GROUPED[","].fullmatch(c) and _parsed(c, True) is not None for c in commas)
    if commas and not comma and all(re.fullmatch(r"[-+]?\d+,\d{3}", cell) for cell in commas):
        raise IKLError(
            f"In column {str(name)!r}, the comma in {commas[0]!r} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no thousands mark."
        )
    values = np.full(len(seen) + 1, np.nan)  # the last is for the code -1
    for i, (cell, text) in enumerate(zip(seen, cells)):
        value = _parsed(text, comma) if isinstance(cell, str) else number(str(cell))
        if value is None and not (isinstance(cell, str) and GAPS.fullmatch(text)):
            raise IKLError(
                f"Column {str(name)!r} holds numbers, but also {str(cell)[:60]!r}. Mend that cell or remove "
                "its row; if the column holds categories, name it in categorical=."
            )
        values[i] = np.nan if value is None else value
    return values[codes]


def as_states(name: Name, column: pd.Series) -> pd.Categorical:
    """Text as categories, without surrounding spaces. Only an empty cell is missing."""
    codes, seen = _factorized(name, column)
    states = [(tidy(cell) or None) if isinstance(cell, str) else cell for cell in seen]
    recode, kept = pd.factorize(pd.Index(states, dtype=object, tupleize_cols=False))
    return pd.Categorical.from_codes(np.r_[recode, -1][codes], kept)


def _holds_numbers(cells: list[str], counts: np.ndarray) -> bool:
    """Whether text is numbers with gaps or slips, and not states such as "0", "1", "2+" and "None"."""
    values = [
        number(cell) if "," not in cell else _parsed(cell, True) or _parsed(cell, False) for cell in cells
    ]
    found = [value for value in values if value is not None]
    words = [i for i, cell in enumerate(cells) if values[i] is None and not GAPS.fullmatch(cell)]
    if len(found) > MAX_CODES or any(value % 1 for value in found):
        return counts[words].sum() < counts[[value is not None for value in values]].sum()
    gaps = {key(cell) for cell, value in zip(cells, values) if value is None}
    return bool(found and gaps and not words and "none" not in gaps)


def _counts_rows(column: pd.Series) -> bool:
    """Whether numbers run like a row index or a clock, perhaps starting again in each environment."""
    values = column.to_numpy(float)
    steps = np.diff(values)
    if len(np.unique(values[:4096])) <= MAX_CODES:
        return False
    step = np.median(steps)
    if step > 0 and np.isclose(steps, step, rtol=1e-6, atol=0).mean() > 0.9:
        return True
    shuffled = np.ptp(values) + 1 == len(values) and column.is_unique
    return not (values % 1).any() and bool((steps > 0).mean() > 0.98 or shuffled)


@dataclass
class Plan:
    """How to clean a table's columns, as its first rows show."""

    comma: bool = False
    states: set[Name] = field(default_factory=set)  # text that stays text; any other becomes numbers
    identifiers: list[Name] = field(default_factory=list)
    unscored: list[Name] = field(default_factory=list)  # identifiers that repeat, and so can name groups
    notes: list[str] = field(default_factory=list)

    def study(self, head: pd.DataFrame, chosen: Collection[Name], labels: Collection[Name]) -> None:
        """Decide on each column. `chosen` ones are no identifiers, and `labels` are not numbers."""
        dtypes = dict(zip(head.columns.tolist(), head.dtypes))
        numeric = [name for name, dtype in dtypes.items() if is_number(dtype) and name not in chosen]
        first = head.head(64)[numeric].to_numpy(float, na_value=np.nan) if numeric else np.empty((0, 0))
        with np.errstate(
            invalid="ignore"
        ):  # few measurements rise so steadily, or are all different integers
            rising = (np.diff(first, axis=0) > 0).sum(0) > 0.9 * len(first)
            apart = (np.diff(np.sort(first, 0), axis=0) > 0).all(0) & (first % 1 == 0).all(0)
        suspects = {name for name, flag in zip(numeric, rising | apart) if flag}
        for name, dtype in dtypes.items():
            idle = dtype.kind in "Mm" or bool(IDENTIFIER.fullmatch(key(name)))
            if _is_text(dtype):
                idle |= self._study_text(name, head[name], name in labels)
            elif isinstance(dtype, pd.CategoricalDtype):
                idle |= len(dtype.categories) > max(MAX_CODES, len(head) / 2) < head[name].nunique()
            elif is_number(dtype) and name not in chosen:
                fractions = idle and "timestamp" not in key(name) and (head[name].dropna() % 1).any()
                idle = (idle and not fractions) or (name in suspects and _counts_rows(head[name]))
            elif dtype.kind == "c":
                raise IKLError(f"Column {str(name)!r} holds complex numbers. Leave it out with columns=.")
            if idle and name not in chosen:
                repeats = head[name].nunique() <= len(head) / 2 and not head[name].hasnans
                (self.unscored if repeats else self.identifiers).append(name)
        if idle_columns := self.identifiers + self.unscored:
            self.notes.append(
                f"Not scored, for looking like a row index, an identifier or a time: {listing(idle_columns)}. "
                "columns= picks the variables."
            )

    def _study_text(self, name: Name, column: pd.Series, is_label: bool) -> bool:
        """Whether a column of text is no variable."""
        codes, seen = _factorized(name, column)
        cells = [tidy(cell) for cell in seen[:256]]
        counts = np.bincount(codes + 1, minlength=1)[1:257]
        if not is_label and (_holds_numbers(cells, counts) or (cells and not any(map(_is_word, seen[:256])))):
            return False
        self.states.add(name)
        if gaps := [cell for cell in cells if key(cell) in ("na", "n/a", "nan", "null")]:
            self.notes.append(
                f"In column {str(name)!r}, {listing(gaps)} is a state; only an empty cell is missing."
            )
        unique = len(seen) > max(MAX_CODES, len(column) / 2) or len(seen) == len(column) >= 8
        return unique or (bool(cells) and all(map(DATE.fullmatch, cells)))

    def __call__(self, table: pd.DataFrame) -> pd.DataFrame:
        """Clean a table, which must be ours to change."""
        dtypes = table.dtypes
        for name, dtype in dtypes.items() if any(map(_is_text, dtypes.unique())) else ():
            if _is_text(dtype):
                column = table[name]
                table[name] = (
                    as_states(name, column) if name in self.states else as_numbers(name, column, self.comma)
                )
        return table


def _is_word(cell: Any) -> bool:
    return isinstance(cell, bool | np.bool_ | str) or number(str(cell)) is None


def transformed(table: pd.DataFrame, columns: list[Name], transform: str) -> pd.DataFrame:
    """A table with the log or log1p of these columns."""
    every = len(columns) == table.shape[1]
    values = (table if every else table[columns]).to_numpy(float, na_value=np.nan, copy=True)
    if (low := (values <= (0 if transform == "log" else -1)).any(0)).any():
        mend = (
            "Use log1p for counts with zeros" if not (values < 0).any() else "Are they on a log scale already"
        )
        raise IKLError(
            f"Cannot take the {transform} of column {listing(np.array(columns, object)[low])}: "
            f"it goes down to {np.nanmin(values):g}. {mend}{'.' if mend[0] == 'U' else '?'}"
        )
    logs = pd.DataFrame(getattr(np, transform)(values, out=values), table.index, columns, copy=False)
    return logs if every else pd.concat([logs, table.drop(columns=columns)], axis=1)[table.columns]
