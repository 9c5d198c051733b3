"""Columns whose names differ only in case are never taken for each other."""

import numpy as np
import pandas as pd
import pytest

import ikl


@pytest.fixture
def table():
    values = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 100]
    return pd.DataFrame(values, columns=["m1", "m2", "M2"]).assign(M1=["ctrl", "m1"] * 100)


@pytest.mark.parametrize("options", [{"columns": ["m1", "m2"]}, {"covariates": ["M2"]}])
def test_a_column_that_is_no_variable_is_not_its_twin(table, options):
    envs = ikl.Environments.from_frame(table, "M1", **options)
    for data in (envs, envs.split()[0]):
        for edge, name in ((("m1", "M2"), "M2"), (("M1", "m2"), "M1")):
            with pytest.raises(ikl.IKLError, match=f"Node '{name}' is"):
                ikl.score(data, [edge])
    assert ikl.score(envs, [("m1", "m2")]).graph.edges == (("m1", "m2"),)


@pytest.mark.parametrize("files", [False, True])
def test_twins_in_one_table_are_two_variables_in_all(table, files, tmp_path):
    tables = {"a": table[["m1", "M2"]], "b": table[["m1", "m2"]], "c": table[["m1", "m2", "M2"]]}
    targets = {"a": [], "b": [], "c": ["m1"]}
    for name, part in tables.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    envs = ikl.read_environments(tmp_path, targets=targets) if files else ikl.Environments(tables, targets)
    assert [set(envs.observed(name)) for name in "ab"] == [{"m1", "M2"}, {"m1", "m2"}]
