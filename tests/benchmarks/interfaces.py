"""The time of every public function and command, on a small and a large input.

Each job starts from fresh environments, so that none profits from another's statistics.
"""

import importlib.util
import inspect
import re
import subprocess
import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
from typer.main import get_command

import ikl
from ikl.cli import app
from tests.benchmarks.timing import timed
from tests.worlds import edited, gaussian_world, true_then_false

# Variables, experiments, rows of each and candidates; a network; latents, features and cells a condition.
SMALL = (10, 5, 500, 5), "alarm", (3, 20, 300)
LARGE = (300, 60, 2000, 50), "munin", (8, 100, 1000)


def command(*arguments):
    """A job that runs a command. Its `line` is for those who would run it otherwise."""
    line = [sys.executable, "-m", "ikl", *map(str, arguments)]
    job = partial(subprocess.run, line, check=True, capture_output=True)
    job.line = line
    return job


def drawn(plot):
    plot().figure.canvas.draw()
    plt.close("all")


class Study:
    """A Gaussian truth, its samples and candidates, in memory and as files."""

    def __init__(self, folder, nodes, experiments, rows, candidates):
        rng = np.random.default_rng(7)
        self.folder, self.rows = folder, rows
        self.truth, self.exact = gaussian_world(rng, nodes, experiments, 1.5)
        self.frame, self.targets = self.exact.sample(rows).to_frame("env"), dict(self.exact.targets)
        self.graphs = {f"g{i}": edited(rng, self.truth.graph, 5) for i in range(candidates)}
        self.graph, self.ranked = self.graphs["g0"], true_then_false(rng, self.truth.graph, nodes)
        self.model, self.board = ikl.markov_projection(self.truth, self.graph), self.compare()

    def envs(self, **targets):
        return ikl.Environments.from_frame(self.frame, "env", self.targets | targets)

    def models(self):
        return ikl.Environments(self.exact.sources, self.targets)

    def compare(self, **options):
        return ikl.compare(self.envs(), self.graphs, **options)

    def written(self, name, rows, columns=("from", "to")):
        pd.DataFrame(rows, columns=columns).to_csv(path := self.folder / f"{name}.csv", index=False)
        return path


def scoring(study):
    envs, models, graph, truth = study.envs, study.models, study.graph, study.truth
    node, held = graph.order[-1], list(study.targets)[1::2]
    cyclic = ikl.Graph([*graph.edges, *((b, a) for a, b in graph.edges[::20])], graph.nodes)

    def held_out():
        train, test = envs().split(hold_out=held)
        return ikl.compare(test, study.graphs, train=train)

    def changed():
        linear = ikl.replace(node, ikl.Linear())
        changes = {"do": [ikl.do(node, 0)], "shift": [ikl.shift(node, 1)], "replace": [linear]}
        return ikl.Environments.from_model(ikl.GaussianModel(truth.mechanisms), changes)

    return {
        "`Environments.from_frame`": envs,
        "`from_model` with `do`, `shift`, `replace`": changed,
        "`sample` and `split`": lambda: study.exact.sample(study.rows).split(),
        "`as_graph`": lambda: ikl.as_graph(graph.to_networkx()),
        "`score`": lambda: ikl.score(envs(), graph),
        "`score`, terms and findings": lambda: (s := ikl.score(envs(), graph), s.terms, s.findings),
        "`score`, a CPDAG": lambda: ikl.score(envs(), ikl.cpdag(graph)),
        "`score`, a cyclic graph": lambda: ikl.score(envs(), cyclic),
        "`score`, `acyclic=`": lambda: ikl.score(envs(), cyclic, acyclic=True),
        "`score`, an `Ensemble`": lambda: ikl.score(envs(), ikl.Ensemble(list(study.graphs.values()))),
        "`compare`": study.compare,
        "`compare`, `truth=`": lambda: study.compare(truth=truth.graph),
        "`compare`, `train=`": held_out,
        "`compare`, `off_targets=`": lambda: study.compare(off_targets=True),
        "`compare`, `unknown` and `activity`": lambda: ikl.compare(
            envs(e0=[ikl.unknown()], e1=[ikl.activity(graph.order[0])]), study.graphs
        ),
        "`compare`, exact": lambda: ikl.compare(models(), study.graphs),
        "`kl`": lambda: ikl.kl(truth, study.model),
        "`markov_projection`": lambda: ikl.markov_projection(truth, graph),
        "`marginal`": lambda: ikl.marginal(truth, graph.nodes[::2]),
        "`decompose`": lambda: ikl.decompose(models(), study.model),
        "`intervened_model`": lambda: ikl.intervened_model(models(), study.model, "e0"),
        "`restricted_ikl`": lambda: ikl.restricted_ikl(envs(), graph),
        "`expectation_bound`": lambda: ikl.expectation_bound(0.01, 1.0, 0.1),
        "`sweep`": lambda: ikl.sweep(envs(), study.ranked),
        "`effects`": lambda: ikl.effects(envs(), graph),
        "`summarize`, ten boards": lambda: ikl.summarize(dict.fromkeys(range(10), study.board)),
    }


