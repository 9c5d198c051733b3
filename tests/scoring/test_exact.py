import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ikl
from ikl.backends import registry
from ikl.backends.gaussian import moments, propagation
from ikl.backends.layout import Layout
from tests import oracle
from tests.graphs import brute
from tests.worlds import complete_dag, edited, gaussian_model, gaussian_world, random_dag, small_world

worlds = given(kind=st.sampled_from(["gaussian", "categorical"]), seed=st.integers(0, 10**6))
few = settings(max_examples=20)

PAIR = ikl.GaussianModel({1: ikl.Linear(), 2: ikl.Linear({1: 1.0})})
SOFT_1, SOFT_2 = ikl.replace(1, ikl.Linear({}, 1, 2)), ikl.replace(2, ikl.Linear({1: 2}, 1, 2))


def close(value, tolerance=1e-9):
    return pytest.approx(value, abs=tolerance, rel=0)


@pytest.mark.parametrize(
    ("edges", "changes", "observational", "pooled"),
    [
        ([(2, 1)], [SOFT_1], 0.148634, 0.057861),
        ([(2, 1)], [SOFT_2], 0.226366, 0.071054),
        ([(2, 1)], [SOFT_1, SOFT_2], 0, 0),
        ([], [SOFT_1], 0.596574, None),
        ([(2, 1)], [ikl.do(1, 2)], 0.548287, None),
        ([(2, 1)], [ikl.do(2, 2)], 0.576713, None),
    ],
)
def test_worked_values(edges, changes, observational, pooled):
    envs, graph = ikl.Environments.from_model(PAIR, {"obs": [], "e": changes}), ikl.Graph(edges, [1, 2])
    assert ikl.score(envs, graph, fit="observational").value == close(observational, 1e-6)
    assert pooled is None or ikl.score(envs, graph).value == close(pooled, 1e-6)


@few
@worlds
def test_graphs_and_models_match_the_oracle(kind, seed):
    _, envs, model = small_world(kind, seed)
    graph = random_dag(np.random.default_rng(seed + 1), 4, 1.2)
    for candidate, fit in [(graph, "pooled"), (graph, "observational"), (model(graph), "pooled")]:
        score = ikl.score(envs, candidate, fit=fit)
        assert score.value == close(oracle.ikl_value(envs, candidate, fit))
        assert (score.terms.sum(axis=1) + score.residual).mean() == close(score.value)
        assert score.terms.fillna(0).min().min() > -1e-9 and score.residual.min() > -1e-9
        assert {e: set(row.index[row]) for e, row in score.terms.isna().iterrows()} == {
            e: set(nodes) for e, nodes in envs.targets.items()
        }


@few
@worlds
def test_lemma_8_has_no_residual_on_the_true_graph(kind, seed):
    truth, envs, model = small_world(kind, seed)
    other = model(truth.graph)
    parts = ikl.decompose(envs, other)
    assert parts.table["residual"].abs().max() == close(0)
    assert parts.terms.loc["obs"].sum() == close(oracle.kl(truth, other))


@few
@worlds
def test_lemma_10_only_the_truth_scores_zero_without_an_observational_environment(kind, seed):
    truth, _, model = small_world(kind, seed)
    first, second, *_ = truth.graph.nodes
    soft = {node: [ikl.replace(node, model(truth.graph).mechanisms[node])] for node in (first, second)}
    envs = ikl.Environments.from_model(truth, soft)
    assert ikl.score(envs, truth).value == close(0)
    for node in truth.graph.nodes:
        wrong = truth.intervene(ikl.replace(node, model(truth.graph).mechanisms[node]))
        assert ikl.score(envs, wrong).value > 1e-9


def test_lemma_10_needs_overlap():
    envs = ikl.Environments.from_model(PAIR, {"a": [ikl.do(1, 0)], "b": [ikl.do(2, 0)]})
    steep = ikl.GaussianModel({1: ikl.Linear(), 2: ikl.Linear({1: 5.0})})
    assert (ikl.score(envs, steep).value, float(ikl.kl(PAIR, steep))) == (close(0), close(8))


