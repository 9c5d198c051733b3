"""`ikl.refine` beside the gies package, and its studies: python -m tests.benchmarks.refine [PART...]

The parts are `peer`, `large`, `edits` and `sachs`. Times are CPU-seconds.
"""

import os
import sys
from pathlib import Path

import numpy as np

import ikl
from ikl.scoring.distances import shd
from tests.benchmarks import nonlinear_worlds
from tests.benchmarks.timing import cpu_timed
from tests.worlds import bent, categorical_world, edited, gaussian_model, random_dag, shuffled

SEEDS = range(101, 111)


def standardised_world(nodes, seed, size=1000):
    """Four neighbours per node on average. Half the nodes get a perfect intervention, as GIES assumes."""
    truth = gaussian_model(rng := np.random.default_rng(seed), random_dag(rng, nodes))
    hit = shuffled(rng, truth.graph.nodes)[: nodes // 2]
    changes = {v: [ikl.replace(v, ikl.Linear({}, rng.normal(0, 2), rng.uniform(0.5, 2)))] for v in hit}
    envs = ikl.Environments.from_model(truth, {"obs": [], **changes}).sample(size, seed)
    controls = envs["obs"]
    return truth.graph, bent(envs, lambda table: (table - controls.mean()) / controls.std())


def by_gies(envs):
    import gies

    names = list(envs.variables)
    tables = [envs[name][names].to_numpy() for name in envs.names]
    matrix = gies.fit_bic(tables, [[names.index(t) for t in envs.targets[name]] for name in envs.names])[0]
    pairs = [(a, b) for a, b in np.argwhere(matrix) if a < b or not matrix[b, a]]
    edges, lines = ([(names[a], names[b]) for a, b in pairs if matrix[b, a] == both] for both in (0, 1))
    return ikl.Graph(edges, names, lines)


def peer(worlds=((20, 5), (30, 3), (50, 3))):
    """Distances are between interventional essential graphs."""
    ikl.refine(standardised_world(5, 0)[1])  # imports
    for nodes, repeats in worlds:
        results = []
        for seed in SEEDS[:repeats]:
            truth, envs = standardised_world(nodes, seed)
            right = ikl.cpdag(truth, envs.targets)
            (ours_s, found), (peer_s, theirs) = cpu_timed(ikl.refine, envs), cpu_timed(by_gies, envs)
            results.append(
                [shd(ikl.cpdag(found.graph, envs.targets), right), shd(theirs, right), ours_s, peer_s]
            )
            print(
                nodes,
                "variables: SHD {} against {}, {:.2f} s against {:.1f} s".format(*results[-1]),
                flush=True,
            )
        print("mean", np.mean(results, 0).round(2), flush=True)


def large():
    truth, envs = standardised_world(500, SEEDS[0], 400)
    seconds, found = cpu_timed(ikl.refine, envs)
    distance = shd(*(ikl.cpdag(graph, envs.targets) for graph in (found.graph, truth)))
    print(f"500 variables, {len(truth.edges)} edges: SHD {distance} in {seconds:.0f} s")


def curved_world(rng, seed):
    world = nonlinear_worlds.world("additive", seed, 20, 10)
    return world.graph(), world.environments(1000, seed)


def discrete_world(rng, seed):
    truth, exact = categorical_world(rng, 20, 10)
    return truth.graph, exact.sample(2000, seed)


def edits():
    """How often a graph five random edits from the truth is restored, and the truth left alone."""
    for world, seeds in [(discrete_world, range(6000, 6100)), (curved_world, SEEDS)]:
        restored = alone = 0
        for seed in seeds:
            truth, envs = world(rng := np.random.default_rng(seed), seed)
            found = ikl.refine(envs, edited(rng, truth, 5)).graph
            restored += ikl.cpdag(found, envs.targets) == ikl.cpdag(truth, envs.targets)
            alone += ikl.refine(envs, truth).edits.empty
        print(f"{world.__name__}: restored in {restored} of {len(seeds)}, left alone in {alone}", flush=True)


def sachs():
    folder = Path(os.environ["IKL_TEST_DATA"]) / "sachs"
    envs = ikl.read_environments(folder / "log_levels.csv", "condition", folder / "targets.csv")
    published = {path.stem: path for path in sorted((folder / "graphs").glob("*.csv"))}
    for seed, share in enumerate([0.5, 0.8]):
        train, test = envs.split(share, seed + 10)
        found = {
            f"from {name}": ikl.refine(train, published.get(name)).graph for name in ("nothing", "mooij")
        }
        print(ikl.compare(test, published | found).table[["ikl", "stderr", "edges"]].head(4), flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["peer", "large", "edits", "sachs"]:
        globals()[part]()
