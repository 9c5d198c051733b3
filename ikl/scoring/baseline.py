"""What every candidate is measured from: the joint entropy, or a reference graph in its place."""

from dataclasses import dataclass

import numpy as np

from ikl.backends.layout import Family
from ikl.scoring.entries import Entries
from ikl.scoring.reference import find_reference
from ikl.scoring.scorer import Scorer

CHANGE_LEVEL = 0.001  # the chance that any unchanged mechanism of a reference gets its own fit


@dataclass(frozen=True)
class Baseline:
    """An entropy per environment. With `families` it is a reference's loss, and so an upper bound."""

    entropies: np.ndarray
    families: list[Family] | None = None
    own: np.ndarray | None = None  # variable by environment: where the reference uses that environment's fit


def find_baseline(scorer: Scorer, entries: Entries) -> Baseline:
    """The joint entropy where there is one, unless the settings name a reference."""
    if scorer.settings.reference is not None:
        families = scorer.families(scorer.settings.reference)
    elif (joint := scorer.kept("joint", scorer.backend.joint_entropies)) is not None:
        return Baseline(joint)
    else:
        assert scorer.sampled is not None
        families = find_reference(scorer, scorer.sampled, entries)
    return scorer.kept(("baseline", *families), lambda: _from_reference(scorer, families))


def _from_reference(scorer: Scorer, families: list[Family]) -> Baseline:
    """The reference's loss. A mechanism that clearly changes is refitted there, which tightens the bound.

    Otherwise the best graph would score 0 on data whose mechanisms shift where nothing was targeted.
    """
    backend, own = scorer.backend, scorer.layout.targets
    cells = backend.cells(families, backend.cross_entropies(families, "pooled"))
    if scorer.sampled is not None and own.shape[1] > 1:
        changed = ~own & (scorer.sampled.changes(families) < CHANGE_LEVEL / own.size)
        # A change shows against the baseline environments, whose own fit then differs from the pooled one too.
        changed = ~own & changed.any(1, keepdims=True)
        entropies = backend.entropies(families, changed)
        with np.errstate(invalid="ignore"):
            changed &= cells - entropies > scorer.sampled.resolution
        cells, own = np.where(changed, entropies, cells), own | changed
    return Baseline(cells.sum(0), families, own)
