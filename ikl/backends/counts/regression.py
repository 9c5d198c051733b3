"""One zero-inflated negative binomial regression, fitted by Fisher scoring.

Its parameters are the slopes of η on all features, those of logit π on the first few, and log α. The first
feature is the constant.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ikl.backends.counts.likelihood import LIMIT, Evaluation, Response, information

TOLERANCE = 0.5  # nats over all rows. A small step that gains less is taken on trust.
TOLERANCE_EACH = 2e-5  # nats per row, if that is more
SMALL_STEP = 0.5  # in any parameter. The information still serves after such a step.
MAX_STEPS, MAX_HALVINGS, MAX_STEP = 60, 8, 2.0
SHRINK = 0.9  # the most that one step takes off π or α
LOG_ALPHA = (-14.0, 6.0)


class Prior(NamedTuple):
    """Independent normal priors. They keep fits finite where a gene is rare or never seen."""

    mean: np.ndarray
    precision: np.ndarray

    def penalties(self, parameters: np.ndarray) -> np.ndarray:
        """Each parameter's negative log prior, less its least."""
        return self.precision * (parameters - self.mean) ** 2 / 2


@dataclass(frozen=True, eq=False)
class Regression:
    """A regression at some parameters, on features by rows."""

    response: Response
    x: np.ndarray
    parameters: np.ndarray

    @property
    def z(self) -> np.ndarray:
        """The features of logit π."""
        return self.x[: len(self.parameters) - len(self.x) - 1]

    @cached_property
    def predictors(self) -> tuple[np.ndarray, float | np.ndarray, float]:
        """η, logit π and log α."""
        slopes, k = self.parameters.astype(np.float32), len(self.x)
        logit = float(slopes[k]) if len(self.z) == 1 else (slopes[k:-1] @ self.z).clip(-LIMIT, LIMIT)
        log_alpha = min(max(float(self.parameters[-1]), LOG_ALPHA[0]), LOG_ALPHA[1])
        return (slopes[:k] @ self.x).clip(-LIMIT, LIMIT), logit, log_alpha

    @cached_property
    def rows(self) -> Evaluation:
        """Each row's log-probability and its derivatives by the predictors."""
        return self.response.evaluate(*self.predictors)

    @cached_property
    def row_information(self) -> np.ndarray:
        """See `likelihood.information`."""
        return information(*self.predictors)

    @cached_property
    def scores(self) -> np.ndarray:
        """The derivatives of the log-probabilities: parameter by row."""
        scores, k = np.empty((len(self.parameters), self.x.shape[1]), np.float32), len(self.x)
        np.multiply(self.x, self.rows.scores[0], out=scores[:k])
        np.multiply(self.z, self.rows.scores[1], out=scores[k:-1])
        scores[-1] = self.rows.scores[2]
        return scores

    @property
    def residuals(self) -> np.ndarray:
        """Each row's standardised score of η."""
        return self.rows.scores[0] / np.sqrt(self.row_information[0].clip(1e-12))

    def extended(self, x: np.ndarray, inflated: int) -> "Regression":
        """The same fit on features that begin with its own, of which logit π takes the first `inflated`."""
        parameters, k = np.zeros(len(x) + inflated + 1), len(self.x)
        parameters[[*range(k), *range(len(x), len(x) + len(self.z)), -1]] = self.parameters
        wider = Regression(self.response, x, parameters)
        vars(wider).update(rows=self.rows, row_information=self.row_information)
        return wider

    def on(self, rows: slice, parameters: np.ndarray) -> "Regression":
        """The regression on a run of its rows, at other parameters."""
        return Regression(Response(self.response.y[rows]), self.x[:, rows], parameters)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        """The weighted sum of the scores."""
        scores = weights * self.rows.scores
        return np.concatenate([self.x @ scores[0], self.z @ scores[1], scores[2:].sum(1)])

    def information(
        self, spans: Sequence[slice] = (slice(0, None),), weights: np.ndarray | None = None
    ) -> np.ndarray:
        """The Fisher information of each run of rows."""
        x, z, k = self.x, self.z, len(self.x)
        rows = self.row_information if weights is None else self.row_information * weights
        left = np.empty((len(self.parameters), x.shape[1]), np.float32)
        np.multiply(x, rows[0], out=left[:k])
        np.multiply(z, rows[1], out=left[k:-1])
        left[-1] = rows[2]
        matrix = np.empty((len(spans), len(left), len(left)))
        matrix[:, :, :k] = products(left, x, spans)
        matrix[:, :k, k:] = matrix[:, k:, :k].mT
        totals = np.add.reduceat(rows[3:], [at.start for at in spans], 1)
        matrix[:, k, k], matrix[:, -1, k], matrix[:, -1, -1] = totals
        if len(z) > 1:
            matrix[:, k:, k:-1] = products(np.vstack([z * rows[3], rows[4]]), z, spans)
        matrix[:, k:-1, -1] = matrix[:, -1, k:-1]
        return matrix


def products(a: np.ndarray, b: np.ndarray, spans: Sequence[slice]) -> np.ndarray:
    """a b' over each run of columns."""
    return np.array([a[:, at] @ b[:, at].T for at in spans], float)


def fitted(
    start: Regression,
    weights: np.ndarray,
    prior: Prior,
    guide: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Regression:
    """A regression that is one small step from the most probable one. A `guide` gives about its information.

    Steps are taken in π and α themselves. Their logs would creep towards a best value of 0.
    """

    def loss(fit: Regression) -> float:
        return float(prior.penalties(fit.parameters).sum()) - float(
            (weights * fit.rows.log_probabilities).sum()
        )

    fit, least, informed = start, loss(start), np.full(len(start.parameters), np.inf)
    tolerance, logs = max(TOLERANCE, TOLERANCE_EACH * float(weights.sum())), [len(start.x), -1]
    for _ in range(MAX_STEPS):
        off = fit.parameters - prior.mean
        if np.abs(fit.parameters - informed).max() > SMALL_STEP:
            informed, curvature = fit.parameters, prior.precision.copy()
            curvature[logs] *= 1 - np.minimum(off[logs], 0)
            matrix = fit.information(weights=weights)[0] if guide is None else guide(informed)
            inverse = np.linalg.inv(matrix + np.diag(curvature))
        gradient = fit.gradient(weights) - prior.precision * off
        step = inverse @ gradient
        if gradient @ step < 2 * tolerance and np.abs(step).max() < SMALL_STEP:
            break
        step /= max(np.abs(step).max() / MAX_STEP, -step[logs].min() / SHRINK, 1)
        for _ in range(MAX_HALVINGS):
            parameters = fit.parameters + step
            parameters[logs] = fit.parameters[logs] + np.log1p(step[logs])
            trial = Regression(fit.response, fit.x, parameters)
            # A step that gains far less than it promises has overshot, and would swing back.
            if (lower := loss(trial)) < least - gradient @ step / 8:
                break
            step /= 2
        if not lower < least:
            break
        fit, least = trial, lower
    return fit
