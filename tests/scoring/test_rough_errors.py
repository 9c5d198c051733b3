"""A sweep takes the errors that decide nothing from fewer rows. The whole subsample is the oracle."""

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.scoring import variance
from tests.worlds import edited, gaussian_world


@pytest.mark.parametrize("categories", [False, True])
def test_rough_errors_are_close_and_change_no_decision(categories, monkeypatch):
    rng = np.random.default_rng(1)
    truth, exact = gaussian_world(rng, 30, 6)
    frame, targets = exact.sample(1500, 0).to_frame("env"), dict(exact.targets)
    if categories:
        frame = frame.drop(columns="env").gt(0).assign(env=frame["env"])
    graphs = {
        f"g{i}": edited(rng, truth.graph, i % 40, ["add"] if i < 12 else ["add", "delete", "reverse"])
        for i in range(200)
    }

    def table():
        return ikl.compare(ikl.Environments.from_frame(frame, env="env", targets=targets), graphs).table

    rough = table()
    monkeypatch.setattr(variance, "SWEEP", np.inf)
    whole = table()
    errors = ["stderr", "diff_stderr", "explained_stderr"]
    pd.testing.assert_frame_equal(
        rough.drop(columns=errors), whole.drop(columns=errors), rtol=0.01, atol=1e-6
    )
    assert np.allclose(rough[errors].head(variance.LEADERS), whole[errors].head(variance.LEADERS), rtol=1e-3)
    near = whole["diff"] < 5 * whole["diff_stderr"]
    assert np.allclose(rough["diff_stderr"][near], whole["diff_stderr"][near], rtol=1e-3)
    off = (rough[errors] / whole[errors] - 1).abs()
    assert off.mean().min() > 0.001 and off.mean().max() < 0.1 and off.max().max() < 0.35
