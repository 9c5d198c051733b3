"""The cells that an environment fits for itself, where those are not simply its declared targets.

An experiment on a node's activity frees that node's children. One with unknown targets frees each cell whose
term is more than the penalty for a mechanism of its own, so that the graph that needs the fewest changes wins
(the sparse mechanism shift of Perry et al. 2022).

For k parameters and n rows the penalty is (q - k) / 2n, where q is the χ² quantile at which a true graph gets
any false target 5% of the time. The shared mechanism is refitted without a freed cell's environment. With no
controls, the largest terms are freed one at a time.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import chdtri

from ikl.backends.layout import Family, Layout
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.scoring.scorer import Scorer
from ikl.scoring.terms import Cells, Terms, fit_pool

FALSE_TARGET = 0.05  # the chance that a true graph gets any false target
EXACT_PENALTY = 1e-6  # nats. Exact changes cost nothing, but fewer of them must still win.


def implied_targets(layout: Layout, tied_to: Mapping[Name, frozenset[Name]], own: np.ndarray) -> np.ndarray:
    """Variable by environment: whether a node, or one that it is tied to, is among the `own` cells."""
    # Only the nodes of a loop share their ties. Each has a child there, which the implied DAG need not show.
    sharing, hit, implied = Counter(tied_to.values()), own.copy(), own.copy()
    looped = [layout.position[node] for node, others in tied_to.items() if sharing[others] > 1]
    hit[looped] |= layout.activity[looped]
    for node, others in tied_to.items():
        implied[layout.position[node]] |= hit[[layout.position[other] for other in others]].any(0)
    return implied


def untested(layout: Layout, tied_to: Mapping[Name, frozenset[Name]]) -> float:
    """Of the experiments' cells outside their known targets, the share that loops and hidden causes let change."""
    spared = ~layout.targets & ~layout.observational & ~layout.training
    return float(np.sum(spared & implied_targets(layout, tied_to, layout.targets)) / max(spared.sum(), 1))


def as_declared(scorer: Scorer) -> bool:
    """Whether every family's own cells are its node's declared targets."""
    return not (scorer.layout.activity.any() or scorer.open.any())


def require_declared(scorer: Scorer, what: str) -> None:
    """Refuse unknown targets and activities, for a result that is defined for known targets only."""
    if not as_declared(scorer):
        raise IKLError(f"{what} needs targets that are variables. Give the environments a score's .targets.")


def known_cells(layout: Layout, families: Sequence[Family]) -> np.ndarray:
    """Family by environment: whether the node is a target, or a parent's activity is."""
    known = layout.targeted(families)
    for row, (_, parents) in zip(known, families if layout.activity.any() else ()):
        row |= layout.activity[list(parents)].any(0)
    return known


def penalties(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    """Family by environment: what a mechanism of its own costs. It is the most that chance makes of any term."""
    if scorer.sampled is None:
        return np.full((len(families), len(scorer.envs)), EXACT_PENALTY)
    sizes, at = np.unique(np.maximum(scorer.sampled.sizes(families), 1), return_inverse=True)
    return np.outer((chdtri(sizes, _level(scorer)) - sizes)[at], 0.5 / scorer.sampled.rows.effective)


def _level(scorer: Scorer) -> float:
    return FALSE_TARGET / max(len(scorer.layout.variables) * int(scorer.open.sum()), 1)


def inferred_cells(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    """Family by environment: the further cells that the data show to be targets."""
    found: dict[Family, np.ndarray] = scorer.cached(("inferred", scorer.settings.off_targets), dict)
    if not scorer.open.any():
        return np.zeros((len(families), len(scorer.envs)), bool)
    if new := [family for family in dict.fromkeys(families) if family not in found]:
        found.update(zip(new, _infer(scorer, new)))
    return np.array([found[family] for family in families], bool).reshape(len(families), -1)


def _infer(scorer: Scorer, families: list[Family]) -> np.ndarray:
    """Free the cells whose term passes their penalty, refit the shared mechanism without them, and repeat."""
    layout, backend = scorer.layout, scorer.backend
    shared = ~known_cells(layout, families) & layout.observes(families)
    suspect, freed = shared & scorer.open, np.zeros(shared.shape, bool)
    # A changed environment draws the shared fit from all others. Only controls can tell which one it was.
    anchored = (shared & layout.observational).any(1) & bool(scorer.sampled)
    limit = scorer.entropies(families, np.ones(shared.shape, bool)) + penalties(scorer, families)
    active, tested = np.flatnonzero(suspect.any(1)), False
    while len(active):
        pool = shared[active] & ~freed[active]
        cross = backend.cross_entropies([families[f] for f in active.tolist()], pool)
        excess = np.where(suspect[active] & pool, cross - limit[active], 0) * (pool.sum(1, keepdims=True) > 1)
        if (
            scorer.sampled
            and not tested
            and len(at := np.flatnonzero((excess > 0).any(1) & anchored[active]))
        ):
            suspect[active[at]] &= scorer.sampled.changes(
                [families[f] for f in active[at].tolist()]
            ) < _level(scorer)
            excess, tested = excess * suspect[active], True
        new = (excess > 0) & (
            anchored[active, None] | (np.arange(pool.shape[1]) == excess.argmax(1)[:, None])
        )
        freed[active] |= new
        active = active[new.any(1) & (suspect[active] & ~freed[active]).any(1)]
    return freed


def inferred_for_model(scorer: Scorer, model: Model) -> np.ndarray:
    """The same for a model, whose mechanisms are given and need no refit."""
    families = scorer.layout.families(model.graph)
    where = scorer.open & ~known_cells(scorer.layout, families) & scorer.layout.observes(families)
    terms = scorer.model_cross_entropies(model) - scorer.entropies(families, where)
    return where & (terms > penalties(scorer, families))


def masked_cells(scorer: Scorer, families: Sequence[Family], own: np.ndarray) -> Cells:
    """Families with these own cells, whose shared mechanisms are fitted without them."""
    whole = fit_pool(scorer, families)
    pool = whole & ~own
    return Cells(families, own=own, pool=np.where(pool.any(1, keepdims=True), pool, whole))


def family_cells(scorer: Scorer, families: Sequence[Family]) -> tuple[Cells, np.ndarray]:
    """Families under the environments' targets, known and inferred, and each one's penalty for the latter."""
    if as_declared(scorer):
        return Cells(families), np.zeros(len(families))
    inferred = inferred_cells(scorer, families)
    cells = masked_cells(scorer, families, known_cells(scorer.layout, families) | inferred)
    return cells, (inferred * penalties(scorer, families))[:, ~scorer.layout.training].mean(1)


def family_costs(scorer: Scorer, named: Sequence[tuple[Name, tuple[Name, ...]]]) -> np.ndarray:
    """What each family, given by name, adds to a candidate's IKL and penalty. A search of a class sums these."""
    return family_losses(scorer, [scorer.layout.family(*pair) for pair in named])


def family_losses(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    """The same for families given by position."""
    if as_declared(scorer) and not scorer.layout.training.any():
        return scorer.losses(families)
    cells, penalty = family_cells(scorer, families)
    return Terms(scorer, []).cell_losses(cells)[:, ~scorer.layout.training].mean(1) + penalty
