"""Rows' standardised residuals and log-densities under many linear-Gaussian families."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from ikl.backends.base import CHUNK, SWEEP
from ikl.backends.gaussian.estimates import GaussianEstimates
from ikl.backends.gaussian.regression import inverse
from ikl.backends.gaussian.statistics import Fitted, peak, scale
from ikl.backends.layout import Family, Pool, nodes_of, rows_of


class Forms:
    """Linear functions of families' columns, applied to centred rows as a sparse product.

    They stand in the order in which they were put, with those that differ in every environment last.
    """

    def __init__(self, backend: GaussianEstimates) -> None:
        self._width, self._count = backend.design.width, len(backend.counts)
        self._at, self._columns = [np.zeros(0, int)], [np.zeros((0, 0), int)]
        self._shared, self._constants = [np.zeros(0)], [np.zeros((0, self._count))]
        self._own = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
        self._whole = [np.zeros((self._count, 0))]

    def put(self, fit: Fitted, coefficients: np.ndarray, constants: np.ndarray) -> None:
        """Add a batch's coefficients, and its constants in every environment."""
        self._at.append(fit.at)
        self._columns.append(np.column_stack([fit.columns, np.full(len(fit.at), self._width)]))
        self._shared.append(np.column_stack([coefficients, np.zeros(len(fit.at))]).ravel())
        self._constants.append(constants)

    def put_own(self, which: np.ndarray, envs: np.ndarray, coefficients: np.ndarray) -> None:
        """Give some families of the last batch other coefficients, and no constant, in one environment each."""
        size, start = coefficients.shape[1], sum(map(len, self._shared[:-1]))
        slots = start + which[:, None] * (size + 1) + np.arange(size)
        self._own.append((envs.repeat(size), slots.ravel(), coefficients.ravel()))
        self._constants[-1][which, envs] = 0

    def put_whole(self, at: np.ndarray, columns: np.ndarray, coefficients: np.ndarray) -> None:
        """Add families with coefficients of their own in every environment."""
        self._at.append(at)
        self._columns.append(columns)
        self._whole.append(coefficients.reshape(self._count, -1))

    @property
    def at(self) -> np.ndarray:
        """Each form's family."""
        return np.concatenate(self._at)

    def reach(self, spreads: np.ndarray) -> float:
        """The largest term of any form, for columns with these standard deviations."""
        largest = [*map(np.abs, self._shared), *(np.abs(part).max(0) for part in self._whole)]
        terms = np.concatenate(largest) * np.r_[spreads, 0][np.concatenate(self._columns, None)]
        return float(terms.max(initial=0))

    def matrices(self, dtype: type[np.floating] = np.float64) -> Iterator[csr_array]:
        """For each environment in turn: form by column, with a last column for a row of ones."""
        sizes = np.concatenate([np.full(len(columns), columns.shape[1]) for columns in self._columns])
        shared, constants = np.concatenate(self._shared, dtype=dtype), np.vstack(self._constants).T
        starts, whole = np.r_[0, sizes.cumsum()], np.hstack(self._whole, dtype=dtype)
        places = np.concatenate(self._columns, None).astype(np.int32), starts.astype(np.int32)
        matrix = csr_array((np.empty(starts[-1], dtype), *places), (len(sizes), self._width + 1))
        envs, slots, own = map(np.concatenate, zip(*self._own))
        order, last = envs.argsort(kind="stable"), starts[1 : constants.shape[1] + 1] - 1
        for env, at in enumerate(np.split(order, np.searchsorted(envs[order], np.arange(1, self._count)))):
            np.concatenate([shared, whole[env]], out=matrix.data)
            matrix.data[last], matrix.data[slots[at]] = constants[env], own[at]
            yield matrix


def _put_residuals(backend: GaussianEstimates, fit: Fitted, own: np.ndarray, forms: Forms) -> np.ndarray:
    """Put a batch's scaled residuals in `forms`, and return each cell's log-density at a residual of 0."""
    factor = scale(fit.variance)[:, None]
    forms.put(fit, fit.coefficients * factor, backend.offsets(fit) * factor)
    peaks = peak(fit.variance)[None].repeat(own.shape[1], 0)
    which, envs = np.nonzero(own)
    if len(which):
        local = backend.regress(backend.moments.blocks(envs, fit.columns[which]), backend.counts[envs])
        forms.put_own(which, envs, local.coefficients * scale(local.variance)[:, None])
        peaks[envs, which] = peak(local.variance)
    return peaks


def _with_ones(rows: np.ndarray, dtype: type[np.floating] = np.float64) -> np.ndarray:
    padded = np.ones((len(rows) + 1, rows.shape[1]), dtype)
    padded[:-1] = rows
    return padded


