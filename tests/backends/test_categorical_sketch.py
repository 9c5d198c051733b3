"""The search's plain losses, against a count by pandas."""

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends.categorical.sampled import SampledCategorical

STATES = {"a": 2, "b": 1, "c": 3, "d": 5, "e": 40, "f": 4, "g": 6}  # one constant, and one too wide for bits


def akaike(rows, node, parents):
    """The sum over rows of -log p, a nat for each parameter in use, and the charge for lone rows."""
    cell, config = (rows.groupby(["one", *by])["one"].transform("sum") for by in ([*parents, node], parents))
    lone = (cell == 1) * np.maximum(np.log1p(STATES[node] / config), 1)
    return (np.log(config / cell) + 1 / cell - 1 / config + lone).sum()


@pytest.mark.parametrize("covariates", [[], ["g"]])
def test_every_way_of_counting_gives_the_same_costs_as_pandas(covariates):
    rng, targets = np.random.default_rng(0), {"obs": [], "x": ["a"], "y": ["a", "d"]}
    frame = pd.DataFrame({name: rng.integers(states, size=1500) for name, states in STATES.items()})
    frame = frame.assign(a=frame["a"] * (frame["c"] > 0), env=np.repeat(list(targets), 500))
    envs = ikl.Environments.from_frame(frame, "env", targets, categorical=True, covariates=covariates)
    backend, names = SampledCategorical(envs), [name for name in STATES if name not in covariates]
    named = [
        (node, [other for other in rng.permutation(names)[:size] if other != node])
        for node in names
        for size in (0, 1, 1, 2, 2, 3)
    ]
    families = [backend.layout.family(*pair) for pair in named]
    per_edge = np.log(len(names) ** 2 / 0.05)
    for (node, parents), cost in zip(named, backend.search_costs(families) * 1500):
        pools = frame.assign(one=1).groupby([e if node in targets[e] else "" for e in frame["env"]])
        within = backend._quick.within_reach(backend.layout.family(node, parents))
        right = sum(akaike(rows, node, covariates + parents * within) for _, rows in pools)
        assert cost == pytest.approx(right + per_edge * len(parents))


def test_environments_count_equally_whatever_their_sizes():
    rng = np.random.default_rng(0)
    tables = {
        name: pd.DataFrame({"a": (a := rng.random(size) < 0.5), "b": a ^ (rng.random(size) < flips)})
        for name, size, flips in [("large", 20_000, 0.05), ("small", 1000, 0.35)]
    }
    backend = SampledCategorical(ikl.Environments(tables, {"large": [], "small": []}))
    assert backend.search_costs([(1, (0,))]) == pytest.approx(
        -0.2 * np.log(0.2) - 0.8 * np.log(0.8), abs=0.02
    )
