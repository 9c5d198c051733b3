"""Estimates of -log P(state | parents) for the occupied cells of many families at once.

A row in a cell of n rows, whose parent configuration has N rows, scores ψ(N) - ψ(n). That is unbiased but
for a term that vanishes exponentially with the cell's expected count. A row alone in its cell pays for that
term, by how rare its state is in a coarser table. Rows with unequal weights enter by their effective number.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import psi

from ikl.backends.categorical.lone_rows import pooled_tail, tail

# With a penalty of a for a lone row and b for each row of a pair, no bias is left where probabilities are
# log-uniform if a + b = 1, and none where they are uniform if a + 2b = 1/2. Real tables lie in between.
PAIRED = -0.5  # b, so that a is 1.5
SEVERAL = 3.5  # in a configuration of fewer rows a pair may be a certain state, so only a + b is paid
AMPLE = 7.5  # in a configuration of more rows, a row is alone because its state is rare
DIGAMMAS = psi(np.arange(1 << 15).clip(1))


class Mass(NamedTuple):
    """The summed weights of rows, and the variance that they add to such a sum."""

    total: np.ndarray
    variance: np.ndarray

    def summed(self, group: np.ndarray) -> "Mass":
        """The mass of each group."""
        return Mass(*(np.bincount(group, part) for part in self))

    def within(self, group: np.ndarray) -> "Mass":
        """For each item, the mass of its whole group."""
        return Mass(*(part[group] for part in self.summed(group)))

    def logs(self) -> tuple[np.ndarray, np.ndarray]:
        """The log of the expected total, less its bias; and Kish's effective number of rows, (Σw)² / Σw²."""
        with np.errstate(divide="ignore", invalid="ignore"):
            rows = np.fmax(self.total**2 / self.variance, 1)
            return np.log(self.total / rows) + psi(rows), rows


class Scores(NamedTuple):
    """Per cell, the estimate of -log p, and the part of it that is a penalty for standing alone.

    For a variance, a row also carries its `influence` on the others' penalty. That is 0 on average in each table.
    """

    value: np.ndarray
    penalty: np.ndarray
    influence: np.ndarray


