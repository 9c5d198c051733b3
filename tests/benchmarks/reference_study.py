"""How tight lower bounds are: python -m tests.benchmarks.reference_study

A chain is scored alone in worlds with a weak edge between every pair: 15 variables seen through exp or sinh,
and 60 or 100 variables on fewer rows.
"""

import numpy as np

import ikl
from tests.worlds import bent, categorical_world, gaussian_world, weak_edge_world

SEEDS = range(200, 203)
WEAK = [  # variables, the spread of the weak weights, experiments, rows, and a monotone map
    (100, 0.03, 10, 80, None),
    (60, 0.04, 20, 40, None),
    (15, 0.06, 5, 1500, np.exp),
    (15, 0.06, 5, 1500, np.sinh),
]


def weak_edges():
    """A chain's score over its exact IKL, where every other pair has a weak edge."""
    for nodes, spread, experiments, size, bend in WEAK:
        ratios = []
        for seed in SEEDS:
            chain, _, exact = weak_edge_world(np.random.default_rng(seed), nodes, spread, experiments)
            envs = exact.sample(size, seed)
            ratios.append(
                ikl.score(bent(envs, bend) if bend else envs, chain).value / ikl.score(exact, chain).value
            )
        print(nodes, "variables,", size, "rows,", bend, np.round(ratios, 2), flush=True)


def true_graphs(repeats=20):
    """The true graph's scores, where the search has to find the reference."""
    for world, nodes, size in [(gaussian_world, 50, 40), (categorical_world, 20, 500)]:
        scores = []
        for seed in range(SEEDS[0], SEEDS[0] + repeats):
            truth, exact = world(np.random.default_rng(seed), nodes, 10)
            scores.append(ikl.score(exact.sample(size, seed), truth.graph))
        values, refuted = [score.value for score in scores], sum(score.p_value < 0.05 for score in scores)
        print(
            f"{world.__name__}: {min(values):.3f} to {max(values):.3f}, {refuted} of {repeats} refuted",
            flush=True,
        )


if __name__ == "__main__":
    weak_edges()
    true_graphs()
