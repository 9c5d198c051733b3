"""The density of standardised residuals, and the blending of held-out densities."""

from collections.abc import Sequence
from math import log

import numpy as np
from scipy.linalg.lapack import dgesv

TINY = 1e-7  # the least noise, as a share of the child's spread: a function of the parents stays finite
REACH = 5.0  # of a grid on asinh(z)
HUGE = 1e15  # its square is still a float32


def typical(values: np.ndarray, weights: np.ndarray) -> float:
    """A quick median of the rows that have weight."""
    at = np.flatnonzero(weights > 0)
    some = values[at[:: len(at) // 1024 + 1]]
    return float(np.partition(some, len(some) // 2)[len(some) // 2])


def stretch(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """asinh(z), and sqrt(1 + z²), which is its inverse slope. In single precision, and far quicker than numpy's."""
    size = np.abs(z).clip(max=HUGE).astype(np.float32, copy=False)
    root = np.sqrt(size * size + 1)
    return np.copysign(np.log(size + root), z, dtype=np.float32), root


class Grid:
    """Bins on asinh(z), and Gaussian kernels that smooth counts in them."""

    def __init__(self, bins: int, bandwidths: Sequence[float]) -> None:
        self.size, self.width = bins, 2 * REACH / bins
        centres = (np.arange(bins) + 0.5) * self.width - REACH
        self.values, self.roots = np.sinh(centres, dtype=np.float32), np.cosh(centres, dtype=np.float32)
        self.cauchy = 1 / self.roots / (1 / self.roots).sum()
        distances = (centres[:, None] - centres) / np.array(bandwidths)[:, None, None]
        kernels = np.exp(-(distances**2) / 2) * (np.abs(distances) < 7)
        self.kernels = (kernels / kernels.sum(2, keepdims=True)).astype(np.float32)

    def bins(self, stretched: np.ndarray) -> np.ndarray:
        """The bin of each value of asinh(z)."""
        return ((stretched + REACH) * (1 / self.width)).clip(0, self.size - 1).astype(np.intp)

    def candidates(self, counts: np.ndarray) -> np.ndarray:
        """The chances of the bins under a Cauchy, a Gaussian and each kernel, for each fold from the others.

        The last axes of `counts` are fold and bin.
        """
        others = (counts.sum(-2, keepdims=True) - counts + 1e-9 * self.cauchy).astype(np.float32)
        others /= (total := others.sum(-1, keepdims=True))
        deviations = (self.values - (others @ self.values)[..., None]) ** 2
        variance = np.vecdot(others, deviations)[..., None] + 1 / total
        gaussian = np.exp((deviations / (-2 * variance)).clip(-50)) * self.roots
        parts = np.empty((2 + len(self.kernels), *others.shape), np.float32)
        parts[0], parts[1] = self.cauchy, gaussian / gaussian.sum(-1, keepdims=True)
        parts[2:] = (others.reshape(-1, self.size) @ self.kernels).reshape(parts[2:].shape)
        return parts

    def log_density(self, chances: np.ndarray, stretched: np.ndarray, root: np.ndarray) -> np.ndarray:
        """The log-density of z, from the chance of its bin. Past the grid, a tail falls like 1 / z²."""
        density, beyond = np.log(chances / (root * self.width)), np.abs(stretched) - (REACH - self.width)
        far = beyond > 0
        density[far] += np.log(self.width) - beyond[far]
        return density


GRID = Grid(256, [0.025, 0.05, 0.1, 0.25])


class Noise:
    """The density of residuals given the other folds: a blend of a Cauchy, a Gaussian and kernel estimates."""

    def __init__(self, residuals: np.ndarray, weights: np.ndarray, bounds: np.ndarray) -> None:
        self.unit = 1.5 * typical(np.abs(residuals), weights) + TINY
        self.z = (residuals / self.unit).clip(-HUGE, HUGE).astype(np.float32, copy=False)
        self.stretched, self.root = stretch(self.z)
        self.bins, folds = GRID.bins(self.stretched), len(bounds) - 1
        cells = self.bins + np.repeat(np.arange(folds) * GRID.size, bounds[1:] - bounds[:-1])
        counts = np.bincount(cells, weights, folds * GRID.size)
        self._counts, seen = counts.reshape(folds, -1), np.flatnonzero(counts)
        parts = GRID.candidates(counts.reshape(folds, -1)).reshape(-1, len(counts))
        chances = _shares(parts.take(seen, 1).astype(float), counts[seen]).astype(np.float32) @ parts
        self._chances = chances.reshape(folds, -1)
        self.log_density = GRID.log_density(chances.take(cells), self.stretched, self.root) - log(self.unit)

    @property
    def ranks(self) -> np.ndarray:
        """For each bin, the share of the residuals below its centre."""
        total = self._counts.sum(0)
        return (np.cumsum(total) - total / 2) / total.sum()

    def roughly(self, residuals: np.ndarray, fold: int) -> np.ndarray:
        """The density at the centres of the residuals' bins, up to a factor."""
        return (self._chances[fold] / GRID.roots).take(GRID.bins(stretch(residuals * (1 / self.unit))[0]))


def _shares(densities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mixture weights of greatest likelihood, with one row's worth kept for the first part.

    EM would crawl where the parts are alike, so these are Newton steps, damped near the bounds.
    """
    prior = np.array([0.5, *[0.05] * (len(densities) - 1)])
    shares, total = np.full(len(densities), 1 / len(densities)), weights.sum() + prior.sum()
    for _ in range(20):
        ratios = densities * (1 / (shares @ densities))
        pull, push = ratios @ weights - total, prior / shares
        slope, curvature = pull + push, (ratios * weights) @ ratios.T
        curvature.flat[:: len(shares) + 1] += np.maximum(-pull, push) / shares
        step = dgesv(curvature, slope)[2]
        shares = np.maximum(shares + step, shares / 8)
        shares /= shares.sum()
        if step @ slope < 0.2:
            break
    return shares


def blend(log_densities: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """The best mixture of held-out densities (stacking, Smyth and Wolpert 1999)."""
    if len(log_densities) == 1:
        return log_densities[0]
    logs = np.array(log_densities, np.float32)
    top = logs.max(0)
    densities = np.exp(np.maximum(logs - top, -60))
    return top + np.log(_shares(densities.astype(float), weights).astype(np.float32) @ densities)
