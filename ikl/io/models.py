"""Models with parameters, from files and from other libraries' objects."""

from contextlib import suppress
from itertools import compress, starmap
from operator import ne
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ikl.backends.categorical.model import CategoricalModel, Table
from ikl.backends.custom import CustomModel
from ikl.backends.gaussian.model import GaussianModel, Linear
from ikl.core.errors import IKLError
from ikl.core.model import Model, replace
from ikl.core.names import Name, listing
from ikl.io.graphs import as_graph
from ikl.io.networks import is_model_file, read_model

Children = dict[Name, dict[Name, object]]


class _Network(NamedTuple):
    """A pgmpy network that has been converted: what its CPDs held, each node's children, and the result."""

    contents: list[tuple[Any, ...]]
    children: Children
    model: CategoricalModel


Converted = dict[frozenset[Name], _Network]  # the first with these nodes


def as_model(obj: Any, encoding: str | None = None, converted: Converted | None = None) -> Model | None:
    """`obj` as one of our models, or None if it is no more than a graph.

    The environments of one system share most CPDs. Calls that share `converted` convert only those that differ.

    >>> as_model([("a", "b")]) is None
    True
    """
    if isinstance(obj, Model):
        return obj
    if isinstance(obj, str | PathLike):
        return read_model(obj, encoding=encoding) if is_model_file(obj, encoding) else None
    if isinstance(cpds := getattr(obj, "cpds", None), list) and cpds:
        return _from_pgmpy(obj, {} if converted is None else converted)
    if hasattr(obj, "cpt") and hasattr(obj, "variableFromName"):
        return CategoricalModel(
            {obj.variable(i).name(): _agrum_table(obj.cpt(i)) for i in sorted(obj.nodes())}
        )
    if callable(getattr(obj, "log_density", None)):
        if getattr(obj, "graph", None) is None:
            raise IKLError(f"{type(obj).__name__} has no attribute graph, which a model needs. Add it.")
        return CustomModel(obj, as_graph(obj.graph))
    return None


def as_mechanism(obj: Any) -> Linear | Table:
    """A `Linear` or a `Table` as it is, or from a pgmpy `LinearGaussianCPD` or `TabularCPD`.

    >>> as_mechanism(Linear(variance=2.0)).variance
    2.0
    """
    if isinstance(obj, Linear | Table):
        return obj
    if not hasattr(obj, "variable") or not (hasattr(obj, "beta") or hasattr(obj, "state_names")):
        raise IKLError(
            f"A {type(obj).__name__} is not a mechanism. "
            "Pass an ikl.Linear, an ikl.Table, or pgmpy's TabularCPD or LinearGaussianCPD."
        )
    try:
        return _linear(obj) if hasattr(obj, "beta") else _table(obj)
    except IKLError as error:
        raise IKLError(f"In the CPD of {str(obj.variable)!r}: {error}") from None


def _linear(cpd: Any) -> Linear:
    beta = np.ravel(cpd.beta).tolist()
    if len(beta) != len(cpd.evidence) + 1:
        raise IKLError(
            f"beta must hold the intercept and one weight per parent, but it has {len(beta)} numbers."
        )
    return Linear(dict(zip(cpd.evidence, beta[1:])), beta[0], cpd.std**2)


def _table(cpd: Any) -> Table:
    states = {node: cpd.state_names[node] for node in cpd.variables}
    values = np.asarray(cpd.values.detach().cpu() if hasattr(cpd.values, "detach") else cpd.values)
    return Table(states.pop(cpd.variable), values.transpose(*range(1, values.ndim), 0), states)


def _agrum_table(cpt: Any) -> Table:
    *parents, own = reversed(cpt.variablesSequence())  # the order of the array's axes
    return Table(own.labels(), cpt.toarray(), {parent.name(): parent.labels() for parent in parents})


def _from_pgmpy(network: Any, converted: Converted) -> Model:
    cpds, children = {cpd.variable: cpd for cpd in network.cpds}, dict(network.adjacency())
    if not children.keys() <= cpds.keys():
        missing = [node for node in children if node not in cpds]
        raise IKLError(f"The network has no CPD for {listing(missing)}. Add it, or pass the graph alone.")
    first = converted.get(nodes := frozenset(children))
    if first and (variant := _variant(first, network, cpds, children)) is not None:
        return variant
    mechanisms: dict[Any, Any] = {node: _fitting(cpds[node], network) for node in children}
    if not any(isinstance(mechanism, Table) for mechanism in mechanisms.values()):
        return GaussianModel(mechanisms)
    model = CategoricalModel(mechanisms)
    with suppress(AttributeError):  # tables in torch are converted one by one
        used = map(cpds.__getitem__, children)
        held = [(c.variable, c.variables, c.state_names, c.values.dtype, c.values.tobytes()) for c in used]
        converted.setdefault(nodes, _Network(held, children, model))
    return model


def _variant(first: _Network, network: Any, cpds: dict[Name, Any], children: Children) -> Model | None:
    """The first network's model with the tables that differ here. None if the states differ too."""
    try:
        changed = {
            node
            for node, scope, states, dtype, values in first.contents
            if (cpd := cpds[node]).values.tobytes() != values
            or cpd.values.dtype is not dtype
            or cpd.variables != scope
            or cpd.state_names != states
        }
    except AttributeError:
        return None
    if children != first.children:
        for node in compress(children, map(ne, children.values(), map(first.children.get, children))):
            changed |= children[node].keys() ^ first.children[node].keys()
    tables = {node: _fitting(cpds[node], network) for node in filter(changed.__contains__, children)}
    if all(isinstance(t, Table) and t.states == first.model.states[node] for node, t in tables.items()):
        return first.model.intervene(*starmap(replace, tables.items()))
    return None


def _fitting(cpd: Any, network: Any) -> Linear | Table:
    """A CPD's mechanism, which must have the parents that its node has in the network."""
    mechanism, node = as_mechanism(cpd), cpd.variable
    if set(mechanism.parents) != set(network.predecessors(node)):
        raise IKLError(
            f"The CPD of {str(node)!r} is given [{listing(mechanism.parents)}], but its parents in the "
            f"network are [{listing(network.predecessors(node))}]. Make them agree."
        )
    return mechanism
