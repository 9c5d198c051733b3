"""Files that say which variables each environment intervenes on, and files of new column names."""

import json
from collections.abc import Hashable, Iterable, Mapping
from os import PathLike
from typing import Any

import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.names import Name, as_names, key, listing
from ikl.io import sheets

ENVIRONMENT = {"environment", "environments", "env", "condition", "perturbation"}
TARGET = {"target", "targets"}
OLD, NEW = {"old", "from", "old name", "old_name", "column"}, {"new", "to", "new name", "new_name", "name"}


def read_targets(targets: Any) -> dict[Name, tuple[Name, ...]]:
    """Each environment's targets, from a mapping, a JSON file, or a table with `environment` and `target`.

    A table has one row per target, and an empty target for an observational environment.

    >>> read_targets({"ctrl": None, "ko": "Akt", "double": ["Akt", "Erk"]})
    {'ctrl': (), 'ko': ('Akt',), 'double': ('Akt', 'Erk')}
    """
    if isinstance(targets, pd.DataFrame):
        cells = targets.astype(object).where(targets.notna(), "").to_numpy().tolist()
        rows = [row for row in map(sheets.trimmed, [list(targets.columns), *cells]) if row]
        pairs = _pairs(rows, ENVIRONMENT, TARGET, "the targets")
    elif isinstance(targets, str | PathLike):
        pairs = _read(targets, ENVIRONMENT, TARGET)
    elif isinstance(targets, Mapping | pd.Series):
        pairs = list(targets.items())
    else:
        raise IKLError("targets must map each environment to its targets, such as {'ctrl': [], 'ko': ['A']}.")
    return gathered(pairs)


def gathered(pairs: Iterable[tuple[Name, Any]]) -> dict[Name, tuple[Name, ...]]:
    """Each environment's targets, from entries of which several may name it."""
    found: dict[Name, tuple[Name, ...]] = {}
    for name, value in pairs:
        listed = list(value) if isinstance(value, list) else as_names(value)
        if isinstance(value, Mapping | bool) or not all(isinstance(target, Hashable) for target in listed):
            raise IKLError(f"The targets of environment {str(name)!r} must be a list of names.")
        new = tuple(t for t in listed if t is not None and t == t and key(t))
        if name in found and bool(found[name]) != bool(new):
            raise IKLError(f"Environment {str(name)!r} is listed both with a target and with none. Keep one.")
        found[name] = as_names(found.get(name, ()) + new)
    return found


def read_rename(rename: Any) -> dict[Name, Name]:
    """New column names, from a mapping, a JSON file, or a table with the columns `old` and `new`."""
    if isinstance(rename, str | PathLike):
        pairs = _read(rename, OLD, NEW)
    elif rename is None or isinstance(rename, Mapping):
        pairs = list((rename or {}).items())
    else:
        raise IKLError("rename must map old names to new ones, such as {'praf': 'Raf'}.")
    if bad := [old for old, new in pairs if not isinstance(new, Hashable) or new is None or not key(new)]:
        raise IKLError(f"rename gives no new name for {listing(bad)}.")
    return dict(pairs)


def _read(path: Any, first: set[str], second: set[str]) -> list[tuple[Name, Any]]:
    if sheets.suffix(path) in sheets.WORKBOOKS:
        book = [list(map(sheets.trimmed, rows)) for rows in sheets.read_sheets(path).values()]
        headed = [rows for rows in book if any(first.intersection(map(key, row)) for row in rows)]
        return _pairs(next(iter(headed or book), []), first, second, repr(str(path)))
    text = sheets.read_text(path)
    if sheets.suffix(path) != ".json" and not text.lstrip().startswith("{"):
        return _pairs(sheets.split_cells(text), first, second, repr(str(path)))
    try:
        pairs = json.loads(text, object_pairs_hook=tuple)  # keeps a key that is written twice
    except (ValueError, RecursionError) as error:
        raise IKLError(f"{str(path)!r} is not valid JSON: {error}.") from None
    if not isinstance(pairs, tuple) or any(isinstance(value, tuple) for _, value in pairs):
        raise IKLError(f'{str(path)!r} must hold one flat JSON mapping, such as {{"ctrl": [], "ko": ["A"]}}.')
    return list(pairs)


def _pairs(rows: list[list[str]], first: set[str], second: set[str], where: str) -> list[tuple[Name, Any]]:
    """Two columns of a table, found by their usual names. Without a header they are the only two."""
    left, right, width = 0, 1, 2
    for at, row in enumerate(rows):
        names = [key(cell) for cell in row]
        if first.intersection(names) and second.intersection(names):
            left, right = (next(i for i, n in enumerate(names) if n in usual) for usual in (first, second))
            rows, width = rows[at + 1 :], len(row)
            break
    header = "environment,target" if first is ENVIRONMENT else "old,new"
    if not rows:
        raise IKLError(f"There are no rows in {where}. Write the header {header} and one row per name.")
    pairs: list[tuple[Name, Any]] = []
    for row in rows:
        cells = row + [""] * width
        if len(row) > width or not cells[left]:
            fault = "has too many cells" if cells[left] else f"has no {header.split(',')[0]}"
            raise IKLError(f"The row {listing(row)} in {where} {fault}. Write one row per name, as {header}.")
        pairs.append((cells[left], cells[right]))
    return pairs
