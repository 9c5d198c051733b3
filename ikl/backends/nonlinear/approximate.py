"""Approximate losses, for searches and baselines over thousands of families."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import numpy as np

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.rough import RoughFits
from ikl.backends.nonlinear.table import FoldedRows
from ikl.backends.ridge import Ridge

SHARED, OWN = 3000, 1000  # rows behind a shared mechanism, and behind a target's own
WIDEST = 1000


def approximate_losses(table: FoldedRows, families: Sequence[Family]) -> list[float]:
    """The mean over environments of each family's rough loss, up to a constant for its node."""
    losses = []
    for node, some in groupby(families, itemgetter(0)):
        sets, targets = [parents + table.covariates for _, parents in some], table.targets[node]
        total = np.zeros(len(sets))
        if count := int(np.count_nonzero(~targets)):
            total += count * table.rough_parts.get(node, partial(_untargeted, table, node)).losses(node, sets)
        for env in np.flatnonzero(targets & ~table.fixed[node]).tolist():
            total += table.rough.get((env,), partial(_in_one, table, env)).losses(node, sets)
        losses += (total / len(targets)).tolist()
    return losses


def _untargeted(table: FoldedRows, node: int) -> RoughFits:
    envs = ~table.targets[node]
    each = max(SHARED // _rounded(int(envs.sum())), 2)
    return table.rough.get(each, partial(_everywhere, table, each)).within(envs)


def _rounded(count: int) -> int:
    """To three binary digits, so that few sets of rows serve all nodes."""
    dropped = max(count.bit_length() - 3, 0)
    return count >> dropped << dropped


def _everywhere(table: FoldedRows, each: int) -> RoughFits:
    return RoughFits(table, np.flatnonzero(table.turn < each))


def _in_one(table: FoldedRows, env: int) -> RoughFits:
    at = table.rows_of(env)
    return RoughFits(table, at[table.turn[at] < OWN])


def associations(table: FoldedRows) -> np.ndarray:
    """Squared correlations between three functions of each variable's ranks: partial, and a little marginal.

    Past WIDEST variables the rows cannot support partial ones, which would also take cubic time.
    """
    rows = table.turn < max(2 * SHARED // len(table.sizes), 2)
    u = np.array([_ranks(values[rows]) for values in table.values[: len(table.targets)]], np.float32)
    square = u * u
    features = np.stack([u + u * square * square, square, np.sin(2 * np.pi * u)], 1).reshape(-1, u.shape[1])
    features = standardised(features, floor=1e-9)
    if len(u) > WIDEST:
        blocks = (
            np.square(block @ features.T) for block in np.split(features, range(768, len(features), 768))
        )
        strength = np.vstack([block.reshape(-1, 3, len(u), 3).sum((1, 3)) for block in blocks])
        np.fill_diagonal(strength, 0)
        return np.sqrt(strength) / u.shape[1]
    marginal = (features @ features.T).astype(float) / u.shape[1]
    precision = Ridge(marginal, 0.01 + len(marginal) / u.shape[1]).inverse
    squares = precision**2 / np.outer(precision.diagonal(), precision.diagonal()) + 0.1 * marginal**2
    return np.sqrt(squares.reshape(len(u), 3, len(u), 3).sum((1, 3)) * (1 - np.eye(len(u))))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Mid-ranks from -1 to 1."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((2 * counts.cumsum() - counts) / len(values) - 1)[which]
