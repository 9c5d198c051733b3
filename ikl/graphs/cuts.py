"""Few sets of nodes such that each given edge has exactly one end in some set."""

from collections import Counter
from collections.abc import Iterable
from heapq import heappop, heappush

import numpy as np

from ikl.graphs.chordal import cardinality_order
from ikl.graphs.pdag import Pair, connected

Near = dict[int, set[int]]


def cutting_sets(edges: Iterable[Pair], size: int, barred: set[int]) -> list[list[int]]:
    """Sets of at most `size` nodes, none `barred`: the fewest for size 1, else the best of three heuristics.

    No edge may have both ends barred.
    """
    near: Near = {}
    for a, b in sorted(edges):
        near.setdefault(a, set()).add(b)
        near.setdefault(b, set()).add(a)
    cover = _cover(near, barred)
    if size == 1 or not cover:
        return [[node] for node in sorted(cover)]
    plans = [_packed(near, cover, size), _coded(near, size, barred), _greedy(near, size, barred)]
    return sorted(map(sorted, min(plans, key=lambda plan: (len(plan), sum(map(len, plan))))))


def _cover(edges: Near, barred: set[int]) -> set[int]:
    """A minimum vertex cover.

    A node whose neighbours form a clique can be left out. That rule alone solves forests and chordal graphs.
    """
    cover = {other for node in barred & edges.keys() for other in edges[node]}
    near = {node: others - cover for node, others in edges.items() if node not in cover}
    waiting = dict.fromkeys(sorted(near))
    while waiting:
        node, _ = waiting.popitem()
        if node in near and all(len(near[node] - near[other]) == 1 for other in near[node]):
            for taken in sorted(near[node]):
                cover.add(taken)
                for other in sorted(near.pop(taken)):
                    near[other].remove(taken)
                    waiting[other] = None
    rest = sorted((a, b) for a, others in near.items() for b in others if a < b)
    return cover | _solved_cover(rest) if rest else cover


def _solved_cover(edges: list[Pair]) -> set[int]:
    from scipy.optimize import LinearConstraint, milp
    from scipy.sparse import coo_matrix

    nodes, ends = np.unique(np.ravel(edges), return_inverse=True)
    incidence = coo_matrix((np.ones(len(ends)), (np.arange(len(ends)) // 2, ends)))
    ones, touched = np.ones(len(nodes)), LinearConstraint(incidence, lb=1)
    chosen = milp(ones, constraints=touched, integrality=ones, bounds=(0, 1), options={"mip_rel_gap": 0}).x
    return set(nodes[chosen > 0.5].tolist())


def _colours(nodes: Iterable[int], near: Near, barred: set[int]) -> dict[int, int]:
    """Colours that differ along each edge, with 0 for the barred nodes."""
    order = cardinality_order(nodes, near)
    colours = dict.fromkeys(barred & order.keys(), 0)
    for node in order:
        taken = {colours.get(other) for other in near[node]}
        colours.setdefault(node, next(c for c in range(len(taken) + 1) if c not in taken))
    return colours


def _packed(near: Near, cover: set[int], size: int) -> list[list[int]]:
    """The cover in sets that hold no two neighbours. On a forest this is at most one above the fewest."""
    colours, full = _colours(cover, near, set()), []
    filling: list[list[int]] = []
    for node in sorted(colours, key=colours.__getitem__):
        group = next((group for group in filling if near[node].isdisjoint(group)), [])
        if not group:
            filling.append(group)
        group.append(node)
        if len(group) == size:
            filling.remove(group)
            full.append(group)
    return full + filling


def _coded(near: Near, size: int, barred: set[int]) -> list[list[int]]:
    """A set per binary digit of the colours, which suits large sets."""
    digits: dict[int, list[int]] = {}
    for part in connected(near, near):
        colours = _colours(part, near, barred)
        counts, pinned = Counter(colours.values()), not barred.isdisjoint(part)
        ranked = sorted(counts, key=lambda c: (not (pinned and c == 0), -counts[c], c))
        codes = dict(zip(ranked, sorted(range(1 << (len(ranked) - 1).bit_length()), key=int.bit_count)))
        for node in sorted(part):
            for digit in range(codes[colours[node]].bit_length()):
                if codes[colours[node]] >> digit & 1:
                    digits.setdefault(digit, []).append(node)
    return [nodes[at : at + size] for nodes in digits.values() for at in range(0, len(nodes), size)]


def _greedy(edges: Near, size: int, barred: set[int]) -> list[list[int]]:
    """Fill each set with the nodes that have the most uncut edges, where they cut more than they spoil."""
    near = {node: set(others) for node, others in edges.items()}
    heap = sorted((-len(others), node) for node, others in near.items() if node not in barred)
    plan = []
    while heap:
        group: set[int] = set()
        tried = []
        while heap and len(group) < size:
            degree, node = heappop(heap)
            if -degree > len(near[node]) > 0:
                heappush(heap, (-len(near[node]), node))
            elif near[node]:
                tried.append(node)
                if len(near[node]) > 2 * len(near[node] & group):
                    group.add(node)
        for node in group:
            for other in near[node] - group:
                near[other].remove(node)
            near[node] &= group
        for node in tried:
            heappush(heap, (-len(near[node]), node))
        plan += [sorted(group)] if group else []
    return plan