def _filled(cell: Mass, config: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per cell: its score before any penalty, its effective rows, and those of its configuration."""
    (below, n), (above, around) = cell.logs(), cell.summed(config).logs()
    return above[config] - below, n, around[config]


class Guide(NamedTuple):
    """Per cell, what the rows of all environments that share its mechanism say.

    Those are its `rows` and its configuration's, and what its score has `beyond` their digammas. Scores that go by
    it have one mean in any part of those rows, so a term is 0 on average where the mechanism stays the same.
    """

    rows: np.ndarray
    around: np.ndarray
    beyond: np.ndarray

    def penalties(self, cell: np.ndarray, n: np.ndarray, around: np.ndarray) -> np.ndarray:
        """For these cells, in a part that has fewer than two rows there and `around` in their configurations."""
        alike = self.rows[cell] - 1
        return (2 - n) * pooled_tail(around, np.maximum(self.around[cell] - around, alike), alike)

    def scores(self, cell: np.ndarray, value: np.ndarray, n: np.ndarray, around: np.ndarray) -> Scores:
        """The same cells' scores, from what `_filled` gives."""
        penalty, lone = np.zeros(len(n)), np.flatnonzero(n < 2)
        penalty[lone] = self.penalties(cell[lone], n[lone], around[lone])
        return Scores(value + penalty + self.beyond[cell], penalty, np.zeros(len(n)))


def _log_counts(counts: np.ndarray, inflation: np.ndarray) -> np.ndarray:
    """`Mass.logs` for whole counts, with a column per environment. An empty cell counts as a lone row."""
    if (inflation == 1).all() and counts.max() < len(DIGAMMAS):
        return DIGAMMAS.take(counts)
    counts = np.maximum(counts, 1.0)
    return Mass(counts, counts * inflation).logs()[0]


def _influence_of_pairs(
    mass: np.ndarray, pair: np.ndarray, table: np.ndarray, slope: np.ndarray
) -> np.ndarray:
    """Centred row scores with the variance that a Poisson count of pairs gives to the Good-Turing penalties."""
    at = np.flatnonzero(pair)
    pull = np.sqrt(2) * slope[table[at]]
    scores = (np.bincount(table[at], pull, len(slope)) / np.maximum(np.bincount(table, mass), 1e-300))[table]
    scores[at] -= pull / mass[at]
    return scores


class OccupiedCells:
    """The cells that hold a row in some environment, for tables whose last column is the node.

    `tallies` is cell by environment. `family`, `config` and `state` number each cell's table, its parent
    configuration and its state of the node; `slot` is its place in the tables laid end to end.
    """

    def __init__(self, tables: Sequence[np.ndarray]) -> None:
        counts = np.concatenate(tables, None).reshape(-1, tables[0].shape[-1])
        self.arity = np.array([table.shape[-2] for table in tables])
        self.lengths = np.array([table.size for table in tables]) // counts.shape[1]
        self.slot = np.flatnonzero(counts @ np.ones(counts.shape[1], np.float32))
        self.tallies = counts.take(self.slot, 0)
        self.family = np.repeat(np.arange(len(tables)), self.lengths)[self.slot]
        self.state = (self.slot - starts(self.lengths)[self.family]) % self.arity[self.family]
        self.config = np.cumsum(np.diff(self.slot - self.state, prepend=-1) > 0) - 1

    @property
    def counts(self) -> np.ndarray:
        """The tallies as floats, which are too large to keep."""
        return self.tallies.astype(float)

    @cached_property
    def first(self) -> np.ndarray:
        """Each family's first cell."""
        return np.searchsorted(self.family, np.arange(len(self.arity)))

    def _ranges(self, families: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells of some families in turn, and for each the place of its family in that list."""
        lengths = np.diff(self.first, append=len(self.slot))[families]
        owner = np.repeat(np.arange(len(families)), lengths)
        return np.arange(len(owner)) + (self.first[families] - starts(lengths))[owner], owner

    def of(self, families: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Some families' cells, their slots with only those tables laid end to end, and the tables' lengths."""
        cell, owner = self._ranges(chosen := np.array(families))
        lengths = self.lengths[chosen]
        return cell, self.slot[cell] + (starts(lengths) - starts(self.lengths)[chosen])[owner], lengths

    def sums(self, values: np.ndarray, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Per family, the sum of a value over all or some cells."""
        return np.bincount(self.family[cells], values, len(self.arity))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Family by environment, the sums of values that are given cell by environment."""
        return _runs_summed(values, self.first)

    def mixed(self, weights: np.ndarray) -> np.ndarray:
        """Per cell, the sum over its rows of a weight that is given family by environment."""
        return self._mixed([weights])[0]

    def _mixed(self, weights: Sequence[np.ndarray]) -> list[np.ndarray]:
        counts, lengths = self.counts, np.diff(self.first, append=len(self.slot))
        return [np.einsum("ce,ce->c", counts, some.repeat(lengths, 0)) for some in weights]

    def shared(
        self,
        weights: np.ndarray,
        inflation: np.ndarray,
        guide: Guide | None = None,
    ) -> tuple[Mass, Scores]:
        """The mechanisms fitted to rows of these weights, family by environment, and scored on those rows.

        `inflation` is each environment's design effect. A cell without such rows scores 0.
        """
        total, variance, rows = self._mixed([weights, weights**2 * inflation, (weights > 0) / inflation])
        mass = Mass(total, variance)
        at = np.flatnonzero(mass.total)
        scores = np.zeros((3, len(self.slot)))
        held = Mass(mass.total[at], mass.variance[at])
        if guide is None:
            found = self._wary(held, rows[at], at, self.config[at], self.family[at])
        else:
            found = guide.scores(at, *_filled(held, self.config[at]))
        for whole, part in zip(scores, found):
            whole[at] = part
        return mass, Scores(*scores)

    def guide(self, mass: Mass, scores: Scores) -> Guide:
        """What a fit to rows of equal weight says."""
        plain, rows, around = _filled(mass, self.config)
        return Guide(rows, around, np.where(mass.total > 0, scores.value - plain, 0))

    def fresh(self, mass: Mass, guide: Guide) -> np.ndarray:
        """The score of a row that the fit has not seen: what it would score as one more row."""
        weight = self.sums(mass.variance)[self.family]
        cell, config = (
            Mass(m.total + weight, m.variance + weight**2) for m in (mass, mass.within(self.config))
        )
        (below, n), (above, around) = cell.logs(), config.logs()
        return guide.scores(np.arange(len(n)), above - below, n, around).value

    def own(self, where: np.ndarray, inflation: np.ndarray) -> tuple[np.ndarray, np.ndarray, Scores]:
        """Each environment's own conditional, where asked: the cells, their environments and their scores."""
        family, env = np.nonzero(where)
        cell, table = self._ranges(family)
        held = np.flatnonzero(count := self.tallies[cell, env[table]])
        cell, table, count, env = cell[held], table[held], count[held].astype(float), env[table[held]]
        config = np.cumsum((np.diff(self.config[cell], prepend=0) | np.diff(table, prepend=0)) != 0)
        mass = Mass(count, count * inflation[env])
        return cell, env, self._wary(mass, count / inflation[env], cell, config, table)

    def own_guided(self, inflation: np.ndarray, guide: Guide) -> np.ndarray:
        """Cell by environment, the score under each one's own conditional."""
        counts = self.tallies
        around = _runs_summed(counts.astype(np.int64), np.flatnonzero(np.diff(self.config, prepend=-1)))
        scores = _log_counts(around, inflation).take(self.config, 0) - _log_counts(counts, inflation)
        scores += guide.beyond[:, None]
        lone = np.flatnonzero((counts > 0) & (counts < np.ceil(2 * inflation).astype(np.int32)))
        cell, env = np.divmod(lone, len(inflation))
        n, rows = (
            np.maximum(x / inflation[env], 1) for x in (counts.take(lone), around[self.config[cell], env])
        )
        scores.ravel()[lone] += guide.penalties(cell, n, rows)
        return scores

    def _wary(
        self,
        mass: Mass,
        count: np.ndarray,
        at: np.ndarray,
        config: np.ndarray,
        table: np.ndarray,
    ) -> Scores:
        """The scores of the cells `at`, where only their own `table` can say how rare a lone row is.

        Pairs go by the `count` of independent rows, whatever their weights.
        """
        value, n, around = _filled(mass, config)
        count, lone, ample = np.rint(count), np.flatnonzero(n < 2), around > AMPLE
        pair = np.rint(n) == 2
        value += PAIRED * ((count == 2) & (around > SEVERAL))
        penalty, rows, share = np.zeros(len(n)), around[lone], 2 - n[lone]
        if not len(lone):
            return Scores(value, penalty, penalty)
        arity = np.ones(table[-1] + 1, int)
        arity[table] = self.arity[self.family[at]]
        state, owner = starts(arity)[table] + self.state[at], np.repeat(np.arange(len(arity)), arity)
        states = mass.summed(state)
        owner = owner[: len(states.total)]
        with np.errstate(invalid="ignore"):  # states that do not occur are not read
            margin, held, within = _filled(states, owner)
        least = np.maximum(tail(np.log(arity)[owner], within), np.minimum(within - 1, 1))
        unseen = np.maximum(2 - held, 0) * least
        # Good-Turing: the ratio of lone rows to pairs shows states far rarer than their margins say.
        ones, twos = np.bincount(table, ample & (n < 1.5)), np.bincount(table, ample & pair)
        turing = ample[lone] * np.log1p(0.3 * ones / (twos + 0.25))[table[lone]]
        floor = 1 - PAIRED * ((count[lone] < 2) & (rows > SEVERAL))
        least = np.maximum(np.maximum(unseen[state[lone]], turing), floor)
        least, guess = least * np.minimum(rows - 1, 1), margin[state[lone]]
        penalty[lone] = share * np.maximum(tail(guess, rows), least)
        # The margin ignores the parents. What the state's rows then score on average is the closer guess.
        typical = np.bincount(state, mass.total * (value + penalty))[state[lone]] / states.total[state[lone]]
        penalty[lone] = share * np.maximum(tail(np.minimum(guess, typical), rows), least)
        paid = turing * np.isclose(penalty[lone], turing)
        # Of each table's loss, in the log of its count of pairs.
        slope = np.bincount(table[lone], mass.total[lone] * -np.expm1(-paid), len(twos))
        influence = _influence_of_pairs(mass.total, ample & pair, table, slope / (twos + 1))
        return Scores(value + penalty, penalty, influence)


def _runs_summed(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """What `np.add.reduceat` gives, which is many times slower on short runs."""
    ones, rows = np.ones(len(values), values.dtype), np.arange(len(values))
    return np.asarray(csr_array((ones, rows, np.r_[first, len(values)])) @ values)


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each item begins when they are laid end to end."""
    return lengths.cumsum() - lengths
