"""Curves that show best across environments.

In a linear model, a variable's regression on its parents is one line in every environment that leaves it alone
(Peters, Bühlmann and Meinshausen 2016). A curve that is too slight to see within an environment gives each
another line, and a linear fit then refutes the true graph.
"""

import numpy as np
from scipy.special import chdtrc, chdtri

from ikl.backends.bases import standardised

LEVEL = 0.02  # at which a line for each environment beats a shared fit, and a shared curve a shared line


def shared_curve_gains(
    x: np.ndarray, sizes: np.ndarray, near: np.ndarray, alone: np.ndarray, inflation: float, parts: int
) -> np.ndarray:
    """The nats per row that a shared cubic saves over a shared line, by variable; 0 if their sum is no clear gain.

    `x` is variables by rows, with `sizes` rows from each environment in turn. `near` has each variable's
    neighbours, and `alone` the environments that do not target it. The parents are not known, so the best set
    of neighbours whose line is shared stands in for them.
    """
    x, nodes, ends = np.vstack([standardised(x), np.ones(x.shape[1])]), np.arange(len(x)), np.cumsum(sizes)
    families = np.vstack([np.full(len(nodes), len(nodes)), near.T, nodes])  # the constant comes first
    cells = families[:, None] * len(x) + families
    grams = np.stack([(part @ part.T).take(cells) for part in np.split(x, ends[:-1], 1)], 2)
    subsets = (np.arange(2 ** near.shape[1])[:, None] >> np.arange(near.shape[1])) % 2 > 0
    taken, others = subsets.sum(1), np.maximum(alone.sum(1, keepdims=True) - 1, 0)
    spare, rows = sizes[:, None] - taken - 1, (alone @ sizes)[:, None]
    logs = np.log(_unexplained(grams) / spare.T[..., None])
    own = (spare.T[:, None] @ (logs * alone.T))[:, 0].T
    squares = _unexplained((grams * alone.T).sum(2)).T
    line = np.log(squares / np.maximum(rows - taken - 1, 1))
    # The log-variance of a shared fit past which a likelihood-ratio test prefers a line for each environment.
    counts, which = np.unique(others, return_inverse=True)
    quantiles = chdtri(np.maximum(counts[:, None] * (np.arange(near.shape[1] + 1) + 2), 1), LEVEL)
    critical = inflation * quantiles[which.reshape(-1, 1), taken] - others * (taken + 1)
    limit = (own + critical) / np.maximum(alone @ spare, 1)
    chosen = np.lexsort([rows * line + 4 * taken, np.maximum(line - limit, 0)])[:, 0]
    taken, at = taken[chosen] * (others[:, 0] > 0), (nodes, chosen)
    grams = np.zeros((3 * taken.max() + 2,) * 2 + nodes.shape)  # a feature that a node lacks stays 0
    for node in np.flatnonzero(taken).tolist():
        features = _cubics(x, node, near[node, subsets[chosen[node]]])
        for env in np.flatnonzero(~alone[node]):
            features[:, ends[env] - sizes[env] : ends[env]] = 0
        places = np.array([*range(len(features) - 1), -1])
        grams[places[:, None], places, node] = features @ features.T
    left, free = _unexplained(grams, every=False)[0], np.maximum(rows[:, 0] - 3 * taken - 1, 1)
    counted = (taken > 0) & (
        np.log(left / free) < limit[at]
    )  # or else the mechanism changes, curve or no curve
    saved, dof = counted * free * (np.log(squares[at]) - np.log(left)), counted * 2 * taken
    clear = chdtrc(max(dof.sum(), 1), max(saved.sum(), 0) / inflation) < LEVEL / parts
    return clear * (saved - dof) / (2 * sizes.sum())


def _cubics(x: np.ndarray, node: int, parents: np.ndarray) -> np.ndarray:
    """The constant, three powers of each parent, and the node."""
    features = np.empty((3 * len(parents) + 2, x.shape[1]))
    lines, squares, cubes = features[1:-1].reshape(3, len(parents), -1)
    features[0], features[-1] = 1, x[node]
    x.take(parents, 0, lines, "clip")
    np.multiply(np.multiply(lines, lines, out=squares), lines, out=cubes)
    return features


def _unexplained(gram: np.ndarray, every: bool = True) -> np.ndarray:
    """The last feature's residual sum of squares on the first and `every` subset of the rest, or on them all.

    The first two axes of `gram` are the features. In the result the first is the subsets, numbered by their bits.
    """
    size = len(gram)
    # Each feature's products with itself and the later ones, less their fits to each subset of the earlier.
    rows = [np.empty((size - i, 2 ** max(i - 1, 0) if every else 1, *gram.shape[2:])) for i in range(size)]
    for i, row in enumerate(rows):
        row[:, 0] = gram[i, i:]
    # A smaller sum is rounding error: a constant, or a copy.
    least = 1e-10 * gram[0, 0] + 1e-300
    for step, pivots in enumerate(rows[:-1]):
        ratios, count = pivots[1:] / np.where(pivots[0] > least, pivots[0], np.inf), pivots.shape[1]
        given = slice(count, 2 * count) if every and step else slice(1)
        for later, row in enumerate(rows[step + 1 :]):
            np.subtract(row[:, :count], ratios[later] * pivots[later + 1 :], out=row[:, given])
    return np.maximum(rows[-1][0], least)
