"""One Sachs graph with its baselines and p-value, beside DoWhy's `falsify_graph`."""

import os

import numpy as np
import pandas as pd

import ikl
from ikl.io.targets import read_targets
from tests.benchmarks.timing import timed

TIMED = 5  # of DoWhy's independence tests


def dowhy_seconds(graph, values):
    """List the tests that a default run makes, time some, and scale as if all cores shared them perfectly."""
    from dowhy.gcm import config
    from dowhy.gcm.falsify import falsify_graph
    from dowhy.gcm.independence_test import kernel_based
    from threadpoolctl import threadpool_limits

    config.set_default_n_jobs(1)
    tests = []

    def note(*columns):
        tests.append(columns)
        return 0.5

    falsify_graph(graph, values, False, note, note, show_progress_bar=False, n_jobs=1)
    with threadpool_limits(1):
        kernel_based(*(column[:100] for column in tests[0]))
        some = np.random.default_rng(0).choice(len(tests), TIMED, replace=False)
        return np.mean([timed(kernel_based, *tests[at])[0] for at in some]) * len(tests) / os.cpu_count()


def rows(data):
    frame, targets = pd.read_csv(data / "sachs/log_levels.csv"), read_targets(data / "sachs/targets.csv")
    graph = ikl.read_graph(data / "sachs/graphs/consensus.csv").to_networkx()

    def ours():
        return ikl.compare(
            ikl.Environments.from_frame(frame, "condition", targets), {"consensus": graph}
        ).table

    ours_s, table = timed(ours, repeats=2)
    assert table["p_value"].item() < 0.001 and table["gain"].item() > 0
    yield {
        "work": "One graph with its baselines and p-value; Sachs",
        "peer": "DoWhy's falsify_graph",
        "ours_s": ours_s,
        "peer_s": dowhy_seconds(graph, frame.drop(columns="condition")),
        "target": 100,
        "again": ours,
    }
