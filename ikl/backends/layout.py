"""Variables and environments as positions, in an order that does not depend on the user's."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Literal

import numpy as np

from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.held_out import Training
from ikl.core.names import Name, canonical, grouped
from ikl.core.targets import Indirect, unknown

Family = tuple[int, tuple[int, ...]]  # a node and its sorted parents
Fit = Literal["pooled", "observational"]
Pool = (
    Fit | np.ndarray
)  # the environments that mechanisms are fitted to: a rule, or a family-by-environment mask


class Layout:
    """Variables and environments by position. `targets`, `activity` and `observed` are variable by environment."""

    def __init__(self, envs: Environments) -> None:
        self.variables = canonical(envs.variables)
        self.environments = canonical(envs.names)
        self.position = {name: i for i, name in enumerate(self.variables)}
        self.partial = envs.partial
        self.targets = np.zeros((len(self.variables), len(self.environments)), bool)
        self.activity = np.zeros(self.targets.shape, bool)
        self.observed = np.full(self.targets.shape, not self.partial)
        for e, name in enumerate(self.environments):
            for target in envs.targets[name]:
                if not isinstance(target, Indirect):
                    self.targets[self.position[target], e] = True
                elif target.node is not None:
                    self.activity[self.position[target.node], e] = True
            if self.partial:
                self.observed[[self.position[seen] for seen in envs.observed(name)], e] = True
        self.observational = np.array([not envs.targets[name] for name in self.environments])
        self.unknown = np.array([unknown() in envs.targets[name] for name in self.environments])
        self.training = np.array([isinstance(name, Training) for name in self.environments])
        self._weights: dict[Fit, np.ndarray] = {}

    def family(self, node: Name, parents: Sequence[Name]) -> Family:
        """A node and its parents, as positions."""
        return self.position[node], tuple(sorted(map(self.position.__getitem__, parents)))

    def families(self, graph: Graph) -> list[Family]:
        """A DAG's families, in the order of the variables that it has."""
        return [self.family(v, graph.parents[v]) for v in self.variables if v in graph.parents]

    def graph(self, families: Sequence[Family]) -> Graph:
        """The DAG with these families."""
        names = self.variables
        return Graph.from_parents({names[i]: [names[p] for p in parents] for i, parents in families})

    def targeted(self, families: Sequence[Family]) -> np.ndarray:
        """Family by environment: whether the family's node is a target."""
        return self.targets.take(nodes_of(families), 0)

    def observes(self, families: Sequence[Family]) -> np.ndarray:
        """Family by environment: whether the node is observed with all its parents."""
        seen = np.ones((len(families), len(self.environments)), bool)
        for row, (node, parents) in zip(seen, families if self.partial else ()):
            row[:] = self.observed[[node, *parents]].all(0)
        return seen

    def panels(self) -> list[list[int]]:
        """The environments that observe the same variables."""
        return list(grouped(range(len(self.environments)), lambda e: self.observed[:, e].tobytes()).values())

    @property
    def control_fit(self) -> Fit:
        """The fit that a change is measured from: the observational one, if there is one."""
        return "observational" if self.observational.any() else "pooled"

    def weights(self, fit: Fit) -> np.ndarray:
        """Variable by environment: the mixture that a node's shared mechanism is fitted to.

        A row sums to 1, or to 0 for a node that every environment targets.
        """
        if fit == "observational" and not self.observational.any():
            raise IKLError('fit="observational" needs an environment with no targets. Use fit="pooled".')
        if fit not in self._weights:
            used = ~self.targets if fit == "pooled" else self.observational | np.zeros_like(self.targets)
            self._weights[fit] = _equal(used)
        return self._weights[fit]

    def pool(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        """The same weights, family by environment, for a rule or a mask."""
        return self.weights(fit).take(nodes_of(families), 0) if isinstance(fit, str) else _equal(fit)


def nodes_of(families: Sequence[Family]) -> np.ndarray:
    """Each family's node."""
    return np.fromiter(map(itemgetter(0), families), int, len(families))


def _equal(used: np.ndarray) -> np.ndarray:
    return used / np.maximum(used.sum(1, keepdims=True), 1)


def rule(fit: Pool) -> Fit | None:
    """The rule's name, or None for a mask."""
    return fit if isinstance(fit, str) else None


def rows_of(fit: Pool, chosen: Sequence[int] | np.ndarray | slice) -> Pool:
    """The pool of some of the families."""
    return fit if isinstance(fit, str) else fit[chosen]
