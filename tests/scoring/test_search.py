"""The search over orders, against brute force and known graphs."""

from functools import partial
from itertools import combinations, permutations

import numpy as np
import pytest

import ikl
from ikl.core.graph import reachable
from ikl.graphs import acyclic
from ikl.graphs.order_search import OrderSearch
from ikl.scoring.scorer import Scorer
from ikl.scoring.settings import Settings
from ikl.scoring.structure_search import best_acyclic_subgraph, best_dag, best_of_both, search_costs
from tests.worlds import categorical_world, complete_dag, edited, gaussian_world, random_dag, small_world


def scorer_of(envs, estimator="gaussian"):
    return Scorer.choose(envs, Settings(estimator=estimator))


def cost(scorer, families):
    return search_costs(scorer, families).sum()


def from_nothing(scorer):
    return best_dag(scorer, [(node, ()) for node in range(len(scorer.layout.variables))])


def best_possible(scorer):
    """The lowest cost of any DAG, by trying every order."""
    nodes = range(len(scorer.layout.variables))

    def lowest(node, before):
        sets = (some for k in range(len(before) + 1) for some in combinations(sorted(before), k))
        return min(cost(scorer, [(node, some)]) for some in sets)

    return min(
        sum(lowest(node, order[:at]) for at, node in enumerate(order)) for order in permutations(nodes)
    )


@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_small_problems_come_close_to_the_best_of_all_graphs(kind):
    scorers = [scorer_of(small_world(kind, seed)[1].sample(1000), kind) for seed in range(6)]
    gaps = np.array([cost(scorer, from_nothing(scorer)) - best_possible(scorer) for scorer in scorers])
    assert gaps.min() > -1e-9 and (gaps < 1e-9).sum() >= 5


def test_the_search_reaches_the_true_graphs_cost_from_nothing():
    reached = 0
    for seed in range(6):
        truth, envs = gaussian_world(np.random.default_rng(seed), 25, 12)
        scorer = scorer_of(envs.sample(500))
        reached += (
            cost(scorer, from_nothing(scorer)) < cost(scorer, scorer.layout.families(truth.graph)) + 1e-9
        )
    assert reached >= 5


@pytest.mark.parametrize("seed", [6, 7, 20, 21])
def test_a_cause_that_shows_only_beside_another_is_found(seed):
    truth, envs = categorical_world(np.random.default_rng(seed), 20, 10)
    scorer = scorer_of(envs.sample(1500, seed), "categorical")
    assert cost(scorer, from_nothing(scorer)) < cost(scorer, scorer.layout.families(truth.graph)) + 1e-9


def test_the_search_crosses_equivalent_graphs_to_reach_a_better_one():
    """In the chain 0 -> 1 -> 2 -> 3 -> 4, a collider costs, and only a root at the far end saves."""

    def costs(families):
        return np.array([[1, 0, 3][len(above)] - ((node, above) == (4, ())) / 2 for node, above in families])

    search = OrderSearch(costs, [(), (0,), (1,), (2,), (3,)], patience=4)
    assert search.run([{1}, {0, 2}, {1, 3}, {2, 4}, {3}]) == list(enumerate([(1,), (2,), (3,), (4,), ()]))


@pytest.mark.parametrize("seed", range(4))
def test_a_search_ends_in_a_dag_that_costs_no_more_than_its_start(seed):
    rng = np.random.default_rng(seed)
    truth, envs = gaussian_world(rng, 14, 5)
    scorer = scorer_of(envs.sample(500))
    for start in (edited(rng, truth.graph, 15), complete_dag(rng, truth.graph.nodes)):
        found = best_dag(scorer, scorer.layout.families(start))
        assert scorer.layout.graph(found).is_dag
        assert cost(scorer, found) < cost(scorer, scorer.layout.families(start))


@pytest.mark.parametrize("room", [acyclic.ROOM, 0.02])
def test_the_guard_refuses_just_the_parents_that_close_a_cycle(room, monkeypatch):
    monkeypatch.setattr(acyclic, "ROOM", room)
    rng, parents = np.random.default_rng(0), [()] * 40
    guard, refused = acyclic.CycleGuard(parents), 0
    for node in rng.integers(40, size=2000).tolist():
        offered = tuple(set(rng.integers(40, size=rng.integers(4)).tolist()))
        closes = node in reachable(parents, offered)
        assert guard.admits(node, offered) != closes
        parents[node], refused = parents[node] if closes else offered, refused + closes
    assert 100 < refused < 1000


def test_a_move_frees_a_collider_with_one_edge_backwards():
    truth = ikl.GaussianModel({"a": ikl.Linear(), "b": ikl.Linear(), "c": ikl.Linear({"a": 1.0, "b": 1.0})})
    scorer = scorer_of(ikl.Environments.from_model(truth, {"obs": []}).sample(2000))
    search = OrderSearch(partial(search_costs, scorer), [(), (0, 2), (0,)])
    assert search.run([{1, 2}, {0, 2}, {0, 1}]) == [(0, ()), (1, ()), (2, (0, 1))]


def test_the_best_of_two_dags_is_a_dag_that_costs_no_more_than_either():
    rng = np.random.default_rng(0)
    truth, envs = gaussian_world(rng, 12, 4)
    scorer, wins = scorer_of(envs), 0
    for _ in range(30):
        pair = [scorer.layout.families(edited(rng, truth.graph, 6)) for _ in range(2)]
        both = best_of_both(partial(search_costs, scorer), *pair)
        saving = min(cost(scorer, graph) for graph in pair) - cost(scorer, both)
        assert scorer.layout.graph(both).is_dag and saving > -1e-9
        wins += saving > 0.01
    assert wins > 15


def test_the_best_acyclic_subgraph_is_the_best_of_all_orders():
    gaps = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        truth, envs = gaussian_world(rng, 5, 3)
        edges = {*edited(rng, truth.graph, 3).edges, *random_dag(rng, 5).edges}
        scorer = scorer_of(envs.sample(1000) if seed % 2 else envs)
        found = best_acyclic_subgraph(scorer, ikl.Graph(sorted(edges), truth.graph.nodes, cyclic=True))
        assert found.is_dag and set(found.edges) <= edges
        assert all(b in found.ancestors([a]) for a, b in edges - set(found.edges))
        forward = (
            ikl.Graph([(a, b) for a, b in edges if order.index(a) < order.index(b)], order)
            for order in permutations(found.nodes)
        )
        best = min(scorer.losses(scorer.layout.families(graph)).sum() for graph in forward)
        gaps.append(scorer.losses(scorer.layout.families(found)).sum() - best)
    assert (np.array(gaps) < 2e-3).sum() >= 9


def test_a_batch_of_mixed_sizes_has_the_losses_of_its_families_alone():
    rng = np.random.default_rng(0)
    backend = scorer_of(gaussian_world(rng, 12, 6)[1].sample(60)).backend
    families = [(11, tuple(sorted(rng.permutation(11)[: size % 11].tolist()))) for size in range(33)]
    families += [(node, tuple(range(node))) for node in range(11)]
    alone = [backend.losses([family], "pooled")[0] for family in families]
    assert backend.losses(families, "pooled") == pytest.approx(alone, abs=1e-10)
