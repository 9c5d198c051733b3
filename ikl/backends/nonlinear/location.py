"""Location-scale fits: y = mean(parents) + exp(scale(parents)) · noise, with noise of any shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ikl.backends.nonlinear.design import ModelMatrix
from ikl.backends.nonlinear.noise import HUGE, TINY, Noise, typical
from ikl.backends.nonlinear.smoother import Smooth, Smoother

Scale = tuple[np.ndarray, np.ndarray]  # a child's standardised values on one scale, and the log-Jacobian


class LogScale:
    """A fitted log-scale that does not run away where it is extrapolated."""

    def __init__(self, smooth: Smooth, weights: np.ndarray) -> None:
        seen = smooth.fitted[weights > 0]
        self.smooth, self.bounds = smooth, (float(seen.min()), float(seen.max()) + 1)
        self.held_out = smooth.held_out.clip(*self.bounds).astype(np.float32)


@dataclass(frozen=True)
class Located:
    """A held-out fit on one scale of the child."""

    y: np.ndarray
    jacobian: np.ndarray
    mean: Smooth
    scale: LogScale | None
    noise: Noise
    log_density: np.ndarray
    merit: float  # the weighted sum of the log-densities

    @property
    def dof(self) -> float:
        """The effective number of parameters."""
        return sum(sum(part.dof.values()) for part in (self.mean, self.scale and self.scale.smooth) if part)


def locate(design: ModelMatrix, base: Smoother, scales: Sequence[Scale]) -> list[Located]:
    """A fit on each scale that is not far behind, best first."""
    fits = [_locate(design, base, y, log, design.regress(base, y)) for y, log in _promising(base, scales)]
    fits.sort(key=lambda fit: -fit.merit)
    return [fit for fit in fits if fit.merit >= fits[0].merit - 0.15 * design.size]


def _promising(base: Smoother, scales: Sequence[Scale]) -> Sequence[Scale]:
    """The scales that least squares on the main effects does not rule out."""
    if len(scales) < 2 or base.size < 10 * len(base.gram):
        return scales
    y, jacobians = np.array(scales).transpose(1, 0, 2)
    unexplained = (
        y**2 @ base.weights
        - (y @ base.weights) ** 2 / base.size
        - base.explained(y, base.blocks, (0.01, 1e-6))[0]
    )
    if (unexplained < 1e-4 * base.size).any():  # too little to compare in single precision
        return scales
    losses = np.log(unexplained) / 2 - jacobians @ base.weights / base.size
    # Noise that grows with the parents makes the last scale, the user's own, look worse than it is.
    return [s for s, loss, slack in zip(scales, losses, (0.1, 1.5)) if loss <= losses.min() + slack]


def _locate(
    design: ModelMatrix,
    base: Smoother,
    y: np.ndarray,
    jacobian: np.ndarray,
    mean: Smooth,
    old: LogScale | None = None,
) -> Located:
    residuals = (y - mean.held_out).clip(-HUGE, HUGE).astype(np.float32)
    if (scale := _scale(design, base, np.abs(residuals) + TINY, old)) is not None:
        residuals *= np.exp(-scale.held_out)
    noise = Noise(residuals, design.weights, design.bounds)
    density = noise.log_density + jacobian - (scale.held_out if scale else 0)
    return Located(y, jacobian, mean, scale, noise, density, float(density @ design.weights))


def scale_step(z: np.ndarray, share: np.ndarray, offset: float = 0.5) -> np.ndarray:
    """The working response of a Newton step on the log-scale: log(z + c) / E[z / (z + c)].

    z is a residual's size over the present scale, and the offset c bounds the pull of small residuals.
    `share` holds weights that sum to 1.
    """
    shifted = z + offset
    return np.log(shifted) / (z / shifted @ share)[..., None]


def _scale(design: ModelMatrix, base: Smoother, size: np.ndarray, scale: LogScale | None) -> LogScale | None:
    """The log-scale of residuals of this size, or None if it is constant.

    Newton steps on log(size / scale + c), which outliers barely move, all use the one Gram matrix.
    """
    if not design.curved:
        return None
    share = (design.weights / design.size).astype(np.float32)
    for _ in range(5):
        before = scale.held_out if scale else np.float32(0)
        z = size * np.exp(-before)
        change = scale_step(z / typical(z, share), share)
        smooth = base.fit(before + change, design.start, scale.smooth if scale else None)
        if not smooth.penalties:
            return None
        scale = LogScale(smooth, share)
        moved = scale.held_out - before
        if (moved - moved @ share) ** 2 @ share < 0.02:
            break
    return scale


def reweighted(design: ModelMatrix, base: Smoother, fit: Located, behind: float = 0.0) -> Located:
    """Fit again with less weight on noisy rows and outliers, if that could gain much.

    It must also make up the nats by which the fit is `behind` another.
    """
    precision = np.exp(-2 * fit.scale.held_out).astype(float) if fit.scale else np.ones(len(fit.noise.z))
    precision *= 4 / np.maximum(np.abs(fit.noise.z), 4)
    # Unweighted, the fit's noise is this many times greater; that matters if it adds up to some nats.
    waste = (precision @ design.weights) * (1 / precision @ design.weights) / design.size**2
    tails = np.square(fit.noise.z) @ design.weights / design.size
    if not design.bases or (max(waste, tails / 2) - 1) * (fit.dof + 5) < 0.002 * design.size + 2 + behind:
        return fit
    weights = design.weights * precision
    smoother = design.smoother(weights * (design.size / weights.sum()), fit.mean.penalties)
    again = _locate(design, base, fit.y, fit.jacobian, design.regress(smoother, fit.y, fit.mean), fit.scale)
    return max(fit, again, key=lambda option: option.merit)
