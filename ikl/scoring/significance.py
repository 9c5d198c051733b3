"""Intervals, tests and false discovery rates, from estimates and their variances."""

import numpy as np
from scipy.special import chdtrc, stdtr, stdtrit

from ikl.backends.rows import Rows
from ikl.scoring.scorer import ZERO

REFUTED = 0.01  # a p-value that demotes a candidate is stricter than one that is only reported
MANY = 1e9  # degrees of freedom at which Student's t is the normal


def degrees_of_freedom(rows: Rows) -> float:
    """The degrees of freedom of a standard error: few groups make it uncertain itself."""
    if rows.groups is None:
        return MANY
    within = sum(len(np.unique(groups)) - 1 for groups in rows.groups)
    return min(within, len(np.unique(np.concatenate(rows.groups))) - 1) or MANY


def critical_value(dof: float, count: int = 1) -> float:
    """Standard errors from an estimate to the end of its 95% interval, or of `count` that hold together."""
    return float(stdtrit(dof, 1 - 0.025 / count))


def t_tail(values: np.ndarray, errors: np.ndarray, dof: float) -> np.ndarray:
    """The one-sided p-value that each true value is 0."""
    return np.where(errors > 0, stdtr(dof, -values / np.where(errors > 0, errors, 1)), values <= ZERO)


def chi2_tail(statistic: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """The upper tail of the χ² that has mean 0 and these cumulants, whose ν is 8 κ₂³ / κ₃²."""
    with np.errstate(all="ignore"):
        dof = np.clip(8 * second**3 / third**2, 0.5, 1e6)
        return np.asarray(chdtrc(dof, np.maximum(dof + statistic * np.sqrt(2 * dof / second), 0)))


def likelihood_ratio_tail(
    nats: np.ndarray, dof: np.ndarray, least: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """The p-value that further parameters save nothing, where that saving would have the variance `least`.

    The statistic is scaled down where the rows' `variances` are more than the model says they should be.
    """
    weight = np.sqrt(2 * np.maximum(least, 1e-300) / dof)
    statistic = np.maximum(dof + 2 * nats / weight, 1e-12)
    with np.errstate(over="ignore"):  # where `least` is 0
        return np.asarray(chdtrc(dof, statistic / np.maximum(variances / (weight**2 * statistic), 1)))


def discoveries(p_values: np.ndarray, tests: int, rate: float) -> np.ndarray:
    """Benjamini and Hochberg's rule, where the tests that were not run count as failures."""
    ordered = np.sort(p_values[~np.isnan(p_values)])
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(tests, 1)]
    return p_values <= passing.max(initial=-1)
