"""Scoring graphs on a frozen representation, and judging whether the score can be trusted."""

from collections.abc import Iterable, Mapping
from functools import partial
from math import nan
from typing import Any

import pandas as pd

from ikl.api import scoring
from ikl.api.design import verify
from ikl.api.inputs import named_candidates
from ikl.backends.layout import Fit
from ikl.core.environments import generator
from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.graphs.directing import has_extension
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph
from ikl.latent import frozen
from ikl.latent.extra import loaded
from ikl.latent.information import Folds
from ikl.latent.prediction import Prediction
from ikl.latent.representation import Representation
from ikl.latent.result import UNINFORMATIVE, LatentScore


def score(
    model: Any,
    held_out: Any,
    env: Name | None = None,
    control: Any = None,
    graph: Any = None,
    *,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    truth: Any = None,
    reference: Any = None,
    genes: Iterable[Name] | None = None,
    layer: str | None = None,
    gene_names: Name | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> LatentScore:
    """The IKL of a model's latent graph, or of another `graph`, on its latents of held-out cells.

    `model` is a `DiscrepancyVAE`, the path of a saved one or of a checkpoint of the authors' code, or any
    object with `graph`, `targets` ({label: [latent]}) and `encode` (cells to a DataFrame of latents). If it
    has `sample(labels, n, seed)`, its predictions are judged too. `env` names the column of labels and
    `control` the label of unperturbed cells. `genes`, `layer` and `gene_names` say how cells are read, and
    the other keywords are those of `ikl.compare`.

    >>> import ikl.latent, types
    >>> world = ikl.latent.paper_chain()
    >>> cells, latents = world.data(500)
    >>> model = types.SimpleNamespace(graph=world.graph, targets=world.targets, encode=lambda _: latents)
    >>> result = ikl.latent.score(model, cells, env="perturbation", control="ctrl")
    >>> result.verdict, result.value < 0.1 < result["empty"].value
    ('scored', True)
    """
    same = {name: value for name, value in locals().items() if name != "graph"}
    return compare(graphs={} if graph is None else {"graph": graph}, **same)


@working("Scoring")
def compare(
    model: Any,
    held_out: Any,
    graphs: Mapping[Name, Any] | Iterable[Any],
    env: Name | None = None,
    control: Any = None,
    *,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    truth: Any = None,
    reference: Any = None,
    genes: Iterable[Name] | None = None,
    layer: str | None = None,
    gene_names: Name | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> LatentScore:
    """Rank rival graphs, beside the model's own, on one frozen representation. `value` is the best rival's.

    The arguments are those of `score`. Values from two representations cannot be compared: use `rank`.

    >>> import ikl.latent, types
    >>> world = ikl.latent.paper_chain()
    >>> cells, latents = world.data(500)
    >>> model = types.SimpleNamespace(graph=[("U1", "U0")], targets=world.targets, encode=lambda _: latents)
    >>> rivals = {"chain": world.graph, "short": [("U0", "U1")]}
    >>> ikl.latent.compare(model, cells, rivals, env="perturbation", control="ctrl").name
    'chain'
    """
    model = frozen.checked(loaded(model))
    read = partial(
        as_graph,
        rows=rows,
        names=names,
        threshold=threshold,
        both_ways=both_ways,
        rename=rename,
        weight=weight,
        encoding=encoding,
    )
    own = frozen.own_graph(model, read)
    reading = frozen.Reading(genes, layer, gene_names)
    held = frozen.held_out(model, held_out, env, control, seed, reading, own.nodes)
    assert held.latents is not None
    latents = held.latents.columns
    own = frozen.on_latents(own, latents)
    rivals = {
        name: frozen.on_latents(read(graph), latents) for name, graph in named_candidates(graphs).items()
    }
    seen = Representation(held.cells, held.latents, frozen.targets_on(model, latents), held.alive)
    verdict, reason = seen.verdict(own, getattr(model, "absorbs_graph", False))
    name, board, verification = next(iter(rivals), "model"), None, None
    if verdict != UNINFORMATIVE:
        envs = seen.environments()
        candidates = _candidates(own, rivals, seen.kept.columns, seed)
        board = scoring.compare(envs, candidates, fit, estimator, seed, truth=truth, reference=reference)
        name = next((rival for rival in board.scores if rival in rivals), name)
        if board[name].given is None:  # the verifier knows no loops or hidden causes
            verification = verify(board[name].graph, envs, fit=fit, estimator=estimator, seed=seed)
    graph, folds = rivals.get(name, own), Folds.of(held.cells, seed)
    information = folds.mean(seen.pointwise(graph, folds)) if has_extension(graph) else (nan, nan)
    return LatentScore(
        verdict=verdict,
        reason=reason,
        name=name,
        graph=graph,
        information=information[0],
        information_stderr=information[1],
        targets_per_label=seen.targets_per_label,
        latents=seen.by_latent(),
        labels=seen.by_label(),
        retained=float(seen.retained),
        prediction=held.predict(seed, seen.scores) if held.generate else None,
        board=board,
        verification=verification,
        notes=(*held.notes, *seen.notes()),
    )


@working("Predicting")
def evaluate(
    model: Any,
    held_out: Any,
    env: Name | None = None,
    control: Any = None,
    *,
    seed: int = 0,
    genes: Iterable[Name] | None = None,
    layer: str | None = None,
    gene_names: Name | None = None,
) -> Prediction:
    """How well a model predicts held-out cells: MMD, R² and RMSE, beside baselines and a floor.

    `model` is as for `score`, but needs only `sample(labels, n, seed)`. See `Prediction`.

    >>> import ikl.latent
    >>> world = ikl.latent.paper_chain()
    >>> ikl.latent.evaluate(world, world.data(512)[0], env="perturbation", control="ctrl").mmd < 0.05
    True
    """
    model = loaded(model)
    reading = frozen.Reading(genes, layer, gene_names)
    return frozen.held_out(model, held_out, env, control, seed, reading).predict(seed)


def _candidates(own: Graph, rivals: dict[Name, Graph], latents: pd.Index, seed: int) -> dict[Name, Graph]:
    """The rivals, the model's graph, and baselines made from the one graph in question."""
    base = next(iter(rivals.values())) if len(rivals) == 1 else own
    base, nodes = (base if base.is_pdag else own).induced(latents), list(latents)
    shuffled = [nodes[j] for j in generator(seed, "relabelled").permutation(len(nodes))]
    baselines = {
        "model": own.induced(latents),
        "empty": Graph(nodes=nodes),
        "reversed": Graph([(b, a) for a, b in base.edges], nodes, base.undirected),
        "relabelled": base.renamed(dict(zip(shuffled, shuffled[1:] + shuffled[:1]))),  # every node moves
    }
    given = {name: graph.induced(latents) for name, graph in rivals.items()}
    return given | {f"({name})" if name in given else name: graph for name, graph in baselines.items()}
