"""The figures in docs/latent.md for `rank` and for the paper's preset, over ten seeds.

python -m tests.benchmarks.latent_study [rank] [preset]

`rank` is tried on five kinds of screen, with six latents and 400 cells a condition. Random encoders should
fall below every component model and classifier. The preset gets 1,024 cells a condition.
"""

import itertools
import sys

import pandas as pd

import ikl.latent
from tests.latent.rivals import rivals, screen

SEEDS = range(10)
KINDS = ("shifts", "clean", "cuts", "quadratic", "counts")
DEAD = ["random map", "noise", "collapsed"]
MEMORISED = ["memorised training cells", "memorised held-out cells"]


def rank(seeds=SEEDS):
    """Thirteen models of each of five kinds of screen."""
    found = {}
    for kind, seed in itertools.product(KINDS, seeds):
        world, training, held_out = screen(kind, seed)
        table = ikl.latent.rank(rivals(world, training, held_out, seed), held_out[0]).table
        found[kind, seed] = table["information"]
    table = pd.DataFrame(found).T
    print(table.groupby(level=0).median().T.round(2).to_string())
    checks = {
        "true is first": table.idxmax(axis=1) == "true",
        "collapsed is last": table["collapsed"] <= table.min(axis=1),
        "dead are below all honest": table[DEAD].max(axis=1)
        < table.drop(columns=DEAD + MEMORISED).min(axis=1),
    }
    checks = pd.DataFrame(checks)
    print(checks.groupby(level=0).sum().to_string())
    print(table[~checks.all(axis=1)].T.round(3).to_string())


def preset():
    """The MMD on the ten unseen doubles of the paper's chain, with the targets supplied."""
    world, rows = ikl.latent.paper_chain(), []
    for seed in SEEDS:
        vae = ikl.latent.DiscrepancyVAE(5, recipe="paper", preset="simulation", seed=seed)
        vae.fit(world.data(1024, seed)[0], targets=world.targets)
        held, _ = world.data(1024, 100 + seed, itertools.combinations("ABCDE", 2))
        row = vae.evaluate(held).means.loc["combinations", "mmd"].to_dict()
        rows.append(row | {"edges": len(vae.graph.edges), "largest": vae.weights.abs().max(axis=None)})
        print(seed, pd.Series(rows[-1]).round(4).to_dict(), flush=True)
    print(pd.DataFrame(rows).agg(["median", "mean", "min", "max"]).round(4).to_string())


if __name__ == "__main__":
    for part in [part for part in (rank, preset) if part.__name__ in sys.argv] or (rank, preset):
        part()