def standardised(backend: GaussianEstimates, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
    """`SampleBackend.residuals`."""
    forms = Forms(backend)
    backend.announce(families, own)
    for batch in backend.fitted(families, "pooled"):
        _put_residuals(backend, batch, own[batch.at], forms)
    order = forms.at.argsort()
    return [(matrix @ _with_ones(rows))[order] for matrix, rows in zip(forms.matrices(), backend.centred)]


def log_densities(
    backend: GaussianEstimates, families: Sequence[Family], fit: Pool, own: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """`SampleBackend.log_densities`. A whole run also leaves the shared residuals' kurtoses in the backend."""
    whole = np.asarray(own.all(1))
    rest = np.flatnonzero(~whole)
    shared, pools = [families[f] for f in rest.tolist()], rows_of(fit, rest)
    pool = (
        backend.weights(fit)[nodes_of(shared)] if isinstance(fit, str) else backend.layout.pool(shared, pools)
    )
    carried = bool(((pool == 0) & ~own[rest]).any())  # whether a fit is scored outside its pool
    forms, pulls, stretches, peaks = Forms(backend), Forms(backend), [], [np.zeros((own.shape[1], 0))]
    backend.announce(families, own)
    for batch in backend.fitted(shared, pools, everywhere=carried):
        batch.at = rest[batch.at]
        peaks.append(_put_residuals(backend, batch, own[batch.at], forms))
        if carried:
            stretches.append(_influence(backend, batch, own[batch.at], pulls))
    fitted = forms.at
    pool = pool[np.searchsorted(rest, fitted)]
    for at, fits, places in backend.own_everywhere(families, whole):
        forms.put_whole(at, fits.columns[places], fits.forms.take(places, 1))
        peaks.append(fits.peaks[:, places])
    single = len(families) > SWEEP and forms.reach(np.sqrt(backend.moments.variances.max(0))) < 1e3
    dtype = np.float32 if single else np.float64
    weights, tops, order = (pool * ~own[fitted]).T.copy(), np.hstack(peaks, dtype=dtype), forms.at.argsort()
    powers = np.zeros((2, len(fitted)))
    step = max(2 * CHUNK // max(len(families), 1), 16)
    matrices = zip(forms.matrices(dtype), pulls.matrices() if carried else repeat(None))
    for env, (centred, (matrix, pulling)) in enumerate(zip(backend.centred, matrices)):
        for start in range(0, centred.shape[1], step):
            rows = _with_ones(centred[:, start : start + step], dtype)
            chunk = matrix @ rows
            above = chunk[: len(fitted)]
            pull = above * (pulling @ rows) if pulling is not None and weights[env].any() else None
            chunk *= chunk
            powers += weights[env] / centred.shape[1] * [above @ rows[-1], np.square(above) @ rows[-1]]
            if pull is not None:
                above += weights[env, :, None] * (np.concatenate(stretches)[:, None] * (2 * above - 1) - pull)
            yield env, np.subtract(tops[env, :, None], chunk, out=chunk).take(order, 0)
    if isinstance(fit, str):
        (second, fourth), seen = powers, ~(own[fitted] & (pool > 0)).any(1)
        kurtoses = np.where(second > 0, fourth / np.where(second > 0, second, 1) ** 2, 3)
        backend.kurtoses[fit].update(
            zip(map(families.__getitem__, fitted[seen].tolist()), kurtoses[seen].tolist())
        )


def _influence(backend: GaussianEstimates, fit: Fitted, own: np.ndarray, pulls: Forms) -> np.ndarray:
    """How a row that a mechanism is fitted to moves its cross-entropy in the other environments.

    Through the slopes, that is the row's residual times the form put in `pulls`; through the variance, it is
    the returned factor times r² - 1.
    """
    outside = (fit.weights == 0) & ~own
    factor = 2 * scale(fit.variance)[:, None]
    gradient = np.einsum(
        "be,beij,bj->bi", outside, backend.second_moments(fit.columns, fit.means)[:, :, :-1], fit.coefficients
    )
    slopes = np.einsum("bij,bj->bi", inverse(fit.blocks[:, :-1, :-1]), gradient) * (fit.rank > 0)[:, None]
    apart = backend.moments.means.T[fit.columns[:, :-1]] - fit.means[:, :-1, None]
    constants = np.einsum("bi,bie->be", slopes, apart) + (outside * backend.offsets(fit)).sum(
        1, keepdims=True
    )
    pulls.put(fit, np.pad(slopes, [(0, 0), (0, 1)]) * factor, constants * factor)
    return (outside * (1 - backend.squares(fit) * factor**2 / 2)).sum(1) / 2 * (fit.variance > 0)
