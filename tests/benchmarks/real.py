"""`compare` and the best graph's findings with default settings, on data that no linear model fits.

IKL_BASELINE names a checkout of an older release, which is then timed too. Each side runs this file in a process
of its own, so the cases use only what every release has.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import ikl

ROOT = Path(__file__).parents[2]
REPEATS = 2


def sachs(data):
    """The five published graphs, each also reversed, and three copies with their nodes shuffled."""
    folder, rng = data / "sachs", np.random.default_rng(2027)
    graphs = {path.stem: pd.read_csv(path).to_numpy().tolist() for path in sorted(folder.glob("graphs/*"))}
    names = pd.read_csv(folder / "log_levels.csv", nrows=0).columns.drop("condition")
    for at, (name, edges) in enumerate(list(graphs.items())):
        graphs[f"{name} reversed"] = [edge[::-1] for edge in edges]
        if at < 3:
            other = dict(zip(names, rng.permutation(names)))
            graphs[f"{name} shuffled"] = [[other[a], other[b]] for a, b in edges]
    envs = ikl.read_environments(folder / "log_levels.csv", "condition", folder / "targets.csv")
    return envs, {name: list(map(tuple, edges)) for name, edges in graphs.items()}


def dixit(data):
    """The graphs that GIES, IGSP and UT-IGSP learned."""
    folder = data / "single_cell/dixit_graphs"
    read = {"rows": "cause", "names": folder / "gene-names.csv"}
    graphs = {path.stem: ikl.read_graph(path, **read) for path in sorted(folder.glob("*.txt"))}
    return ikl.read_environments(data / "single_cell/dixit_24genes.h5ad", "perturbation"), graphs


def curved(_, seed=2027, nodes=20, environments=10, rows=2000, candidates=10):
    """Each node is a sum of curves of two others. Rivals lack three edges of the truth and have three more."""
    rng, env = np.random.default_rng(seed), np.arange(environments).repeat(rows)
    curves = [lambda x: 2 * np.tanh(x), lambda x: 1.5 * np.sin(1.5 * x), np.abs]
    targets, x, edges = np.r_[-1, np.resize(rng.permutation(nodes), environments - 1)], {}, []
    for node in range(nodes):
        x[f"x{node}"] = rng.normal(2.0 * (targets[env] == node), rng.uniform(0.5, 1))
        for parent in rng.permutation(node)[:2]:
            x[f"x{node}"] += (
                rng.choice([-1, 1]) * rng.uniform(0.5, 1) * curves[rng.integers(3)](x[f"x{parent}"])
            )
            edges.append((f"x{parent}", f"x{node}"))
    graphs = {"truth": edges}
    for at in range(1, candidates):
        added = [tuple(f"x{i}" for i in sorted(rng.permutation(nodes)[:2])) for _ in range(3)]
        graphs[f"rival {at}"] = sorted({*(edges[i] for i in rng.permutation(len(edges))[3:]), *added})
    hit = {f"e{e}": [f"x{node}"] if e else [] for e, node in enumerate(targets)}
    return ikl.Environments.from_frame(pd.DataFrame(x).assign(e=[f"e{e}" for e in env]), "e", hit), graphs


CASES = {
    sachs: "13 graphs and the best one's findings; Sachs",
    dixit: "3 graphs and the best one's findings; Dixit",
    curved: "10 graphs and the best one's findings; 20 curved variables, 20,000 rows",
}


def work(envs, graphs):
    board = ikl.compare(envs, graphs)
    return board, board[board.best].findings


def seconds(case, data):
    """The wall time of one case, from data in memory."""
    made = case(data)
    start = time.perf_counter()
    work(*made)
    return time.perf_counter() - start


def _run(checkout, *arguments):
    """The wall time and the output of Python with this checkout's ikl."""
    with tempfile.TemporaryDirectory() as empty:
        start, variables = (
            time.perf_counter(),
            {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")},
        )
        variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is not compiled on each import
        variables["PYTHONPATH"] = str(checkout)
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=empty, env=variables, capture_output=True, check=True
        )
    return time.perf_counter() - start, done.stdout


def rows(data):
    data, folder = data.resolve(), data.resolve() / "sachs"
    command = ["score", folder / "log_levels.csv", *sorted(folder.glob("graphs/*"))]
    command += ["--env", "condition", "--targets", folder / "targets.csv"]
    jobs = {
        title: lambda checkout, case=case: float(_run(checkout, __file__, case.__name__, data)[1])
        for case, title in CASES.items()
    }
    jobs["`ikl score` with start-up; 5 graphs; Sachs"] = lambda at: _run(at, "-m", "ikl", *command)[0]
    older = os.environ.get("IKL_BASELINE") and Path(os.environ["IKL_BASELINE"]).resolve()
    for title, job in jobs.items():
        row = {"work": title, "peer": "An older release", "target": 5 if title in CASES.values() else 1}
        times = [(job(ROOT), job(older) if older else np.nan) for _ in range(REPEATS)]
        yield row | dict(zip(("ours_s", "peer_s"), np.min(times, 0)))


if __name__ == "__main__":
    print(seconds({case.__name__: case for case in CASES}[sys.argv[1]], Path(sys.argv[2])))
