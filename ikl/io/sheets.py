"""Text files and workbooks as cells, and cells as numbers."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from ikl.core.errors import IKLError

FilePath = str | PathLike[str]
MAX_BYTES = 64 << 20  # of a file that is read as text in one piece; data tables are not
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
TABLES = (".csv", ".tsv", ".tab", ".txt", ".dat", ".h5ad", ".parquet", ".pq", *WORKBOOKS)
NUMBER = r"[+-]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?|inf|infinity)"


def suffix(path: FilePath) -> str:
    """A file's extension in lower case, looking through `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def stem(path: FilePath) -> str:
    """A file's name without its extension and `.gz`."""
    return Path(re.sub(r"(?i)\.gz$", "", Path(path).name)).stem


@contextmanager
def reading(path: FilePath, *faults: type[Exception]) -> Iterator[None]:
    """Report a file that is absent or damaged as bad input."""
    caught: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, zlib.error, csv.Error, *faults)
    try:
        yield
    except IKLError:
        raise
    except FileNotFoundError:
        raise IKLError(f"There is no file {str(path)!r}.") from None
    except caught as error:
        raise IKLError(f"Cannot read {str(path)!r}: {str(error).strip()[:300]}") from error


def opened(path: FilePath) -> Any:
    """A file's bytes, unpacked if its name ends in `.gz`."""
    return (gzip.open if str(path).lower().endswith(".gz") else open)(Path(path).expanduser(), "rb")


def decoded(raw: bytes, path: FilePath) -> Any:
    """The text in some bytes, with its `encoding`. Valid UTF-8 is UTF-8, however odd it looks."""
    from charset_normalizer import from_bytes

    valid = from_bytes(raw, cp_isolation=ENCODINGS, threshold=10, preemptive_behaviour=False)
    text = min(valid, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if text is None:
        raise IKLError(f"{str(path)!r} is not a text file. Save it as UTF-8 text.")
    return text


def read_text(path: FilePath) -> str:
    """The text of a file, gzipped or not, with `\\n` ending each line."""
    with reading(path), opened(path) as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise IKLError(f"{str(path)!r} is larger than the limit of {MAX_BYTES >> 20} MB for such a file.")
    return io.StringIO(str(decoded(raw, path)), newline=None).read()


def separator(text: str) -> str:
    """What separates the cells in some text. A space stands for any run of white space."""
    if told := re.match(r'"?sep=(.)', text):
        return told[1]
    lines = [line[:2000].strip(" ") for line in text.split("\n", 200)[:200] if line.strip()][:40]
    bare = [re.sub(r'"[^"]*"', "q", line) for line in lines]
    found = [mark for mark in "\t;,| " if 2 * sum(mark in line for line in bare) >= len(bare) > 0]
    # Spaces in names and decimal commas are as regular as a separator, so they are not offered beside one.
    if "," in found and len(found) > 1:
        beside = [line for line in bare if any(mark in line for mark in found if mark != ",")]
        cells = [cell for line in beside[len(beside) // 2 :] for cell in re.split(r"[\t;| ]", line)]
        if all(re.fullmatch(r"[^,]*|[-+\d.]+,\d+(?:[eE][-+]?\d+)?", cell) for cell in cells):
            found.remove(",")
    found = [mark for mark in found if mark != " "] or found or [m for m in "\t;," if m in "".join(bare)]
    found = [mark for mark in found if all(mark in line for line in bare)] or found
    if len(found) < 2:
        return found[0] if found else ","
    from clevercsv import Detector

    dialect = Detector().detect("\n".join(lines), delimiters=found)
    return (dialect and dialect.delimiter) or found[0]


def tidy(cell: Any) -> str:
    """A cell as text, without surrounding spaces and with one spelling for each accent."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", str(cell)).replace("\0", "").strip()


def records(text: str, mark: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty: the number of its last line, and its cells up to the last filled one."""
    lines = text.split("\n")
    if mark == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=mark, skipinitialspace=True)
    for row in reader:
        if (cells := trimmed(row)) and not cells[0].startswith(("```", "sep=")):
            yield reader.line_num, cells


def trimmed(row: list[Any]) -> list[str]:
    """A row's cells as text, up to the last filled one."""
    cells = [tidy(cell) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_sheets(path: FilePath) -> dict[str, list[list[Any]]]:
    """The rows of each sheet of a workbook, with the types that it stores. Empty ones are dropped."""
    from python_calamine import CalamineError, CalamineWorkbook

    with reading(path, CalamineError), opened(path) as file:
        book = CalamineWorkbook.from_filelike(file)
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in book.sheet_names
        }
    filled = {name: [row for row in rows if any(map(tidy, row))] for name, rows in sheets.items()}
    return {name: rows for name, rows in filled.items() if rows}


def split_cells(text: str) -> list[list[str]]:
    """The cells of delimited text. See `read_cells`."""
    with reading("the text"):
        return [cells for _, cells in records(text, separator(text))]


def read_cells(path: FilePath) -> list[list[str]]:
    """The stripped cells of a small delimited file, or of a workbook's first sheet that has any.

    Empty rows are dropped and each row ends at its last filled cell, so rows can differ in length.
    """
    if suffix(path) in WORKBOOKS:
        return [trimmed(row) for row in next(iter(read_sheets(path).values()), [])]
    return split_cells(read_text(path))


def number(cell: str) -> float | None:
    """The number in a cell, with a decimal point or a decimal comma; None if it holds none.

    >>> number("-1,5"), number("2e3"), number("Akt")
    (-1.5, 2000.0, None)
    """
    cell = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    return float(cell.replace(",", ".")) if re.fullmatch(NUMBER, cell, re.I | re.A) else None
