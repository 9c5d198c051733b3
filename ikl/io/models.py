"""Models with parameters, from files and from other libraries' objects."""

from os import PathLike
from typing import Any

import numpy as np

from ikl.backends.categorical.model import CategoricalModel, Table
from ikl.backends.custom import CustomModel
from ikl.backends.gaussian.model import GaussianModel, Linear
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import Name, listing
from ikl.io.graphs import as_graph
from ikl.io.networks import is_model_file, read_model

Converted = dict[Name, tuple[object, Linear | Table]]  # by node: what a CPD held, and its mechanism


def as_model(obj: Any, encoding: str | None = None, converted: Converted | None = None) -> Model | None:
    """`obj` as one of our models, or None if it is no more than a graph.

    The environments of one system share most CPDs. Calls that share `converted` convert each of those once.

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


def _mechanism(cpd: Any, converted: Converted) -> Linear | Table:
    values = getattr(cpd, "values", None)
    if not isinstance(values, np.ndarray):
        return as_mechanism(cpd)
    content = cpd.variables, cpd.state_names, values.dtype, values.tobytes()
    if cpd.variable not in converted:
        converted[cpd.variable] = content, as_mechanism(cpd)
    first, mechanism = converted[cpd.variable]
    return mechanism if content == first else as_mechanism(cpd)


def _from_pgmpy(network: Any, converted: Converted) -> Model:
    found = {cpd.variable: _mechanism(cpd, converted) for cpd in network.cpds}
    if missing := [node for node in network if node not in found]:
        raise IKLError(f"The network has no CPD for {listing(missing)}. Add it, or pass the graph alone.")
    mechanisms: dict[Any, Any] = {node: found[node] for node in network}
    for node, mechanism in mechanisms.items():
        if set(mechanism.parents) != set(network.predecessors(node)):
            raise IKLError(
                f"The CPD of {str(node)!r} is given [{listing(mechanism.parents)}], but its parents in the "
                f"network are [{listing(network.predecessors(node))}]. Make them agree."
            )
    return CategoricalModel(mechanisms) if isinstance(mechanism, Table) else GaussianModel(mechanisms)
