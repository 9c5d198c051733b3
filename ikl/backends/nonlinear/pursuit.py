"""The weighted sum of the parents whose curve predicts a target best (projection pursuit)."""

from functools import cache

import numpy as np

from ikl.backends.bases import cosines, standardised
from ikl.backends.ridge import Ridge, regress
from ikl.core.environments import generator

ROWS = 1000  # that a direction is fitted to
STARTS = 24  # random directions, for a curve that has no trend
BINS = 12
REACH = 2  # standard deviations that the bins span on either side
CHANCE = 24  # a χ² over the bins that the best start passes about one time in five
STEPS = 3


@cache
def _directions(size: int) -> np.ndarray:
    return generator(0, "pursuit").normal(size=(STARTS, size))


def best_sum(
    lines: np.ndarray,
    target: np.ndarray,
    weights: np.ndarray,
    fold: np.ndarray,
    left: np.ndarray,
) -> np.ndarray | None:
    """The sum on every row. Gauss-Newton steps improve the best of the regression line and some random starts.

    The last step is taken without the row's own fold, so that the direction does not flatter its prediction.
    None if no start predicts the residuals `left`.
    """
    at = np.flatnonzero(weights > 0)
    at = at[:: len(at) // ROWS + 1]
    roots = np.sqrt(weights[at] / weights[at].mean())
    x, y = standardised(lines.take(at, 1), weights[at], 1e-10), standardised(target[at], weights[at])
    starts = np.vstack([regress(x, y, 1.0), _directions(len(x))])
    # Each start is judged by the means of y in bins of its sum.
    bins = ((standardised(starts @ x) + REACH) * (BINS / (2 * REACH))).clip(0, BINS - 1).astype(np.intp)
    bins = (bins + BINS * np.arange(len(starts))[:, None]).ravel()
    counts = np.bincount(bins, minlength=BINS * len(starts)) + 1

    def explained(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(bins, np.tile(values, len(starts)), len(counts))
        return (sums * sums / counts).reshape(-1, BINS).sum(1)

    if explained(standardised(left[at] * roots)).max() < CHANCE:
        return None
    direction = starts[explained(y).argmax()]
    for turn in range(STEPS):
        direction = direction / ((direction @ x).std() or 1.0)
        total = direction @ x
        # Rows of weight 0 give the curve's slope at every row.
        both = cosines(np.concatenate([total, total + 0.01]), np.concatenate([roots, 0 * roots]), BINS - 2)
        both = np.concatenate([np.ones((1, both.shape[1])), both])
        curves, moved = both[:, : len(at)], both[:, len(at) :]
        slopes = regress(curves * roots, y * roots, 0.01) @ (moved - curves) / 0.01
        features = np.vstack([slopes * x, curves]) * roots
        parts = fold[at] != np.arange(fold.max() + 1)[:, None] if turn == STEPS - 1 else np.ones((1, len(at)))
        seen = features * parts[:, None]
        steps = Ridge(seen @ features.T, 0.01).solve(seen @ (y * roots)[:, None])[:, : len(x), 0]
        directions = direction + steps - np.outer(steps @ x @ total / len(at), direction)  # less a rescaling
        direction = directions[0]
    some = lines.take(at, 1)
    centre = np.average(some, 1, weights[at])
    directions /= np.sqrt(np.average((some - centre[:, None]) ** 2, 1, weights[at]) + 1e-20)
    totals = directions @ lines - (directions @ centre)[:, None]
    return totals[fold, np.arange(len(fold))]
