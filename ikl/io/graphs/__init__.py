"""Graphs as users and their tools produce them. docs/graphs.md lists the forms."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.io.graphs.draft import Options, finish
from ikl.io.graphs.objects import from_object, quick_dag

__all__ = ["as_graph", "read_graph"]


def as_graph(
    obj: Any,
    rows: str | None = None,
    names: Any = None,
    *,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    cyclic: bool = False,
) -> Graph:
    """Any graph as ours."""
    options = Options(rows, None if names is None else list(names), threshold, both_ways, rename, cyclic)
    if isinstance(obj, str | PathLike):
        from ikl.io.graphs.files import from_file

        return finish(from_file(Path(obj), options), options)
    if names is None and threshold is None and not rename and (graph := quick_dag(obj)):
        return graph
    return finish(from_object(obj, options), options)


read_graph = as_graph
