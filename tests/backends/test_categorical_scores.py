"""Scores from categorical samples, end to end and against exact values: quick versions of the study."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import ikl
from tests.benchmarks import categorical_study as study
from tests.benchmarks.categorical import world
from tests.worlds import categorical_model, edited, random_dag


def simulated(seed, nodes, environments=5):
    rng = np.random.default_rng(seed)
    graph = random_dag(rng, nodes, 1.3)
    truth = categorical_model(rng, graph, {node: list("xyz")[: rng.integers(2, 4)] for node in graph.nodes})
    return graph, world(truth, environments, rng), rng


@pytest.mark.parametrize(("nodes", "route"), [(4, "a value"), (12, "a lower bound")])
def test_intervals_cover_and_the_truth_is_not_refuted(nodes, route):
    trials = []
    for seed in range(3):
        truth, exact, rng = simulated(seed, nodes)
        graphs = (
            {"true": truth, "complete": ikl.Graph(combinations(truth.order, 2))}
            if nodes < 5
            else study.rivals(truth, rng)
        )
        graphs["edited"] = edited(rng, truth, 2)
        values, sizes = ikl.compare(exact, graphs).table["ikl"], dict(zip(exact.names, study.UNEQUAL))
        trials += [study.trial(exact.sample(sizes, repeat), graphs, values, "pooled") for repeat in range(15)]
    assert route in ikl.score(exact.sample(sizes), truth).method
    trials = pd.DataFrame(trials).astype(float)
    assert trials["false alarm"].mean() <= 0.1
    assert np.nanmean(trials.filter(like="paired")) >= 0.92


def test_dense_graphs_do_not_beat_the_truth():
    truth, exact, rng = simulated(0, 20)
    graphs = {edges: edited(rng, truth, edges, ["add"]) for edges in (0, 10, 40, 80)}
    graphs["complete"] = ikl.Graph(combinations(truth.order, 2))
    values = ikl.compare(exact.sample(500), graphs).table["ikl"]
    assert values.min() > values[0] - 0.02


def test_fewer_rows_than_variables_still_ranks():
    truth, exact, _ = simulated(1, 40, environments=11)
    board = ikl.compare(exact.sample(30), {"empty": ikl.Graph([], truth.nodes), "true": truth})
    assert board.best == "true"


def test_a_real_dependence_in_a_table_too_sparse_to_show_it_does_not_refute_the_truth():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 10, (3000, 4)), columns=list("abcd"))
    table["y"] = (table.sum(axis=1) // 2 + rng.integers(0, 3, 3000)).astype(str) + " units"
    envs = ikl.Environments({"all": table}, {"all": []})
    assert ikl.score(envs, [(parent, "y") for parent in "abcd"]).p_value > 0.05


@pytest.mark.parametrize("network", ["alarm", "hepar2"])
def test_accuracy_on_published_networks(data, network):
    ((truth, exact, rng),) = study.worlds(data, network, 1)
    graphs = {edits: edited(rng, truth, edits) for edits in range(11)}
    errors = ikl.compare(exact.sample(5000), graphs).table["ikl"] - ikl.compare(exact, graphs).table["ikl"]
    assert errors.abs().mean() < 0.03


def test_defaults_on_the_discretised_sachs_cells(data):
    frame = pd.read_csv(data / "sachs" / "sachs.interventional.txt", sep=" ")
    targets = {code: [frame.columns[code - 1]] if code else [] for code in set(frame["INT"])}
    envs = ikl.Environments.from_frame(frame, env="INT", targets=targets)
    graphs = {path.stem: ikl.read_graph(path) for path in (data / "sachs" / "graphs").glob("*.csv")}
    board = ikl.compare(envs, graphs | {"complete": ikl.Graph(combinations(envs.variables, 2))})
    assert "categorical" in board.method and list(board)[-1] == "complete"
    assert (board.table["ikl"] < board.table["empty"]).all() and (board.table["p_value"] < 0.001).all()
    assert "changed mechanism" in set(board["bnlearn"].findings.table["kind"])


def test_intervals_of_needless_parents_hold_zero_where_states_are_rare():
    rng, states = np.random.default_rng(0), list("abcd")
    skewed = [0.9, 0.08, 0.015, 0.005]
    truth = ikl.CategoricalModel({f"v{i}": ikl.Table(states, skewed) for i in range(12)})
    exact = ikl.Environments.from_model(truth, {"one": [], "two": []})
    needless = [(f"v{i - step}", f"v{i}") for i in range(2, 12) for step in (1, 2)]
    scores = [ikl.score(exact.sample(1500, seed), needless) for seed in rng.integers(2**31, size=20)]
    assert sum(score.interval[0] <= 0 <= score.interval[1] for score in scores) >= 19
    assert sum(score.p_value < 0.05 for score in scores) <= 1


def test_an_environment_that_lacks_the_rare_events_refutes_nothing():
    p_values = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        tables = {
            name: pd.DataFrame(rng.random((n, 4)) < [first, 0.01, 0.01, 0.01], columns=list("abcd"))
            for name, n, first in [("control", 30, 0.01), ("more a", 3000, 0.03)]
        }
        envs = ikl.Environments(tables, {"control": [], "more a": ["a"]})
        p_values.append(ikl.score(envs, ikl.Graph([], list("abcd"))).p_value)
    assert min(p_values) > 0.001 and np.mean(np.less(p_values, 0.05)) <= 0.15
