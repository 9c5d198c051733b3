"""Joint entropies, for problems so small that the rows fill the table of all variables."""

from collections.abc import Sequence

import numpy as np

from ikl.backends.categorical.cells import OccupiedCells
from ikl.backends.categorical.estimates import Estimates
from ikl.backends.categorical.tables import cell_keys
from ikl.backends.layout import Family, Fit
from ikl.backends.rows import Rows
from ikl.core.model import Model

CELLS = 1 << 14  # the largest joint table that is tried
# The variance of a table's summed scores beyond its χ², per lone row. For Poisson counts with means from 1/4
# to 3, the exact figure lies between 3.0 and 5.2.
LONE_NOISE = 4
LONE_SHARE = 0.05  # the share of an environment's rows that may be alone in their cells


class JointTable:
    """All variables as one node, with the covariates as its parents."""

    def __init__(self, estimates: Estimates) -> None:
        self._estimates, counts, sizes = estimates, estimates.counts, estimates.sizes
        variables = range(len(estimates.layout.variables))
        self._columns = (*estimates.covariates, *variables)
        (table,) = counts.tables([self._columns])
        cells = OccupiedCells([table.reshape(-1, counts.cells(variables), len(sizes))])
        cell, env, scores = cells.own(np.ones((1, len(sizes)), bool), estimates.inflation)
        self._densities = np.zeros((len(sizes), cells.lengths[0]))
        self._densities[env, cells.slot[cell]] = -scores.value
        self.entropies = np.bincount(env, cells.counts[cell, env] * scores.value) / sizes
        self._lone = np.bincount(env, cells.counts[cell, env] < 2 * estimates.inflation[env] - 0.5)
        # The estimate is highest just where rare cells happen to be empty, so their noise goes by expected counts.
        expected = self._expected(cells) / estimates.inflation
        self._rare = np.maximum(self._lone, (expected * np.exp(-expected)).sum(0))
        self._free = _free(cells)[0] + (-np.expm1(-expected).sum(0) - (cells.tallies > 0).sum(0)).clip(0)

    def _expected(self, cells: OccupiedCells) -> np.ndarray:
        """Rough counts, cell by environment: the pooled shares, scaled to each target's margin there."""
        estimates = self._estimates
        shares = (cells.counts @ (1 / estimates.sizes))[:, None].repeat(len(estimates.sizes), 1)
        states = np.unravel_index(cells.slot, [estimates.counts.arities[column] for column in self._columns])
        for node, env in np.argwhere(estimates.layout.targets).tolist():
            state = states[len(estimates.covariates) + node]
            here, pooled = np.bincount(state, cells.tallies[:, env]), np.bincount(state, shares[:, env])
            shares[:, env] *= (here / np.maximum(pooled, 1e-300))[state]
        return shares * estimates.sizes / shares.sum(0)

    @classmethod
    def where_filled(cls, estimates: Estimates) -> "JointTable | None":
        """The joint estimate, unless some environment has too many lone rows for it to be trusted."""
        counts = estimates.counts
        if counts.cells(range(len(counts.arities))) > min(CELLS, estimates.largest):
            return None
        joint = cls(estimates)
        return joint if (joint._lone * estimates.inflation <= LONE_SHARE * estimates.sizes).all() else None

    def log_densities(self, rows: Rows) -> list[np.ndarray]:
        """Each subsampled row's estimated joint log-density."""
        shape = [self._estimates.counts.arities[column] for column in self._columns]
        keys = (cell_keys([block[column] for column in self._columns], shape) for block in rows.subsample)
        return [densities[at] for densities, at in zip(self._densities, keys)]

    def null_cumulants(self, families: Sequence[Family], fit: Fit | Model) -> tuple[np.ndarray, np.ndarray]:
        """At IKL = 0 the estimate is a weighted χ² per joint table, less one per fitted mechanism."""
        estimates = self._estimates
        layout = estimates.layout
        unit = estimates.inflation / estimates.sizes / (2 * len(estimates.sizes))
        # Lone rows leave a bias of unknown sign that adds up over environments.
        constant = _cumulants(unit) @ self._free + [
            0,
            (self._rare @ unit / 2) ** 2 + LONE_NOISE * self._rare @ (2 * unit) ** 2,
            0,
        ]
        parts = np.zeros((len(families), 3))
        for run, batch in estimates.batches(estimates.supported(families)):
            nodes, cells = batch.nodes, batch.cells
            # A rare state that an environment happens to lack is as free there as anywhere.
            own, targeted = _free(cells), layout.targets[nodes]
            lacking = (_free(cells, cells.mixed(1.0 * ~targeted)[:, None]) - own).clip(0)
            parts[run] = np.where(targeted, -own, lacking) @ _cumulants(unit).T
            if not isinstance(fit, Model):
                weights = layout.weights(fit)[nodes]
                shared = _free(cells, cells.mixed(weights)[:, None])
                parts[run] += shared * _fit_cumulants(weights, ~layout.targets[nodes], unit)
        return constant, parts


def _cumulants(scale: np.ndarray) -> np.ndarray:
    """The first three cumulants of a centred χ² with one degree of freedom, times each scale."""
    return np.array([0 * scale, 2 * scale**2, 8 * scale**3])


def _fit_cumulants(weights: np.ndarray, scored: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """What fitting one parameter with these `weights` adds to the cumulants of the `scored` environments.

    With independent z_e of variance unit_e, the sum of z_e² becomes the sum of (z_e - weights · z)².
    That adds a form of rank two, z'Dz with D = m w w' - s w' - w s', whose traces are written out here.
    """
    s, w = scored.astype(float), weights
    basis = np.stack([s, w], 1)
    middle = np.zeros((len(w), 2, 2))
    middle[:, 0, 1] = middle[:, 1, 0] = -1
    middle[:, 1, 1] = s.sum(1)
    one, two, three = (middle @ (basis * unit**k) @ basis.swapaxes(1, 2) for k in (1, 2, 3))
    second, third = 2 * two + one @ one, 3 * three + 3 * two @ one + one @ one @ one
    return np.stack([np.zeros(len(w)), 2 * np.trace(second, 0, 1, 2), 8 * np.trace(third, 0, 1, 2)], 1)


def _free(cells: OccupiedCells, counts: np.ndarray | None = None) -> np.ndarray:
    """Family by environment, or by column of `counts`: occupied cells less occupied configurations."""
    occupied = (cells.counts if counts is None else counts) > 0
    first = np.flatnonzero(np.diff(cells.config, prepend=-1))
    free = np.maximum(np.add.reduceat(occupied, first, dtype=int) - 1, 0)
    return np.add.reduceat(free, np.searchsorted(cells.family[first], np.arange(len(cells.arity))))
