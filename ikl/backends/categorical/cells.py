"""Estimates of -log P(state | parents) for the occupied cells of many families at once.

A row in a cell of n rows, whose parent configuration has N rows, scores ψ(N) - ψ(n). That is unbiased but
for a term that vanishes exponentially with the cell's expected count. A row alone in its cell pays for that
term, by how rare its state is in a coarser table. Rows with unequal weights enter by their effective number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import psi

# The least charge for a lone row. At 1 the estimate is unbiased where expected counts are log-uniform.
LONE = 1.25


class Mass(NamedTuple):
    """The summed weights of rows, and the variance that they add to such a sum."""

    total: np.ndarray
    variance: np.ndarray

    def within(self, group: np.ndarray) -> "Mass":
        """For each item, the mass of its whole group."""
        return Mass(*(np.bincount(group, part)[group] for part in self))

    def plus(self, other: "Mass | None") -> "Mass":
        return self if other is None else Mass(self.total + other.total, self.variance + other.variance)

    def rows(self) -> np.ndarray:
        """The effective number of rows."""
        return np.maximum(self.total**2 / self.variance, 1)


class Scores(NamedTuple):
    """Per cell, the estimate of -log p, and the part of it that is a charge for standing alone."""

    value: np.ndarray
    charge: np.ndarray


def _scores(cell: Mass, config: Mass, coarser: np.ndarray, least: np.ndarray | float) -> Scores:
    n, around = cell.rows(), config.rows()
    value = np.log(config.total * n / (cell.total * around)) + psi(around) - psi(n)
    guess = np.log1p(np.expm1(np.maximum(coarser, 0)) / around)
    charge = np.maximum(2 - n, 0) * np.maximum(guess, least * np.minimum(around - 1, 1))
    return Scores(value + charge, charge)


class Cells:
    """The cells that hold a row in some environment, for tables whose last column is the node.

    `counts` is cell by environment. `family`, `config` and `margin` number each cell's table, its parent
    configuration and its state of the node; `slot` is its place in the tables laid end to end.
    """

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        counts = np.concatenate(tables, None).reshape(-1, tables[0].shape[-1])
        self.arity = np.array([table.shape[-2] for table in tables])
        self.lengths = np.array([table.size for table in tables]) // counts.shape[1]
        self.slot = np.flatnonzero(counts @ np.ones(counts.shape[1], np.float32))
        self.counts = counts.take(self.slot, 0).astype(float)
        self.family = np.repeat(np.arange(len(tables)), self.lengths)[self.slot]
        self.state = (self.slot - starts(self.lengths)[self.family]) % self.arity[self.family]
        self.config = np.cumsum(np.diff(self.slot - self.state, prepend=0) > 0)
        self.margin = starts(self.arity)[self.family] + self.state

    def sums(self, values: np.ndarray, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Per family, the sum of a value over all or some cells."""
        return np.bincount(self.family[cells], values, len(self.arity))

    def mixed(self, weights: np.ndarray) -> np.ndarray:
        """Per cell, the sum over its rows of a weight that is given family by environment."""
        return np.einsum("ce,ce->c", self.counts, weights.take(self.family, 0))

    def shared(self, weights: np.ndarray, inflation: np.ndarray) -> tuple[Mass, Scores]:
        """The mechanisms fitted to rows of these weights, family by environment, and scored on those rows.

        `inflation` is each environment's design effect. A cell without such rows scores 0.
        """
        mass = Mass(self.mixed(weights), self.mixed(weights**2 * inflation))
        at = np.flatnonzero(mass.total)
        value, charge = np.zeros((2, len(self.slot)))
        value[at], charge[at] = self._fitted(Mass(mass.total[at], mass.variance[at]), at)
        return mass, Scores(value, charge)

    def fresh(self, mass: Mass) -> np.ndarray:
        """The score of a row that the fit has not seen: what it would score as one more row."""
        variance = self.sums(mass.variance)[self.family]
        return self._fitted(mass, slice(None), extra=Mass(variance, variance**2)).value

    def own(
        self, where: np.ndarray, inflation: np.ndarray, coarser: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, Scores]:
        """Each environment's own conditional, where asked: the cells, their environments and their scores.

        `coarser` gives lone rows a better guess than the node's margin, and so needs no least charge.
        """
        cell, env = np.nonzero(where.take(self.family, 0) & (self.counts > 0))
        count = self.counts[cell, env]
        mass = Mass(count, count * inflation[env])
        if coarser is None:
            return cell, env, self._fitted(mass, cell, env)
        config = mass.within(self.config[cell] * where.shape[1] + env)
        return cell, env, _scores(mass, config, coarser[cell], 0)

    def _fitted(
        self, mass: Mass, at: np.ndarray | slice, env: np.ndarray | None = None, extra: Mass | None = None
    ) -> Scores:
        def level(group: np.ndarray) -> Mass:
            return mass.within(group[at] if env is None else group[at] * self.counts.shape[1] + env).plus(
                extra
            )

        uniform = np.log(self.arity)[self.family[at]]
        margin = _scores(level(self.margin), level(self.family), uniform, LONE)
        return _scores(mass.plus(extra), level(self.config), margin.value, LONE)


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each item begins when they are laid end to end."""
    return np.cumsum(lengths) - lengths
