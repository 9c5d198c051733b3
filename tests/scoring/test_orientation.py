import json
import random
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import ikl
from tests import worlds
from tests.benchmarks.verify import large_class
from tests.graphs import brute


def experiments(rng, truth, family):
    """Exact environments in which each target gets a new generic mechanism."""
    parents = truth.graph.parents
    changes = [[ikl.replace(t, worlds.random_linear(rng, parents[t])) for t in sorted(ts)] for ts in family]
    return ikl.Environments.from_model(truth, dict(enumerate(changes)))


def exact_cases():
    small = [(dag, n, family) for n in (2, 3, 4) for dag, family in brute.small_cases(n)]
    yield from small if brute.EXHAUSTIVE else random.Random(0).sample(small, 150)
    yield from brute.random_cases(0, 150 if brute.EXHAUSTIVE else 45)


def test_identifiable_exactly_when_every_rival_scores_above_zero():
    rng = np.random.default_rng(0)
    for dag, n, family in exact_cases():
        graph, family = brute.graph(dag, n), [[], *family]
        envs = experiments(rng, worlds.gaussian_model(rng, graph), family)
        values = brute.exact_ikls(envs, brute.markov_class(dag), n)
        zero = {other for other, value in values.items() if value < 1e-10}
        assert zero == set(brute.interventional_class(dag, family))
        assert ikl.verify(graph, family).identifiable == (zero == {dag})


def test_suggested_experiments_let_orient_find_the_truth():
    rng = np.random.default_rng(1)
    for dag, n, family in exact_cases():
        graph = brute.graph(dag, n)
        envs = experiments(rng, worlds.gaussian_model(rng, graph), family + ikl.suggest(graph, family))
        found = ikl.orient(envs, ikl.cpdag(graph))
        assert found.graph == graph and set(found.edges["status"]) <= {"fixed", "decided"}


@pytest.mark.parametrize("fit", ["pooled", "observational"])
def test_margins_and_ties_equal_scoring_every_member(fit):
    rng = np.random.default_rng(2)
    for dag, n, family in brute.random_cases(2, 16, sizes=[4, 5]):
        graph, family = brute.graph(dag, n), [[], *family]
        envs = experiments(rng, worlds.gaussian_model(rng, graph), family)
        dags = brute.markov_class(dag)
        values = ikl.compare(envs, [brute.graph(other, n) for other in dags], fit=fit).table["ikl"]
        found = ikl.orient(envs, graph, fit=fit)
        assert (found.graph, found.members, found.exhausted) == (graph, len(dags), True)
        assert found.essential == ikl.cpdag(graph, family)
        for a, b, status, margin, _ in found.edges.to_numpy():
            reversing = [values[at] for at, other in enumerate(dags) if (b, a) in other]
            assert margin == pytest.approx(min(reversing), abs=1e-8) if reversing else status == "fixed"
        as_class = ikl.score(envs, ikl.cpdag(graph), fit=fit)
        if len(dags) > 1:
            assert (as_class.members, as_class.worst) == (len(dags), pytest.approx(values.max(), abs=1e-8))


def test_lemma_18_terms_are_positive():
    rng, predicted = np.random.default_rng(3), 0
    for dag, n, family in brute.random_cases(3, 30, sizes=[4, 5]):
        graph, family = brute.graph(dag, n), [[], *family]
        envs = experiments(rng, worlds.gaussian_model(rng, graph), family)
        rival = brute.graph(brute.markov_class(dag)[-1], n)
        terms = ikl.score(envs, rival, fit="observational").terms
        for cell in ikl.flipped_terms(graph, rival, envs):
            predicted += 1
            assert terms.loc[cell] > 1e-9
    assert predicted > 20


CHAIN = ikl.GaussianModel({"a": ikl.Linear(), "b": ikl.Linear({"a": 1.0}), "c": ikl.Linear({"b": 1.0})})


def test_samples_decide_more_as_environments_are_added():
    graph, changes, statuses = ikl.Graph([("c", "b"), ("b", "a")]), {"obs": []}, []
    for name, change in [
        ("weak", ikl.shift("a", 0.0)),
        ("c", ikl.shift("c", 1.0)),
        ("a", ikl.shift("a", 1.0)),
    ]:
        changes[name] = [change]
        envs = ikl.Environments.from_model(CHAIN, changes).sample(1000)
        found = ikl.orient(envs, graph)
        graph = found.graph
        statuses.append(found.edges["status"].tolist())
    assert statuses == [["tied", "tied"], ["tied", "decided"], ["decided", "decided"]]
    assert graph == CHAIN.graph
    board = ikl.compare(envs, {"best": graph, "rival": [("b", "a"), ("b", "c")]}).table
    paired = board.loc["rival", ["diff", "diff_stderr"]].tolist()
    assert found.edges.loc[0, ["margin", "stderr"]].tolist() == pytest.approx(paired)
    assert json.loads(json.dumps(found.to_dict()))["members"] == 3 and "decide 2 of the 2 edges" in repr(
        found
    )


@pytest.mark.parametrize("rows", [None, 2000])
def test_categorical_environments_orient(rows):
    coin = ikl.Table([0, 1], [0.3, 0.7])
    truth = ikl.CategoricalModel({"a": coin, "b": ikl.Table([0, 1], [[0.9, 0.1], [0.2, 0.8]], {"a": [0, 1]})})
    envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.do("b", 0)]})
    found = ikl.orient(envs.sample(rows) if rows else envs, [("b", "a")])
    assert found.essential == truth.graph


def test_a_class_of_millions_is_exhausted():
    graph, envs = large_class(200)
    found = ikl.orient(envs, ikl.cpdag(graph))
    assert found.members > 10**6 and found.exhausted and found.graph == graph


def test_a_dense_class_is_searched_locally():
    rng, graph = np.random.default_rng(4), ikl.Graph(combinations([f"v{7 * i % 15}" for i in range(15)], 2))
    envs = experiments(rng, worlds.gaussian_model(rng, graph), [[], *([node] for node in graph.nodes)])
    found = ikl.orient(envs, ikl.cpdag(graph))
    assert not found.exhausted and found.graph == graph and "local search" in found.summary()


def test_environments_that_miss_a_variable_are_left_out():
    full = ikl.Environments.from_model(CHAIN, {"obs": [], "a": [ikl.shift("a", 2.0)]}).sample(300)
    sources = {**full.sources, "part": full["obs"][["a", "b"]]}
    found = ikl.orient(ikl.Environments(sources, {**full.targets, "part": []}), CHAIN.graph)
    pd.testing.assert_frame_equal(found.edges, ikl.orient(full, CHAIN.graph).edges)
    assert "'part'" in found.notes[-1]
    halves = {"one": full["obs"][["a", "b"]], "two": full["obs"][["b", "c"]]}
    with pytest.raises(ikl.IKLError, match="observes every variable"):
        ikl.orient(ikl.Environments(halves, {"one": [], "two": []}), CHAIN.graph)
