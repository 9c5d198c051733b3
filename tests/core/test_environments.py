"""Building, sampling and splitting environments."""

import json

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends.rows import Rows

TARGETS = {"obs": [], "e": ["Y"]}
TRUTH = ikl.GaussianModel({"X": ikl.Linear({}), "Y": ikl.Linear({"X": 2.0})})
TABLE = TRUTH.sample(40, seed=0)


def test_from_model_finds_the_targets():
    changes = {"obs": [], "a": ikl.do("x", 3.0), "b": [ikl.replace("Y", ikl.Linear({}, intercept=5.0))]}
    envs = ikl.Environments.from_model(TRUTH, changes)
    assert dict(envs.targets) == {"obs": (), "a": ("X",), "b": ("Y",)}
    drawn = envs.sample(2000, seed=0)
    assert (drawn["a"].Y.mean(), drawn["b"].Y.mean()) == pytest.approx((6, 5), abs=0.1)
    with pytest.raises(ikl.IKLError, match=r"ikl\.do"):
        ikl.Environments.from_model(TRUTH, {"a": ["X"]})


def test_samples_do_not_depend_on_the_order_of_environments():
    one = ikl.Environments({"obs": TRUTH, "e": TABLE}, TARGETS).sample(10, seed=3)
    other = ikl.Environments({"e": TABLE, "obs": TRUTH}, TARGETS).sample(10, seed=3)
    for name in TARGETS:
        pd.testing.assert_frame_equal(one[name], other[name])
    assert one["e"].X.is_unique


def test_a_split_is_disjoint_and_keeps_groups_whole():
    table = TABLE.assign(mouse=np.repeat(range(10), 4))
    train, test = ikl.Environments({"obs": table, "e": table}, TARGETS, groups="mouse").split(0.3, seed=0)
    assert (len(train["e"]), len(test["e"])) == (12, 28)
    assert not set(train["e"].mouse) & set(test["e"].mouse)


def test_columns_are_matched_by_name():
    envs = ikl.Environments({"obs": TABLE, "e": TABLE.iloc[:, ::-1].rename(columns=" {}".format)}, TARGETS)
    assert (envs.variables, envs.partial) == (("X", "Y"), False)
    np.testing.assert_array_equal(*Rows(envs, ()).subsample)
    assert ikl.Environments({"obs": TABLE.to_numpy()}, {"obs": ["1"]}).targets["obs"] == (1,)


def test_states_are_matched_by_name():
    tables = {
        "obs": pd.DataFrame({"Y": pd.Categorical([2, 1, 1], categories=[9, 2, 1])}),
        "e": pd.DataFrame({"Y": ["3", "2", " 1"]}),
        "f": pd.DataFrame({"Y": [1.0, 3.0]}),
    }
    rows = Rows(ikl.Environments(tables, TARGETS | {"f": []}), ["Y"])
    assert list(map(str, rows.states[0])) == ["1", "2", "3"]
    assert [block[0].tolist() for block in rows.subsample] == [[2, 1, 0], [0, 2], [1, 0, 0]]


def test_later_edits_do_not_reach_the_environments():
    tables = {"obs": TABLE.copy(), "e": TABLE.copy()}
    envs = ikl.Environments(tables, TARGETS)
    for table in tables.values():
        table.iloc[:] = 0.0
    assert envs.to_frame().X.all()
    assert json.loads(json.dumps(envs.to_dict()))["environments"]["e"] == {"rows": 40, "targets": ["Y"]}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (TABLE[:0], "empty"),
        (TABLE[:1], "single row"),
        (TABLE.assign(X=np.r_[np.nan, TABLE.X[1:]]), "'X' has missing values"),
        (TABLE.assign(Y=np.inf), "'Y' has infinite values"),
        (TABLE[["X", "X"]], "more than one column"),
        (TABLE.assign(X=[[1]] * 40), "'X' holds lists"),
        (3, "must be a table"),
    ],
)
def test_bad_sources(source, cause):
    for sources in {"obs": TABLE, "e": source}, {"e": source, "obs": TABLE}:
        with pytest.raises(ikl.IKLError, match=cause):
            ikl.Environments(sources, TARGETS)


@pytest.mark.parametrize("stacked", [False, True])
def test_editing_an_environments_table_changes_nothing(stacked):
    envs = ikl.Environments({"obs": TABLE, "e": TABLE}, TARGETS)
    envs = ikl.Environments.from_frame(envs.to_frame(), "environment", TARGETS) if stacked else envs
    for table in (envs["obs"], envs.to_frame()):
        table["X"] *= 5
        table.iloc[0, -1] = 99.0
    pd.testing.assert_frame_equal(envs["obs"], TABLE)


def test_names_that_are_tuples():
    envs = ikl.Environments({("a", 1): TABLE, ("a", 2): TABLE[:5]}, {("a", 1): [], ("a", 2): ["Y"]})
    assert envs.to_frame().environment.tolist() == [("a", 1)] * 40 + [("a", 2)] * 5
    assert "a, 2" in str(envs)


def test_bad_arguments_of_split_and_to_frame():
    envs = ikl.Environments({"obs": TABLE, "e": TABLE}, TARGETS)
    with pytest.raises(ikl.IKLError, match="must be a number"):
        envs.split("a")
    with pytest.raises(ikl.IKLError, match="another name"):
        envs.to_frame("X")
