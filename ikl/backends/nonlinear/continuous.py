"""The conditional density of a continuous child: location, scale, residual shape, and a mixture if needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ikl.backends.nonlinear.design import Design, waves
from ikl.backends.nonlinear.mixture import mixture_density
from ikl.backends.nonlinear.noise import blend, residual_density, typical
from ikl.backends.nonlinear.smoother import Smooth, Smoother

TINY = 1e-7  # the least noise, as a share of the child's spread: a function of the parents stays finite
MIXED = 4  # parents in a mixture


@dataclass(frozen=True)
class Located:
    """A held-out fit of y = mean(parents) + exp(scale(parents)) · noise, on one scale of the child."""

    y: np.ndarray
    jacobian: np.ndarray
    mean: Smooth
    scale: Smooth | None
    z: np.ndarray
    ranks: np.ndarray
    log_density: np.ndarray

    @property
    def freedom(self) -> float:
        """The effective number of parameters."""
        return sum(sum(part.freedom.values()) for part in (self.mean, self.scale) if part)


def continuous_density(
    design: Design, scales: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
) -> tuple[np.ndarray, Located, float]:
    """Held-out log-densities, the best location-scale fit, and how far that fit's shape is off, in nats."""
    base, weights = design.smoother(design.weights), design.weights
    fits = [_locate(design, base, y, jacobian, design.regress(base, y)) for y, jacobian in scales]
    best = max(fit.log_density @ weights for fit in fits)
    fits = [
        _reweighted(design, base, f) for f in fits if f.log_density @ weights >= best - 0.15 * design.size
    ]
    fits.sort(key=lambda fit: -fit.log_density @ weights)
    fit, densities = fits[0], [fit.log_density for fit in fits]
    misfit, parents = _shape_misfit(design, base, fit)
    if misfit:
        points = [
            fit.y,
            *design.lines[parents[:MIXED]],
            *([fit.mean.held_out] if len(parents) > MIXED else []),
        ]
        mixed = mixture_density(np.array(points), weights, design.bounds, rng)
        densities += [] if mixed is None else [mixed + fit.jacobian]
    blended = blend(densities, weights)
    return blended, fit, max(float((blended - fit.log_density) @ weights) / design.size, misfit)


def _locate(
    design: Design,
    base: Smoother,
    y: np.ndarray,
    jacobian: np.ndarray,
    mean: Smooth,
    old: Smooth | None = None,
) -> Located:
    residuals = y - mean.held_out
    scale = _scale(design, base, np.abs(residuals) + TINY, mean, old)
    log_scale = _bounded(scale, design.weights) if scale else 0.0
    z = residuals * np.exp(-log_scale)
    z /= (unit := 1.5 * typical(np.abs(z), design.weights) + TINY)
    log_density, ranks = residual_density(z, design.weights, design.bounds)
    return Located(y, jacobian, mean, scale, z, ranks, log_density + jacobian - log_scale - np.log(unit))


def _bounded(scale: Smooth, weights: np.ndarray) -> np.ndarray:
    """A log-scale that does not run away where it is extrapolated."""
    seen = scale.fitted[weights > 0]
    return np.clip(scale.held_out, seen.min(), seen.max() + 1)


def _scale(
    design: Design, base: Smoother, size: np.ndarray, mean: Smooth, scale: Smooth | None
) -> Smooth | None:
    """The log-scale of residuals of this size, or None if it is constant.

    Newton steps on log(size / scale + c), which outliers barely move, all use the one Gram matrix.
    """
    if not design.bases:
        return None
    names = [
        *design.start,
        *(name for name in mean.penalties if name in base.blocks and name[0] == "product"),
    ]
    if len(design.bases) > 1 and mean.penalties:
        names.append(("level", len(base.blocks)))
        base.add({names[-1]: waves(mean.fitted, design.weights, 6)})
    for step in range(5):
        log_scale = _bounded(scale, design.weights) if scale else np.zeros(len(size))
        z = size * np.exp(-log_scale)
        z = z / typical(z, design.weights) + (0.3 if step == 1 else 1.0)
        slope = 1 - (0.3 if step == 1 else 1.0) / z @ design.weights / design.size
        scale = base.fit(log_scale + np.log(z) / slope, names, scale)
        if not scale.penalties:
            return None
        moved = scale.held_out - log_scale
        moved = (moved - moved @ design.weights / design.size) ** 2 @ design.weights / design.size
        if moved < (0.03 if step == 0 else 0.01):
            break
    return scale


