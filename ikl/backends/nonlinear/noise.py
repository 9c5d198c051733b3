"""The density of standardised residuals, and the blending of held-out densities."""

from collections.abc import Sequence

import numpy as np

BINS, REACH = 512, 5.0  # a grid on asinh(z)
WIDTH = 2 * REACH / BINS
CENTRES = (np.arange(BINS) + 0.5) * WIDTH - REACH
VALUES = np.sinh(CENTRES)
BANDWIDTHS = np.array([0.02, 0.06, 0.14, 0.3])
KERNELS = np.exp(-0.5 * (2 * np.pi * np.fft.rfftfreq(BINS, WIDTH) * BANDWIDTHS[:, None, None]) ** 2)
CAUCHY = 1 / np.cosh(CENTRES) / (1 / np.cosh(CENTRES)).sum()


def typical(values: np.ndarray, weights: np.ndarray) -> float:
    """A quick median of the rows that have weight."""
    some = values[weights > 0]
    some = some[:: len(some) // 1024 + 1]
    return float(np.partition(some, len(some) // 2)[len(some) // 2])


def residual_density(z: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each residual's log-density given the other folds, and its rank between 0 and 1.

    The density blends a Gaussian, a Cauchy and four kernel estimates.
    """
    unit = 1.5 * typical(np.abs(z), weights) + 1e-9
    z = z / unit
    stretched = np.arcsinh(z)
    folds = len(bounds) - 1
    bins = np.clip((stretched + REACH) / WIDTH, 0, BINS - 1).astype(int)
    cells = bins + np.repeat(np.arange(folds) * BINS, np.diff(bounds))
    counts = np.bincount(cells, weights, folds * BINS).reshape(folds, BINS)
    total = counts.sum(0)
    others = total - counts + 1e-9 * CAUCHY
    others /= others.sum(1, keepdims=True)
    deviations = (VALUES - (others @ VALUES)[:, None]) ** 2
    variance = (others * deviations).sum(1, keepdims=True) + 1 / total.sum()
    gaussian = np.exp(-np.minimum(deviations / (2 * variance), 200)) * np.cosh(CENTRES)
    smoothed = np.maximum(np.fft.irfft(np.fft.rfft(others) * KERNELS), 0)
    parts = np.concatenate([[np.broadcast_to(CAUCHY, others.shape), gaussian], smoothed])
    parts = (parts / parts.sum(2, keepdims=True)).reshape(len(parts), -1)
    seen = np.flatnonzero(counts)
    shares = _shares(parts[:, seen], counts.ravel()[seen], np.array([0.02, 0.6, 0.03, 0.1, 0.2, 0.05]))
    # Past the grid, the end bin's probability is spread as a tail that falls like 1 / z².
    beyond = np.abs(stretched) - (REACH - WIDTH)
    inside = np.log(shares @ parts / (WIDTH * unit))[cells] - np.log1p(z * z) / 2
    ranks = (np.cumsum(total) - total / 2) / total.sum()
    return inside + np.where(beyond > 0, np.log(WIDTH) - beyond, 0), ranks[bins]


def _shares(densities: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mixture weights of greatest likelihood, by EM. The first part keeps the weight of one row."""
    for _ in range(12):
        shares = shares * (densities @ (weights / (shares @ densities)))
        shares[0] += 1
        shares /= shares.sum()
    return shares


def blend(log_densities: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The best mixture of held-out densities (stacking, Smyth and Wolpert 1999)."""
    if len(log_densities) == 1:
        return log_densities[0]
    logs = np.array(log_densities)
    top = logs.max(0)
    densities = np.exp(np.maximum(logs - top, -60))
    shares = _shares(densities, weights, np.full(len(logs), 1 / len(logs)))
    # EM nears a corner slowly, so the corners are tried too.
    options = np.vstack([shares, np.eye(len(logs))[:1]])
    blended = np.log(options @ densities)
    return top + blended[np.argmax(blended @ weights)]
