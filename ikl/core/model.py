"""What a causal model with parameters can do, and the interventions that it takes."""

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.graph import Graph, renaming, rewired
from ikl.core.names import Name, Names
from ikl.core.result import Result, Section, jsonable
from ikl.core.text import count

if TYPE_CHECKING:
    from pgmpy.base import DAG

Mechanism = TypeVar("Mechanism", bound=Any)  # a dataclass with `parents` and `renamed(names)`


@dataclass(frozen=True)
class Intervention:
    """A change to one node's mechanism. Made by `do`, `shift` and `replace`."""

    kind: Literal["do", "shift", "replace"]
    node: Name
    value: Any


def do(node: Name, value: Any) -> Intervention:
    """Fix a node at a number or a state, cutting it off from its parents.

    >>> import ikl
    >>> ikl.do("X", 1.0).node
    'X'
    """
    return Intervention("do", node, value)


def shift(node: Name, amount: float) -> Intervention:
    """Add a constant to a continuous node.

    >>> import ikl
    >>> ikl.shift("Y", 2.0).value
    2.0
    """
    if not isinstance(amount, Real) or not math.isfinite(amount):
        raise IKLError(f"The shift of {str(node)!r} must be a finite number, not {amount!r}.")
    return Intervention("shift", node, float(amount))


def replace(node: Name, mechanism: Any) -> Intervention:
    """Give a node another mechanism: an `ikl.Linear`, an `ikl.Table` or a pgmpy CPD.

    >>> import ikl
    >>> ikl.replace("Y", ikl.Linear({"X": 2.0}, intercept=1.0, variance=2.0)).kind
    'replace'
    """
    return Intervention("replace", node, mechanism)


class Model(Result):
    """A DAG with one mechanism per node.

    >>> import ikl
    >>> isinstance(ikl.GaussianModel({"X": ikl.Linear()}), ikl.Model)
    True
    """

    graph: Graph
    _noun: str  # what `summary` calls it

    @property
    def states(self) -> Mapping[Name, tuple[Name, ...]]:
        """The states of each categorical node."""
        return {}

    @abstractmethod
    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        """Draw `n` rows. The draws do not depend on the order of nodes, parents or states."""

    @abstractmethod
    def log_density(self, rows: pd.DataFrame) -> pd.DataFrame:
        """log q(x_i | parents) for each row and node. A node fixed by `do` gives 0 at its value."""

    @abstractmethod
    def intervene(self, *interventions: Intervention) -> "Model":
        """The model after the interventions."""

    @abstractmethod
    def renamed(self, names: Mapping[Name, Name]) -> "Model":
        """A copy under other node names. Names that are not mapped stay."""

    def to_pgmpy(self) -> "DAG":
        """The same model as a pgmpy network."""
        raise IKLError("Only linear-Gaussian and categorical models convert to pgmpy.")

    def summary(self) -> str:
        nodes, edges = count(len(self.graph.nodes), "node"), count(len(self.graph.edges), "edge")
        return f"A {self._noun} with {nodes} and {edges}."

    def sections(self) -> list[Section]:
        return self.graph.sections()


class ParametricModel(Model, Generic[Mechanism]):
    """A model that is given as a mapping from each node to its mechanism, all of one type."""

    _type: type[Mechanism]

    def __init__(self, mechanisms: Mapping[Name, Mechanism]) -> None:
        if not isinstance(mechanisms, Mapping) or not mechanisms:
            raise IKLError(f"A {self._noun} needs a mapping from each node to its ikl.{self._type.__name__}.")
        self._mechanisms = self._prepared({node: self._checked(node, m) for node, m in mechanisms.items()})
        self.graph = Graph.from_parents({node: m.parents for node, m in self._mechanisms.items()})

    def _prepared(self, mechanisms: dict[Name, Mechanism]) -> dict[Name, Mechanism]:
        """The mechanisms as the model stores them."""
        return mechanisms

    def _checked(self, node: Name, mechanism: object) -> Mechanism:
        if not isinstance(mechanism, self._type):
            raise IKLError(
                f"The mechanism of {str(node)!r} in a {self._noun} must be an ikl.{self._type.__name__}."
            )
        return mechanism

    @property
    def mechanisms(self) -> Mapping[Name, Mechanism]:
        """Each node's mechanism."""
        return MappingProxyType(self._mechanisms)

    @abstractmethod
    def _changed(self, node: Name, old: Mechanism, change: Intervention, nodes: Names) -> Mechanism:
        """A node's mechanism after one intervention, with its parents spelled as in `nodes`."""

    def intervene(self, *interventions: Intervention) -> Self:
        mechanisms, nodes = dict(self._mechanisms), Names(self._mechanisms, "the model")
        other, parents = copy.copy(self), {}
        for change in interventions:
            node = nodes.find(change.node, "Target")
            mechanisms[node] = self._changed(node, mechanisms[node], change, nodes)
            parents[node] = tuple(mechanisms[node].parents)
        other._mechanisms, other.graph = mechanisms, rewired(self.graph, parents)
        return other

    def renamed(self, names: Mapping[Name, Name]) -> Self:
        new = renaming(self._mechanisms, names)
        return type(self)({new[node]: m.renamed(new) for node, m in self._mechanisms.items()})

    def to_dict(self) -> dict[str, Any]:
        keys = [field.name for field in fields(self._type)]
        listed = {node: {key: getattr(m, key) for key in keys} for node, m in self._mechanisms.items()}
        return jsonable({"mechanisms": listed})


def check_size(n: int) -> None:
    """Refuse what is no number of rows."""
    if not isinstance(n, Integral) or n < 0:
        raise IKLError(f"n must be a whole number of rows from 0 up, not {n!r}.")


def node_frame(columns: Mapping[Name, Any], index: pd.Index | None = None, copy: bool = True) -> pd.DataFrame:
    """A column per node. A name that is a tuple stays one name."""
    table = pd.DataFrame(dict(enumerate(columns.values())), index, copy=copy)
    table.columns = pd.Index(list(columns), tupleize_cols=False)
    return table
