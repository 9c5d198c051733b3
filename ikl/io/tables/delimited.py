"""Data tables in text files and workbooks: finding the header, and reading the rows below it."""

import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.files import Watch
from ikl.core.names import Name
from ikl.core.progress import progress
from ikl.core.streams import CHUNK_ROWS
from ikl.io.files import opened, reading
from ikl.io.sheets import Sheet, filled, separator, split_rows, tidy, trimmed
from ikl.io.tables.settings import TableSettings
from ikl.io.tables.source import Frame, TableSource, picked
from ikl.io.text import encoding_of, find_header, number, shows_decimal_comma

HEAD_BYTES = 1 << 20
HEAD_ROWS = 100  # the header is among these
ROW_NAMES = "(row names)"
_UNIT = b"\x1f"  # the separator of lines that are made a rectangle
_BLANKS = ["```", *(pad * n for pad in " \t" for n in range(16))]  # a Markdown fence, and padding


def _numeric(cell: str) -> bool:
    return number(cell) is not None


def _header(rows: Sheet, options: TableSettings, path: Path) -> tuple[int, list[str], list[str]]:
    """The last row above the values, the columns' names, and notes on the rows that are skipped."""
    if not rows:
        raise IKLError("The file is empty.")
    lengths = sorted(map(len, rows[len(rows) // 2 :]))
    width = lengths[len(lengths) // 2]

    def short(i: int) -> bool:  # R's write.table gives the row names no cell in the header
        first = [row[0] for row in rows[i + 1 :]]
        return (
            len(rows[i]) == width - 1 and len(set(first)) == len(first) and not re.search(r"\d\.", first[0])
        )

    def full(i: int) -> bool:
        named, used = (sum(map(bool, row[1:])) + 1 for row in (rows[i], rows[-1]))
        return named >= min(width, used) or (
            i + 1 < len(rows) and short(i) and any(map(_numeric, rows[i + 1]))
        )

    def labelled(i: int) -> bool:
        return len(rows[i]) >= width - 1 and any(map(options.labels, rows[i])) and full(i)

    at = find_header(len(rows), labelled, full) or 0
    names = rows[at]
    if sum(_numeric(cell) and not cell.isdigit() and "%" not in cell for cell in names) > len(names) / 2:
        raise IKLError("The table has no header. Add a first row that names the columns.")
    if at + 1 == len(rows):
        raise IKLError("The table has a header but no rows.")
    names = [ROW_NAMES, *names] if short(at) else [names[0] or ROW_NAMES, *names[1:]]
    notes = [f"Skipped what stands above the header of {path.name!r}: {' '.join(rows[0])[:60]!r}."] * (at > 0)
    if _counts_levels([row[: len(set(names))] for row in rows[at + 1 :]]):
        return at + 1, names, [*notes, f"Skipped the row of level counts below the header of {path.name!r}."]
    return at, names, notes


def _counts_levels(rows: Sheet) -> bool:
    """Whether the first row gives the number of levels of columns coded from 0, as benchpress writes them."""
    if len(rows) < 3 or not all(cell.isdecimal() for row in rows for cell in row):
        return False
    unseen = [int(levels) - max(map(int, codes)) - 1 for levels, *codes in zip(*rows)]
    return len(unseen) > 1 and min(unseen) == 0 and 2 * unseen.count(0) >= len(unseen)


def _named(cells: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The columns that have a name. Values in any other are a sign of a shifted row."""
    for at, column in enumerate(cells.columns):
        unnamed = cells.pop(column).dropna().unique() if at >= len(names) or not names[at] else ()
        if stray := [text for text in map(tidy, unnamed) if text]:
            raise IKLError(
                f"The value {stray[0]!r} is in column {at + 1}, which has no name in the header. "
                "Name the column, or quote values that hold the separator."
            )
    cells.columns = [name for name in names if name]
    return cells


def sheet(rows: list[list[Any]], options: TableSettings, path: Path) -> Frame:
    """The table in a workbook's sheet."""
    with reading(path):
        at, names, notes = _header(list(map(trimmed, rows[:HEAD_ROWS])), options, path)
        cells = pd.DataFrame([[None if cell == "" else cell for cell in row] for row in rows[at + 1 :]])
        source = Frame(_named(cells, names))
    source.notes, source.blanks = notes, True
    return source


class Delimited(TableSource):
    """A text file. Its first rows give the layout, and Arrow's parser reads the rest."""

    blanks = True
    window = (0, sys.maxsize)  # the bytes that it covers, of the file as UTF-8

    def __init__(self, path: Path, options: TableSettings) -> None:
        self.path, self.watch = path, Watch([path])
        with reading(path, LookupError), opened(path) as file:
            self.encoding, self.notes = encoding_of(file.read(HEAD_BYTES), path, options.encoding)
            file.seek(0)
            decoded = io.TextIOWrapper(file, self.encoding)
            text = (decoded.read(HEAD_BYTES) + decoded.readline(HEAD_BYTES * 4)).removeprefix("\ufeff")
            taken = os.lseek(file.fileno(), 0, os.SEEK_CUR)  # bytes on disk, whether gzipped or not
            self.rows = path.stat().st_size * text.count("\n") // max(taken, 1)
            self.mark, lines = separator(text), io.StringIO(text)
            rows = islice(filled(split_rows(lines, self.mark)), HEAD_ROWS)
            ends = [(lines.tell(), cells) for cells in rows]
            at, self.names, skipped = _header([cells for _, cells in ends], options, path)
        self.columns, self.notes = [name for name in self.names if name], [*self.notes, *skipped]
        self.skip, body = text.count("\n", 0, ends[at][0]), [cells for _, cells in ends[at + 1 :]]
        below = text[ends[at][0] : ends[-1][0]]
        cells = 0 if self.mark == " " else max(line.count(self.mark) + 1 for line in below.split("\n"))
        self.width = max(len(self.names), *map(len, body), cells)
        self.comma = self.mark != "," and any(shows_decimal_comma(c, self.mark) for row in body for c in row)
        # Labels and states keep their spelling: "007", "TRUE" and "NA" are not numbers, booleans and gaps.
        self.text = {i for i, name in enumerate(self.names) if options.labels(name)}
        self.text |= {i for row in body[:8] for i, cell in enumerate(row) if cell and not _numeric(cell)}
        self.fractions = {i for row in body[:8] for i, cell in enumerate(row) if "." in cell or "," in cell}

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        with reading(self.path), self._open() as file:
            if rows is None:
                yield picked(self._table(self._open, self.skip), columns)
            skip, (start, stop) = self.skip, self.window
            if start:
                file.seek(start)
            while rows and start < stop and (piece := _closed(file, rows + skip)[: stop - start]):
                yield picked(self._table(partial(io.BytesIO, piece), skip), columns)
                skip, start = 0, start + len(piece)

    def split(self, count: int) -> Sequence[TableSource]:
        """Only a pass from the start can tell which ends of lines lie outside quotes, but it parses nothing."""
        with reading(self.path), self._open() as file:
            if not file.seekable():
                return [self]
            pieces = iter(partial(_closed, file, self.skip + min(self.rows // count + 1, CHUNK_ROWS)), b"")
            ends = list(accumulate(map(len, progress(pieces, "Reading"))))
        cuts = [0, *ends[::-1][:: max(len(ends) // count, 1)][::-1]]
        return [
            self.changed(
                {"window": window, "skip": 0 if window[0] else self.skip, "rows": self.rows // count}
            )
            for window in pairwise(cuts)
        ]

    def _open(self) -> BinaryIO:
        """The file as UTF-8, which is what Arrow's parser takes."""
        from pyarrow import PythonFile, transcoding_input_stream

        raw = PythonFile(opened(self.path), "r")
        return io.BufferedReader(transcoding_input_stream(raw, self.encoding.removesuffix("-sig"), "utf-8"))

    def _table(self, source: Callable[[], BinaryIO], skip: int) -> pd.DataFrame:
        """The rows in some bytes. Arrow takes only a rectangle, so ragged or padded lines are made one."""
        import pyarrow as pa
        from pyarrow.compute import match_substring
        from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

        layout = partial(ReadOptions, use_threads=False, block_size=1 << 22)
        names, text = list(map(str, range(self.width + 1))), {str(i): pa.string() for i in self.text}
        values = ConvertOptions(
            column_types={str(i): pa.float64() for i in self.fractions} | text,
            null_values=_BLANKS,
            strings_can_be_null=True,
            true_values=[],
            false_values=[],
            decimal_point="," if self.comma else ".",
        )
        try:
            with source() as file:
                parsing = ParseOptions(delimiter=self.mark, newlines_in_values=True)
                table = read_csv(file, layout(column_names=names[:-1], skip_rows=skip), parsing, values)
            # Arrow does not see quotes after padding, and keeps what is not UTF-8 as bytes.
            words = (match_substring(c, ' "').to_numpy() for c in table.columns if c.type == pa.string())
            regular = pa.binary() not in table.schema.types and not any(map(np.any, words))
        except ValueError:
            regular = False
        if not regular:
            values.column_types = text  # a word may stand among numbers
            with io.TextIOWrapper(source(), "utf-8") as lines:
                square = pa.py_buffer(b"".join(_squared(islice(lines, skip, None), self.mark, self.width)))
            parsing = ParseOptions(delimiter=_UNIT.decode(), newlines_in_values=True)
            table = read_csv(square, layout(column_names=names), parsing, values)
        typed = [column.cast("float64") if column.type == pa.null() else column for column in table.columns]
        cells = pa.table(typed, table.column_names).to_pandas()
        used = cells.notna().to_numpy().any(1)
        return _named(cells if used.all() else cells[used].copy(), self.names)


def _squared(lines: Iterator[str], mark: str, width: int) -> Iterator[bytes]:
    """Lines of `width` cells, and one more for what a long row has left."""
    for line in lines:
        raw = line.encode().rstrip(b"\n")
        raw = _UNIT.join(raw.split()) if mark == " " else raw.replace(mark.encode(), _UNIT)
        if (short := width - raw.count(_UNIT)) < 0 or '"' in line:
            row = next(split_rows(chain([line], lines), mark))
            cells = [cell.encode().replace(b'"', b'""') for cell in [*row[:width], "".join(row[width:])]]
            raw, short = b'"%s"' % (b'"%s"' % _UNIT).join(cells), width + 1 - len(cells)
        yield raw + _UNIT * short + b"\n"


def _closed(lines: BinaryIO, rows: int) -> bytes:
    """The next `rows` lines, and up to `HEAD_ROWS` more if they end inside a quoted cell."""
    taken, more = b"".join(islice(lines, rows)), []
    for line in islice(lines, HEAD_ROWS * (taken.count(b'"') % 2)):
        more.append(line)
        if line.count(b'"') % 2:
            break
    return taken + b"".join(more)
