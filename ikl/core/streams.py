"""Environments whose rows stay on disk or on a cluster, and pass by in chunks."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ikl.core import columns, duplicates
from ikl.core.errors import IKLError
from ikl.core.names import Name
from ikl.core.progress import progress
from ikl.core.stack import Stack

CHUNK_ROWS = 1 << 14
CHUNK_VALUES = 1 << 26  # the most that a chunk grows to, so that each environment has many rows in it
SURVEYED = 16  # rows of each environment in a chunk of the first pass
MAX_LOADED = 1 << 28  # values, where a job needs all rows at once

Merge = Callable[[Any, Any], Any]
# Given a chunk and how many rows of each environment came before it, summaries under any keys.
Visit = Callable[[Stack, Mapping[Name, int]], Iterable[tuple[Any, Any]]]
# read(function, merge, rows) merges function(number, chunks) over the data's parts, in their order.
Read = Callable[[Callable[[int, Iterator[pd.DataFrame]], Any], Merge, int], Any]


@dataclass(frozen=True, eq=False)
class Stream:
    """Data that can be read again and again, and how a raw chunk becomes environments' rows."""

    read: Read
    prepare: Callable[[Any], Stack]
    width: int
    environments: int  # about how many
    counts: tuple[Counter[Name], ...] = ()  # rows by part and environment, once surveyed
    idle: Collection[Name] = ()  # columns in which copies of a row may differ
    sketches: Mapping[Name, duplicates.Sketch] = field(default_factory=dict)

    def fold(self, visit: Visit, merge: Merge, per_environment: int = 0) -> dict[Any, Any]:
        """One pass: what `visit` yields, merged by key in the order of the rows."""
        starts = list(accumulate(self.counts, initial=Counter[Name]()))
        rows = self._chunk_rows(per_environment * self.environments)
        known = starts if self.counts else None
        return self.read(partial(_part, self.prepare, visit, merge, known), partial(_joined, merge), rows)

    def tallies(self) -> tuple["Stream", dict[Name, columns.Tally]]:
        """One pass that counts each environment's rows, and its missing and infinite values."""
        rows = self._chunk_rows(SURVEYED * self.environments)
        parts = self.read(partial(_survey, self.prepare, self.idle), operator.add, rows)
        counts = tuple(Counter({name: found.tally.rows for name, found in part.items()}) for part in parts)
        total = _gathered({}, (pair for part in parts for pair in part.items()), _Survey.merged)
        sketches = {name: found.sketch for name, found in total.items()}
        return replace(self, counts=counts, sketches=sketches), {e: found.tally for e, found in total.items()}

    def without(self, positions: Mapping[Name, np.ndarray]) -> "Stream":
        """A surveyed stream, less the rows at these sorted positions in some environments."""
        starts = list(accumulate(self.counts, initial=Counter[Name]()))
        counts = tuple(
            part - Counter({e: len(within(at, start[e], part[e])) for e, at in positions.items()})
            for part, start in zip(self.counts, starts)
        )
        read = partial(_read_through, self.read, partial(_shortened, self.prepare, positions, starts))
        return Stream(read, _as_is, self.width, self.environments, counts)

    def _chunk_rows(self, wanted: int = 0) -> int:
        return max(min(max(CHUNK_ROWS, wanted), CHUNK_VALUES // self.width), 1)

    def sources(self, head: pd.DataFrame) -> dict[Name, "Streamed"]:
        """The environments, checked in one pass. `head` holds the first prepared rows."""
        stream, tallies = self.tallies()
        observed = {name: tally.observed(name, head.columns) for name, tally in tallies.items()}
        return {
            name: Streamed(stream, name, tallies[name].rows, head if seen.all() else head.loc[:, seen])
            for name, seen in observed.items()
        }


def _gathered(total: dict[Any, Any], pairs: Iterable[tuple[Any, Any]], merge: Merge) -> dict[Any, Any]:
    for key, value in pairs:
        total[key] = merge(total[key], value) if key in total else value
    return total


def _joined(merge: Merge, first: dict[Any, Any], second: dict[Any, Any]) -> dict[Any, Any]:
    return _gathered(first, second.items(), merge)


def _as_is(stack: Stack) -> Stack:
    return stack


def _read_through(
    read: Read, change: Callable[..., Any], function: Callable[..., Any], merge: Merge, rows: int
) -> object:
    return read(lambda number, chunks: function(number, change(number, chunks)), merge, rows)


def _shortened(
    prepare: Callable[[pd.DataFrame], Stack],
    positions: Mapping[Name, np.ndarray],
    starts: list[Counter[Name]],
    number: int,
    chunks: Iterator[pd.DataFrame],
) -> Iterator[Stack]:
    before = Counter(starts[number])
    for stack in map(prepare, chunks):
        codes = stack.codes()
        for name in positions.keys() & stack.keys():
            codes[stack.spans[name]][within(positions[name], before[name], stack.sizes[name])] = -1
        before.update(stack.sizes)
        yield Stack.split(stack.table, codes, list(stack))


def _part(
    prepare: Callable[[pd.DataFrame], Stack],
    visit: Visit,
    merge: Merge,
    starts: list[Counter[Name]] | None,
    number: int,
    chunks: Iterator[pd.DataFrame],
) -> dict[Any, Any]:
    total: dict[Any, Any] = {}
    before = Counter(starts[number] if starts else ())
    for stack in map(prepare, progress(chunks, "Reading chunks")):
        _gathered(total, visit(stack, before), merge)
        before.update(stack.sizes)
        del stack  # or it would stay in memory beside the next one
    if starts and before != starts[number + 1]:
        raise IKLError("The data have changed since they were opened. Read them again.")
    return total


class _Survey(NamedTuple):
    tally: columns.Tally
    sketch: duplicates.Sketch

    def merged(self, other: "_Survey") -> "_Survey":
        return _Survey(self.tally + other.tally, self.sketch + other.sketch)


def _survey(
    prepare: Callable[[pd.DataFrame], Stack],
    idle: Collection[Name],
    number: int,
    chunks: Iterator[pd.DataFrame],
) -> list[dict[Name, _Survey]]:
    def visit(stack: Stack, _: Any) -> Iterator[tuple[Name, _Survey]]:
        sketches = dict(duplicates.sketches(stack, idle))
        return ((name, _Survey(tally, sketches[name])) for name, tally in columns.tallies(stack))

    return [_part(prepare, visit, _Survey.merged, None, number, chunks)]


@dataclass(frozen=True, eq=False, repr=False)
class Streamed:
    """One environment's rows in a stream. It has a table's length, columns and dtypes."""

    stream: Stream
    name: Name
    size: int
    first: pd.DataFrame  # the stream's first rows, of any environment

    def __len__(self) -> int:
        return self.size

    def __repr__(self) -> str:
        return f"Streamed({self.size:,} rows by {len(self.columns):,} columns)"

    @property
    def columns(self) -> pd.Index:
        """The columns that this environment observes."""
        return self.first.columns

    @property
    def dtypes(self) -> pd.Series:
        """Their types."""
        return self.first.dtypes

    def rename(self, columns: Mapping[Name, Name]) -> "Streamed":
        """The same rows under other column names."""
        stream = replace(self.stream, prepare=partial(_renamed, self.stream.prepare, columns))
        return replace(self, stream=stream, first=self.first.rename(columns=columns))


def _renamed(prepare: Callable[[pd.DataFrame], Stack], names: Mapping[Name, Name], chunk: Any) -> Stack:
    stack = prepare(chunk)
    return Stack(stack.table.rename(columns=names), stack.sizes)


Table: TypeAlias = pd.DataFrame | Streamed


def scan(tables: Sequence[Table], visit: Callable[..., Any], merge: Merge, apart: bool = True) -> list[Any]:
    """`visit(table's position, rows, their offset)` over all rows in one pass.

    The results are merged per table or, unless `apart`, into one.
    """
    here = ((i * apart, visit(i, t, 0)) for i, t in enumerate(tables) if not isinstance(t, Streamed))
    found = _gathered({}, here, merge)
    for stream, members in _by_stream(tables).items():
        more = stream.fold(partial(_visit_members, members, visit, apart), merge, per_environment=256)
        _gathered(found, more.items(), merge)
    return [found[i] for i in range(len(found))]


def _by_stream(tables: Iterable[Table]) -> dict[Stream, dict[int, Name]]:
    members: dict[Stream, dict[int, Name]] = {}
    for i, table in enumerate(tables):
        if isinstance(table, Streamed):
            members.setdefault(table.stream, {})[i] = table.name
    return members


def _visit_members(
    members: Mapping[int, Name],
    visit: Callable[..., Any],
    apart: bool,
    stack: Stack,
    before: Mapping[Name, int],
) -> Iterator[tuple[int, Any]]:
    return ((i * apart, visit(i, stack[name], before[name])) for i, name in members.items() if name in stack)


def within(positions: np.ndarray, start: int, size: int) -> np.ndarray:
    """Those of the sorted positions that fall in a chunk, counted from its start."""
    low, high = np.searchsorted(positions, [start, start + size])
    return positions[low:high] - start


def take(tables: Sequence[Table], positions: Sequence[np.ndarray]) -> list[pd.DataFrame]:
    """Each table's rows at these sorted positions."""
    pieces = scan(tables, lambda i, rows, at: [rows.take(within(positions[i], at, len(rows)))], operator.add)
    return [
        pd.concat([p for p in parts if len(p)], ignore_index=True)[table.columns]
        if isinstance(table, Streamed)
        else parts[0]
        for table, parts in zip(tables, pieces)
    ]


def loaded(sources: Mapping[Name, Any], job: str) -> dict[Name, Any]:
    """The sources, with those that are streamed read into memory for a job that needs all rows."""
    tables = {name: source for name, source in sources.items() if isinstance(source, Streamed)}
    values = sum(len(table) * len(table.columns) for table in tables.values())
    if values > MAX_LOADED:
        raise IKLError(
            f"{job} needs all {values:,} values in memory, and the limit is {MAX_LOADED:,}. "
            "Pick fewer with columns= or sample(n), or read the data with stream=False."
        )
    whole = take(list(tables.values()), [np.arange(len(table)) for table in tables.values()])
    return {**sources, **dict(zip(tables, whole))}


def distinct(
    tables: Sequence[Table], names: Sequence[Name], limit: int | None = None
) -> dict[Name, set[Any]]:
    """The values in each of these columns. Past `limit` of them, some may be left out."""

    def merge(first: set[Any], second: set[Any]) -> set[Any]:
        return first if limit is not None and len(first) > limit else first | second

    def values(table: pd.DataFrame) -> Iterator[tuple[Name, set[Any]]]:
        for name in names:
            if name in table.columns:
                found = pd.Index(table[name].unique()).dropna()
                yield name, set(found[: None if limit is None else limit + 1].tolist())

    def visit(members: set[Name], stack: Stack, _: Any) -> Iterator[tuple[Name, set[Any]]]:
        wanted = np.array([name in members for name in stack], bool)
        return values(stack.table if wanted.all() else stack.table[wanted[stack.codes()]])

    seen: dict[Name, set[Any]] = {name: set() for name in names}
    for stream, members in _by_stream(tables).items() if names else ():
        _gathered(seen, stream.fold(partial(visit, set(members.values())), merge).items(), merge)
    for table in tables:
        _gathered(seen, () if isinstance(table, Streamed) else values(table), merge)
    return seen
