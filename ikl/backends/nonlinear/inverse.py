"""A conditional by Bayes' rule, for a parent that is really a child.

q(y | c, others) ∝ q(y | others) · q(c | y, others). Where the edge points the wrong way, both factors are
simple although their product is not.
"""

from itertools import combinations, pairwise

import numpy as np

from ikl.backends.bases import spaced
from ikl.backends.nonlinear.design import ModelMatrix
from ikl.backends.nonlinear.location import Located, Scale, locate, reweighted
from ikl.backends.nonlinear.rough import RoughFits
from ikl.backends.ridge import Ridge

GRID = 96  # values of the child over which the product is normalised


def leanings(node: int, design: ModelMatrix) -> np.ndarray:
    """For each parent, how many nats better the child predicts it than it predicts the child, given the rest.

    The two would be equal with perfect models. These are additive, with products, on a few rows.
    """
    at, bases = _few(design), [design.table.basis(node), *design.bases]
    lines = np.array([basis.line[at] for basis in bases])
    lines -= lines.mean(1, keepdims=True)
    pairs = list(combinations(range(len(bases)), 2)) if len(bases) <= 5 else []
    x = np.vstack([lines, *(b.smooth.take(at, 1) for b in bases), *(lines[a] * lines[b] for a, b in pairs)])
    if 3 * len(x) > len(at):
        return np.zeros(len(design.bases))
    owners = [(j, j) for j in range(len(bases))] + [(j, j) for j, b in enumerate(bases) for _ in b.smooth]
    uses = (np.array(owners + pairs) == np.arange(len(bases))[:, None, None]).any(2)
    x -= x.mean(1, keepdims=True)
    precision = Ridge(x @ x.T, 1e-9, relative=1e-8).inverse

    def variances(left_out: np.ndarray) -> np.ndarray:
        """The log-variances of the first two of these features, given those that are not left out."""
        some = np.flatnonzero(left_out)
        squares = np.linalg.inv(precision[some[:, None], some]).diagonal()[:2]
        return np.log(np.maximum(squares, 1e-12) / (len(at) - len(x) + len(some)))

    # The lines come first, so the first features left out are the node's and the parent's.
    forward, found = variances(uses[0])[0], []
    for j in range(1, len(bases)):
        child, parent = variances(uses[0] | uses[j])
        found.append((parent - variances(uses[j])[0] - child + forward) / 2)
    return np.array(found)


def promise(node: int, design: ModelMatrix, child: int) -> float:
    """The same for one parent, by rough fits that allow for the spread and the shape of the noise."""
    at, table = _few(design), design.table
    fits: RoughFits = table.rough_parts.get(at.tobytes(), lambda: RoughFits(table, at))
    others = tuple(parent for parent in design.parents if parent != child)
    return fits.saving((child, others), node) - fits.saving((node, others), child)


def _few(design: ModelMatrix) -> np.ndarray:
    rows = np.flatnonzero(design.weights > 0)
    return design.positions[rows[:: len(rows) // 1500 + 1]]


def inverse_density(node: int, design: ModelMatrix, fit: Located, child: int) -> np.ndarray | None:
    """Held-out log-densities with the column `child` as the effect. None if that column has classes."""
    table, at, weights = design.table, design.positions, design.weights
    if child in table.covariates or not table.response(child).continuous[at].all():
        return None
    others = [parent for parent in design.parents if parent != child]
    before, after = (
        ModelMatrix(table, others, at, weights),
        ModelMatrix(table, [node, *others], at, weights, movable=True),
    )
    prior = _located(before, [(fit.y, fit.jacobian)])
    scales = [(y[at], jacobian[at]) for y, jacobian in table.response(child).scales]
    effect = _located(after, scales)
    # The grid is made of rows, whose features are at hand.
    order = np.argsort(fit.y)
    rows = order[np.unique(np.searchsorted(fit.y[order], spaced(fit.y, GRID)).clip(max=len(at) - 1))]
    grid = fit.y[rows]
    edges = np.r_[1.5 * grid[0] - grid[1] / 2, (grid[1:] + grid[:-1]) / 2, 1.5 * grid[-1] - grid[-2] / 2]
    widths, cells = np.diff(edges).astype(np.float32), np.searchsorted(edges[1:-1], fit.y)
    result = np.empty(len(at))
    for fold, (start, stop) in enumerate(pairwise(after.bounds)):
        here, index = slice(start, stop), np.arange(stop - start)
        # Each row's own value stands in for its cell, so a peak between grid points cannot be overrated.
        values = np.repeat(grid.astype(np.float32)[:, None], stop - start, 1)
        values[cells[here], index] = fit.y[here]
        values -= prior.mean.held_out[here].astype(np.float32)
        if prior.scale:
            values *= np.exp(-prior.scale.held_out[here])
        product = prior.noise.roughly(values, fold) * _likelihood(after, effect, fold, rows, cells[here])
        result[here] = np.log(product[cells[here], index] / (widths @ product))
    return result + fit.jacobian


def _located(design: ModelMatrix, scales: list[Scale]) -> Located:
    base = design.smoother(design.weights)
    return reweighted(design, base, locate(design, base, scales)[0])


def _likelihood(
    design: ModelMatrix, fit: Located, fold: int, rows: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """The effect's density at each grid point, for the rows of a fold."""
    here, own = slice(design.bounds[fold], design.bounds[fold + 1]), (cells, np.arange(len(cells)))
    means = design.moved(fit.mean, fold, rows)
    means[own] = fit.mean.held_out[here]
    residuals = np.subtract(fit.y[here].astype(np.float32), means, out=means)
    if not fit.scale:
        return fit.noise.roughly(residuals, fold)
    scales = design.moved(fit.scale.smooth, fold, rows)
    scales[own] = fit.scale.held_out[here]
    precision = np.exp(-scales.clip(*fit.scale.bounds))
    return fit.noise.roughly(residuals * precision, fold) * precision
