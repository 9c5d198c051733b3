"""Rows' standardised residuals and log-densities under many linear-Gaussian families."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np
from scipy.sparse import csr_array

from ikl.backends.base import CHUNK, SWEEP
from ikl.backends.gaussian.estimates import GaussianEstimates
from ikl.backends.gaussian.model import LOG_2PI
from ikl.backends.gaussian.regression import inverse
from ikl.backends.gaussian.statistics import Fitted
from ikl.backends.layout import Family, Pool, rows_of


class Forms:
    """One affine function of a family's columns per family, applied to centred rows as a sparse product."""

    def __init__(self, backend: GaussianEstimates, families: Sequence[Family]) -> None:
        sizes = [len(parents) + len(backend.covariates) + 2 for _, parents in families]
        self._starts = np.r_[0, np.cumsum(sizes, dtype=int)].astype(np.int32)
        self._width = backend.design.width
        self._columns = np.full(self._starts[-1], self._width, np.int32)  # each form ends in its constant
        self._values = np.zeros(self._starts[-1])
        self._constants = np.zeros((len(backend.counts), len(families)))
        self._own: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._whole: list[tuple[np.ndarray, np.ndarray]] = []

    def _slots(self, at: np.ndarray, size: int) -> np.ndarray:
        return self._starts[at, None] + np.arange(size)

    def put(self, fit: Fitted, coefficients: np.ndarray, constants: np.ndarray) -> None:
        """Set a batch's coefficients, and its constants in every environment."""
        slots = self._slots(fit.at, fit.columns.shape[1])
        self._columns[slots], self._values[slots] = fit.columns, coefficients
        self._constants[:, fit.at] = constants.T

    def put_own(self, at: np.ndarray, envs: np.ndarray, coefficients: np.ndarray) -> None:
        """Give some families other coefficients, and no constant, in one environment each."""
        size = coefficients.shape[1]
        self._own.append((envs.repeat(size), self._slots(at, size).ravel(), coefficients.ravel()))
        self._constants[envs, at] = 0

    def put_whole(self, at: np.ndarray, columns: np.ndarray, coefficients: np.ndarray) -> None:
        """Give some families coefficients of their own in every environment, which runs fastest."""
        slots = self._slots(at, columns.shape[1])
        self._columns[slots] = columns
        self._whole.append((slots.T.ravel(), coefficients.T.reshape(slots.size, -1).T.copy()))
        self._values[slots] = np.abs(self._whole[-1][1]).max(0).reshape(-1, len(at)).T  # for `reach`

    def reach(self, spreads: np.ndarray) -> float:
        """The largest term of any form, for columns with these standard deviations."""
        return float(np.abs(self._values * np.r_[spreads, 0][self._columns]).max(initial=0))

    def matrices(self, dtype: type[np.floating] = np.float64) -> Iterator[csr_array]:
        """For each environment: family by column, with a last column for a row of ones."""
        nothing, count = np.zeros(0, int), len(self._constants)
        envs, slots, own = map(np.concatenate, zip((nothing,) * 3, *self._own))
        order = envs.argsort(kind="stable")
        places, whole = zip((nothing, np.zeros((count, 0))), *self._whole)
        every, coefficients = np.hstack(places), np.hstack(whole, dtype=dtype)
        shared, shape = self._values.astype(dtype), (len(self._starts) - 1, self._width + 1)
        constants = self._starts[1:].astype(int) - 1
        for env, at in enumerate(np.split(order, np.searchsorted(envs[order], np.arange(1, count)))):
            values = shared.copy()
            values[constants], values[every] = self._constants[env], coefficients[env]
            values[slots[at]] = own[at]
            yield csr_array((values, self._columns, self._starts), shape=shape)


def _scale(variance: np.ndarray) -> np.ndarray:
    """What makes a residual's square the exponent of its density; 0 for a constant."""
    return (variance > 0) / np.sqrt(2 * np.where(variance > 0, variance, 1))


def _peak(variance: np.ndarray) -> np.ndarray:
    return np.where(variance > 0, -(LOG_2PI + np.log(np.where(variance > 0, variance, 1))) / 2, 0)


def _put_residuals(backend: GaussianEstimates, fit: Fitted, own: np.ndarray, forms: Forms) -> np.ndarray:
    """Put a batch's scaled residuals in `forms`, and return each cell's log-density at a residual of 0."""
    scale = _scale(fit.variance)[:, None]
    forms.put(fit, fit.coefficients * scale, backend.offsets(fit) * scale)
    which, envs = np.nonzero(own)
    local = backend.own(fit.columns[which], envs)[0]
    forms.put_own(fit.at[which], envs, local.coefficients * _scale(local.variance)[:, None])
    peaks = _peak(fit.variance)[:, None].repeat(own.shape[1], 1)
    peaks[which, envs] = _peak(local.variance)
    return peaks


