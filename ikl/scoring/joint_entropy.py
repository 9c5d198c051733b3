"""What every candidate is measured from: the joint entropy, or a reference graph's loss in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from ikl.backends.base import Joint
from ikl.backends.layout import Family
from ikl.backends.panels import Panels
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.linear_term import linear_term
from ikl.scoring.scorer import Scorer
from ikl.scoring.structure_search import best_dag, best_of_both, penalties
from ikl.scoring.terms import Cells, Density, PerRow, Terms

CHANGE_LEVEL = 0.001  # the chance that any unchanged mechanism of a reference gets its own fit
SLIGHT = 0.1  # of an estimator's resolution: a smaller lead is luck, and not worth another search


@dataclass(frozen=True)
class JointEntropy:
    """-H(P_e) as a part of a sum. It comes from the backend's `joint`, or is bounded by a `reference`."""

    density: Density
    joint: Joint | None = None
    reference: Cells | None = None

    @property
    def loss(self) -> float:
        """The mean of the entropies, or of what stands in for them."""
        return float(self.density.losses.sum(0).mean())


def joint_entropy(index: FamilyIndex) -> JointEntropy:
    """The joint entropy where the backend has one, unless the settings name a reference."""
    scorer = index.scorer
    if scorer.settings.reference is not None:
        return _bound(scorer, scorer.layout.families(scorer.settings.reference))
    if (joint := scorer.cached("joint", scorer.backend.joint)) is not None:
        return JointEntropy(Density(joint.entropies[None], joint.log_densities, -1), joint)
    return _searched_bound(index)


def _searched_bound(index: FamilyIndex) -> JointEntropy:
    """The bound from a search that knows no candidate, unless the best one proves that the search fell short."""
    scorer = index.scorer

    def costs(families: Sequence[Family]) -> np.ndarray:
        return scorer.losses(families, "pooled") + penalties(scorer, families)

    found = _searched(scorer, [(node, ()) for node in range(len(scorer.layout.variables))])
    bound, losses = _bound(scorer, found), scorer.losses(index.families, "pooled")[index.members].sum(1)
    # Penalties only add, so few candidates can be the best once they have paid theirs.
    contenders = index.members[losses <= costs(index.of[int(losses.argmin())]).sum() + scorer.zero]
    used, places = np.unique(contenders, return_inverse=True)
    totals = costs([index.families[at] for at in used.tolist()])[places].sum(1)
    # Sorted, so that a tie does not depend on the candidates' order.
    best = min([index.families[at] for at in row] for row in contenders[totals == totals.min()].tolist())
    mended = best_of_both(costs, found, best)
    slight = SLIGHT * scorer.sampled.resolution if scorer.sampled else 0.0
    if mended == found or not scorer.losses(mended, "pooled").sum() < bound.loss - slight:
        return bound
    mended = best_of_both(costs, mended, _searched(scorer, mended))
    return min(bound, _bound(scorer, mended), key=attrgetter("loss"))


def _searched(scorer: Scorer, start: list[Family]) -> list[Family]:
    return scorer.cached(("search", *start), partial(best_dag, scorer, start))


def _bound(scorer: Scorer, families: list[Family]) -> JointEntropy:
    return scorer.cached(("reference", *families), partial(_from_reference, scorer, families))


def changed_cells(scorer: Scorer, families: list[Family]) -> tuple[np.ndarray, np.ndarray]:
    """Family by environment: where a mechanism that is no target clearly changes, and what a refit saves there."""
    backend, targets = scorer.sampled, scorer.layout.targets
    if backend is None or targets.shape[1] == 1:
        return np.zeros(targets.shape, bool), np.zeros(targets.shape)
    changed = ~targets & (backend.changes(families) < CHANGE_LEVEL / targets.size)
    if not changed.any():
        return changed, np.zeros(targets.shape)
    # A change shows against the control environments, whose own fit then differs from the pooled one too.
    changed = ~targets & changed.any(1, keepdims=True)
    losses = Terms(scorer, [], "pooled").cell_losses(Cells(families, counted=changed))
    with np.errstate(invalid="ignore"):
        savings = losses - backend.entropies(families, changed)
        changed &= savings > backend.resolution
    return changed, np.where(changed, savings, 0)


def _from_reference(scorer: Scorer, families: list[Family]) -> JointEntropy:
    """The loss of a reference with its linear term. A mechanism that clearly changes is refitted there.

    Otherwise the best graph would score 0 on data whose mechanisms shift where nothing was targeted.
    """
    backend, own = scorer.sampled, scorer.layout.targets | changed_cells(scorer, families)[0]
    cells = Cells(families, own=own)
    losses = Terms(scorer, [], "pooled").cell_losses(cells)
    term = linear_term(backend, families, own) if backend else None
    if term is None:
        return JointEntropy(Density(losses, Terms(scorer, [[cells]], "pooled").per_row, -1), reference=cells)
    losses, rows = np.vstack([losses, term.losses]), Terms(scorer, [[cells, term]], "pooled").per_row
    return JointEntropy(Density(losses, rows, -1, variance=term.variance), reference=cells)


class SubsetEntropies:
    """Joint entropies of some variables in some environments, the same for every candidate that asks."""

    def __init__(self, index: FamilyIndex) -> None:
        self._index = index
        self._found: dict[tuple[tuple[int, ...], ...], Density] = {}

    def __call__(self, places: Sequence[int], nodes: Sequence[int]) -> Density:
        if (key := (tuple(places), tuple(nodes))) not in self._found:
            whole = self._index.scorer
            assert isinstance(whole.backend, Panels)
            part, given = whole.backend.part(places, nodes), whole.settings.reference
            names = part.backend.layout.variables
            settings = replace(whole.settings, fit="pooled", reference=given and given.induced(names))
            graphs = [graph.induced(names) for graph in self._index.graphs]
            density = joint_entropy(FamilyIndex(Scorer(part.envs, settings, part.backend), graphs)).density
            losses = np.zeros((1, len(whole.envs)))
            losses[0, list(places)] = density.losses.sum(0)
            self._found[key] = Density(losses, partial(_everywhere, whole, places, density), -1)
        return self._found[key]


def _everywhere(whole: Scorer, places: Sequence[int], density: Density) -> PerRow:
    """A part's rows, and zeros for the other environments."""
    assert whole.sampled is not None
    there = dict(zip(places, density.log_densities()))
    return [
        there.get(env, np.zeros(len(at))) for env, at in enumerate(whole.sampled.rows.subsample_positions)
    ]
