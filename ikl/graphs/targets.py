"""Users' target sets and known edges, matched to a graph's nodes."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph
from ikl.core.model import Intervention
from ikl.core.names import Name, Names, as_names, canonical
from ikl.core.targets import Indirect, declared, find_target, refuse_none, unknown

Targets = Environments | Mapping[Name, Any] | Iterable[Any]
Sets = dict[Name, tuple[Name, ...]]


def target_sets(graph: Graph, targets: Targets) -> Sets:
    """Each environment's targets in the graph's spelling. Sets in a sequence are named 0, 1, ..."""
    names = Names(graph.nodes, "the graph")
    if isinstance(targets, Environments):
        # An edge list leaves out isolated variables, and an experiment on one of those is no error.
        variables = targets.lookup
        if all(node in variables for node in graph.nodes):
            names = Names([*graph.nodes, *(v for v in targets.variables if v not in names)], "the graph")
        targets = targets.targets
    if isinstance(targets, Mapping):
        named = {name: targets[name] for name in canonical(targets)}
    elif isinstance(targets, str) or not isinstance(targets, Iterable) or hasattr(targets, "columns"):
        raise IKLError("targets must hold one set of nodes per environment, such as [[], ['X'], ['Y', 'Z']].")
    else:
        named = dict(enumerate(targets))
    return {name: _resolved(graph, names, name, _nodes(given)) for name, given in named.items()}


def _resolved(graph: Graph, names: Names, environment: Name, given: Any) -> tuple[Name, ...]:
    """An environment's targets as nodes: an activity stands for its node's children."""
    refuse_none(environment, given)
    try:
        found = [find_target(target, names) for target in as_names(given)]
    except TypeError:
        raise IKLError(f"Targets must be a flat list of node names, not {given!r}.") from None
    if unknown() in found:
        raise IKLError(
            f"The targets of {str(environment)!r} are unknown. Pass those inferred: ikl.score(envs, graph).targets."
        )
    acting = [target.node for target in found if isinstance(target, Indirect)]
    nodes = {*declared(found), *(child for node in acting for child in graph.children.get(node, ()))}
    return canonical(nodes) if len(nodes) > 1 else tuple(nodes)


def _nodes(given: object) -> object:
    """Interventions stand for their nodes, so that what `Environments.from_model` takes serves here too."""
    if isinstance(given, list | tuple):
        return [item.node if isinstance(item, Intervention) else item for item in given]
    return given.node if isinstance(given, Intervention) else given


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


def known_edges(graph: Graph, known: Any) -> list[Edge]:
    """Edges whose direction is prior knowledge, as pairs or an ikl or networkx graph, checked against the graph."""
    names, lines, edges = Names(graph.nodes, "the graph"), set(map(frozenset, graph.undirected)), []
    if hasattr(known, "is_directed") and not known.is_directed():
        raise IKLError("known is an undirected graph, so it gives no directions. Pass (cause, effect) pairs.")
    for edge in () if known is None else getattr(known, "edges", known):
        if isinstance(edge, str | Set) or not hasattr(edge, "__len__") or len(edge) != 2:
            raise IKLError(f"known must list (cause, effect) pairs, such as [('X', 'Y')]; it holds {edge!r}.")
        a, b = (names.find(node) for node in edge)
        if a not in graph.parents[b] and frozenset((a, b)) not in lines:
            fault = "points the other way in" if b in graph.parents[a] else "is not in"
            raise IKLError(f"The known edge {a} -> {b} {fault} the graph. Correct one or the other.")
        edges.append((a, b))
    return edges