@few
@worlds
def test_lemma_13_the_projection_is_the_nearest_model(kind, seed):
    truth, _, model = small_world(kind, seed)
    graph = random_dag(np.random.default_rng(seed + 1), 4, 1.0)
    nearest, other = ikl.markov_projection(truth, graph), model(graph)
    assert nearest.graph == graph
    whole = oracle.joint(truth.mechanisms)
    by_hand = oracle.joint({node: whole.conditional(node, graph.parents[node]) for node in graph.nodes})
    assert by_hand.kl(oracle.joint(nearest.mechanisms)) == close(0)
    assert float(ikl.kl(truth, nearest)) == close(whole.kl(by_hand))
    assert float(ikl.kl(truth, nearest)) <= float(ikl.kl(truth, other))


@few
@worlds
def test_lemma_14_adds_up_to_the_kl(kind, seed):
    _, envs, model = small_world(kind, seed)
    other = model(random_dag(np.random.default_rng(seed + 1), 4, 1.2))
    table = ikl.decompose(envs, other).table
    for name, source in envs.sources.items():
        fixed = kind == "gaussian" and any(m.variance == 0 for m in source.mechanisms.values())
        assert table.loc[name, "kl"] == (np.inf if fixed else close(oracle.kl(source, other)))
    assert table["ikl"].mean() == close(ikl.score(envs, other).value)


@few
@worlds
def test_theorem_16_ikl_is_the_mean_kl_to_the_intervened_models(kind, seed):
    _, envs, model = small_world(kind, seed)
    graph = random_dag(np.random.default_rng(seed + 1), 4, 1.2)
    for candidate in (graph, model(graph)):
        kls = [float(ikl.kl(envs[name], ikl.intervened_model(envs, candidate, name))) for name in envs]
        assert np.mean(kls) == close(ikl.score(envs, candidate).value)


@few
@worlds
def test_supergraphs_score_zero_and_rank_after_the_truth(kind, seed):
    truth, envs, _ = small_world(kind, seed)
    full = ikl.Graph.from_parents({n: truth.graph.order[:i] for i, n in enumerate(truth.graph.order)})
    table = ikl.compare(envs, {"a_full": full, "truth": truth.graph}).table
    assert table["ikl"].abs().max() == close(0)
    assert table["edges"].is_monotonic_increasing and table["tied"].all()


def test_a_state_that_is_ruled_out_is_infinite_and_named():
    p = ikl.CategoricalModel({"sky": ikl.Table(["clear", "hail"], [0.9, 0.1])})
    q = ikl.CategoricalModel({"sky": ikl.Table(["hail", "clear"], [0.0, 1.0])})
    for source in (p, p.sample(200)):
        result = ikl.kl(source, q)
        assert float(result) == np.inf
        assert "sky" in str(result) and "hail" in str(result)
        assert result.to_dict()["value"] == "inf"


def test_a_thousand_quiet_nodes_give_the_right_kl():
    def chain(weight):
        return ikl.GaussianModel({i: ikl.Linear({i - 1: weight} if i else {}, 0, 0.01) for i in range(1000)})

    variances = 0.01 * (1 - 0.81 ** np.arange(1, 1000)) / 0.19
    assert float(ikl.kl(chain(0.9), chain(0.8))) == close((0.1**2 * variances / 0.02).sum())


def test_dense_graphs_and_fetched_moments_match_the_oracle(monkeypatch):
    for budget in (moments.BUDGET, 0):
        monkeypatch.setattr(moments, "BUDGET", budget)
        rng = np.random.default_rng(3)
        truth, envs = gaussian_world(rng, 16, 6)
        for graph in (complete_dag(rng, truth.graph.nodes), edited(rng, truth.graph, 5)):
            for fit in ("pooled", "observational"):
                assert ikl.score(envs, graph, fit=fit).value == close(oracle.ikl_value(envs, graph, fit))


def stacked(models):
    envs = ikl.Environments(dict(enumerate(models)), dict.fromkeys(range(len(models)), ()))
    layout = Layout(envs)
    return layout.variables, propagation.propagations(layout, models)


