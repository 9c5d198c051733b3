"""Weights under which a search uses the rows efficiently.

The IKL counts environments equally, so the smallest ones set its noise and can drown what the large ones prove.
The large ones are then also scored alone. The two losses, each over its noise, add up to about the likelihood.
"""

from dataclasses import replace

import numpy as np

from ikl.core.errors import IKLError
from ikl.scoring.edge_evidence import chance_units
from ikl.scoring.scorer import Scorer

GAIN = 2  # how many times less noisy the large environments must be, to be worth a second loss


def by_precision(scorer: Scorer, chance: float) -> dict[Scorer, float]:
    """The scorers to decide with, the most precise first, and weights that sum to 1.

    Evidence must pass `chance` units of χ² and the estimator's bias, which more rows do not lower.
    """
    if scorer.sampled is None or (large := _large(scorer, scorer.sampled.rows.effective)) is None:
        return {scorer: 1.0}
    backends = [each.sampled for each in (large, scorer) if each.sampled]
    precisions = np.array([1 / (chance * chance_units(b).max() + b.tie_margin) for b in backends])
    return dict(zip((large, scorer), (precisions / precisions.sum()).tolist()))


def _large(scorer: Scorer, rows: np.ndarray) -> Scorer | None:
    """The scorer of the largest environments, as many as make their mean least noisy."""
    order = np.argsort(-rows, kind="stable")
    noise = np.cumsum(1 / rows[order]) / np.arange(1, len(rows) + 1) ** 2
    if GAIN * noise.min() > noise[-1]:
        return None
    names = [scorer.layout.environments[e] for e in order[: noise.argmin() + 1]]
    settings = replace(scorer.settings, estimator=scorer.backend.name)
    try:
        large = Scorer.choose(scorer.envs.select(names), settings, exact=False)
    except IKLError:  # they cannot be scored alone, as when a measurement varies only in the others
        return None
    return large if large.layout.variables == scorer.layout.variables else None
