"""A penalised greedy search for the graph that stands in where the joint entropy cannot be estimated."""

from collections.abc import Sequence

import numpy as np

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family
from ikl.scoring.entries import Entries
from ikl.scoring.scorer import Scorer

POOL = 10  # the most associated variables, which a node may take as parents
MAX_ROUNDS = 100

Move = tuple[
    float, int, int, bool
]  # the change in cost, a node, a parent to toggle, whether to reverse the edge


def find_reference(scorer: Scorer, backend: SampleBackend, entries: Entries) -> list[Family]:
    """The best of the best candidate, and of searches from it and from the empty graph."""
    costs = scorer.losses(entries.families, "pooled") + backend.penalties(entries.families)
    # Sorted, so that a tie does not depend on the candidates' order.
    totals = costs[entries.members].sum(1)
    start = min(entries.of(int(at)) for at in np.flatnonzero(totals == totals.min()))
    empty: list[Family] = [(node, ()) for node, _ in start]
    backend.expect(pools(scorer, backend, start))
    found = [
        start,
        *(scorer.kept(("search", *g), lambda g=g: _climb(scorer, backend, g)) for g in (start, empty)),
    ]  # type: ignore[misc]
    return min(
        found, key=lambda families: (scorer.losses(families, "pooled") + backend.penalties(families)).sum()
    )


def pools(scorer: Scorer, backend: SampleBackend, start: Sequence[Family]) -> list[list[int]]:
    """For each node, the parents worth trying. The relation is symmetric, so that edges can be reversed."""
    strength = scorer.kept("associations", backend.associations).astype(float)
    np.fill_diagonal(strength, -np.inf)
    near = np.zeros(strength.shape, bool)
    np.put_along_axis(near, np.argsort(-strength, 1, kind="stable")[:, :POOL], True, 1)
    for node, parents in start:
        near[node, list(parents)] = True
    near |= near.T
    np.fill_diagonal(near, False)
    return [np.flatnonzero(row).tolist() for row in near]


def _climb(scorer: Scorer, backend: SampleBackend, start: Sequence[Family]) -> list[Family]:
    """Add, remove and reverse edges. Each round prices one batch and makes every move that does not clash."""
    near, parents = pools(scorer, backend, start), [set(above) for _, above in start]
    steps: list[dict[int, float]] = [{} for _ in start]
    changed = set(range(len(start)))
    for _ in range(MAX_ROUNDS):
        nodes = sorted(changed)
        families = [
            (i, tuple(sorted(p))) for i in nodes for p in (parents[i], *(parents[i] ^ {j} for j in near[i]))
        ]
        costs = iter((scorer.sketch(families) + backend.penalties(families)).tolist())
        for node in nodes:
            now = next(costs)
            steps[node] = {other: next(costs) - now for other in near[node]}
        if not (changed := _advance(parents, steps)):
            break
    return [(node, tuple(sorted(above))) for node, above in enumerate(parents)]


def _advance(parents: list[set[int]], steps: list[dict[int, float]]) -> set[int]:
    """Make the improving moves, best first, and return the nodes whose parents changed."""
    moves: list[Move] = [
        (step, i, j, False) for i, row in enumerate(steps) for j, step in row.items() if step < 0
    ]
    moves += [(steps[i][j] + steps[j][i], i, j, True) for i, above in enumerate(parents) for j in above]
    changed: set[int] = set()
    for step, node, other, reverse in sorted(move for move in moves if move[0] < -1e-12):
        if node in changed or other in changed or not step < 0:
            continue
        child, parent = (other, node) if reverse else (node, other)
        adding = reverse or other not in parents[node]
        was_parent = other in parents[node]
        parents[node].discard(other)
        if adding and _is_ancestor(parents, child, parent):
            parents[node] |= {other} if was_parent else set()
            continue
        if adding:
            parents[child].add(parent)
        changed |= {node, child}
    return changed


def _is_ancestor(parents: list[set[int]], ancestor: int, node: int) -> bool:
    seen, frontier = {node}, [node]
    while frontier and ancestor not in seen:
        new = parents[frontier.pop()] - seen
        seen |= new
        frontier += new
    return ancestor in seen
