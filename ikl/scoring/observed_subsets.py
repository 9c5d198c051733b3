"""The cells of a candidate where environments observe only some variables (Wildberger et al. 2023, Example 11).

Each environment gives a lower bound on its share. If every target that is ancestral to the observed
variables is observed with its parents, the bound is the KL between marginals. Otherwise it is the terms of
the nodes that are observed with their parents, plus the residual of those with no hidden ancestor.

The second rule also applies where a hidden parent cannot be summed out: to a user's own model class, to a
graph fitted by the nonlinear estimator or with covariates, and to a graph with a mechanism that no
environment can fit, or only for some of its parents' values.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ikl.backends.base import NoModel, TooLarge
from ikl.backends.layout import Family, nodes_of
from ikl.backends.marginal import marginal
from ikl.backends.panels import SampledPanels
from ikl.core.names import Name, grouped, listing
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.joint_entropy import SubsetEntropies
from ikl.scoring.scorer import Scorer
from ikl.scoring.terms import Cells, Density, Sum, Terms, fit_pool, model_density


class Coverage(NamedTuple):
    """What a candidate is scored on. The masks are variable by environment."""

    scored: np.ndarray  # by the node's own mechanism
    joint: np.ndarray  # the variables whose joint distribution the environment checks
    marginals: list[Density]


class ObservedSubsets:
    """Candidates' lower bounds. A graph's mechanisms are fitted where their whole family is observed.

    A candidate must not gain by having a node skipped. So wherever one cannot be scored on all that an
    environment observes, all are held to the cells that every one has.
    """

    def __init__(self, index: FamilyIndex, same_cells: bool) -> None:
        self._index, self._entropies, observed = index, SubsetEntropies(index), index.scorer.layout.observed
        self._limited, self._common = np.zeros(observed.shape[1], bool), Coverage(observed, observed, [])
        self._coverages = [self._coverage(index, at) for at in range(len(index))] if same_cells else []
        if not all((coverage.joint == observed).all() for coverage in self._coverages):
            self._limited = np.any(
                [(coverage.joint != observed).any(0) for coverage in self._coverages], (0,)
            )
            usable = np.all([c.scored | index.own(at) for at, c in enumerate(self._coverages)], 0)
            joint = usable & np.all([coverage.joint for coverage in self._coverages], 0)
            while (
                joint != (joint := np.all([_closed(index, at, joint) for at in range(len(index))], 0))
            ).any():
                pass
            self._common, self._coverages = Coverage(usable, joint, []), []

    def _coverage(self, index: FamilyIndex, at: int) -> Coverage:
        layout, own, limited = index.scorer.layout, index.own(at), self._limited
        whole = layout.observes(index.of[at])
        fitted = (fit_pool(index.scorer, index.of[at]) & whole & ~own).any(1, keepdims=True) | (
            at in index.models
        )
        scored = whole & fitted & ~own & (self._common.scored | ~limited)
        joint, marginals = _closed(index, at, whole & (fitted | own) & (self._common.joint | ~limited)), []
        for places in layout.panels():
            seen = layout.observed[:, places[0]]
            names = [name for name, there in zip(layout.variables, seen) if there]
            above = [layout.position[name] for name in index.graphs[at].ancestors(names)]
            # The marginal needs each ancestor's mechanism: the environment's own if it is a target, else a fitted one.
            plain = [
                env for env in places if np.where(own, whole, fitted)[above, env].all() and not limited[env]
            ]
            cut = np.zeros(own.shape, bool)
            cut[:, plain] = (seen & ~whole[:, places[0]])[:, None]
            if cut.any() and (density := _marginal(index, at, names, cut)):
                marginals.append(density)
                joint[:, plain] = seen[:, None]
        return Coverage(scored, joint, marginals)

    def cells(self, index: FamilyIndex, at: int) -> Sum:
        """One candidate's sum."""
        known = index is self._index and self._coverages
        (scored, joint, marginals), own = (
            self._coverages[at] if known else self._coverage(index, at),
            index.own(at),
        )
        checked = grouped(range(own.shape[1]), lambda env: tuple(np.flatnonzero(joint[:, env]).tolist()))
        whole = index.scorer.layout.observes(index.of[at])
        alone = scored & ~joint  # a term with no residual
        return [
            *index.cells(at, scored | (joint & own & whole), unused=whole & ~scored & self._limited),
            *marginals,
            Cells(index.of[at], -1, own=alone | own, counted=alone),
            *(self._entropies(places, nodes) for nodes, places in checked.items() if nodes),
        ]

    def notes(self, terms: Terms, row: int) -> list[str]:
        """Which observed nodes have no term, where, and why."""
        index, layout, at = self._index, self._index.scorer.layout, self._index.lead[row]
        skipped, whole = layout.observed & ~index.own(at), layout.observes(index.of[at])
        for cells, _, scored in terms.mechanisms(row):
            skipped[nodes_of(cells.families)] &= ~scored
        notes, by_nodes = (
            [],
            grouped(range(len(layout.environments)), lambda e: tuple(skipped[:, e].nonzero()[0].tolist())),
        )
        for nodes, places in by_nodes.items():
            if nodes:
                why = "a parent is hidden" + " or nothing fits a mechanism" * bool(
                    whole[np.ix_(nodes, places)].any()
                )
                where = listing([layout.environments[e] for e in places], 4)
                whose = ", in some candidate" * (len(index) > 1)
                notes.append(
                    f"Skipped in {where}, where {why}{whose}: {listing(layout.variables[i] for i in nodes)}."
                )
        return notes


