"""Frozen latents and targets, and whether a graph's score on them can mean anything.

An active latent varies, is no sum of others, and correlates with a gene. In the paper recipe its posterior
mean also has 1% of the posterior's variance. The share retained is the upper confidence limit of the latents'
Mahalanobis distance from the controls, against the largest standardised change of any gene.

The latents are frozen because recomputing them through each graph would give every dense graph one score.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.names import Name, Names, canonical, listing
from ikl.graphs.classes import extension
from ikl.latent import effects, information
from ikl.latent.cells import Screen, condition_name
from ikl.latent.linearity import only_linear_shifts
from ikl.latent.result import SCORED, UNIDENTIFIED, UNINFORMATIVE

LEAST_RETAINED = 0.25
CLASSIFIER = "Its labels hit every latent, which makes it a classifier and no causal model."


class Representation:
    """The latents `u` of some cells. `alive` marks those that the model itself does not know to be dead.

    `scores` are the cells' `effects.differences`, if they are at hand.
    """

    def __init__(
        self,
        cells: Screen,
        u: pd.DataFrame,
        targets: Mapping[Name, list[Name]],
        alive: np.ndarray | bool,
        scores: dict[int, np.ndarray] | None = None,
    ) -> None:
        self.cells, self.u, self.targets = cells, u, targets
        self.scores = effects.differences(cells) if scores is None else scores
        self.active = _varying(u.to_numpy())
        self.leaked = np.zeros(u.shape[1], bool)
        if self.active.any():
            self.leaked[self.active] = effects.repeats_labels(
                cells, self.scores, u.to_numpy()[:, self.active]
            )
        self.active &= ~self.leaked
        self.kept = u.loc[:, self.active]  # the latents that can be scored
        self.retained = self.most_retained = 0.0
        if self.active.any():
            values = self.kept.to_numpy()
            self.retained, self.most_retained = effects.retained(cells, self.scores, values)
            self.active[self.active] = effects.follows_genes(cells, values)
        self.active &= alive

    def verdict(self, graph: Graph, absorbs_graph: bool) -> tuple[str, str]:
        """The verdict and its reason. `graph` is the model's own."""
        if not self.active.any() and self.leaked.any():
            return UNINFORMATIVE, "No latent is active: those that tell the conditions apart follow no gene."
        if not self.active.any():
            return UNINFORMATIVE, "Every latent is dead: none follows the genes."
        if self.most_retained < LEAST_RETAINED:
            return (
                UNINFORMATIVE,
                "The latents have lost the differences between environments that the data show.",
            )
        only = "so the value holds for this representation only."
        if self.active.sum() == 1:
            return UNIDENTIFIED, "One active latent leaves no graph to test, so a low value says nothing."
        if self.is_classifier:
            return UNIDENTIFIED, f"{CLASSIFIER} No experiment then tests the graph."
        if absorbs_graph:
            return UNIDENTIFIED, f"The model would fit the cells as well with another graph, {only}"
        place = {latent: j for j, latent in enumerate(self.kept.columns)}
        parents = [sorted(place[p] for p in graph.parents[latent] if p in place) for latent in place]
        if only_linear_shifts(self.kept.to_numpy(), self.cells.groups, parents):
            return (
                UNIDENTIFIED,
                f"The latents show only linear mechanisms and shifts, which fix no graph, {only}",
            )
        reason = "The latents show more than linear mechanisms and shifts."
        if np.isnan(self.retained):
            reason += " But no perturbation shows an effect, so a low value does not support the graph."
        return SCORED, reason

    @property
    def _claims(self) -> list[list[Name]]:
        """The targets of each label that is in the cells and has any."""
        return [self.targets[label] for label in self.cells.labels if self.targets[label]]

    @property
    def targets_per_label(self) -> float:
        """The mean number of targets, over the labels that have one."""
        return sum(map(len, self._claims)) / max(len(self._claims), 1)

    @property
    def is_classifier(self) -> bool:
        """Whether most labels hit all of several active latents, so that no mechanism is claimed to stay."""
        active = set(self.u.columns[self.active])
        return len(active) > 1 and 2 * sum(map(active.issubset, self._claims)) > len(self._claims)

    @property
    def condition_names(self) -> list[Name]:
        """A distinct name for each condition."""
        names: list[Name] = [condition_name(condition) for condition in self.cells.conditions]
        return ["(control)" if "control" in Names(names[1:]) else "control", *names[1:]]

    def pointwise(self, graph: Graph, folds: information.Folds) -> np.ndarray:
        """What each judged cell adds to the information, under a graph on the latents."""
        if graph.has_cycle:
            raise IKLError("The graph has a cycle, so it gives the latents no density. Pass a DAG.")
        hits: list[dict[Name, frozenset[Name]]] = [{} for _ in self.cells.conditions]
        for hit, condition in zip(hits, self.cells.conditions):
            for label in condition:
                hit |= {latent: hit.get(latent, frozenset()) | {label} for latent in self.targets[label]}
        return information.pointwise(self.kept, extension(graph).induced(self.kept.columns), hits, folds)

    def environments(self) -> Environments:
        """One environment per condition, which intervenes on its labels' targets."""
        conditions, kept, names = self.cells.conditions, set(self.kept.columns), self.condition_names
        hit = [
            [t for label in condition for t in self.targets[label] if t in kept] for condition in conditions
        ]
        sources = {name: self.kept.iloc[rows] for name, rows in zip(names, self.cells.groups)}
        return Environments(sources, dict(zip(names, hit)), categorical=False)

    def caveats(self) -> list[str]:
        """What a reader of the information should know."""
        dead = ["No latent is active."] * (not self.active.any())
        return [*[CLASSIFIER] * self.is_classifier, *self._left_out(), *dead]

    def _left_out(self) -> list[str]:
        latents = self.u.columns
        reasons = {
            "being constant or a sum of other latents": ~latents.isin(self.kept.columns) & ~self.leaked,
            "as they tell the conditions apart but follow no gene, like leaked labels": self.leaked,
        }
        return [
            f"Left out with their edges, {reason}: {listing(latents[chosen])}."
            for reason, chosen in reasons.items()
            if chosen.any()
        ]

    def notes(self) -> list[str]:
        """What was left out, and what the cells cannot show."""
        notes = self._left_out()
        if np.isnan(self.retained):
            notes.append(
                "No perturbation shows an effect in these cells, so they say little about any graph."
            )
        return notes

    def by_latent(self) -> pd.DataFrame:
        """Whether each latent is active, and the labels that target it."""
        labels = canonical(self.targets)
        aimed = [[label for label in labels if latent in self.targets[label]] for latent in self.u.columns]
        return pd.DataFrame({"active": self.active, "labels": aimed}, self.u.columns).rename_axis("latent")

    def by_label(self) -> pd.DataFrame:
        """Whether each label's targets move in mean or spread. One never applied alone is judged in company."""
        cells, values, rows = self.cells, self.u.to_numpy(), {}
        control, moved = effects.Profile(values[cells.groups[0]]), effects.affected(cells, self.scores)
        for label, applied in zip(cells.labels, cells.members.T):
            codes = np.flatnonzero(applied)
            codes = codes[:1] if len(cells.conditions[codes[0]]) == 1 else codes
            own = effects.Profile(values[np.isin(cells.codes, codes)])
            change, noise = own.against(control)
            change = change.reshape(2, -1)[:, self.u.columns.get_indexer(self.targets[label])]
            limit = -special.stdtrit(
                2 * min(own.n, control.n) - 2, effects.LEVEL / 4 / len(cells.labels)
            ) * np.sqrt(noise)
            rows[label] = {
                "targets": self.targets[label],
                "cells": own.n,
                "shift": max(change[0], key=abs, default=np.nan),  # in standard deviations
                "moves": bool(change.size and (np.abs(change).max(0) > limit).all()),
                "effect": any(code in moved for code in codes),
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("label")


def _varying(u: np.ndarray) -> np.ndarray:
    """Which latents are neither constant nor a linear function of earlier ones, within float32's rounding."""
    varying = u.std(0) > 1e-6 * np.abs(u).max(0)
    if varying.any() and len(u) > 2 * varying.sum():
        live = u[:, varying] - u[:, varying].mean(0)
        left = np.linalg.qr(live / np.linalg.norm(live, axis=0), "r")
        varying[varying] = np.abs(np.diagonal(left)) > 1e-5
    return varying
