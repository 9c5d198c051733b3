import json

import numpy as np
import pandas as pd
import pytest

import ikl
from tests.backends import networks as brute

RAIN = ikl.Table(["no", "yes"], [0.7, 0.3])
LAWN = ikl.Table(["dry", "wet"], [[0.0, 1.0], [0.9, 0.1]], {"rain": ["yes", "no"]})
MODEL = ikl.CategoricalModel({"lawn": LAWN, "rain": RAIN})


def test_states_are_matched_by_name():
    assert MODEL.mechanisms["lawn"].probabilities.tolist() == [[0.9, 0.1], [0.0, 1.0]]
    rows = pd.DataFrame({"Rain": ["NO", "yes", "yes", "hail"], "lawn": ["wet", "wet", "dry", "wet"]})
    assert np.exp(MODEL.log_density(rows)).to_dict("list") == {
        "lawn": pytest.approx([0.1, 1, 0, 0]),
        "rain": pytest.approx([0.7, 0.3, 0.3, 0]),
    }


def test_rounded_rows_are_normalised():
    assert ikl.Table([1, 2, 3], [0.33] * 3).probabilities == pytest.approx([1 / 3] * 3, abs=1e-15)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ikl.Table(["a", "b"], [[0.5, 0.5], [0.5, 0.4]], {"p": [0, 1]}), "p = 1 sum to 0.9"),
        (lambda: ikl.Table(["a", "b"], [1.5, -0.5]), "from 0 to 1"),
        (lambda: ikl.Table(["a", "b"], [np.nan, 0.5]), "from 0 to 1"),
        (lambda: ikl.Table(["a", "b"], [[0.5, 0.5]]), "shape"),
        (lambda: ikl.Table(["a", "a"], [0.5, 0.5]), "distinct"),
        (lambda: ikl.Table("ab", [0.5, 0.5]), "list of names"),
        (lambda: ikl.Table(["a"], [[1]], ["p"]), "map each parent"),
        (lambda: ikl.CategoricalModel({"lawn": LAWN}), "Parent 'rain'"),
        (lambda: ikl.CategoricalModel({"lawn": LAWN, "rain": ikl.Table([0, 1], [1, 0])}), "same states"),
        (lambda: ikl.CategoricalModel({"a": ikl.Table([0], [[1]], {"a": [0]})}), "cycle"),
        (lambda: MODEL.intervene(ikl.shift("rain", 1)), "cannot be shifted"),
        (lambda: MODEL.intervene(ikl.do("rain", "hail")), "State 'hail'"),
        (lambda: MODEL.intervene(ikl.replace("rain", ikl.Linear())), r"ikl\.Table"),
        (lambda: MODEL.renamed({"rain": "lawn"}), "one name"),
        (lambda: MODEL.log_density(pd.DataFrame({"rain": [0, 1], "lawn": ["dry"] * 2})), "same names"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ikl.IKLError, match=message):
        make()


def test_an_intervention_shares_the_other_tables():
    after = MODEL.intervene(ikl.do("lawn", "wet"))
    assert after.mechanisms["rain"] is RAIN and not after.graph.edges and MODEL.graph.edges


@pytest.mark.parametrize("seed", range(3))
def test_samples_follow_the_joint_table_in_any_order(seed):
    rng = np.random.default_rng(seed)
    model = brute.random_model(brute.random_states(4, rng), rng, zeros=0.3)
    rows, exact = model.sample(40_000, seed), brute.marginal(brute.joint(model), model.graph.nodes)
    seen = rows.astype(str).value_counts(normalize=True).to_dict()
    assert seen.keys() <= exact.keys()
    assert max(abs(seen.get(cell, 0) - p) for cell, p in exact.items()) < 0.01
    densities = np.exp(model.log_density(rows.head(20)).sum(axis=1))
    assert densities.tolist() == pytest.approx([exact[tuple(row)] for row in rows.head(20).to_numpy()])
    backwards = {node: s[::-1] for node, s in model.states.items()}
    turned = ikl.CategoricalModel({v: t.aligned(v, backwards) for v, t in reversed(model.mechanisms.items())})
    assert turned.sample(40_000, seed)[rows.columns].astype(str).equals(rows.astype(str))


def test_a_node_with_hundreds_of_states_samples_them_all():
    for size in (128, 129, 300):
        model = ikl.CategoricalModel({"x": ikl.Table(range(size), np.full(size, 1 / size))})
        assert set(model.sample(10_000)["x"]) == set(range(size))


def test_exports():
    stored = json.loads(json.dumps(MODEL.renamed({"rain": "storm"}).to_dict()))["mechanisms"]
    assert ikl.CategoricalModel({v: ikl.Table(**t) for v, t in stored.items()}).graph.edges == (
        ("storm", "lawn"),
    )
    rng = np.random.default_rng(1)
    model = brute.random_model(brute.random_states(4, rng), rng)
    network = model.to_pgmpy()
    assert network.check_model()
    for row, p in brute.joint(model):
        values = [cpd.get_value(**{v: row[v] for v in cpd.variables}) for cpd in network.cpds]
        assert np.prod(values) == pytest.approx(p)
