"""The README's picture: five published graphs for the Sachs study, and where the best one is wrong.

IKL_TEST_DATA=DIR python -m tests.benchmarks.picture

DIR/sachs holds log_levels.csv, the natural logs of the flow cytometry data of Sachs et al. (Science, 2005);
targets.csv, with the targets of Wang et al. (2017); and graphs/, with an edge list for each published graph.
"""

import os
from pathlib import Path

from matplotlib.figure import Figure

import ikl

PICTURE = Path(__file__).parents[2] / "docs/sachs.png"


def main(folder):
    envs = ikl.read_environments(folder / "log_levels.csv", env="condition", targets=folder / "targets.csv")
    board = ikl.compare(envs, sorted(folder.glob("graphs/*.csv")))

    figure = Figure(figsize=(9.6, 2.9), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=[1.15, 1], wspace=0.04)
    left.suptitle("Which graph fits best?", fontsize=10, weight="bold")
    board.plot(left.subplots())
    right.suptitle(f"Where is {board.best} wrong?", fontsize=10, weight="bold")
    board.first.plot(right.subplots())
    figure.savefig(PICTURE, dpi=130)


if __name__ == "__main__":
    main(Path(os.environ["IKL_TEST_DATA"]) / "sachs")
