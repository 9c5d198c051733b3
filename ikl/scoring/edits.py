"""The edits that lead from one DAG to another, one edge at a time and through DAGs only."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ikl.backends.layout import Family
from ikl.core.graph import reachable
from ikl.graphs.acyclic import Parents
from ikl.graphs.order_search import Costs, toggled

Pair = tuple[int, int]


class Edit(NamedTuple):
    """One edge added, removed or reversed, with the families that this changes. A reversal names the new edge."""

    kind: str
    edge: Pair
    before: list[Family]
    after: list[Family]
    saving: float


def edges_of(families: Sequence[Family]) -> set[Pair]:
    """A graph's (cause, effect) pairs."""
    return {(parent, node) for node, parents in families for parent in parents}


def families_of(edges: Collection[Pair], nodes: int) -> list[Family]:
    """The graph with these (cause, effect) pairs."""
    parents: list[list[int]] = [[] for _ in range(nodes)]
    for cause, effect in sorted(edges):
        parents[effect].append(cause)
    return list(enumerate(map(tuple, parents)))


def edited(start: Sequence[Family], edits: Sequence[Edit]) -> list[Family]:
    """The graph after these edits."""
    return list((dict(start) | {node: above for edit in edits for node, above in edit.after}).items())


def distance(first: Sequence[Family], second: Sequence[Family]) -> int:
    """How many edits lead from one DAG to the other."""
    return len(set(map(frozenset, edges_of(first) ^ edges_of(second))))


def edit_path(
    costs: Costs, start: Sequence[Family], end: Sequence[Family], first: Collection[frozenset[int]] = ()
) -> Iterator[Edit]:
    """At each step, the edit that saves most and closes no cycle. Those of the pairs in `first` go ahead.

    There always is one: removals close no cycle, and two DAGs on one skeleton differ in an edge that can be reversed.
    """
    old, new, parents = edges_of(start), edges_of(end), [above for _, above in start]
    kinds = {(a, b): "reverse" if (b, a) in old else "add" for a, b in sorted(new - old)}
    kinds |= {(a, b): "remove" for a, b in sorted(old - new) if (b, a) not in new}
    waiting, urgent = _priced(costs, parents, kinds), {edge for edge in kinds if frozenset(edge) in first}
    while waiting:
        # An addition could only block an edit that must go ahead.
        hurry = not urgent.isdisjoint(waiting)
        ranked = sorted(
            waiting.values(), key=lambda e: (e.edge not in urgent, hurry and e.kind == "add", -e.saving)
        )
        yield (edit := next(edit for edit in ranked if _acyclic(parents, edit)))
        del waiting[edit.edge]
        for node, above in edit.after:
            parents[node] = above
        changed = dict(edit.after)
        stale = {e.edge: e.kind for e in waiting.values() if any(node in changed for node, _ in e.after)}
        waiting |= _priced(costs, parents, stale)


def _priced(costs: Costs, parents: Sequence[Parents], kinds: dict[Pair, str]) -> dict[Pair, Edit]:
    sides = []
    for (a, b), kind in kinds.items():
        ends = [(b, a), (a, b)] if kind == "reverse" else [(b, a)]
        sides.append(([(i, parents[i]) for i, _ in ends], [(i, toggled(parents[i], j)) for i, j in ends]))
    families = list({family: None for pair in sides for side in pair for family in side})
    cost = dict(zip(families, costs(families).tolist())) if families else {}
    return {
        edge: Edit(kind, edge, before, after, sum(cost[a] - cost[b] for a, b in zip(before, after)))
        for (edge, kind), (before, after) in zip(kinds.items(), sides)
    }


def _acyclic(parents: Sequence[Parents], edit: Edit) -> bool:
    cause, effect = edit.edge
    return edit.kind == "remove" or effect not in reachable(parents, set(parents[cause]) - {effect})
