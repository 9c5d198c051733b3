"""Total effects of perturbations, beside a graph."""

from collections.abc import Iterable, Mapping
from typing import Any

from ikl.api.inputs import as_environments
from ikl.core.environments import Environments
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph
from ikl.scoring import total_effects
from ikl.scoring.results.effects import Effects


@working("Testing effects")
def effects(
    envs: Environments,
    graph: Any,
    *,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> Effects:
    """CausalBench's mean Wasserstein distance and false omission rate (Chevalley et al. 2022), over all pairs.

    Each variable that was an environment's only target is a cause, and its rows are compared with the
    controls'. The graph may have cycles, and an undirected edge counts both ways. The keywords go to `as_graph`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]}).sample(5000)
    >>> round(ikl.effects(envs, [("X", "Y")]).wasserstein, 1), ikl.effects(envs, [("Y", "X")]).false_omission_rate
    (2.0, 1.0)
    """
    read = as_graph(
        graph,
        rows,
        names,
        threshold=threshold,
        both_ways="cycle",
        rename=rename,
        weight=weight,
        encoding=encoding,
    )
    return total_effects.effects(as_environments(envs), read)
