"""Exact categorical IKL and KL beside pyAgrum's LazyPropagation.

The peer is timed on its marginals alone: each distinct family once per
environment, from one junction tree where that holds the family, and by a query of its own otherwise. It runs with
whichever setting is quickest on the first environment: one thread or several, and on small networks one tree for all.
"""

import os
from importlib.resources import files
from itertools import product

import numpy as np
from scipy.special import xlogy

import ikl
from tests.benchmarks.timing import timed
from tests.worlds import edited

NETWORKS = ("alarm", "hepar2", "andes", "pigs", "munin")
FROM_PGMPY = ("hailfinder", "hepar2", "win95pts")  # bnlearn's networks of 50 to 100 nodes, which pgmpy ships


def experiments(truth, rng):
    """An observational environment and 20 with one target each, hard and soft in turn."""
    nodes, changes = sorted(truth.graph.nodes), {"obs": []}
    for e, i in enumerate(rng.choice(len(nodes), 20, replace=False)):
        node, old = nodes[i], truth.mechanisms[nodes[i]]
        new = rng.dirichlet(np.ones(len(old.states)), old.probabilities.shape[:-1])
        soft = ikl.replace(node, ikl.Table(old.states, new, old.parents))
        changes[f"e{e}"] = [soft if e % 2 else ikl.do(node, old.states[rng.integers(len(old.states))])]
    models = {name: truth.intervene(*made) for name, made in changes.items()}
    return models, {name: [change.node for change in made] for name, made in changes.items()}


def refitted(truth, graph):
    """A model on `graph` that shares no table with the truth and rules nothing out."""
    tables = ikl.markov_projection(truth, graph).mechanisms
    return ikl.CategoricalModel(
        {
            v: ikl.Table(t.states, 0.9 * t.probabilities + 0.1 / len(t.states), t.parents)
            for v, t in tables.items()
        }
    )


def to_agrum(model):
    import pyagrum as gum

    network = gum.BayesNet()
    for node, states in model.states.items():
        network.add(gum.LabelizedVariable(node, "", list(states)))
    network.beginTopologyTransformation()
    for node, table in model.mechanisms.items():
        for parent in reversed(table.parents):
            network.addArc(parent, node)
    network.endTopologyTransformation()
    for node, table in model.mechanisms.items():
        network.cpt(node).fillWith(table.probabilities.ravel().tolist())
    return network


def peer_marginals(network, scopes, together, threads):
    """Each scope's marginal. `together` makes all scopes targets of one tree, which suits small networks."""
    import pyagrum as gum

    def posterior(engine, scope):
        return engine.jointPosterior(set(scope)) if len(scope) > 1 else engine.posterior(*scope)

    gum.setNumberOfThreads(threads)
    shared, found = gum.LazyPropagation(network), {}
    if together:
        for scope in scopes:
            shared.addJointTarget(set(scope))
    shared.makeInference()
    for scope in scopes:
        try:
            found[scope] = posterior(shared, scope)
        except gum.UndefinedElement:
            engine = gum.LazyPropagation(network)
            engine.addJointTarget(set(scope))
            found[scope] = posterior(engine, scope)
    return found


def peer(models, graphs, small):
    """The time for all the graphs' family marginals in each model, and a way to read those."""
    networks = {name: to_agrum(model) for name, model in models.items()}
    scopes = list({frozenset((v, *above)): None for graph in graphs for v, above in graph.parents.items()})
    first = next(iter(networks.values()))
    ways = product((False, True) if small else (False,), (1, min(os.cpu_count(), 8)))
    way = min(ways, key=lambda way: timed(peer_marginals, first, scopes, *way, repeats=2)[0])
    seconds, found = timed(
        lambda: {name: peer_marginals(network, scopes, *way) for name, network in networks.items()},
        repeats=3 if small or len(models) == 1 else 1,
    )

    def joint(env, node, parents):
        tensor = found[env][frozenset((node, *parents))]
        return tensor.toarray().transpose([tensor.names[::-1].index(v) for v in (*parents, node)])

    joint.networks = networks  # the tensors point into them
    return seconds, joint


def entropy(joint):
    """H(node | parents), from a family's marginal."""
    return xlogy(joint.sum(-1), joint.sum(-1)).sum() - xlogy(joint, joint).sum()


def peer_ikl(joint, truth, targets, graphs):
    """Definition 15 under the pooled fit, from the peer's marginals."""
    losses = {}
    for family in {family for graph in (truth, *graphs) for family in graph.parents.items()}:
        shared = [joint(env, *family) for env, hit in targets.items() if family[0] not in hit]
        own = [joint(env, *family) for env, hit in targets.items() if family[0] in hit]
        losses[family] = (entropy(sum(shared)) + sum(map(entropy, own))) / len(targets)
    least = sum(map(losses.get, truth.parents.items()))
    return [sum(map(losses.get, graph.parents.items())) - least for graph in graphs]


def compare_row(name, truth, rng, from_pgmpy=False):
    models, targets = experiments(truth, rng)
    given = {env: model.to_pgmpy() for env, model in models.items()} if from_pgmpy else models
    graphs = {f"g{i}": edited(rng, truth.graph, 10) for i in range(10)}

    def work():
        return ikl.compare(ikl.Environments(given, targets), graphs).table

    ours, table = timed(work, repeats=3)
    theirs, joint = peer(models, [truth.graph, *graphs.values()], small=len(truth.graph.nodes) < 100)
    expected = peer_ikl(joint, truth.graph, targets, graphs.values())
    np.testing.assert_allclose(table.loc[list(graphs), "ikl"], expected, rtol=0, atol=1e-9)
    what = f"Exact IKL{' from pgmpy models' * from_pgmpy}, 10 candidates, 21 environments: {name}"
    return what, ours, theirs, 12 if from_pgmpy else 10, work


def kl_row(name, truth, rng):
    model = refitted(truth, edited(rng, truth.graph, 10))

    def work():
        return float(ikl.kl(truth, model))

    ours, value = timed(work, repeats=3)
    theirs, joint = peer({"obs": truth}, [truth.graph, model.graph], small=False)
    cross = -sum(
        xlogy(joint("obs", v, t.parents), t.probabilities).sum() for v, t in model.mechanisms.items()
    )
    own = sum(entropy(joint("obs", *family)) for family in truth.graph.parents.items())
    np.testing.assert_allclose(value, cross - own, rtol=0, atol=1e-9)
    return f"Exact KL between different graphs: {name}", ours, theirs, 2, work


def cases(data, seed):
    for name in NETWORKS:
        truth = ikl.read_model(data / "networks" / f"{name}.bif.gz")
        for row in (compare_row, kl_row) if name in NETWORKS[2:] else (compare_row,):
            yield row(name, truth, np.random.default_rng(seed))
    for name in FROM_PGMPY:
        truth = ikl.read_model(files("pgmpy") / "utils" / "example_models" / f"{name}.bif.gz")
        yield compare_row(name, truth, np.random.default_rng(seed), from_pgmpy=True)


def rows(data, seed=0):
    for found in cases(data, seed):
        yield dict(
            zip(["work", "ours_s", "peer_s", "target", "again"], found), peer="pyAgrum's LazyPropagation"
        )