def standardised(backend: GaussianEstimates, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
    """`SampleBackend.residuals`."""
    forms = Forms(backend, families)
    backend.announce(families, own)
    for batch in backend.fitted(families, "pooled"):
        _put_residuals(backend, batch, own[batch.at], forms)
    padded = (np.vstack([rows, np.ones(rows.shape[1])]) for rows in backend.centred)
    return [matrix @ rows for matrix, rows in zip(forms.matrices(), padded)]


def log_densities(
    backend: GaussianEstimates, families: Sequence[Family], fit: Pool, own: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """`SampleBackend.log_densities`. A whole run also leaves the shared residuals' kurtoses in the backend."""
    pool = (
        backend.weights(fit)[[node for node, _ in families]]
        if isinstance(fit, str)
        else backend.layout.pool(families, fit)
    )
    carried = bool(((pool == 0) & ~own).any())  # whether a fit is scored outside its pool
    forms, pulls, stretch = Forms(backend, families), Forms(backend, families), np.zeros(len(families))
    peaks = np.empty(own.shape)
    backend.announce(families, own)
    whole = np.asarray(own.all(1))
    for at, columns, local in backend.own_everywhere(families, whole):
        forms.put_whole(at, columns, local.coefficients * _scale(local.variance)[:, None])
        peaks[at] = _peak(local.variance).reshape(len(at), -1)
    rest = np.flatnonzero(~whole)
    for batch in backend.fitted([families[f] for f in rest.tolist()], rows_of(fit, rest), everywhere=carried):
        batch.at = rest[batch.at]
        peaks[batch.at] = _put_residuals(backend, batch, own[batch.at], forms)
        if carried:
            stretch[batch.at] = _influence(backend, batch, own[batch.at], pulls)
    weights = pool * ~own
    second, fourth = np.zeros((2, len(families)))
    step = max(2 * CHUNK // max(len(families), 1), 16)
    single = len(families) > SWEEP and forms.reach(np.sqrt(backend.moments.variances.max(0))) < 1e3
    dtype = np.float32 if single else np.float64
    matrices = zip(forms.matrices(dtype), pulls.matrices() if carried else repeat(None))
    for env, (centred, (matrix, pulling)) in enumerate(zip(backend.centred, matrices)):
        share = weights[:, env] / centred.shape[1]
        for start in range(0, centred.shape[1], step):
            rows = centred[:, start : start + step]
            rows = np.vstack([rows, np.ones(rows.shape[1])], dtype=dtype)
            chunk = matrix @ rows
            pull = chunk * (pulling @ rows) if pulling is not None and share.any() else None
            chunk *= chunk
            second += share * (chunk @ rows[-1])
            fourth += share * np.vecdot(chunk, chunk)
            if pull is not None:
                chunk += weights[:, env, None] * (stretch[:, None] * (2 * chunk - 1) - pull)
            yield env, np.subtract(peaks[:, env, None].astype(dtype), chunk, out=chunk)
    seen = ~(own & (pool > 0)).any(1)
    kurtoses = np.where(second > 0, fourth / np.where(second > 0, second, 1) ** 2, 3)
    if isinstance(fit, str):
        backend.kurtoses.update(
            ((fit, f), k) for f, k, whole in zip(families, kurtoses.tolist(), seen) if whole
        )


def _influence(backend: GaussianEstimates, fit: Fitted, own: np.ndarray, pulls: Forms) -> np.ndarray:
    """How a row that a mechanism is fitted to moves its cross-entropy in the other environments.

    Through the slopes, that is the row's residual times the form put in `pulls`; through the variance, it is
    the returned factor times r² - 1.
    """
    outside = (fit.weights == 0) & ~own
    scale = 2 * _scale(fit.variance)[:, None]
    gradient = np.einsum(
        "be,beij,bj->bi", outside, backend.second_moments(fit.columns, fit.means)[:, :, :-1], fit.coefficients
    )
    slopes = np.einsum("bij,bj->bi", inverse(fit.blocks[:, :-1, :-1]), gradient) * (fit.rank > 0)[:, None]
    apart = backend.moments.means.T[fit.columns[:, :-1]] - fit.means[:, :-1, None]
    constants = np.einsum("bi,bie->be", slopes, apart) + (outside * backend.offsets(fit)).sum(
        1, keepdims=True
    )
    pulls.put(fit, np.pad(slopes, [(0, 0), (0, 1)]) * scale, constants * scale)
    return (outside * (1 - backend.squares(fit) * scale**2 / 2)).sum(1) / 2 * (fit.variance > 0)
