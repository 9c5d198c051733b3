"""A test of a changed mechanism, made to hold where rows come in groups.

An environment's design effect is a mean over all variables, while one mechanism may carry most of it, and few
groups measure it badly. So it is measured again along the change that was fitted, with Fisher's F for its noise.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtri, fdtrc

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family

WEAK = 0.1  # p-values above this decide nothing, and stay


def allowing_for_groups(backend: SampleBackend, families: Sequence[Family], p: np.ndarray) -> np.ndarray:
    """`SampleBackend.changes`, from p-values that allow only for each environment's mean design effect."""
    rows, at = backend.rows, np.flatnonzero((p < WEAK).any(1))
    if rows.groups is None or not len(at):
        return p
    some = [families[f] for f in at.tolist()]
    own = np.repeat([True, False], len(some))[:, None].repeat(p.shape[1], 1)
    parts: list[list[np.ndarray]] = [[] for _ in rows.groups]
    for env, chunk in backend.log_densities(some * 2, "pooled", own):
        parts[env].append(chunk[: len(some)] - chunk[len(some) :])
    p, dof = p.copy(), np.maximum(backend.sizes(some), 1)
    members = [np.unique(groups, return_inverse=True)[1] for groups in rows.groups]
    spare, baseline = (
        np.array(list(map(np.max, members))),
        backend.layout.pool(some, backend.layout.control_fit) > 0,
    )
    for env in np.flatnonzero(spare).tolist():  # one group says nothing of the spread between groups
        mean = rows.sizes[env] / rows.effective[env]
        excess = np.fmax(_design_effects(np.hstack(parts[env]), members[env]) / mean, 1)
        statistic = chdtri(dof, np.maximum(p[at, env], 1e-300)) / excess
        both = baseline @ spare + spare[env] * ~baseline[:, env]
        p[at, env] = np.maximum(p[at, env], fdtrc(dof, both, statistic / dof))
    return p


def _design_effects(x: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each row of `x`, the variance of its mean between groups over that between its columns."""
    x, count = x - x.mean(1, keepdims=True), members.max() + 1
    sums = x @ csr_array((np.ones(len(members)), members, np.arange(len(members) + 1)))
    with np.errstate(invalid="ignore"):
        return np.asarray(np.vecdot(sums, sums) / np.vecdot(x, x) * count / (count - 1))
