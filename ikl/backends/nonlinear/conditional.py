"""One family's cross-fitted conditional: class probabilities times the density of the continuous part."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ikl.backends.layout import Family
from ikl.backends.nonlinear.continuous import continuous_density
from ikl.backends.nonlinear.design import ModelMatrix
from ikl.backends.nonlinear.mixture import Mixture
from ikl.backends.nonlinear.noise import stretch
from ikl.backends.nonlinear.table import FOLDS, FoldedRows

SCORES = 3  # class splits whose residuals are kept for the test of a change


@dataclass(frozen=True)
class Predictions:
    """What a fit predicts for each held-out row: a logit for each depth of the splits, a mean and a log-scale."""

    logits: np.ndarray
    mean: np.ndarray
    log_scale: np.ndarray
    scale: int  # which of the response's scales they are on
    mixture: Mixture | None  # on the rows that have a density


@dataclass(frozen=True)
class Conditional:
    """Held-out results on some rows: log-densities, and residuals that have mean 0 where the fit holds."""

    log_density: np.ndarray
    residuals: np.ndarray
    continuous: bool  # whether the residuals begin with a continuous part's
    predictions: Predictions | None = None
    hints: np.ndarray | None = None  # of corrections: the nats in all that each environment could gain


class Scores:
    """Rows' log-densities and residuals, put together from the class splits and the continuous part."""

    def __init__(self, offset: np.ndarray) -> None:
        self.log_density = offset
        self._residuals: list[np.ndarray] = []

    def add_split(self, rows: np.ndarray, outcome: np.ndarray, chance: np.ndarray) -> None:
        """A question that some rows were asked, their answers, and the chance of a yes."""
        self.log_density[rows] += np.log(np.where(outcome, chance, 1 - chance))
        if len(self._residuals) < SCORES:
            self._residuals.append(self._spread(rows, outcome - chance))

    def add_continuous(
        self, rows: np.ndarray, log_density: np.ndarray, stretched: np.ndarray, root: np.ndarray
    ) -> None:
        """The log-density of some rows, and `stretch` of their noise."""
        self.log_density[rows] += log_density
        spread = 2 * np.log(root) - 0.53  # its mean for a Gaussian
        self._residuals[:0] = [self._spread(rows, stretched), self._spread(rows, spread)]

    def _spread(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        everywhere = np.zeros(self.log_density.shape, np.float32)
        everywhere[rows] = values
        return everywhere

    def residuals(self) -> np.ndarray:
        """The continuous part's location and spread, if there is one, and then the first splits'."""
        return np.array(self._residuals, np.float32).reshape(len(self._residuals), *self.log_density.shape)


def fit_conditional(
    table: FoldedRows,
    family: Family,
    at: np.ndarray,
    weights: np.ndarray,
    straight: bool = False,
    plain: bool = False,
) -> Conditional:
    """Cross-fit a family to the weighted rows at the sorted positions `at`: with lines alone, if `straight`.

    A `plain` fit spares the slowest parts.
    """
    node, parents = family[0], family[1] + table.covariates
    response = table.response(node)
    scores, free, classes = Scores(response.offset[at]), ~response.held[at], response.classes[at]
    logits = np.zeros((max((split.depth + 1 for split in response.splits), default=0), len(at)), np.float32)
    for split in response.splits:
        rows = free & split.asked(classes)
        outcome = split.answers(classes[rows])
        chance = _chance(table, parents, at[rows], weights[rows], outcome, straight)
        scores.add_split(rows, outcome, chance)
        logits[split.depth, rows] = logit(chance)
    (mean, log_scale), best, mixture = np.zeros((2, len(at)), np.float32), 0, None
    if response.scales:
        used = at[rows := response.continuous[at]]
        scales = [(y[used], jacobian[used]) for y, jacobian in response.scales]
        if np.count_nonzero(weights[rows]) < 5:  # too few for a fit: a Cauchy as wide as all the data
            (stretched, root), jacobian = stretch(scales[0][0]), scales[0][1]
            scores.add_continuous(rows, jacobian - np.log(np.pi * root * root), stretched, root)
        else:
            design = ModelMatrix(table, parents, used, weights[rows], straight, plain=plain)
            density, fit, mixture = continuous_density(node, design, scales)
            scores.add_continuous(rows, density, fit.noise.stretched, fit.noise.root)
            mean[rows], log_scale[rows] = fit.mean.held_out, fit.scale.held_out if fit.scale else 0
            best = [y is fit.y for y, _ in scales].index(True)
    predictions = Predictions(logits, mean, log_scale, best, mixture)
    return Conditional(
        scores.log_density.astype(np.float32), scores.residuals(), bool(response.scales), predictions
    )


def _chance(
    table: FoldedRows,
    parents: Sequence[int],
    at: np.ndarray,
    weights: np.ndarray,
    outcome: np.ndarray,
    straight: bool,
) -> np.ndarray:
    """Held-out probabilities of a binary outcome."""
    if not weights.any():
        return np.full(len(at), 0.5)
    rarer = min(np.count_nonzero(weights[outcome]), np.count_nonzero(weights[~outcome]))
    design = ModelMatrix(table, parents if rarer >= 5 else (), at, weights, straight)
    fold = table.fold[at]
    yes, both = np.bincount(fold, design.weights * outcome, FOLDS), np.bincount(fold, design.weights, FOLDS)
    rate = ((yes.sum() - yes + 0.5) / (both.sum() - both + 1))[fold]
    if not design.bases:
        return rate
    logits, smooth = np.full(len(at), logit((yes.sum() + 0.5) / (both.sum() + 1))), None
    for _ in range(8):
        chance = expit(logits)
        variance = np.maximum(chance * (1 - chance), 0.3 / design.size)
        smoother = design.smoother(design.weights * variance, smooth.penalties if smooth else ())
        working = logits + np.clip((outcome - chance) / variance, -30, 30)
        smooth = design.regress(smoother, working, smooth, 1.0)
        if not smooth.penalties:
            return rate
        gain = (smooth.fitted - logits) ** 2 @ smoother.weights / design.size
        logits = np.clip(smooth.fitted, -15, 15)
        if gain < 0.01 * rate.mean() * (1 - rate.mean()):
            break
    assert smooth is not None
    doubt = 2 / (design.size + 2)
    return (1 - doubt) * expit(smooth.held_out) + doubt * rate
