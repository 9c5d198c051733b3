"""The search for a DAG of least cost, over orders of the nodes (after BOSS, Andrews et al. 2023).

Parents are grown and shrunk, and then each node moves to its best place in the order. Backends answer many
families far quicker than one, so each step is a generator that yields the families that it needs, and the steps
of all nodes advance together.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from itertools import count, islice
from typing import NamedTuple, TypeVar

import numpy as np

from ikl.core.collector import collector_paused
from ikl.core.progress import progress
from ikl.graphs.acyclic import CycleGuard, Parents, places

PACE = 0.5  # a round changes only the parents that save this share of what its best change saves
ABREAST = 1024  # steps that advance together. More would fall out of the processor's cache.
TINY = 1e-10  # a smaller saving is rounding error

T = TypeVar("T")
Family = tuple[int, Parents]
Costs = Callable[[Sequence[Family]], np.ndarray]
Step = Generator[list[Family], None, T]


class Move(NamedTuple):
    """A node's new place in the order, with the parents that change and what that saves."""

    saving: float
    node: int
    place: float
    parents: dict[int, Parents]


class OrderSearch:
    """A DAG under improvement. It keeps the `required` parents, which the start must have.

    A moving node turns back once it has passed or added `patience` edges in a row for nothing. It rests once that
    many orders have offered it no move, until a family near it changes.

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
        self._costs, self._cost = costs, [dict[Parents, float]() for _ in start]
        self._required = required or [()] * len(start)
        self._rng = np.random.default_rng(0)
        self._allowed = [set[int]() for _ in start]
        self._linked = [set[int]() for _ in start]
        self._tries: dict[int, int] = {}  # the orders left to each node that is not resting
        self._place: list[float] = []  # only its order among linked nodes matters
        self._guard, self._random = CycleGuard(self.parents), False
        self._batches = progress(count(), "Searching")

    @collector_paused()
    def run(self, allowed: Sequence[Collection[int]]) -> list[Family]:
        """Go on until no move helps. `allowed` has the parents that each node may gain from now on."""
        for node, (some, parents) in enumerate(zip(allowed, self.parents)):
            for parent in {*some, *parents} - self._allowed[node]:
                self._allowed[node].add(parent)
                self._linked[node].add(parent)
                self._linked[parent].add(node)
                self._tries[node] = self._tries[parent] = self._patience
        self._helpful: dict[Family, dict[int, float]] = {}
        self._exchanged: dict[tuple[Family, Family], tuple[float, Parents, Parents]] = {}
        self._left: set[Family] = set()  # for equivalent ones
        while True:
            # A change far away can free a parent that a cycle kept out, so a last pass looks at every node.
            self._unsettled = set(range(len(self.parents)))
            self._change_parents()
            if not self._tries:
                return list(enumerate(self.parents))
            while self._tries:
                self._move_nodes()
                self._change_parents()

    def _improve(self, node: int, parents: Parents) -> None:
        """Give a node better parents, and wake it with its neighbours."""
        if parents != self.parents[node]:
            children = (other for other in self._linked[node] if node in self.parents[other])
            woken = [node, *parents, *self.parents[node], *children]
            self._tries.update(dict.fromkeys(woken, self._patience))
            self._unsettled.update(woken)
            self.parents[node] = parents

    def _together(self, steps: Iterable[Step[T]]) -> list[T]:
        """The steps' results. The families that they wait for are evaluated in common batches."""
        results: list[T] = []
        left = iter(steps)
        while some := list(islice(left, ABREAST)):
            waiting = _in_step(some)
            try:
                while True:
                    needed = list(dict.fromkeys(next(waiting)))
                    for (node, parents), cost in zip(needed, self._costs(needed).tolist()):
                        self._cost[node][parents] = cost
                    next(self._batches)
            except StopIteration as end:
                results += end.value
        return results

    def _savings(self, family: Family, offered: Iterable[int]) -> Step[dict[int, float]]:
        """What it saves to add an offered parent or to drop one, where it saves anything."""
        node, parents = family
        changes = self._allowed[node].intersection(offered).union(parents).difference(self._required[node])
        others, cost = sorted(changes), self._cost[node]
        options = [toggled(parents, other) for other in others]
        if new := [(node, option) for option in (parents, *options) if option not in cost]:
            yield new
        now = cost[parents]
        return {
            other: saved for other, option in zip(others, options) if (saved := now - cost[option]) > TINY
        }

    def _change_parents(self) -> None:
        """Add and drop parents, best first and one per node in a round, where that closes no cycle.

        Weak changes wait, since they often only patch over a strong edge that is still missing.
        """
        waiting: list[tuple[float, int, int]] = []
        while self._unsettled or waiting:
            waiting = [change for change in waiting if change[1] not in self._unsettled]
            waiting = sorted(waiting + self._helpful_changes())
            self._unsettled, changed, bar, tried = set(), set(), 0.0, 0
            for step, node, other in waiting:
                if step > bar:
                    break
                tried += 1
                if node not in changed and (other in self.parents[node] or self._guard.admits(node, [other])):
                    self._improve(node, toggled(self.parents[node], other))
                    changed.add(node)
                    bar = bar or PACE * step
            del waiting[:tried]

    def _helpful_changes(self) -> list[tuple[float, int, int]]:
        """For the unsettled nodes, each parent that pays to add or drop: the cost of that, the node, the parent."""
        families = [(node, self.parents[node]) for node in sorted(self._unsettled)]
        new = [family for family in families if family not in self._helpful]
        self._helpful.update(zip(new, self._together(self._savings(f, self._allowed[f[0]]) for f in new)))
        return [(-saving, f[0], other) for f in families for other, saving in self._helpful[f].items()]

    def _select(self, node: int, parents: Parents, offered: Iterable[int]) -> Step[Parents]:
        """Add or drop the parent that saves most, while any does. An offer that saves nothing lapses."""
        while savings := (yield from self._savings((node, parents), offered)):
            parents, offered = toggled(parents, max(savings, key=savings.__getitem__)), savings
        return parents

    def _exchange(self, first: Family, second: Family) -> Step[tuple[float, Parents, Parents]]:
        """What it saves that the second of two nodes comes before the first, and the parents that they then have.

        Reversing an edge calls for no parents but those that its ends had (Chickering 1995).
        """
        (a, above_a), (b, above_b) = first, second
        # The reversed edge comes first, since the other parents may be worth nothing without it.
        steps = [self._select(a, toggled(above_a, b) if b in self._allowed[a] else above_a, above_b)]
        if a in above_b:
            steps.append(self._select(b, toggled(above_b, a), above_a))
        now_a, now_b, *_ = *(yield from _in_step(steps)), above_b
        of_a, of_b = self._cost[a], self._cost[b]
        return (of_a[above_a] - of_a[now_a]) + (of_b[above_b] - of_b[now_b]), now_a, now_b

    def _slide(self, node: int, direction: int) -> Step[Move]:
        """The best place for a node on one side of where it is, or else the furthest that costs nothing."""
        place, parents, changed = self._place, self.parents, {node: self.parents[node]}
        best, saving, fruitless = Move(0.0, node, place[node], {}), 0.0, 0
        here = place[node] * direction
        ahead = [other for other in self._linked[node] if place[other] * direction > here]
        ahead.sort(key=place.__getitem__, reverse=direction < 0)
        for at, other in enumerate(ahead, 1):
            first, second = ((node, changed[node]), (other, parents[other]))[::direction]
            a, b = first[0], second[0]
            # Passing a node matters if an edge joins them, or if only a cycle has kept one out.
            if a not in second[1] and b not in self._helpful.get((a, parents[a]), ()):
                continue
            if a in self._required[b] or fruitless >= self._patience:
                break
            if (first, second) not in self._exchanged:
                self._exchanged[first, second] = yield from self._exchange(first, second)
            step, changed[a], changed[b] = self._exchanged[first, second]
            saving += step
            fruitless += 1 + max(len(changed[a]) + len(changed[b]) - len(first[1]) - len(second[1]), 0)
            if saving > best.saving + TINY or (best.saving < TINY and abs(saving) < TINY / 100):
                beyond = place[ahead[at]] if at < len(ahead) else place[other] + direction
                between = (place[other] + beyond) / 2
                if place[other] != between != beyond:
                    best, fruitless = Move(saving, node, between, dict(changed)), 0
        return best

    def _new_order(self) -> None:
        """A node meets its neighbours in the order's sequence, so another order of the DAG opens other moves.

        Random orders alternate with ones that reverse the last as far as the edges allow.
        """
        self._random = not self._random
        ranks = self._rng.permutation(len(self.parents)) if self._random else -np.array(self._place)
        self._place = places(self.parents, ranks.tolist())

    def _move_nodes(self) -> None:
        """Make the moves that help, best first, and some that cost nothing."""
        self._new_order()
        slides = [(node, direction) for node in sorted(self._tries) for direction in (-1, 1)]
        self._tries = {node: left - 1 for node, left in self._tries.items() if left > 1}
        moves = self._together(self._slide(*slide) for slide in slides)
        for cost, slide in sorted(
            (-move.saving, slide) for move, slide in zip(moves, slides) if move.parents
        ):
            if cost < -TINY:
                self._tries.setdefault(slide[0], 1)
            # An earlier move may have unsettled this one. If it then needs new families, it waits for a later round.
            try:
                next(self._slide(*slide))
            except StopIteration as end:
                self._make(end.value)
        self._guard = CycleGuard(self.parents, self._place)

    def _make(self, move: Move) -> None:
        """A move that saves nothing leads to an equivalent DAG, where better ones may start. It never leads back."""
        if move.saving > TINY:
            for node, parents in move.parents.items():
                self._improve(node, parents)
        elif self._left.isdisjoint(move.parents.items()):
            for node, parents in move.parents.items():
                if parents != self.parents[node]:
                    self._left.add((node, self.parents[node]))
                    self._unsettled.add(node)
                    self.parents[node] = parents
        else:
            return
        self._place[move.node] = move.place


def _in_step(steps: Sequence[Step[T]]) -> Step[list[T]]:
    """One step made of several, which wait for their families together."""
    results: dict[int, T] = {}
    waiting = dict(enumerate(steps))
    while waiting:
        needed: list[Family] = []
        for at, step in list(waiting.items()):
            try:
                needed += next(step)
            except StopIteration as end:
                results[at] = end.value
                del waiting[at]
        if needed:
            yield needed
    return [results[at] for at in range(len(steps))]


def toggled(parents: Parents, other: int) -> Parents:
    """The parents without `other` if it is one of them, and else with it."""
    at = bisect_left(parents, other)
    return parents[:at] + (parents[at + 1 :] if other in parents else (other, *parents[at:]))
