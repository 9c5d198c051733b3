"""The graphs that the order search finds: the best DAG for some data, and the best acyclic part of a graph."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial, reduce

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family
from ikl.core.collector import collector_paused
from ikl.core.graph import Graph
from ikl.graphs.acyclic import CycleGuard, Parents
from ikl.graphs.order_search import TINY, Costs, OrderSearch, toggled
from ikl.scoring.scorer import Scorer

NEIGHBOURS = 10  # the most associated variables, among which a missing parent is looked for
FIRST = 5  # those that a search starts with. After a run it tries `NEIGHBOURS` for each unit of its patience.
# A search among given edges cannot add those that a reversal calls for, so it restarts from random orders.
RESTARTS, RESTARTED_NODES = 4, 200  # at least so many times, and until so many nodes have been searched


def search_costs(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    """What a search minimises: quick pooled losses, plus penalties so that chance buys no edge."""
    if scorer.sampled and (costs := scorer.sampled.search_costs(families)) is not None:
        return costs
    return scorer.approximate_losses(families) + penalties(scorer, families)


def penalties(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    """The backend's penalties. From exact models an edge need only be worth more than rounding error."""
    if scorer.sampled:
        return scorer.sampled.penalties(families)
    return scorer.zero * np.array([len(parents) for _, parents in families])


@collector_paused()
def best_dag(
    scorer: Scorer,
    start: Sequence[Family],
    costs: Costs | None = None,
    required: Sequence[Collection[int]] | None = None,
    forbidden: Sequence[Collection[int]] | None = None,
    patience: int = 2,
) -> list[Family]:
    """The DAG that a search from `start` ends in. It has each node's `required` parents and none `forbidden`.

    `patience` is that of `OrderSearch`, and also the most runs, each with more parents to choose from.
    """
    backend, nodes = scorer.sampled, range(len(start))
    costs = costs or partial(search_costs, scorer)
    if backend:
        ranked = _most_associated(scorer, backend, NEIGHBOURS * patience)
        near = symmetric([*some[:FIRST], *parents] for some, (_, parents) in zip(ranked, start))
    else:
        ranked, near = [[] for _ in nodes], [set(nodes) - {node} for node in nodes]
    search = OrderSearch(costs, [parents for _, parents in start], required, patience)
    found: list[Family] = []
    for run in range(patience):
        if backend:
            backend.prefetch(list(map(sorted, near)))
        allowed = [some.difference(barred) for some, barred in zip(near, forbidden)] if forbidden else near
        last, found = found, search.run(allowed)
        if found == last or run == patience - 1:
            break
        wider = symmetric({*some, *more} for some, more in zip(near, _two_edges_away(search.parents)))
        further = [[other for other in some if other not in tried] for some, tried in zip(ranked, wider)]
        wider = symmetric({*some, *more} for some, more in zip(wider, _helpful(costs, found, further)))
        if wider == near:
            break
        near = wider
    return found


def _two_edges_away(parents: Sequence[Parents]) -> list[set[int]]:
    """The nodes that reversing an edge can join to each: its grandparents, and its children's other parents."""
    found = [{other for parent in above for other in parents[parent]} for above in parents]
    for above in parents:
        for parent in above:
            found[parent].update(other for other in above if other != parent)
    return found


def _helpful(costs: Costs, families: Sequence[Family], offered: Sequence[Sequence[int]]) -> list[list[int]]:
    """For each family, the offers that pay as one more parent. A cause may show only beside the others."""
    pairs = [(node, other) for node, some in enumerate(offered) for other in some]
    values = costs(
        [*families, *((node, toggled(families[node][1], other)) for node, other in pairs)]
    ).tolist()
    found: list[list[int]] = [[] for _ in families]
    for (node, other), cost in zip(pairs, values[len(families) :]):
        if cost < values[node] - TINY:
            found[node].append(other)
    return found


def symmetric(neighbours: Iterable[Iterable[int]]) -> list[set[int]]:
    """Each node's neighbours, and the nodes that have it as one, so that edges can be reversed."""
    near = list(map(set, neighbours))
    for node, some in enumerate(near):
        for other in some:
            near[other].add(node)
    return near