@pytest.mark.parametrize("held", [propagation.HELD, 700, 0])
@pytest.mark.parametrize("seed", range(4))
def test_chosen_covariances_are_the_dense_ones_whatever_a_sweep_may_hold(seed, held, monkeypatch):
    monkeypatch.setattr(propagation, "HELD", held)
    rng = np.random.default_rng(seed)
    truth, envs = gaussian_world(rng, 40, 5, 1.2)
    unrelated = [gaussian_model(rng, complete_dag(rng, truth.graph.nodes))] * (seed == 3)
    models = [*envs.sources.values(), *unrelated]
    (names, parts), (a, b) = stacked(models), rng.integers(40, size=(2, 60))
    means, covariances = map(np.array, zip(*(brute.moments(model, names) for model in models)))
    np.testing.assert_allclose(np.hstack([part.means for part in parts]), means.T, atol=1e-9)
    found = np.hstack([part.covariances(a, b) for part in parts])
    np.testing.assert_allclose(found, covariances[:, a, b].T, atol=1e-9)


def test_a_long_random_walk_needs_no_dense_covariance(monkeypatch):
    monkeypatch.setattr(propagation, "DENSE", 100)
    walk = ikl.GaussianModel({i: ikl.Linear({i - 1: 1.0} if i else {}) for i in range(3000)})
    envs = ikl.Environments.from_model(walk, {"obs": [], "e": [ikl.shift(2999, 1.0)]})
    skipped = [(i - 1 if i != 2000 else 1990, i) for i in range(1, 3000)]
    table = ikl.compare(envs, {"true": walk.graph, "skipped": skipped}).table
    assert table["ikl"].tolist() == [0, close(np.log(10) / 2)]
    steep = ikl.GaussianModel({i: ikl.Linear({i - 1: 1.1} if i else {}) for i in range(101)})
    with pytest.raises(ikl.IKLError, match="the limit is 100 nodes"):
        ikl.kl(steep, steep)


def test_large_parents_that_cancel_leave_their_child_its_digits():
    mechanisms = {
        "x": ikl.Linear(variance=1e16),
        "y": ikl.Linear({"x": 1.0}),
        "z": ikl.Linear({"x": -1, "y": 1}),
    }
    assert ikl.marginal(ikl.GaussianModel(mechanisms), ["z"]).mechanisms["z"].variance == close(2)


def test_a_class_is_ranked_by_its_best_member():
    truth, envs = gaussian_world(np.random.default_rng(0), 10, 4)
    cpdag = ikl.cpdag(truth.graph)
    values = [oracle.ikl_value(envs, member) for member in ikl.members(cpdag)]
    row = ikl.compare(envs, {"class": cpdag}).table.loc["class"]
    assert (row["ikl"], row["worst"], row["members"]) == (close(min(values)), close(max(values)), len(values))
    assert len(values) > 1


def test_variances_that_dwarf_the_noise_keep_their_digits():
    def chain(nodes):
        return ikl.GaussianModel({i: ikl.Linear({i - 1: 2.0} if i else {}) for i in range(nodes)})

    envs = ikl.Environments.from_model(chain(30), {"obs": [], "e": [ikl.shift(3, 1.0)]})
    score = ikl.score(envs, chain(30).graph)
    assert (score.value, score.p_value, len(score.findings)) == (0, 1, 0)
    # Skipping node 28 leaves its noise, doubled, in node 29.
    skipped = [*((i, i + 1) for i in range(28)), (27, 29)]
    assert ikl.score(envs, skipped, fit="observational").value == close(np.log(5) / 2, 1e-6)
    far = ikl.Environments.from_model(PAIR, {"obs": [], "e": [ikl.shift(1, 1e7)]})
    assert ikl.score(far, PAIR.graph).value == 0
    with pytest.raises(ikl.IKLError, match="rounding"):
        ikl.kl(chain(60), chain(60))


def test_wide_families_lose_the_same_in_padded_batches():
    rng = np.random.default_rng(5)
    truth, envs = gaussian_world(rng, 30, 4)
    graph = complete_dag(rng, truth.graph.nodes)
    for backend in (registry.exact(envs), registry.estimator(envs.sample(200), "gaussian")):
        families = backend.layout.families(graph)
        alone = [backend.losses([family], "pooled")[0] for family in families]
        assert backend.losses(families, "pooled") == close(alone)
