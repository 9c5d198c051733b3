"""Linear-Gaussian models."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ikl.core.environments import generator
from ikl.core.errors import IKLError
from ikl.core.model import Intervention, ParametricModel, check_size, node_frame
from ikl.core.names import Name, Names, canonical
from ikl.core.progress import working
from ikl.core.result import Section

if TYPE_CHECKING:
    from pgmpy.models import LinearGaussianBayesianNetwork

LOG_2PI = math.log(2 * math.pi)


def _number(value: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise IKLError(f"{what} must be a finite number, not {value!r}.")


@dataclass(frozen=True)
class Linear:
    """The mechanism X = intercept + Σ weight · parent + N(0, variance). Variance 0 is for a constant.

    >>> import ikl
    >>> ikl.Linear({"X": 2.0}, variance=0.5)
    Linear(weights={'X': 2.0}, intercept=0.0, variance=0.5)
    """

    weights: Mapping[Name, float] = field(default_factory=dict)
    intercept: float = 0.0
    variance: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.weights, Mapping):
            raise IKLError("The weights must map each parent to a number, such as {'X': 2.0}.")
        vars(self).update(
            weights={p: _number(w, f"The weight of {str(p)!r}") for p, w in self.weights.items()},
            intercept=_number(self.intercept, "The intercept"),
            variance=_number(self.variance, "The variance"),
        )
        if self.variance < 0 or (self.variance == 0 and self.weights):
            raise IKLError(f"The variance must be positive, or 0 with no parents; it is {self.variance}.")

    @property
    def parents(self) -> Iterable[Name]:
        """The nodes that have a weight."""
        return self.weights.keys()

    def renamed(self, names: Mapping[Name, Name]) -> "Linear":
        """A copy with each parent under its name in `names`."""
        return Linear({names[p]: w for p, w in self.weights.items()}, self.intercept, self.variance)

    def mean(self, values: Mapping[Name, np.ndarray]) -> np.ndarray | float:
        """The mean given the parents' columns in `values`."""
        return self.intercept + sum(self.weights[p] * values[p] for p in canonical(self.weights))


class GaussianModel(ParametricModel[Linear]):
    """A linear-Gaussian causal model: one `Linear` mechanism per node.

    >>> import ikl
    >>> model = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 2.0})})
    >>> model.graph.edges, model.intervene(ikl.do("X", 1.0)).sample(3)["X"].tolist()
    ((('X', 'Y'),), [1.0, 1.0, 1.0])
    """

    _type, _noun = Linear, "linear-Gaussian model"

    def forms(self, order: Sequence[Name]) -> tuple[csr_array, np.ndarray, np.ndarray]:
        """The matrix that turns the nodes in `order` into their noises, and those noises' means and variances."""
        at, mechanisms = {node: i for i, node in enumerate(order)}, [self._mechanisms[node] for node in order]
        columns = [at[v] for node, m in zip(order, mechanisms) for v in (node, *m.weights)]
        values = [-weight for m in mechanisms for weight in (-1.0, *m.weights.values())]
        starts = np.cumsum([0, *(len(m.weights) + 1 for m in mechanisms)])
        return (
            csr_array((values, columns, starts), (len(order), len(order))),
            np.array([m.intercept for m in mechanisms]),
            np.array([m.variance for m in mechanisms]),
        )

    @working("Sampling")
    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        check_size(n)
        nodes = canonical(self.graph.nodes)
        rng, table = generator(seed), np.empty((len(nodes), n))
        for row in table:  # one call for all could not be interrupted
            rng.standard_normal(out=row)
        values = dict(zip(nodes, table))
        for node in self.graph.order:
            mechanism = self._mechanisms[node]
            values[node] *= math.sqrt(mechanism.variance)
            values[node] += mechanism.mean(values)
        return pd.DataFrame(table.T, columns=pd.Index(nodes, tupleize_cols=False))[list(self.graph.nodes)]

    @working("Computing densities")
    def log_density(self, rows: pd.DataFrame) -> pd.DataFrame:
        columns = Names(rows.columns)
        values = {node: rows[columns.find(node)].to_numpy(float) for node in self.graph.nodes}
        densities = {}
        for node, mechanism in self._mechanisms.items():
            error, variance = values[node] - mechanism.mean(values), mechanism.variance
            if variance:
                densities[node] = -(LOG_2PI + math.log(variance) + error**2 / variance) / 2
            else:
                densities[node] = np.where(error == 0, 0.0, -np.inf)
        return node_frame(densities, rows.index)

    def _changed(self, node: Name, old: Linear, change: Intervention, nodes: Names) -> Linear:
        if change.kind == "do":
            return Linear({}, _number(change.value, f"The value of {str(node)!r}"), 0.0)
        if change.kind == "shift":
            return Linear(old.weights, old.intercept + change.value, old.variance)
        new = self._checked(node, change.value)
        return new.renamed(nodes.match(new.parents, "Parent"))

    @working("Converting")
    def to_pgmpy(self) -> "LinearGaussianBayesianNetwork":
        from pgmpy.factors.continuous import LinearGaussianCPD
        from pgmpy.models import LinearGaussianBayesianNetwork

        network = LinearGaussianBayesianNetwork()
        network.add_nodes_from(self.graph.nodes)
        network.add_edges_from(self.graph.edges)
        for node, m in self._mechanisms.items():
            beta = [m.intercept, *m.weights.values()]
            network.add_cpds(LinearGaussianCPD(node, beta, math.sqrt(m.variance), list(m.weights)))
        return network

    def sections(self) -> list[Section]:
        lines = [
            f"{node} = {m.intercept:.3g}"
            + "".join(f" {'-' if w < 0 else '+'} {abs(w):.3g} {p}" for p, w in m.weights.items())
            + (f" + N(0, {m.variance:.3g})" if m.variance else "")
            for node, m in self._mechanisms.items()
        ]
        return [("Mechanisms", lines)]
