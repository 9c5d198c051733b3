"""The conditional density of a continuous child: a location and a scale, and more where those fall short."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ikl.backends.bases import standardised
from ikl.backends.nonlinear.design import ModelMatrix
from ikl.backends.nonlinear.inverse import inverse_density, leanings, promise
from ikl.backends.nonlinear.location import Located, Scale, locate, reweighted
from ikl.backends.nonlinear.mixture import Mixture, fit_mixture
from ikl.backends.nonlinear.noise import blend
from ikl.backends.nonlinear.smoother import Smoother
from ikl.core.environments import generator

MIXED = 4  # parents in a mixture
INVERTED = 2  # parents that are tried as children
LEANING = 0.015  # nats by which a parent must look like a child to be tried as one
RIVAL = 0.75  # the share of a mixture's gain that it must then promise
JUDGED = 500  # rows from which a promise can be relied on
WORTH = 0.003  # nats below which a change of shape is not worth the time of another fit
SHAPES = 6  # functions of the residuals' ranks that should not depend on the parents


class Continuous(NamedTuple):
    """Held-out log-densities, the best location-scale fit, and the mixture if one was tried."""

    log_density: np.ndarray
    located: Located
    mixture: Mixture | None = None


def continuous_density(node: int, design: ModelMatrix, scales: Sequence[Scale]) -> Continuous:
    """The blend of the fits that the data call for."""
    base, weights = design.smoother(design.weights), design.weights
    fits = locate(design, base, scales)
    mixture = _mixed(design, fits[0]) if design.curved and _misshapen(design, base, fits[0]) else None
    mixed = [mixture.log_density(design.bounds) + fits[0].jacobian] if mixture else []
    rival = mixed[0] @ weights if mixture else -np.inf
    fits = [reweighted(design, base, fit, max(rival - fit.merit, 0)) for fit in fits]
    # A mixture is on the scale of the first fit, and corrections take the two together.
    fit, densities = (
        fits[0] if mixture else max(fits, key=lambda fit: fit.merit),
        [fit.log_density for fit in fits] + mixed,
    )
    if design.plain or not design.curved:
        return Continuous(blend(densities, weights), fit)
    best, leaning = blend(densities, weights), leanings(node, design)
    suspects = [place for place in np.argsort(-leaning) if leaning[place] > LEANING]
    # A mixture that sees a parent has often gained already what Bayes' rule could.
    gained = np.zeros(len(leaning))
    if mixture and suspects:
        gained[_strongest(design, fit)] = (best - fit.log_density) @ weights / design.size
    for place in suspects[: INVERTED if len(design.bases) <= MIXED else 1]:  # with many parents a try is slow
        least = RIVAL * gained[place] + WORTH
        if design.rows >= JUDGED and promise(node, design, design.parents[place]) < least:
            continue
        if (inverse := inverse_density(node, design, fit, design.parents[place])) is not None:
            densities.append(inverse)
            best = blend(densities, weights)
            if np.argmax(np.array(densities) @ weights) == len(densities) - 1:
                break
    return Continuous(best, fit, mixture)


def _strongest(design: ModelMatrix, fit: Located) -> np.ndarray:
    """The places of the parents that a mixture sees."""
    return np.argsort(-np.abs(standardised(design.lines, design.weights) @ (fit.y * design.weights)))[:MIXED]


def _mixed(design: ModelMatrix, fit: Located) -> Mixture | None:
    rng, points = generator(design.table.seed, "mixture"), [fit.y]
    for place in _strongest(design, fit):
        line, held = design.lines[place].copy(), design.table.held(design.parents[place])[design.at]
        if held.any() and not held.all():  # blurred, or a component would single out the value of a `do`
            line[held] += 0.5 * line[~held].std() * rng.standard_normal(np.count_nonzero(held))
        points.append(line)
    points += [fit.mean.held_out] if len(design.bases) > MIXED else []
    return fit_mixture(np.array(points), design.weights, design.bounds, rng)


def _misshapen(design: ModelMatrix, base: Smoother, fit: Located) -> bool:
    """Whether the residuals' shape may depend on the parents: they predict cosines of the residuals' ranks."""
    # The regression is additive, so it would miss a shape that changes along with a curved interaction.
    if len(design.bases) <= MIXED and any(name[0] == "surface" for name in fit.mean.penalties):
        return True
    order = np.arange(1, SHAPES + 1)[:, None] * np.pi
    shapes = 2**0.5 * np.cos(order * fit.noise.ranks, dtype=np.float32)
    explained, dof = base.explained(
        shapes.take(fit.noise.bins[design.glanced], 1), design.start, (1e-6, 1e-4)
    )
    excess, size = explained.sum() - SHAPES * dof, design.weights[design.glanced].sum()
    return bool(excess > max(4 * np.sqrt(2 * SHAPES * dof), 2 * WORTH * size))
