"""Mending a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from ikl.api.inputs import as_test_and_train
from ikl.core import environments as core
from ikl.core.errors import IKLError, UnscorableGraph, check_count
from ikl.core.graph import Edge, Graph
from ikl.core.names import Name, listing
from ikl.core.progress import working
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph
from ikl.scoring import refinement
from ikl.scoring.candidates import Aligned, Aligner
from ikl.scoring.results.refinement import Refinement
from ikl.scoring.settings import Settings


@working("Refining")
def refine(
    envs: core.Environments,
    graph: Any = None,
    estimator: str = "auto",
    seed: int = 0,
    *,
    required: Any = None,
    forbidden: Any = None,
    max_edits: int | None = None,
    held_out: float = 0.25,
    off_targets: bool = False,
    groups: Name | None = None,
    covariates: Iterable[Name] | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> Refinement:
    """The DAG that the data support, searched from `graph` or from nothing, with the edits that lead to it.

    The search lowers the pooled IKL plus a penalty for each edge. It does not see the share `held_out` of the rows,
    on which each edit's saving is then measured. `required` and `forbidden` are (cause, effect) pairs, graphs or
    files; an undirected edge is forbidden both ways. The other arguments are those of `compare`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0}), "Z": ikl.Linear({"Y": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]}).sample(1000)
    >>> ikl.refine(envs, [("Y", "X")]).edits[["edit", "cause", "effect"]].to_numpy().tolist()
    [['add', 'Y', 'Z'], ['reverse', 'X', 'Y']]
    """
    envs, _ = as_test_and_train(envs, None, groups, covariates, off_targets)
    settings = Settings("pooled", estimator, seed, off_targets=off_targets)
    if max_edits is not None:
        check_count(max_edits, "max_edits", 0)
    if not (isinstance(held_out, Real) and 0 <= held_out < 1):
        raise IKLError(f"held_out must be a share of the rows, from 0 to below 1, not {held_out!r}.")
    start = Aligned(Graph([], envs.variables))
    if graph is not None:
        options = {"threshold": threshold, "both_ways": both_ways, "rename": rename, "weight": weight}
        start = Aligner(envs.variables, envs.lookup)(
            as_graph(graph, rows, names, encoding=encoding, **options)
        )
    needed, barred = _constraints(envs, required, forbidden, encoding)
    found = refinement.refine(envs, start.graph, settings, needed, barred, max_edits, held_out)
    return replace(found, notes=start.notes + found.notes)


def _constraints(
    envs: core.Environments, required: Any, forbidden: Any, encoding: str | None
) -> tuple[list[Edge], list[Edge]]:
    """The required and the forbidden edges in the data's spelling. Some DAG must meet them."""

    def read(given: Any, role: str) -> Graph:
        if given is None or (isinstance(given, list | tuple | set) and not given):
            return Graph()
        try:
            graph = as_graph(given, both_ways="cycle", encoding=encoding)
            return Aligner(envs.variables, envs.lookup)(graph).graph
        except IKLError as error:
            raise IKLError(f"The {role} edges: {error}") from None

    needed, barred = read(required, "required"), read(forbidden, "forbidden").arcs
    if needed.undirected or needed.bidirected:
        a, b = (*needed.undirected, *needed.bidirected)[0]
        raise IKLError(f"A required edge needs a direction, but the one between {listing([a, b])} has none.")
    try:
        Graph(needed.edges, cyclic=False)
    except UnscorableGraph as error:
        raise IKLError(f"The required edges: {error}") from None
    if both := [f"{a} -> {b}" for a, b in barred if a in needed.parents.get(b, ())]:
        raise IKLError(f"{listing(both)}: both required and forbidden. Take each off one of the two lists.")
    return list(needed.edges), list(barred)