def _reweighted(design: Design, base: Smoother, fit: Located) -> Located:
    """Fit again with less weight on noisy rows and outliers, if the weights then differ much."""
    precision = np.exp(-2 * _bounded(fit.scale, design.weights)) if fit.scale else np.ones(len(fit.z))
    precision = np.minimum(precision, 30 * typical(precision, design.weights))
    precision *= 4 / np.maximum(np.abs(fit.z), 4)
    # Unweighted, the fit's noise is this many times greater; that matters if it adds up to some nats.
    waste = (precision @ design.weights) * (1 / precision @ design.weights) / design.size**2
    tails = np.square(fit.z) @ design.weights / design.size
    if not design.bases or (max(waste, tails / 2) - 1) * (fit.freedom + 5) < 0.002 * design.size + 2:
        return fit
    weights = design.weights * precision
    smoother = design.smoother(weights * (design.size / weights.sum()), fit.mean.penalties)
    again = _locate(design, base, fit.y, fit.jacobian, design.regress(smoother, fit.y, fit.mean), fit.scale)
    return max(fit, again, key=lambda option: option.log_density @ design.weights)


def _shape_misfit(design: Design, base: Smoother, fit: Located) -> tuple[float, np.ndarray]:
    """How much the residuals' ranks still depend on the parents, or 0; and the parents that matter, best first."""
    if not design.bases:
        return 0.0, np.zeros(0, int)
    order = np.arange(1, 7, dtype=np.float32)[:, None] * np.float32(np.pi)
    residuals = fit.y - fit.mean.fitted
    spread = np.sqrt(residuals**2 @ design.weights / design.size) + TINY
    extra = [fit.y / spread, 1.5 * np.log(np.abs(residuals) / spread + 0.3)]
    targets = np.vstack([np.sqrt(2) * np.cos(order * fit.ranks.astype(np.float32)), *extra])
    none = np.zeros(0, int)
    own = [
        np.r_[base.blocks["lines"][j], base.blocks.get(("smooth", j), none)] for j in range(len(design.bases))
    ]
    at = np.concatenate(own)
    gram, sums = base.gram[at[:, None], at], base.products(targets)[at]
    ridge = 1e-4 * gram.diagonal() + 1e-6
    inverse = np.linalg.inv(gram + np.diag(ridge))
    slopes = inverse @ sums
    freedom = 6 * (len(at) - ridge @ inverse.diagonal())
    excess = (slopes * sums)[:, :6].sum() - freedom
    if excess < max(4 * np.sqrt(2 * freedom), 0.006 * design.size):
        return 0.0, none
    evidence = np.empty(len(own))
    for j, part in enumerate(np.split(np.arange(len(at)), np.cumsum([len(part) for part in own])[:-1])):
        wald = (slopes[part] * np.linalg.solve(inverse[part[:, None], part], slopes[part])).sum()
        evidence[j] = (wald - slopes[part].size) / np.sqrt(2 * slopes[part].size)
    interacting = [j for name in fit.mean.penalties if name[0] in ("product", "surface") for j in name[1:]]
    evidence[interacting] = np.maximum(evidence[interacting], 4)
    return excess / (2 * design.size), np.argsort(-evidence)[: max(np.count_nonzero(evidence >= 4), 1)]