def design(study):
    envs, graph, targets, board = study.envs, study.graph, study.targets, study.board
    return {
        "`verify`": lambda: ikl.verify(graph, targets),
        "`suggest`": lambda: ikl.suggest(graph, targets),
        "`suggest`, from a board": lambda: ikl.suggest(study.compare(), budget=3),
        "`unblocked_path`": lambda: ikl.unblocked_path(graph, graph.order[:1], graph.order[-1]),
        "`flipped_terms`": lambda: ikl.flipped_terms(graph, next(ikl.members(graph)), targets),
        "`cpdag`, `count_members`, ten `members`": lambda: (
            ikl.cpdag(graph),
            ikl.count_members(graph),
            list(islice(ikl.members(graph), 10)),
        ),
        "`orient`": lambda: ikl.orient(envs(), graph),
        "`refine`": lambda: ikl.refine(envs(), graph),
        "`refine`, from nothing": lambda: ikl.refine(envs()),
        "`plot`, a board": lambda: drawn(board.plot),
        "`plot`, a graph": lambda: drawn(graph.plot),
        "`save`, the report": lambda: board.save(study.folder / "report.html"),
    }


def files(study):
    folder = study.folder
    table = study.written("cells", study.frame.round(4), None)
    listed = [(env, node) for env, nodes in study.targets.items() for node in nodes or [""]]
    hit = study.written("targets", listed, ["environment", "target"])
    paths = [study.written(name, graph.edges) for name, graph in study.graphs.items()]
    nx.write_gml(study.graph.to_networkx(), whole := folder / "graph.gml")  # it keeps isolated targets
    for board in (boards := [folder / f"board{i}.json" for i in range(3)]):
        study.board.save(board)
    data = ["--env", "env", "--targets", hit]
    return {
        "`read_environments`, CSV": lambda: ikl.read_environments(table, "env", hit),
        "`read_graph`": lambda: ikl.read_graph(paths[0]),
        "`ikl --version`": command("--version"),
        "`ikl score`": command("score", table, *paths, *data),
        "`ikl verify`": command("verify", whole, *data[2:]),
        "`ikl suggest`": command("suggest", whole, *data[2:]),
        "`ikl orient`": command("orient", table, paths[0], *data),
        "`ikl refine`": command("refine", table, paths[0], *data),
        "`ikl sweep`": command("sweep", table, study.written("ranked", study.ranked), *data),
        "`ikl effects`": command("effects", table, paths[0], *data),
        "`ikl summarize`": command("summarize", *boards),
    }


