"""Ranking whole models, whatever their latents, by what they say of held-out cells' conditions."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import log
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ikl.api.inputs import named_candidates
from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, key, listing
from ikl.core.progress import working
from ikl.core.result import Result, Section, jsonable, report_part
from ikl.core.text import count, rounded, with_error
from ikl.io.targets import read_targets
from ikl.latent import effects, frozen
from ikl.latent.extra import loaded
from ikl.latent.information import Folds
from ikl.latent.representation import Representation
from ikl.scoring.significance import MANY, critical_value

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REACH = critical_value(MANY)  # standard errors to the end of a 95% interval


@dataclass(frozen=True, repr=False, eq=False)
class Ranking(Result):
    """Models by their `information` in nats, best first.

    `table` has `information` and its `stderr`; `diff`, the shortfall from the first, and its paired
    `diff_stderr`; `tied` with the first; the numbers of `latents` and `edges`; `targets_per_label`; and a `note`.
    `by_condition` splits the information, conditions by models. See `rank` for an example.
    """

    table: pd.DataFrame
    by_condition: pd.DataFrame
    cells: int
    notes: tuple[str, ...] = ()

    @property
    def ceiling(self) -> float:
        """The information of a model that tells every cell's condition: the log of their number."""
        return log(len(self.by_condition))

    def summary(self) -> str:
        name, first = self.table.index[0], self.table.iloc[0]
        if first["information"] <= REACH * first["stderr"]:
            return "No model tells the conditions apart better than chance."
        text = (
            f"{listing([name])} says most of a cell's condition: "
            f"{with_error(first['information'], first['stderr'])} nats, of at most {self.ceiling:.2f} for "
            f"{count(len(self.by_condition), 'condition')}."
        )
        if len(tied := self.table.index[self.table["tied"]][1:]):
            text += f" These cells cannot tell it from {listing(tied)}."
        return f"{text} {first['note']}".strip()

    def sections(self) -> list[Section]:
        table = self.table
        shown = {
            "information": list(map(with_error, table["information"], table["stderr"])),
            "from best": ["", *map(with_error, table["diff"].iloc[1:], table["diff_stderr"].iloc[1:])],
            "latents": table["latents"],
            "edges": table["edges"],
            "targets per label": [rounded(value, 1) for value in table["targets_per_label"]],
        }
        notes = [f"{name}: {note}" for name, note in table["note"].items() if note]
        return [("", pd.DataFrame(shown, table.index)), ("Notes", [*notes, *self.notes])]

    def to_dict(self) -> dict[str, Any]:
        models = self.table.reset_index().to_dict("records")
        rest = {name: getattr(self, name) for name in ("ceiling", "cells", "by_condition", "notes")}
        return jsonable({"models": models, **rest})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each model's information with its 95% interval and its targets per label."""
        return report_part("plots.cells").plot_ranking(self.table, REACH, self.ceiling, ax=ax)


@working("Ranking")
def rank(
    models: Mapping[Name, Any] | Iterable[Any],
    held_out: Any,
    env: Name | None = None,
    control: Any = None,
    *,
    seed: int = 0,
    genes: Iterable[Name] | None = None,
    layer: str | None = None,
    gene_names: Name | None = None,
) -> Ranking:
    """Rank models of any size by how much their latents, graph and targets say of each cell's condition.

    Each model is as for `score`, and so are the other arguments. All are judged on the same cells, which none
    may have been trained on. A label that only some models know has no target in the others.

    >>> import ikl.latent, types
    >>> world = ikl.latent.paper_chain()
    >>> cells, latents = world.data(200)
    >>> whole = types.SimpleNamespace(graph=world.graph, targets=world.targets, encode=lambda _: latents)
    >>> part = types.SimpleNamespace(graph=[], targets={"A": "U0"}, encode=lambda _: latents[["U0"]])
    >>> list(ikl.latent.rank({"part": part, "whole": whole}, cells).table.index)
    ['whole', 'part']
    """
    if not isinstance(models, Mapping | list | tuple | Iterator) or not (named := named_candidates(models)):
        raise IKLError(
            "Give the models as a mapping such as {'vae': model}, or as a list. For one, use score."
        )
    opened: dict[Name, Any] = {}
    labels: list[Name] = []
    for name, model in named.items():
        with _naming(name):
            opened[name] = frozen.checked(loaded(model))
            known = Names(labels)
            labels += [label for label in read_targets(opened[name].targets) if label not in known]
    reading = frozen.Reading(genes, layer, gene_names)
    source = frozen.Source.shared(opened.values(), held_out, env, control, reading, labels)
    cells = source.cells
    folds, scores = Folds.of(cells, seed), effects.differences(cells)
    values, rows = {}, {}
    for name, model in opened.items():
        with _naming(name):
            graph = frozen.own_graph(model)
            u = source.latents(model, graph.nodes)
            graph, claimed = frozen.on_latents(graph, u.columns), frozen.targets_on(model, u.columns)
            known = Names(claimed, "its targets")
            unknown = [label for label in cells.labels if label not in known]
            targets = {own: [] if own in unknown else claimed[known.find(own)] for own in cells.labels}
            seen = Representation(cells, u, targets, True, scores)
            values[name] = seen.pointwise(graph, folds)
        notes = [*seen.caveats(), *[f"It does not know {listing(unknown)}."] * bool(unknown)]
        rows[name] = {
            "latents": u.shape[1],
            "edges": len(graph.edges) + len(graph.undirected),
            "targets_per_label": seen.targets_per_label,
            "note": " ".join(notes),
        }
    table = _standings(values, folds).join(pd.DataFrame(rows.values(), _index(rows)))
    parts = np.array([np.bincount(folds.codes, values[name]) for name in table.index]) / np.bincount(
        folds.codes
    )
    by_condition = pd.DataFrame(parts.T, pd.Index(seen.condition_names, name="condition"), table.index)
    return Ranking(table, by_condition, len(folds.rows), tuple(source.notes))


@contextmanager
def _naming(name: Name) -> Iterator[None]:
    try:
        yield
    except IKLError as error:
        raise type(error)(f"Model {str(name)!r}: {error}") from None


def _standings(values: Mapping[Name, np.ndarray], folds: Folds) -> pd.DataFrame:
    """Best first. Differences are taken cell by cell, so what the models share drops out of their errors."""
    order = sorted(values, key=lambda name: (-round(folds.mean(values[name])[0], 9), key(name)))
    rows = [(*folds.mean(values[name]), *folds.mean(values[order[0]] - values[name])) for name in order]
    table = pd.DataFrame(rows, _index(order), ["information", "stderr", "diff", "diff_stderr"])
    return table.assign(tied=table["diff"] <= REACH * table["diff_stderr"] + 1e-6)


def _index(names: Iterable[Name]) -> pd.Index:
    return pd.Index(list(names), name="name", dtype=object, tupleize_cols=False)
