"""Chosen covariances of linear-Gaussian models, without the dense matrix.

Cov(X, Z) = Σ weight · Cov(parent, Z) for any Z that comes before X. So one sweep down the graph finds them, and
holds only the nodes that a later one still needs. In a chain or a tree those are few.
"""

from collections.abc import Sequence
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import SuperLU, splu

from ikl.backends.gaussian.model import GaussianModel, Linear
from ikl.backends.gaussian.moments import pair_products
from ikl.backends.layout import Layout
from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.names import Name

HELD = 1 << 24  # covariances that a sweep holds at once: 128 MB
DENSE = 10_000  # nodes up to which a dense square root can replace the sweep: 800 MB
SWAMPED = 1e5  # a sweep loses too many digits where a node's terms have this many times its noise's variance
FLUSH = 1e-290  # added and taken away, it clears the subnormal numbers that slow a processor


class Plan(NamedTuple):
    """The nodes of one sweep in order, and where each is held. Only a node with children to come needs a row."""

    order: list[int]
    rows: np.ndarray
    columns: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.max() + 1, self.columns.max() + 1


class Propagation:
    """Models whose edges together form a DAG. Arrays are variable by model."""

    def __init__(self, layout: Layout, models: Sequence[GaussianModel], graph: Graph) -> None:
        names = layout.variables
        self._names, self._models = names, models
        self._parents = [np.array([layout.position[p] for p in graph.parents[v]], int) for v in names]
        listed = [[model.mechanisms[name] for model in models] for name in names]
        self._weights = [_weights(own, graph.parents[name]) for name, own in zip(names, listed)]
        self.noises = np.array([[mechanism.variance for mechanism in own] for own in listed])
        self.means = np.array([[mechanism.intercept for mechanism in own] for own in listed])
        self._factors: dict[int, SuperLU] = {}
        self._order = [layout.position[name] for name in _narrow_order(graph)]
        with np.errstate(over="ignore", invalid="ignore"):
            for node in self._order:
                self.means[node] += np.vecdot(self._weights[node], self.means[self._parents[node]].T)
            self.variances, self._sweeps = self._variances()

    def _variances(self) -> tuple[np.ndarray, bool]:
        """The variances, and whether a sweep can be trusted with them."""
        nodes = np.arange(len(self._names))
        if (variances := self._swept(nodes, nodes)) is not None:
            spreads = np.sqrt(np.abs(variances))
            terms = np.array(
                [np.vecdot(np.abs(w), spreads[p].T) for w, p in zip(self._weights, self._parents)]
            )
            if (terms**2 <= SWAMPED * self.noises).all():
                return variances, True
        return self._from_roots(nodes, nodes), False

    def covariances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Pair of variables by model."""
        found = self._swept(first, second) if self._sweeps else None
        return self._from_roots(first, second) if found is None else found

    def _swept(self, first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
        """None if the sweep would hold too much."""
        swapped = self._places[first] > self._places[second]
        early, late = np.where(swapped, second, first), np.where(swapped, first, second)
        plan = self._plan(early, late)
        if not (step := HELD // np.prod(plan.shape)):
            return None
        parts = (slice(start, start + step) for start in range(0, len(self._models), step))
        return np.hstack([self._sweep(plan, early, late, models) for models in parts])

    @cached_property
    def _places(self) -> np.ndarray:
        return np.argsort(self._order)

    def _plan(self, early: np.ndarray, late: np.ndarray) -> Plan:
        order = self._order[: self._places[late].max() + 1]
        last_child = self._places.tolist()
        for place, node in enumerate(order):
            for parent in self._parents[node].tolist():
                last_child[parent] = place
        last_use = np.array(last_child)
        np.maximum.at(last_use, early, self._places[late])
        return Plan(order, _slots(order, last_child), _slots(order, last_use.tolist()))

    def _sweep(self, plan: Plan, early: np.ndarray, late: np.ndarray, models: slice) -> np.ndarray:
        noises, by_node = self.noises[:, models], np.argsort(late, kind="stable")
        (height, width), count = plan.shape, noises.shape[1]
        held, found = np.zeros((height, count, width)), np.empty((count, len(late)))
        starts = np.searchsorted(late[by_node], np.arange(len(noises) + 1)).tolist()
        partners, column_of_row = plan.columns[early[by_node]], np.zeros(height, int)
        for node in plan.order:
            parents, weights = self._parents[node], self._weights[node][models]
            row, column = plan.rows[node], plan.columns[node]
            new = np.einsum("ep,pec->ec", weights, held.take(plan.rows[parents], 0))
            new += FLUSH
            new -= FLUSH
            new[:, column] = np.vecdot(weights, new.take(plan.columns[parents], 1)) + noises[node]
            held[..., column] = new.take(column_of_row, 1).T
            held[row], column_of_row[row] = new, column
            wanted = slice(starts[node], starts[node + 1])
            found[:, wanted] = new.take(partners[wanted], 1)
        return found.T[np.argsort(by_node)]

    def _from_roots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if (nodes := len(self._names)) > DENSE:
            raise IKLError(
                f"Exact scores of these models need dense covariances, for which the limit is {DENSE:,} nodes, "
                f"and they have {nodes:,}. Score a sample of them: envs.sample(n)."
            )
        used, pairs = np.unique([first, second], return_inverse=True)
        found, root = np.empty((len(first), len(self._models))), np.empty((len(used), nodes))
        for model in range(len(self._models)):
            for start in range(0, len(used), 256):
                root[start : start + 256] = self.roots(model, used[start : start + 256])
            found[:, model] = pair_products(root, *pairs.reshape(2, -1))
        return found

    def roots(self, model: int, variables: np.ndarray) -> np.ndarray:
        """Each variable as a sum of independent unit noises: rows of a square root of the covariance."""
        if model not in self._factors:
            forms = self._models[model].forms([self._names[node] for node in self._order])[0]
            self._factors[model] = splu(forms.T.tocsc(), "NATURAL", 0, options={"Equil": False})
        units = np.zeros((len(variables), len(self._names)))
        units[np.arange(len(variables)), self._places[variables]] = 1
        return self._factors[model].solve(units.T).T * np.sqrt(self.noises[self._order, model])


def propagations(layout: Layout, models: Sequence[GaussianModel]) -> list[Propagation]:
    """One for all models, or one for each if their edges together form a cycle."""
    families = dict.fromkeys(family for model in models for family in model.graph.parents.items())
    parents: dict[Name, set[Name]] = {name: set() for name in layout.variables}
    for node, above in families:
        parents[node].update(above)
    union = Graph.from_parents(
        {v: sorted(parents[v], key=layout.position.__getitem__) for v in parents}, cyclic=True
    )
    if not union.has_cycle:
        return [Propagation(layout, models, union)]
    return [part for model in models for part in propagations(layout, [model])]


def _weights(mechanisms: Sequence[Linear], parents: Sequence[Name]) -> np.ndarray:
    """Model by parent."""
    distinct = mechanisms[:1] if mechanisms.count(mechanisms[0]) == len(mechanisms) else mechanisms
    weights = np.array([[mechanism.weights.get(p, 0.0) for p in parents] for mechanism in distinct])
    return weights.repeat(len(mechanisms) // len(distinct), 0)


def _narrow_order(graph: Graph) -> list[Name]:
    """A causal order that keeps few nodes waiting for a child: short branches first, and parents just in time."""
    heights: dict[Name, tuple[int, int]] = {}
    for at, node in enumerate(reversed(graph.order)):
        heights[node] = max([heights[child][0] + 1 for child in graph.children[node]], default=0), at
    placed: dict[Name, None] = {}
    for start in graph.order:
        waiting = [(heights[start], start)]
        while waiting:
            path = [heappop(waiting)[1]]
            while path:
                if missing := [parent for parent in graph.parents[path[-1]] if parent not in placed]:
                    path += missing
                elif (node := path.pop()) not in placed:
                    placed[node] = None
                    for child in graph.children[node]:
                        heappush(waiting, (heights[child], child))
    return list(placed)


def _slots(order: Sequence[int], last: Sequence[int]) -> np.ndarray:
    """A slot for each node, which is free again after the place in `last`."""
    slots, free, used = [0] * len(last), list[int](), 0
    ending: dict[int, list[int]] = {}
    for place, node in enumerate(order):
        slots[node] = free.pop() if free else used
        used = max(used, slots[node] + 1)
        ending.setdefault(last[node], []).append(slots[node])
        free += ending.pop(place, ())
    return np.array(slots)
