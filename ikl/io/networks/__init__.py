"""Model files. pgmpy reads these too, but takes seconds to import and as long again on a large network."""

import re
from pathlib import Path

from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.progress import working
from ikl.io.files import FilePath, reading, suffix
from ikl.io.networks.bif_net import from_bif, from_net
from ikl.io.networks.builder import NetworkBuilder
from ikl.io.networks.markup import from_gaussian_json, from_xml
from ikl.io.text import parse_json, parse_xml, read_text

_CONVERT = {
    ".dsc": "bnlearn: write.bif('model.bif', read.dsc(path))",
    **dict.fromkeys((".uai", ".dsl"), "pyAgrum: saveBN(loadBN(path), 'model.bif')"),
}
MODEL_FILES = (".bif", ".net", ".xmlbif", ".bifxml", ".xdsl", *_CONVERT)
SHARED_ENDINGS = (".json", ".xml")  # graphs come under these too
MODEL = re.compile(r'\s*+(\{.*?"cpds"\s*:|(?=<).*?<(?i:bif|smile)\b)', re.DOTALL)  # what tells the two apart


def is_model_file(path: FilePath, encoding: str | None = None) -> bool:
    """Whether a path names a model with parameters, and not a graph alone.

    >>> is_model_file("alarm.bif.gz"), is_model_file("edges.csv")
    (True, False)
    """
    if suffix(path) in SHARED_ENDINGS and Path(path).expanduser().is_file():
        return bool(MODEL.match(read_text(path, encoding)))
    return suffix(path) in MODEL_FILES


@working("Reading a model")
def read_model(path: FilePath, *, encoding: str | None = None) -> Model:
    """Read a Bayesian network from BIF, XMLBIF, NET or XDSL, or a linear-Gaussian one from pgmpy's JSON.

    The file may be gzipped. Rows that sum to 1 within rounding are normalised, and others are refused.
    `encoding` names the file's, if it is neither Unicode nor Windows-1252.

    >>> import ikl, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "coin.net")
    ...     _ = path.write_text('node C { states = ("H" "T"); } potential (C) { data = (0.5 0.5); }')
    ...     dict(ikl.read_model(path).states)
    {'C': ('H', 'T')}
    """
    with reading(path):
        found = parse_model(read_text(path, encoding), suffix(path))
        return found if isinstance(found, Model) else found.model()


def parse_model(text: str, ending: str) -> Model | NetworkBuilder:
    """The model in the text of a file whose name has this ending."""
    start = text.lstrip()[:1]
    if ending in _CONVERT:
        raise IKLError(
            f"{ending[1:].upper()} files are not read. Convert this one to BIF with {_CONVERT[ending]}."
        )
    if start == "<":
        return from_xml(parse_xml(text))
    if start == "{":
        return from_gaussian_json(parse_json(text))
    if ending == ".net" or re.search(r"(?m)^[ \t]*+potential\s*+\(", text):
        return from_net(text)
    if ending in MODEL_FILES or re.search(r"\bprobability\s*+\(", text):
        return from_bif(text)
    raise IKLError("The file is not a model in BIF, XMLBIF, NET, XDSL or JSON. For a graph, use read_graph.")
