"""Reachability, against networkx."""

import networkx as nx
import numpy as np
import pytest

from ikl.core.errors import IKLError
from ikl.core.graph import Graph, reachable, rewired
from ikl.graphs.masks import MaskedDag, as_mask, elements
from tests.worlds import random_dag


@pytest.mark.parametrize("seed", range(10))
def test_ancestors_and_descendants_agree_with_networkx(seed):
    peer = nx.gnp_random_graph(15, 0.1, seed, directed=True)  # most have cycles
    graph = Graph(peer.edges, peer.nodes, cyclic=True)
    for start in [set(), {0}, {3, 7, 11}]:
        below = start.union(*(nx.descendants(peer, node) for node in start))
        assert graph.ancestors(start) == start.union(*(nx.ancestors(peer, node) for node in start))
        assert graph.descendants(start) == below
        assert reachable([list(peer[node]) for node in range(15)], iter(start)) == below


def test_a_long_chain_is_walked_without_recursion():
    assert len(Graph((i, i + 1) for i in range(5000)).ancestors([5000])) == 5001


@pytest.mark.parametrize("seed", range(10))
def test_masks_agree_with_the_graph(seed):
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, 70).renamed({f"v{i}": i for i in range(70)})
    dag = MaskedDag([graph.parents[v] for v in range(70)])
    for v in range(70):
        assert elements(dag.ancestors[v]) == sorted(graph.ancestors([v]))
        given = {*graph.parents[v][seed % 2 :], *rng.integers(70, size=2).tolist()} - {v}
        screened = given >= set(graph.parents[v]) and not given & graph.descendants([v])
        assert dag.screens(v, as_mask(given)) == screened


def test_a_rewired_dag_has_a_causal_order_or_is_refused():
    chain = Graph([("a", "b"), ("b", "c")])
    for changed in ({"b": ("a",)}, {"b": ()}, {"a": ("c",), "c": ()}):
        graph = rewired(chain, changed)
        assert graph == Graph.from_parents(dict(chain.parents) | changed)
        assert all(graph.order.index(a) < graph.order.index(b) for a, b in graph.edges)
    with pytest.raises(IKLError, match="cycle"):
        rewired(chain, {"a": ("c",)})
