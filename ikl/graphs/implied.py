"""The DAG and the targets that a graph with feedback or hidden causes implies.

Each loop is made a bidirected clique with the parents of all its nodes (Spirtes 1995). The distribution then
factorises over districts, each of which changes only where one of its nodes is a target (Tian and Pearl 2002).

Order the strongly connected components, causes first. Among the nodes up to v's component, let T(v) be those
that bidirected edges and shared components join to v. Then v's parents are the earlier nodes among T(v) and
its parents, and v counts as a target wherever a node of T(v) is one.
"""

from collections import Counter
from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import chain, combinations, pairwise, product
from typing import NamedTuple

import numpy as np

from ikl.core.errors import UnscorableGraph
from ikl.core.graph import Graph, reachable
from ikl.core.names import Name, canonical, grouped, listing

MAX_TIED = (
    200  # nodes in one district. Each is a parent of the later ones, so time grows as the fourth power.
)


class Implied(NamedTuple):
    """A DAG and, for each node that has company in its district so far, the nodes whose being a target frees it."""

    dag: Graph
    tied_to: dict[Name, frozenset[Name]]


def strong_components(graph: Graph) -> list[tuple[Name, ...]]:
    """The sets of nodes that all have directed paths to each other. Sets and their nodes are in order of name.

    >>> strong_components(Graph([("b", "a"), ("a", "b"), ("a", "c")]))
    [('a', 'b'), ('c',)]
    """
    from scipy.sparse import coo_array, csgraph

    at = {node: i for i, node in enumerate(canonical(graph.nodes))}
    ends = np.array([(at[a], at[b]) for a, b in graph.edges], np.int32).reshape(-1, 2).T
    links = coo_array((np.ones(len(graph.edges)), tuple(ends)), (len(at), len(at)))
    labels = csgraph.connected_components(links, connection="strong")[1].tolist()
    return list(map(tuple, grouped(at, lambda node: labels[at[node]]).values()))


def loops(graph: Graph) -> list[tuple[Name, ...]]:
    """The strong components with more than one node."""
    return [nodes for nodes in strong_components(graph) if len(nodes) > 1] if graph.has_cycle else []


def implied(graph: Graph) -> Implied:
    """The DAG that has every distribution of a graph with directed and bidirected edges.

    With T(v) the district of v among the nodes up to its strong component, v's parents are the earlier nodes
    in T(v) or among the parents of T(v).

    >>> dag, tied_to = implied(Graph([("z", "x"), ("x", "y")], bidirected=[("x", "y")]))
    >>> dag.parents["y"], sorted(tied_to["y"]), "x" in tied_to
    (('x', 'z'), ['x', 'y'], False)
    """
    spouses: dict[Name, list[Name]] = {node: [] for node in graph.nodes}
    for a, b in graph.bidirected:
        spouses[a].append(b)
        spouses[b].append(a)
    district: dict[Name, frozenset[Name]] = {}
    parents: dict[Name, tuple[Name, ...]] = {}
    tied_to = {}
    for component in _causal_order(graph):
        joined = {district[other] for node in component for other in spouses[node] if other in district}
        tied = frozenset(component).union(*joined)
        district.update(dict.fromkeys(tied, tied))
        blanket = canonical(tied.union(*(graph.parents[node] for node in tied)))
        for node in component:
            parents[node] = tuple(other for other in blanket if other in parents)
            if len(tied) > 1:
                tied_to[node] = tied
    return Implied(Graph.from_parents({node: parents[node] for node in graph.nodes}), tied_to)


def check_districts(graph: Graph, with_loops: bool = True) -> None:
    """Refuse a graph whose loops and bidirected edges tie too many nodes together."""
    if graph.is_pdag:
        return
    ties = [*graph.bidirected, *(pair for nodes in loops(graph) if with_loops for pair in pairwise(nodes))]
    for district in strong_components(Graph([*ties, *((b, a) for a, b in ties)])) if ties else ():
        _check_size(district)


def _check_size(tied: tuple[Name, ...]) -> None:
    if len(tied) > MAX_TIED:
        raise UnscorableGraph(
            f"Loops or hidden causes tie {len(tied):,} nodes together ({listing(tied, 3)}), and the "
            f"limit is {MAX_TIED}. Drop weak edges with threshold (--threshold), or break the loops "
            "with acyclic=True (--acyclic)."
        )


def _causal_order(graph: Graph) -> list[tuple[Name, ...]]:
    """The strong components, causes first.

    Every such order is right. Those with many bidirected edges wait as long as they can, since districts then
    join late and more is tested: in a <-> b <-> c, only the orders that end in b test that a and c are independent.
    """
    components, degree = strong_components(graph), Counter(chain(*graph.bidirected))
    components.sort(key=lambda nodes: sum(degree[node] for node in nodes))
    home = {node: at for at, nodes in enumerate(components) for node in nodes}
    waiting = Counter(home[b] for a, b in graph.edges if home[a] != home[b])
    ready, order = [at for at in range(len(components)) if not waiting[at]], []
    heapify(ready)
    while ready:
        order.append(components[at := heappop(ready)])
        for below in (home[child] for node in components[at] for child in graph.children[node]):
            if below != at:
                waiting[below] -= 1
                if not waiting[below]:
                    heappush(ready, below)
    return order


def latent_projection(graph: Graph, hidden: Iterable[Name]) -> Graph:
    """The graph on the other nodes, where paths through `hidden` become edges (Verma and Pearl 1990).

    >>> found = latent_projection(Graph([("a", "u"), ("u", "b"), ("u", "c")]), ["u"])
    >>> found.edges, found.bidirected
    ((('a', 'b'), ('a', 'c')), (('b', 'c'),))
    """
    gone = set(hidden)
    onward = {node: graph.children[node] if node in gone else () for node in graph.nodes}
    # The observed nodes that a node's noise reaches first.
    first = {node: canonical(reachable(onward, [node]) - gone) for node in graph.nodes}
    for node in gone:
        _check_size(first[node])
    edges = [(a, c) for a, b in graph.edges if a not in gone for c in first[b]]
    shared = chain(
        *(combinations(first[node], 2) for node in canonical(gone)),
        *(product(first[a], first[b]) for a, b in graph.bidirected),
    )
    return Graph(
        edges,
        [node for node in graph.nodes if node not in gone],
        graph.undirected,
        bidirected=[(a, b) for a, b in shared if a != b],
        circles=graph.circles,
    )
