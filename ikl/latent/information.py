"""How much a model's latents, graph and targets say of a cell's condition.

A model gives each condition e a density p_e(u) that differs from the controls' only in the mechanisms of its
targets. With conditions weighted alike,

    information = mean of log[ p_e(u) / mean over conditions of p_e'(u) ],  e being the cell's own condition.

The encoder's Jacobian cancels in the ratio, so any two representations share this scale. Each cell is judged
by densities fitted to other cells, so its mean is at most the mutual information (Barber and Agakov 2003).

Mechanisms are smooth regressions with Student's t noise, cross-fitted in five folds. A fitted share of cells
shows no condition, so no model falls below 0.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import optimize, special

from ikl.backends.bases import standardised
from ikl.core.environments import generator
from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.latent.cells import Screen
from ikl.latent.densities import LatentDensity
from ikl.scoring.variance import mean_over_environments

FOLDS = 5
MOST_CELLS, FEWEST_CELLS = 2048, 20  # the range of the cap on a condition's cells
PAIRS = 2**25  # cells times conditions, which the cap aims for
BLOCK = 2**20  # of those pairs, at a time


@dataclass(frozen=True, eq=False)
class Folds:
    """The cells that are judged, the same for every model: their rows, their conditions and their folds."""

    rows: np.ndarray
    codes: np.ndarray
    fold: np.ndarray

    @classmethod
    def of(cls, cells: Screen, seed: int) -> "Folds":
        """Every condition is spread evenly over the folds."""
        most = np.clip(PAIRS // len(cells.conditions) ** 2, FEWEST_CELLS, MOST_CELLS)
        groups = [
            generator(seed, "information", *condition).permutation(rows)[:most]
            for condition, rows in zip(cells.conditions, cells.groups)
        ]
        rows = np.concatenate(groups)
        return cls(rows, cells.codes[rows], np.arange(len(rows)) % FOLDS)

    def mean(self, values: np.ndarray) -> tuple[float, float]:
        """The mean of a value for each cell, with conditions weighted alike, and its standard error."""
        return mean_over_environments(values, self.codes)


def pointwise(
    u: pd.DataFrame, dag: Graph, hits: Sequence[Mapping[Name, frozenset[Name]]], folds: Folds
) -> np.ndarray:
    """Each judged cell's log ratio. `hits` gives, by condition, the labels that act on each latent."""
    values = standardised(u.to_numpy(float)[folds.rows].T)
    place = {latent: j for j, latent in enumerate(u.columns)}
    densities = []
    for latent, j in place.items():
        # Conditions in which the same labels act share a mechanism. Number 0 is the controls'.
        acting = [hit.get(latent, frozenset()) for hit in hits]
        numbers = {labels: k for k, labels in enumerate(dict.fromkeys(acting))}
        if len(numbers) > 1:  # or else the latent cancels in every ratio
            parents = sorted(place[parent] for parent in dag.parents[latent])
            densities.append((j, parents, np.array([numbers[labels] for labels in acting])))
    ratios = np.zeros(len(folds.rows))
    for fold in range(FOLDS):
        train, test = np.flatnonzero(folds.fold != fold), np.flatnonzero(folds.fold == fold)
        seen = values[:, train]
        fits = [LatentDensity(seen[j], seen[pa], own[folds.codes[train]]) for j, pa, own in densities]
        for rows in np.array_split(test, len(test) * len(hits) // BLOCK + 1):
            logs, block = np.zeros((len(hits), len(rows))), values[:, rows]
            for fit, (j, parents, own) in zip(fits, densities):
                logs += fit.log_ratios(block[j], block[parents])[own]
            mixture = special.logsumexp(logs, 0) - np.log(len(hits))
            ratios[rows] = logs[folds.codes[rows], np.arange(len(rows))] - mixture
    return _hedged(ratios, folds)


def _hedged(ratios: np.ndarray, folds: Folds) -> np.ndarray:
    """Mix into every p_e the best share of the mean density, which stands for cells that show no condition.

    One outlier then costs a bounded amount, and an overconfident model cannot fall below a dead one.
    """

    def mixed(logit: float) -> np.ndarray:
        return np.logaddexp(ratios + special.log_expit(-logit), special.log_expit(logit))

    reach = np.log(len(ratios))
    best = optimize.minimize_scalar(lambda logit: -folds.mean(mixed(logit))[0], bounds=(-reach, reach))
    return mixed(best.x) if best.fun < -1e-12 else np.zeros(len(ratios))