def _most_associated(scorer: Scorer, backend: SampleBackend, most: int) -> list[list[int]]:
    """For each node, the other variables with the strongest association, strongest first."""
    deep = max(most, 2 * NEIGHBOURS)  # so that one ranking serves the usual searches and the findings
    associations = scorer.cached("associations", backend.associations)
    return [some[:most] for some in scorer.cached(("associated", deep), partial(_ranked, associations, deep))]


def _ranked(associations: np.ndarray, most: int) -> list[list[int]]:
    ranked = []
    for node, row in enumerate(associations):
        weakness = np.fmin(-row, np.inf)
        weakness[node], last = np.nan, min(most, len(row)) - 1
        near = np.flatnonzero(weakness <= np.fmin(np.partition(weakness, last)[last], np.inf))
        ranked.append(near[np.argsort(weakness[near], kind="stable")][:most].tolist())
    return ranked


def neighbourhoods(scorer: Scorer, backend: SampleBackend, start: Sequence[Family]) -> list[list[int]]:
    """For each node, the parents worth trying."""
    ranked = _most_associated(scorer, backend, NEIGHBOURS)
    return list(map(sorted, symmetric([*some, *parents] for some, (_, parents) in zip(ranked, start))))


def best_of_both(costs: Costs, ours: Sequence[Family], theirs: Sequence[Family]) -> list[Family]:
    """Our DAG with their families wherever those cost less, for costs that are too dear to search with.

    A cycle stays within one strongly connected part of the union, so each part can come from either DAG.
    """
    differ = [node for node, family in enumerate(ours) if family != theirs[node]]
    savings = np.zeros(len(ours))
    savings[differ] = costs([ours[i] for i in differ]) - costs([theirs[i] for i in differ]) if differ else 0
    parts = _strong_parts([(*a, *b) for (_, a), (_, b) in zip(ours, theirs)])
    swapped = np.bincount(parts, savings)[parts] > TINY
    parents = [(theirs if swap else ours)[node][1] for node, swap in enumerate(swapped)]
    savings[swapped] *= -1
    guard = CycleGuard(parents)
    for node in sorted(np.flatnonzero(savings > TINY).tolist(), key=lambda node: -savings[node]):
        other = (ours if swapped[node] else theirs)[node][1]
        if guard.admits(node, other):
            parents[node] = other
    return list(enumerate(parents))


def _strong_parts(parents: Sequence[Parents]) -> np.ndarray:
    """Each node's strongly connected component."""
    starts = np.cumsum([0, *map(len, parents)])
    columns = np.array([parent for above in parents for parent in sorted(above)], int)
    links = csr_array((np.ones(len(columns)), columns, starts), (len(parents),) * 2)
    links.sum_duplicates()
    return np.asarray(connected_components(links, connection="strong")[1])


def best_acyclic_subgraph(scorer: Scorer, graph: Graph) -> Graph:
    """The DAG of least pooled loss that the search finds among a graph's edges, which may form cycles.

    The graph's nodes are the data's variables. An edge is left out only if it would close a cycle.
    """
    given = [tuple(p for p in above if p != node) for node, above in scorer.layout.families(graph)]
    parts = _strong_parts(given)
    outside = [tuple(p for p in above if parts[p] != parts[node]) for node, above in enumerate(given)]
    restarts = max(RESTARTS, RESTARTED_NODES // len(given))
    rng, starts = np.random.default_rng(0), [outside]
    for place in (rng.permutation(len(given)) for _ in range(restarts)):
        earlier = ([p for p in above if place[p] < place[node]] for node, above in enumerate(given))
        starts.append([tuple(sorted({*some, *fixed})) for some, fixed in zip(earlier, outside)])
    runs = (OrderSearch(scorer.approximate_losses, start, outside).run(given) for start in starts)
    parents = [above for _, above in reduce(partial(best_of_both, scorer.approximate_losses), runs)]
    guard = CycleGuard(parents)
    for node, above in enumerate(given):
        for parent in sorted({*above} - {*parents[node]}):
            if guard.admits(node, [parent]):
                parents[node] = tuple(sorted((*parents[node], parent)))
    return scorer.layout.graph(list(enumerate(parents)))
