"""The forms of graph files, in one table. Most tools save theirs as `.txt`, so the text tells the form too."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import NamedTuple, NoReturn

from ikl.core.errors import IKLError
from ikl.core.names import listing
from ikl.io import networks, sheets
from ikl.io.files import ARRAYS, PARQUET, PICKLES, WORKBOOKS, read_arrays, suffix
from ikl.io.graphs import dot, markup, texts
from ikl.io.graphs.draft import MAX_EDGES, Draft, GraphSettings, check_edges
from ikl.io.graphs.edges import from_edges
from ikl.io.graphs.headers import MAX_TITLE, headed
from ikl.io.graphs.objects import from_object
from ikl.io.graphs.tables import from_cells
from ikl.io.graphs.words import header_columns
from ikl.io.text import parse_json, read_text

_JSON = re.compile(r'\s*+(\{\s*+"|\[\s*+[\[{])')
_NETWORKX = re.compile(r"(?m)^([^\s,#][^\s,]*+)[ \t,]([^\s,]++)[ \t,](\{(?:'.*)?\})[ \t]*+$")
_ARROW = re.compile(r"((?<= )[<o-]-[>o-](?= )|<-{1,2}>?|-{1,2}>|(?<= )--(?= ))")


@dataclass(frozen=True)
class GraphSource:
    """A file, or `written` text in its place. A file is decoded only when a format asks for its text."""

    options: GraphSettings
    path: Path = Path()
    written: str | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def text(self) -> str:
        text = self.written or read_text(self.path, self.options.encoding, self.notes)
        return re.sub(r"(?m)^```.*", "", text) if "```" in text else text  # as copied from Markdown

    def parse(self) -> Draft:
        """The edges, by the first format whose ending or recogniser fits."""
        ending = suffix(self.path)
        for endings, recognises, parser in FORMATS:
            if ending in endings or (recognises and recognises(self.text)):
                draft = parser(self)
                return replace(draft, notes=self.notes + draft.notes)
        raise IKLError(f"The text is not a graph in a known form. It starts with {self.text.strip()[:40]!r}.")


def is_graph_text(text: str) -> bool:
    """Whether a string is a graph itself, and not the name of a file."""
    starts = (dot.START, markup.GML, markup.XML, _JSON)
    if "\n" in text or dot.WITHIN.search(text) or any(start.match(text) for start in starts):
        return True
    return bool(texts.MODEL_STRING.match(text)) and text.rstrip(" \"'").endswith("]")


def _foreign(file: GraphSource) -> NoReturn:
    what = "Saved Python and R objects" if suffix(file.path) in PICKLES else "Graphs in this form"
    raise IKLError(f"{what} are not opened. Save the graph as an edge list, a matrix or GraphML.")


def _arrays(file: GraphSource) -> Draft:
    arrays = read_arrays(file.path)
    if {"format", "shape", "data"} <= arrays.keys():
        return from_object(import_module("scipy.sparse").load_npz(file.path.expanduser()), file.options)
    if len(arrays) != 1:
        raise IKLError(f"The file must hold one array, but has {listing(arrays)}. Pass np.load(path)[name].")
    return from_object(arrays.popitem()[1], file.options)


def _workbook(file: GraphSource) -> Draft:
    """The one sheet that holds a graph. One that names its causes and effects goes before the others."""
    book = {name: list(sheets.filled(rows)) for name, rows in sheets.read_sheets(file.path).items()}
    for fits in (header_columns, lambda row: len(row) > 1):
        if len(found := [name for name, rows in book.items() if any(map(fits, rows[: MAX_TITLE + 1]))]) == 1:
            file.notes.extend([f"Read the sheet {found[0]!r}."] * (len(book) > 1))
            return from_cells(book[found[0]], file.options)
    raise IKLError(
        f"It is not clear which of the sheets [{listing(book)}] holds the graph. Save that one by itself."
    )


def _sif(file: GraphSource) -> Draft:
    """Each line has a node, a kind of interaction and any number of targets. Tabs, if any, separate them."""
    if file.text.count("\n") > MAX_EDGES:  # a line of three words has at least one edge
        check_edges(
            len(re.findall(r"(?m)^\S++\t\S++\t\S" if "\t" in file.text else r"(?m)^\S++ \S++ \S", file.text))
        )
    rows = list(sheets.filled(sheets.split_rows(file.text.split("\n"), "\t" if "\t" in file.text else " ")))
    if short := next((row for row in rows if len(row) == 2), None):
        raise IKLError(f"The line {listing(short)} needs a kind of interaction between its two names.")
    return from_edges([(row[0], b) for row in rows for b in row[2:] or [""]], file.options, ["from", "to"])


def _model(file: GraphSource) -> Draft:
    return from_object(networks.parse_model(file.text, suffix(file.path)).graph, file.options)


def _json(file: GraphSource) -> Draft:
    data = parse_json(file.text)
    if isinstance(data, str) and is_graph_text(data):
        return GraphSource(file.options, written=data).parse()
    return from_object(data if isinstance(data, list | dict) else None, file.options)


def _delimited(file: GraphSource) -> Draft:
    text = file.text
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if len(lines) > MAX_EDGES:  # the top shows how many lines are no edges, so the rest need no parsing
        top, mark = sheets.split_cells("\n".join(lines[:200]))
        check_edges(len(lines) - len(top) + len(headed(top, mark)[1]))
    if lines and _ARROW.search(lines[-1]) and not re.search(r'[,;\t|"]', text):  # typed as `a -> b`
        return from_cells([sheets.trimmed(_ARROW.split(line)) for line in lines], file.options)
    cells, mark = sheets.split_cells(text)
    return from_cells(cells, replace(file.options, separator=mark))


def _networkx(file: GraphSource) -> Draft:
    """networkx's `write_edgelist` ends each line in a dict, of which only the numbers count."""
    check_edges(len(rows := _NETWORKX.findall(file.text)))
    if len(rows) != len(re.findall(r"(?m)^[^#\s]", file.text)):
        raise IKLError("Each line of networkx's edge list must hold two names without spaces, and a dict.")
    pairs = re.compile(r"'([^']*+)': (?:np\.\w+\()?([^,)}]++)")
    return from_edges([(a, b, dict(pairs.findall(rest))) for a, b, rest in rows], file.options)


