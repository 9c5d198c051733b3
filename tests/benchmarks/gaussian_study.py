"""Accuracy, coverage, false alarms and power of the Gaussian estimator.

python -m tests.benchmarks.gaussian_study [REPEATS] [PART...]
"""

import sys

import numpy as np
import pandas as pd

import ikl
from tests.worlds import complete_dag, edited, gaussian_world

NOISES = {
    "gaussian": lambda rng, n: rng.standard_normal(n),
    "t(5)": lambda rng, n: rng.standard_t(5, n) * np.sqrt(3 / 5),
    "uniform": lambda rng, n: rng.uniform(-1, 1, n) * np.sqrt(3),
    "exponential": lambda rng, n: rng.exponential(1, n) - 1,
}


def draw(rng, envs, sizes, noise="gaussian"):
    """Rows from linear models, with any noise of the right variance."""
    tables = {}
    for (name, model), n in zip(envs.sources.items(), sizes):
        values = {}
        for node in model.graph.order:
            mechanism = model.mechanisms[node]
            values[node] = mechanism.mean(values) + np.sqrt(mechanism.variance) * NOISES[noise](rng, n)
        tables[name] = pd.DataFrame(values)
    return ikl.Environments(tables, envs.targets)


def with_extra_edges(rng, graph, extra):
    order = graph.order
    absent = [(a, b) for i, b in enumerate(order) for a in order[:i] if a not in graph.parents[b]]
    return ikl.Graph([*graph.edges, *(absent[i] for i in rng.permutation(len(absent))[:extra])], graph.nodes)


def coverage(repeats, seed=0, fit="pooled", largest=50):
    """The share of intervals that hold the exact value. Every ten repeats get a new world."""
    rng, rows = np.random.default_rng(seed), []
    for repeat in range(repeats):
        if repeat % 10 == 0:
            truth, envs = gaussian_world(rng, rng.integers(10, largest + 1), rng.integers(3, 11))
            candidates = {
                "truth": truth.graph,
                "supergraph": with_extra_edges(rng, truth.graph, 3),
                "model": truth,
            }
            candidates |= {f"{k} edits": edited(rng, truth.graph, k) for k in (1, 8)}
            exact = ikl.compare(envs, candidates, fit).table["ikl"]
        data = draw(rng, envs, rng.integers(100, 1001, len(envs)))
        table = ikl.compare(data, candidates, fit, "gaussian").table
        table["covered"] = (table["low"] <= exact[table.index]) & (exact[table.index] <= table["high"])
        off = (table["diff"] - (exact - exact[table.index[0]])).abs()[table.index]
        table["paired"] = (
            (off <= 1.96 * table["diff_stderr"] + 1e-9).astype(float).where(table["diff_stderr"] > 0)
        )
        table["p < 0.05"] = table["p_value"] < 0.05
        rows.append(table[["covered", "paired", "p < 0.05"]])
    return pd.concat(rows).groupby("name").mean()


def false_alarms(repeats, noise, seed=0, estimator="gaussian", fit="pooled"):
    """How often the true graph gets p < 0.05, with 300 rows per environment."""
    rng, alarms = np.random.default_rng(seed), []
    for repeat in range(repeats):
        if repeat % 10 == 0:
            truth, envs = gaussian_world(rng, rng.integers(5, 21), rng.integers(2, 9))
        alarms.append(
            ikl.score(draw(rng, envs, [300] * len(envs), noise), truth.graph, fit, estimator).p_value < 0.05
        )
    return np.mean(alarms)


def power(repeats, seed=0):
    """How often a graph is refuted when it lacks one edge that is worth four null standard deviations."""
    rng, found = np.random.default_rng(seed), []
    for repeat in range(repeats):
        if repeat % 50 == 0:
            truth, envs = gaussian_world(rng, rng.integers(10, 21), 5, kinds=("shift",))
            sizes = [300] * len(envs)
            null = [
                ikl.score(draw(rng, envs, sizes), truth.graph, estimator="gaussian").stderr for _ in range(5)
            ]
            envs = _with_weak_edge(truth, envs, 4 * min(null))
        found.append(ikl.score(draw(rng, envs, sizes), truth.graph, estimator="gaussian").p_value < 0.05)
    return np.mean(found)


def _with_weak_edge(truth, envs, worth):
    from scipy.optimize import brentq

    order = truth.graph.order
    parent, node = next(
        (a, b) for b in order[::-1] for a in order[: order.index(b)] if a not in truth.graph.parents[b]
    )

    def world(weight):
        def add(model):
            old = model.mechanisms[node]
            return model.intervene(
                ikl.replace(node, ikl.Linear({**old.weights, parent: weight}, old.intercept, old.variance))
            )

        return ikl.Environments({name: add(model) for name, model in envs.sources.items()}, envs.targets)

    return world(brentq(lambda weight: ikl.score(world(weight), truth.graph).value - worth, 0, 5, xtol=1e-4))


def accuracy(repeats, seed=0, rows=200):
    """On 50 variables in 11 environments: the mean absolute error, and how far below the truth a dense graph gets."""
    rng, errors, below = np.random.default_rng(seed), [], []
    for _ in range(repeats):
        truth, envs = gaussian_world(rng, 50, 10)
        graphs = {k: edited(rng, truth.graph, k) for k in range(11)}
        dense = {
            "super": with_extra_edges(rng, truth.graph, 50),
            "full": with_extra_edges(rng, truth.graph, 10**4),
        }
        dense["random"] = complete_dag(rng, truth.graph.nodes)
        table = ikl.compare(envs.sample(rows, int(rng.integers(10**6))), graphs | dense).table["ikl"]
        errors.append((table[list(graphs)] - ikl.compare(envs, graphs).table["ikl"]).abs().mean())
        below.append(table.loc[0] - table[list(dense)].min())
    return np.mean(errors), max(below)


def main(repeats=1000, *parts):
    repeats, parts = int(repeats), parts or ("accuracy", "coverage", "alarms", "power")
    if "accuracy" in parts:
        print(
            "mean absolute error {:.4f}; dense graphs at most {:.4f} below the truth".format(
                *accuracy(20, 100)
            )
        )
    for fit in ("pooled", "observational") if "coverage" in parts else ():
        print(f"coverage, fit={fit}", coverage(repeats, 100, fit).round(3), sep="\n", flush=True)
    for noise in NOISES if "alarms" in parts else ():
        print(f"false alarms, {noise} noise: {false_alarms(repeats, noise, 100):.3f}", flush=True)
    if "power" in parts:
        print(f"power at four null standard deviations: {power(repeats, 100):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
