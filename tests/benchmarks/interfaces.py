"""The time of every public function and command on a small and a large input, and how time grows."""

import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

import ikl
from tests.benchmarks import gaussian
from tests.benchmarks.timing import timed
from tests.worlds import edited, gaussian_world

SIZES = {
    "small": (10, 5, 500, 5),
    "large": (300, 60, 2000, 50),
}  # variables, experiments, rows of each, candidates


def command(*arguments):
    subprocess.run([sys.executable, "-m", "ikl", *map(str, arguments)], check=True, capture_output=True)


def jobs(folder, nodes, experiments, rows, candidates):
    """Each job starts from fresh environments, so that none profits from another's statistics."""
    rng = np.random.default_rng(7)
    truth, exact = gaussian_world(rng, nodes, experiments, 1.5)
    frame, targets = exact.sample(rows).to_frame("env"), dict(exact.targets)
    graphs = {f"g{i}": edited(rng, truth.graph, 5) for i in range(candidates)}
    graph, other = graphs["g0"], ikl.markov_projection(truth, graphs["g0"])
    table, hit, paths = (
        folder / "cells.csv",
        folder / "targets.csv",
        [folder / f"{name}.csv" for name in graphs],
    )
    frame.round(4).to_csv(table, index=False)
    listed = [(env, node) for env, nodes in targets.items() for node in nodes or [""]]
    pd.DataFrame(listed, columns=["environment", "target"]).to_csv(hit, index=False)
    for path, one in zip(paths, graphs.values()):
        pd.DataFrame(one.edges, columns=["from", "to"]).to_csv(path, index=False)
    nx.write_gml(
        graph.to_networkx(), whole := folder / "graph.gml"
    )  # an edge list would lose isolated targets

    def envs():
        return ikl.Environments.from_frame(frame, "env", targets)

    def models():
        return ikl.Environments(exact.sources, targets)

    board, data = ikl.compare(envs(), graphs), ["--env", "env", "--targets", hit]
    return {
        "`read_environments`, CSV": lambda: ikl.read_environments(table, "env", hit),
        "`Environments.from_frame`": envs,
        "`sample` and `split`": lambda: exact.sample(rows).split(),
        "`read_graph`": lambda: ikl.read_graph(paths[0]),
        "`as_graph`": lambda: ikl.as_graph(graph.to_networkx()),
        "`score`": lambda: ikl.score(envs(), graph),
        "`score`, terms and findings": lambda: (s := ikl.score(envs(), graph), s.terms, s.findings),
        "`compare`": lambda: ikl.compare(envs(), graphs).table,
        "`compare`, `truth=`": lambda: ikl.compare(envs(), graphs, truth=truth.graph).table,
        "`compare`, exact": lambda: ikl.compare(models(), graphs).table,
        "`kl`": lambda: ikl.kl(truth, other),
        "`markov_projection`": lambda: ikl.markov_projection(truth, graph),
        "`decompose`": lambda: ikl.decompose(models(), other),
        "`intervened_model`": lambda: ikl.intervened_model(models(), other, "e0"),
        "`restricted_ikl`": lambda: ikl.restricted_ikl(envs(), graph),
        "`verify`": lambda: ikl.verify(graph, targets),
        "`suggest`": lambda: ikl.suggest(graph, targets),
        "`unblocked_path`": lambda: ikl.unblocked_path(graph, graph.order[:1], graph.order[-1]),
        "`flipped_terms`": lambda: ikl.flipped_terms(graph, next(ikl.members(graph)), targets),
        "`cpdag` and `count_members`": lambda: (ikl.cpdag(graph), ikl.count_members(graph)),
        "`orient`": lambda: ikl.orient(envs(), graph),
        "`save`, the report": lambda: board.save(folder / "report.html"),
        "`ikl --version`": lambda: command("--version"),
        "`ikl score`": lambda: command("score", table, *paths, *data),
        "`ikl verify`": lambda: command("verify", whole, *data[2:]),
        "`ikl suggest`": lambda: command("suggest", whole, *data[2:]),
        "`ikl orient`": lambda: command("orient", table, paths[0], *data),
    }


def latent_jobs(folder, latents, features, rows):
    cells = ikl.latent.random_world(latents, features).data(rows)[0]
    cells.to_csv(table := folder / "latent.csv", index=False)
    vae, labels = ikl.latent.DiscrepancyVAE(latents), ["--env", "perturbation", "--control", "ctrl"]
    return {
        "`DiscrepancyVAE.fit`": lambda: vae.fit(cells, "perturbation", "ctrl"),
        "`encode` and `sample`": lambda: (vae.encode(cells), vae.sample(["A", "B"], 1000)),
        "`save` and `load`": lambda: (vae.save(folder / "vae"), type(vae).load(folder / "vae")),
        "`latent.score`": lambda: ikl.latent.score(vae, cells, "perturbation", "ctrl"),
        "`ikl vae train`": lambda: command("vae", "train", table, *labels, "--output", folder / "trained"),
        "`ikl vae score`": lambda: command("vae", "score", folder / "trained", table, *labels),
    }


def seconds(job):
    first = timed(job)[0]
    return first if first > 3 else min(first, timed(job)[0])


def times(data):
    """Seconds for each job, by size."""
    found = {}
    for size, network, latent in [("small", "alarm", (3, 20, 300)), ("large", "munin", (8, 100, 1000))]:
        with tempfile.TemporaryDirectory() as name:
            work = jobs(Path(name), *SIZES[size])
            if data is not None:
                work["`read_model`"] = lambda network=network: ikl.read_model(
                    data / f"networks/{network}.bif.gz"
                )
            if importlib.util.find_spec("torch"):
                work |= latent_jobs(Path(name), *latent)
            found[size] = {what: seconds(job) for what, job in work.items()}
    return pd.DataFrame(found)


def growth():
    """How many times longer a Gaussian comparison takes with ten times the rows, environments or candidates."""
    base = {"nodes": 50, "experiments": 19, "rows": 2000, "candidates": 300, "edits": 10}

    def cost(**change):
        return timed(gaussian.ours, *gaussian.sweep(5, **base | change), repeats=2)[0]

    start = cost()
    larger = {
        "rows": {"rows": 20_000},
        "environments": {"experiments": 199},
        "candidates": {"candidates": 3000},
    }
    return {what: cost(**change) / start for what, change in larger.items()}
