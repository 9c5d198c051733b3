"""What a regression is given: a constant, the covariates, and two curves each of the depth and of every parent."""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np

from ikl.backends.counts.likelihood import Response
from ikl.backends.counts.regression import Prior, Regression
from ikl.backends.counts.sample import Sample
from ikl.backends.layout import Family
from ikl.core.progress import progress

# The precisions of the priors: on the constant, on what every family is given, and on a parent's slopes.
CONSTANT, GIVEN, PARENT = 0.01, 0.1, 2.0
LOGIT_PI, LOG_ALPHA = -3.0, -2.0  # their priors' means. The precision is `GIVEN`.
BUDGET = 1 << 25  # values of curves that are remembered
SCALE = 1000  # of depths, so that log(1 + depth) is their log
At = np.ndarray | slice


@dataclass(frozen=True)
class Curves:
    """log(1 + x), and what m / (m + x) adds to it. That one levels off, so it does not extrapolate wildly."""

    middle: float
    means: tuple[float, float] = (0.0, 0.0)
    slope: float = 0.0

    @classmethod
    def fitted(cls, x: np.ndarray) -> Self:
        """The curves that are centred and uncorrelated on these values."""
        middle = float(x.sum(dtype=float) / max(np.count_nonzero(x), 1)) or 1.0
        log, bend = cls(middle)(x).astype(float)
        slope = float((log - log.mean()) @ bend / max(log.var() * len(log), 1e-9))
        return cls(middle, (float(log.mean()), float(bend.mean())), slope)

    def log(self, x: np.ndarray) -> np.ndarray:
        """The first curve."""
        return np.log(1 + x) - self.means[0]

    def rises(self, x: np.ndarray) -> np.ndarray:
        """The slopes of the curves' means in the log depth, at which counts grow in proportion to it."""
        return np.asarray(((self(x) - self((x - 1).clip(0))) * x).mean(1))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        log = self.log(x)
        return np.array([log, self.middle / (self.middle + x) - self.means[1] - self.slope * log], np.float32)


class Features:
    """Each family's features and prior. The given features come first, then the parents' logs, then their bends."""

    def __init__(self, sample: Sample, depths: np.ndarray | None = None) -> None:
        self.curves = [Curves.fitted(x) for x in progress(sample.counts, "Reading genes")]
        self.depth = None if depths is None else Curves.fitted(depths)
        self.sample = sample
        self.condition(depths)
        self.whole, self.width = View(self, slice(None)), len(self.given)

    def on(self, sample: Sample) -> Self:
        """The same curves, for other cells that are yet to be given depths."""
        other = copy.copy(self)
        other.sample = sample
        other.whole = View(other, slice(None))
        return other

    def at(self, rows: np.ndarray) -> Self:
        """These features of some cells."""
        other = self.on(self.sample.take(rows))
        other.given = self.given.take(rows, 1)
        return other

    def condition(self, depths: np.ndarray | None) -> None:
        """Give every family these depths from now on."""
        curves = [] if self.depth is None or depths is None else list(self.depth(depths))
        constant = np.ones(self.sample.counts.shape[1])
        self.given = np.vstack([constant, *self.sample.covariates, *curves], dtype=np.float32)

    def prior(self, parents: int, inflated: bool) -> tuple[Prior, np.ndarray]:
        """A family's prior, and which parameters are its parents'. Only an `inflated` node's π has slopes."""
        given, rate = self.width - 1, self.width + 2 * parents
        slopes = (
            np.r_[
                np.zeros(self.width),
                np.ones(2 * parents),
                0,
                np.zeros(given * inflated),
                np.ones(parents * inflated),
                0,
            ]
            > 0
        )
        mean, precision = np.zeros(len(slopes)), np.where(slopes, PARENT, GIVEN)
        mean[rate], mean[-1], precision[0], precision[rate + 1 : -1] = LOGIT_PI, LOG_ALPHA, CONSTANT, PARENT
        return Prior(mean, precision), slopes


class View:
    """Some rows, with the curves of recent parents and the counts of the latest node."""

    def __init__(self, features: Features, rows: At) -> None:
        self.rows, self._features, self._counts = rows, features, features.sample.counts
        self._curves: dict[int, np.ndarray] = {}
        self._node: tuple[int, Response] | None = None
        self._given: tuple[np.ndarray, np.ndarray] | None = None  # of all rows, and of these

    def _of_parent(self, parent: int) -> np.ndarray:
        if (curves := self._curves.get(parent)) is None:
            curves = self._features.curves[parent](self._counts[parent][self.rows])
            if len(self._curves) * curves.size < BUDGET:
                self._curves[parent] = curves
        return curves

    def response(self, node: int) -> Response:
        """A gene's counts."""
        if self._node is None or self._node[0] != node:
            self._node = node, Response(self._counts[node][self.rows])
        return self._node[1]

    def features(self, family: Family) -> np.ndarray:
        """A family's features by row."""
        if self._given is None or self._given[0] is not self._features.given:
            self._given = self._features.given, np.ascontiguousarray(self._features.given[:, self.rows])
        given, curves = self._given[1], list(map(self._of_parent, family[1]))
        return (
            np.concatenate([given, *(c[:1] for c in curves), *(c[1:] for c in curves)]) if curves else given
        )

    def at(self, family: Family, parameters: np.ndarray) -> Regression:
        """A family's regression at these parameters."""
        return Regression(self.response(family[0]), self.features(family), parameters)
