"""Leaving copied rows out of streams. Only a stream whose sketch shows repeats is read for it, at 24 bytes a row."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ikl.core import streams
from ikl.core.duplicates import firsts, row_hashes
from ikl.core.names import Name
from ikl.core.streams import Streamed


def without_copies(
    tables: Mapping[Name, Streamed], unused: set[Name], labels: set[Name]
) -> dict[Name, Streamed]:
    """The tables of each stream that holds copies, with every copied row once. `labels` are no measurements."""
    kept = {}
    for stream in dict.fromkeys(table.stream for table in tables.values()):
        members = {name: table for name, table in tables.items() if table.stream is stream}
        if copies := _copies(list(members.values()), unused, labels):
            shorter = stream.without(copies)
            for name, table in members.items():
                size = len(table) - len(copies.get(table.name, ()))
                kept[name] = Streamed(shorter, table.name, size, table.first)
    return kept


def _copies(tables: Sequence[Streamed], unused: set[Name], labels: set[Name]) -> dict[Name, np.ndarray]:
    """The positions of the copies in one stream's environments."""
    sketches = tables[0].stream.sketches
    tables = [table for table in tables if table.name in sketches and sketches[table.name].suspect(True)]
    used = [[c for c in table.columns if c not in unused] for table in tables]
    fine = [_finest(table.first, [c for c in some if c not in labels]) for table, some in zip(tables, used)]
    asked = [at for at, table in enumerate(tables) if sketches[table.name].suspect(len(fine[at]) > 1)]
    visit = partial(_hashed, [(used[at], fine[at]) for at in asked])
    found = {}
    for at, pieces in zip(asked, streams.scan([tables[at] for at in asked], visit, operator.add)):
        hashes, *measured = np.hstack(pieces)
        values = np.array([len(pd.unique(column)) for column in measured])
        first = firsts(hashes, values, partial(_levels, tables[at], used[at]))
        if not first.all():
            found[tables[at].name] = np.flatnonzero(~first)
    return found


def _finest(head: pd.DataFrame, measured: list[Name]) -> list[Name]:
    """Up to two measurements that tell most of the first rows apart."""
    rows = len(pd.unique(row_hashes(head)))
    values = 1 + np.count_nonzero(np.diff(np.sort(head[measured].to_numpy(float), 0), axis=0), 0)
    return [measured[at] for at in np.argsort(-values, kind="stable")[:2] if values[at] > 0.8 * rows]


def _hashed(
    columns: list[tuple[list[Name], list[Name]]], at: int, rows: pd.DataFrame, _: int
) -> list[np.ndarray]:
    used, fine = columns[at]
    return [np.array([row_hashes(rows[some]) for some in (used, *([column] for column in fine))])]


def _levels(table: Streamed, columns: list[Name]) -> list[int]:
    """Each column's number of values. The first rows spare a pass where they show too many for a factorial design."""
    if np.log(table.first[columns].nunique().clip(1)).sum() > np.log(len(table)):
        return [len(table)]
    return list(map(len, streams.distinct([table], columns, len(table)).values()))
