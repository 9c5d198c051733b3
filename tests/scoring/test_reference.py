"""Lower bounds are tight, and do not depend on a candidate's company."""

import numpy as np
import pandas as pd
import pytest

import ikl
from tests.worlds import bent, categorical_model, complete_dag, gaussian_world, random_dag, weak_edge_world


def test_weak_edges_count_through_a_monotone_map_and_in_any_company():
    chain, truth, exact = weak_edge_world(np.random.default_rng(0), 12, 0.08, 4)
    envs = bent(exact.sample(1500), np.exp)
    alone, beside = ikl.score(envs, chain), ikl.compare(envs, {"chain": chain, "all": truth.graph})
    assert alone.lower_bound and alone.value == pytest.approx(ikl.score(exact, chain).value, rel=0.1)
    assert beside["chain"].value == pytest.approx(alone.value, abs=1e-9)


def test_weak_edges_count_with_fewer_rows_than_variables():
    ratios = []
    for seed in range(4):
        chain, _, exact = weak_edge_world(np.random.default_rng(seed), 60, 0.04, 15)
        found, right = (
            ikl.score(exact.sample(50, seed), chain, estimator="gaussian"),
            ikl.score(exact, chain).value,
        )
        assert found.lower_bound and abs(found.value - right) < 3 * found.stderr
        ratios.append(found.value / right)
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_the_linear_term_recovers_what_a_given_reference_leaves_out():
    truth, exact = gaussian_world(np.random.default_rng(1), 8, 0)
    empty = ikl.Graph([], truth.graph.nodes)
    found = ikl.score(exact.sample(4000), empty, reference=empty)
    assert found.value == pytest.approx(ikl.score(exact, empty).value, rel=0.05) and found.p_value < 1e-6


@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_a_true_graph_that_is_its_own_reference_is_tested_and_rarely_refuted(kind):
    scores = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        truth, envs = gaussian_world(rng, 20, 4)
        if kind == "categorical":
            graph = random_dag(rng, 20, 1.0)
            truth = categorical_model(rng, graph, dict.fromkeys(graph.nodes, "abc"))
            envs = ikl.Environments.from_model(truth, {"obs": [], "do": [ikl.do("v3", "a")]})
        scores.append(ikl.score(envs.sample(200, seed), truth.graph, estimator=kind, reference=truth.graph))
    assert all(score.value != 0 and score.stderr > 0 for score in scores)
    assert sum(score.p_value < 0.05 for score in scores) <= 2
    assert np.mean([abs(score.value) for score in scores]) < 0.01


def test_rows_of_one_group_do_not_predict_each_other():
    rng, names = np.random.default_rng(0), list("abcdefghij")
    mouse = np.repeat(np.arange(20), 50)
    frame = pd.DataFrame(rng.normal(size=(20, 10))[mouse] + rng.normal(size=(1000, 10)), columns=names)
    envs, empty = ikl.Environments({"obs": frame.assign(mouse=mouse)}, {"obs": []}), ikl.Graph([], names)
    assert ikl.score(envs, empty, estimator="gaussian", reference=empty).value > 0.1
    assert ikl.score(envs, empty, estimator="gaussian", reference=empty, groups="mouse").p_value > 0.05


def test_a_candidate_that_the_search_cannot_reach_does_not_score_below_zero():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(3000, 16))
    bits[:, 3] = (bits[:, :3].sum(1) + (rng.random(3000) < 0.1)) % 2  # no single parent tells anything
    envs = ikl.Environments({"obs": pd.DataFrame(bits).add_prefix("v")}, {"obs": []}, categorical=True)
    board = ikl.compare(envs, {"true": [(f"v{i}", "v3") for i in range(3)], "less": [("v0", "v3")]})
    assert abs(board["true"].value) < 0.01 and board["less"].value == pytest.approx(0.368, abs=0.04)


def test_the_reference_makes_two_calls_comparable():
    chain, truth, exact = weak_edge_world(np.random.default_rng(0), 30, 0.05, 5)
    graphs = {"chain": chain, "other": complete_dag(np.random.default_rng(1), truth.graph.nodes)}
    board = ikl.compare(exact.sample(35), graphs, estimator="gaussian")
    again = ikl.score(exact.sample(35), chain, estimator="gaussian", reference=board.reference)
    assert board.lower_bound and again.value == pytest.approx(board["chain"].value, abs=1e-9)


def test_on_dixit_a_learned_graph_is_refuted_whatever_its_company(data):
    cells = pytest.importorskip("anndata").read_h5ad(data / "single_cell/dixit_24genes.h5ad")
    folder, envs = data / "single_cell/dixit_graphs", ikl.Environments.from_frame(cells, "perturbation")
    graph = ikl.read_graph(folder / "gies.txt", rows="cause", names=folder / "gene-names.csv")
    alone = ikl.score(envs, graph)
    board = ikl.compare(envs, {"gies": graph, "all": complete_dag(np.random.default_rng(0), envs.variables)})
    assert alone.p_value < 0.001 and board["gies"].value == pytest.approx(alone.value, abs=0.002)
    assert board["all"].interval[1] > 0


def test_rare_states_do_not_count_against_the_true_graph():
    # Each of eight faults follows its own cause once in 250 rows, so most environments lack some of them.
    rng, tables = np.random.default_rng(0), {}
    for env in range(10):
        causes = rng.random((8, 400)) < np.repeat([0.5, 0.02], 4)[:, None]
        faults = causes & (rng.random((8, 400)) < np.repeat([0.008, 0.4], 4)[:, None])
        tables[f"e{env}"] = pd.DataFrame(np.vstack([causes, faults]).T).add_prefix("x")
    envs = ikl.Environments(tables, targets=dict.fromkeys(tables, ()))
    score = ikl.score(envs, [(f"x{i}", f"x{i + 8}") for i in range(8)])
    assert "lower bound" in score.method
    assert abs(score.value) < 0.005 and score.stderr < 0.005
