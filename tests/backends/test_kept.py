"""What a backend keeps between calls changes no result."""

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends import kept
from tests.worlds import categorical_world, edited, gaussian_world


@pytest.mark.parametrize("make", [categorical_world, gaussian_world])
def test_a_comparison_is_the_same_with_nothing_kept_and_after_others(make, monkeypatch):
    rng = np.random.default_rng(0)
    truth, exact = make(rng, 8, 4)
    graphs, others = ({f"g{i}": edited(rng, truth.graph, 4) for i in range(12)} for _ in range(2))
    ikl.compare(envs := exact.sample(400, 0), others)
    after = ikl.compare(envs, graphs).table
    monkeypatch.setattr(kept, "BUDGET", 0)
    pd.testing.assert_frame_equal(ikl.compare(exact.sample(400, 0), graphs).table, after, rtol=1e-5)
