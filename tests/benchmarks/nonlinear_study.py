"""Accuracy, coverage and speed of the nonlinear estimator and of `auto`.

    python -m tests.benchmarks.nonlinear_study STUDY [REPEATS]

The studies are listed at the end. `halves` and `company` need IKL_TEST_DATA. Times are CPU seconds.
"""

import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import ikl
from ikl.backends.nonlinear.check import misfit
from ikl.backends.rows import Rows
from tests.benchmarks import real
from tests.benchmarks.nonlinear_worlds import KINDS, STEPS, linear_gaussian, sample, scant, world
from tests.benchmarks.timing import cpu_timed
from tests.worlds import complete_dag


def accuracy(repeats=8):
    """Every graph one edit from the truth, each scored alone, so that the search must find the reference."""
    table = {}
    for kind in KINDS:
        found, truths = [], []
        for seed in range(repeats):
            made = world(kind, seed, targets=2 + seed % 2)
            envs = made.environments(2000, seed, ikl.Environments)
            edits = list(made.neighbours())
            graphs = {"truth": made.graph()} | {at: made.graph(edit[1]) for at, edit in enumerate(edits)}
            together = ikl.compare(envs, graphs).table["ikl"]
            truths.append(ikl.score(envs, made.graph()))
            for at, (edit, parents) in enumerate(edits):
                exact = 0.0 if edit == "zero" else made.ikl(parents)
                beaten = together[at] > together["truth"]
                found.append((edit, exact, ikl.score(envs, graphs[at]).value, together[at], beaten))
        found = pd.DataFrame(found, columns=["edit", "exact", "alone", "together", "beaten"])
        zero, wrong = found[found.edit == "zero"], found[found.edit != "zero"]
        table[kind] = {
            "nonlinear": np.mean([score.estimator == "nonlinear" for score in truths]),
            "truth, most": max(score.value for score in truths),
            "IKL 0, most": zero[["alone", "together"]].abs().max(axis=None),
            "wrong graphs": len(wrong),
            "beaten": wrong.beaten.mean(),
        }
        for how in ("alone", "together"):
            errors = (wrong[how] / wrong.exact - 1).abs().groupby(wrong.edit).median()
            table[kind] |= {f"{edit} error, {how}": error for edit, error in errors.items()}
    print(pd.DataFrame(table).round(3))


def truth(repeats=10):
    """How often the true graph, scored alone with default settings, is refuted at 5%."""
    for rows in (50, 400):
        for kind in (*KINDS, *STEPS):
            scores = [ikl.score(*sample(kind, 100 + seed, rows)) for seed in range(repeats)]
            refuted, largest = sum(s.p_value < 0.05 for s in scores), max(s.value for s in scores)
            print(f"{kind}, {rows} rows: {refuted} of {repeats} refuted, largest {largest:.3f}", flush=True)


def small(repeats=10):
    """The same in small tables, and how often the truth gets a false finding of each kind."""
    for environments, rows in [(4, 10), (4, 20), (4, 55), (4, 250), (20, 3), (20, 12), (100, 5), (300, 3)]:
        kinds, seeds = (*KINDS, *STEPS) if environments <= 4 else KINDS, range(800, 800 + repeats)
        scores = [ikl.score(*scant(kind, seed, environments, rows)) for kind, seed in product(kinds, seeds)]
        found = [{item.kind for item in score.findings.items} for score in scores]
        false = {
            kind: sum(kind in some for some in found) for kind in ("changed mechanism", "missing dependence")
        }
        refuted = sum(score.p_value < 0.05 for score in scores)
        print(f"{environments} x {rows} rows: {refuted} of {len(scores)} refuted, {false}", flush=True)


def wide(*sizes):
    """The true graph's score on many variables, with six environments of 600 rows."""
    for nodes in sizes or (30, 150, 500):
        seconds, score = cpu_timed(ikl.score, *sample("cosine", 100 + nodes, 600, nodes, 6))
        print(f"{nodes} variables: {score.value:.4f}, p = {score.p_value:.2f}, {seconds:.0f} s", flush=True)


def paired(envs, graphs):
    """Each other graph's difference from the first, and its error. Naming a reference spares the search."""
    first, *others = graphs
    for name in others:
        table = ikl.compare(
            envs, {n: graphs[n] for n in (first, name)}, reference=graphs[first], estimator="nonlinear"
        ).table
        yield table.ikl[name] - table.ikl[first], table.diff_stderr.max(), table.tied.all()


def spread(repeats=20):
    """Paired errors over the real spread between fresh samples of a world."""
    for kind in KINDS:
        made = world(kind, 100, nodes=4, targets=2)
        graphs = {"truth": made.graph()} | {edit: made.graph(p) for edit, p in made.neighbours()}
        found = np.array([list(paired(made.environments(500, seed), graphs)) for seed in range(repeats)])
        ratios = np.sqrt((found[..., 1] ** 2).mean(0)) / found[..., 0].std(0, ddof=1)
        print(kind, dict(zip(list(graphs)[1:], ratios.round(2).tolist())), flush=True)


