"""When `auto` leaves the Gaussian estimator."""

import re

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends.automatic import automatic
from ikl.backends.nonlinear import check
from ikl.backends.nonlinear.invariance import _unexplained
from ikl.backends.rows import Rows
from tests.benchmarks.nonlinear_worlds import KINDS, linear_gaussian, sample, scant, world

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def misfit(table, **settings):
    envs = ikl.Environments({"obs": pd.DataFrame(table)}, {"obs": []}, **settings)
    return check.misfit(Rows(envs, envs.categorical))


def test_linear_gaussian_data_stay():
    assert sum(check.misfit(Rows(linear_gaussian(seed), ())) is not None for seed in range(100)) <= 4


@pytest.mark.parametrize("kind", KINDS)
def test_nonlinear_worlds_leave(kind):
    assert all(check.misfit(Rows(world(kind, seed).environments(2000, seed), ())) for seed in range(10))


def test_ten_parents_and_little_overlap_leave():
    rows = Rows(world("additive", 0, nodes=30, targets=9, most=10, shift=8).environments(5000, 0), ())
    assert check.misfit(rows)


def test_the_reason_names_the_variable():
    x, noise, other = np.random.default_rng(0).normal(size=(3, 2000))
    assert "'y' depends nonlinearly" in misfit({"x": x, "y": x * x + noise, "z": other})
    assert "spread of 'y'" in misfit({"x": x, "y": np.exp(x / 2) * noise, "z": other})
    assert "'y' takes one value" in misfit({"x": x, "y": np.maximum(noise, 0)})


def test_a_significant_but_small_misfit_stays():
    x, noise = np.random.default_rng(1).normal(size=(2, 20_000))
    assert misfit({"x": x, "y": 0.06 * x * x + noise}) is None


def test_a_slight_curve_across_distant_environments_leaves():
    rng, tables = np.random.default_rng(1), {}
    for name, centre in [("obs", 0), ("far", 8)]:
        x = rng.normal(centre, size=5000)
        tables[name] = pd.DataFrame({"x": x, "y": 0.06 * x * x + rng.normal(size=5000)})
    assert check.misfit(Rows(ikl.Environments(tables, {"obs": [], "far": ["x"]}), ()))


def test_covariates_are_conditioned_on():
    rng = np.random.default_rng(2)
    batch, depth, noise = rng.integers(3, size=2000), rng.lognormal(size=2000), rng.normal(size=(2, 2000))
    x = 5 * (batch == 1) + depth + noise[0]
    table = {"x": x, "y": x - 9 * (batch == 2) + noise[1], "batch": batch, "depth": depth}
    assert misfit(table, covariates=["batch", "depth"]) is None
    assert misfit(table | {"y": np.sqrt(depth) * 4 + noise[1]}, covariates=["batch", "depth"])


def test_batch_effects_stay():
    for seed in range(20):
        rng, groups = np.random.default_rng(seed), np.arange(1200) // 100
        x = (rng.normal(size=(4, 1200)) + rng.normal(size=(4, 12))[:, groups]).cumsum(0)
        assert misfit(dict(enumerate(x)) | {"batch": groups}, groups="batch") is None


@pytest.mark.parametrize("shape", [(2, 3), (25, 200), (40, 1), (500, 300)])
def test_odd_shapes_stay(shape):
    assert misfit(np.random.default_rng(3).normal(size=shape)) is None


def test_constants_and_copies_stay():
    x, y = np.random.default_rng(4).normal(size=(2, 1000))
    assert misfit({"x": x, "y": y, "sum": x + y, "copy": x, "constant": 0.1}) is None


def test_hundreds_of_variables_are_not_scored_as_linear():
    envs = world("additive", 0, nodes=300).environments(300, 0, ikl.Environments)
    assert automatic(envs)[0] == "nonlinear"


def test_a_short_relu_chain_leaves():
    found = [check.misfit(Rows(world("relu", seed).environments(50, seed), ())) for seed in range(30)]
    assert sum(map(bool, found)) >= 27


def test_sums_of_squares_of_every_subset_match_least_squares():
    x = np.random.default_rng(5).normal(size=(4, 30)).cumsum(0)
    x[2] = x[0]
    features = np.vstack([np.ones(30), x])
    for subset, found in enumerate(_unexplained(features @ features.T)):
        design = np.vstack([np.ones(30), *(x[j] for j in range(3) if subset >> j & 1)]).T
        assert found == pytest.approx(np.sum((x[3] - design @ np.linalg.lstsq(design, x[3])[0]) ** 2))


def test_a_changed_line_is_no_curve():
    truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    sources = {"obs": truth, "e": truth.intervene(ikl.shift("X", 2.0), ikl.shift("Y", 2.0))}
    envs = ikl.Environments(sources, {"obs": [], "e": ["X"]})
    assert sum(bool(check.misfit(Rows(envs.sample(500, seed), ()))) for seed in range(20)) <= 1


