import math
import random
from itertools import combinations, islice

import numpy as np
import pytest

from ikl.core.errors import IKLError, UnscorableGraph
from ikl.core.graph import Graph
from ikl.graphs.classes import count_members, cpdag, extension, members
from ikl.graphs.members import Search, extremes
from tests.graphs import brute


def edge_sets(graphs):
    return sorted(sorted(getattr(g, "edges", g)) for g in graphs)


def random_pdag(rng):
    """Either a class with some known edges, or any mix of arrows and lines."""
    n = rng.randint(4, 6)
    dag = brute.random_dag(rng, n)
    keep = set(cpdag(brute.graph(dag, n)).edges) if rng.random() < 0.6 else set()
    share = rng.choice([0, 0.15, 0.3])
    keep |= {edge for edge in sorted(dag) if rng.random() < share}
    return Graph(keep, range(n), dag - keep), brute.extensions(keep, dag - keep)


def random_costs(seed, infinite=0.0):
    def costs(families):
        costs.batches.append(families)
        return np.array([cost(*family) for family in families])

    def cost(node, parents):
        rng = random.Random(f"{seed} {node} {sorted(parents)}")
        return math.inf if rng.random() < infinite else rng.random()

    costs.batches = []
    costs.total = lambda edges, nodes: sum(cost(v, brute.parents(edges, v)) for v in nodes)
    return costs


def test_classes_equal_brute_force():
    rng = random.Random(0)
    cases = [(dag, 4) for dag in brute.all_dags(4)] + [(brute.random_dag(rng, n), n) for n in [5, 6] * 60]
    for dag, n in cases:
        for family in [[], brute.random_targets(rng, n)]:
            graph, expected = brute.graph(dag, n), brute.interventional_class(dag, family)
            assert cpdag(graph, family) == brute.essential(expected, n)
            assert count_members(graph, family) == len(expected)
            assert edge_sets(members(graph, family)) == edge_sets(expected)


def test_partly_directed_graphs_equal_brute_force():
    rng, refused = random.Random(1), 0
    for _ in range(400):
        graph, expected = random_pdag(rng)
        if not expected:
            refused += 1
            with pytest.raises(UnscorableGraph, match="cycle or a new v-structure"):
                count_members(graph)
        elif graph.undirected:
            assert frozenset(extension(graph).edges) in expected
            assert count_members(graph) == len(expected)
            assert edge_sets(members(graph)) == edge_sets(expected)
    assert refused > 10


def test_large_classes_are_counted_without_listing():
    pairs = list(combinations(range(60), 2))
    assert count_members(Graph(pairs)) == math.factorial(60)
    assert count_members(Graph(undirected=pairs[1:])) == 2 * math.factorial(59) - math.factorial(58)
    assert count_members(Graph(pairs[:2], undirected=pairs[2:])) == math.factorial(60) // 3
    assert count_members(Graph([(i, i + 1) for i in range(3000)])) == 3001
    assert len(set(islice(members(Graph(pairs)), 5))) == 5


def test_targets_cannot_direct_an_undirected_edge():
    graph = Graph(undirected=[("a", "b")], nodes="c")
    assert cpdag(graph, [["c"]]) == graph
    with pytest.raises(IKLError, match="depends on their data"):
        cpdag(graph, [["a"]])


def test_extremes_and_rivals_equal_brute_force():
    rng = random.Random(2)
    for seed in range(150):
        graph, dags = random_pdag(rng)
        if not dags:
            continue
        costs = random_costs(seed, infinite=0.1 * (seed % 3 == 0))
        totals = {dag: costs.total(dag, graph.nodes) for dag in dags}
        found = extremes(graph, costs)
        assert (found.size, found.exhausted) == (len(dags), True)
        assert len(costs.batches) <= 1
        assert totals[frozenset(found.best.edges)] == pytest.approx(min(totals.values()))
        assert totals[frozenset(found.worst.edges)] == pytest.approx(max(totals.values()))
        search = Search(graph, costs)
        best, rivals = search.optimum(), dict(search.rivals())
        assert set(rivals) == set(best.edges) - frozenset.intersection(*dags)
        for edge, changed in rivals.items():
            rival = frozenset(Graph.from_parents({**best.parents, **changed}).edges)
            assert edge not in rival
            assert totals[rival] == pytest.approx(min(t for dag, t in totals.items() if edge not in dag))


@pytest.mark.parametrize("known", [0, 3])
def test_local_search_keeps_to_its_budget_and_finds_a_planted_order(known):
    order = random.Random(3).sample(range(16), 16)
    pairs, asked = list(combinations(order, 2)), []

    def costs(families):
        asked.extend(families)
        return np.array([sum(order.index(p) > order.index(v) for p in above) for v, above in families], float)

    found = extremes(Graph(pairs[:known], undirected=pairs[known:]), costs, budget=2000)
    assert not found.exhausted
    assert len(set(asked)) == len(asked) <= 2000
    assert found.best == Graph(pairs)
    assert set(found.worst.edges) >= set(pairs[:known])
    assert len(set(found.worst.edges) & set(pairs)) < 30


def test_ties_do_not_depend_on_the_order_given():
    lines = [("a", "b"), ("b", "c"), ("c", "a"), ("c", "d")]
    graphs = [Graph(undirected=lines), Graph(undirected=[line[::-1] for line in reversed(lines)])]
    assert len({extremes(graph, lambda families: np.zeros(len(families))) for graph in graphs}) == 1
