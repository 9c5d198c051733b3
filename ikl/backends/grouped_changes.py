"""A test of a changed mechanism, made to hold where rows come in groups.

An environment's design effect is a mean over all variables, while one mechanism may carry most of it. So it is
measured again along the changes that were fitted to that mechanism, with Fisher's F for the noise of what this adds.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtri, fdtrc

from ikl.backends.base import SampleBackend
from ikl.backends.groups import group_sums
from ikl.backends.layout import Family

WEAK = 0.1  # p-values above this decide nothing, and stay


def allowing_for_groups(backend: SampleBackend, families: Sequence[Family], p: np.ndarray) -> np.ndarray:
    """`SampleBackend.changes`, from p-values that allow only for each environment's mean design effect."""
    rows, at = backend.rows, np.flatnonzero((p < WEAK).any(1))
    if rows.groups is None or not len(at):
        return p
    some = [families[f] for f in at.tolist()]
    ratios, spare = _design_effects(backend, some, rows.groups)
    ratios *= rows.effective / rows.sizes
    spare = spare * (np.isfinite(ratios) & ~backend.layout.targeted(some))
    freedom = np.maximum(spare.sum(1, keepdims=True), 1)
    excess = np.maximum((np.nan_to_num(ratios) * spare).sum(1, keepdims=True) / freedom, 1)
    # Satterthwaite's degrees of freedom, since only the part above 1 rests on these few groups.
    freedom = freedom / np.maximum(1 - 1 / excess, 1e-3) ** 2
    p, dof = p.copy(), np.maximum(backend.sizes(some), 1)[:, None]
    statistic = chdtri(dof, np.maximum(p[at], 1e-300)) / excess
    p[at] = np.maximum(p[at], fdtrc(dof, freedom, statistic / dof))
    return p


def _design_effects(
    backend: SampleBackend, families: list[Family], groups: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Family by environment, the design effect of the rows' terms; and each environment's groups less one."""
    members = [np.unique(labels, return_inverse=True)[1] for labels in groups]
    sizes, count = list(map(np.bincount, members)), len(families)
    sums, squares = [np.zeros((count, len(size))) for size in sizes], np.zeros((len(groups), count))
    own, done = np.repeat([True, False], count)[:, None].repeat(len(groups), 1), [0] * len(groups)
    for env, chunk in backend.log_densities(families * 2, "pooled", own):
        terms = np.subtract(chunk[:count], chunk[count:], dtype=float)
        sums[env] += group_sums(terms, members[env][done[env] :][: terms.shape[1]], len(sizes[env]))
        squares[env] += np.vecdot(terms, terms)
        done[env] += terms.shape[1]
    effects = np.empty(squares.shape)
    for env, (total, size) in enumerate(zip(sums, sizes)):
        mean = total.sum(1) / size.sum()
        between, within = np.square(total - np.outer(mean, size)).sum(1), squares[env] - mean**2 * size.sum()
        varies = (within > 1e-9 * squares[env]) & (len(size) > 1)
        effects[env] = np.divide(
            between * len(size), within * (len(size) - 1), np.full(count, np.nan), where=varies
        )
    return effects.T, np.array(list(map(len, sizes))) - 1
