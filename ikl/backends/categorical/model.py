"""Categorical models: Bayesian networks with one probability table per node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.environments import generator
from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.model import Intervention, Model
from ikl.core.names import Name, Names, canonical, listing
from ikl.core.result import jsonable
from ikl.core.text import count

ROUNDING = 0.011  # how far a row's sum may be from 1: three times 0.33 passes
States = tuple[Name, ...]


def _states(given: Any, whose: str) -> States:
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise IKLError(
            f"The states of {whose} must be a list of names, such as ['no', 'yes'], not {given!r}."
        )
    states = tuple(given.tolist() if isinstance(given, np.ndarray) else given)
    if not states or len(set(states)) < len(states):
        raise IKLError(f"The states of {whose} must be one or more distinct names, not [{listing(states)}].")
    return states


def state_positions(values: Sequence[Name], states: States, node: Name) -> np.ndarray:
    """Where each value stands among a node's states, or -1 for one that is not there."""
    known, at = Names(states, f"the states of {str(node)!r}"), {state: i for i, state in enumerate(states)}
    found = np.array([at[known.find(value, "State")] if value in known else -1 for value in values], int)
    if len(found) and found.max() < 0:
        raise IKLError(
            f"The model's states of {str(node)!r} are {listing(states)}, but its values are "
            f"{listing(values)}. Give both the same names."
        )
    return found


@dataclass(frozen=True, init=False, eq=False)
class Table:
    """A categorical mechanism: P(state | parents), with one axis per parent and the node's own states last.

    `parents` maps each parent to its states, in the order of the axes. Rows that sum to 1 within rounding
    (0.01) are normalised.

    >>> import ikl
    >>> wet = ikl.Table(["dry", "wet"], [[0.9, 0.1], [0.2, 0.8]], parents={"rain": ["no", "yes"]})
    >>> wet.probabilities[1].tolist()
    [0.2, 0.8]
    """

    states: States
    probabilities: np.ndarray
    parents: dict[Name, States]

    def __init__(
        self, states: Iterable[Name], probabilities: Any, parents: Mapping[Name, Iterable[Name]] | None = None
    ) -> None:
        if not isinstance(parents, Mapping | None):
            raise IKLError("parents must map each parent to its states, such as {'rain': ['no', 'yes']}.")
        own = _states(states, "a table")
        above = {p: _states(s, f"parent {str(p)!r}") for p, s in (parents or {}).items()}
        self._freeze(own, _normalised(probabilities, own, above), above)

    def _freeze(self, states: States, probabilities: np.ndarray, parents: dict[Name, States]) -> "Table":
        probabilities.flags.writeable = False
        vars(self).update(states=states, probabilities=probabilities, parents=parents)
        return self

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Table)
            and (self.states, [*self.parents.items()]) == (other.states, [*other.parents.items()])
            and np.array_equal(self.probabilities, other.probabilities)
        )

    def __hash__(self) -> int:
        return hash((self.states, tuple(self.parents)))

    def aligned(self, node: Name, states: Mapping[Name, States]) -> "Table":
        """This table of `node`, with names spelled and states ordered as in `states`."""
        if self.states == states[node] and all(states.get(p) == s for p, s in self.parents.items()):
            return self
        spelled = Names(states, "the model").match(self.parents, "Parent")
        probabilities = self.probabilities
        axes = [*((spelled[p], s) for p, s in self.parents.items()), (node, self.states)]
        for axis, (name, given) in enumerate(axes):
            known = Names(states[name], f"the states of {str(name)!r}")
            if len(given) != len(states[name]) or not all(state in known for state in given):
                raise IKLError(
                    f"The table of {str(node)!r} gives {str(name)!r} the states {listing(given)}, but the "
                    f"model gives it {listing(states[name])}. List the same states in both."
                )
            found = list(known.match(given, "State").values())
            probabilities = probabilities.take([found.index(state) for state in states[name]], axis)
        parents = {parent: states[parent] for parent in spelled.values()}
        return Table.__new__(Table)._freeze(states[node], probabilities, parents)

    @cached_property
    def _thresholds(self) -> tuple[np.ndarray, np.ndarray]:
        """The states' positions in canonical order, and their cumulative probabilities per row."""
        order = np.array([self.states.index(state) for state in canonical(self.states)])
        sums = self.probabilities.reshape(-1, len(order))[:, order].cumsum(1)
        return order.astype(np.min_scalar_type(-len(order))), (sums / sums[:, -1:]).T[:-1].copy()


