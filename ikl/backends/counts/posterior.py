"""The posterior of each cell's log depth under a network, and a Markov chain that draws from it."""

import copy
from typing import NamedTuple, Self

import numpy as np

from ikl.backends.counts.network import Network
from ikl.backends.counts.regression import Regression
from ikl.core.environments import generator

NUDGE = 0.01  # of a log depth, for the derivatives of its curves


class Posterior(NamedTuple):
    """For each cell: the log-density of its counts and log depth, and the score and information of that depth."""

    log_density: np.ndarray
    score: np.ndarray
    information: np.ndarray

    def step(self, normal: np.ndarray | float) -> np.ndarray:
        """A step of Fisher scoring, and so many standard deviations more."""
        return self.score / self.information + normal / np.sqrt(self.information)

    def log_proposal(self, step: np.ndarray) -> np.ndarray:
        """The log-density of a step whose deviation is standard normal."""
        return (np.log(self.information) - self.information * (step - self.step(0)) ** 2) / 2


class Chain:
    """Log depths for a network's cells. Their prior is normal, with a mean for each environment.

    Cells take their random numbers by their `ranks`.
    """

    def __init__(self, network: Network, logs: np.ndarray, ranks: np.ndarray | slice = slice(None)) -> None:
        self.network, self._ranks, self._rng = network, ranks, generator(0, "depth", len(logs))
        self.move(logs)

    def copy(self) -> Self:
        """A chain that goes on from here, and leaves this one as it is."""
        other = copy.copy(self)
        other.network = self.network.on(self.network.features.sample)
        return other

    def move(self, logs: np.ndarray) -> None:
        """Give the network these depths, and fit their prior."""
        sample = self.network.features.sample
        self.logs, self.means = logs, np.bincount(sample.envs, logs) / sample.sizes
        self._precision = 1 / (np.var(logs - self.means[sample.envs]) + NUDGE**2)
        self.network.features.condition(np.exp(logs))

    def advance(self, refit: bool) -> None:
        """One step of Metropolis and Hastings in each cell. After a `refit`, that is a step of stochastic EM."""
        now = self.posterior(self.logs, refit)
        step = now.step(self._rng.standard_normal(len(self.logs))[self._ranks])
        then = self.posterior(self.logs + step)
        odds = then.log_density + then.log_proposal(-step) - now.log_density - now.log_proposal(step)
        self.move(self.logs + step * (self._rng.exponential(size=len(step))[self._ranks] > -odds))

    def jump(self) -> None:
        """A step that is always taken, since Metropolis would not leave a rough guess far out in a tail."""
        normal = self._rng.standard_normal(len(self.logs))[self._ranks]
        self.move(self.logs + self.posterior(self.logs).step(normal))

    @property
    def shift(self) -> float:
        """The χ² of the environments' mean log depths."""
        return float(
            self._precision * self.network.features.sample.sizes @ (self.means - self.logs.mean()) ** 2
        )

    def prior(self, logs: np.ndarray) -> Posterior:
        """The prior's part of a posterior."""
        off, precision = logs - self.means[self.network.features.sample.envs], self._precision
        return Posterior((np.log(precision) - precision * off**2) / 2, -precision * off, 0 * off + precision)

    def posterior(self, logs: np.ndarray, refit: bool = False) -> Posterior:
        """The posterior at these log depths, to which the network may be `refit` first."""
        features, total = self.network.features, np.array(self.prior(logs))
        features.condition(np.exp(logs + NUDGE))
        deeper = features.given[-2:]
        features.condition(np.exp(logs))
        rises = (deeper - features.given[-2:]) / NUDGE
        for (_, shared), *own in self.network.regressions(refit):
            terms = _terms(shared, rises, features.width)
            for at, regression in own:
                terms[:, at] = _terms(regression, rises[:, at], features.width)
            total += terms
        return Posterior(*total)


def _terms(fit: Regression, rises: np.ndarray, width: int) -> np.ndarray:
    """One gene's part of a `Posterior`. The depth's curves, with these derivatives, end the given features."""
    slopes, scores, information = fit.parameters.astype(np.float32), fit.rows.scores, fit.row_information
    eta = slopes[width - 2 : width] @ rises
    terms = np.array([fit.rows.log_probabilities, eta * scores[0], eta**2 * information[0]])
    if len(fit.z) > 1:
        logit = slopes[len(fit.x) :][width - 2 : width] @ rises
        terms[1] += logit * scores[1]
        terms[2] += logit * (2 * eta * information[1] + logit * information[3])
    return terms
