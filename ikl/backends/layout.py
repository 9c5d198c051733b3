"""Variables and environments as positions, in an order that does not depend on the user's."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.names import canonical

Family = tuple[int, tuple[int, ...]]  # a node and its sorted parents
Fit = Literal["pooled", "observational"]


class Layout:
    """Positions of the variables and environments, and which environment targets which variable."""

    def __init__(self, envs: Environments) -> None:
        self.variables = canonical(envs.variables)
        self.environments = canonical(envs.names)
        self.position = {name: i for i, name in enumerate(self.variables)}
        self.targets = np.zeros(
            (len(self.variables), len(self.environments)), bool
        )  # variable by environment
        for e, name in enumerate(self.environments):
            self.targets[[self.position[target] for target in envs.targets[name]], e] = True
        self.observational = ~self.targets.any(0)

    def families(self, graph: Graph) -> list[Family]:
        """A DAG's families, one per variable, in order."""
        at = self.position
        return [(i, tuple(sorted(at[p] for p in graph.parents[v]))) for i, v in enumerate(self.variables)]

    def graph(self, families: Sequence[Family]) -> Graph:
        """The DAG with these families."""
        names = self.variables
        return Graph.from_parents({names[i]: [names[p] for p in parents] for i, parents in families})

    def targeted(self, families: Sequence[Family]) -> np.ndarray:
        """Family by environment: whether the family's node is a target."""
        return self.targets[[node for node, _ in families]]

    def weights(self, fit: Fit) -> np.ndarray:
        """Variable by environment: the mixture that a node's shared mechanism is fitted to.

        A row sums to 1, or to 0 for a node that every environment targets.
        """
        if fit == "observational" and not self.observational.any():
            raise IKLError('fit="observational" needs an environment with no targets. Use fit="pooled".')
        used = ~self.targets if fit == "pooled" else np.broadcast_to(self.observational, self.targets.shape)
        return used / np.maximum(used.sum(1, keepdims=True), 1)
