"""How often Monte Carlo intervals cover the exact value.

    python -m tests.benchmarks.montecarlo [REPEATS]

Known models of five variables are hidden behind the interface for users' own models. The candidates are a graph
two edits from the truth, that graph's Markov projection, and a Markov-equivalent graph.
"""

import sys

import numpy as np

import ikl
from ikl.graphs.classes import members
from tests import worlds
from tests.backends.opaque import Opaque


class Warped(Opaque):
    """A Gaussian model seen through sinh, which changes no divergence but needs the nonlinear estimator."""

    def log_density(self, frame):
        return self.model.log_density(np.arcsinh(frame)) - np.log1p(frame**2) / 2

    def sample(self, n, seed):
        return np.sinh(self.model.sample(n, seed))


def trial(kind, seed):
    rng, hide = np.random.default_rng(seed), Warped if kind == "nonlinear" else Opaque
    if kind == "nonlinear":
        truth, envs = worlds.gaussian_world(rng, 5, 3, 1.2, kinds=("shift",))
    else:
        truth, envs, _ = worlds.small_world(kind, seed, 5)
    graph = worlds.edited(rng, truth.graph, 2)
    twin = next((g for g in members(ikl.cpdag(truth.graph)) if g != truth.graph), graph)
    # A mixture of Gaussians is not Gaussian, so only the observational fit has an exact value after warping.
    fit = "observational" if kind == "nonlinear" else "pooled"
    candidates = {
        "edited graph": graph,
        "equivalent graph": twin,
        "model": ikl.markov_projection(truth, graph),
    }
    exact = ikl.compare(envs, candidates, fit=fit).table["ikl"]
    hidden = ikl.Environments({name: hide(model) for name, model in envs.sources.items()}, envs.targets)
    table = ikl.compare(hidden, candidates | {"model": hide(candidates["model"])}, fit=fit, seed=seed).table
    table = table.assign(exact=exact).loc[list(candidates)]
    return table.assign(
        covered=(table["low"] - 1e-9 <= table["exact"]) & (table["exact"] <= table["high"] + 1e-9)
    )


if __name__ == "__main__":
    import pandas as pd

    repeats = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for kind in sys.argv[2:] or ("gaussian", "categorical", "nonlinear"):
        found = pd.concat([trial(kind, seed) for seed in range(repeats // (8 if kind == "nonlinear" else 1))])
        found["error"] = (found["ikl"] - found["exact"]).abs()
        summary = {"covered": "mean", "exact": "median", "error": "median", "stderr": "median"}
        print(kind, found.groupby("name").agg(summary).round(4), sep="\n", flush=True)
