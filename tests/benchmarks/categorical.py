"""Time `ikl.compare` on categorical samples beside pyAgrum's learner."""

from functools import partial
from importlib.resources import files

import numpy as np

import ikl
from tests.benchmarks.timing import timed
from tests.worlds import edited

NETWORKS = ["alarm", "insurance", "child", "hailfinder", "hepar2", "win95pts"]  # the first two were profiled


def world(truth, environments, rng):
    """An observational environment, and others that each fix one node or redraw its table."""
    nodes = sorted(truth.graph.nodes)
    changes = {"control": []}
    for number, at in enumerate(np.resize(rng.permutation(len(nodes)), environments - 1)):
        table = truth.mechanisms[nodes[at]]
        if number % 2:
            change = ikl.do(nodes[at], table.states[rng.integers(len(table.states))])
        else:
            drawn = rng.dirichlet(np.ones(len(table.states)), table.probabilities.shape[:-1])
            change = ikl.replace(nodes[at], ikl.Table(table.states, drawn, table.parents))
        changes[f"experiment {number}"] = [change]
    return ikl.Environments.from_model(truth, changes)


def job(folder, network="alarm", environments=11, size=10_000, candidates=1000):
    """One table of all rows, the targets, and the candidates."""
    rng, truth = np.random.default_rng(0), ikl.read_model(folder / f"{network}.bif.gz")
    envs = world(truth, environments, rng).sample(size, seed=0)
    graphs = {f"g{i}": edited(rng, truth.graph, 8) for i in range(candidates)}
    return envs.to_frame("environment"), dict(envs.targets), graphs


def ours(frame, targets, graphs):
    envs = ikl.Environments.from_frame(frame, env="environment", targets=targets)
    return ikl.compare(envs, graphs).table["ikl"]


def pyagrum(frame, targets, graphs):
    """Each graph's plug-in loss, from one learner that has every distinct family scored once.

    The peer loads the rows only once and ignores the targets, which is less than the score needs.
    """
    import pyagrum as gum

    learner = gum.BNLearner(frame.drop(columns="environment"))
    learner.useNoPrior()
    known, totals = {}, []
    for graph in graphs.values():
        families = [(node, tuple(sorted(parents))) for node, parents in graph.parents.items()]
        for node, parents in families:
            if (node, parents) not in known:
                known[node, parents] = learner.logLikelihood([node], list(parents))
        totals.append(sum(known[family] for family in families))
    return -np.array(totals) * np.log(2) / len(frame)


def check(frame, graphs, theirs):
    """With all rows as one environment, both must give the same differences, up to the plug-in's bias."""
    found = ours(frame.assign(environment="all"), {"all": []}, graphs)[list(graphs)].to_numpy()
    gap = found - theirs - np.median(found - theirs)
    # The plug-in can only be too low, and is so by much for the few graphs with a huge table.
    assert gap.min() > -0.02 and np.quantile(gap, 0.9) < 0.02, np.quantile(gap, [0, 0.9, 1])


def rows(data):
    """The better of two runs for each side."""
    for network in NETWORKS:
        frame, targets, graphs = inputs = job(files("pgmpy") / "utils" / "example_models", network)
        ours_s, (peer_s, theirs) = timed(ours, *inputs, repeats=2)[0], timed(pyagrum, *inputs, repeats=2)
        check(frame, graphs, theirs)
        yield {
            "work": f"{len(graphs):,} candidates 8 edits away; {network}; {len(targets)} environments",
            "peer": "pyAgrum's learner",
            "ours_s": ours_s,
            "peer_s": peer_s,
            "target": 4,
            "again": partial(ours, *inputs),
        }
