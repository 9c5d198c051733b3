"""Time and peak memory of scoring from disk.

    python -m tests.benchmarks.scale rows             # ten times the rows, per format
    python -m tests.benchmarks.scale screen [SHARE]   # 1,000 genes, 1,000 perturbations, SHARE of 1,000,000 cells

Each measurement runs in a process of its own. The full screen needs 4 GB in the temporary folder.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import ikl
from tests.worlds import edited


def network(genes):
    """Each gene's parents, at most two earlier genes, with their weights."""
    rng = np.random.default_rng(0)
    return [
        {
            int(p): float(rng.uniform(0.4, 0.8) * rng.choice([-1, 1]))
            for p in rng.choice(i, min(i, 2), replace=False)
        }
        for i in range(genes)
    ]


def cells(genes, total, categorical, step=20_000):
    """Chunks of cells in random order. Label i shifts gene i, and a twentieth are controls."""
    rng, parents, names = np.random.default_rng(1), network(genes), [f"g{i}" for i in range(genes)]
    for start in range(0, total, step):
        n = min(step, total - start)
        target = np.where(rng.random(n) < 0.05, genes, rng.integers(genes, size=n))
        values = rng.standard_normal((genes, n), np.float32)
        for i, weights in enumerate(parents):
            values[i] += sum(w * values[p] for p, w in weights.items()) + 2 * (target == i)
            values[i] = values[i] > 0 if categorical else values[i]
        frame = pd.DataFrame(values.T.astype(np.int8) if categorical else values.T, columns=names)
        yield frame.assign(perturbation=np.array([*names, "control"])[target])


def write(path, genes, total, categorical=False):
    chunks = cells(genes, total, categorical)
    if path.suffix == ".csv":
        from pyarrow import Table, csv

        csv.write_csv(Table.from_pandas(pd.concat(chunks), preserve_index=False), path)
    elif path.suffix == ".parquet":
        pd.concat(chunks).to_parquet(path, index=False)
    else:
        import h5py
        from anndata.io import write_elem

        with h5py.File(path, "w") as file:
            matrix, labels = file.create_dataset("X", (total, genes), np.float32), []
            for chunk in chunks:
                matrix[len(labels) : len(labels) + len(chunk)] = chunk.iloc[:, :-1].to_numpy()
                labels += chunk.perturbation.tolist()
            write_elem(file, "obs", pd.DataFrame({"perturbation": pd.Categorical(labels)}).rename(index=str))
            write_elem(file, "var", pd.DataFrame(index=chunk.columns[:-1]))


def score(path, genes):
    truth = ikl.Graph.from_parents({f"g{i}": [f"g{p}" for p in ps] for i, ps in enumerate(network(genes))})
    rng = np.random.default_rng(2)
    graphs = {"truth": truth} | {f"edited {i}": edited(rng, truth, 20) for i in range(19)}
    start = time.process_time()
    envs = ikl.read_environments(path, "perturbation", stream=True)
    opened = time.process_time()
    table = ikl.compare(envs, graphs).table
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return {
        "open (CPU s)": round(opened - start, 1),
        "compare (CPU s)": round(time.process_time() - opened, 1),
        "peak (MB)": round(peak),
        "rank of truth": table.index.get_loc("truth") + 1,
    }


def alone(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure(form, genes, total, categorical=False):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"cells.{form}")
        alone(write, path, genes, total, categorical)
        kind = "categorical" if categorical else "gaussian"
        print(f"{form}, {kind}, {total:,} x {genes:,}: {alone(score, path, genes)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["screen"]:
        measure("h5ad", 1000, round(1e6 * float(sys.argv[2] if sys.argv[2:] else 1)))
    else:
        for form, categorical in ("parquet", False), ("csv", False), ("h5ad", False), ("parquet", True):
            for total in 200_000, 2_000_000:
                measure(form, 20, total, categorical)
