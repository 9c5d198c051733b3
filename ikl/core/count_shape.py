"""Whether whole numbers are spread as counts are, and not as codes, ratings or rounded measurements."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, log_ndtr

FEWEST_GENES = 6  # among which correlations tell a depth from a graph
COMPARED = 12  # the columns with the highest means, on which the two laws differ most
CLEAR, SHOWN = 2.0, 3.0  # standard errors
CHANCE = 0.5  # the nats that one more parameter gains on average
Law = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # log-probabilities of values above 0, given two parameters


def shaped_like_counts(counts: np.ndarray) -> bool:
    """Counts vary at least as much as a Poisson's do, and fade out to the right with no ceiling.

    They also reach 0, or else are clearly skewed and show a Poisson's noise.
    """
    counts = counts[:, counts.any(0)]
    if len(counts) < 100 or counts.max(initial=0) < 4:
        return False
    if np.median(np.gcd.reduce(counts.clip(max=2**53).astype(np.int64))) > 1:  # rounded, as to fives
        return False
    dispersion = counts.var(0) / counts.mean(0)
    if dispersion.min() < 0.5 or np.median(dispersion) < 0.9:
        return False
    # How many values a Poisson tail would have put one above the largest.
    top = counts.max(0)
    last, before = (counts == top).sum(0), (counts == top - 1).sum(0)
    missing = last * last / np.maximum(before, last) * top / (top + 1)
    if missing.max() >= 20 or missing.mean() >= 3:
        return False
    if (counts.min(0) == 0).mean() >= 0.5:
        return _normality(counts) <= 1
    return _noisier_when_shallow(counts) and _normality(counts) < -1


def _noisier_when_shallow(counts: np.ndarray) -> bool:
    """Whether a value's relative variance rises as 1 / mean in the rows where the other columns are low.

    Sequencing does that. Measurements that share a scale, such as prices, keep their relative variance.
    """
    if counts.shape[1] < FEWEST_GENES:
        return False
    logs = np.log(counts + 0.5)
    centred = logs - logs.mean(0)
    others = centred.sum(1, keepdims=True) - centred
    fitted = others * (others * centred).sum(0) / ((others**2).sum(0) + 1e-12)
    inverses, squares = np.exp(-fitted - logs.mean(0)), (centred - fitted) ** 2
    rises, variances = inverses - inverses.mean(0), squares.mean(0) + 1e-12
    weights = rises / variances**2
    by_row = (weights * (squares - variances)).sum(1)
    slope = by_row.sum() / ((weights * rises).sum() or 1)  # about 1 for counts
    # Variance over mean never falls in deeper rows, as it does for sums of items. A little is left to chance.
    dispersions, deep = squares / inverses, np.argsort(centred.sum(1))[-len(counts) // 4 :]
    growing = np.median(dispersions[deep].mean(0) / (dispersions.mean(0) + 1e-12)) > 0.95
    return bool(growing and 1 / 4 < slope < 4 and by_row.sum() > SHOWN * np.linalg.norm(by_row))


def _normality(counts: np.ndarray) -> float:
    """Vuong's test on the values above 0: past 1, rounded normals fit clearly better, and below -1 negative binomials.

    Both have two parameters. No column counts for more than a clear case, since a knock-down can skew one to the left.
    """
    highest = counts[:, np.argsort(-counts.mean(0), kind="stable")[:COMPARED]]
    evidence = np.clip([_evidence(column[column > 0]) for column in highest.T], -CLEAR, CLEAR)
    return float(evidence.sum() / min(CLEAR * np.sqrt(len(evidence)), CLEAR * len(evidence) - 1))


def _evidence(positive: np.ndarray) -> float:
    """By how many standard errors the normal fits better. Either law fits three values exactly."""
    values, times = np.unique(positive, return_counts=True)
    if len(values) <= 3:
        return 0.0
    mean, variance = positive.mean(), positive.var()
    normal = _fitted(_normal, values, times, [mean / np.sqrt(variance), np.log(variance) / 2])
    excess = max(variance / mean - 1, 0.1) / mean
    gains = normal - _fitted(_negative_binomial, values, times, [np.log(mean), np.log(excess)])
    # A Poisson is at the negative binomial's edge, where the normal has one free parameter more to fit noise with.
    gain = times @ gains - np.clip(times @ gains, 0, CHANCE)
    return float(gain / np.sqrt(times @ gains**2 + 1e-12))


def _fitted(law: Law, values: np.ndarray, times: np.ndarray, start: list[float]) -> np.ndarray:
    from scipy.optimize import minimize

    with np.errstate(all="ignore"):
        best = minimize(lambda p: -times @ law(values, p), start, method="Nelder-Mead", tol=0.003)
    return law(values, best.x)


def _normal(values: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """The parameters are the mean in standard deviations, and the log of that deviation."""
    above = log_ndtr(
        parameters[0] - np.array([values - 0.5, values + 0.5, 0 * values + 0.5]) / np.exp(parameters[1])
    )
    return np.asarray(above[0] + np.log(1e-15 - np.expm1(above[1] - above[0])) - above[2])


def _negative_binomial(values: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """The parameters are log μ and log α."""
    mean, size = np.exp(parameters[0]), np.exp(-parameters[1].clip(-14, 14))
    at_zero = -size * np.log1p(mean / size)
    ways = gammaln(values + size) - gammaln(size) - gammaln(values + 1)
    return np.asarray(ways + at_zero - values * np.log1p(size / mean) - np.log(-np.expm1(at_zero)))