def halves(repeats=50, first=300):
    """Paired errors on Sachs, over the real spread between disjoint halves of the rows."""
    envs, graphs = sachs()
    graphs = {"mooij": graphs["mooij"]} | graphs
    splits = (envs.split(0.5, seed=first + seed) for seed in range(repeats))
    found = np.array([[list(paired(half, graphs)) for half in pair] for pair in splits])
    errors, seen = found[..., 1].mean((0, 1)), np.sqrt(found[..., 0].var(1, ddof=1).mean(0))
    print("Sachs", list(graphs), "errors", errors.round(3), "spread", seen.round(3))
    print("ratios", (errors / seen).round(2), f"each ± {(2 * repeats) ** -0.5:.0%}")


def company(repeats=20):
    """Sachs graphs alone, and beside random complete DAGs, with the number of those that rank above each."""
    envs, graphs = sachs()
    rng = np.random.default_rng(300)
    board = ikl.compare(envs, graphs | {at: complete_dag(rng, envs.variables) for at in range(repeats)})
    ranking = list(board.table.index)
    for name in ("mooij", "bnlearn"):
        above = sum(other not in graphs for other in ranking[: ranking.index(name)])
        alone = ikl.score(envs, graphs[name]).value
        print(f"{name}: {alone:.3f} alone, {board[name].value:.3f} in company, below {above} of {repeats}")


def ties(repeats=10, first=200):
    """Two graphs of equal IKL: the truth, and the same with an edge reversed that no experiment cuts."""
    for rows in (50, 200, 2000):
        found = []
        for kind, seed in product(KINDS, range(first, first + repeats)):
            made = world(kind, seed, nodes=3, targets=1, most=1)
            made.shifts[1] = [0, 0, made.shifts.max()]
            graphs = {"truth": made.graph(), "twin": made.graph([[1], [], made.parents[2]])}
            found += paired(made.environments(rows, seed), graphs)
        gaps, errors, tied = np.array(found).T
        sizes = np.quantile(np.abs(gaps), [0.5, 0.9]).round(3)
        beyond = np.quantile(np.abs(gaps) - 1.96 * errors, [0.8, 0.9, 0.95]).round(3)
        print(
            f"{rows} rows: {np.sum(tied == 0)} of {len(tied)} told apart; gaps {sizes}, past the error {beyond}"
        )


def auto(repeats=1000):
    """How often the check leaves the Gaussian estimator, and how long it takes."""
    left = sum(misfit(Rows(linear_gaussian(seed), ())) is not None for seed in range(repeats))
    print(f"linear-Gaussian: left on {left} of {repeats}")
    for size in [(100, 1, 500), (50, 11, 200), (50, 11, 40), (300, 3, 100)]:
        left = sum(bool(misfit(Rows(linear_gaussian(seed, *size), ()))) for seed in range(repeats // 5))
        print(f"variables, environments, rows = {size}: left on {left} of {repeats // 5}")
    for kind, n in product((*KINDS, *STEPS), (50, 200)):
        found = [misfit(Rows(sample(kind, 100 + seed, n)[0], ())) for seed in range(50)]
        print(f"{kind}, {n} rows per environment: left on {sum(map(bool, found))} of 50")
    for size in [(100, 51, 1000), (1000, 101, 200)]:
        rows = Rows(linear_gaussian(0, *size), ())
        print(f"variables, environments, rows = {size}: {cpu_timed(misfit, rows)[0]:.3f} s")


GROWN = {
    "nodes": {"nodes": 30, "environments": 5, "rows": 500, "candidates": 3},
    "environments": {"nodes": 10, "environments": 100, "rows": 50, "candidates": 3},
    "rows": {"nodes": 10, "environments": 5, "rows": 1000, "candidates": 3},
    "candidates": {"nodes": 20, "environments": 5, "rows": 1000, "candidates": 10},
}


def _cost(size):
    made = real.curved(None, 2028, **size)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    seconds = cpu_timed(real.work, *made)[0]
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1e3


def growth():
    """Seconds and further megabytes of `compare` and the best graph's findings, and for ten times as much."""
    for what, size in GROWN.items():
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = np.array(list(pool.map(_cost, [size, size | {what: 10 * size[what]}])))
        print(what, small.round(1), large.round(1), "ratios", (large / small).round(1), flush=True)


def sachs():
    folder = Path(os.environ["IKL_TEST_DATA"]) / "sachs"
    envs = ikl.read_environments(folder / "log_levels.csv", env="condition", targets=folder / "targets.csv")
    return envs, {path.stem: ikl.read_graph(path) for path in sorted((folder / "graphs").iterdir())}


if __name__ == "__main__":
    studies = {
        study.__name__: study
        for study in (accuracy, truth, small, wide, spread, halves, company, ties, auto, growth)
    }
    studies[sys.argv[1]](*map(int, sys.argv[2:]))
