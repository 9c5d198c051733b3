"""One path from raw rows to environments' tables, whether they are held in memory or streamed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ikl.core.columns import unobserved_notes
from ikl.core.errors import IKLError
from ikl.core.names import Name, listing
from ikl.core.stack import Stack
from ikl.core.streams import Read, Stream, Table
from ikl.core.text import count
from ikl.io.tables.labels import Label, row_labels
from ikl.io.tables.schema import Schema
from ikl.io.tables.source import picked
from ikl.io.tables.values import transformed


def renamed(table: pd.DataFrame, names: Mapping[Name, Name]) -> pd.DataFrame:
    """These columns of a table under their new names, sharing its values where it can."""
    table = picked(table, list(names))
    table.columns = pd.Index(list(names.values()), tupleize_cols=False)
    return table


@dataclass(frozen=True)
class Preprocessing:
    """What turns a chunk of a source into environments' rows."""

    names: Mapping[Name, Name]  # the source's columns that are kept, and their new names
    env: list[Name]
    environment: Mapping[Label, Name]
    schema: Schema
    transform: str | None = None
    logged: list[Name] = field(default_factory=list)
    needed: Mapping[Name, np.ndarray] | None = None  # by environment: the columns where a gap drops the row

    def __call__(self, chunk: pd.DataFrame) -> Stack:
        codes, labels = row_labels(chunk, self.env)
        at = {name: i for i, name in enumerate(dict.fromkeys(self.environment.values()))}
        recode = [at[self.environment[label]] if label in self.environment else -1 for label in labels]
        stack = Stack.split(renamed(chunk, self.names), np.array(recode, int)[codes], list(at))
        stack = Stack(self.schema(stack.table), stack.sizes)
        if self.needed is not None and len(stack):
            needed = np.array([self.needed[name] for name in stack])[stack.codes()]
            gaps = (stack.table.isna().to_numpy() & needed).any(1)
            stack = Stack.split(stack.table, np.where(gaps, -1, stack.codes()), list(stack))
        if self.transform is None:
            return stack
        return Stack(transformed(stack.table, self.logged, self.transform), stack.sizes)

    def follow(
        self, head: pd.DataFrame, read: Read | None, drop: bool
    ) -> tuple[Mapping[Name, Table], list[str]]:
        """The environments' tables, and notes. Without a way to `read` more, `head` holds all rows."""
        if drop:
            return self._without_gaps(head, read)
        stack = self(head)
        notes = self.schema.notes(stack.table)
        if read is None:
            return stack, notes
        first = stack.table.head(64).copy()
        sources = self._stream(read).sources(first)
        return sources, notes + unobserved_notes((e, first.columns, s.columns) for e, s in sources.items())

    def _stream(self, read: Read) -> Stream:
        environments = len(set(self.environment.values()))
        return Stream(read, self, len(self.names), environments, idle=self.schema.unscored)

    def _without_gaps(self, head: pd.DataFrame, read: Read | None) -> tuple[Mapping[Name, Table], list[str]]:
        """Rows are dropped for a gap, but not for a column that their environment never observes."""
        again = read or (lambda function, *_: function(0, iter([head])))
        _, tallies = replace(self, transform=None)._stream(again).tallies()
        needed = {e: np.broadcast_to(t.missing < t.rows, len(self.names)) for e, t in tallies.items()}
        gaps = sum((t.missing * needed[e] for e, t in tallies.items()), np.zeros(len(self.names)))
        columns = listing(name for name, n in zip(self.names.values(), gaps) if n)
        sources, notes = replace(self, needed=needed).follow(head, read, drop=False)
        if gone := [name for name in tallies if name not in sources]:
            raise IKLError(f"Every row of environment {listing(gone)} has a missing value, in {columns}.")
        if lost := {e: t.rows - len(sources[e]) for e, t in tallies.items() if t.rows > len(sources[e])}:
            rows = count(sum(lost.values()), "row")
            notes.append(f"Left out {rows} of environment {listing(lost)} for missing values in {columns}.")
        return sources, notes
