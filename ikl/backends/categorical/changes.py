"""A test that a conditional distribution is the same in two sets of rows, calibrated on sparse tables.

The likelihood-ratio statistic splits into 2 by 2 tables: within a parent configuration, one state against
the states after it. Given its margins each is hypergeometric, so its exact cumulants replace those of a χ².
"""

import numpy as np
from scipy.special import chdtrc

from ikl.backends.categorical.cells import OccupiedCells

SUPPORT = 32  # values of a 2 by 2 table's smallest cell that are enumerated
RARE = 6  # most tables have fewer values than this, and are enumerated apart
TABLES = 2048  # that are enumerated together, which bounds the memory
AMPLE = 8  # with this expected count there, a χ² with Williams' correction is close enough


def p_values(
    cells: OccupiedCells, here: np.ndarray, baseline: np.ndarray, inflation: np.ndarray
) -> np.ndarray:
    """Family by environment, from the counts there and in its baseline, both cell by environment.

    The statistic is divided by the design effect `inflation`. NaN where the margins leave nothing to chance.
    """
    both = here + baseline
    rest_here, rest = _onwards(here, cells.config), _onwards(both, cells.config)
    cell, env = np.nonzero((both > 0) & (both < rest) & (rest_here > 0) & (rest_here < rest))
    margins = np.array([table[cell, env] for table in (here, rest_here, both, rest)])
    parts = np.hstack([_two_by_two(*some) for some in np.array_split(margins, len(cell) // TABLES + 1, 1)])
    shape = (len(cells.arity), here.shape[1])
    place = cells.family[cell] * shape[1] + env
    statistic, mean, variance, third = (
        np.bincount(place, part, np.prod(shape)).reshape(shape) for part in parts
    )
    variance = np.where(variance > 1e-12, variance, np.nan)
    # A scaled χ² with these cumulants, and never less skewed than one with this mean and variance.
    scale = np.maximum(third / (4 * variance), variance / (2 * np.maximum(mean, 1e-12)))
    dof = variance / (2 * scale**2)
    return chdtrc(dof, np.maximum((statistic / inflation - mean) / scale + dof, 0))


def _onwards(counts: np.ndarray, config: np.ndarray) -> np.ndarray:
    """Each cell's count plus those of the later cells in its configuration."""
    running = counts.cumsum(0)
    return running[np.searchsorted(config, config, "right") - 1] - running + counts


def _two_by_two(corner: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Four rows: each table's statistic, and its mean, variance and third cumulant given the margins."""
    across, down = (total / margin + total / (total - margin) - 1 for margin in (row, column))
    williams = 1 + across * down / (6 * total)
    parts = np.array([_deviance(corner, row, column, total), williams, 2 * williams**2, 8 * williams**3])
    row, column = np.minimum(row, total - row), np.minimum(column, total - column)
    few, most = row * column < AMPLE * total, np.minimum(row, column)
    for support, some in ((RARE, few & (most < RARE)), (SUPPORT, few & (most >= RARE))):
        parts[1:, some] = _cumulants(support, row[some], column[some], total[some])
    return parts


def _cumulants(support: int, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    """The statistic's first three, from so many values of the corner. Neither margin is over half the total."""
    values = np.minimum(np.arange(support)[:, None], np.minimum(row, column))
    corner, right, below, opposite = _filled_in(values[:-1], row, column, total)
    odds = np.vstack([np.ones(len(row)), right * below / ((corner + 1) * (opposite + 1))])
    chance = odds.cumprod(0)
    chance /= chance.sum(0)
    deviance = _deviance(values, row, column, total)
    deviance -= (mean := (chance * deviance).sum(0))
    squares = chance * deviance**2
    return np.array([mean, squares.sum(0), (squares * deviance).sum(0)])


def _filled_in(
    corner: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray
) -> list[np.ndarray]:
    return [corner, row - corner, column - corner, total - row - column + corner]


def _deviance(corner: np.ndarray, row: np.ndarray, column: np.ndarray, total: np.ndarray) -> np.ndarray:
    """G = 2 Σ observed · log(observed / expected)."""
    seen, expected = (_filled_in(c, row, column, total) for c in (corner, row * column / total))
    return 2 * np.asarray(sum(a * np.log(np.maximum(a, 1) / b) for a, b in zip(seen, expected)))
