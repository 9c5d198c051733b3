"""The search for a DAG of least cost, over orders of the nodes (after BOSS, Andrews et al. 2023).

Parents are grown and shrunk, and then each node moves to its best place in the order. Backends answer many
families far quicker than one, so each step is a generator that yields the families that it needs, and the steps
of all nodes advance together.
"""

from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np

from ikl.core.graph import reachable
from ikl.core.progress import progress

PACE = 0.5  # a round changes only the parents that save this share of what its best change saves
TINY = 1e-10  # a smaller saving is rounding error

T = TypeVar("T")
Parents = tuple[int, ...]
Family = tuple[int, Parents]
Costs = Callable[[Sequence[Family]], np.ndarray]
Step = Generator[list[Family], None, T]


class Move(NamedTuple):
    """A node's new place in the order, with the parents that change and what that saves."""

    saving: float
    node: int
    place: int
    parents: dict[int, Parents]


class OrderSearch:
    """A DAG under improvement. It keeps the `required` parents, which the start must have.

    A moving node turns back after passing `patience` edges in a row for nothing, and the search ends once that
    many orders of one DAG offer no move.

    >>> search = OrderSearch(lambda families: np.array([-(i + 1) * len(p) for i, p in families]), [(1,), ()])
    >>> search.run([{1}, {0}])
    [(0, ()), (1, (0,))]
    """

    def __init__(
        self,
        costs: Costs,
        start: Sequence[Parents],
        required: Sequence[Collection[int]] | None = None,
        patience: int = 3,
    ) -> None:
        self.parents, self._patience = list(start), patience
        self._costs, self._cost = costs, dict[Family, float]()
        self._required = required or [()] * len(start)
        self._rng = np.random.default_rng(0)

    def run(self, allowed: Sequence[Collection[int]]) -> list[Family]:
        """Go on until no move helps. `allowed` has the parents that each node may gain."""
        self._allowed = [{*some, *parents} for some, parents in zip(allowed, self.parents)]
        self._linked = [set(some) for some in self._allowed]
        for node, some in enumerate(self._allowed):
            for parent in some:
                self._linked[parent].add(node)
        self._helpful: dict[Family, dict[int, float]] = {}
        idle = 0
        for _ in progress(count(), "Searching"):
            if not self._change_parents():
                idle = 0 if self._move_nodes() else idle + 1
            if idle == self._patience:
                break
        return list(enumerate(self.parents))

    def _together(self, steps: Sequence[Step[T]]) -> list[T]:
        """The steps' results. The families that they wait for are evaluated in common batches."""
        results: dict[int, T] = {}
        waiting = dict(enumerate(steps))
        while waiting:
            needed: dict[Family, None] = {}
            for at, step in list(waiting.items()):
                try:
                    needed.update(dict.fromkeys(next(step)))
                except StopIteration as end:
                    results[at] = end.value
                    del waiting[at]
            if needed:
                self._cost.update(zip(needed, self._costs(list(needed)).tolist()))
        return [results[at] for at in range(len(steps))]

    def _savings(self, family: Family, offered: Iterable[int]) -> Step[dict[int, float]]:
        """What it saves to add an offered parent or to drop one, where it saves anything."""
        node, parents = family
        changes = sorted(self._allowed[node].intersection(offered).union(parents) - {*self._required[node]})
        options = [(node, toggled(parents, other)) for other in changes]
        if new := [option for option in (family, *options) if option not in self._cost]:
            yield new
        savings = (self._cost[family] - self._cost[option] for option in options)
        return {other: saving for other, saving in zip(changes, savings) if saving > TINY}

    def _change_parents(self) -> bool:
        """Add or drop one parent per node, best first, where that closes no cycle.

        Weak changes wait, since they often only patch over a strong edge that is still missing.
        """
        families = list(enumerate(self.parents))
        new = [family for family in families if family not in self._helpful]
        self._helpful.update(zip(new, self._together([self._savings(f, self._allowed[f[0]]) for f in new])))
        changes = [(-saving, f[0], other) for f in families for other, saving in self._helpful[f].items()]
        changed, bar = set(), 0.0
        for step, node, other in sorted(changes):
            if step > bar:
                break
            if node not in changed and node not in reachable(self.parents, {other} - {*self.parents[node]}):
                self.parents[node] = toggled(self.parents[node], other)
                changed.add(node)
                bar = bar or PACE * step
        return bool(changed)

    def _select(self, node: int, parents: Parents, offered: Iterable[int]) -> Step[Parents]:
        """Add or drop the parent that saves most, while any does. An offer that saves nothing lapses."""
        while savings := (yield from self._savings((node, parents), offered)):
            parents, offered = toggled(parents, max(savings, key=savings.__getitem__)), savings
        return parents

    def _exchange(self, first: Family, second: Family) -> Step[list[Family]]:
        """Two families that are next in the order, once the second node has come before the first.

        Reversing an edge calls for no parents but those that its ends had (Chickering 1995).
        """
        (a, above_a), (b, above_b) = first, second
        if a in above_b:
            second = b, (yield from self._select(b, toggled(above_b, a), above_a))
        return [(a, (yield from self._select(a, above_a, [b, *above_b]))), second]

    def _slide(self, node: int, direction: int) -> Step[Move]:
        """The best place for a node on one side of where it is."""
        place, changed = self._place, {node: self.parents[node]}
        best, saving, fruitless = Move(0.0, node, place[node], {}), 0.0, 0
        ahead = [other for other in self._linked[node] if (place[other] - place[node]) * direction > 0]
        for other in sorted(ahead, key=place.__getitem__, reverse=direction < 0):
            a, b = (node, other)[::direction]
            old = [(i, changed.get(i, self.parents[i])) for i in (a, b)]
            # Passing a node matters if an edge joins them, or if only a cycle has kept one out.
            if a not in old[1][1] and b not in self._helpful.get((a, self.parents[a]), ()):
                continue
            if a in self._required[b] or fruitless == self._patience:
                break
            new = yield from self._exchange(*old)
            saving += sum(self._cost[was] - self._cost[now] for was, now in zip(old, new))
            changed.update(new)
            fruitless += 1
            if saving > best.saving + TINY:
                best, fruitless = Move(saving, node, place[other], dict(changed)), 0
        return best

    def _move_nodes(self) -> bool:
        """Make the moves that help, best first. One that an earlier move has unsettled waits for a later round."""
        # A node meets its neighbours in the order's sequence, so another order of the DAG opens other moves.
        order = topological_order(self.parents, self._rng.permutation(len(self.parents)).tolist())
        self._place: list[int] = np.argsort(order).tolist()
        slides = [(node, direction) for node in order for direction in (-1, 1)]
        moves = self._together([self._slide(*slide) for slide in slides])
        helpful = sorted((-move.saving, slide) for move, slide in zip(moves, slides) if move.saving > 0)
        for _, slide in helpful:
            try:
                next(self._slide(*slide))
            except StopIteration as end:
                move: Move = end.value
                order.insert(move.place, order.pop(self._place[move.node]))
                self._place = np.argsort(order).tolist()
                for node, parents in move.parents.items():
                    self.parents[node] = parents
        return bool(helpful)


def topological_order(parents: Sequence[Parents], ranks: Sequence[int]) -> list[int]:
    """Causes before effects, and otherwise the lowest rank first."""
    children: list[list[int]] = [[] for _ in parents]
    for node, above in enumerate(parents):
        for parent in above:
            children[parent].append(node)
    waiting, order = list(map(len, parents)), []
    ready = [(ranks[node], node) for node, left in enumerate(waiting) if not left]
    heapify(ready)
    while ready:
        order.append(node := heappop(ready)[1])
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                heappush(ready, (ranks[child], child))
    return order


def toggled(parents: Parents, other: int) -> Parents:
    """The parents without `other` if it is one of them, and else with it."""
    return tuple(p for p in parents if p != other) if other in parents else tuple(sorted((*parents, other)))
