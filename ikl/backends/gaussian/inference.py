"""Tests for linear-Gaussian data: of IKL = 0, and of a change in one mechanism.

The estimate is referred to a χ² with its second and third cumulants at IKL = 0. The part of it that comes
from unequal variances is first rescaled by the residuals' kurtosis, since heavy tails would otherwise refute
the true graph.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import fdtrc, ndtr, polygamma

from ikl.backends.gaussian.estimates import GaussianEstimates
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.gaussian.regression import inverse, regress
from ikl.backends.gaussian.statistics import Fitted
from ikl.backends.layout import Family, Fit, nodes_of
from ikl.core.model import Model


def _log_variance(rows: np.ndarray, rank: np.ndarray, weight: np.ndarray | float = 1.0) -> np.ndarray:
    """The second and third cumulants of `weight` times half a log residual variance, on a last axis."""
    freedom, at = np.unique(np.maximum(rows - rank - 1, 1), return_inverse=True)
    second, third = polygamma(1, freedom / 2)[at], polygamma(2, freedom / 2)[at]
    return np.stack([weight**2 * second / 4, weight**3 * third / 8], -1)


def _known(rows: np.ndarray) -> np.ndarray:
    """The part of `_log_variance` that a known mechanism's cross-entropy shares."""
    return np.stack([1 / (2 * rows), -1 / (2 * rows**2)], -1)


def null_cumulants(
    backend: GaussianEstimates, families: Sequence[Family], fit: Fit | Model
) -> tuple[np.ndarray, np.ndarray]:
    """`Joint.null_cumulants`.

    At IKL = 0 the estimate is a sum of log residual variances less the log-determinants, and the two differ
    by an independent part. So its cumulants are the determinants' less the mechanisms'.
    """
    counts, signs = backend.counts, np.array([1, -1])
    steps = [given + np.arange(len(logs)) for _, logs, given in backend.whitened or []]
    joint = _log_variance(counts.repeat(list(map(len, steps))), np.concatenate(steps)).sum(0)
    targeted = backend.layout.targeted(families)
    varies = ~backend.constant()[nodes_of(families)]
    ranks = backend.sizes(families) - 2
    parts = np.zeros((len(families), 3))
    which, envs = np.nonzero(targeted & varies)
    np.subtract.at(parts[:, 1:], which, _log_variance(counts[envs], ranks[which]))
    if isinstance(fit, Model):
        parts[:, 1:] -= (~targeted & varies) @ _known(counts)
        parts[:, 0] = _model_tails(backend, fit)
    else:
        parts += _shared_parts(backend, families, fit)
    powers = float(len(counts)) ** np.arange(1, 4)
    parts[:, 1:] *= signs
    return np.r_[backend.tail_bias.sum(), joint * signs] / powers, parts / powers


def _shared_parts(backend: GaussianEstimates, families: Sequence[Family], fit: Fit) -> np.ndarray:
    """What fitted mechanisms add to the statistic, and to the cumulants of its negative."""
    if unseen := [family for family in families if family not in backend.kurtoses[fit]]:
        for _ in backend.log_densities(unseen, fit, backend.layout.targeted(unseen)):
            pass
    kurtoses = np.array([backend.kurtoses[fit].get(family, 3) for family in families])
    weights, noise = backend.weights(fit), 1 / backend.counts
    unequal = weights @ noise**2 - (weights @ noise) ** 2
    members = (weights > 0).sum(1)
    parts = np.zeros((len(families), 3))
    for batch in backend.fitted(families, fit, everywhere=True):
        nodes, live = batch.nodes, batch.variance > 0
        rows = np.where(live, batch.rows, 2)
        part = np.zeros((len(nodes), 3))
        ratios = backend.squares(batch) / np.where(live, batch.variance, 1)[:, None]
        part[:, 0] = _tails(ratios, ~backend.layout.targets[nodes], kurtoses[batch.at])
        part[:, 1:] = -_log_variance(rows, batch.rank, members[nodes])
        part[:, 1] -= (batch.rank + 2) * unequal[nodes]
        if fit == "observational":
            part[:, 1:] += _extrapolation(backend, batch)
        parts[batch.at] = part * live[:, None]
    return parts


def _tails(ratios: np.ndarray, where: np.ndarray, kurtoses: np.ndarray) -> np.ndarray:
    """Rescale the evidence that lies in variances, whose noise grows with the kurtosis, to the Gaussian's."""
    ratios = np.where(where & (ratios > 0), ratios, 1)
    return -(ratios - 1 - np.log(ratios)).sum(1) / 2 * (1 - 2 / np.maximum(kurtoses - 1, 0.1))


def _model_tails(backend: GaussianEstimates, model: Model) -> np.ndarray | float:
    if not isinstance(model, GaussianModel):
        return 0.0
    (forms, _, variances), alone = model.forms(backend.layout.variables), ~backend.layout.targets
    powers = np.zeros((3, len(alone)))
    for env, centred in enumerate(backend.centred):
        squares = (forms @ centred[: len(alone)]) ** 2
        powers += alone[:, env] * (squares ** np.arange(3)[:, None, None]).mean(2)
    kurtoses = np.divide(powers[2] * powers[0], powers[1] ** 2, np.full(len(alone), 3.0), where=powers[1] > 0)
    ratios = backend.residual_variances(model) / np.where(variances > 0, variances, 1)[:, None]
    return _tails(ratios, alone, kurtoses)


