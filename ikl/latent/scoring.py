"""Scoring graphs on a frozen representation, and judging whether the score can be trusted."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ikl import api
from ikl.core.environments import Environments, generator
from ikl.core.errors import IKLError, UnscorableGraph
from ikl.core.graph import Graph
from ikl.core.names import Name, Names, canonical, listing
from ikl.io.graphs import as_graph
from ikl.io.targets import read_targets
from ikl.latent import effects, frozen
from ikl.latent.cells import Cells, condition_name
from ikl.latent.linearity import only_linear_shifts
from ikl.latent.prediction import Prediction, predict
from ikl.latent.result import SCORED, UNIDENTIFIED, UNINFORMATIVE, LatentScore

LEAST_RETAINED = 0.1
DATA_OPTIONS = ("genes", "layer", "gene_names")
GRAPH_OPTIONS = ("rows", "names", "threshold", "both_ways", "rename")
Targets = dict[Name, list[Name]]


def score(
    model: Any, held_out: Any, env: Name | None = None, control: Any = None, graph: Any = None, **options: Any
) -> LatentScore:
    """The IKL of a model's latent graph, or of another `graph`, on its latents of held-out cells.

    `model` is a `DiscrepancyVAE`, the path of a saved one or of a checkpoint of the authors' code, or any
    object with `graph`, `targets` ({label: [latent]}) and `encode` (cells to a DataFrame of latents). If it
    has `sample(labels, n, seed)`, its predictions are judged too. `env` names the column of labels and
    `control` the label of unperturbed cells. Other keywords are `genes`, `layer` and `gene_names` for the
    cells, and those of `ikl.compare`.

    >>> import ikl.latent, types
    >>> world = ikl.latent.paper_chain()
    >>> cells, latents = world.data(200)
    >>> model = types.SimpleNamespace(graph=world.graph, targets=world.targets, encode=lambda _: latents)
    >>> result = ikl.latent.score(model, cells, env="perturbation", control="ctrl")
    >>> result.verdict, result.value < 0.1 < result["empty"].value
    ('scored', True)
    """
    return compare(model, held_out, {} if graph is None else {"graph": graph}, env, control, **options)


def compare(
    model: Any,
    held_out: Any,
    graphs: Mapping[Name, Any] | Iterable[Any],
    env: Name | None = None,
    control: Any = None,
    *,
    seed: int = 0,
    **options: Any,
) -> LatentScore:
    """Rank rival graphs, beside the model's own, on one frozen representation. `value` is the best rival's.

    The arguments are those of `score`. Values from two representations cannot be compared: use `evaluate`.

    >>> import ikl.latent, types
    >>> world = ikl.latent.paper_chain()
    >>> cells, latents = world.data(200)
    >>> model = types.SimpleNamespace(graph=[("U1", "U0")], targets=world.targets, encode=lambda _: latents)
    >>> rivals = {"chain": world.graph, "short": [("U0", "U1")]}
    >>> ikl.latent.compare(model, cells, rivals, env="perturbation", control="ctrl").name
    'chain'
    """
    model = frozen.opened(model)
    if lacking := [name for name in ("graph", "targets", "encode") if not hasattr(model, name)]:
        raise IKLError(f"The model needs graph, targets and encode, but it has no {listing(lacking)}.")
    graphs = api._named(graphs)
    reading, drawing = (
        {k: options.pop(k) for k in keys if k in options} for keys in (DATA_OPTIONS, GRAPH_OPTIONS)
    )
    own = model.graph if isinstance(model.graph, Graph) else as_graph(model.graph, **drawing)
    held = frozen.held_out(model, held_out, env, control, seed, own.nodes, **reading)
    assert held.latents is not None
    cells, u, notes = held.cells, held.latents, list(held.notes)
    known = Names(u.columns, "the latents")
    targets = {
        label: [known.find(latent, "Target") for latent in latents]
        for label, latents in read_targets(model.targets).items()
    }
    own = _on(own, known, u.columns)
    rivals = {name: _rival(graph, known, u.columns, drawing) for name, graph in graphs.items()}
    scores = effects.differences(cells)
    varying = _varying(u.to_numpy())
    active = varying if held.active is None else varying & held.active
    kept = u.loc[:, varying]
    retained = effects.retained(cells, scores, kept.to_numpy()) if varying.any() else 0.0
    verdict, reason = _verdict(model, kept, cells, _induced(own, kept.columns), active.any(), retained, seed)
    name, board, verification = next(iter(rivals), "model"), None, None
    if verdict != UNINFORMATIVE:
        if not varying.all():
            notes.append(
                f"Not scored, being constant or a sum of other latents: {listing(u.columns[~varying])}."
            )
        envs = _environments(kept, cells, targets)
        board = api.compare(envs, _candidates(own, rivals, kept.columns, seed), seed=seed, **options)
        name = next((rival for rival in board.scores if rival in rivals), name)
        verification = api.verify(board[name].graph, envs)
    if np.isnan(retained):
        notes.append("No perturbation shows an effect in these cells, so they say little about any graph.")
    prediction = held.generate and predict(cells, held.generate, held.shifts, seed, scores)
    aimed = [[label for label in canonical(targets) if latent in targets[label]] for latent in u.columns]
    latents = pd.DataFrame({"active": active, "labels": aimed}, u.columns).rename_axis("latent")
    graph = rivals.get(name, own)
    labels = _labels(cells, u, targets, effects.affected(cells, scores))
    return LatentScore(
        verdict,
        reason,
        name,
        graph if isinstance(graph, Graph) else own,
        latents,
        labels,
        retained,
        prediction,
        board,
        verification,
        tuple(notes),
    )


def evaluate(
    model: Any, held_out: Any, env: Name | None = None, control: Any = None, *, seed: int = 0, **reading: Any
) -> Prediction:
    """How well a model predicts held-out cells: MMD, R² and RMSE, beside baselines and a floor.

    `model` is as for `score`, but needs only `sample(labels, n, seed)`. See `Prediction`.

    >>> import ikl.latent
    >>> world = ikl.latent.paper_chain()
    >>> ikl.latent.evaluate(world, world.data(512)[0], env="perturbation", control="ctrl").mmd < 0.05
    True
    """
    held = frozen.held_out(frozen.opened(model), held_out, env, control, seed, **reading)
    if held.generate is None:
        raise IKLError("The model cannot generate cells: it needs a method sample(labels, n, seed).")
    return predict(held.cells, held.generate, held.shifts, seed, notes=tuple(held.notes))


def _verdict(
    model: Any, u: pd.DataFrame, cells: Cells, graph: Graph, alive: bool, retained: float, seed: int
) -> tuple[str, str]:
    if not alive:
        return UNINFORMATIVE, "Every latent is dead: none varies with the cells."
    if retained < LEAST_RETAINED:
        return UNINFORMATIVE, "The latents have lost the differences between environments that the data show."
    only = "so the value holds for this representation only."
    if getattr(model, "absorbs_graph", False):
        return UNIDENTIFIED, f"The model fits the cells equally well with other graphs, {only}"
    place = {latent: j for j, latent in enumerate(u.columns)}
    parents = [sorted(place[parent] for parent in graph.parents[latent]) for latent in u.columns]
    if only_linear_shifts(u.to_numpy(), cells.groups, parents, seed):
        return (
            UNIDENTIFIED,
            f"The latents show only linear mechanisms and shifts, which any graph can mimic, {only}",
        )
    return SCORED, "The latents show more than linear mechanisms and shifts, so the graph matters."


def _varying(u: np.ndarray) -> np.ndarray:
    """Which latents are neither constant nor a linear function of earlier ones, within float32's rounding."""
    varying = u.std(0) > 1e-6 * np.abs(u).max(0)
    if varying.any() and len(u) > 2 * varying.sum():
        live = u[:, varying]
        varying[varying] = (
            np.abs(np.linalg.qr((live - live.mean(0)) / live.std(0), "r").diagonal()) > 1e-5 * len(u) ** 0.5
        )
    return varying


