"""What the experiments add to observational fit.

With T(G) the mean over environments of G's terms outside the declared targets, explained = 1 - T(G) / T(empty
graph) is the share of the experiments' downstream effects that G's unchanging mechanisms account for.
"""

from collections.abc import Sequence

import numpy as np

from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.terms import Cells, Sum, Terms, fit_pool, model_density
from ikl.scoring.variance import Errors, ratio_errors, second_is_larger

EFFECT_LEVEL = 0.005  # a share of effects that may be noise would mean nothing, so this is strict


class Explained:
    """Each row's `shares` with their `stderr`; NaN unless the experiments show `effects`."""

    def __init__(self, index: FamilyIndex, order: Sequence[int]) -> None:
        scorer, layout = index.scorer.quick(), index.scorer.layout
        self.shares, self.stderr = np.full((2, len(index.rows)), np.nan)
        # Only known targets tell an experiment's direct effects from those downstream.
        counted = layout.observed & ~layout.unknown & ~layout.activity.any(0)
        if layout.partial:  # all are held to the cells that all of them can be scored on
            counted &= layout.observes(index.families)[index.members].all(0)
        if not counted.all():
            counted &= (counted & fit_pool(scorer, index.of[0])).any(1, keepdims=True) | layout.targets
        self.whole = bool((counted == layout.observed).all())  # whether every cell is counted

        cells = None if counted.all() else counted

        def terms_of(families: list, at: int | None = None) -> Sum:
            if at not in index.models:
                pool = None if cells is None else fit_pool(scorer, families) & counted
                return [
                    Cells(families, counted=cells, pool=pool),
                    Cells(families, -1, own=True, counted=cells),
                ]
            alone = ~layout.targets & counted
            return [
                model_density(scorer, index.models[at], alone),
                Cells(families, -1, own=True, counted=alone),
            ]

        empty = terms_of([(node, ()) for node in range(len(layout.variables))])
        self.effects = counted.any(0).sum() > 1 and Errors(Terms(scorer, [empty])).p_values[0] < EFFECT_LEVEL
        if self.effects:
            terms = Terms(scorer, [*index.sums(lambda at: terms_of(index.of[at], at)), empty])
            values = terms.values
            self.shares = 1 - values[:-1] / values[-1]
            self.stderr = ratio_errors(terms, len(index.rows), order)[:-1]


def experiments_favour(index: FamilyIndex, winner: int, other: int) -> bool:
    """Whether the row `other` has clearly larger terms than the row `winner`, each under the targets it implies.

    The shares cannot say. They count a change that a loop or a hidden cause allows, and they need effects
    downstream, while an experiment on a sink can refute a graph too.
    """
    wanted = {*index.rows[winner], *index.rows[other]}
    sums = index.sums(
        lambda at: [*index.cells(at), Cells(index.of[at], -1, own=True)] if at in wanted else []
    )
    return second_is_larger(Terms(index.scorer.quick(), [sums[winner], sums[other]]))
