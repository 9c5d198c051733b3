"""How much less rows tell when they come in groups, such as the cells of one mouse."""

import numpy as np
from scipy.sparse import csr_array


def unexplained(x: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Variables less their regression on the covariates, and exactly 0 where only rounding is left."""
    constant = np.ptp(x, axis=1) <= 1e-12 * np.abs(x[:, 0])
    x = x - x.mean(1, keepdims=True)
    x[constant] = 0
    if not len(covariates):
        return x
    covariates = covariates - covariates.mean(1, keepdims=True)
    left = x - np.linalg.lstsq(covariates.T, x.T)[0].T @ covariates
    return left * (left.std(1) > 1e-7 * x.std(1))[:, None]


def group_sums(x: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
    """The sums of the columns of `x` in each of `count` groups, where `members` numbers each column's."""
    ones, starts = np.ones(len(members)), np.arange(len(members) + 1)
    return np.asarray(x @ csr_array((ones, members.astype(int), starts), (len(members), count)))


def design_effect(block: np.ndarray, groups: np.ndarray) -> float:
    """How much the groups inflate the variance of centred columns' first and second moments, on average."""
    z, scale, _ = np.linalg.svd(block.T / np.maximum(block.std(1), 1e-300), full_matrices=False)
    z = z[:, scale > 1e-9 * scale[0]] * np.sqrt(len(z))
    order = np.argsort(groups, kind="stable")
    parts = np.split(z[order], np.flatnonzero(np.diff(groups[order].astype(int))) + 1)
    if len(parts) < 2 or not z.size:
        return 1.0
    eye, length = np.eye(z.shape[1]), (z * z).sum(1)
    together = sum((p.sum(0) ** 2).sum() + ((p.T @ p - len(p) * eye) ** 2).sum() / 2 for p in parts)
    apart = (length + (length**2 - 2 * length + len(eye)) / 2).sum()
    return max(float(together / apart) * len(parts) / (len(parts) - 1), 1.0)
