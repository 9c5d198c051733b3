"""How each estimator's time and memory grow with ten times the nodes, environments, rows or candidates.

The work is `compare` and the best graph's findings, from data in memory. Each size runs once, in a process of its own.
Name estimators to run only those: python -m tests.benchmarks.growth "Exact Gaussian"
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import ikl
from tests.backends.opaque import Opaque
from tests.benchmarks.timing import cpu_timed
from tests.worlds import categorical_model, edited, random_table

GOAL = 12
FLOOR = 10  # MB. The size of a process does not show less than this reliably.
BASE = {"nodes": 10, "environments": 5, "rows": 300, "candidates": 5}
# Per estimator, the smaller size in each dimension. The other three are those of BASE.
SIZES = {
    "Gaussian": {"nodes": 300, "environments": 200, "rows": 100_000, "candidates": 2000},
    "Categorical": {"nodes": 100, "environments": 100, "rows": 100_000, "candidates": 2000},
    "Counts": {"nodes": 30, "environments": 50, "rows": 5000, "candidates": 300},
    "Nonlinear": {"nodes": 10, "environments": 10, "rows": 1000, "candidates": 10},
    "Exact Gaussian": {"nodes": 500, "environments": 200, "candidates": 2000},
    "Exact categorical": {"nodes": 500, "environments": 200, "candidates": 2000},
    "Monte Carlo": {"nodes": 20, "environments": 20, "candidates": 300},
}


def sparse_dag(rng, nodes):
    """Each node has two parents among the four before it, so that exact inference stays possible."""
    names = [f"v{i}" for i in rng.permutation(nodes)]
    earlier = (names[max(i - 4, 0) : i] for i in range(nodes))
    return ikl.Graph.from_parents({v: rng.permutation(e)[:2].tolist() for v, e in zip(names, earlier)})


def models(estimator, rng, graph, targets):
    if "ategorical" in estimator:
        states = dict.fromkeys(graph.nodes, ("low", "mid", "high"))
        truth = categorical_model(rng, graph, states)
        changes = {e: [ikl.replace(v, random_table(rng, v, [], states)) for v in targets[e]] for e in targets}
    else:
        weights = {v: {p: rng.choice([-0.45, 0.45]) for p in above} for v, above in graph.parents.items()}
        truth = ikl.GaussianModel({v: ikl.Linear(w) for v, w in weights.items()})
        changes = {e: [ikl.shift(v, rng.uniform(1, 2)) for v in targets[e]] for e in targets}
    return {e: truth.intervene(*made) for e, made in changes.items()}


def simulated(estimator, rng, graph, targets, rows):
    """Counts or curved measurements, a table per environment."""
    env, values = np.repeat(list(targets), rows), {}
    for v in graph.order:
        mean = sum(np.tanh(values[p] - 1) for p in graph.parents[v])
        mean = mean + np.isin(env, [e for e, hit in targets.items() if v in hit])
        noise = rng.normal(0, 0.5, len(env))
        values[v] = rng.poisson(np.exp(0.5 + mean / 2 + noise)) if estimator == "Counts" else mean + noise
    return dict(iter(pd.DataFrame(values).groupby(env)))


def case(estimator, nodes, environments, rows, candidates):
    """The work at one size."""
    rng = np.random.default_rng(11)
    graph = sparse_dag(rng, nodes)
    hit = np.resize(rng.permutation(graph.nodes), environments - 1).tolist()
    targets = {"obs": [], **{f"e{e}": [v] for e, v in enumerate(hit)}}
    if estimator in ("Counts", "Nonlinear"):
        sources = simulated(estimator, rng, graph, targets, rows)
    else:
        sources = models(estimator, rng, graph, targets)
    if estimator in ("Gaussian", "Categorical"):
        sources = {e: model.sample(rows, seed) for seed, (e, model) in enumerate(sources.items())}
    elif estimator == "Monte Carlo":
        sources = {e: Opaque(model) for e, model in sources.items()}
    graphs = [edited(rng, graph, 3) for _ in range(candidates)]
    name = estimator.lower() if estimator in ("Gaussian", "Categorical", "Counts", "Nonlinear") else "auto"

    def work():
        board = ikl.compare(ikl.Environments(sources, targets), graphs, estimator=name)
        return board.table, board.first.findings

    return work


def peak():
    """The most memory that this process has held, in MB."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def in_child(function, *arguments):
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def cost(estimator, size):
    """CPU seconds, and the MB that the work adds to its inputs."""
    work = case(estimator, **size)
    before = peak()
    return cpu_timed(work)[0], max(peak() - before, FLOOR)


def cell(estimator, dimension):
    if (size := SIZES[estimator].get(dimension)) is None:
        return ""
    small, large = (in_child(cost, estimator, BASE | {dimension: n}) for n in (size, 10 * size))
    time, memory = np.divide(large, small)
    missed = " (missed)" * bool(max(time, memory) > GOAL)
    return f"{time:.1f} / {memory:.1f} at {10 * size:,}: {large[0]:.2g} s, {large[1]:,.0f} MB{missed}"


def main(_, estimators=SIZES):
    print(f"\n| Times the time / memory | {' | '.join(map(str.title, BASE))} |\n|---|{'---|' * len(BASE)}")
    for estimator in estimators:
        case(estimator, **BASE)()  # imports
        print(f"| {estimator} | {' | '.join(cell(estimator, dimension) for dimension in BASE)} |", flush=True)


if __name__ == "__main__":
    main(None, sys.argv[1:] or SIZES)
