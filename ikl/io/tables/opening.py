"""Finding the source for whatever users pass: an object, a file, a folder or a workbook of sheets."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.files import Watch
from ikl.core.names import Name, Names, listing, unless_distinct
from ikl.io.files import ARRAYS, PARQUET, PICKLES, TABLES, WORKBOOKS, stem, suffix
from ikl.io.sheets import read_sheets
from ikl.io.tables.annotated import annotated
from ikl.io.tables.benchmarks import DCDI, from_arrays, with_flags
from ikl.io.tables.delimited import Delimited, sheet
from ikl.io.tables.settings import TABLE_NAME, TableSettings
from ikl.io.tables.source import Dask, Frame, Parquet, TableSource
from ikl.io.text import repeated

FOREIGN = (*PICKLES, ".mat", ".h5", ".feather", ".fcs")
ARCHIVES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")


def as_source(data: Any, options: TableSettings, skip: Collection[Path] = ()) -> TableSource | None:
    """The source for a table of any kind, or None for another object. A folder's `skip` files are no data."""
    if isinstance(data, str | PathLike):
        data = Path(data).expanduser().absolute()  # a stream outlives the working directory
    source = _path(data, options, skip) if isinstance(data, Path) else _object(data, options)
    if source is not None and not source.measured and (options.layer or options.gene_names):
        raise IKLError("layer= and gene_names= apply to AnnData only. Leave them out for a plain table.")
    return source


def _object(data: Any, options: TableSettings) -> TableSource | None:
    library = type(data).__module__.partition(".")[0]
    if isinstance(data, np.ndarray) and (data.ndim == 2 or data.dtype.names):
        data = pd.DataFrame(data)
    elif library in ("polars", "pyarrow") and hasattr(type(data), "schema"):
        loaders = (getattr(data, name) for name in ("collect", "to_table", "read_all") if hasattr(data, name))
        data = next(loaders, lambda: data)().to_pandas()
    elif hasattr(data, "var_names"):
        return annotated(data, options)
    elif hasattr(data, "to_dask_dataframe") and data.ndim == 2:
        return Dask(data.to_dask_dataframe())
    if not isinstance(data, pd.DataFrame) and not (library.startswith("dask") and hasattr(data, "columns")):
        return None
    levels = getattr(data.index, "names", None) if isinstance(data, pd.DataFrame) else [data.index.name]
    if asked := [n for n in levels or () if n is not None and n not in data.columns and options.asks(n)]:
        data = data.reset_index(asked) if isinstance(data, pd.DataFrame) else data.reset_index()
    return Frame(data) if isinstance(data, pd.DataFrame) else Dask(data)


def _path(path: Path, options: TableSettings, skip: Collection[Path]) -> TableSource:
    if not path.is_dir() or suffix(path) == ".zarr":
        return _file(path, options)
    if sets := sorted(file.name for file in path.glob(DCDI)):
        if len(sets) > 1:
            raise IKLError(f"The folder holds several of DCDI's data sets. Pass one: {listing(sets)}.")
        return _file(path / sets[0], options)
    others = {other.resolve() for other in skip}
    files = [
        file
        for file in sorted(_listed(path))
        if suffix(file) in TABLES and file.resolve() not in others
        if not file.name.lower().startswith((".", "~$", "_", "readme", "license"))
    ]
    if not files:
        raise IKLError(f"The folder {str(path)!r} holds no table. Tables end in {', '.join(TABLES)}.")
    parts = [(file, _file(file, options, single=True)) for file in files]
    partitions = [dict(unquote(p).split("=", 1) for p in file.relative_to(path).parts[:-1]) for file in files]
    if options.env or any(partitions):
        return Joined([(source, values) for (_, source), values in zip(parts, partitions)])
    if repeated(map(stem, files)):
        raise IKLError(f"Two tables in {str(path)!r} differ only in their extension. Keep one of each.")
    return Joined([(source, {TABLE_NAME: stem(file)}) for file, source in parts])


def _listed(folder: Path) -> Iterator[Path]:
    """A folder's files, with those in partitions such as `condition=ctrl/`."""
    for path in folder.iterdir():
        if path.is_file():
            yield path
        elif "=" in path.name:
            yield from _listed(path)