def _extrapolation(backend: GaussianEstimates, fit: Fitted) -> np.ndarray:
    """The cumulants that a fit's error adds where it is carried to environments outside its mixture."""
    outside = (fit.weights == 0) & ~backend.layout.targets[fit.nodes]
    rows, noise = fit.rows, 1 / backend.counts
    reach = (
        inverse(fit.blocks[:, :-1, :-1])[:, None]
        @ backend.second_moments(fit.columns, fit.means)[:, :, :-1, :-1]
    )
    traces = (np.einsum("beii->be", reach) + 2) * outside / rows[:, None]  # + 2: intercept and variance
    total, plain = np.einsum("be,beij->bij", outside, reach) / rows[:, None, None], outside.sum(1) / rows
    square = np.einsum("bij,bji->b", total, total) + 2 * plain**2
    cube = np.einsum("bij,bji->b", total @ total, total) + 2 * plain**3
    third = cube + 3 * square * noise.mean() + 3 * traces @ noise**2
    return np.stack([square / 2 + traces @ noise, -third], 1) - outside @ _known(backend.counts)


def changes(backend: GaussianEstimates, families: Sequence[Family]) -> np.ndarray:
    """`SampleBackend.changes`: a test of the regression and one of its variance, by Bonferroni.

    The first is Chow's, with each side's own variance. The second allows for the residuals' kurtosis.
    """
    layout, counts = backend.layout, backend.counts
    fit = layout.control_fit
    weights, p = layout.weights(fit), np.full((len(families), len(counts)), np.nan)
    kurtoses = _own_kurtoses(backend, families)
    for batch in backend.fitted(families, fit, everywhere=True):
        shape, size = (len(batch.at), len(counts)), batch.columns.shape[1]
        # Second moments of (1, parents, node), in each environment and in the rest of its baseline.
        here = np.ones((*shape, size + 1, size + 1))
        here[..., 1:, 1:] = backend.second_moments(batch.columns, batch.means)
        here[..., 0, 1:] = here[..., 1:, 0] = (
            backend.moments.means[:, batch.columns].swapaxes(0, 1) - batch.means[:, None]
        )
        sizes = (weights[batch.nodes] > 0) * counts
        sums = here * sizes[..., None, None]
        others = sizes.sum(1, keepdims=True) - sizes
        rest = (sums.sum(1, keepdims=True) - sums) / np.maximum(others, 1)[..., None, None]
        p[batch.at] = _same(here, np.broadcast_to(counts, shape), rest, others, kurtoses[batch.at])
    nodes = [node for node, _ in families]
    return np.where(backend.constant()[nodes], _constant_by_chance(backend)[nodes], p)


def _constant_by_chance(backend: GaussianEstimates) -> np.ndarray:
    """Where a variable is constant: the chance of that, given how often the value occurs where it is not."""
    constant, p = backend.constant(), np.full(backend.layout.targets.shape, np.nan)
    for node in np.flatnonzero(constant.any(1) & ~constant.all(1)):
        values = np.concatenate(
            [block[node] for block, fixed in zip(backend.rows.subsample, constant[node]) if not fixed]
        )
        for env in np.flatnonzero(constant[node]):
            share = ((values == backend.moments.means[env, node]).sum() + 1) / (len(values) + 1)
            p[node, env] = share ** backend.counts[env]
    return p


def _own_kurtoses(backend: GaussianEstimates, families: Sequence[Family]) -> np.ndarray:
    """Each cell's kurtosis of its own residuals, but no less than the mean over environments."""
    sums = np.zeros((3, len(families), len(backend.counts)))
    for env, chunk in backend.log_densities(families, "pooled", np.ones(sums.shape[1:], bool)):
        sums[:, :, env] += [np.full(len(chunk), chunk.shape[1]), chunk.sum(1), np.vecdot(chunk, chunk)]
    kurtoses = 1 + 4 * (sums[2] / sums[0] - (sums[1] / sums[0]) ** 2)
    return np.maximum(kurtoses, kurtoses.mean(1, keepdims=True))


def _same(a: np.ndarray, n_a: np.ndarray, b: np.ndarray, n_b: np.ndarray, kurtoses: np.ndarray) -> np.ndarray:
    """The p-value that two sets of second moments share one regression of their last column."""

    def fitted(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        fit = regress(moments.reshape(-1, *a.shape[2:]))
        return fit.variance.reshape(n_a.shape), fit.rank.reshape(n_a.shape)

    (left_a, rank_a), (left_b, rank_b) = fitted(a), fitted(b)
    free_a, free_b = n_a - rank_a, n_b - rank_b
    valid = (free_a >= 3) & (free_b >= 3) & (left_a > 0) & (left_b > 0)
    free_a, free_b = np.where(valid, free_a, 3), np.where(valid, free_b, 3)
    var_a, var_b = np.where(valid, left_a * n_a / free_a, 1), np.where(valid, left_b * n_b / free_b, 1)
    left, rank = fitted(a * (n_a / var_a)[..., None, None] + b * (n_b / var_b)[..., None, None])
    slopes = np.maximum(rank_a + rank_b - rank, 1)
    regression = fdtrc(slopes, np.minimum(free_a, free_b), np.maximum(left - free_a - free_b, 0) / slopes)
    spread = np.sqrt(np.maximum(kurtoses - 1, 0.5) * (1 / (free_a - 2) + 1 / (free_b - 2)))
    variance = 2 * ndtr(-np.abs(np.log(var_a / var_b) + 1 / free_a - 1 / free_b) / spread)
    return np.where(valid, np.minimum(2 * np.minimum(regression, variance), 1), np.nan)
