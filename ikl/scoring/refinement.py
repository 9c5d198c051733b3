"""Mending a graph: a search on some of the rows, whose edits are then measured on the others."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from ikl.backends.automatic import automatic
from ikl.backends.layout import Family, Layout
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph
from ikl.core.model import Model
from ikl.core.names import listing
from ikl.core.text import count
from ikl.graphs.directing import directed_part, extensible
from ikl.graphs.implied import strong_components
from ikl.graphs.pdag import Pdag
from ikl.graphs.verification import verify
from ikl.scoring.best_member import class_extremes
from ikl.scoring.constraints import allowed, directed
from ikl.scoring.edits import Edit, Pair, edited
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.margins import margins
from ikl.scoring.mending import Mending
from ikl.scoring.orientation import orient
from ikl.scoring.results.refinement import Refinement
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.structure_search import best_acyclic_subgraph

FEWEST = 4  # rows on each side of a split


@exact_if_possible
def refine(
    exact: bool,
    envs: Environments,
    graph: Graph,
    settings: Settings,
    required: Collection[Edge],
    forbidden: Collection[Edge],
    max_edits: int | None,
    held_out: float,
) -> Refinement:
    """The graph that the data support, searched from `graph`, with the edits that lead to it."""
    if envs.partial:
        raise IKLError(
            "Refining needs every variable in every environment. Pick those that all share with columns=."
        )
    train, test, method, notes = _scorers(exact, envs.without_copies(), settings, held_out)
    layout, given = train.layout, _as_dag(train, graph, required, forbidden)
    if not graph.is_dag:
        notes.append("The graph is no DAG, so the edits start from the best DAG within it, `.start`.")
    start = train.layout.families(given)
    search = Mending(train, start, _pairs(layout, required), _pairs(layout, forbidden))
    edits, withheld = search.edits(max_edits)
    found = edited(start, edits)
    if search.price:
        notes.append(
            f"Mechanisms change where nothing was targeted, and any edge absorbs some of that. "
            f"So an edge had to save {search.price:.2g} nats more."
        )
    if forced := sum(frozenset(edit.edge) in search.forced for edit in edits):
        notes.append(
            f"The required and forbidden edges force {count(forced, 'edit')}, whatever the data say."
        )
    if search.unproven:
        pairs = (f"{layout.variables[a]} -> {layout.variables[b]}" for a, b in search.unproven)
        notes.append(f"The rows neither show nor rule out these edges, so they stay: {listing(pairs)}.")
    refined, known = layout.graph(found), [*required, *((b, a) for a, b in forbidden)]
    table, (saving, stderr) = _measured(test, start, found, edits)
    own = FamilyIndex(train, [refined]).own(0).T
    targets = {name: tuple(compress(layout.variables, hit)) for name, hit in zip(layout.environments, own)}
    if inferred := [f"{v} in {e}" for e in envs.names for v in targets[e] if v not in envs.targets[e]]:
        notes.append(f"Inferred targets: {listing(inferred)}.")
    undecided, backwards = _doubtful_edges(train, refined, known)
    if backwards:
        notes.append(
            f"The data point these edges the other way: {listing(f'{a} -> {b}' for a, b in backwards)}."
        )
    return Refinement(
        Graph(refined.edges, envs.variables),
        given,
        table,
        saving,
        stderr,
        undecided,
        {name: targets[name] for name in envs.names},
        method,
        (*notes, *train.notes()),
        withheld,
    )


def _scorers(
    exact: bool, envs: Environments, settings: Settings, held_out: float
) -> tuple[Scorer, Scorer, str, list[str]]:
    """The scorers to search with and to measure with, both by one estimator; their method; and notes on the rows."""
    if all(isinstance(source, Model) for source in envs.sources.values()):
        train = Scorer.choose(envs, settings, exact=exact)
        fresh = replace(settings, seed=settings.seed + 1)  # where rows are drawn, it draws others
        return train, Scorer.choose(envs, fresh, exact=exact), train.method().route, []
    if held_out:
        first, second = _split(envs, held_out, settings.seed)
        notes = [
            f"The search saw {1 - held_out:.0%} of the rows, and the savings are measured on the others."
        ]
        if whole := [name for name in envs.names if name not in second.targets]:
            notes.append(f"Too small to split, so only searched on: {listing(whole)}.")
    else:
        first = second = envs
        notes = ["The savings are measured on the rows that the search saw, so they are optimistic."]
    name, reason = settings.estimator, "as asked"
    if name == "auto" and held_out:
        name, reason = automatic(envs)
    train, test = (Scorer.choose(part, replace(settings, estimator=name)) for part in (first, second))
    return train, test, (replace(train.method(), reason=reason) if held_out else train.method()).route, notes


def _split(envs: Environments, held_out: float, seed: int) -> tuple[Environments, Environments]:
    """The rows to search on and those to measure on. An environment that is small, or a model, stays in the first."""
    least = FEWEST / min(held_out, 1 - held_out)
    large = [name for name, rows in envs.sources.items() if isinstance(rows, Model) or len(rows) >= least]
    try:
        if not large:
            raise IKLError(f"No environment has the {least:.0f} rows that a split needs.")
        first, second = (envs if len(large) == len(envs) else envs.select(large)).split(1 - held_out, seed)
    except IKLError as error:
        raise IKLError(f"{error} To search and measure on all rows, pass held_out=0.") from None
    return first if len(large) == len(envs) else envs.derived({**envs.sources, **first.sources}), second


def _pairs(layout: Layout, edges: Collection[Edge]) -> list[Pair]:
    return [(layout.position[a], layout.position[b]) for a, b in edges]


def _as_dag(scorer: Scorer, graph: Graph, required: Collection[Edge], forbidden: Collection[Edge]) -> Graph:
    """The DAG that the edits start from: a class's best member, without the edges that close cycles.

    Where the graph leaves a choice, the required and forbidden edges make it.
    """
    if graph.is_dag:
        return graph
    part, barred = extensible(directed_part(graph)), set(forbidden)
    if part.has_cycle:
        loop = {node: at for at, nodes in enumerate(strong_components(part)) for node in nodes}
        edges = [(a, b) for a, b in part.edges if (a, b) not in barred or loop[a] != loop[b]]
        dag = scorer.layout.families(best_acyclic_subgraph(scorer, Graph(edges, part.nodes)))
        return scorer.layout.graph(allowed(dag, _pairs(scorer.layout, {*required} & {*edges}), []))
    pdag = directed(Pdag.closed(part), _pairs(scorer.layout, required), _pairs(scorer.layout, forbidden))
    return class_extremes(scorer, pdag.graph()).best


def _measured(
    scorer: Scorer, start: list[Family], found: list[Family], edits: list[Edit]
) -> tuple[pd.DataFrame, tuple[float, float]]:
    """The table of edits, and the saving of all together with its error."""
    savings = errors = np.zeros(1)
    if edits:
        old, new = zip(*(pair for pair in zip(start, found) if pair[0] != pair[1]))
        savings, errors = margins(scorer, [*(e.before for e in edits), old], [*(e.after for e in edits), new])
    names = scorer.layout.variables
    rows = [(edit.kind, *(names[end] for end in edit.edge)) for edit in edits]
    table = pd.DataFrame(rows, columns=["edit", "cause", "effect"], dtype=object)
    table = table.assign(saving=savings[:-1], stderr=errors[:-1], step=np.arange(len(edits)) + 1)
    table = table.sort_values("saving", ascending=False, kind="stable", ignore_index=True)
    return table, (float(savings[-1]), float(errors[-1]))


def _doubtful_edges(scorer: Scorer, graph: Graph, known: list[Edge]) -> tuple[tuple[Edge, ...], list[Edge]]:
    """Of the edges that another member of the class reverses, those that the data leave open and those they turn."""
    edges = set(graph.edges)
    essential = verify(graph, [], [edge for edge in known if edge in edges]).essential
    if not essential.undirected:
        return (), []
    sure = set(orient(scorer.envs, essential, scorer.settings).essential.edges)
    undecided = tuple(edge for edge in graph.edges if sure.isdisjoint([edge, edge[::-1]]))
    return undecided, [edge for edge in graph.edges if edge[::-1] in sure]
