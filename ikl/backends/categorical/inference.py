"""Marginals of a Bayesian network whose tables vary between environments."""

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np

from ikl.backends.categorical import elimination
from ikl.backends.categorical.elimination import ONE, Factor, contract
from ikl.backends.layout import Family
from ikl.graphs.masks import MaskedDag, as_mask, elements

NARROW = 1 << 16  # cells in a remembered step; a family that needs more gets an elimination order of its own


class BayesNet(MaskedDag):
    """Some environments on one DAG. Each node's factor runs over its parents, itself and the environments.

    A marginal is one contraction away from a marginal higher up the graph: drop a variable that is no
    ancestor of the others, and add its parents. Families meet on the way up, so every step is remembered.
    """

    def __init__(self, factors: Sequence[Factor], environments: Sequence[int]) -> None:
        super().__init__([scope[:-1] for scope, _ in factors])
        self.factors, self.environments = factors, environments
        # A variable with one state counts as two, so that the budget also bounds the number of axes.
        self.sizes = [max(table.shape[-2], 2) for _, table in factors]
        self._rank = dict(zip(self.order, range(len(factors))))
        self._narrow = NARROW // min(len(environments), 8)
        self._roots = as_mask(v for v, above in enumerate(self.parents) if not above)
        self.forget()

    def forget(self) -> None:
        """Drop the remembered marginals."""
        self._known: dict[int, Factor] = {0: ONE} | {1 << v: self.factors[v] for v in elements(self._roots)}
        self._wider: dict[int, Factor] = {}  # for some nodes' parents, a known marginal that holds them
        self.cells = 0

    def joint(self, family: Family) -> np.ndarray:
        """A family's marginal: parents' configuration by state by environment."""
        node, parents = family
        above, table = as_mask(parents), self.factors[node][1]
        size = table.shape[-2]
        if above == self.parents[node]:
            given = self.marginal(above)[1]
            return given.reshape(-1, 1, given.shape[-1]) * table.reshape(-1, size, table.shape[-1])
        joint = self.marginal(above | 1 << node)[1]
        before, count = math.prod(joint.shape[: bisect(parents, node)]), joint.shape[-1]
        return joint.reshape(before, size, -1, count).swapaxes(1, 2).reshape(-1, size, count)

    def marginal(self, variables: int) -> Factor:
        """The distribution of a set of variables in each environment."""
        known, steps, pending = self._known, [], [variables]
        if variables in known:
            return known[variables]
        while pending:
            if (wanted := pending.pop()) in known:
                continue
            scope = elements(wanted)
            if wanted in self._wider:
                self._remember(wanted, contract(self._wider[wanted], ONE, scope))
            elif math.prod(map(self.sizes.__getitem__, scope)) > self._narrow:
                return self._remember(variables, self._eliminate(elements(variables)))
            else:
                first, second, node = self._step(wanted, scope)
                steps.append((wanted, scope, first, second, node))
                pending += (first, second)
        for wanted, scope, first, second, node in reversed(steps):
            other = known[second] if second else self._extending(node, first)
            self._remember(wanted, contract(known[first], other, scope))
        return known[variables]

    def _extending(self, node: int, given: int) -> Factor:
        """A node's table, with the parents that a known marginal lacks summed out. `_step` leaves out only roots."""
        factor, parents = self.factors[node], self.parents[node]
        if parents & ~given:
            for root in elements(parents & ~given):
                factor = contract(factor, self.factors[root], [v for v in factor[0] if v != root])
        elif self._known[given][1].size < self._wider.setdefault(parents, self._known[given])[1].size:
            self._wider[parents] = self._known[given]
        return factor

    def _remember(self, variables: int, factor: Factor) -> Factor:
        self._known[variables] = factor
        self.cells += factor[1].size
        return factor

    def _step(self, wanted: int, scope: list[int]) -> tuple[int, int, int]:
        """Two independent parts of `wanted`; or else a set, 0, and the node whose table extends it."""
        if len(scope) == 1:
            return self.parents[scope[0]], 0, scope[0]
        ancestors = self.ancestors
        related, before, above = ancestors[scope[0]], 0, 0
        while related != before and wanted & ~related:
            before = related
            for v in scope:
                if ancestors[v] & related:
                    related |= ancestors[v]
        if wanted & ~related:
            return wanted & related, wanted & ~related, -1
        for v in scope:
            above |= ancestors[v] ^ 1 << v
        lowest = elements(wanted & ~above)
        node = lowest[0] if len(lowest) == 1 else min([self._growth(v, wanted) for v in lowest])[-1]
        given = wanted ^ 1 << node | self.parents[node]
        if (unrelated := self._roots & given & ~wanted) and given not in self._known:
            for v in elements(given):
                unrelated &= ~(ancestors[v] ^ 1 << v)
            given ^= unrelated  # roots that matter through this node alone
        return given, 0, node

    def _growth(self, node: int, wanted: int) -> tuple[float, int, int]:
        """By what factor a step at this node grows the table. Ties go to the last node."""
        added = math.prod([self.sizes[p] for p in self.factors[node][0] if not wanted >> p & 1])
        return added / self.sizes[node], -self._rank[node], node

    def _eliminate(self, scope: list[int]) -> Factor:
        elimination.afford(cells := math.prod([self.sizes[v] for v in scope]))
        needed = 0
        for v in scope:
            needed |= self.ancestors[v]
        factors = [self.factors[v] for v in elements(needed)]
        variables, largest = elimination.order([as_mask(s) for s, _ in factors], as_mask(scope), self.sizes)
        count = max(table.shape[-1] for _, table in factors)
        elimination.afford(cells * count)
        step = max(elimination.BUDGET // 4 // max(largest, cells), 1)
        parts = [
            elimination.eliminate([(s, _select(t, slice(i, i + step))) for s, t in factors], variables, scope)
            for i in range(0, count, step)
        ]
        return scope, np.concatenate(parts, -1)


def _select(table: np.ndarray, environments: slice) -> np.ndarray:
    return table if table.shape[-1] == 1 else table[..., environments]
