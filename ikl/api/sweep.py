"""Curves along the ranked edges that network inference returns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from os import PathLike
from typing import Any

import pandas as pd

from ikl.api.ensemble import as_ensemble
from ikl.api.inputs import aligned_graph, as_test_and_train, named_candidates
from ikl.backends.layout import Fit
from ikl.core.ensemble import Ensemble
from ikl.core.environments import Environments
from ikl.core.errors import IKLError, check_count
from ikl.core.graph import ARROW
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.core.text import count
from ikl.graphs.ranked import RankedEdges
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph, weighted_edges
from ikl.io.graphs.draft import Draft, GraphSettings, Link
from ikl.scoring import sweep as engine
from ikl.scoring.candidates import Aligner
from ikl.scoring.results.sweep import Sweep
from ikl.scoring.settings import Settings


@working("Sweeping")
def sweep(
    envs: Environments,
    ranked_edges: Any,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    *,
    truth: Any = None,
    points: int | Iterable[int] | None = None,
    max_edges: int | None = None,
    off_targets: bool = False,
    groups: Name | None = None,
    covariates: Iterable[Name] | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    weight: str | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    encoding: str | None = None,
) -> Sweep:
    """Score the top 0, 1, 2, ... edges of a ranking, and choose where to cut it.

    `ranked_edges` is a list of edges, best first, or anything that `as_graph` reads with weights, the largest
    in size first, or an ensemble. A mapping from names to rankings, or a list of files, compares several methods.
    An edge that would close a cycle is skipped. The cut has the least IKL plus a penalty for its parameters.

    `points` is how many graphs to score, or a list of their numbers of edges. The curve ends at `max_edges`, by
    default 10 per variable. `truth` adds distances, AUPRC and AUROC. The rest is as for `compare`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0}), "Z": ikl.Linear()})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]}).sample(500)
    >>> ikl.sweep(envs, [("Z", "Y", 0.1), ("X", "Y", 0.9), ("Y", "X", 0.5)]).graph.edges
    (('X', 'Y'),)
    """
    points = list(points) if isinstance(points, Iterable) else points
    _check_counts(points, max_edges)
    envs, _ = as_test_and_train(envs, None, groups, covariates, off_targets)
    read = partial(weighted_edges, rows=rows, names=names, weight=weight, rename=rename, encoding=encoding)
    read_graph = partial(
        as_graph, rows=rows, names=names, both_ways=both_ways, rename=rename, encoding=encoding
    )
    named, rankings = _by_method(ranked_edges), {}
    for name, given in named.items():
        try:
            ensemble = as_ensemble(given, read_graph)
            draft = _pooled(ensemble) if ensemble else read(_listed(given), both_ways="cycle")
            rankings[name] = _ranking(envs, draft)
        except IKLError as error:
            raise (IKLError(f"Ranking {str(name)!r}: {error}") if len(named) > 1 else error) from None
    truth = None if truth is None else aligned_graph(envs, read_graph(truth))
    settings = Settings(fit, estimator, seed, off_targets=off_targets)
    return engine.sweep(envs, rankings, settings, truth, points, max_edges)


def _check_counts(points: int | Sequence[int] | None, max_edges: int | None) -> None:
    def whole(value: object, least: int) -> bool:
        return isinstance(value, Integral) and int(value) >= least

    listed = isinstance(points, Sequence) and all(whole(point, 0) for point in points) and any(points)
    if not (points is None or listed or whole(points, 1)):
        raise IKLError(
            f"points must be a whole number from 1 up, or a list of numbers of edges, not {points!r}."
        )
    if max_edges is not None:
        check_count(max_edges, "max_edges (--max-edges)")


def _by_method(given: Any) -> Mapping[Name, Any]:
    """Rankings by name. A mapping from edges to weights, or a networkx record, is a single one."""
    if isinstance(given, Mapping) and "nodes" not in given and not _by_edge(given):
        return given
    files = given if isinstance(given, list | tuple) else [given]
    if files and all(isinstance(file, str | PathLike) and "\n" not in str(file) for file in files):
        return named_candidates(files)
    return {"ranking": given}


def _by_edge(given: Mapping[Any, Any] | pd.Series) -> bool:
    return all(isinstance(edge, tuple) and isinstance(weight, Real) for edge, weight in given.items())


def _listed(given: Any) -> object:
    """Weights by edge, as in a stacked matrix, as rows."""
    if isinstance(given, Mapping | pd.Series) and _by_edge(given):
        return [(*edge, weight) for edge, weight in given.items()]
    return given


def _pooled(ensemble: Ensemble) -> Draft:
    """Every member's edges, each with the weight of those that have it."""
    nodes = dict.fromkeys(node for graph in ensemble.graphs for node in graph.nodes)
    links = [Link(a, b, weight=weight) for a, b, weight in ensemble.edges.itertuples(index=False)]
    return Draft(GraphSettings(), positional=ensemble.graphs[0].positional, nodes=nodes, links=links)


def _ranking(envs: Environments, draft: Draft) -> RankedEdges:
    """A reader's edges on the data's variables. One without a direction is listed both ways."""
    nodes = draft.graph([])
    notes = list(nodes.notes)
    names = Aligner(envs.variables, envs.lookup).names(nodes, notes)
    links = [link for link in draft.links if link.at_a != ARROW]
    if hidden := len(draft.links) - len(links):
        notes.append(f"Skipped {count(hidden, 'bidirected edge')}.")
    arcs = [
        ((names[a], names[b]), link.weight)
        for link in links
        for a, b in [(link.a, link.b), (link.b, link.a)][: 1 if link.at_b == ARROW else 2]
    ]
    weights = [weight for _, weight in arcs if weight is not None]
    if 0 < len(weights) < len(arcs):
        raise IKLError("Some edges have a weight and others none. Give each one, or list them best first.")
    if not weights:
        notes.append(
            "The edges have no weights, so they rank as they are listed." if arcs else "It has no edges."
        )
    elif min(weights) < 0 and not draft.ascending:
        notes.append("Some weights are negative. They rank by their size, whatever their sign.")
    return RankedEdges([edge for edge, _ in arcs], weights or None, draft.ascending, notes)
