"""The figures on counts in the manual: python -m tests.benchmarks.counts_study [PART...].

The parts are `truth`, `power`, `independent`, `measurement`, `shuffled`, `paired` and `screen`. `shuffled` and
`paired` need IKL_TEST_DATA, and `screen` 2 GB in the temporary folder.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import anndata
import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

import ikl
from tests.benchmarks.scale import alone, network
from tests.count_worlds import log_normalised, screen, with_true_depth
from tests.worlds import edited

FIRST = int(os.environ.get("IKL_FIRST_SEED", 3000))
RELATIVE = {"depth": 0.5, "level": 2, "relative": True}
WORLDS = {
    "30% dropouts": {"seen": 0.7, "level": 1},
    "dropouts, 50 cells each": {"seen": 0.7, "level": 1, "sizes": (50,) * 5},
    "dropouts and depth, 10 of 200 genes": {"seen": 0.7, "depth": 0.5, "bystanders": 190},
    "dropouts and depth, all 30 genes": {"seen": 0.7, "depth": 0.5, "genes": 30},
    "dropouts and depth, all 10 genes": {"seen": 0.7, "depth": 0.5},
    "depth, all 10 genes, high counts": {"depth": 0.5, "level": 2},
    "the same, parents act per unit of depth": RELATIVE,
    "10 of 30 genes, which drive the others": {"depth": 0.5, "level": 1, "genes": 30, "picked": 10},
    "the same, high and per unit of depth": RELATIVE | {"genes": 30, "picked": 10},
    "all 6 genes, high and per unit of depth": RELATIVE | {"genes": 6},
}


def scored(cells, graph):
    return ikl.score(ikl.Environments.from_frame(cells, "perturbation", columns=graph.nodes), graph)


def first_genes(seed, picked=None, **options):
    """A screen, and its graph on the first genes, which have no other parents."""
    cells, graph = screen(seed, **options)
    return cells, graph.induced(list(cells.var_names[:picked])) if picked else graph


def truth(worlds=20):
    for name, options in WORLDS.items():
        scores = [scored(*first_genes(seed, **options)) for seed in range(FIRST, FIRST + worlds)]
        refuted, mean = sum(s.p_value < 0.05 for s in scores), np.mean([s.value for s in scores])
        print(f"{name}: refuted in {refuted} of {worlds}, mean {mean:.3f}", flush=True)


def power(worlds=10):
    """How often one missing or reversed edge is refuted, given the imputed depth and given the true one."""
    refuted = []
    for seed in range(FIRST, FIRST + worlds):
        cells, graph = screen(seed, seen=0.7, depth=0.5)
        edges = list(graph.edges)
        wrong = {f"missing {edge}": [e for e in edges if e != edge] for edge in edges[::2]}
        turned = {f"reversed {edge}": [e[::-1] if e == edge else e for e in edges] for edge in edges[1::2]}
        wrong |= {
            name: some for name, some in turned.items() if nx.is_directed_acyclic_graph(nx.DiGraph(some))
        }
        graphs = {name: ikl.Graph(some, graph.nodes) for name, some in wrong.items()}
        for depth in None, "depth":
            envs = ikl.Environments.from_frame(with_true_depth(cells), "perturbation", depth=depth)
            p_values = ikl.compare(envs, graphs).table.p_value
            refuted += [(depth or "imputed", name.split()[0], p < 0.05) for name, p in p_values.items()]
    print(pd.DataFrame(refuted).groupby([1, 0])[2].agg(["mean", "size"]), flush=True)


def independent(worlds=2):
    for genes, bystanders, level in (
        (3, 0, 1),
        (4, 0, 3),
        (5, 0, 0),
        (12, 188, 1),
        (12, 0, 1),
        (12, 0, 4),
        (50, 0, 0),
        (200, 0, 1),
        (200, 0, -2),
    ):
        options = {"genes": genes, "bystanders": bystanders, "level": level, "parents": 0, "depth": 0.5}
        options["sizes"] = (500,) * min(genes + 1, 5)
        values = [scored(*screen(seed, **options)).value for seed in range(FIRST, FIRST + worlds)]
        print(f"{genes} of {genes + bystanders} genes at level {level}: {np.round(values, 3)}", flush=True)


def measurement():
    """A chain acts through the rates, of which the counts are noisy readings."""
    rng, names = np.random.default_rng(FIRST), ["G0", "G1", "G2"]
    labels, logs = np.repeat(["control", *names], 5000), [0]
    for name in names:
        logs.append(0.8 * logs[-1] + rng.normal(0, 0.6, len(labels)) - 1.5 * (labels == name))
    for mean in 1, 10, 100:
        counts = pd.DataFrame(rng.poisson(mean * np.exp(logs[1:])).T, columns=names).assign(
            perturbation=labels
        )
        score = ikl.score(
            ikl.Environments.from_frame(counts), [["G0", "G1"], ["G1", "G2"]], estimator="counts"
        )
        print(f"median count {mean}: the true chain scores {score.value:.4f} ± {score.stderr:.4f}")


def public(name):
    return Path(os.environ["IKL_TEST_DATA"], "single_cell", name)


def shuffled(shuffles=10):
    cells = log_normalised(anndata.read_h5ad(public("papalexi_299genes.h5ad")))
    labels, graph = (
        cells.obs.perturbation.to_numpy(),
        [("JAK2", "STAT1"), ("IFNGR2", "STAT1"), ("STAT1", "PSMB9")],
    )
    for seed in range(FIRST, FIRST + shuffles):
        cells.obs["perturbation"] = np.random.default_rng(seed).permutation(labels)
        score = ikl.score(ikl.Environments.from_frame(cells, "perturbation"), graph)
        sums, changed = score.terms.sum(axis=1), (score.findings.table.kind == "changed mechanism").sum()
        terms = f"{sums.mean():.3f} ± {sums.sem():.3f}"
        print(f"{score.value:.2f} ± {score.stderr:.2f}, terms {terms}, {changed} changed", flush=True)


def paired(splits=10, parts=4):
    """The reported error of a difference, over its spread between disjoint parts of the Dixit cells."""
    cells, folder = anndata.read_h5ad(public("dixit_24genes.h5ad")), public("dixit_graphs")
    read = {"rows": "cause", "names": folder / "gene-names.csv"}
    graphs = {path.stem: ikl.read_graph(path, **read) for path in sorted(folder.glob("*.txt"))}
    graphs["empty"] = ikl.Graph(nodes=list(cells.var_names))
    variances, reported = [], []
    for seed in range(FIRST, FIRST + splits):
        part = np.random.default_rng(seed).permutation(cells.n_obs) % parts
        tables = []
        for at in range(parts):
            board = ikl.compare(ikl.Environments.from_frame(cells[part == at], "perturbation"), graphs)
            tables.append(board.table)
        for table in tables:  # each is paired with its own best
            best = table.index[table.diff_stderr == 0][0]
            differences = pd.DataFrame([other.ikl - other.ikl[best] for other in tables])
            variances.append(differences.var().drop(best))
            reported.append(table.diff_stderr.drop(best) ** 2)
    print((pd.DataFrame(reported).mean() / pd.DataFrame(variances).mean()) ** 0.5)


def write_screen(path, genes, total, step=20_000):
    import h5py
    from anndata.io import sparse_dataset, write_elem

    rng, parents, names = np.random.default_rng(1), network(genes), [f"g{i}" for i in range(genes)]
    levels, targets = (
        rng.normal(-1.5, 1, genes),
        np.where(rng.random(total) < 0.05, genes, rng.integers(genes, size=total)),
    )
    with h5py.File(path, "w") as file:
        for start in range(0, total, step):
            target = targets[start : start + step]
            counts, depth = np.zeros((genes, len(target)), np.float32), rng.normal(0, 0.5, len(target))
            for i, weights in enumerate(parents):
                effects = sum(0.7 * w * np.log1p(counts[p]) for p, w in weights.items())
                counts[i] = rng.poisson(np.exp(levels[i] + depth + effects - 1.5 * (target == i)))
            if start:
                sparse_dataset(file["X"]).append(sparse.csr_matrix(counts.T))
            else:
                write_elem(file, "X", sparse.csr_matrix(counts.T))
        labels = pd.Categorical.from_codes(targets, [*names, "control"])
        write_elem(file, "obs", pd.DataFrame({"perturbation": labels}).rename(index=str))
        write_elem(file, "var", pd.DataFrame(index=names))


def score_screen(path, genes):
    graph = ikl.Graph.from_parents({f"g{i}": [f"g{p}" for p in ps] for i, ps in enumerate(network(genes))})
    graphs = {"truth": graph} | {f"edited {i}": edited(np.random.default_rng(i), graph, 20) for i in range(4)}
    board = ikl.compare(ikl.read_environments(path, "perturbation"), graphs)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return board.table, f"{board}\n{time.process_time():.0f} CPU seconds, {peak:,.0f} MB at the peak"


def large_screen(genes=1000, total=1_000_000):
    """From disk, and then again on a local Dask cluster."""
    from dask.distributed import Client

    with tempfile.TemporaryDirectory() as folder:
        alone(write_screen, path := Path(folder, "cells.h5ad"), genes, total)
        table, report = alone(score_screen, path, genes)
        print(report, flush=True)
        with Client(n_workers=2, threads_per_worker=1, dashboard_address=None):
            there = score_screen(path, genes)[0]
        pd.testing.assert_frame_equal(there, table, rtol=1e-6)
        print("The same on a cluster.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (truth, power, independent, measurement, shuffled, paired)}
    parts["screen"] = large_screen
    for name in sys.argv[1:] or parts:
        parts[name]()
