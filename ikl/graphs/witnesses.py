"""Theorem 19's conditions for all environments at once, with one bit per environment.

They matter only for an edge that the CPDAG leaves undirected. Both of its ends have the same parents outside
their chain component, and those block every path from there. Inside, a node's parents form a clique, so the
last of them is a child of all the others. Hence the nodes with an unblocked path lie on a single chain, and
chains share their upper parts.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ikl.graphs.pdag import Pdag

Step = tuple[int, frozenset[int]]  # a node, and those of its parents that are given
Witness = tuple[str, int, list[int | None]]  # condition, environment and path; None stands for a cut start
LONGEST = 50  # nodes of a path that are kept, or a long chain's table would grow with its square


class Link(NamedTuple):
    """A node, the environments with an unblocked path to it, and the next link up its chain."""

    node: int
    reached: int
    above: "Link | None"


class Witnesses:
    """Witnesses in a DAG, from its CPDAG and each node's `targets.signatures`."""

    def __init__(self, cpdag: Pdag, marks: Sequence[int]) -> None:
        self._marks = marks
        self._rank = rank = {cpdag.position[name]: r for r, name in enumerate(cpdag.source.order)}
        self._parents = [{a for a in lines if rank[a] < rank[b]} for b, lines in enumerate(cpdag.lines)]
        self._links: dict[Step, Link] = {}

    def find(self, i: int, j: int) -> Witness | None:
        """Why the edge i -> j passes, or None."""
        marks, parents = self._marks, self._parents
        if cut := marks[i] & ~marks[j]:
            return "i", lowest(cut), [i]
        if cut := marks[j] & ~marks[i]:
            return "ii", lowest(cut), [j]
        # Both conditions are blocked by the parents that i and j share, and j's chain runs into i's. So
        # where (i) fails, what reaches j comes from a child of i, which is (ii).
        given = frozenset(parents[i] & parents[j])
        for condition, end in [("i", i), ("ii", j)]:
            link = self._link(end, given)
            if passing := link.reached & ~marks[j]:
                return condition, *self._path(link, passing)
        return None

    def _link(self, node: int, given: frozenset[int]) -> Link:
        fresh = []
        while (link := self._links.get(step := (node, given))) is None:
            fresh.append(step)
            if len(given) == len(self._parents[node]):
                break
            node = max(self._parents[node] - given, key=self._rank.__getitem__)
            if not given <= self._parents[node]:
                given = given & self._parents[node]
        for step in reversed(fresh):
            mark, above = self._marks[step[0]], link.reached if link else 0
            link = self._links[step] = Link(step[0], above | mark if mark else above, link)
        assert link
        return link

    def _path(self, link: Link, passing: int) -> tuple[int, list[int | None]]:
        path: list[int | None] = []
        while len(path) < LONGEST:
            path.append(link.node)
            if hit := self._marks[link.node] & passing:
                return lowest(hit), path[::-1]
            link = link.above or link
        return lowest(passing), [None, *path[::-1]]


def lowest(bits: int) -> int:
    """The position of the lowest set bit."""
    return (bits & -bits).bit_length() - 1
