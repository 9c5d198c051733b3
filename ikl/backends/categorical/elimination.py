"""Products of probability tables, and variable elimination within a memory budget.

A set of variables is a bit mask. A factor is its variables, in order, and an array with one axis for each and
a last one for the environments, of size 1 where they all agree.
"""

import heapq
import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ikl.backends.base import TooLarge
from ikl.graphs.masks import elements

BUDGET = 1 << 24  # cells in one table: 128 MB
WIDE = 1 << 9  # cells past which einsum is slow, unless it has the environments for a long inner loop
Factor = tuple[Sequence[int], np.ndarray]
ONE: Factor = ((), np.ones(1))


def afford(cells: int) -> None:
    """Refuse a table that would pass the budget."""
    if cells > BUDGET:
        raise TooLarge(f"exact inference needs a table past its memory budget of {BUDGET * 8 >> 20} MB")


def contract(a: Factor, b: Factor, keep: Sequence[int]) -> Factor:
    """The product of two factors, summed over the variables that are not kept."""
    (first, x), (second, y) = a, b
    if (
        x.shape[-1] == y.shape[-1] == 1
        and x.size > WIDE
        and (product := _as_matrices(a, b, keep)) is not None
    ):
        return keep, product
    label = [*{*first, *second}].index
    operands: Any = x, [*map(label, first), ...], y, [*map(label, second), ...]
    return keep, np.einsum(*operands, [*map(label, keep), ...])


def _as_matrices(a: Factor, b: Factor, keep: Sequence[int]) -> np.ndarray | None:
    """`contract` in one environment by a matrix product. None if a variable of one factor alone is summed."""
    left, right = [v for v in a[0] if v not in b[0]], [v for v in b[0] if v not in a[0]]
    batch, summed = [v for v in keep if v not in left + right], [v for v in a[0] if v not in keep]
    if len(made := batch + right + left) > len(keep):
        return None
    sizes = dict(zip(a[0], a[1].shape)) | dict(zip(b[0], b[1].shape))

    def grouped(factor: Factor, *groups: list[int]) -> np.ndarray:
        table = factor[1].transpose([*map(factor[0].index, chain(*groups)), -1])
        return table.reshape([math.prod([sizes[v] for v in group]) for group in groups])

    product = grouped(b, batch, right, summed) @ grouped(a, batch, summed, left)
    return product.reshape([*map(sizes.__getitem__, made), 1]).transpose([*map(made.index, keep), -1])


def order(scopes: Sequence[int], keep: int, sizes: Sequence[int]) -> tuple[list[int], int]:
    """An order to eliminate all variables but `keep` in, least fill-in first, and its largest table."""
    near: dict[int, int] = {}
    for scope in (*scopes, keep):
        for v in elements(scope):
            near[v] = near.get(v, 0) | scope

    def cost(v: int) -> tuple[int, int, int]:
        clique = elements(near[v])
        missing = sum([(near[v] & ~near[u]).bit_count() for u in clique])
        return missing, math.prod([sizes[u] for u in clique]), v

    costs = {v: cost(v) for v in near if not keep >> v & 1}
    heap, chosen, largest = sorted(costs.values()), [], 1
    while costs:
        _, cells, v = best = heapq.heappop(heap)
        if costs.get(v) != best:
            continue
        afford(largest := max(largest, cells))
        del costs[v]
        chosen.append(v)
        neighbours = elements(near[v] ^ 1 << v)
        for u in neighbours:
            near[u] = (near[u] | near[v]) ^ 1 << v
        for u in costs.keys() & neighbours:
            costs[u] = cost(u)
            heapq.heappush(heap, costs[u])
    return chosen, largest


def eliminate(factors: Sequence[Factor], variables: Sequence[int], keep: Sequence[int]) -> np.ndarray:
    """The product of the factors as a table over `keep`, summing out `variables` in the order given."""
    turn = dict.fromkeys(keep, len(variables)) | {v: i for i, v in enumerate(variables)}
    buckets: list[list[Factor]] = [[] for _ in range(len(variables) + 1)]
    for factor in factors:
        buckets[min(map(turn.__getitem__, factor[0]))].append(factor)
    for v, bucket in zip(variables, buckets):
        rest = sorted({u for scope, _ in bucket for u in scope} - {v})
        product = _product(bucket, rest)
        buckets[min(map(turn.__getitem__, rest), default=-1)].append(product)
        bucket.clear()
    return _product(buckets[-1], keep)[1]


def _product(factors: list[Factor], keep: Sequence[int]) -> Factor:
    *small, largest = sorted(factors, key=lambda factor: factor[1].size)
    product = small[0] if small else ONE
    for factor in small[1:]:
        product = contract(product, factor, sorted({*product[0], *factor[0]}))
    return contract(product, largest, keep)
