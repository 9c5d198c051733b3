"""Whether whole numbers are spread as counts are, and not as codes, ratings or rounded measurements."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln, log_ndtr

COMPARED = 12  # the columns with the highest means, on which the two laws differ most
CLEAR = 2.0  # standard errors
CHANCE = 0.5  # the nats that one more parameter gains on average
Law = Callable[
    [np.ndarray, np.ndarray], np.ndarray
]  # log-probabilities of values above 0, given two parameters


def shaped_like_counts(counts: np.ndarray) -> bool:
    """Counts reach 0, vary at least as much as a Poisson's do, and fade out to the right with no ceiling."""
    counts = counts[:, (counts != counts[:1]).any(0)]
    if len(counts) < 100 or counts.max(initial=0) < 4 or (counts.min(0) == 0).mean() < 0.5:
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
    return bool(missing.max() < 20 and missing.mean() < 3) and not _cut_off(counts)


def _cut_off(counts: np.ndarray) -> bool:
    """Whether rounded normals fit the values above 0 better than negative binomials, by Vuong's test.

    Both have two parameters. No column counts for more than a clear case, since a knock-down can skew one to the left.
    """
    highest = counts[:, np.argsort(-counts.mean(0), kind="stable")[:COMPARED]]
    evidence = np.clip([_evidence(column[column > 0]) for column in highest.T], -CLEAR, CLEAR)
    return bool(evidence.sum() > min(CLEAR * np.sqrt(len(evidence)), CLEAR * len(evidence) - 1))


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
