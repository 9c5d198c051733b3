"""Tests on a fit's residuals: whether they change with the environment, or depend on a further variable."""

from collections.abc import Sequence

import numpy as np
from scipy.special import binom, chdtrc, fdtrc

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.table import FoldedRows
from ikl.backends.ridge import Ridge, regress

BASELINE, FEWEST = (
    10,
    1000,
)  # baseline rows per row of the environment, and at least: more add next to no power
SLOPES = 4  # parents whose slopes are compared


def change_p_values(table: FoldedRows, family: Family, residuals: np.ndarray) -> np.ndarray:
    """A p-value per environment, by the generalised covariance measure (Shah and Peters 2020).

    Both the residuals and the environment's indicator are regressed on splines of the parents. So a misfit
    that both sides share is no change, and neither is a region that only one side visits.
    """
    node, parents = family[0], family[1] + table.covariates
    baseline = table.layout.weights(table.layout.control_fit)[node] > 0
    features = _features(table, parents)
    p_values = np.full(len(baseline), np.nan)
    pool = np.flatnonzero(baseline[table.env])
    pool = pool[np.argsort(table.turn[pool], kind="stable")]
    for e, fixed in enumerate(table.fixed[node]):
        others = pool[: max(BASELINE * table.sizes[e], FEWEST) + baseline[e] * table.sizes[e]]
        if len(others := others[table.env[others] != e]):
            at = np.concatenate([table.places[e], others])
            if fixed or not len(residuals):
                p_values[e] = float(np.ptp(table.values[node, at]) == 0)
            else:
                groups = None if table.groups is None else table.groups[at]
                slopes = min(len(parents), SLOPES) if groups is None and table.sizes[e] >= 50 else 0
                p_values[e] = _p_value(
                    features.take(at, 1), residuals.take(at, 1), table.sizes[e], slopes, groups
                )
    return p_values


def dependence_p_values(
    table: FoldedRows, family: Family, residuals: np.ndarray, others: Sequence[int]
) -> np.ndarray:
    """For each of the `others`, a score test of whether a few of its functions predict the pooled residuals."""
    if not len(at := np.flatnonzero(~table.targets[family[0]].take(table.env))):
        return np.zeros(len(others))
    x, residuals = _features(table, family[1] + table.covariates).take(at, 1), residuals.take(at, 1)
    ridge, p_values = Ridge(x @ x.T, 1e-9, relative=1e-8), []
    residuals = standardised(residuals - ridge.solve(x @ residuals.T).T @ x)
    for other in others:
        low = table.basis(other).low.take(at, 1).astype(float)
        cross = x @ low.T
        left = Ridge(low @ low.T - cross.T @ ridge.solve(cross), 1e-6 * len(at) + 1e-9)
        p_values.append(chdtrc(max(len(low) * len(residuals), 1), left.explained(low @ residuals.T).sum()))
    return np.array(p_values)


def _features(table: FoldedRows, parents: Sequence[int]) -> np.ndarray:
    bases = [table.basis(parent) for parent in parents]
    rest = [block for basis in bases for block in (basis.smooth, *basis.extras)]
    return np.vstack([np.ones(len(table.env)), *(basis.line for basis in bases), *rest])


def _p_value(
    x: np.ndarray, residuals: np.ndarray, size: int, slopes: int, groups: np.ndarray | None
) -> float:
    """The first `size` rows against the others."""
    lines = x[: 1 + slopes]
    both = np.vstack([residuals, (np.arange(x.shape[1]) < size) * lines])
    fitted = regress(x, both, 1e-9, relative=1e-8).T @ x
    residuals, contrasts = np.split(both - fitted, [len(residuals)])
    scores = _scores(residuals, contrasts)
    expected = _relabelled_products(residuals, lines, fitted[len(residuals) :])
    # A small side often lacks the rare rows that carry a residual, and its own scores then agree by luck. With a
    # share w of their products in the spread, the statistic's skewness is 1 - 3w times the sum's: none at a third.
    p_value = _hotelling(scores, (scores @ scores.T + 2 * expected) / 3, len(x))
    # Its tail is an approximation. No test that assumes no shape can go below the chance of this one split of the rows.
    p_value = float(np.maximum(p_value, 1 / binom(x.shape[1], size)))
    if groups is None:
        return p_value
    # A few groups can agree by luck too, which is no reason to trust them more than independent rows.
    codes = np.unique(groups, return_inverse=True)[1]
    scores = np.array([np.bincount(codes, row) for row in scores])
    return float(np.maximum(p_value, _hotelling(scores, scores @ scores.T, 0)))


def _scores(residuals: np.ndarray, contrasts: np.ndarray) -> np.ndarray:
    """Each row's evidence of a change: in the mean of each residual, and in the slopes of the first."""
    return np.vstack([residuals * contrasts[0], residuals[0] * contrasts[1:]])


def _relabelled_products(residuals: np.ndarray, lines: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The scores' expected sums of products, if each row's side were drawn anew by its chance given the parents."""
    chance = fitted[0].clip(0, 1)
    inside, outside = _scores(residuals, lines - fitted), _scores(residuals, -fitted)
    return inside * chance @ inside.T + outside * (1 - chance) @ outside.T


def _hotelling(scores: np.ndarray, products: np.ndarray, spent: int) -> float:
    """The p-value that the scores have mean 0, given their sums of products and the degrees of freedom spent."""
    spread, axes = np.linalg.eigh(products)
    varies = spread > max(1e-9 * spread[-1], 1e-12)
    rank, units = np.count_nonzero(varies), scores.shape[1] - spent
    if not rank or units <= rank:
        return np.nan
    explained = min(
        ((scores.sum(1) @ axes[:, varies]) ** 2 / spread[varies]).sum() / scores.shape[1], 1 - 1e-12
    )
    return float(fdtrc(rank, units - rank, explained / (1 - explained) * (units - rank) / rank))
