import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends import dense, registry
from ikl.backends.gaussian import design, moments
from tests.benchmarks import gaussian_study as study
from tests.worlds import complete_dag, edited, gaussian_world

CHAIN = ikl.GaussianModel({"a": ikl.Linear(), "b": ikl.Linear({"a": 1.0}), "c": ikl.Linear({"b": 1.0})})
EXACT = ikl.Environments.from_model(CHAIN, {"obs": [], "do": [ikl.do("b", 2.0)], "up": [ikl.shift("a", 1.0)]})
BACK = [("c", "b"), ("b", "a")]


def changed(envs, change, **options):
    return ikl.Environments(
        {e: change(e, t.copy()) for e, t in envs.sources.items()}, envs.targets, **options
    )


def test_fifty_variables_from_200_rows():
    error, below = study.accuracy(4)
    assert error < 0.06 and below < 0.05


@pytest.mark.parametrize("fit", ["pooled", "observational"])
def test_intervals_cover(fit):
    assert study.coverage(30, fit=fit, largest=14)[["covered", "paired"]].mean().min() > 0.9


@pytest.mark.parametrize("noise", study.NOISES)
def test_the_truth_is_rarely_refuted(noise):
    assert study.false_alarms(40, noise) <= 0.15


def test_a_weak_missing_edge_is_noticed():
    assert study.power(20) >= 0.85


@pytest.mark.parametrize("fit", ["pooled", "observational"])
@pytest.mark.parametrize("candidate", [BACK, [("a", "b")], CHAIN.intervene(ikl.shift("c", 1.0))])
def test_hard_interventions_give_the_finite_value(candidate, fit):
    exact, estimate = (ikl.score(envs, candidate, fit) for envs in (EXACT, EXACT.sample(5000)))
    assert abs(estimate.value - exact.value) < 4 * estimate.stderr < 0.15
    assert (estimate.terms.sum(axis=1) + estimate.residual).mean() == pytest.approx(estimate.value)
    assert "estimated" in estimate.method and "exact" in exact.method


def test_nothing_depends_on_order_or_units():
    rng = np.random.default_rng(0)
    truth, exact = gaussian_world(rng, 8, 4)
    envs, graphs = exact.sample(300), {k: edited(rng, truth.graph, k) for k in range(4)}
    table = ikl.compare(envs, graphs).table
    backwards = ikl.Environments({e: envs[e].iloc[::-1, ::-1] for e in envs.names[::-1]}, envs.targets)
    flipped = {k: ikl.Graph(g.edges[::-1], g.nodes[::-1]) for k, g in reversed(graphs.items())}
    pd.testing.assert_frame_equal(ikl.compare(backwards, flipped).table, table, atol=1e-9)
    rescaled = changed(envs, lambda _, t: t.assign(v0=t.v0 * 1e-8, v1=t.v1 + 1e9))
    pd.testing.assert_frame_equal(ikl.compare(rescaled, graphs).table, table, atol=1e-5)


def test_a_score_is_a_comparison_with_one_candidate():
    envs = EXACT.sample(400)
    alone, among = (
        ikl.score(EXACT.sample(400), BACK),
        ikl.compare(envs, {"true": CHAIN.graph, "back": BACK})["back"],
    )
    for name in ("value", "stderr", "p_value", "gain", "empty"):
        assert getattr(alone, name) == pytest.approx(getattr(among, name))


def test_fewer_rows_than_variables_still_ranks_against_a_reference():
    rng = np.random.default_rng(1)
    truth, exact = gaussian_world(rng, 60, 8)
    graphs = {"truth": truth.graph, "near": edited(rng, truth.graph, 15), "far": edited(rng, truth.graph, 80)}
    envs = exact.sample(30)
    board = ikl.compare(envs, graphs | {"full": complete_dag(rng, truth.graph.nodes)})
    assert list(board)[:2] == ["truth", "near"] and "lower bound" in board.method
    assert np.isfinite(board.table["ikl"]).all()
    again = ikl.score(exact.sample(30), graphs["far"], reference=board.reference)
    assert again.value == pytest.approx(board["far"].value)
    assert (again.terms.sum(axis=1) + again.residual).mean() == pytest.approx(again.value)


