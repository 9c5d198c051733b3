"""Products and factors of large matrices, a tile at a time. One call of BLAS would be deaf to Ctrl-C for minutes."""

import numpy as np

TILE = 768


def tiles(width: int) -> list[slice]:
    """Consecutive runs of a matrix's rows or columns."""
    return [slice(start, min(start + TILE, width)) for start in range(0, width, TILE)]


def _lower_tiles(width: int) -> list[tuple[slice, slice]]:
    """Row by row, the tiles up to the diagonal."""
    runs = tiles(width)
    return [(rows, columns) for at, rows in enumerate(runs, 1) for columns in runs[:at]]


def gram(x: np.ndarray) -> np.ndarray:
    """`x @ x.T`."""
    if len(x) <= TILE:
        return x @ x.T
    products = np.empty((len(x), len(x)), x.dtype)
    for i, j in _lower_tiles(len(x)):
        products[i, j] = tile = x[i] @ x[j].T
        products[j, i] = tile.T
    return products


def whitener(covariance: np.ndarray) -> np.ndarray:
    """The inverse W of the lower Cholesky factor L, so that W Σ W' = I. It takes the covariance's place in memory.

    >>> whitener(np.array([[4.0, 2.0], [2.0, 2.0]])).tolist()
    [[0.5, 0.0], [-0.5, 1.0]]
    """
    a, pairs = covariance, _lower_tiles(len(covariance))
    for i, j in pairs:  # L below the diagonal, and W on it
        rest = a[i, j] - a[i, : j.start] @ a[j, : j.start].T
        a[j, i] = 0
        a[i, j] = np.tril(np.linalg.inv(np.linalg.cholesky(rest))) if i == j else rest @ a[j, j].T
    for i, j in pairs:
        if i != j:
            between = slice(j.start, i.start)
            a[i, j] = -a[i, i] @ (a[i, between] @ a[between, j])
    return a
