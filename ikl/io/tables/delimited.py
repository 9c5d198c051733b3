"""Data tables in text files and workbooks: finding the header, and reading the rows below it."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.names import Name
from ikl.io import sheets
from ikl.io.tables.source import Frame, Source, picked

HEAD_BYTES = 1 << 18
HEAD_ROWS = 100  # the header is among these
ROW_NAMES = "(row names)"
Asked = Callable[[Name], bool]  # whether the user's options name a column


def _numeric(cell: str) -> bool:
    return sheets.number(cell) is not None


def header(rows: list[list[str]], asked: Asked, path: Path) -> tuple[int, list[str]]:
    """Which row names the columns, and those names. A title or export details may stand above it."""
    if not rows:
        raise IKLError(f"{str(path)!r} is empty.")
    lengths = sorted(map(len, rows[len(rows) // 2 :]))
    width = lengths[len(lengths) // 2]

    def short(i: int) -> bool:  # R's write.table gives the row names no cell in the header
        first = [row[0] for row in rows[i + 1 :]]
        return (
            len(rows[i]) == width - 1 and len(set(first)) == len(first) and not re.search(r"\d\.", first[0])
        )

    def full(i: int) -> bool:
        filled = sum(map(bool, rows[i][1:])) + 1
        used = sum(map(bool, rows[-1][1:])) + 1
        return filled >= min(width, used) or (
            i + 1 < len(rows) and short(i) and any(map(_numeric, rows[i + 1]))
        )

    named = [i for i, row in enumerate(rows) if len(row) >= width - 1 and any(map(asked, row)) and full(i)]
    at = named[0] if named else next((i for i in range(len(rows)) if full(i)), 0)
    names = rows[at]
    if sum(_numeric(cell) and not cell.isdigit() for cell in names) > len(names) / 2:
        raise IKLError(f"{str(path)!r} has no header. Add a first row that names the columns.")
    if at + 1 == len(rows):
        raise IKLError(f"{str(path)!r} has a header but no rows.")
    return at, [ROW_NAMES, *names] if short(at) else [names[0] or ROW_NAMES, *names[1:]]


def _named(cells: pd.DataFrame, names: list[str], path: Path) -> pd.DataFrame:
    """The columns that have a name. Values in any other are a sign of a shifted row."""
    for at in range(cells.shape[1]):
        if at >= len(names) or not names[at]:
            stray = [text for text in map(sheets.tidy, cells[at].dropna().unique()) if text]
            if stray:
                raise IKLError(
                    f"{str(path)!r} has the value {stray[0]!r} in column {at + 1}, which has no name in the "
                    "header. Name the column, or quote values that hold the separator."
                )
            del cells[at]
    cells.columns = [name for name in names if name]
    return cells


def _skipped(path: Path, above: list[list[str]]) -> list[str]:
    if not above:
        return []
    return [f"Skipped what stands above the header of {path.name!r}: {' '.join(above[0])[:60]!r}."]


def sheet(rows: list[list[Any]], asked: Asked, path: Path) -> Frame:
    """The table in a workbook's sheet."""
    first = [sheets.trimmed(row) for row in rows[:HEAD_ROWS]]
    at, names = header(first, asked, path)
    cells = pd.DataFrame([[None if cell == "" else cell for cell in row] for row in rows[at + 1 :]])
    source = Frame(_named(cells, names, path))
    source.notes, source.blanks = _skipped(path, first[:at]), True
    return source


class _Piece(NamedTuple):
    """Some rows of text, which each parser opens anew."""

    open: Callable[[], Any]
    encoding: str
    skip: int  # lines above the rows


