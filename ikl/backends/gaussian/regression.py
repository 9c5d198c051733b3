"""Least squares for many families at once, from covariance blocks with the node last."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from ikl.backends.layout import Family, nodes_of

COLLINEAR = 1e-13  # a share of a variance below this is rounding error
FEW, PADDED = 400, 8  # families and parents up to which a batch costs little more than its loops in Python
BATCH = 4_000_000  # array cells in one batch of blocks


def batches(
    families: Sequence[Family], extra: tuple[int, ...] = (), copies: int = 1, cells: int = BATCH
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Families of one size at a time: their positions, and their columns (parents, `extra`, node)."""
    parents = [some for _, some in families]
    sizes, last = np.fromiter(map(len, parents), int), nodes_of(families)
    flat, ends = np.fromiter(chain.from_iterable(parents), int), sizes.cumsum()
    for size in np.flatnonzero(np.bincount(sizes)).tolist():
        at = np.flatnonzero(sizes == size)
        columns = np.empty((len(at), size + len(extra) + 1), int)
        columns[:, :size] = flat[ends[at, None] + np.arange(-size, 0)]
        columns[:, size:-1], columns[:, -1] = extra, last[at]
        step = max(cells // (copies * columns.shape[1] ** 2), 1)
        for start in range(0, len(at), step):
            yield at[start : start + step], columns[start : start + step]


def padded(families: Sequence[Family]) -> Sequence[Family]:
    """A search's few families in few batches. A repeated parent gets no slope, so their losses stay."""
    if len(families) > FEW:
        return families
    bands = [(len(parents) - 1) // PADDED for _, parents in families]
    sizes = dict(sorted(zip(bands, (len(parents) for _, parents in families))))  # the largest in each band
    return [
        (i, parents + parents[:1] * (sizes[band] - len(parents)))
        for (i, parents), band in zip(families, bands)
    ]


@dataclass
class Regression:
    """A batch of fits. `coefficients` turn the columns into the residual, so the node's is 1."""

    variance: np.ndarray
    rank: np.ndarray  # independent slopes
    coefficients: np.ndarray


def regress(blocks: np.ndarray) -> Regression:
    """Regress each block's last column on the others: β = Σ_pp⁻¹ Σ_py, with variance Σ_yy - Σ_yp β.

    A constant or redundant parent gets no slope.
    """
    if blocks.shape[1] > 12:
        with suppress(np.linalg.LinAlgError):
            return _factor(blocks)
    return _eliminate(blocks)


def _eliminate(blocks: np.ndarray) -> Regression:
    """Gaussian elimination with the batch as the inner axis, which beats LAPACK on small blocks."""
    work = blocks.transpose(1, 2, 0).copy()
    size, floor = len(work), COLLINEAR * np.einsum("iib->ib", work)
    rank = np.zeros(len(blocks), int)
    for j in range(size - 1):
        usable = work[j, j] > floor[j]
        rank += usable
        work[j, j + 1 :] /= np.where(usable, work[j, j], np.inf)
        work[j + 1 :, j + 1 :] -= work[j + 1 :, j, None] * work[j, j + 1 :]
    coefficients = np.ones((size, len(blocks)))
    for j in reversed(range(size - 1)):
        coefficients[j] = -np.einsum("ib,ib->b", work[j, j + 1 :], coefficients[j + 1 :])
    return Regression(np.where(work[-1, -1] > floor[-1], work[-1, -1], 0), rank, coefficients.T)


def _factor(blocks: np.ndarray) -> Regression:
    """The same by Cholesky factors, for blocks with no redundant column but `padded`'s."""
    variances = np.einsum("bii->bi", blocks)
    repeats = (variances == variances[:, :1]) & (variances == blocks[:, 0])  # of the first parent
    repeats[:, [0, -1]] = False
    if repeats.any():
        blocks = blocks * ~(repeats[:, :, None] | repeats[:, None])
        variances = np.einsum("bii->bi", blocks)
    lower = np.linalg.cholesky(blocks + (variances == 0)[:, None] * np.eye(blocks.shape[1]))
    pivots = np.einsum("bii->bi", lower)
    if (pivots**2 <= COLLINEAR * variances).any():
        raise np.linalg.LinAlgError
    coefficients = np.ones(variances.shape)
    for j in reversed(range(blocks.shape[1] - 1)):
        coefficients[:, j] = (
            -np.einsum("bi,bi->b", lower[:, j + 1 :, j], coefficients[:, j + 1 :]) / pivots[:, j]
        )
    return Regression(
        pivots[:, -1] ** 2 * (variances[:, -1] > 0), (variances[:, :-1] > 0).sum(1), coefficients
    )


def inverse(blocks: np.ndarray) -> np.ndarray:
    """A generalised inverse of each covariance block, whatever the columns' units."""
    scale = np.sqrt(np.einsum("...ii->...i", blocks))
    scale = np.where(scale > 0, scale, 1)
    units = scale[..., :, None] * scale[..., None, :]
    return np.linalg.pinv(blocks / units, 1e3 * COLLINEAR, hermitian=True) / units