def _closed(index: FamilyIndex, at: int, nodes: np.ndarray) -> np.ndarray:
    """In each environment, the largest part of the marked nodes that holds its own parents."""
    closed, position = nodes.copy(), index.scorer.layout.position
    for node, parents in (index.of[at][position[name]] for name in index.graphs[at].order):
        closed[node] &= closed[list(parents)].all(0)
    return closed


def _marginal(index: FamilyIndex, at: int, seen: list[Name], cut: np.ndarray) -> Density | None:
    """The cells in `cut`, which have a hidden parent, under the candidate's marginal if it has one."""
    scorer, above = index.scorer, index.graphs[at].ancestors(seen)
    backend, families = scorer.backend, scorer.layout.families(index.graphs[at].induced(above))
    try:
        if at in index.models:
            return model_density(scorer, marginal(index.models[at], seen), cut)
        # Cells that a candidate frees beyond the declared targets must not fit its mechanisms either.
        spared = scorer.pool(families) & ~index.own(at)[nodes_of(families)]
        pool = np.where(spared.any(1, keepdims=True), spared, scorer.pool(families))
        if not _parents_vary(scorer, families, pool & scorer.layout.observes(families)):
            return None
        density = model_density(scorer, marginal(scorer.project(families, pool), seen), cut)
        if not isinstance(backend, SampledPanels):
            return density
        models = [marginal(half.project(families, pool), seen) for pair in backend.halves for half in pair]
    except (NoModel, TooLarge):
        return None
    # A fit to half the rows errs twice as much as one to all, which gives the latter's bias and noise.
    halves = np.array([model_density(scorer, model, cut).losses for model in models])
    if not np.isfinite(halves).all():
        return None
    apart = (halves[::2] - halves[1::2]).sum(1).mean(1)
    return replace(density, losses=2 * density.losses - halves.mean(0), variance=np.mean(apart**2) / 4)


def _parents_vary(scorer: Scorer, families: list[Family], pool: np.ndarray) -> bool:
    """Whether no parent is constant wherever its child is fitted, which would leave its effect unknown."""
    edges = [(at, parent) for at, (_, parents) in enumerate(families) for parent in parents if pool[at].any()]
    pools = pool[[at for at, _ in edges]]
    entropies = scorer.backend.cross_entropies([(parent, ()) for _, parent in edges], pools)
    return bool((pools & (entropies != 0)).any(1).all())
