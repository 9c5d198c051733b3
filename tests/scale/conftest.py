import numpy as np
import pandas as pd
import pytest

import ikl

TARGETS = {"ctrl": [], "a": ["a"], "b": ["b"], "gone": ["unread"]}
GRAPHS = {
    "true": [("a", "b"), ("b", "c")],
    "reversed": [("c", "b"), ("b", "a")],
    "fork": [("a", "b"), ("a", "c")],
}


class Chain:
    """Rows from a -> b -> c with their environments interleaved, and what is asked of them."""

    @staticmethod
    def frame(kind="gaussian", rows=3000):
        rng = np.random.default_rng(0)
        env = rng.choice(list(TARGETS), rows)
        a = rng.normal(size=rows) + (env == "a")
        b = (np.sin(2 * a) if kind == "nonlinear" else a) + rng.normal(size=rows) + (env == "b")
        frame = pd.DataFrame({"a": a, "b": b, "c": b + rng.normal(size=rows)})
        if kind == "categorical":
            frame = (frame > 0).astype(int).assign(c=np.where(frame.c > 1, "high", "low"))
            frame.loc[np.flatnonzero(env == "a")[-3:], "c"] = "late"  # a state that only the last chunk has
            frame.loc[env == "gone", "b"] = 7  # and one that is set aside
        return frame.assign(env=env, unread=0.5, batch=rng.choice(["u", "v"], rows))

    @staticmethod
    def read(data, **options):
        return ikl.read_environments(data, "env", TARGETS, columns=["a", "b", "c"], **options)

    @staticmethod
    def board(envs, estimator="auto"):
        graphs = {name: ikl.Graph(edges) for name, edges in GRAPHS.items()}
        return (
            ikl.compare(envs, graphs, estimator=estimator)
            .table[["ikl", "stderr", "diff_stderr"]]
            .sort_index()
        )


@pytest.fixture
def chain():
    return Chain
