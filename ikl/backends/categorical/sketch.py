"""A plain estimate of families' losses for a search, which asks for thousands and keeps few."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.estimates import BATCH, Estimates
from ikl.backends.categorical.tally import TableCounter, shared_bases
from ikl.backends.layout import Family


class _Tables(NamedTuple):
    """Parts of one node's tables, end to end: the family and the length of each, and their counts by environment."""

    node: int
    families: list[int]
    lengths: list[int]
    counts: np.ndarray


class Sketch:
    """Pooled losses by Akaike's criterion, with a charge for rows that are alone in their cells.

    A node's rows fall into *pools*: the environments that share its mechanism, and each one that targets it.
    """

    def __init__(self, estimates: Estimates, counter: TableCounter) -> None:
        self._estimates, self._counter, self._arities = estimates, counter, estimates.counts.arities
        self._known: dict[Family, float] = {}
        self._known_pools: dict[int, tuple[np.ndarray, list[float]]] = {}

    def losses(self, families: Sequence[Family]) -> np.ndarray:
        """A family whose table is far too large for the rows has its node's loss without parents."""
        families = [
            family if self._estimates.within_reach(family) else (family[0], ()) for family in families
        ]
        new = [family for family in dict.fromkeys(families) if family not in self._known]
        losses, waiting, held = np.zeros(len(new)), [], 0
        for tables in self._count(new):
            waiting.append(tables)
            if (held := held + tables.counts.size) > BATCH:
                losses += self._score(waiting, len(new))
                waiting, held = [], 0
        if waiting:
            losses += self._score(waiting, len(new))
        self._known.update(zip(new, losses.tolist()))
        return np.array([self._known[family] for family in families])

    def _count(self, families: Sequence[Family]) -> Iterator[_Tables]:
        """The node is each table's last axis. The others may come in any order."""
        counter, arities, covariates = self._counter, self._arities, self._estimates.covariates
        wanted = [(node, *parents) for node, parents in families]
        for at in (at for at, (_, parents) in enumerate(families) if not parents):
            yield self._by_keys(families[at], at)
        places = [at for at, (_, parents) in enumerate(families) if parents]
        for (node, *base), members in shared_bases([wanted[at] for at in places], 1).items():
            columns, extras, owners = (*covariates, *base, node), [], []
            for member, extra in members:
                if counter.packs(columns, extra):
                    extras.append(extra)
                    owners.append(places[member])
                else:
                    yield self._by_keys(families[places[member]], places[member])
            if extras:
                counts = counter.extended(columns, extras)
                cells = counts.shape[1]
                lengths = [max(arities[extra] - 1, 1) * cells for extra in extras] + [cells] * len(extras)
                yield _Tables(node, owners * 2, lengths, counts)

    def _by_keys(self, family: Family, at: int) -> _Tables:
        columns, sizes = self._estimates.columns(family), self._estimates.sizes
        sparse = family[1] and self._estimates.counts.cells(columns) * len(sizes) > 2 * sizes.sum()
        counts = (self._counter.occupied if sparse else self._counter.by_keys)(columns)
        return _Tables(family[0], [at], [len(counts) // len(sizes)], counts)

    def _pools(self, node: int) -> tuple[np.ndarray, list[float]]:
        """Pool by environment, the effective rows that a row is worth; and per pool, such a row's weight in a loss."""
        if node not in self._known_pools:
            sizes, targeted = self._estimates.sizes, self._estimates.layout.targets[node]
            members = np.vstack([~targeted, np.arange(len(sizes)) == np.flatnonzero(targeted)[:, None]])
            weights = members[members.any(1)] / sizes / len(sizes)
            units = weights**2 @ (self._estimates.inflation * sizes) / (weights @ sizes)
            self._known_pools[node] = weights / units[:, None], units.tolist()
        return self._known_pools[node]

    def _score(self, batch: Sequence[_Tables], total: int) -> np.ndarray:
        pooled, owners, lengths, states, units = [], [], [], [], []
        for node, families, cells, counts in batch:
            worth, weights = self._pools(node)
            pooled.append(worth @ counts.reshape(-1, worth.shape[1]).T)
            for weight in weights:
                owners += families
                lengths += cells
                states += [self._arities[node]] * len(families)
                units += [weight] * len(families)
        n, sizes = np.concatenate(pooled, None), np.array(lengths) // states
        arity = np.repeat(states, sizes)
        held = np.flatnonzero(n > 0)
        n, config = n[held], np.repeat(np.arange(len(arity)), arity)[held]
        around, nats = np.bincount(config, n, len(arity)), -_weighed_logs(n)
        lone = np.flatnonzero(n < 2)
        charge = np.maximum(np.log1p(arity[config[lone]] / np.maximum(around[config[lone]], 1)), 1)
        nats[lone] += np.minimum(n[lone], 2 - n[lone]) * charge
        by_config = _weighed_logs(around) + np.bincount(config, nats, len(arity))
        return np.bincount(owners, np.add.reduceat(by_config, starts(sizes)) * units, total)


def _weighed_logs(n: np.ndarray) -> np.ndarray:
    """n log n, less a nat for the parameter that an occupied cell takes."""
    return n * np.log(np.maximum(n, 1e-300)) - np.minimum(n, 1)
