"""Theorem 19's conditions for all environments at once, with one bit per environment.

They matter only for an edge that the CPDAG leaves undirected. Both of its ends have the same parents outside
their chain component, and those block every path from there. Inside, a node's parents form a clique, so the
last of them is a child of all the others. Hence the nodes with an unblocked path lie on a single chain, and
chains share their upper parts.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from ikl.graphs.pdag import Pdag

Step = tuple[int, frozenset[int]]  # a node, and those of its parents that are given
Witness = tuple[str, int, list[int | None]]  # condition, environment and path; None stands for a cut start
LONGEST = 50  # nodes of a path that are kept, or a long chain's table would grow with its square


class Witnesses:
    """Witnesses in a DAG, from its CPDAG and each node's `targets.signatures`."""

    def __init__(self, cpdag: Pdag, marks: Sequence[int]) -> None:
        self._marks = marks
        self._rank = rank = {cpdag.position[name]: r for r, name in enumerate(cpdag.source.order)}
        self._parents = [{a for a in lines if rank[a] < rank[b]} for b, lines in enumerate(cpdag.lines)]
        self._links: dict[Step, Step | None] = {}
        self._reached: dict[Step, int] = {}

    def find(self, i: int, j: int) -> Witness | None:
        """Why the edge i -> j passes, or None."""
        marks, parents = self._marks, self._parents
        if cut := marks[i] & ~marks[j]:
            return "i", lowest(cut), [i]
        if cut := marks[j] & ~marks[i]:
            return "ii", lowest(cut), [j]
        first = (i, frozenset(parents[i] & parents[j]))
        second = (j, first[1])
        for condition, step, spared in [("i", first, j), ("ii", second, i)]:
            if passing := self._reach(step) & ~marks[spared]:
                return condition, *self._path(step, passing)
        return None

    def _chain(self, step: Step | None) -> Iterator[Step]:
        while step:
            yield step
            if step not in self._links:
                node, given = step
                last = max(self._parents[node] - given, key=self._rank.__getitem__, default=None)
                self._links[step] = None if last is None else (last, given & self._parents[last])
            step = self._links[step]

    def _reach(self, start: Step) -> int:
        """The environments with an unblocked path to a node."""
        fresh, found = [], 0
        for step in self._chain(start):
            if step in self._reached:
                found = self._reached[step]
                break
            fresh.append(step)
        for step in reversed(fresh):
            self._reached[step] = found = found | self._marks[step[0]]
        return found

    def _path(self, start: Step, passing: int) -> tuple[int, list[int | None]]:
        path: list[int | None] = []
        for node, _ in islice(self._chain(start), LONGEST):
            path.append(node)
            if hit := self._marks[node] & passing:
                return lowest(hit), path[::-1]
        return lowest(passing), [None, *path[::-1]]


def lowest(bits: int) -> int:
    """The position of the lowest set bit."""
    return (bits & -bits).bit_length() - 1
