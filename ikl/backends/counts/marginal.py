"""Fitting a network to the counts alone, with each cell's depth integrated out.

The depth can take up a part of some genes' noise, if further edges make up for that. The likelihood is nearly flat
along such ridges, so EM creeps, and given its draws every one of those edges looks needed. Newton's steps follow a
ridge, and Wald's statistic from the same information shows the edges that a move along it would spare.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from ikl.backends.counts.posterior import Chain
from ikl.backends.ridge import Ridge
from ikl.core.progress import progress

NODES = 5  # of the quadrature over a cell's depth. Three are too few beside an excess of zeros.
STEPS, TOLERANCE = 12, 1.0  # Newton's method ends after so many steps, or with one that is worth fewer nats
DAMPING = 1e-3  # Marquardt's, at the start


class Point(NamedTuple):
    """Some parameters, their penalised loss and its quadratic model, and the modes of the cells' log depths."""

    parameters: np.ndarray
    loss: float
    score: np.ndarray
    information: np.ndarray
    modes: np.ndarray


class Marginal:
    """The likelihood of a chain's parameters: those of its network, and then each environment's mean log depth.

    The depths' spread stays as it is, since slopes can make up for any other.
    """

    def __init__(self, chain: Chain) -> None:
        self._chain, self._network = chain, chain.network
        self._modes = chain.logs + chain.posterior(chain.logs, refit=True).step(0)

    def loss(self) -> float:
        """-log p(counts), with the price of the network's edges."""
        shares = [self._chain.posterior(logs).log_density + weight for logs, weight in self._nodes()]
        self._chain.move(self._chain.logs)
        return float(self._network.penalty - np.logaddexp.reduce(shares).sum())

    def fit(self) -> None:
        """Fit the parameters, drop the edges that are not worth their price, and draw new depths."""
        best = self._fitted(np.r_[self._network.parameters, self._chain.means])
        while len(fewer := self._pruned(best)) < len(best.parameters):
            best = self._fitted(fewer)
        self._set(best.parameters)
        self._chain.logs = best.modes
        self._chain.jump()
        self._chain.advance(refit=False)

    def _set(self, parameters: np.ndarray) -> None:
        self._network.parameters, self._chain.means = np.split(parameters, [-len(self._chain.means)])

    def _nodes(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The log depths and log weights of a quadrature that follows each cell's mode."""
        last, near = self._modes, self._chain.posterior(self._modes)
        self._modes, (nodes, weights) = last + near.step(0), hermegauss(NODES)
        for step, weight in zip(map(near.step, nodes), weights / weights.sum()):
            yield last + step, np.log(weight) - near.log_proposal(step)

    def _given(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's log-density of its counts and this log depth, and its scores: parameter by cell."""
        features, (density, slope, _) = self._network.features, self._chain.prior(logs)
        features.condition(np.exp(logs))
        blocks = []
        for pieces in self._network.regressions(refit=False):
            block = np.zeros((len(pieces), len(pieces[0][1].parameters), len(logs)), np.float32)
            terms = np.empty(len(logs))
            for rows, (at, regression) in zip(block, pieces):
                block[0, :, at] = 0  # an own mechanism takes its cells from the shared one
                rows[:, at], terms[at] = regression.scores, regression.rows.log_probabilities
            blocks += list(block)
            density = density + terms
        within = features.sample.envs == np.arange(len(self._chain.means))[:, None]
        return density, np.vstack([*blocks, -slope * within], dtype=np.float32)

    def _at(self, parameters: np.ndarray) -> Point:
        """A cell's score is the posterior mean of its scores given the depth, and their squares are the information."""
        self._set(parameters)
        total, scores = np.full(len(self._modes), -np.inf), np.zeros((len(parameters), 1), np.float32)
        for logs, weight in self._nodes():
            density, given = self._given(logs)
            total = np.logaddexp(total, density + weight)
            scores = scores + (given - scores) * np.exp(density + weight - total, dtype=np.float32)
        prior, score, information = (
            self._network.prior,
            scores.sum(1, float),
            (scores @ scores.T).astype(float),
        )
        k = len(prior.mean)
        score[:k] -= prior.precision * (parameters[:k] - prior.mean)
        information[range(k), range(k)] += prior.precision
        information[k:, k:] += (
            len(total) ** 2
        )  # holds the means' sum in place, which constants can make up for
        loss = float(prior.penalties(parameters[:k]).sum() - total.sum())
        return Point(parameters, loss, score, information, self._modes)

    def _fitted(self, start: np.ndarray) -> Point:
        best, damping = self._at(start), DAMPING
        for _ in progress(range(STEPS), "Imputing depth"):
            scale = best.information.diagonal().copy()
            scale[-len(self._chain.means) :] = 0
            step = Ridge(best.information, 1 + damping * scale).solve(best.score)
            if best.score @ step < TOLERANCE:
                break
            trial = self._at(best.parameters + step / max(np.abs(step).max(), 1))
            gain = best.loss - trial.loss
            best, damping = (trial, damping / 4) if gain > 0 else (best, 8 * max(damping, DAMPING))
            self._modes = best.modes
            if abs(gain) < TOLERANCE:
                break
        return best

    def _pruned(self, point: Point) -> np.ndarray:
        """The best parameters without the weakest edges. The quadratic model is trusted for one edge's price."""
        parameters, covariance = point.parameters, np.linalg.inv(point.information)
        edges, price, lost = self._network.slopes(), self._network.price, 0.0
        kept = np.ones(len(parameters), bool)
        while edges and lost < price:
            worth = {
                e: Ridge(covariance[np.ix_(at, at)]).explained(parameters[at]) / 2 for e, at in edges.items()
            }
            if worth[weakest := min(worth, key=worth.__getitem__)] > price:
                break
            self._network.drop(*weakest)
            at, lost = edges.pop(weakest), lost + float(worth[weakest])
            shift = Ridge(covariance[np.ix_(at, at)]).solve(covariance[at]).T
            parameters, covariance = parameters - shift @ parameters[at], covariance - shift @ covariance[at]
            kept[at] = False
        return parameters[kept]