def _is_table(text: str) -> bool:
    """Whether text lacks the braces and tags of code, other than in quotes and comments."""
    return not re.search(r"[{}]|</|/>", re.sub(r'(?m)"[^"\n]*+"|^#.*', "", text))


def _parser(parse: Callable[[str, GraphSettings], Draft]) -> Callable[[GraphSource], Draft]:
    return lambda file: parse(file.text, file.options)


class Format(NamedTuple):
    endings: tuple[str, ...]
    recognises: Callable[[str], object] | None  # by the text, whatever the ending
    parser: Callable[[GraphSource], Draft]


# Binary forms come first, since a recogniser needs the text.
FORMATS = (
    Format((".tgf", ".lgl", ".mtx", ".gexf", ".yaml", ".yml", *PARQUET, *PICKLES), None, _foreign),
    Format(WORKBOOKS, None, _workbook),
    Format(ARRAYS, None, _arrays),
    Format((), re.compile(r"(?i)\*vertices \d").match, _foreign),  # Pajek, whose .net is Hugin's too
    Format((".sif",), None, _sif),
    Format(networks.MODEL_FILES, networks.MODEL.match, _model),
    Format((".dot", ".gv", ".dagitty"), dot.START.match, _parser(dot.from_dot)),
    Format((), texts.TETRAD.search, _parser(texts.from_tetrad)),
    Format((".gml",), markup.GML.search, _parser(markup.from_gml)),
    Format((".graphml",), markup.XML.match, _parser(markup.from_graphml)),
    Format((), lambda text: "}" in text and _NETWORKX.search(text), _networkx),
    # These endings overrule the recognisers below: JSON and names can start as a model string does.
    Format((".csv", ".tsv"), None, _delimited),
    Format((".json",), None, _json),
    Format((), texts.MODEL_STRING.match, _parser(texts.from_model_string)),
    Format((), re.compile(r"\s*+[\[{]").match, _json),
    Format((), dot.WITHIN.search, _parser(dot.from_dot)),
    Format((), _is_table, _delimited),
)
