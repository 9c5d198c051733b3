"""Categorical models as arrays on common axes, and environments stacked into networks."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import compress, count
from math import prod
from operator import is_not

import numpy as np

from ikl.backends.categorical.elimination import Factor, afford
from ikl.backends.categorical.inference import BayesNet
from ikl.backends.categorical.model import CategoricalModel, States, Table, state_positions
from ikl.backends.categorical.tables import reindexed
from ikl.backends.layout import Layout
from ikl.core.graph import Graph
from ikl.core.names import Name, canonical

STACK = 32  # environments in one network; with more, most of the work would be on copies


class StateSpace:
    """The variables in the layout's order, each with the states of all environments in canonical order."""

    def __init__(self, layout: Layout, models: Sequence[CategoricalModel]) -> None:
        self.layout = layout
        self.listed = dict(models[0].states)  # the states in the user's order
        for model in models[1:]:
            if model.states != models[0].states:
                for node, states in model.states.items():
                    at = state_positions(states, self.listed[node], node)
                    self.listed[node] += tuple(state for state, i in zip(states, at) if i < 0)
        ordered = cache(canonical)
        self.states = [ordered(self.listed[node]) for node in layout.variables]
        self._cached: dict[tuple[States, States], np.ndarray] = {}

    def factor(self, node: int, table: Table) -> Factor:
        """A table over its sorted parents and the node. A state that it lacks has probability 0."""
        scope = [*map(self.layout.position.__getitem__, table.parents), node]
        values = reindexed(
            table.probabilities, map(self._positions, scope, (*table.parents.values(), table.states))
        )
        if (ordered := [*sorted(scope[:-1]), node]) != scope:
            values = np.ascontiguousarray(values.transpose([*map(scope.index, ordered)]))
        return ordered, values[..., None]

    def _positions(self, v: int, states: States) -> np.ndarray | None:
        if states == self.states[v]:
            return None
        if (pair := (self.states[v], states)) not in self._cached:
            self._cached[pair] = state_positions(*pair, self.layout.variables[v])
        return self._cached[pair]


def networks(axes: StateSpace, tables: Sequence[Sequence[Table]]) -> list[BayesNet]:
    """Stack the environments, given as one table per variable, into as few networks as their graphs allow."""
    stacks: list[_Stack] = []
    for env, own in enumerate(tables):
        if not any(len(stack.changes) < STACK and stack.add(env, own) for stack in stacks):
            stacks.append(_Stack(axes, env, own))
    return [stack.network() for stack in stacks]


class _Stack:
    """Environments in which a node's parent sets are nested, so that the widest ones form a DAG for all."""

    def __init__(self, axes: StateSpace, env: int, tables: Sequence[Table]) -> None:
        self.axes, self.base = axes, tables
        self.parents: dict[Name, Mapping[Name, States]] = {
            name: table.parents for name, table in zip(axes.layout.variables, tables)
        }
        self.changes: dict[int, dict[int, Table]] = {env: {}}

    def add(self, env: int, tables: Sequence[Table]) -> bool:
        others = compress(count(), map(is_not, tables, self.base))
        changed = {v: tables[v] for v in others if tables[v] != self.base[v]}
        wider = {}
        for v, table in changed.items():
            name = self.axes.layout.variables[v]
            if table.parents.keys() > self.parents[name].keys():
                wider[name] = table.parents
            elif not table.parents.keys() <= self.parents[name].keys():
                return False
        if wider and Graph.from_parents(self.parents | wider, cyclic=True).has_cycle:
            return False
        self.parents |= wider
        self.changes[env] = changed
        return True

    def network(self) -> BayesNet:
        factors = [self.axes.factor(v, table) for v, table in enumerate(self.base)]
        for v in set().union(*self.changes.values()):
            factors[v] = self._stacked(v, factors[v])
        return BayesNet(factors, list(self.changes))

    def _stacked(self, node: int, base: Factor) -> Factor:
        layout = self.axes.layout
        scope = [*sorted(layout.position[p] for p in self.parents[layout.variables[node]]), node]
        shape = [len(self.axes.states[v]) for v in scope]
        afford(prod(shape) * len(self.changes))
        stacked = np.empty((*shape, len(self.changes)))
        changed = {at: tables[node] for at, tables in enumerate(self.changes.values()) if node in tables}
        parts = [
            (slice(None), base),
            *((slice(at, at + 1), self.axes.factor(node, t)) for at, t in changed.items()),
        ]
        for columns, (own, values) in parts:
            stacked[..., columns] = values.reshape([*(n if v in own else 1 for v, n in zip(scope, shape)), 1])
        return scope, stacked
