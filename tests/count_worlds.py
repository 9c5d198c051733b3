"""Simulated screens of counts, for tests and benchmarks."""

import anndata
import numpy as np
import pandas as pd
from scipy import stats

import ikl


def screen(
    seed,
    genes=10,
    sizes=(500,) * 5,
    parents=2,
    depth=0.0,
    seen=1.0,
    level=0.0,
    bystanders=0,
    noise=0.3,
    relative=False,
):
    """Cells and their true graph. Environment `G<j>` knocks gene j down, and bystanders have no edges.

    A rate is log-linear in its parents' log(1 + count), with log-normal noise. `depth` is the standard
    deviation of the log depth, and a count is lost unless it is `seen`. With `relative`, a parent acts through its
    count per unit of depth.
    """
    rng = np.random.default_rng(seed)
    names, env = [f"G{j}" for j in range(genes + bystanders)], np.repeat(np.arange(len(sizes)), sizes)
    counts, edges, log_depth = np.zeros((len(env), len(names))), [], rng.normal(0, depth, len(env))
    for j, name in enumerate(names):
        above = rng.choice(j, min(j, parents), replace=False) if 0 < j < genes else np.zeros(0, int)
        weights = rng.uniform(0.3, 0.6, len(above)) * rng.choice([-1, 1], len(above))
        logs = np.log1p(counts[:, above]) - relative * log_depth[:, None]
        rate = rng.normal(level, 1) + log_depth + (logs - logs.mean(0)) @ weights - 1.5 * (env == j + 1)
        counts[:, j] = rng.poisson(np.exp(rate + rng.normal(0, noise, len(env)))) * (
            rng.random(len(env)) < seen
        )
        edges += [(names[i], name) for i in above]
    obs = pd.DataFrame({"perturbation": np.array(["control", *names])[env]}, index=map(str, range(len(env))))
    cells = anndata.AnnData(counts.astype(np.float32), obs, pd.DataFrame(index=names))
    cells.obsm["depth"] = np.exp(log_depth)
    return cells, ikl.Graph(edges, names[:genes])


def with_true_depth(cells):
    """The same cells with a column `depth`."""
    cells = cells.copy()
    cells.obs["depth"] = cells.obsm["depth"]
    return cells


def log_normalised(cells, total=1e4):
    cells = cells.copy()
    values = cells.to_df().to_numpy(float)
    cells.X = np.log1p(total * values / values.sum(1, keepdims=True).clip(1)).astype(np.float32)
    return cells


def tabulated():
    """Zero-inflated negative binomial mechanisms as tables, whose exact backend gives every answer."""
    states = list(range(16))

    def table(level, inflation, **slopes):
        logs = np.meshgrid(*[np.log1p(states)] * len(slopes), indexing="ij")
        mean = np.exp(level + sum(slope * x for slope, x in zip(slopes.values(), logs)))
        chances = (1 - inflation) * stats.nbinom.pmf(states, 5, (5 / (5 + np.asarray(mean)))[..., None])
        chances[..., 0] += inflation
        return ikl.Table(states, chances / chances.sum(-1, keepdims=True), dict.fromkeys(slopes, states))

    tables = {"c": table(0.7, 0.2), "a": table(0, 0, c=0.5), "d": table(0.5, 0.3, a=-0.5, c=0.4)}
    truth = ikl.CategoricalModel(tables | {"b": table(-0.5, 0.1, d=0.7)})
    down = [ikl.replace("a", table(-1.5, 0, c=0.2)), ikl.replace("b", table(0, 0.6, d=0.7))]
    return truth, ikl.Environments.from_model(
        truth, {"up": [ikl.replace("c", table(1.1, 0.1))], "obs": [], "down": down}
    )


def as_numbers(envs, rows):
    """A sample of `tabulated`, with counts in place of states."""
    drawn = envs.sample(rows)
    return ikl.Environments({name: drawn[name].astype(int) for name in drawn}, drawn.targets)
