import numpy as np
import pytest

import ikl
from ikl.backends.base import TooLarge
from ikl.backends.categorical import elimination, exact, inference, stacking
from ikl.backends.categorical.exact import ExactCategorical
from ikl.core.environments import Environments
from tests.backends import networks as brute
from tests.worlds import categorical_model, random_dag, random_table

COIN = ikl.Table(["no", "yes"], [0.5, 0.5])


def world(seed):
    """Interventions of every kind; for some seeds also unrelated models, with fewer states."""
    rng = np.random.default_rng(seed)
    states, zeros = brute.random_states(6, rng), 0.4 * (seed % 2)
    truth = brute.random_model(states, rng, zeros)
    order, sources, targets = truth.graph.order, {"obs": truth}, {"obs": []}
    for e in range(4):
        changes = []
        for i in rng.choice(6, 1 + e % 2, replace=False):
            node, above = order[i], [p for p in order[:i] if rng.random() < 0.4]
            table = random_table(rng, node, above, states, zeros)
            changes.append(ikl.do(node, states[node][-1]) if rng.random() < 0.5 else ikl.replace(node, table))
        sources[f"e{e}"], targets[f"e{e}"] = truth.intervene(*changes), [c.node for c in changes]
    if seed % 3 == 0:
        sources["another"], targets["another"] = brute.random_model(states, rng, zeros), ["v0"]
        fewer = {node: s[:2] for node, s in states.items()}
        sources["a few"], targets["a few"] = brute.random_model(fewer, rng, zeros), []
    if seed % 4 == 0:
        targets["e0"] = []
    return Environments(sources, targets), states, rng


def mixture(joints, weights):
    return [(row, w * p) for pairs, w in zip(joints, weights) if w for row, p in pairs]


@pytest.mark.parametrize("seed", range(24))
def test_agrees_with_the_joint_table(seed, monkeypatch):
    if seed % 5 >= 3:  # the routes that only large inputs take
        monkeypatch.setattr(inference, "NARROW", 3)
        monkeypatch.setattr(elimination, "BUDGET", 6000)
        monkeypatch.setattr(exact, "CACHE", 50)
        monkeypatch.setattr(stacking, "STACK", 3)
    envs, states, rng = world(seed)
    backend = ExactCategorical(envs)
    layout, names = backend.layout, backend.layout.variables
    joints = [brute.joint(envs[name]) for name in layout.environments]
    assert backend.joint().entropies == pytest.approx([brute.entropy(j, names) for j in joints], abs=1e-9)
    other = brute.random_model(states, rng, 0.1 * (seed % 2))
    for model in (envs["obs"], other):
        mechanisms, families = model.mechanisms, layout.families(model.graph)
        expected = [
            [
                brute.cross_entropy(j, lambda row, v=v, m=mechanisms: brute.probability(m[v], row, v))
                for j in joints
            ]
            for v in names
        ]
        np.testing.assert_allclose(backend.model_cross_entropies(model), expected, 0, 1e-9)
        entropies = backend.entropies(families, np.ones_like(layout.targets))
        for i, node in enumerate(names):
            above = model.graph.parents[node]
            expected = [brute.entropy(j, [*above, node]) - brute.entropy(j, above) for j in joints]
            assert entropies[i] == pytest.approx(expected, abs=1e-9)
        for fit in ("pooled", "observational"):
            cross, weights = backend.cross_entropies(families, fit), layout.weights(fit)
            projected = backend.model_cross_entropies(backend.project(families, weights))
            for i, e in np.argwhere(~layout.targets):
                mixtures = [mixture(joints, w[i]) for w in (weights, layout.weights("pooled"))]
                fitted = brute.conditional(mixtures, names[i], model.graph.parents[names[i]])
                expected = brute.cross_entropy(joints[e], fitted)
                assert [cross[i, e], projected[i, e]] == pytest.approx([expected] * 2, abs=1e-9)


def test_a_configuration_that_only_an_experiment_reaches_costs_the_truth_nothing():
    child = ikl.Table(["no", "yes"], [[0.9, 0.1], [0.0, 1.0]], {"A": ["no", "yes"]})
    truth = ikl.CategoricalModel({"A": ikl.Table(["no", "yes"], [1, 0]), "B": child})
    envs = Environments({"obs": truth, "on": truth.intervene(ikl.do("A", "yes"))}, {"obs": [], "on": ["A"]})
    backend = ExactCategorical(envs)
    families = backend.layout.families(truth.graph)
    assert backend.losses(families, "observational").sum() == pytest.approx(backend.joint().entropies.mean())
    alone = ExactCategorical(Environments({"obs": truth}, {"obs": []}))
    assert alone.project(families, np.ones((2, 1))).mechanisms["B"] is child


