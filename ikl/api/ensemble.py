"""Ensembles as users' tools produce them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import ceil
from os import PathLike
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from ikl.core import ensemble as core
from ikl.core.environments import generator
from ikl.core.errors import IKLError, check_count
from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.graphs.classes import count_members, cpdag, members
from ikl.graphs.directing import directed_part, extensible
from ikl.graphs.uniform import random_members
from ikl.io.files import FilePath, reading, suffix
from ikl.io.graphs import as_graph
from ikl.io.graphs.formats import is_graph_text
from ikl.scoring.stand_ins import PAG, rule_note

DRAWS = 100  # members that stand for a larger class


class Ensemble(core.Ensemble):
    """Weighted graphs, such as a posterior or a bootstrap, which `compare` scores as one row: their mean.

    `graphs` is a list of anything that `as_graph` reads, a folder of graph files, an array of matrices or its
    .npy file, or the result of lingam's `bootstrap`. `weights` are equal by default, and are scaled to add up
    to 1. Equal graphs are merged. The keywords go to `as_graph`.

    >>> import ikl
    >>> ensemble = ikl.Ensemble([[("a", "b")], [("b", "a")], [("a", "b")]], weights=[1, 1, 2])
    >>> [graph.edges for graph in ensemble.graphs], ensemble.weights.tolist()
    ([(('a', 'b'),), (('b', 'a'),)], [0.75, 0.25])
    """

    @working("Reading graphs")
    def __init__(
        self,
        graphs: Any,
        weights: Iterable[float] | None = None,
        *,
        rows: str | None = None,
        names: Iterable[Name] | FilePath | None = None,
        threshold: float | None = None,
        both_ways: str | None = None,
        rename: Mapping[Name, Name] | None = None,
        weight: str | None = None,
        encoding: str | None = None,
    ) -> None:
        read = partial(
            as_graph,
            rows=rows,
            names=names if names is None or isinstance(names, str | PathLike | set) else list(names),
            threshold=threshold,
            both_ways=both_ways,
            rename=rename,
            weight=weight,
            encoding=encoding,
        )
        listed = _stacked(graphs)
        if listed is None and (not isinstance(graphs, Iterable) or isinstance(graphs, str | Mapping)):
            raise IKLError(
                "An ensemble takes a list of graphs, a folder of graph files, an array of matrices or lingam's "
                f"bootstrap result, not {str(graphs)[:60]!r}."
            )
        super().__init__(_read_all(graphs if listed is None else listed, read), weights)

    @classmethod
    def of_class(cls, graph: Any, size: int = DRAWS, seed: int = 0) -> "Ensemble":
        """The DAGs of a CPDAG or of a DAG's class: all of them, or `size` uniform draws if there are more.

        `compare` scores a CPDAG by its best member, chosen on the same rows. This gives its members' mean.

        >>> import ikl
        >>> len(ikl.Ensemble.of_class(ikl.Graph(undirected=[("a", "b"), ("b", "c")])))
        3
        """
        check_count(size, "size")
        graph, rng = as_graph(graph), generator(seed, "members")
        if count_members(graph) <= size:
            return cls(members(graph))
        return cls(random_members(graph if graph.undirected else cpdag(graph), size, rng))


def of_members(given: Graph | core.Ensemble, seed: int) -> Graph | core.Ensemble:
    """Each class among the graphs, replaced by its members. The classes share the draws by their weights."""
    whole = Ensemble([given]) if isinstance(given, Graph) else given
    graphs: list[Graph] = []
    weights: list[float] = []
    for at, (graph, weight) in enumerate(zip(whole.graphs, whole.weights)):
        part = _members(graph, ceil(DRAWS * weight), seed + at)
        graphs += part.graphs
        weights += (weight * part.weights).tolist()
    return given if tuple(graphs) == whole.graphs else Ensemble(graphs, weights)


def _members(graph: Graph, size: int, seed: int) -> Ensemble:
    """The graphs among which `compare` would pick the best, each with the hidden causes and notes of this one."""
    part = directed_part(graph) if graph.undirected else graph
    choices = extensible(part)
    if not choices.undirected:
        return Ensemble([graph])
    notes = [
        *graph.notes,
        *[PAG] * bool(graph.circles),
        *rule_note(set(choices.edges) - set(part.edges), choices),
    ]
    dags = Ensemble.of_class(choices, size, seed)
    dressed = partial(
        Graph,
        nodes=graph.nodes,
        bidirected=graph.bidirected,
        latent=graph.latent,
        positional=graph.positional,
        notes=notes,
    )
    return Ensemble([dressed(dag.edges) for dag in dags.graphs], dags.weights)


def as_ensemble(obj: Any, read: Callable[[Any], Graph] = as_graph) -> core.Ensemble | None:
    """An ensemble, or what can only be one: a folder, an array of matrices or a bootstrap result. Else None."""
    if isinstance(obj, core.Ensemble):
        return obj
    listed = _stacked(obj)
    return None if listed is None else Ensemble(_read_all(listed, read))


def _stacked(obj: Any) -> Iterable[Any] | None:
    """The members of something that holds several graphs and is no list."""
    if isinstance(obj, PathLike) or (isinstance(obj, str) and not is_graph_text(obj)):
        path = Path(obj).expanduser()
        with reading(path):
            if path.is_dir():
                return sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")
            obj = np.load(path, mmap_mode="r", allow_pickle=False) if suffix(path) == ".npy" else None
    if (matrices := getattr(obj, "adjacency_matrices_", None)) is not None and hasattr(
        obj, "get_probabilities"
    ):
        # As fitted lingam models, whose rows are effects and whose NaN is a hidden cause.
        return [SimpleNamespace(adjacency_matrix_=matrix, causal_order_=None) for matrix in matrices]
    return obj if getattr(obj, "ndim", None) == 3 else None


def _read_all(given: Iterable[Any], read: Callable[[Any], Graph]) -> list[Graph]:
    graphs = []
    for number, member in enumerate(given, 1):
        try:
            graphs.append(read(member))
        except IKLError as error:
            raise type(error)(f"Member {number} of the ensemble: {error}") from None
    return graphs
