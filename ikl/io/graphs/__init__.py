"""Graphs as users and their tools produce them. docs/graphs.md lists the forms."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.io.files import FilePath, reading
from ikl.io.graphs.draft import Draft, GraphSettings, named
from ikl.io.graphs.formats import GraphSource, is_graph_text
from ikl.io.graphs.matrix import node_names
from ikl.io.graphs.objects import from_object, quick_dag
from ikl.io.targets import read_rename

Read = TypeVar("Read")


def as_graph(
    obj: Any,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    *,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    cyclic: bool = True,
    encoding: str | None = None,
    weight: str | None = None,
) -> Graph:
    """Turn another tool's graph into an `ikl.Graph`.

    `obj` is a networkx or pgmpy graph, a result of causal-learn, pgmpy, gCastle, DAGMA or lingam, a model, a
    list of (cause, effect) pairs, a matrix, a graph written as text, or a path. An argument that a form does
    not need is ignored.

    - `rows`: a bare matrix's row, "cause" or "effect"; or its codes, "endpoints" (causal-learn) or "amat.pag".
    - `names`: a list or a file of names, in column order, for a graph that has none of its own.
    - `threshold`: drop edges whose weight is this or less in size.
    - `weight`: the column or attribute of the weights. With a minus, as in "-pvalue", edges below `threshold` stay.
    - `both_ways`: whether a pair listed both ways is "undirected" or a "cycle".
    - `rename`: a mapping from the graph's names to the data's.
    - `cyclic`: whether a cycle is allowed.
    - `encoding`: that of the files, such as "cp1251", if it is neither Unicode nor Windows-1252.

    >>> import ikl
    >>> ikl.as_graph("[rain][lawn|rain]").edges
    (('rain', 'lawn'),)
    >>> ikl.as_graph([[0, 0], [0.8, 0]], rows="effect", names=["rain", "lawn"]).edges
    (('rain', 'lawn'),)
    """
    if rows is names is threshold is both_ways is rename is weight is None and (graph := quick_dag(obj)):
        return graph
    return _read(obj, locals(), Draft.graph)


def weighted_edges(
    obj: Any,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    *,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    encoding: str | None = None,
    weight: str | None = None,
) -> Draft:
    """Any form's edges in its own order, with no threshold or check for cycles. `.graph(links)` joins some.

    A link's weight is None if it has none. The largest in size is the strongest, unless `.ascending`.

    >>> [(link.a, link.b, link.weight) for link in weighted_edges("from,to,weight\\na,b,-2\\nb,a,1").links]
    [('a', 'b', -2.0), ('b', 'a', 1.0)]
    """
    return _read(obj, locals() | {"threshold": 0}, lambda draft: draft)


@working("Reading a graph")
def _read(obj: Any, arguments: Mapping[str, Any], finish: Callable[[Draft], Read]) -> Read:
    given = {name: arguments[name] for name in GraphSettings.__dataclass_fields__ if name in arguments}
    given["names"] = None if given["names"] is None else node_names(given["names"], given["encoding"])
    given["rename"] = None if given["rename"] is None else read_rename(given["rename"], given["encoding"])
    options = GraphSettings(**given)
    if isinstance(obj, str) and is_graph_text(obj):
        return finish(named(GraphSource(options, written=obj).parse()))
    if isinstance(obj, str | PathLike):
        with reading(obj):
            return finish(named(GraphSource(options, Path(obj)).parse()))
    return finish(named(from_object(obj, options)))


def read_graph(
    path: FilePath,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    *,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    cyclic: bool = True,
    encoding: str | None = None,
    weight: str | None = None,
) -> Graph:
    """Read a graph file. The arguments are those of `as_graph`.

    >>> import ikl, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "amat.csv")
    ...     _ = path.write_text(",rain,lawn\\nrain,0,1\\nlawn,0,0\\n")
    ...     ikl.read_graph(path, rows="cause").edges
    (('rain', 'lawn'),)
    """
    if not isinstance(path, str | PathLike):
        raise IKLError(f"read_graph takes a path, not a {type(path).__name__}. For an object, use as_graph.")
    settings = {name: value for name, value in locals().items() if name != "path"}
    return as_graph(Path(path), **settings)
