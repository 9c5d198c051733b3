"""Markov equivalence classes, with or without interventions."""

from collections.abc import Iterator
from math import prod
from typing import Any

from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.graphs.chordal import Component
from ikl.graphs.pdag import Pdag
from ikl.graphs.targets import Targets, signatures, target_sets


def extension(graph: Graph) -> Graph:
    """A DAG that keeps the graph's directed edges and directs the rest without a new v-structure.

    >>> extension(Graph([("a", "b")], undirected=[("b", "c")])).edges
    (('a', 'b'), ('b', 'c'))
    """
    if graph.is_dag:
        return graph
    pdag = Pdag(graph)
    return pdag.graph(pdag.extend())


def cpdag(graph: Graph, targets: Targets = ()) -> Graph:
    """The graph of a DAG's equivalence class: an edge is directed where all members agree on it.

    With `targets` it is the interventional essential graph (Hauser and Bühlmann 2012), given that there is
    an observational environment too.

    >>> chain = Graph([("a", "b"), ("b", "c")])
    >>> cpdag(chain).undirected, cpdag(chain, [["c"]]).undirected
    ((('a', 'b'), ('b', 'c')), (('a', 'b'),))
    """
    sets = target_sets(graph, targets)
    if graph.undirected and sets:
        _class(graph, sets)  # refuses targets that cut an undirected edge
    return _class(extension(graph), sets).graph()


def count_members(graph: Graph, targets: Targets = ()) -> int:
    """The size of a DAG's (interventional) equivalence class, or a partly directed graph's number of DAGs.

    Nothing is listed. `targets` may cut no undirected edge, since they do not say which way it points.

    >>> chain = Graph([("a", "b"), ("b", "c")])
    >>> count_members(chain), count_members(chain, [["c"]])
    (3, 2)
    """
    return prod(component.count() for component in Component.all(_class(graph, targets)))


def members(graph: Graph, targets: Targets = ()) -> Iterator[Graph]:
    """The DAGs that `count_members` counts, one at a time.

    >>> [member.edges for member in members(Graph([("a", "b")]))]
    [(('a', 'b'),), (('b', 'a'),)]
    """
    return _listed(_class(graph, targets))


def _class(graph: Graph, targets: Targets) -> Pdag:
    pdag = Pdag.closed(graph) if graph.undirected else Pdag.of_class(graph)
    marks = signatures(pdag.names, target_sets(graph, targets).values())
    if not graph.undirected:
        pdag.direct((a, b) for a, b in pdag.pairs(graph.edges) if marks[a] != marks[b])
    elif cut := [f"{pdag.names[a]} -- {pdag.names[b]}" for a, b in pdag.undirected() if marks[a] != marks[b]]:
        raise IKLError(
            f"The experiments decide {cut[0]}, but which way depends on their data. "
            "Pass a DAG, or let orient() choose one."
        )
    return pdag


def _listed(pdag: Pdag) -> Iterator[Graph]:
    parents: list[Any] = list(pdag.parents)
    agenda: Any = None  # the regions still to direct, as a linked list that branches share
    for component in Component.all(pdag):
        agenda = (component, component.top, agenda)
    stack = []
    while True:
        if agenda:
            component, region, rest = agenda
            stack += [(component, pick, rest) for pick in reversed(component.picks(region))]
        else:
            yield pdag.graph(parents)
        if not stack:
            return
        component, pick, agenda = stack.pop()
        parents[pick[0]] = component.parents(pick)
        for region in component.after(pick):
            agenda = (component, region, agenda)
