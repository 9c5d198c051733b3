"""What every kind of table offers, and the kinds that need no parsing: frames, Parquet and Dask."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from ikl.backends import parallel
from ikl.core.files import Watch
from ikl.core.names import Name
from ikl.core.progress import progress
from ikl.core.streams import CHUNK_ROWS, Merge
from ikl.io.files import reading

STREAM_VALUES = 50_000_000  # a file with more values than this is streamed
PARTS_EACH = 2  # of a file, for each thread of a cluster
Folded = TypeVar("Folded")
Part = Callable[[int, Iterator[pd.DataFrame]], Folded]


class TableSource(ABC):
    """A table whose column names are known before its rows are read."""

    columns: list[Name]
    rows = 0  # about how many, if it is not in memory
    lazy = False  # whether to stream it at any size
    comma = False  # whether it writes decimal commas
    blanks = False  # whether it writes empty text and a missing value alike
    measured: Sequence[Name] = ()  # columns that are known to be measurements
    notes: Sequence[str] = ()
    targets: Mapping[Name, tuple[Name, ...]] | None = None  # of each label, if the files give them
    watch = Watch()  # its files as they were when it was opened

    @abstractmethod
    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        """These columns, in at least one chunk of at most `rows` rows. With None, in one chunk."""

    def split(self, count: int) -> Sequence["TableSource"]:
        """About so many runs of its rows, which other processes can read from its files."""
        return [self]

    @cached_property
    def parts(self) -> Sequence["TableSource"]:
        """Itself, or runs of its rows if the first pass finds a cluster whose workers all see its files."""
        if (client := parallel.client()) is None or not self.watch.stamps:
            return [self]
        seen = client.run(Watch, list(self.watch.stamps)).values()
        if not seen or any(watch.stamps != self.watch.stamps for watch in seen):
            return [self]
        return self.split(PARTS_EACH * sum(client.nthreads().values()))

    def each_part(self, function: Callable[[int, Any], Folded]) -> Iterator[Folded]:
        """`function(number, part)` for the parts in their order, on the cluster if there is one."""
        self.watch.check()
        try:
            if len(self.parts) == 1:
                yield function(0, self)
            else:
                results = parallel.spread(lambda f, pair: f(*pair), function, enumerate(self.parts))
                yield from progress(results, "Reading", len(self.parts))
        finally:  # a change during the pass is also the cause of any other error
            self.watch.check()

    def fold(self, columns: list[Name], function: Part[Folded], merge: Merge, rows: int) -> Folded:
        """See `streams.Read`."""

        def summarise(number: int, part: TableSource) -> Folded:
            chunks = progress(part.chunks(columns, rows), "Reading", -(-part.rows // rows) or None)
            return function(number, chunks)

        folded: Folded = reduce(merge, self.each_part(summarise))
        return folded

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with other attributes."""
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def head(self, columns: list[Name]) -> pd.DataFrame:
        """The first rows."""
        return next(self.chunks(columns, max(min(CHUNK_ROWS, (1 << 21) // len(columns)), 64)))


def picked(frame: pd.DataFrame, columns: list[Name]) -> pd.DataFrame:
    """Some columns of a frame, without a copy where that is most of them."""
    wanted = set(columns)
    others = [column for column in frame.columns.tolist() if column not in wanted]
    if len(others) > 8 or [c for c in frame.columns.tolist() if c in wanted] != columns:
        return frame[columns]
    frame = frame.copy(deep=False)
    for column in dict.fromkeys(others):
        del frame[column]
    return frame


class Frame(TableSource):
    """A pandas frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.columns = frame, frame.columns.tolist()

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        frame = picked(self.frame, columns)
        if rows is None:
            return iter([frame])
        return (frame.iloc[start : start + rows] for start in range(0, max(len(frame), 1), rows))


class Parquet(TableSource):
    """A Parquet file. An index that pandas stored in it is left out, unless `asked` names it."""

    def __init__(self, path: Path, asked: Callable[[Name], bool]) -> None:
        from pyarrow.parquet import ParquetFile

        self.path, self._open = path, partial(ParquetFile, path, pre_buffer=False, buffer_size=1 << 16)
        self.watch = Watch([path])
        with reading(path), self._open() as file:
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            self.columns = [c for c in file.schema_arrow.names if c not in index or asked(c)]
            self.rows, self.groups = file.metadata.num_rows, list(range(file.num_row_groups))

    def split(self, count: int) -> Sequence[TableSource]:
        runs = np.array_split(self.groups, max(min(count, len(self.groups)), 1))
        return [self.changed({"groups": run.tolist()}) for run in runs]

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        with reading(self.path), self._open() as file:
            if rows is None or not self.rows:
                batches = [file.read(columns)]
            else:
                batches = file.iter_batches(rows, self.groups, columns, use_threads=False)
            yield from map(lambda batch: batch.to_pandas(ignore_metadata=True), batches)  # noqa: C417


class Dask(TableSource):
    """A Dask frame. Each partition is summarised where it lies, and the summaries are merged in a tree."""

    lazy = True

    def __init__(self, frame: Any) -> None:
        self.frame, self.columns = frame, frame.columns.tolist()

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        return Frame(self.frame[columns].compute()).chunks(columns, rows)

    def head(self, columns: list[Name]) -> pd.DataFrame:
        for partition in self.frame[columns].to_delayed():
            if len(head := partition.head(CHUNK_ROWS).compute()):
                break
        return head

    def fold(self, columns: list[Name], function: Part[Folded], merge: Merge, rows: int) -> Folded:
        from dask import delayed

        def summarise(number: int, partition: pd.DataFrame) -> Folded:
            return function(number, Frame(partition).chunks(columns, None))

        def merged(first: Folded, second: Folded) -> Folded:
            # A cluster may run this twice on the same arguments, so a merge in place must not reach them.
            both: Folded = merge(copy.deepcopy(first), second)
            return both

        # One copy in the graph, not one per partition.
        shared, call = delayed(summarise), delayed(operator.call)
        parts = [call(shared, i, part) for i, part in enumerate(self.frame[columns].to_delayed())]
        while len(parts) > 1:
            pairs = [delayed(merged)(*pair) for pair in zip(parts[::2], parts[1::2])]
            parts = pairs + parts[2 * len(pairs) :]
        return parts[0].compute()
