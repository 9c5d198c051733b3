"""Users' target sets and known edges, matched to a graph's nodes."""

from collections.abc import Iterable, Mapping
from typing import Any

from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph
from ikl.core.names import Name, Names, as_names, canonical

Targets = Environments | Mapping[Name, Any] | Iterable[Any]
Sets = dict[Name, tuple[Name, ...]]


def target_sets(graph: Graph, targets: Targets) -> Sets:
    """Each environment's targets in the graph's spelling. Sets in a sequence are named 0, 1, ..."""
    names = Names(graph.nodes, "the graph")
    if isinstance(targets, Environments):
        # An edge list leaves out isolated variables, and an experiment on one of those is no error.
        variables = Names(targets.variables)
        if all(node in variables for node in graph.nodes):
            names = Names([*graph.nodes, *(v for v in targets.variables if v not in names)], "the graph")
        targets = targets.targets
    if isinstance(targets, Mapping):
        named = {name: targets[name] for name in canonical(targets)}
    elif isinstance(targets, str) or not isinstance(targets, Iterable) or hasattr(targets, "columns"):
        raise IKLError("targets must hold one set of nodes per environment, such as [[], ['X'], ['Y', 'Z']].")
    else:
        named = dict(enumerate(targets))
    return {name: matched(names, nodes, "Target") for name, nodes in named.items()}


def full_target_sets(graph: Graph, targets: Targets) -> Sets:
    """The target sets of the environments that observe every variable, since only they vouch for a graph."""
    sets = target_sets(graph, targets)
    if isinstance(targets, Environments) and targets.partial:
        seen = {name: Names(targets.observed(name)) for name in sets}
        return {name: nodes for name, nodes in sets.items() if all(n in seen[name] for n in graph.nodes)}
    return sets


def matched(names: Names, nodes: Any, what: str) -> tuple[Name, ...]:
    """A set of nodes, or a lone node, in the known spelling."""
    try:
        found = {names.find(node, what) for node in as_names(nodes)}
    except TypeError:
        raise IKLError(f"{what}s must be a flat list of node names, not {nodes!r}.") from None
    return canonical(found) if len(found) > 1 else tuple(found)


def signatures(nodes: Iterable[Name], sets: Iterable[Iterable[Name]]) -> list[int]:
    """Per node, a bit for each set that holds it. An edge is cut where its ends' signatures differ."""
    bits: dict[Name, int] = {}
    for e, members in enumerate(sets):
        for node in members:
            bits[node] = bits.get(node, 0) | 1 << e
    return [bits.get(node, 0) for node in nodes]


def known_edges(graph: Graph, known: Graph | Iterable[Edge]) -> list[Edge]:
    """Edges whose direction is prior knowledge, checked against the graph."""
    names, lines, edges = Names(graph.nodes, "the graph"), set(map(frozenset, graph.undirected)), []
    for edge in known.edges if isinstance(known, Graph) else known or ():
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise IKLError(f"known must list (cause, effect) pairs, such as [('X', 'Y')]; it holds {edge!r}.")
        a, b = (names.find(node) for node in edge)
        if a not in graph.parents[b] and frozenset((a, b)) not in lines:
            fault = "points the other way in" if b in graph.parents[a] else "is not in"
            raise IKLError(f"The known edge {a} -> {b} {fault} the graph. Correct one or the other.")
        edges.append((a, b))
    return edges
