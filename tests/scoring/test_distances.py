import math

import gadjid
import networkx as nx
import numpy as np
import pytest

import ikl
from ikl.graphs.classes import cpdag
from ikl.scoring.distances import distances
from tests.worlds import gaussian_model, random_dag

CHAIN = ikl.Graph([("a", "b"), ("b", "c")])


def wrong_effects(rng, truth, guess):
    """SID by its definition: pairs for which adjusting for the guessed parents misses a linear effect."""
    nodes = list(truth.nodes)
    forms, _, variances = gaussian_model(rng, truth).forms(nodes)
    total = np.linalg.inv(forms.toarray())
    covariance, wrong = total * variances @ total.T, 0
    for i, cause in enumerate(nodes):
        given = [i, *map(nodes.index, guess.parents[cause])]
        found = np.linalg.solve(covariance[np.ix_(given, given)], covariance[given])[0]
        wrong += int((np.abs(found - total[:, i]) > 1e-9).sum())
    return wrong


def coded(graph, nodes):
    arcs = nx.to_numpy_array(graph.to_networkx(), nodes, dtype=np.int8)
    return arcs + arcs * arcs.T


@pytest.mark.parametrize("seed", range(20))
def test_against_the_definition_and_gadjid(seed):
    rng = np.random.default_rng(seed)
    truth, guess = random_dag(rng, 7, 1.2), random_dag(rng, 7, 1.2)
    nodes, found = sorted(truth.nodes), distances(truth, guess)
    assert found["sid"] == wrong_effects(rng, truth, guess)
    assert found["shd_cpdag"] == gadjid.shd(coded(cpdag(truth), nodes), coded(cpdag(guess), nodes))[1]
    for graph in (guess, cpdag(guess)):
        found, matrices = distances(truth, graph), (coded(truth, nodes), coded(graph, nodes))
        assert found["shd"] == gadjid.shd(*matrices)[1]
        for name in ("parent_aid", "ancestor_aid", "oset_aid"):
            assert found[name] == getattr(gadjid, name)(*matrices, edge_direction="from row to column")[1]


def undefined(truth, graph):
    return {name for name, value in distances(truth, graph).items() if math.isnan(value)}


def test_what_is_undefined():
    adjusting = {"sid", "parent_aid", "ancestor_aid", "oset_aid"}
    loop = ikl.Graph([*CHAIN.edges, ("b", "a")], cyclic=True)
    assert undefined(CHAIN, cpdag(CHAIN)) == {"sid"}
    assert undefined(CHAIN, ikl.Graph([("b", "c")], undirected=[("a", "b")])) == adjusting
    assert undefined(loop, CHAIN) == adjusting | {"shd_cpdag"}
    assert undefined(CHAIN, ikl.Graph(nodes="abc")) == {"precision"}
    assert undefined(ikl.Graph(nodes="a"), ikl.Graph(nodes="a")) == {"precision", "recall"}
    assert distances(loop, CHAIN)["shd"] == 1


def test_an_undirected_edge_is_two_arcs():
    found = distances(CHAIN, cpdag(CHAIN))
    assert (found["shd"], found["shd_cpdag"], found["precision"], found["recall"]) == (2, 0, 0.5, 1)


def test_the_nodes_must_agree():
    with pytest.raises(ikl.IKLError, match="'c'"):
        distances(CHAIN, ikl.Graph([("a", "b")]))