def test_one_curve_among_500_variables_is_seen():
    x = np.random.default_rng(7).normal(size=(1000, 500))
    x[:, 123] += x[:, 456] ** 2 / 2
    assert re.search("'(123|456)' depends", misfit(x))


@pytest.mark.parametrize("rows", [3000, 30_000])
def test_sorted_rows_get_the_same_estimator(rows):
    x, noise = np.random.default_rng(8).normal(size=(2, rows))
    table = pd.DataFrame({"x": x, "y": (2 * (x + noise)).round() / 2})
    assert misfit(table) is misfit(table.sort_values("y")) is misfit(table.sort_values("x")) is None


def test_wide_single_environments_stay():
    assert sum(bool(check.misfit(Rows(linear_gaussian(seed, 100, 1, 500), ()))) for seed in range(20)) <= 1


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("value", [50, 1e6, 1e12])
def test_one_wild_value_does_not_refute_the_truth(column, value):
    rng, tables = np.random.default_rng(6), {}
    for name, centre in [("obs", 0), ("push", 2)]:
        x = rng.normal(centre, size=300)
        tables[name] = pd.DataFrame({"x": x, "y": x + rng.normal(size=300)})
    tables["push"].loc[3, column] = value
    score = ikl.score(ikl.Environments(tables, {"obs": [], "push": ["x"]}), [("x", "y")])
    assert "a single row" in score.method and abs(score.value) < 0.05 and score.p_value > 0.05


@pytest.mark.parametrize(("controls", "rows"), [(5, 5), (10, 10), (40, 20)])
@pytest.mark.parametrize("curved", [False, True])
def test_many_small_environments_are_checked_together(controls, rows, curved):
    rng, tables = np.random.default_rng(0), {}
    for env in range(60):
        x = rng.normal(rng.normal() * (env > 0), size=rows if env else controls)
        y = (0.3 * x * np.abs(x) if curved else x) + rng.normal(size=len(x)) / 2
        tables[f"e{env}"] = pd.DataFrame({"x": x, "y": y + 0.3 * x**2 * curved})
    envs = ikl.Environments(tables, {name: ["x"] * (name != "e0") for name in tables})
    assert ikl.score(envs, [("x", "y")]).estimator == ("nonlinear" if curved else "gaussian")


@pytest.mark.parametrize(("environments", "rows"), [(50, 10), (150, 3)])
def test_a_curve_across_small_environments_leaves(environments, rows):
    assert all(automatic(scant("relu", seed, environments, rows)[0])[0] == "nonlinear" for seed in range(5))


def test_curves_that_bend_both_ways_leave():
    x, noise = np.random.default_rng(9).normal(size=(2, 2, 500))
    tables = {e: pd.DataFrame({"x": x[e], "y": (e - 0.5) * x[e] ** 2 + noise[e]}) for e in range(2)}
    assert "nonlinearly" in check.misfit(Rows(ikl.Environments(tables, {0: [], 1: ["y"]}), ()))


def test_with_few_rows_a_line_does_not_refute_a_curved_truth():
    worlds = [sample("cosine", seed, 10, 5) for seed in range(30)]
    passed = [made for made in worlds if automatic(made[0])[0] == "gaussian"]
    assert sum(ikl.score(*made, estimator="gaussian").p_value < 0.05 for made in passed) >= 6
    scores = [ikl.score(*made) for made in passed]
    assert sum(score.p_value < 0.05 for score in scores) <= 2
    kinds = [item.kind for score in scores[:10] for item in score.findings.items]
    assert kinds.count("changed mechanism") + kinds.count("missing dependence") <= 1


def test_a_small_linear_table_keeps_its_scores_its_power_and_its_model():
    truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 3.0)]}).sample(30, 0)
    graphs = {"forth": [("X", "Y")], "back": [("Y", "X")], "none": []}
    board, linear = ikl.compare(envs, graphs), ikl.compare(envs, graphs, estimator="gaussian")
    assert board.best == "forth" and "allow for curves" in board.method
    assert board.table.ikl.equals(linear.table.ikl) and board["none"].p_value < 0.01
    assert "missing dependence" in board["none"].findings.table.kind.tolist()
    assert isinstance(ikl.markov_projection(envs, graphs["forth"]), ikl.GaussianModel)


def test_whole_numbers_without_zeros_are_pointed_to_the_counts_estimator():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(150 * rng.lognormal(0, 0.7, (600, 1)), (600, 3)), columns=list("abc"))
    for values, pointed in [(table, True), (table + 0.5, False)]:
        score = ikl.score(ikl.Environments({"control": values}, {"control": []}), [("a", "b")])
        assert ('estimator="counts"' in score.method) == pointed


def test_a_line_from_few_controls_does_not_refute_a_curved_truth():
    worlds = [scant(kind, seed, 3, 15) for kind in KINDS for seed in range(900, 908)]
    assert np.mean([ikl.score(*made, fit="observational").p_value < 0.05 for made in worlds]) <= 0.1