def _on(graph: Graph, known: Names, latents: pd.Index) -> Graph:
    return graph.renamed(known.match(graph.nodes), latents)


def _rival(graph: Any, known: Names, latents: pd.Index, drawing: dict[str, Any]) -> Any:
    try:
        return _on(as_graph(graph, **drawing), known, latents)
    except UnscorableGraph:
        return as_graph(graph, cyclic=True, **drawing)  # it gets a row that says why


def _induced(graph: Graph, latents: pd.Index) -> Graph:
    kept = set(latents)
    edges, lines = (
        [edge for edge in part if kept.issuperset(edge)] for part in (graph.edges, graph.undirected)
    )
    return Graph(edges, latents, lines, cyclic=graph.has_cycle)


def _candidates(own: Graph, rivals: dict[Name, Graph], latents: pd.Index, seed: int) -> dict[Name, Graph]:
    """The rivals, the model's graph, and baselines made from the one graph in question."""
    base = next(iter(rivals.values())) if len(rivals) == 1 else own
    base, nodes = _induced(own if base.has_cycle else base, latents), list(latents)
    shuffled = [nodes[j] for j in generator(seed, "relabelled").permutation(len(nodes))]
    baselines = {
        "model": _induced(own, latents),
        "empty": Graph(nodes=nodes),
        "reversed": Graph([(b, a) for a, b in base.edges], nodes, base.undirected),
        "relabelled": base.renamed(dict(zip(shuffled, shuffled[1:] + shuffled[:1]))),  # every node moves
    }
    given = {name: _induced(graph, latents) for name, graph in rivals.items()}
    return given | {f"({name})" if name in given else name: graph for name, graph in baselines.items()}


def _environments(u: pd.DataFrame, cells: Cells, targets: Targets) -> Environments:
    names = [condition_name(condition) for condition in cells.conditions]
    names[0] = "(control)" if "control" in Names(names[1:]) else "control"
    hit = [
        [t for label in condition for t in targets[label] if t in u.columns] for condition in cells.conditions
    ]
    sources = {name: u.iloc[rows] for name, rows in zip(names, cells.groups)}
    return Environments(sources, dict(zip(names, hit)), categorical=False)


def _labels(cells: Cells, u: pd.DataFrame, targets: Targets, moved: list[int]) -> pd.DataFrame:
    """Whether each label's targets move in mean or spread. A label never applied alone is judged in company."""
    values, place = u.to_numpy(), {latent: j for j, latent in enumerate(u.columns)}
    control, rows = effects.Profile.of(values[cells.groups[0]]), {}
    for label, applied in zip(cells.labels, cells.members.T):
        codes = [
            code for code in np.flatnonzero(applied) if len(cells.conditions[code]) == 1
        ] or np.flatnonzero(applied)
        own = effects.Profile.of(values[np.isin(cells.codes, codes)])
        change, noise = own.against(control)
        change = change.reshape(2, -1)[:, [place[latent] for latent in targets[label]]]
        limit = -special.stdtrit(2 * min(own.n, control.n) - 2, effects.LEVEL / 4) * np.sqrt(noise)
        rows[label] = {
            "targets": targets[label],
            "cells": own.n,
            "shift": max(change[0], key=abs, default=np.nan),  # in standard deviations
            "moves": bool(change.size and (np.abs(change).max(0) > limit).all()),
            "effect": any(code in moved for code in codes),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("label")
