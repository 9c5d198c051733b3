"""The time of `verify` and `orient`, and coverage under partial observation. Name the studies to run."""

import random
import sys
from itertools import combinations

import networkx as nx
import numpy as np

import ikl
from ikl.core.graph import Graph
from ikl.graphs.classes import count_members, cpdag
from ikl.graphs.design import suggest
from ikl.graphs.verification import verify
from tests import worlds
from tests.benchmarks.timing import timed
from tests.graphs.panels import binary_model, panels


def sparse(n, rng):
    """Up to three parents each, from anywhere before: most edges are fixed by v-structures."""
    return Graph.from_parents(
        {v: rng.sample(range(v), min(v, rng.choice([0, 1, 1, 2, 3]))) for v in range(n)}
    )


def chordal(n, rng):
    """No v-structure at all, so every edge needs an experiment."""
    parents = {0: []}
    for v in range(1, n):
        last = rng.randrange(v)
        parents[v] = [last, *(p for p in parents[last] if rng.random() < 0.5)]
    return Graph.from_parents(parents)


def path_searches(graph, free, sets):
    """Theorem 19 by a search per edge and environment, sparing fixed edges and those that have passed."""
    dag, passing = graph.to_networkx(), set()

    def reaches(targets, node, given):
        rest = nx.restricted_view(dag, given, [])
        return any(t not in given and nx.has_path(rest, t, node) for t in targets)

    for i, j in free:
        for targets in filter(None, sets):
            if (j not in targets and reaches(targets, i, set(dag.pred[j]) - {i})) or (
                i not in targets and reaches(targets, j, set(dag.pred[i]))
            ):
                passing.add((i, j))
                break
    return passing


def time_verify(shape):
    times = {}
    for n in (1000, 10_000):
        rng = random.Random(n)
        graph = shape(n, rng)
        sets = [[], *([rng.randrange(n)] for _ in range(999))]
        times[n], found = timed(lambda graph=graph, sets=sets: verify(graph, sets), repeats=5)
        print(f"{shape.__name__}, {n} nodes, 1000 environments: verify {times[n]:.4f} s")
        if n == 1000:
            free = set(graph.edges) - set(cpdag(graph).edges)
            slow, passing = timed(lambda args=(graph, free, sets): path_searches(*args))
            assert passing == {(row[0], row[1]) for row in found.edges.to_numpy() if row[3] == "passes"}
            print(f"  networkx {slow:.2f} s: {slow / times[n]:.0f} times as long")
    print(f"  10,000 nodes cost {times[10_000] / times[1000]:.1f} times as much")


def time_classes():
    rng = random.Random(0)
    graphs = {
        "chordal, 10,000 nodes": chordal(10_000, rng),
        "chain, 10,000 nodes": Graph((v, v + 1) for v in range(9999)),
        "star, 10,000 nodes": Graph((0, v) for v in range(1, 10_000)),
        "complete, 200 nodes": Graph(combinations(range(200), 2)),
    }
    for name, graph in graphs.items():
        calls = {
            "verify": lambda graph=graph: verify(graph, [[], [0]]),
            "suggest": lambda graph=graph: suggest(graph, [[]]),
            "suggest for the CPDAG, 5 targets": lambda graph=graph: suggest(cpdag(graph), [[]], 5),
            "count": lambda graph=graph: count_members(graph),
        }
        print(f"{name}: " + ", ".join(f"{what} {timed(call)[0]:.2f} s" for what, call in calls.items()))


def large_class(n, shape=sparse):
    """A sparse truth, and exact environments with the experiments that `suggest` asks for."""
    graph = shape(n, random.Random(0))
    truth = worlds.gaussian_model(np.random.default_rng(0), graph)
    plan = suggest(graph, [], max_targets=10)
    changes = {e: [ikl.shift(node, 2.0) for node in nodes] for e, nodes in enumerate(plan)}
    return graph, ikl.Environments.from_model(truth, changes)


def time_orient(shape):
    graph, exact = large_class(500, shape)
    for name, envs in [("exact", exact), ("1000 rows each", exact.sample(1000))]:
        took, found = timed(lambda envs=envs: ikl.orient(envs, cpdag(graph)))
        wrong = found.edges[[edge not in graph.edges for edge in zip(found.edges.cause, found.edges.effect)]]
        print(f"orient, {shape.__name__}, 500 nodes, {len(envs)} environments, {name}: {took:.2f} s")
        print(f"  {found.summary()} Wrong: {len(wrong)}, of which decided: {sum(wrong.status == 'decided')}.")


def partial_coverage(repeats=40):
    """How often the 95% interval holds the exact bound, where each environment misses one of four variables."""
    graph, chain = Graph(["XY", "YZ", "XZ", "ZW"]), Graph(["XY", "YZ", "ZW"])
    for estimator, make in [("gaussian", worlds.gaussian_model), ("categorical", binary_model)]:
        rng = np.random.default_rng(0)
        held, refuted = {"true graph": 0, "wrong graph": 0, "true model": 0}, 0
        for seed in range(repeats):
            truth = make(rng, graph)
            hit = truth.intervene(ikl.replace("Y", make(rng, graph).mechanisms["Y"]))
            envs = panels(a=(truth, "XYZ", ""), b=(truth, "XZW", ""), c=(hit, "YZW", "Y"))
            rows = envs.sample(1000, seed)
            for name, candidate in zip(held, [graph, chain, truth]):
                found = ikl.score(rows, candidate, estimator=estimator)
                exact = ikl.score(envs, chain).value if candidate is chain else 0
                held[name] += found.interval[0] <= exact <= found.interval[1]
                refuted += candidate is not chain and found.p_value < 0.05
        print(f"{estimator}: of {repeats} intervals, {held} hold; {refuted} of {2 * repeats} truths refuted")


STUDIES = {
    "verify": lambda: [time_verify(shape) for shape in (sparse, chordal)],
    "orient": lambda: [time_orient(shape) for shape in (sparse, chordal)],
    "classes": time_classes,
    "partial": partial_coverage,
}

if __name__ == "__main__":
    for study in sys.argv[1:] or STUDIES:
        STUDIES[study]()
