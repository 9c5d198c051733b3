"""Tests keep their level where one part of the data is small: an environment's rows, or its groups."""

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends.registry import estimator
from tests.worlds import gaussian_world

CHAIN, TARGETS = [("A", "B"), ("B", "C")], {"rest": [], "a": ["A"], "b": ["B"]}


def rare_events(rng, name, rows, base=0.11, extra=0.0):
    a = rng.random(rows) < base + 0.2 * (name == "a")
    b = rng.random(rows) < 0.05 + 0.4 * a + 0.2 * (name == "b")
    return pd.DataFrame({"A": a, "B": b, "C": rng.random(rows) < 0.02 + 0.5 * b + extra})


def mice(rng, kind, name, change):
    """Only A differs between mice, and a `change` moves C."""
    mouse = rng.integers(0, 10, 500)
    if kind == "categorical":
        table = rare_events(rng, name, 500, rng.beta(1, 8, 10)[mouse], 0.25 * change)
    else:
        a = rng.normal(size=500) + rng.normal(name == "a", 0.35, 10)[mouse]
        b = a + rng.normal(name == "b", size=500)
        table = pd.DataFrame({"A": a, "B": b, "C": b + rng.normal(0.6 * change, size=500)})
    return table.assign(mouse=[f"{name}{number}" for number in mouse])


@pytest.mark.parametrize("sizes", [(20, 1000, 1000), (1000, 40, 1000)])
def test_rare_events_in_a_small_environment_do_not_refute_the_truth(sizes):
    rng, p = np.random.default_rng(0), []
    for _ in range(80):
        tables = {name: rare_events(rng, name, rows) for name, rows in zip(TARGETS, sizes)}
        p.append(ikl.score(ikl.Environments(tables, TARGETS), CHAIN).p_value)
    assert np.mean(np.array(p) < 0.05) <= 0.1


@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_groups_that_move_one_mechanism_are_no_change(kind):
    rng, p = np.random.default_rng(0), []
    for _ in range(100):
        tables = {name: mice(rng, kind, name, name == "a") for name in TARGETS}
        backend = estimator(ikl.Environments(tables, TARGETS, groups="mouse"), kind, 0)
        p.append(backend.changes(backend.layout.families(ikl.Graph(CHAIN))))
    (_, unchanged, _), _, (changed, _, _) = np.mean(np.array(p) < 0.05, 0)
    assert unchanged <= 0.1 and changed >= 0.95


def test_two_batches_that_change_nothing_hide_no_target():
    truth, exact = gaussian_world(rng := np.random.default_rng(0), 12, 4)
    sample = exact.sample(600, 0)
    tables = {e: sample[e].assign(batch=[f"{e}{k}" for k in rng.integers(0, 2, 600)]) for e in sample.names}
    unknown = {e: ikl.unknown() if hit else [] for e, hit in exact.targets.items()}
    score = ikl.score(ikl.Environments(tables, unknown, groups="batch"), truth.graph)
    assert {e: set(hit) for e, hit in score.targets.items()} == {e: set(t) for e, t in exact.targets.items()}
