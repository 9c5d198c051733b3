"""Model files. pgmpy reads these too, but takes seconds to import and as long again on a large network."""

import re
from pathlib import Path

from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.io import sheets
from ikl.io.documents import blaming, parse_json, parse_xml
from ikl.io.networks.braces import from_bif, from_net
from ikl.io.networks.markup import from_gaussian_json, from_xml

_SUFFIXES = (".bif", ".net", ".xmlbif", ".bifxml", ".xdsl")
_SIGNS = {".json": r'"cpds"\s*:', ".xml": r"(?i)<(bif|smile)\b"}  # graphs come under these suffixes too


def is_model_file(path: sheets.FilePath) -> bool:
    """Whether a path names a model with parameters, and not a graph alone.

    >>> is_model_file("alarm.bif.gz"), is_model_file("edges.csv")
    (True, False)
    """
    suffix = sheets.suffix(path)
    if suffix in _SIGNS and Path(path).expanduser().is_file():
        return bool(re.search(_SIGNS[suffix], sheets.read_text(path)))
    return suffix in _SUFFIXES


def read_model(path: sheets.FilePath) -> Model:
    """Read a Bayesian network from BIF, XMLBIF, NET or XDSL, or a linear-Gaussian one from pgmpy's JSON.

    The file may be gzipped. Rows that sum to 1 within rounding are normalised, and others are refused.

    >>> import ikl, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "coin.net")
    ...     _ = path.write_text('node C { states = ("H" "T"); } potential (C) { data = (0.5 0.5); }')
    ...     dict(ikl.read_model(path).states)
    {'C': ('H', 'T')}
    """
    text = sheets.read_text(path)
    with blaming(Path(path)):
        start = text.lstrip()[:1]
        if start == "<":
            return from_xml(parse_xml(text))
        if start == "{":
            return from_gaussian_json(parse_json(text))
        if sheets.suffix(path) == ".net" or re.search(r"(?m)^[ \t]*+potential\s*+\(", text):
            return from_net(text)
        if sheets.suffix(path) in _SUFFIXES or re.search(r"\bprobability\s*+\(", text):
            return from_bif(text)
        raise IKLError(
            "The file is not a model in BIF, XMLBIF, NET, XDSL or JSON. For a graph, use read_graph."
        )
