"""Causal orders of a DAG on 0, 1, ..., and changes of parents that keep it acyclic."""

from collections.abc import Iterable, Sequence
from heapq import heapify, heappop, heappush

import numpy as np

ROOM = 2.0**-28  # between places, below which they are numbered anew

Parents = tuple[int, ...]


def topological_order(parents: Sequence[Parents], ranks: Sequence[float]) -> list[int]:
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


def places(parents: Sequence[Parents], ranks: Sequence[float] | None = None) -> list[float]:
    """Each node's place in the `topological_order`."""
    return list(np.argsort(topological_order(parents, ranks or range(len(parents)))).tolist())


class CycleGuard:
    """Tells which new parents close no cycle. It keeps a causal order, and looks only between an edge's ends.

    The caller changes `parents` in place, and gives a node no new parent that `admits` has not just passed.

    >>> guard = CycleGuard([(), (0,), (1,)])
    >>> guard.admits(2, [0]), guard.admits(0, [2])
    (True, False)
    """

    def __init__(self, parents: Sequence[Parents], known: Sequence[float] | None = None) -> None:
        self._parents, self._place = parents, list(known or places(parents))

    def admits(self, node: int, parents: Iterable[int]) -> bool:
        """Whether the node is none of these, nor an ancestor of one. If so, they then come before it."""
        place, here, before = self._place, self._place[node], self._place[node] - 1
        late = list(seen := {parent for parent in parents if place[parent] >= here})
        for other in late:
            if other == node:
                return False
            for parent in self._parents[other]:
                if place[parent] < here:
                    before = max(before, place[parent])
                elif parent not in seen:
                    seen.add(parent)
                    late.append(parent)
        if (step := (here - before) / (len(late) + 1)) < ROOM and late:
            self._place = np.argsort(np.argsort(place)).tolist()
            return self.admits(node, late)
        for at, other in enumerate(sorted(late, key=place.__getitem__), 1):
            place[other] = before + at * step
        return True
