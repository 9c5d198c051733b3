import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends.custom import CustomModel
from tests import worlds
from tests.backends import networks as brute
from tests.backends.opaque import Opaque

LINE = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 2.0})})


def wrapped(**members):
    usual = {"log_density": LINE.log_density, "sample": LINE.sample}
    return CustomModel(SimpleNamespace(**usual | members), LINE.graph)


def documented(name):
    """A class as the manual gives it."""
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text("utf-8")
    (code,) = (block for block in re.findall(r"```py\w*\n(.*?)```", page, re.S) if f"class {name}" in block)
    exec(code, scope := {})
    return scope[name]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros(5), "one column per node, not ndarray"),
        ({"X": np.zeros(5)}, "'Y' is not in what SimpleNamespace.log_density returned"),
        ({"X": np.zeros(5), "Y": -3.0}, "one value for each of the 5 rows"),
        ({"X": np.zeros(5), "Y": np.full(5, np.nan)}, "NaN.*'Y'"),
        ({"X": np.zeros(5), "Y": list("abcde")}, "no number"),
    ],
)
def test_bad_log_densities_are_named(answer, message):
    with pytest.raises(ikl.IKLError, match=message):
        wrapped(log_density=lambda frame: answer).log_density(LINE.sample(5))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: wrapped(sample=None), r"no method sample\(n, seed\)"),
        (lambda: wrapped(sample=lambda n, seed: LINE.sample(3)).sample(5), "each of the 5 rows"),
        (lambda: wrapped(sample=lambda n, seed: LINE.sample(n) / 0).sample(5), "infinite values"),
        (lambda: wrapped(states={"X": [0, 1]}).sample(5), "Sampled value"),
        (lambda: wrapped().intervene(ikl.do("X", 1.0)), "no way to draw 'Y'"),
        (lambda: wrapped().intervene(ikl.shift("Y", 1.0)), "no way to shift 'Y'"),
        (lambda: wrapped(intervene=lambda *changes: None).intervene(ikl.do("X", 1.0)), "return a new model"),
        (
            lambda: wrapped(intervene=lambda *changes: LINE).intervene(ikl.do("X", 1.0)).sample(5),
            "did not fix",
        ),
        (lambda: ikl.kl(wrapped(log_density=lambda f: LINE.log_density(f) - np.inf), LINE), "drew itself"),
    ],
)
def test_other_faults_are_named(use, message):
    with pytest.raises(ikl.IKLError, match=message):
        use()


def test_interventions_reach_the_object_under_its_own_names():
    model = wrapped(intervene=LINE.intervene).renamed({"X": "cause", "Y": "effect"})
    after = model.intervene(ikl.do("cause", 3.0), ikl.replace("effect", ikl.Linear({}, 5.0, 0.01)))
    rows = after.sample(500)
    assert not after.graph.edges and model.graph.edges == (("cause", "effect"),)
    assert rows.mean().to_dict() == pytest.approx({"cause": 3, "effect": 5}, abs=0.02)
    assert (after.log_density(rows)["cause"] == 0).all()


def test_do_needs_no_help_at_a_leaf():
    rows = wrapped().intervene(ikl.do("Y", 1.5)).sample(1000)
    assert set(rows["Y"]) == {1.5} and rows["X"].std() == pytest.approx(1, abs=0.1)


def test_do_draws_categorical_descendants_again():
    truth, *_ = worlds.small_world("categorical", 1)
    change = ikl.do(truth.graph.order[0], "s1")
    assert truth.graph.children[change.node]
    rows = CustomModel(Opaque(truth), truth.graph).intervene(change).sample(30_000)
    exact = brute.marginal(brute.joint(truth.intervene(change)), rows.columns)
    seen = rows.astype(str).value_counts(normalize=True)
    assert max(abs(seen.get(cell, 0) - p) for cell, p in exact.items()) < 0.01


def test_numeric_states_arrive_as_numbers():
    model = wrapped(log_density=lambda frame: {"X": -frame["X"] * 2.0, "Y": frame["Y"] - 1.0})
    rows = pd.DataFrame({"x": pd.Categorical([0, 1]), "y": pd.Categorical([1, 0])}, index=[7, 7])
    assert model.log_density(rows).to_dict("list") == {"X": [0, -2], "Y": [0, -1]}


def close_to_the_line(model):
    other = LINE.intervene(ikl.replace("Y", ikl.Linear({"X": 1.5})))
    assert abs(ikl.kl(LINE, model).value) < 1e-6
    found = ikl.kl(model, other)
    assert abs(found.value - 0.125) < 4 * found.stderr < 0.01


def test_the_manuals_torch_module():
    pytest.importorskip("torch")
    close_to_the_line(documented("Flow")())


def test_the_manuals_functional_network():
    distributions = pytest.importorskip("pyro.distributions")
    from pgmpy import config
    from pgmpy.factors.hybrid import FunctionalCPD
    from pgmpy.models import FunctionalBayesianNetwork

    config.set_backend("torch")
    try:
        network = FunctionalBayesianNetwork([("X", "Y")])
        network.add_cpds(
            FunctionalCPD("X", lambda _: distributions.Normal(0.0, 1.0)),
            FunctionalCPD("Y", lambda given: distributions.Normal(2 * given["X"], 1.0), parents=["X"]),
        )
        close_to_the_line(documented("Functional")(network))
    finally:
        config.set_backend("numpy")