def latent(folder, latents, features, rows):
    """The first jobs train and save the model that the others use."""
    import anndata

    world = ikl.latent.random_world(latents, features)
    (cells, _), (held, true) = world.data(rows), world.data(rows, seed=1)
    genes = held.drop(columns="perturbation").rename(index=str)
    annotated = anndata.AnnData(genes, held[["perturbation"]].rename(index=str))
    cells.to_csv(table := folder / "latent.csv", index=False)
    annotated.write_h5ad(h5ad := folder / "held.h5ad")
    vae, labels = ikl.latent.DiscrepancyVAE(latents), ("perturbation", "ctrl")
    flags, model = ["--env", "perturbation", "--control", "ctrl"], folder / "vae"
    return {
        "`random_world`, `paper_chain`, `data`": lambda: (
            ikl.latent.random_world(latents, features).data(rows),
            ikl.latent.paper_chain().data(rows),
        ),
        "`DiscrepancyVAE.fit`": lambda: vae.fit(cells, *labels),
        "`save` and `load`": lambda: (vae.save(model), type(vae).load(model)),
        "`encode` and `sample`": lambda: (vae.encode(held), vae.sample(["A", "B"], 1000)),
        "`annotate` and `escaped`": lambda: (vae.annotate(annotated), vae.escaped(annotated)),
        "`predict`": vae.predict,
        "`latent.score`": lambda: ikl.latent.score(vae, held, *labels),
        "`latent.compare`": lambda: ikl.latent.compare(vae, held, {"chain": [("U0", "U1")]}, *labels),
        "`latent.rank`": lambda: ikl.latent.rank({"a": vae, "b": model}, held, *labels),
        "`latent.evaluate`": lambda: ikl.latent.evaluate(vae, held, *labels),
        "`mmd`": lambda: ikl.latent.mmd(genes[:rows], genes[-rows:]),
        "`measure_recovery`": lambda: ikl.latent.measure_recovery(vae, world, held, true),
        "`ikl vae train`": command("vae", "train", table, *flags, "--output", folder / "trained"),
        "`ikl vae score`": command("vae", "score", model, h5ad, *flags),
        "`ikl vae rank`": command("vae", "rank", h5ad, model, folder / "trained", *flags),
        "`ikl vae annotate`": command("vae", "annotate", model, h5ad, "-o", folder / "annotated.h5ad"),
        "`ikl vae predict`": command("vae", "predict", model, "-o", folder / "predicted.h5ad"),
    }


def jobs(folder, data, size):
    plt.switch_backend("agg")
    study = Study(folder, *size[0])
    found = scoring(study) | design(study) | files(study)
    if data is not None:
        found["`read_model`"] = lambda: ikl.read_model(data / f"networks/{size[1]}.bif.gz")
    return found | (latent(folder, *size[2]) if importlib.util.find_spec("torch") else {})


def untimed(labels):
    """The public functions and commands that no label names."""
    names = {name for name in dir(ikl) if inspect.isfunction(getattr(ikl, name))}
    inner = {name for name in ikl.latent.__all__ if inspect.isfunction(getattr(ikl.latent, name))}
    commands = get_command(app).commands
    names |= {f"ikl {name}" for name in commands if name != "vae"}
    names |= {f"ikl vae {name}" for name in commands["vae"].commands}
    named = set(re.findall("`([^`]+)`", " ".join(labels)))
    return sorted((names | {f"latent.{name}" for name in inner - (named - names)}) - named)


def seconds(job):
    """A quick job runs twice, since its first run may be mostly imports."""
    first = timed(job)[0]
    return first if first > 1 or hasattr(job, "line") else min(first, timed(job)[0])


def main(data):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        small, large = jobs(Path(one), data, SMALL), jobs(Path(other), data, LARGE)
        print("\n| Seconds | Small | Large |\n|---|---:|---:|")
        for what in small:
            times = (
                np.format_float_positional(seconds(job[what]), 2, False, False, "-") for job in (small, large)
            )
            print(f"| {what} | {' | '.join(times)} |", flush=True)
    if missing := untimed(small):
        print(f"Not timed: {', '.join(missing)}")
