"""The sampling variance of a mean over environments, from values per row."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtr, stdtrit

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family, Fit
from ikl.backends.rows import Rows

PerRow = list[np.ndarray]  # a value for each row of the subsample, by environment


def combinations(members: np.ndarray, minus: np.ndarray, width: int) -> csr_array:
    """Sum by family: each row of `members` less the matching row of `minus`, with shared families cancelled."""
    minus = np.broadcast_to(minus, members.shape)
    rows, nodes = np.nonzero(members != minus)
    signs, columns = np.repeat([1.0, -1.0], len(rows)), np.r_[members[rows, nodes], minus[rows, nodes]]
    return csr_array((signs, (np.tile(rows, 2), columns)), shape=(len(members), width))


class Spread:
    """Variances of sums of log-densities. Rows of one group count as one draw."""

    def __init__(self, backend: SampleBackend) -> None:
        self._backend = backend
        self._rows: Rows = backend.rows

    def total(self, families: Sequence[Family], fit: Fit, own: np.ndarray, only_own: bool = False) -> PerRow:
        """Each row's log-density under all the families together."""
        parts: list[list[np.ndarray]] = [[] for _ in self._rows.sizes]
        for env, chunk in self._backend.log_densities(families, fit, own):
            parts[env].append((chunk[own[:, env]] if only_own else chunk).sum(0, dtype=float))
        return [np.concatenate(part) for part in parts]

    def variances(
        self, families: Sequence[Family], fit: Fit, sums: csr_array, offsets: Sequence[PerRow] = ()
    ) -> np.ndarray:
        """The variance of each of the `sums` of families, alone (first column) and plus each of the `offsets`."""
        tally = _Tally(self._rows, sums.shape[0], offsets)
        with np.errstate(invalid="ignore"):
            for env, chunk in self._backend.log_densities(
                families, fit, self._backend.layout.targeted(families)
            ):
                sums = sums.astype(chunk.dtype, copy=False)
                tally.add(env, (sums @ chunk).astype(float, copy=False))
            return tally.variances()

    def variance(self, values: PerRow) -> float:
        """The variance of the mean of given values."""
        tally = _Tally(self._rows, 1, [])
        with np.errstate(invalid="ignore"):
            for env, part in enumerate(values):
                tally.add(env, part[None])
            return float(tally.variances()[0, 0])

    @cached_property
    def freedom(self) -> float:
        """The degrees of freedom of a standard error: few groups make it uncertain itself."""
        if self._rows.groups is None:
            return 1e9
        within = sum(len(np.unique(groups)) - 1 for groups in self._rows.groups)
        return min(within, len(np.unique(np.concatenate(self._rows.groups))) - 1) or 1e9

    @property
    def reach(self) -> float:
        """Standard errors from an estimate to the end of its 95% interval."""
        return float(stdtrit(self.freedom, 0.975))

    def tail(self, values: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """The one-sided p-value that each true value is 0."""
        return np.where(
            errors > 0, stdtr(self.freedom, -values / np.where(errors > 0, errors, 1)), values <= 1e-9
        )


class _Tally:
    """Running sums over chunks of rows, so that memory does not grow with rows times candidates."""

    def __init__(self, rows: Rows, count: int, offsets: Sequence[PerRow]) -> None:
        self._rows = rows
        # A first column of zeros stands for no offset. Centred offsets keep the squares accurate.
        self._offsets = [
            np.stack([np.zeros(len(at)), *(o[env] - o[env].mean() for o in offsets)], 1)
            for env, at in enumerate(rows.subsample_positions)
        ]
        self._seen, self._sum = 0, np.zeros(count)
        self._squares, self._alone = np.zeros((2, count, len(offsets) + 1))
        self._groups = None if rows.groups is None else [groups.astype(int) for groups in rows.groups]
        if self._groups is not None:
            width = max(groups.max() for groups in self._groups) + 1
            self._here, self._together = np.zeros((count, width)), np.zeros((count, width))
            self._offsets_together = np.zeros((width, len(offsets) + 1))
            self._ungrouped = np.zeros_like(self._alone)

    def add(self, env: int, values: np.ndarray) -> None:
        span = slice(self._seen, self._seen + values.shape[1])
        offsets = self._offsets[env][span]
        products = values @ np.column_stack([offsets, np.ones(len(offsets))])
        self._sum += products[:, -1]
        self._squares += np.vecdot(values, values)[:, None] + 2 * products[:, :-1] + (offsets**2).sum(0)
        if self._groups is not None:
            self._here += values @ self._membership(env, span)
        self._seen = span.stop
        if self._seen == len(self._offsets[env]):
            self._close(env)

    def _membership(self, env: int, span: slice) -> csr_array:
        assert self._groups is not None
        groups = self._groups[env][span]
        return csr_array(
            (np.ones(len(groups)), groups, np.arange(len(groups) + 1)), (len(groups), self._here.shape[1])
        )

    def _close(self, env: int) -> None:
        n, count = self._seen, len(self._rows.sizes)
        variance = (self._squares - self._sum[:, None] ** 2 / n) / (
            (n - 1) * self._rows.sizes[env] * count**2
        )
        self._alone += variance
        if self._groups is not None:
            membership = self._membership(env, slice(None))
            sizes = membership.sum(0)
            if (groups := np.count_nonzero(sizes)) > 1:
                weight = np.sqrt(groups / (groups - 1)) / (n * count)
                self._together += weight * (self._here - self._sum[:, None] * sizes / n)
                self._offsets_together += weight * (membership.T @ self._offsets[env])
            else:
                self._ungrouped += variance  # one group says nothing of the spread between groups
            self._here[:] = 0
        self._seen, self._sum[:], self._squares[:] = 0, 0, 0

    def variances(self) -> np.ndarray:
        if self._groups is None:
            return np.maximum(self._alone, 0)
        grouped = ((self._together[:, :, None] + self._offsets_together) ** 2).sum(1) + self._ungrouped
        # A few groups can agree by luck, which is no reason to trust them more than independent rows.
        return np.maximum(np.maximum(grouped, self._alone), 0)
