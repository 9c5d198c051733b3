"""Categorical models: Bayesian networks with one probability table per node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ikl.backends.categorical.tables import cell_keys, draw, reindexed
from ikl.core.environments import generator
from ikl.core.errors import IKLError
from ikl.core.model import Intervention, ParametricModel, check_size, node_frame
from ikl.core.names import Name, Names, canonical, listing
from ikl.core.progress import working

if TYPE_CHECKING:
    from pgmpy.models import DiscreteBayesianNetwork

ROUNDING = 0.011  # how far a row's sum may be from 1: three times 0.33 passes
States = tuple[Name, ...]


def _states(given: Any, parent: Name | None = None) -> States:
    if type(given) is not list and (
        isinstance(given, str | set | frozenset) or not isinstance(given, Iterable)
    ):
        raise _bad_states(parent, f"a list of names, such as ['no', 'yes'], not {given!r}")
    states = tuple(given.tolist() if isinstance(given, np.ndarray) else given)
    if not states or len(set(states)) < len(states):
        raise _bad_states(parent, f"one or more distinct names, not [{listing(states)}]")
    return states


def _bad_states(parent: Name | None, wanted: str) -> IKLError:
    whose = "a table" if parent is None else f"parent {str(parent)!r}"
    return IKLError(f"The states of {whose} must be {wanted}.")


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
        if parents is not None and not isinstance(parents, (dict, Mapping)):
            raise IKLError("parents must map each parent to its states, such as {'rain': ['no', 'yes']}.")
        own = _states(states)
        above = {p: _states(s, p) for p, s in (parents or {}).items()}
        self._freeze(own, _normalised(probabilities, own, above), above)

    def _freeze(self, states: States, probabilities: np.ndarray, parents: dict[Name, States]) -> "Table":
        probabilities.setflags(write=False)
        vars(self).update(states=states, probabilities=probabilities, parents=parents)
        return self

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Table)
            and (self.states, [*self.parents.items()]) == (other.states, [*other.parents.items()])
            and self.probabilities.tobytes() == other.probabilities.tobytes()
        )

    def __hash__(self) -> int:
        return hash((self.states, tuple(self.parents)))

    def aligned(self, node: Name, states: Mapping[Name, States]) -> "Table":
        """This table of `node`, with names spelled and states ordered as in `states`."""
        if self.states == states[node] and self.parents.items() <= states.items():
            return self
        spelled = Names(states, "the model").match(self.parents, "Parent")
        positions = []
        axes = [*((spelled[p], s) for p, s in self.parents.items()), (node, self.states)]
        for name, given in axes:
            known = Names(states[name], f"the states of {str(name)!r}")
            if len(given) != len(states[name]) or not all(state in known for state in given):
                raise IKLError(
                    f"The table of {str(node)!r} gives {str(name)!r} the states {listing(given)}, but the "
                    f"model gives it {listing(states[name])}. List the same states in both."
                )
            found = list(known.match(given, "State").values())
            positions.append(np.array([found.index(state) for state in states[name]]))
        parents = {parent: states[parent] for parent in spelled.values()}
        return Table.__new__(Table)._freeze(states[node], reindexed(self.probabilities, positions), parents)

    def renamed(self, names: Mapping[Name, Name]) -> "Table":
        """A copy with each parent under its name in `names`."""
        parents = {names[parent]: states for parent, states in self.parents.items()}
        return Table.__new__(Table)._freeze(self.states, self.probabilities, parents)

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
    # On small tables argmin and argmax take a third of the time of min and max.
    if not (least := table.item(table.argmin())) >= 0:
        raise IKLError(f"Probabilities must be numbers from 0 to 1, not {least}.")
    sums = np.add.reduce(table, -1, keepdims=True)
    if max(sums.item(sums.argmax()) - 1, 1 - sums.item(sums.argmin())) > ROUNDING:
        row = np.unravel_index(np.abs(sums - 1).argmax(), sums.shape)
        given = ", ".join(f"{parent} = {s[i]}" for (parent, s), i in zip(parents.items(), row))
        raise IKLError(
            f"The probabilities of {listing(states)}{given and ' given ' + given} sum to {sums[row]:.6g}, "
            "not 1. The last axis must run over the node's own states."
        )
    return table / sums


class CategoricalModel(ParametricModel[Table]):
    """A Bayesian network: one `Table` per node. States are matched by name, never by position.

    In `mechanisms`, every table lists a parent's states in the order of `states`.

    >>> import ikl
    >>> rain = ikl.Table(["no", "yes"], [0.7, 0.3])
    >>> lawn = ikl.Table(["dry", "wet"], [[0.0, 1.0], [0.9, 0.1]], parents={"rain": ["yes", "no"]})
    >>> model = ikl.CategoricalModel({"rain": rain, "lawn": lawn})
    >>> model.intervene(ikl.do("rain", "yes")).sample(3)["lawn"].tolist()
    ['wet', 'wet', 'wet']
    """

    _type, _noun = Table, "categorical model"

    def _prepared(self, mechanisms: dict[Name, Table]) -> dict[Name, Table]:
        self._states = {node: table.states for node, table in mechanisms.items()}
        return {node: table.aligned(node, self._states) for node, table in mechanisms.items()}

    @property
    def states(self) -> Mapping[Name, States]:
        """Each node's states."""
        return MappingProxyType(self._states)

    @cached_property
    def _dtypes(self) -> dict[States, pd.CategoricalDtype]:
        return {s: pd.CategoricalDtype(pd.Index(s, tupleize_cols=False)) for s in set(self._states.values())}

    @working("Sampling")
    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        check_size(n)
        stream = {node: i for i, node in enumerate(canonical(self.graph.nodes))}
        codes: dict[Name, np.ndarray] = {}
        for node in self.graph.order:
            table = self._mechanisms[node]
            order, thresholds = table._thresholds
            row = cell_keys([codes[parent] for parent in table.parents], table.probabilities.shape[:-1])
            codes[node] = order.take(draw(thresholds, row, generator(seed, stream[node]).random(n)))
        columns = {
            node: pd.Categorical.from_codes(codes[node], dtype=self._dtypes[s], validate=False)
            for node, s in self._states.items()
        }
        return node_frame(columns, copy=False)

    @working("Computing densities")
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
            cell = cell_keys([codes[name] for name in (*table.parents, node)], table.probabilities.shape)
            with np.errstate(divide="ignore"):
                np.log(table.probabilities.ravel().take(cell, mode="clip"), out=out)
            for name in unknown.keys() & {node, *table.parents}:
                out[unknown[name]] = -np.inf
        return pd.DataFrame(densities.T, rows.index, pd.Index(self.graph.nodes, tupleize_cols=False))

    def _changed(self, node: Name, old: Table, change: Intervention, nodes: Names) -> Table:
        if change.kind == "shift":
            raise IKLError(f"{str(node)!r} is categorical and cannot be shifted. Use ikl.do or ikl.replace.")
        if change.kind == "do":
            state = Names(old.states, f"the states of {str(node)!r}").find(change.value, "State")
            return Table(old.states, [s == state for s in old.states])
        return self._checked(node, change.value).aligned(node, self._states)

    @working("Converting")
    def to_pgmpy(self) -> "DiscreteBayesianNetwork":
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