class Delimited(Source):
    """A text file. Its first rows give the layout, and a library's parser reads the rest."""

    blanks = True

    def __init__(self, path: Path, asked: Asked) -> None:
        self.path = path
        with sheets.reading(path), sheets.opened(path) as file:
            raw = (
                file.read(HEAD_BYTES) + file.readline(HEAD_BYTES * 16) + file.read(file.peek(1)[:1] == b"\0")
            )
            decoded = sheets.decoded(raw, path)
            text = io.StringIO(str(decoded), newline=None).read()
            self.mark = sheets.separator(text)
            lines = list(islice(sheets.records(text, self.mark), HEAD_ROWS))
        self.encoding = decoded.encoding.replace("utf_8", "utf_8_sig")
        first = [cells for _, cells in lines]
        at, self.names = header(first, asked, path)
        self.columns = [name for name in self.names if name]
        self.notes = _skipped(path, first[:at])
        self.skip, body = lines[at][0], first[at + 1 :]
        below = text.split("\n", self.skip + HEAD_ROWS)[self.skip : self.skip + HEAD_ROWS]
        blanks = 0 if self.mark == " " else max(line.count(self.mark) + 1 for line in below)
        self.width = max(len(self.names), *map(len, body), blanks)
        self.comma = self.mark != "," and any(_decimal_comma(c, self.mark) for row in body for c in row)
        # Labels and states keep their spelling: "007", "TRUE" and "NA" are not numbers, booleans and gaps.
        self.text = {i for i, name in enumerate(self.names) if asked(name)}
        self.text |= {i for row in body[:8] for i, cell in enumerate(row) if cell and not _numeric(cell)}
        self.fractions = {i for row in body[:8] for i, cell in enumerate(row) if "." in cell or "," in cell}
        self.regular = self.mark != " " and self.mark.isascii() and ' "' not in "".join(below)
        self.rows = _unpacked_size(path) * max(text.count("\n"), 1) // max(len(raw), 1)

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        with sheets.reading(self.path):
            for piece in self._pieces(rows):
                cells = self._rectangle(piece) if self.regular else None
                cells = self._lenient(piece) if cells is None else cells
                del piece  # or its text would stay in memory beside the next one
                filled = cells.notna().to_numpy().any(1) & (cells[0] != "```").to_numpy()
                cells = _named(cells if filled.all() else cells[filled].copy(), self.names, self.path)
                yield picked(cells, columns)

    def _pieces(self, rows: int | None) -> Iterator[_Piece]:
        """The text below the header, whole or about `rows` lines at a time."""
        if rows is None:
            yield _Piece(partial(sheets.opened, self.path), self.encoding, self.skip)
            return
        with io.TextIOWrapper(sheets.opened(self.path), self.encoding) as file:
            lines = map(str.encode, islice(file, self.skip, None))
            while text := _closed(lines, rows):
                if not text.isspace():
                    yield _Piece(partial(io.BytesIO, text), "utf_8", 0)
                del text

    def _rectangle(self, piece: _Piece) -> pd.DataFrame | None:
        """The cells by Arrow's parser, which is the quicker. None unless they are a rectangle of plain values."""
        import pyarrow as pa
        from pyarrow import csv

        reading = csv.ReadOptions(
            use_threads=False,
            block_size=1 << 22,
            skip_rows=piece.skip,
            column_names=list(map(str, range(self.width))),
            encoding="utf8" if piece.encoding.startswith("utf_8") else piece.encoding,
        )
        parsing = csv.ParseOptions(delimiter=self.mark, newlines_in_values=True)
        converting = csv.ConvertOptions(
            column_types={str(i): pa.float64() for i in self.fractions}
            | {str(i): pa.string() for i in self.text},
            null_values=[""],
            strings_can_be_null=True,
            decimal_point="," if self.comma else ".",
        )
        try:
            with piece.open() as file:
                table = csv.read_csv(file, reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        if not set(table.schema.types) <= {pa.float64(), pa.int64(), pa.string()}:
            return None
        cells = table.to_pandas()
        cells.columns = range(self.width)
        return cells

    def _lenient(self, piece: _Piece) -> pd.DataFrame:
        """The cells by pandas' parser, which also takes ragged rows, padding and words among numbers."""
        with io.TextIOWrapper(piece.open(), piece.encoding) as file:
            for _ in range(piece.skip):
                file.readline()
            return pd.read_csv(
                file,
                sep=r"\s+" if self.mark == " " else self.mark,
                names=range(self.width + 1),  # a long first row shows in the spare column, and shifts nothing
                index_col=False,
                dtype=dict.fromkeys(self.text, object),
                decimal="," if self.comma else ".",
                keep_default_na=False,
                na_values=[""],
                skipinitialspace=True,
                low_memory=False,
            )


def _closed(lines: Iterator[bytes], rows: int) -> bytes:
    """The next `rows` lines, and up to `HEAD_ROWS` more if they end inside a quoted cell."""
    taken = list(islice(lines, rows))
    quotes = sum(line.count(b'"', line.find(b'"')) for line in taken)
    for line in islice(lines, HEAD_ROWS * (quotes % 2)):
        taken.append(line)
        if line.count(b'"') % 2:
            break
    return b"".join(taken)


def _unpacked_size(path: Path) -> int:
    size = path.stat().st_size
    if path.suffix.lower() != ".gz":
        return size
    with path.open("rb") as file:
        file.seek(max(size - 4, 0))  # gzip ends with the size, but only modulo 4 GB
        return max(int.from_bytes(file.read(), "little"), 2 * size)


def _decimal_comma(cell: str, mark: str) -> bool:
    """Whether a cell shows that commas are decimal. 1,234 does so only where semicolons separate."""
    if "," not in cell or not _numeric(cell):
        return False
    return mark == ";" or not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell)
