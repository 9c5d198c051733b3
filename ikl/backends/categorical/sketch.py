"""A plain estimate of families' losses for a search, which asks for thousands and keeps few."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.estimates import Estimates
from ikl.backends.categorical.pools import PooledCounter, Pools
from ikl.backends.categorical.tally import shared_bases
from ikl.backends.layout import Family

BATCH = 1 << 15  # counts scored at once, so that they stay in the processor's cache


class _Tables(NamedTuple):
    """Slices of one node's tables, each pool by cell, and the family that each belongs to."""

    node: int
    families: list[int]
    counts: np.ndarray


class Sketch:
    """Pooled losses by Akaike's criterion, with a charge for rows that are alone in their cells."""

    def __init__(self, estimates: Estimates, blocks: Sequence[np.ndarray]) -> None:
        self._estimates, self._blocks, self._arities = estimates, blocks, estimates.counts.arities
        self._known: dict[Family, float] = {}
        self._pools: dict[bytes, Pools] = {}

    @cached_property
    def _counter(self) -> PooledCounter:
        return PooledCounter(self._blocks, self._arities)

    def losses(self, families: Sequence[Family]) -> np.ndarray:
        """A family whose table is far too large for the rows has its node's loss without parents."""
        known, reach = self._known, self._estimates.within_reach
        families = [family if family in known or reach(family) else (family[0], ()) for family in families]
        new = [family for family in dict.fromkeys(families) if family not in known]
        losses, waiting, held = np.zeros(len(new)), [], 0
        for tables in self._count(new):
            waiting.append(tables)
            if (held := held + tables.counts.size) > BATCH:
                losses += self._score(waiting, len(new))
                waiting, held = [], 0
        if waiting:
            losses += self._score(waiting, len(new))
        known.update(zip(new, losses.tolist()))
        return np.array([known[family] for family in families])

    def _count(self, families: Sequence[Family]) -> Iterator[_Tables]:
        for at, (node, parents) in enumerate(families):
            if not parents:
                (counts,) = self._counter.by_keys(
                    self._estimates.columns((node, ())), [None], self._pooled(node)
                )
                yield _Tables(node, [at], counts)
        places = [at for at, (_, parents) in enumerate(families) if parents]
        wanted = [(node, *parents) for node, parents in families if parents]
        for (node, *base), members in shared_bases(wanted, 1).items():
            yield from self._extended((node, tuple(base)), {extra: places[at] for at, extra in members})

    def _extended(self, family: Family, places: dict[int, int]) -> Iterator[_Tables]:
        """The tables of a family with one more parent. `places` has the place of each that is asked for."""
        counter, arities, node = self._counter, self._arities, family[0]
        base, pools = self._estimates.columns(family), self._pooled(node)
        most = counter.most_states(base, pools)
        if few := [extra for extra in places if 1 < arities[extra] <= most]:
            owners = [places[extra] for extra in few]
            owners += [places[extra] for extra in few for _ in range(arities[extra] - 1)]
            yield _Tables(node, owners, counter.by_bits(base, few, pools))
        if many := [extra for extra in places if extra not in few]:
            for extra, counts in zip(many, counter.by_keys(base, many, pools)):
                yield _Tables(node, [places[extra]] * len(counts), counts)

    def _pooled(self, node: int) -> Pools:
        targeted = self._estimates.layout.targets[node]
        if (key := targeted.tobytes()) not in self._pools:
            self._pools[key] = Pools(targeted, self._estimates.sizes, self._estimates.inflation)
        return self._pools[key]

    def _score(self, batch: Sequence[_Tables], total: int) -> np.ndarray:
        owners, units, shapes = [], [], []
        for node, families, counts in batch:
            owners += families
            units += self._pooled(node).units * len(families)
            shapes.append((*counts.shape, self._arities[node]))
        slices, pools, cells, states = np.array(shapes).T
        n = np.concatenate([tables.counts for tables in batch], None, dtype=float)
        sizes = (cells // states).repeat(slices * pools)
        arity = states.repeat(slices * pools * cells // states)
        held = np.flatnonzero(n > 0)
        n, config = n[held], np.repeat(np.arange(len(arity)), arity)[held]
        around, nats = np.bincount(config, n, len(arity)), -_weighed_logs(n)
        lone = np.flatnonzero(n < 2)
        charge = np.maximum(np.log1p(arity[config[lone]] / np.maximum(around[config[lone]], 1)), 1)
        nats[lone] += np.minimum(n[lone], 2 - n[lone]) * charge
        by_config = _weighed_logs(around) + np.bincount(config, nats, len(arity))
        owned = np.repeat(owners, pools.repeat(slices))
        return np.bincount(owned, np.add.reduceat(by_config, starts(sizes)) * units, total)


def _weighed_logs(n: np.ndarray) -> np.ndarray:
    """n log n, less a nat for the parameter that an occupied cell takes."""
    return n * np.log(np.maximum(n, 1e-300)) - np.minimum(n, 1)
