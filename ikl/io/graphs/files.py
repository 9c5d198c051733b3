"""Graph files. The form is told from the text, because most tools save theirs as `.txt`."""

import re
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ikl.core.errors import IKLError
from ikl.core.names import Name
from ikl.io import networks, sheets
from ikl.io.documents import parse_json
from ikl.io.graphs import dot, markup, texts
from ikl.io.graphs.draft import Draft, Options
from ikl.io.graphs.matrix import counts_rows
from ikl.io.graphs.objects import from_object
from ikl.io.graphs.tables import from_cells

_ARROW = re.compile(r"(<-{1,2}>?|-{1,2}>|(?<= )-{2,3}(?= ))")


def is_graph_text(text: str) -> bool:
    """Whether a string is a graph itself, and not the name of a file."""
    if "\n" in text or dot.START.match(text):
        return True
    return bool(texts.MODEL_STRING.match(text)) and text.rstrip(" \"'").endswith("]")


def from_file(path: Path, options: Options) -> Draft:
    """The edges of a graph file, or of a model file's graph."""
    suffix = sheets.suffix(path)
    if suffix in (".pkl", ".pickle", ".gpickle", ".joblib", ".rds", ".rdata", ".rda"):
        raise IKLError(
            "Saved Python and R objects are not opened. Save the graph as an edge list or a matrix."
        )
    if suffix in sheets.WORKBOOKS:
        return from_cells(sheets.read_cells(path), options)
    if suffix == ".npy":
        with sheets.reading(path):
            array = np.load(path.expanduser(), mmap_mode="r", allow_pickle=False)
        return from_object(array, options)
    if networks.is_model_file(path):
        return from_object(networks.read_model(path).graph, options)
    return from_text(sheets.read_text(path), options, suffix)


def from_text(text: str, options: Options, suffix: str = "") -> Draft:
    """The edges of a graph in any text form."""
    text = re.sub(r"(?m)^```.*", "", text)  # as copied from Markdown
    start = text.lstrip()[:1]
    if dot.START.match(text):
        return dot.from_dot(text)
    if suffix in (".dot", ".gv", ".dagitty"):
        raise IKLError("A DOT or dagitty file must start with 'digraph {', 'graph {' or 'dag {'.")
    if texts.TETRAD.search(text):
        return texts.from_tetrad(text)
    if suffix == ".gml" or markup.GML.search(text):
        return markup.from_gml(text, options)
    if suffix == ".graphml" or re.match(r"\s*+<(\?xml|graphml|!--)", text):
        return markup.from_graphml(text, options)
    if suffix not in (".json", ".csv", ".tsv") and texts.MODEL_STRING.match(text):
        return texts.from_model_string(text)
    if suffix == ".json" or (start in ("[", "{") and suffix not in (".csv", ".tsv")):
        data = parse_json(text)
        if isinstance(data, str) and is_graph_text(data):
            return from_text(data, options)
        return from_object(data if isinstance(data, list | dict) else None, options)
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if lines and _ARROW.search(lines[-1]) and not re.search(r'[,;\t|"]', text):  # typed as `a -> b`
        return from_cells([sheets.trimmed(_ARROW.split(line)) for line in lines], options)
    if lines and all(" {" in line and line.rstrip().endswith("}") for line in lines):
        text = "\n".join(["from to weight", *map(_networkx_row, lines)])
    return from_cells(sheets.split_cells(text), options)


def _networkx_row(line: str) -> str:
    """networkx's `write_edgelist` ends each line in a dict, of which only the weight counts."""
    edge, _, attributes = line.partition(" {")
    weight = re.search(r"'weight': (?:np\.\w+\()?([^,)}]+)", attributes)
    return f"{edge} {weight[1] if weight else 'inf'}"


def node_names(names: Any) -> list[Name]:
    """The names in a list, or in a file that has them in one row or one column."""
    if isinstance(names, str | PathLike):
        return list(_read_names(Path(names)))
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise IKLError("names must be a list in the order of the matrix's columns, or the path of a file.")
    return [name.item() if isinstance(name, np.generic) else name for name in names]


def _read_names(path: Path) -> list[str]:
    rows = [row for row in sheets.read_cells(path) if not row[0].startswith("# ") and row[0] != "#"]
    if len(rows) == 1:
        return [cell for cell in rows[0] if cell]
    for body in (rows, rows[1:]):  # R and pandas add row numbers and a header
        if {len(row) for row in body} == {2} and counts_rows([row[0] for row in body]):
            return [row[1] for row in body]
    spaced = sheets.suffix(path) not in sheets.WORKBOOKS and sheets.separator(sheets.read_text(path)) == " "
    if not rows or (max(map(len, rows)) > 1 and not spaced):
        raise IKLError(f"The names file {str(path)!r} must hold one row or one column of names.")
    return [" ".join(row) for row in rows]