def test_fetched_moments_give_the_same_differences(monkeypatch):
    rng = np.random.default_rng(2)
    truth, exact = gaussian_world(rng, 12, 6)
    graphs = {k: edited(rng, truth.graph, k) for k in (0, 3, 9)}
    whole = ikl.compare(exact.sample(200), graphs, reference=truth.graph)
    monkeypatch.setattr(moments, "BUDGET", 0)
    fetched = ikl.compare(exact.sample(200), graphs, reference=truth.graph)
    pd.testing.assert_frame_equal(fetched.table, whole.table, atol=1e-9)
    pd.testing.assert_frame_equal(fetched[9].terms, whole[9].terms, atol=1e-9)


@pytest.mark.parametrize("fit", ["pooled", "observational"])
@pytest.mark.parametrize("where", ["obs", "up"])
def test_a_variable_that_happens_to_be_constant_stays_finite(fit, where):
    envs = changed(EXACT.sample(200), lambda name, t: t.assign(c=0.5) if name == where else t)
    score = ikl.score(envs, CHAIN.graph, fit, "gaussian")
    assert np.isfinite([score.value, score.stderr]).all() and np.isfinite(score.residual).all()
    assert "lower bound" in score.method and f"c in {where}" in " ".join(score.data_notes)


def test_a_constant_column_adds_nothing():
    envs = EXACT.sample(200)
    padded = ikl.score(changed(envs, lambda _, t: t.assign(k=3.5)), [*BACK, ("k", "a")], estimator="gaussian")
    assert padded.value == pytest.approx(ikl.score(envs, BACK).value, abs=1e-9)
    assert "'k'" in " ".join(padded.data_notes)


@pytest.mark.parametrize("formula", ["a", "2 * a + 1", "a + c"])
def test_a_copied_column_is_named(formula):
    with pytest.raises(ikl.IKLError, match=r"'a'.*'copy'"):
        ikl.score(changed(EXACT.sample(200), lambda _, t: t.assign(copy=t.eval(formula))), BACK)


def test_repeated_rows_in_groups_add_no_evidence():
    envs = EXACT.sample(300)
    copies = changed(
        envs, lambda e, t: t.assign(cell=[f"{e}{i}" for i in range(300)]).loc[np.arange(300).repeat(5)]
    )
    for graph in (BACK, CHAIN.graph):
        plain, grouped = ikl.score(envs, graph), ikl.score(copies, graph, groups="cell")
        assert grouped.stderr == pytest.approx(plain.stderr, rel=0.15)
        assert grouped.value == pytest.approx(plain.value, abs=0.002)
    assert grouped.p_value == pytest.approx(plain.p_value, abs=0.1)


def test_intervals_respect_batch_effects():
    rng, covered = np.random.default_rng(0), []
    exact = ikl.score(EXACT, [("a", "b")]).value
    for _ in range(40):
        tables = {}
        for name, model in EXACT.sources.items():
            batch, values = np.arange(20).repeat(30), {}
            for node in model.graph.order:
                noise = np.sqrt(0.5) * (rng.normal(size=20)[batch] + rng.normal(size=600))
                values[node] = (
                    model.mechanisms[node].mean(values) + np.sqrt(model.mechanisms[node].variance) * noise
                )
            tables[name] = pd.DataFrame(values).assign(batch=[f"{name}{b}" for b in batch])
        low, high = ikl.score(
            ikl.Environments(tables, EXACT.targets, groups="batch"), [("a", "b")], estimator="gaussian"
        ).interval
        covered.append(low <= exact <= high)
    assert np.mean(covered) >= 0.85


def test_covariates_remove_a_common_cause():
    rng = np.random.default_rng(0)

    def confound(_, table):
        depth, lane = rng.normal(size=len(table)), rng.choice(["x", "y", "z"], len(table))
        push = depth + 2 * (lane == "y")
        return table.assign(a=table.a + push, c=table.c + push, depth=depth, lane=lane)

    envs = changed(EXACT.sample(2000), confound)
    given = ikl.score(envs, CHAIN.graph, covariates=["depth", "lane"])
    assert abs(given.value) < 0.01 and given.p_value > 0.01 and list(given.terms) == ["a", "b", "c"]
    assert ikl.score(changed(envs, lambda _, t: t[["a", "b", "c"]]), CHAIN.graph).value > 0.1


def test_kl_of_a_table_matches_the_closed_form():
    other = CHAIN.intervene(ikl.shift("b", 1.0))
    result = ikl.kl(CHAIN.sample(20_000), other)
    assert result.interval[0] - 0.005 < 0.5 < result.interval[1] + 0.005


