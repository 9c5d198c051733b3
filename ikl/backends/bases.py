"""Smooth bases for regression. A basis is an array of functions by observations."""

import warnings
from dataclasses import dataclass

import numpy as np

from ikl.backends.ridge import regress

KNOTS = 36
TAIL = 0.015  # the share of values beyond each end centre, which fix the slope that is extrapolated
PLACED_ON = 1000  # observations that place the centres


def standardised(x: np.ndarray, weights: np.ndarray | None = None, floor: float = 0.0) -> np.ndarray:
    """(x - mean) / sqrt(variance + floor²) along the last axis, and zeros where x is constant."""
    share = None if weights is None else (weights / weights.sum()).astype(x.dtype)
    x = x - (x.mean(-1) if share is None else x @ share)[..., None]
    spread = np.sqrt((np.vecdot(x, x) / x.shape[-1] if share is None else x * x @ share) + floor**2)
    x *= 1 / np.where(spread > 0, spread, 1)[..., None]
    return x


def quadratics(x: np.ndarray, dtype: type = float) -> np.ndarray:
    """The monomials 1, x_i and x_i x_j for i ≤ j."""
    start = len(x) + 1
    result: np.ndarray = np.empty((start * (start + 1) // 2, x.shape[1]), dtype)
    result[0], result[1:start] = 1, x
    for i, row in enumerate(x):
        stop = start + len(x) - i
        np.multiply(row, x[i:], out=result[start:stop], dtype=dtype)
        start = stop
    return result


def cosines(x: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """cos(kπt) / k^1.5, where t spans the bulk of x. The damping makes equal penalties prefer smooth curves."""
    some = np.sort(x[weights > 0][:: len(x) // 2048 + 1])
    low, high = some[len(some) // 200], some[-1 - len(some) // 200]
    angle = np.clip((x - low) / (high - low or 1.0) * 0.8 + 0.1, 0, 1).astype(np.float32) * np.pi
    order = np.arange(1, count + 1, dtype=np.float32)[:, None]
    return np.cos(order * angle) / order**1.5


def waves(x: np.ndarray) -> np.ndarray:
    """For each standardised row of x, five orthonormal functions: its line, and then sinusoids of rising frequency."""
    curves = np.empty((5, *x.shape), np.float32)
    curves[0], n = x, x.shape[1]
    for at, (wave, frequency) in enumerate([(np.cos, 1.1), (np.sin, 1.6), (np.cos, 2.4), (np.sin, 3.2)], 1):
        curve, before = wave(frequency * curves[0], out=curves[at]), curves[:at]
        curve -= np.einsum("kv,kvn->vn", np.vecdot(before, curve) / n, before)
        curve -= (curve @ np.full(n, 1 / n, np.float32))[:, None]
        curve *= 1 / np.sqrt(np.vecdot(curve, curve) / n + 1e-6)[:, None]
    return curves


def spaced(x: np.ndarray, count: int, cut: float = 0.0) -> np.ndarray:
    """Points that follow the values but leave no wide gaps in the tails, of which a share is `cut` off."""
    grid = np.sort(x)[np.linspace(cut * (len(x) - 1), (1 - cut) * (len(x) - 1), 512).round().astype(int)]
    place = np.linspace(0, 0.6, 512) + 0.4 * (grid - grid[0]) / (np.ptp(grid) or 1.0)
    return np.interp(np.linspace(0, 1, count), place, grid)


class NaturalSplines:
    """Natural cubic splines Σ w_k |x - knot_k|³ less their trend, from smooth to rough (Demmler and Reinsch 1975).

    An equal ridge penalty on them is proportional to ∫ f''². The `free` values of x place the knots.
    """

    def __init__(self, x: np.ndarray, free: np.ndarray) -> None:
        knots, held = np.unique(x[free]), np.unique(x[~free])
        if len(knots) > KNOTS:
            knots = spaced(x[free], KNOTS, min(0.001 + 2 / len(knots), 0.02))
        outside = held[(held < knots[0]) | (held > knots[-1])]
        knots = np.union1d(knots, outside[:: len(outside) // 8 + 1])
        knots = knots[np.r_[True, np.diff(knots) > 1e-4 * np.ptp(knots)]]
        self._start, self._span = knots[0], np.ptp(knots) or 1.0
        self._knots = (knots - self._start) / self._span
        self._weights = np.zeros((0, len(knots) + 2)) if len(knots) < 3 else self._ordered(x)

    def _ordered(self, x: np.ndarray) -> np.ndarray:
        knots = self._knots
        natural = np.linalg.qr(np.vander(knots, 2), mode="complete")[0][:, 2:]
        curvature, axes = np.linalg.eigh(natural.T @ np.abs(knots[:, None] - knots) ** 3 @ natural)
        bent = curvature > 1e-13 * curvature[-1]
        weights = (natural @ axes[:, bent] / np.sqrt(curvature[bent])).T
        x = x[:: len(x) // 2048 + 1]
        inside = self._cubes(x[(x >= self._start) & (x <= self._start + self._span)])
        splines = weights @ inside[:-2]
        trend = regress(inside[-2:], splines, 1e-12).T
        splines -= trend @ inside[-2:]
        energy, order = np.linalg.eigh(splines @ splines.T / inside.shape[1])
        order = order[:, energy > 1e-10 * energy[-1]][:, ::-1]
        return order.T / np.sqrt(energy[-1]) @ np.hstack([weights, -trend])

    def _cubes(self, x: np.ndarray) -> np.ndarray:
        cubes = np.empty((len(self._knots) + 2, len(x)))
        cubes[-2], cubes[-1] = (x - self._start) / self._span, 1
        distance = np.subtract(cubes[-2].clip(-1e3, 1e3), self._knots[:, None], out=cubes[:-2])
        distance *= distance * np.abs(distance)
        return cubes

    def __call__(self, x: np.ndarray, which: slice) -> np.ndarray:
        """Some of the functions at x. It is taken in pieces that stay in the processor's cache."""
        pieces = np.array_split(x, len(x) // 768 + 1)
        return np.hstack([self._weights[which] @ self._cubes(piece) for piece in pieces], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class RadialBasis:
    """Multiquadrics sqrt(width² + |u - centre|²). Far from every centre they are straight."""

    centres: np.ndarray  # functions by inputs
    width: float

    @classmethod
    def covering(cls, u: np.ndarray) -> "RadialBasis":
        """A basis for inputs by cells, the finer the more cells there are."""
        inputs, n = u.shape
        knots = radial_size(inputs, n)
        u = u[:, :: max(n // PLACED_ON, 1)]
        if inputs == 1:
            quantiles = np.quantile(u[0], np.linspace(TAIL, 1 - TAIL, knots))
            even = np.linspace(quantiles[0], quantiles[-1], knots)
            return cls((quantiles + 2 * even)[:, None] / 3, max(0.6 * (even[1] - even[0]), 1e-3))
        centres = _centres(u.T, knots)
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


def radial_size(inputs: int, cells: int) -> int:
    """The number of functions in a `RadialBasis`."""
    knots = min(max(round(1.9 * cells**0.2), 3), 14)
    return knots if inputs == 1 else min(knots * (inputs + 1), 60)


def _squared_distances(centres: np.ndarray, u: np.ndarray, plus: float = 0.0) -> np.ndarray:
    left = np.column_stack([-2 * centres, np.ones(len(centres)), (centres**2).sum(1) + plus + 1e-12])
    return left @ np.vstack([u, (u * u).sum(0), np.ones(u.shape[1])])


def _centres(points: np.ndarray, count: int) -> np.ndarray:
    """Two steps of k-means from a farthest-first traversal."""
    from scipy.cluster.vq import kmeans2

    chosen, distance = [0], np.full(len(points), np.inf)
    for _ in range(count - 1):
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(1))
        chosen.append(int(distance.argmax()))
    with warnings.catch_warnings(action="ignore"):  # tied points leave a cluster empty, and its centre stays
        return kmeans2(points, points[chosen], 2, minit="matrix")[0]
