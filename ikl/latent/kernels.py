"""The maximum mean discrepancy as a metric, and the kernel that the training loss shares with it."""

import numpy as np
from numpy.typing import ArrayLike

from ikl.core.errors import IKLError
from ikl.core.progress import working

MAX_ROWS = 8192


def widths(width: float, kernels: int) -> np.ndarray:
    """Kernel widths that double from one to the next, around `width`."""
    return width * 2.0 ** (np.arange(kernels) - kernels // 2)


def block_weights(n: int, m: int, unbiased: bool) -> np.ndarray:
    """The weight of each pair of rows in the squared MMD of n rows stacked on m."""
    weights = np.full((n + m, n + m), -1 / (n * m))
    weights[:n, :n] = 1 / (n * (n - unbiased))
    weights[n:, n:] = 1 / (m * (m - unbiased))
    if unbiased:
        np.fill_diagonal(weights, 0)
    return weights


@working("Comparing cells")
def mmd(
    x: ArrayLike, y: ArrayLike, width: float = 1000.0, kernels: int = 10, unbiased: bool = False
) -> float:
    """The squared MMD of two samples, in float64 (Gretton et al. 2012).

    The kernel is the sum over j < `kernels` of exp(-d² / (`width` · 2^(j - kernels // 2))). The defaults are
    the convention of the figures in Zhang et al. 2023, which are means over batches of 256 rows.

    >>> round(mmd([[0.0]], [[10.0]], width=100, kernels=1), 4)  # 2 - 2/e
    1.2642
    """
    first, second = np.asarray(x, float), np.asarray(y, float)
    if first.ndim != 2 or first.shape[1:] != second.shape[1:] or min(len(first), len(second)) <= unbiased:
        raise IKLError(
            f"The MMD needs two tables with the same columns and at least {1 + unbiased} rows each, "
            f"not the shapes {first.shape} and {second.shape}."
        )
    if len(first) + len(second) > MAX_ROWS:
        raise IKLError(f"The MMD takes at most {MAX_ROWS:,} rows in all. Average it over batches.")
    both = np.concatenate([first, second])
    both -= both.mean(0)
    gram = both @ both.T
    kernel = np.exp((2 * gram - gram.diagonal() - gram.diagonal()[:, None]) / widths(width, kernels)[-1])
    total = kernel.copy()
    for _ in range(kernels - 1):
        total += np.square(kernel, out=kernel)  # halving the width squares the kernel
    return float(np.vdot(total, block_weights(len(first), len(second), unbiased)))