def test_tables_and_models_mix():
    envs = ikl.Environments({**EXACT.sources, "obs": CHAIN.sample(5000)}, EXACT.targets)
    assert ikl.score(envs, BACK).value == pytest.approx(ikl.score(EXACT, BACK).value, abs=0.03)


def test_a_search_on_few_rows_does_not_refute_the_truth():
    noise = ikl.GaussianModel({i: ikl.Linear() for i in range(50)})
    exact = ikl.Environments.from_model(
        noise, {"obs": [], "a": [ikl.shift(0, 1.0)], "b": [ikl.shift(1, 1.0)]}
    )
    assert sum(ikl.score(exact.sample(40, seed), noise.graph).p_value < 0.05 for seed in range(20)) <= 2


def test_a_batch_can_be_both_group_and_covariate():
    envs = changed(EXACT.sample(500), lambda _, t: t.assign(lane=np.resize(list("pqrstuvwxy"), len(t))))
    assert abs(ikl.score(envs, CHAIN.graph, groups="lane", covariates=["lane"]).value) < 0.01


def test_an_outlier_outside_the_subsample_widens_the_error():
    def spoil(name, table):
        table.loc[1, "c"] += 100 * (name == "obs")
        return table

    score = ikl.score(changed(EXACT.sample(30_000), spoil), CHAIN.graph, estimator="gaussian")
    assert score.interval[0] < 0 < score.value


def test_an_undeclared_knockout_is_found():
    envs = changed(EXACT.sample(300), lambda name, t: t.assign(c=0.0) if name == "up" else t)
    assert "The mechanism of c changes in up" in str(
        ikl.score(envs, CHAIN.graph, estimator="gaussian").findings
    )


def test_a_saturated_graph_is_never_refuted():
    for seed in range(10):
        envs = ikl.Environments({"obs": CHAIN.sample(100, seed)}, {"obs": []})
        assert ikl.score(envs, [*BACK, ("c", "a")]).p_value == 1


def test_a_nearly_right_model_is_not_put_down_to_chance():
    full = CHAIN.intervene(ikl.replace("c", ikl.Linear({"a": 1.0, "b": 1.0})))
    envs = ikl.Environments.from_model(full, {"obs": [], "e": [ikl.shift("b", 1.0)]})
    assert (
        ikl.compare(envs, {"near": full.intervene(ikl.shift("c", 0.01)), "far": [("b", "c")]}).best == "near"
    )


def test_negative_zero_is_the_state_zero():
    rounded = changed(EXACT.sample(500), lambda _, t: t.round())
    assert np.signbit(rounded["obs"]["a"][rounded["obs"]["a"] == 0]).any()
    assert (
        ikl.score(rounded, BACK).value == ikl.score(changed(rounded, lambda _, t: t.astype(int)), BACK).value
    )


def test_fewer_rows_than_columns_give_the_same_covariances_associations_and_refusals(monkeypatch):
    monkeypatch.setattr(moments, "BUDGET", 0)
    monkeypatch.setattr(design, "STRIP", 500)
    monkeypatch.setattr(dense, "TILE", 16)
    envs = gaussian_world(np.random.default_rng(1), 70, 2, 1.0, kinds=["shift"])[1].sample(20)
    backend = registry.estimator(envs, "gaussian")
    names = list(backend.layout.variables)
    within = np.mean([np.cov(envs[name][names].T, bias=True) for name in envs], 0)
    np.testing.assert_allclose(backend.moments.within, within, atol=1e-9)
    plain = design.correlations(within)
    partial = design.correlations(np.linalg.inv(plain + 70 / 60 * np.eye(70)))
    apart = ~np.eye(70, dtype=bool)
    np.testing.assert_allclose(
        backend.associations()[apart], (abs(partial) + abs(plain) / 10)[apart], atol=1e-5
    )
    copied = {name: envs[name].assign(v9=2 * envs[name]["v61"]) for name in envs}
    with pytest.raises(ikl.IKLError, match="'v61', 'v9' determine one another"):
        ikl.score(ikl.Environments(copied, envs.targets), [], estimator="gaussian")
    monkeypatch.setattr(design, "MAX_WIDTH", 69)
    with pytest.raises(ikl.IKLError, match="the limit is 69"):
        ikl.score(envs.sample(10), [])
