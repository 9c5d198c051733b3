"""Rows as a matrix of numbers, and the columns that make a Gaussian score meaningless."""

from contextlib import suppress
from itertools import product

import numpy as np

from ikl.backends.dense import gram, tiles, whitener
from ikl.backends.rows import Rows
from ikl.core.errors import IKLError
from ikl.core.names import listing

MAX_LEVELS = 500
MAX_WIDTH = 20_000  # columns. A search for the reference needs the covariance of every pair: 3.2 GB.
STRIP = 1 << 22  # cells of a column-by-column matrix that are worked on at once


class DummyCoder:
    """Turns a block into the variables followed by the covariates, with categorical ones as indicators."""

    def __init__(self, rows: Rows) -> None:
        self._levels = {i: len(states) for i, states in enumerate(rows.states) if states is not None}
        self._numeric = [i for i, states in enumerate(rows.states) if states is None]
        for i, levels in self._levels.items():
            if levels > MAX_LEVELS:
                raise IKLError(
                    f"Covariate {str(rows.columns[i])!r} has {levels:,} categories; the limit is {MAX_LEVELS}. "
                    "Merge some, or pass it as groups=."
                )
        self.width = len(self._numeric) + sum(levels - 1 for levels in self._levels.values())
        if self.width > MAX_WIDTH:
            raise IKLError(
                f"The Gaussian estimator needs the covariance of all {self.width:,} columns; the limit is "
                f"{MAX_WIDTH:,}. Pick the variables with columns=."
            )

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if not self._levels:
            return block
        indicators = [block[i] == np.arange(1, levels)[:, None] for i, levels in self._levels.items()]
        return np.vstack([block[self._numeric], *indicators])


def strips(width: int) -> list[slice]:
    """The rows of a square matrix, a few at a time."""
    step = max(STRIP // width, 1)
    return [slice(start, min(start + step, width)) for start in range(0, width, step)]


def _scales(variances: np.ndarray) -> np.ndarray:
    return 1 / np.where(variances > 0, np.sqrt(variances), np.inf)


def associations(within: np.ndarray, ridge: float) -> np.ndarray:
    """Partial correlations find the neighbours, and plain ones those that a common child hides. Their sizes, added."""
    correlation = correlations(within)
    np.fill_diagonal(correlation, 1 + ridge)
    white = whitener(correlation).T
    white *= _scales(np.vecdot(white, white))[:, None]
    return _added(gram(white), within)


def wide_associations(centred: np.ndarray, within: np.ndarray, ridge: float) -> np.ndarray:
    """`associations` for fewer rows than columns.

    With Z the standardised columns, (ZZ' + ridge)⁻¹ is I - Z (Z'Z + ridge)⁻¹ Z' up to a factor.
    """
    z = (centred * _scales(np.vecdot(centred, centred))[:, None]).astype(np.float32)
    lower, white = whitener(gram(z.T) + np.diag(np.full(z.shape[1], ridge, np.float32))), np.empty_like(z)
    for columns, rows in product(tiles(len(z)), tiles(len(lower))):
        white[columns, rows] = z[columns, : rows.stop] @ lower[rows, : rows.stop].T
    white *= _scales(1 - np.vecdot(white, white))[:, None]
    return _added(gram(white), within)


def _added(partials: np.ndarray, within: np.ndarray) -> np.ndarray:
    scales = _scales(within.diagonal())
    for row, covariances, scale in zip(partials, within, scales):
        row[:] = np.abs(row) + np.abs(covariances) * scales * (scale / 10)
    return partials


def correlations(covariance: np.ndarray) -> np.ndarray:
    """A covariance matrix as correlations, with a constant column uncorrelated with the rest."""
    scale = np.sqrt(covariance.diagonal())
    scale = np.where(scale > 0, scale, np.inf)
    correlation = covariance / scale / scale[:, None]
    np.fill_diagonal(correlation, 1)
    return correlation


def _determined(within: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Some columns that a linear equation ties together in all the data, or none."""

    def whitened(ridge: float) -> np.ndarray:
        total = correlations(within + gram(means.T) / len(means))
        np.fill_diagonal(total, 1 + ridge)
        return whitener(total)

    with suppress(np.linalg.LinAlgError):
        if whitened(0).diagonal().max() < 1e6:
            return np.zeros(0, int)
    white = whitened(1e-9)
    equation = np.abs(white[white.diagonal().argmax()])  # the residual of the best predicted column
    return np.flatnonzero(equation > 1e-4 * np.linalg.norm(equation))


def refuse_copies(rows: Rows, means: np.ndarray, within: np.ndarray) -> None:
    """Refuse a variable that other variables determine in all the data: every graph's IKL is infinite."""
    if rows.sizes.sum() < 3:  # any two columns fit a line through two rows
        return
    names = rows.layout.variables
    means = means[:, : len(names)] - means[0, : len(names)]
    means -= means.mean(0)
    within, tied = within[: len(names), : len(names)], np.zeros(0, int)
    scales = _scales(within.diagonal() + (means**2).mean(0))
    for strip in strips(len(names)):
        later = slice(strip.start, None)
        part = means.T[strip] / len(means) @ means[:, later]
        part += within[strip, later]
        part *= scales[later]
        np.fill_diagonal(np.abs(part, part), 0)
        if len(copied := np.flatnonzero(part.max(1) * scales[strip] > 1 - 1e-12)):
            tied = strip.start + np.sort([copied[0], part[copied[0]].argmax()])
            break
    if not len(tied) and rows.sizes.sum() > 2 * len(names):
        tied = _determined(within, means)
    if len(tied):
        raise IKLError(
            f"The columns {listing(names[i] for i in tied)} determine one another: one is a copy or an exact "
            "linear function of the rest to within rounding, so no density fits them. Leave one out."
        )
