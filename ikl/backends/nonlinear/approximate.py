"""Approximate losses, for searches and baselines over thousands of families."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.rough import RoughFits
from ikl.backends.nonlinear.table import FoldedRows
from ikl.backends.ridge import Ridge

SHARED, OWN = 3000, 1000  # rows behind a shared mechanism, and behind a target's own


def approximate_losses(table: FoldedRows, families: Sequence[Family]) -> list[float]:
    """The mean over environments of each family's rough loss, up to a constant for its node."""
    losses = []
    for node, some in groupby(families, itemgetter(0)):
        sets, targets = [parents + table.covariates for _, parents in some], table.targets[node]
        total = np.zeros(len(sets))
        if len(pool := np.flatnonzero(~targets)):
            total += len(pool) * _fits(table, pool, max(SHARED // len(pool), 2)).losses(node, sets)
        for env in np.argwhere(targets & ~table.fixed[node]):
            total += _fits(table, env, OWN).losses(node, sets)
        losses += (total / len(targets)).tolist()
    return losses


def _fits(table: FoldedRows, envs: np.ndarray, each: int) -> RoughFits:
    def make() -> RoughFits:
        return RoughFits(table, np.flatnonzero(np.isin(table.env, envs) & (table.turn < each)))

    return table.rough.get((envs.tobytes(), each), make)


def associations(table: FoldedRows) -> np.ndarray:
    """Squared correlations between three functions of each variable's ranks: partial, and a little marginal."""
    rows = table.turn < max(2 * SHARED // len(table.sizes), 2)
    u = np.array([_ranks(values[rows]) for values in table.values[: len(table.targets)]], np.float32)
    square = u * u
    features = np.stack([u + u * square * square, square, np.sin(2 * np.pi * u)], 1).reshape(-1, u.shape[1])
    features = standardised(features, floor=1e-9)
    marginal = (features @ features.T).astype(float) / u.shape[1]
    precision = Ridge(marginal, 0.01 + len(marginal) / u.shape[1]).inverse
    squares = precision**2 / np.outer(precision.diagonal(), precision.diagonal()) + 0.1 * marginal**2
    return np.sqrt(squares.reshape(len(u), 3, len(u), 3).sum((1, 3)) * (1 - np.eye(len(u))))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Mid-ranks from -1 to 1."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((2 * counts.cumsum() - counts) / len(values) - 1)[which]