def test_a_state_that_is_ruled_out_is_named():
    copy = ikl.Table(["no", "yes"], [[1, 0], [0.5, 0.5]], {"A": ["no", "yes"]})
    noisy = ikl.CategoricalModel({"A": COIN, "B": COIN})
    strict = ikl.CategoricalModel({"A": COIN, "B": copy})
    backend = ExactCategorical(Environments({"a": strict, "b": noisy}, {"a": [], "b": ["A"]}))
    families = backend.layout.families(strict.graph)
    assert np.isinf(backend.model_cross_entropies(strict)).tolist() == [[False, False], [False, True]]
    assert np.isinf(backend.cross_entropies(families, "observational")[1, 1])
    for fit in (strict, "observational"):
        assert "B = yes given A = no, which has probability 0.25" in backend.impossible(families[1], fit, 1)
    lacking = ikl.CategoricalModel({"A": ikl.Table(["no"], [1]), "B": COIN})
    assert "A = yes" in backend.impossible(backend.layout.families(lacking.graph)[0], lacking, 0)


def test_models_of_another_kind_or_with_other_state_names_are_refused():
    backend = ExactCategorical(Environments({"obs": ikl.CategoricalModel({"A": COIN})}, {"obs": []}))
    with pytest.raises(ikl.IKLError, match="categorical too"):
        backend.model_cross_entropies(ikl.GaussianModel({"A": ikl.Linear()}))
    with pytest.raises(ikl.IKLError, match="same names"):
        backend.model_cross_entropies(ikl.CategoricalModel({"A": ikl.Table([0, 1], [0.5, 0.5])}))


def test_a_long_chain_matches_its_closed_form():
    flip = 0.001
    tables = {
        i: ikl.Table([0, 1], [[1 - flip, flip], [flip, 1 - flip]], {i - 1: [0, 1]}) for i in range(1, 2000)
    }
    chain = ikl.CategoricalModel({0: ikl.Table([0, 1], [0.5, 0.5])} | tables)
    backend = ExactCategorical(Environments({"obs": chain}, {"obs": []}))
    p, at = (1 - (1 - 2 * flip) ** 1999) / 2, backend.layout.position
    expected = -p * np.log(p) - (1 - p) * np.log(1 - p)
    assert backend.losses([(at[0], (at[1999],))], "pooled") == pytest.approx([expected], abs=1e-9)


def test_past_the_budget_it_refuses():
    rng = np.random.default_rng(0)
    states = {(i, j): ["a", "b", "c", "d"] for i in range(16) for j in range(16)}
    above = {(i, j): [p for p in [(i - 1, j), (i, j - 1)] if p in states] for i, j in states}
    grid = ikl.CategoricalModel({v: random_table(rng, v, above[v], states) for v in states})
    backend = ExactCategorical(Environments({"obs": grid}, {"obs": []}))
    with pytest.raises(TooLarge, match="128 MB"):
        backend.joint()
    with pytest.raises(TooLarge):
        backend.losses([(0, tuple(range(1, 100)))], "pooled")


@pytest.mark.parametrize("seed", range(4))
def test_the_sketch_is_close_and_ignores_every_order(seed, monkeypatch):
    monkeypatch.setattr(exact, "SMALL", 0)
    envs, states, rng = world(seed)
    backend = ExactCategorical(envs)
    graphs = [ikl.Graph.from_parents(brute.random_parents(states, rng)) for _ in range(5)]
    families = [family for graph in graphs for family in backend.layout.families(graph)]
    sketch = backend.approximate_losses(families)
    assert np.abs(sketch - backend.losses(families, "pooled")).mean() < 0.01
    turned = {}
    for name, model in reversed(envs.sources.items()):
        backwards = {node: s[::-1] for node, s in model.states.items()}
        turned[name] = ikl.CategoricalModel(
            {node: table.aligned(node, backwards) for node, table in reversed(model.mechanisms.items())}
        )
    assert ExactCategorical(envs.derived(turned)).approximate_losses(families) == pytest.approx(
        sketch, abs=1e-12
    )


def test_parents_with_many_states_seem_to_tell_no_more_than_they_do():
    rng = np.random.default_rng(3)
    graph = random_dag(rng, 12, 1.0)
    truth = categorical_model(rng, graph, {node: list(range(7)) for node in graph.nodes})
    changes = {"obs": [], **{node: [ikl.do(node, 0)] for node in graph.nodes[:3]}}
    backend = ExactCategorical(ikl.Environments.from_model(truth, changes))
    for degree in (2, 3, 4, 5):
        drawn = [rng.permutation(12).tolist() for _ in range(20)]
        families = [(nodes[0], tuple(sorted(nodes[1 : degree + 1]))) for nodes in drawn]
        for quick in (backend.approximate_losses, backend.rough_losses):
            assert abs(np.mean(quick(families) - backend.losses(families, "pooled"))) < 0.03


@pytest.mark.parametrize("seed", range(20))
def test_a_product_by_matrices_is_the_plain_one(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 4, 7)
    scopes = [rng.permutation(7)[: rng.integers(1, 6)].tolist() for _ in range(2)]
    a, b = ((scope, rng.random((*sizes[scope], 1))) for scope in scopes)
    lone = set(scopes[0]) ^ set(scopes[1]) if seed % 4 else ()
    keep = [v for v in {*scopes[0], *scopes[1]} if v in lone or rng.random() < 0.5]
    plain = elimination.contract(a, b, keep)[1]
    monkeypatch.setattr(elimination, "WIDE", 0)
    np.testing.assert_allclose(elimination.contract(a, b, keep)[1], plain, strict=True)
