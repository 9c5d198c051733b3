"""Smooth functions of one latent or of several, as sums of rounded cones."""

from dataclasses import dataclass

import numpy as np

TAIL = 0.015  # the share of cells beyond each end knot, which fix the slope that is extrapolated
PLACED_ON = 1000  # cells


@dataclass(frozen=True, eq=False)
class Basis:
    """The functions sqrt(width² + |u - centre|²). Far from every centre they are straight."""

    centres: np.ndarray  # functions by inputs
    width: float

    @classmethod
    def covering(cls, u: np.ndarray) -> "Basis":
        """A basis for inputs by cells, the finer the more cells there are."""
        inputs, n = u.shape
        knots = functions(inputs, n)
        u = u[:, :: max(n // PLACED_ON, 1)]
        if inputs == 1:
            quantiles = np.quantile(u[0], np.linspace(TAIL, 1 - TAIL, knots))
            even = np.linspace(quantiles[0], quantiles[-1], knots)
            return cls((quantiles + 2 * even)[:, None] / 3, max(0.6 * (even[1] - even[0]), 1e-3))
        centres = _spread(u.T, knots)
        gaps = np.sort(_squared_distances(centres, centres.T), 1)[:, 1]
        return cls(centres, max(1.5 * float(np.sqrt(np.median(gaps))), 1e-3))

    def __len__(self) -> int:
        return len(self.centres)

    def __call__(self, u: np.ndarray) -> np.ndarray:
        """Functions by cells."""
        values = _squared_distances(self.centres, u, self.width**2)
        return np.sqrt(values, out=values)

    def slopes(self, u: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The gradient of `weights @ values`, inputs by cells."""
        sums = np.vstack([weights, weights * self.centres.T]) @ (1 / values)
        return u * sums[0] - sums[1:]


def functions(inputs: int, cells: int) -> int:
    """The size of a basis."""
    knots = min(max(round(1.9 * cells**0.2), 3), 14)
    return knots if inputs == 1 else min(knots * (inputs + 1), 60)


def _squared_distances(centres: np.ndarray, u: np.ndarray, plus: float = 0.0) -> np.ndarray:
    left = np.column_stack([-2 * centres, np.ones(len(centres)), (centres**2).sum(1) + plus + 1e-12])
    return left @ np.vstack([u, (u * u).sum(0), np.ones(u.shape[1])])


def _spread(points: np.ndarray, count: int) -> np.ndarray:
    """Centres that cover the points: each the farthest from those before, then moved to its cell's mean."""
    chosen, distance = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distance.argmax()))
    centres = points[chosen]
    for _ in range(2):
        nearest = np.eye(count)[_squared_distances(centres, points.T).argmin(0)]
        centres = (nearest.T @ points + 1e-6 * centres) / (nearest.sum(0)[:, None] + 1e-6)
    return centres
