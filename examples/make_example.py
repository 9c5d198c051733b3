"""Write the small simulated study in this folder: python examples/make_example.py [FOLDER]."""

import sys
from pathlib import Path

import pandas as pd

import ikl

TRUTH = ikl.GaussianModel(
    {
        "Signal": ikl.Linear(),
        "Kinase": ikl.Linear({"Signal": 0.9}, variance=0.5),
        "Stress": ikl.Linear(),
        "Factor": ikl.Linear({"Kinase": 0.8, "Stress": -0.6}, variance=0.5),
        "Repair": ikl.Linear({"Stress": 0.7}),
        "Growth": ikl.Linear({"Factor": 1.1}, variance=0.8),
    }
)
EXPERIMENTS = {
    "control": [],
    "kinase_off": [ikl.do("Kinase", -2.0)],
    "heat": [ikl.shift("Stress", 2.0)],
    "factor_up": [ikl.shift("Factor", 1.5)],
}
EDGES = list(TRUTH.graph.edges)
GRAPHS = {
    "pathway": EDGES,
    "extra_edge": [*EDGES, ("Signal", "Growth")],
    "missing_edge": [edge for edge in EDGES if edge != ("Stress", "Factor")],
    "reversed_edge": [edge[::-1] if edge == ("Signal", "Kinase") else edge for edge in EDGES],
}


def main(folder):
    envs = ikl.Environments.from_model(TRUTH, EXPERIMENTS).sample(250, seed=0)
    targets = [(name, target) for name, nodes in envs.targets.items() for target in nodes or [""]]
    tables = {
        "cells": envs.to_frame("condition").round(3),
        "targets": pd.DataFrame(targets, columns=["environment", "target"]),
        **{
            f"graphs/{name}": pd.DataFrame(edges, columns=["cause", "effect"])
            for name, edges in GRAPHS.items()
        },
    }
    (folder / "graphs").mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, lineterminator="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
