"""Tables with an axis per variable: finding a row's cell, drawing from them, and matching their states."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np


def cell_keys(codes: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Each row's cell in a flattened table: `np.ravel_multi_index`, but in narrow integers for speed."""
    keys = codes[0].astype(np.min_scalar_type(shape[0])) if codes else np.zeros(1, int)
    for used, (column, states) in enumerate(zip(codes[1:], shape[1:]), 2):
        keys = keys.astype(np.min_scalar_type(prod(shape[:used])), copy=False)
        keys *= states
        np.add(keys, column, out=keys, casting="unsafe")
    return keys.astype(np.min_scalar_type(prod(shape)), copy=False)


def draw(thresholds: np.ndarray, cells: np.ndarray, uniform: np.ndarray) -> np.ndarray:
    """States by inversion. `thresholds[s]` holds P(state ≤ s) in each cell, for all states but the last."""
    states, cells = np.zeros(len(uniform), np.min_scalar_type(len(thresholds))), cells.astype(np.intp)
    for threshold in thresholds:
        states += uniform >= threshold.take(cells)
    return states


def reindexed(table: np.ndarray, positions: Iterable[np.ndarray | None]) -> np.ndarray:
    """The table with each axis taken at its positions, and 0 at position -1. None leaves an axis as it is."""
    for axis, at in enumerate(positions):
        if at is not None:
            table = table.take(at, axis)
            if -1 in at.tolist():
                table.swapaxes(0, axis)[at < 0] = 0
    return table
