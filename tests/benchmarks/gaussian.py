"""A sweep of Gaussian candidates, beside pgmpy's fit and log-likelihood for each."""

import numpy as np

import ikl
from tests.benchmarks.timing import timed
from tests.worlds import edited, gaussian_world


def sweep(seed, nodes=100, experiments=50, rows=1000, candidates=1000, edits=20):
    rng = np.random.default_rng(seed)
    truth, envs = gaussian_world(rng, nodes, experiments)
    graphs = {f"g{i}": edited(rng, truth.graph, edits).to_networkx() for i in range(candidates)}
    return envs.sample(rows, seed).to_frame("env"), dict(envs.targets), graphs


def ours(frame, targets, graphs):
    return ikl.compare(ikl.Environments.from_frame(frame, env="env", targets=targets), graphs).table


def pgmpy_log_likelihood(values, graph):
    from pgmpy.models import LinearGaussianBayesianNetwork

    network = LinearGaussianBayesianNetwork()
    network.add_nodes_from(graph.nodes)
    network.add_edges_from(graph.edges)
    network.fit(values)
    return network.log_likelihood(values)


def least_squares_loss(frame, targets, graph):
    """IKL plus a constant, by plain least squares on the rows."""
    total = 0.0
    for node in graph.nodes:
        hit = [env for env, nodes in targets.items() if node in nodes]
        for part in [frame[~frame.env.isin(hit)], *(frame[frame.env == env] for env in hit)]:
            x = np.column_stack([np.ones(len(part)), part[list(graph.pred[node])]])
            if part[node].nunique() > 1:
                left = part[node] - x @ np.linalg.lstsq(x, part[node])[0]
                total += len(part) / len(frame) * np.log(np.mean(left**2)) / 2
    return total


def rows(data=None):
    yield row(2027)
    yield row(2028, nodes=60, experiments=20, rows=3000, candidates=2000, edits=10)


def row(seed, **size):
    frame, targets, graphs = sweep(seed, **size)
    ours(*sweep(0, 5, 2, 100, 2, 1))  # imports
    ours_s, table = timed(ours, frame, targets, graphs, repeats=3)
    some, values = list(graphs)[:3], frame.drop(columns="env")
    checked = np.array([least_squares_loss(frame, targets, graphs[name]) for name in some])
    assert np.allclose(np.diff(table.loc[some, "ikl"]), np.diff(checked), atol=2e-3)
    # The peer is spared the targets: it fits once to all rows, which is less than IKL needs.
    pgmpy_log_likelihood(values.head(500), graphs[some[0]])
    each = np.mean([timed(pgmpy_log_likelihood, values, graphs[name])[0] for name in some])
    return {
        "work": f"{len(graphs):,} candidates, {values.shape[1]} Gaussian variables, {len(targets)} environments",
        "peer": "pgmpy",
        "ours_s": ours_s,
        "peer_s": each * len(graphs),
        "target": 1000,
        "again": lambda: ours(frame, targets, graphs),
    }
