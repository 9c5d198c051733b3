"""Models with parameters, from files and from other libraries' objects."""

from os import PathLike
from pathlib import Path
from typing import Any

from ikl.backends.gaussian.model import GaussianModel, Linear
from ikl.core.errors import IKLError
from ikl.core.model import Model


def is_model_file(path: Any) -> bool:
    return bool({".bif"} & set(Path(path).suffixes))


def read_model(path: Any) -> Model:
    import gzip

    from pgmpy.readwrite import BIFReader

    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt") as file:
        return _from_pgmpy(BIFReader(string=file.read()).get_model())


def as_model(obj: Any) -> Model | None:
    """`obj` as one of our models, or None if it is no more than a graph."""
    if isinstance(obj, Model):
        return obj
    if isinstance(obj, str | PathLike):
        return read_model(obj) if is_model_file(obj) else None
    if getattr(obj, "cpds", None):
        return _from_pgmpy(obj)
    if all(hasattr(obj, name) for name in ("log_density", "graph", "sample")):
        from ikl.backends.custom import CustomModel
        from ikl.io.graphs import as_graph

        return CustomModel(obj, as_graph(obj.graph))
    return None


def as_mechanism(obj: Any) -> Any:
    """A `Linear` or a `Table` as it is, or from a pgmpy CPD."""
    from ikl.backends.categorical.model import Table

    if isinstance(obj, Linear | Table):
        return obj
    if hasattr(obj, "beta") and hasattr(obj, "std"):
        return Linear(dict(zip(obj.evidence, obj.beta[1:])), obj.beta[0], float(obj.std) ** 2)
    if hasattr(obj, "state_names") and hasattr(obj, "variable"):
        import numpy as np

        states = {node: tuple(obj.state_names[node]) for node in obj.variables}
        return Table(states.pop(obj.variable), np.moveaxis(np.asarray(obj.values), 0, -1), parents=states)
    raise IKLError(
        f"A {type(obj).__name__} is not a mechanism. Pass an ikl.Linear, an ikl.Table or a pgmpy CPD."
    )


def _from_pgmpy(network: Any) -> Model:
    from ikl.backends.categorical.model import CategoricalModel

    mechanisms = {cpd.variable: as_mechanism(cpd) for cpd in network.cpds}
    linear = isinstance(next(iter(mechanisms.values())), Linear)
    return (GaussianModel if linear else CategoricalModel)({node: mechanisms[node] for node in network})
