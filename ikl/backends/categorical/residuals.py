"""Residuals of categorical variables, each taken as the number of its state."""

from collections.abc import Sequence

import numpy as np

from ikl.backends.categorical.estimates import Estimates
from ikl.backends.categorical.tables import cell_keys
from ikl.backends.layout import Family


def state_residuals(
    estimates: Estimates, blocks: list[np.ndarray], families: Sequence[Family], own: np.ndarray
) -> list[np.ndarray]:
    """Each row's state less its mean under the node's conditional, family by row, for each environment."""
    sizes = [block.shape[1] for block in blocks]
    codes = np.hstack(blocks)
    residuals = np.empty((len(families), sum(sizes)))
    for row, family, mine in zip(residuals, families, own):
        *given, node = estimates.columns(family)
        mechanism = (mine.cumsum() * mine).repeat(sizes)  # 0 is the shared one
        shape = [int(mine.sum()) + 1, *(estimates.counts.arities[column] for column in given)]
        keys = cell_keys([mechanism, *codes[given]], shape).astype(np.intp)
        row[:] = codes[node]
        row -= (np.bincount(keys, row) / np.maximum(np.bincount(keys), 1)).take(keys)
    return np.split(residuals, np.cumsum(sizes)[:-1], 1)
