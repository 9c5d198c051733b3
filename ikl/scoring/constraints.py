"""Required and forbidden edges, and the DAGs near a given one that meet them."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

from scipy.optimize import LinearConstraint, milp

from ikl.backends.layout import Family
from ikl.core.errors import IKLError
from ikl.core.graph import reachable
from ikl.core.text import count
from ikl.graphs.pdag import Pdag
from ikl.scoring.edits import Pair, edges_of, families_of


def allowed(dag: Sequence[Family], required: Collection[Pair], forbidden: Collection[Pair]) -> list[Family]:
    """The required edges, and those of the DAG that are not forbidden and close no cycle with them."""
    given, parents = edges_of(dag), [set(above) for _, above in families_of(required, len(dag))]
    acyclic = given.issuperset(required)
    for a, b in sorted(given.difference(forbidden)):
        if acyclic or b not in reachable(parents, [a]):
            parents[b].add(a)
    return [(node, tuple(sorted(above))) for node, above in enumerate(parents)]


def directed(pdag: Pdag, required: Collection[Pair], forbidden: Collection[Pair]) -> Pdag:
    """A class of DAGs on all variables, narrowed by each constraint that some remaining member meets."""
    barred = set(forbidden)
    for edge in [*sorted(required), *((b, a) for a, b in sorted(barred) if (b, a) not in barred)]:
        pdag.direct([edge])
    return pdag


def nearest_allowed(
    dag: Sequence[Family], required: set[Pair], forbidden: set[Pair], wanted: set[Pair], limit: int
) -> list[Family]:
    """The DAG that meets the constraints in the fewest edits, which must be within `limit`.

    The fewest edges that break all cycles are a hitting set, to which cycles are added as they turn up.
    Of equally small sets, it takes one that spares the `wanted` edges.
    """
    given, turned = edges_of(dag), {(b, a) for a, b in required}
    free = sorted(given - required - forbidden - turned)
    forced = len(required - given) + len((given & forbidden) - turned)
    prices = [1 + (edge in wanted) / (len(free) + 1) for edge in free]
    cycles: list[list[bool]] = []
    cut: set[Pair] = set()
    while forced + len(cut) <= limit:
        found = families_of(required.union(free) - cut, len(dag))
        if not (new := list(_cycles(found, required - given))):
            return found
        cycles += [[edge in cycle for edge in free] for cycle in new]
        chosen = milp(prices, integrality=1, bounds=(0, 1), constraints=LinearConstraint(cycles, lb=1)).x
        cut = {edge for edge, share in zip(free, chosen) if share > 0.5}
    least = count(forced + len(cut), "edit")
    raise IKLError(f"The required and forbidden edges take {least} or more, but max_edits is {limit}.")


def _cycles(graph: Sequence[Family], through: set[Pair]) -> Iterator[set[Pair]]:
    """For each of these edges that lies on a cycle, the other edges of a shortest one."""
    for cause, effect in sorted(through):
        paths, queue = {cause: [cause]}, [cause]
        for node in queue:
            new = [parent for parent in graph[node][1] if parent not in paths]
            paths |= {parent: [parent, *paths[node]] for parent in new}
            queue += new
        if effect in paths:
            yield set(pairwise(paths[effect]))