def _file(path: Path, options: TableSettings, single: bool = False) -> TableSource:
    kind = suffix(path)
    if kind in FOREIGN:
        raise IKLError(f"Cannot read data from a {kind} file. Save it as CSV, Excel, Parquet or .h5ad.")
    if kind in ARCHIVES:
        raise IKLError(f"Cannot read data from a {kind} file. Unpack it first, or compress it with gzip.")
    if kind in ARRAYS:
        return from_arrays(path, bool(options.env))
    if kind in (".h5ad", ".zarr"):
        return annotated(path, options)
    if kind in PARQUET:
        return Parquet(path, options.asks)
    if kind not in WORKBOOKS:
        return with_flags(Delimited(path, options))
    book = read_sheets(path) or {"": []}
    labelled = [n for n, rows in book.items() if any(map(options.labels, (c for r in rows[:20] for c in r)))]
    used = labelled or list(book)[: 1 if single or options.env else None]
    tables = {name: sheet(book[name], options, path) for name in used}
    source = Joined([(table, {} if labelled else {TABLE_NAME: name}) for name, table in tables.items()])
    whole = source if len(used) > 1 else tables[used[0]]
    if len(book) > 1:
        whole.notes = [*whole.notes, f"Of the sheets in {path.name!r}, these were read: {listing(used)}."]
    return whole


class Joined(TableSource):
    """Tables one below the other, each with some constant columns. Columns are matched by name."""

    def __init__(self, parts: list[tuple[TableSource, Mapping[str, str]]]) -> None:
        self.tables = []
        spelled: dict[Name, None] = {}
        for source, constants in parts:
            if twice := repeated(source.columns):
                raise IKLError(f"A table has more than one column named {listing(twice)}. Rename one.")
            others = Names(spelled.keys() - set(source.columns))
            same = others.match([c for c in source.columns if c not in spelled and c in others], "Column")
            same = same and unless_distinct(same, (part.columns for part, _ in parts))
            names = {same.get(column, column): column for column in source.columns}
            spelled.update(dict.fromkeys([*names, *constants]))
            self.tables.append((source, names, constants))
        sources = [source for source, _ in parts]
        self.columns, self.rows = list(spelled), sum(source.rows for source in sources)
        self.comma = all(source.comma for source in sources)
        self.blanks = all(source.blanks for source in sources)
        self.measured = list(dict.fromkeys(column for source in sources for column in source.measured))
        self.notes = [note for source in sources for note in source.notes]
        self.watch = Watch(path for source in sources for path in source.watch.stamps)
        uses = Counter(column for _, names, _ in self.tables for column in names)
        for _, names, constants in self.tables:
            if len(parts) > 1 and all(uses[column] == 1 for column in names):
                raise IKLError(
                    f"The table {constants.get(TABLE_NAME, '')!r}, with the columns {listing(names, 4)}, shares "
                    "none with the others. Keep only the environments' tables together."
                )

    def split(self, count: int) -> Sequence[TableSource]:
        return [
            self.changed({"tables": [(run, names, constants)], "rows": run.rows})
            for source, names, constants in self.tables
            for run in source.split(max(count // len(self.tables), 1))
        ]

    def _each(self, columns: list[Name], rows: int | None) -> Iterator[Iterator[pd.DataFrame]]:
        def completed(
            source: TableSource, names: Mapping[Name, Name], constants: Mapping[str, str]
        ) -> Iterator[pd.DataFrame]:
            wanted = {names[column]: column for column in columns if column in names}
            for chunk in source.chunks(list(wanted) or source.columns[:1], rows):
                yield chunk[list(wanted)].rename(columns=wanted).assign(**constants)

        return (completed(*part) for part in self.tables)

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        chunks = (chunk for part in self._each(columns, rows) for chunk in part)
        if rows is None:
            return iter([pd.concat(chunks, ignore_index=True).reindex(columns=columns)])
        return (chunk.reindex(columns=columns) for chunk in chunks)

    def head(self, columns: list[Name]) -> pd.DataFrame:
        heads = map(next, self._each(columns, max(4096 // len(self.tables), 8)))
        return pd.concat(heads, ignore_index=True).reindex(columns=columns)