def _normalised(given: Any, states: States, parents: dict[Name, States]) -> np.ndarray:
    try:
        table = np.array(given, float, order="C")
    except (TypeError, ValueError):
        raise IKLError("A table's probabilities must be a rectangular array of numbers.") from None
    shape = (*map(len, parents.values()), len(states))
    if table.shape != shape:
        raise IKLError(
            f"The probabilities have shape {table.shape}, but the states call for {shape}: "
            "one axis per parent, then the node's own states."
        )
    if not table.min() >= 0:
        raise IKLError(f"Probabilities must be numbers from 0 to 1, not {table.min()}.")
    sums = table.sum(-1, keepdims=True)
    if (off := np.abs(sums - 1)).max() > ROUNDING:
        row = np.unravel_index(off.argmax(), off.shape)
        given = ", ".join(f"{parent} = {s[i]}" for (parent, s), i in zip(parents.items(), row))
        raise IKLError(
            f"The probabilities of {listing(states)}{given and ' given ' + given} sum to {sums[row]:.6g}, "
            "not 1. The last axis must run over the node's own states."
        )
    return table / sums


class CategoricalModel(Model):
    """A Bayesian network: one `Table` per node. States are matched by name, never by position.

    In `mechanisms`, every table lists a parent's states in the order of `states`.

    >>> import ikl
    >>> rain = ikl.Table(["no", "yes"], [0.7, 0.3])
    >>> lawn = ikl.Table(["dry", "wet"], [[0.0, 1.0], [0.9, 0.1]], parents={"rain": ["yes", "no"]})
    >>> model = ikl.CategoricalModel({"rain": rain, "lawn": lawn})
    >>> model.intervene(ikl.do("rain", "yes")).sample(3)["lawn"].tolist()
    ['wet', 'wet', 'wet']
    """

    def __init__(self, mechanisms: Mapping[Name, Table]) -> None:
        if not isinstance(mechanisms, Mapping) or not mechanisms:
            raise IKLError("A categorical model needs a mapping from each node to its ikl.Table.")
        states = {node: _table(node, table).states for node, table in mechanisms.items()}
        self._freeze({node: table.aligned(node, states) for node, table in mechanisms.items()}, states)

    def _freeze(self, mechanisms: dict[Name, Table], states: dict[Name, States]) -> "CategoricalModel":
        self._mechanisms, self._states = mechanisms, states
        self.graph = Graph.from_parents({node: table.parents for node, table in mechanisms.items()})
        return self

    @property
    def mechanisms(self) -> Mapping[Name, Table]:
        """Each node's table."""
        return MappingProxyType(self._mechanisms)

    @property
    def states(self) -> Mapping[Name, States]:
        """Each node's states."""
        return MappingProxyType(self._states)

    def _row(self, node: Name, codes: Mapping[Name, np.ndarray]) -> Any:
        """The row of a node's table that its parents' codes select."""
        row: Any = np.intp(0)
        for parent, states in self._mechanisms[node].parents.items():
            row = row * len(states) + codes[parent]
        return row

    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        if not isinstance(n, Integral) or n < 0:
            raise IKLError(f"The number of rows must be a whole number from 0 up, not {n!r}.")
        stream = {node: i for i, node in enumerate(canonical(self.graph.nodes))}
        codes: dict[Name, np.ndarray] = {}
        for node in self.graph.order:
            order, thresholds = self._mechanisms[node]._thresholds
            row, uniform = self._row(node, codes), generator(seed, stream[node]).random(n)
            passed = np.zeros(n, order.dtype)
            for threshold in thresholds:
                passed += uniform >= threshold[row]
            codes[node] = order.take(passed)
        dtypes = {
            s: pd.CategoricalDtype(pd.Index(s, tupleize_cols=False)) for s in set(self._states.values())
        }
        columns = [
            pd.Categorical.from_codes(codes[node], dtype=dtypes[s], validate=False)
            for node, s in self._states.items()
        ]
        table = pd.DataFrame(dict(enumerate(columns)), copy=False)
        table.columns = pd.Index(self.graph.nodes, tupleize_cols=False)
        return table

    def log_density(self, rows: pd.DataFrame) -> pd.DataFrame:
        """log q(x_i | parents) for each row and node: -inf where either has a state that the model lacks."""
        columns, codes = Names(rows.columns), {}
        for node, states in self._states.items():
            numbered, values = pd.factorize(rows[columns.find(node)])
            if (numbered < 0).any():
                raise IKLError(f"Column {str(node)!r} has missing values. Fill them in or drop those rows.")
            codes[node] = state_positions(values.tolist(), states, node)[numbered]
        unknown = {node: code < 0 for node, code in codes.items() if (code < 0).any()}
        densities = np.empty((len(codes), len(rows)))
        for out, (node, table) in zip(densities, self._mechanisms.items()):
            cell = self._row(node, codes) * len(table.states) + codes[node]
            with np.errstate(divide="ignore"):
                np.log(table.probabilities.ravel().take(cell, mode="clip"), out=out)
            for name in unknown.keys() & {node, *table.parents}:
                out[unknown[name]] = -np.inf
        return pd.DataFrame(densities.T, rows.index, pd.Index(self.graph.nodes, tupleize_cols=False))

    def intervene(self, *interventions: Intervention) -> "CategoricalModel":
        mechanisms, nodes = dict(self._mechanisms), Names(self._states, "the model")
        for change in interventions:
            node = nodes.find(change.node, "Target")
            states = self._states[node]
            if change.kind == "shift":
                raise IKLError(
                    f"{str(node)!r} is categorical and cannot be shifted. Use ikl.do or ikl.replace."
                )
            if change.kind == "do":
                state = Names(states, f"the states of {str(node)!r}").find(change.value, "State")
                mechanisms[node] = Table(states, [s == state for s in states])
            else:
                mechanisms[node] = _table(node, change.value).aligned(node, self._states)
        return CategoricalModel.__new__(CategoricalModel)._freeze(mechanisms, self._states)

    def renamed(self, names: Mapping[Name, Name]) -> "CategoricalModel":
        self.graph.renamed(names)  # refuses to merge two nodes
        return CategoricalModel(
            {
                names.get(node, node): Table.__new__(Table)._freeze(
                    t.states, t.probabilities, {names.get(p, p): s for p, s in t.parents.items()}
                )
                for node, t in self._mechanisms.items()
            }
        )

    def to_pgmpy(self) -> Any:
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork

        network = DiscreteBayesianNetwork(self.graph.to_networkx().edges)
        network.add_nodes_from(self.graph.nodes)
        for node, table in self._mechanisms.items():
            *sizes, size = table.probabilities.shape
            names = {name: list(self._states[name]) for name in (node, *table.parents)}
            values = table.probabilities.reshape(-1, size).T
            network.add_cpds(
                TabularCPD(node, size, values, list(table.parents) or None, sizes or None, names)
            )
        return network

    def summary(self) -> str:
        nodes, edges = count(len(self.graph.nodes), "node"), count(len(self.graph.edges), "edge")
        return f"A categorical model with {nodes} and {edges}."

    def to_dict(self) -> dict[str, Any]:
        tables = {
            node: {"states": t.states, "probabilities": t.probabilities, "parents": t.parents}
            for node, t in self._mechanisms.items()
        }
        return jsonable({"mechanisms": tables})


def _table(node: Name, mechanism: Any) -> Table:
    if not isinstance(mechanism, Table):
        raise IKLError(f"The mechanism of {str(node)!r} in a categorical model must be an ikl.Table.")
    return mechanism
