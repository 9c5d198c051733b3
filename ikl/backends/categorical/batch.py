"""The scores of some families' cells. Losses, entropies and rows' log-densities all come from them."""

from functools import cached_property

import numpy as np

from ikl.backends.categorical.cells import Guide, Mass, OccupiedCells, Scores
from ikl.backends.layout import Layout, Pool, rule


class Batch:
    """Families of these `nodes`, counted in environments of these `sizes` and design effects.

    Scores are cell by environment. A fit or a mask covers every family of the batch.
    """

    def __init__(
        self,
        nodes: np.ndarray,
        cells: OccupiedCells,
        layout: Layout,
        sizes: np.ndarray,
        inflation: np.ndarray,
    ) -> None:
        self.nodes, self.cells, self.targeted = nodes, cells, layout.targets[nodes]
        self._layout, self._sizes, self._inflation = layout, sizes, inflation

    @property
    def nbytes(self) -> int:
        """The memory that it takes with all that it keeps."""
        return self.cells.tallies.nbytes + 8 * self.cells.tallies.size + 104 * len(self.cells.slot)

    def _weights(self, fit: Pool) -> np.ndarray:
        return self._layout.pool([(node, ()) for node in self.nodes.tolist()], fit)

    @cached_property
    def _pooled(self) -> tuple[Mass, Scores]:
        return self.cells.shared(self._weights("pooled") / self._sizes, self._inflation)

    @cached_property
    def _guide(self) -> Guide:
        alike = np.ptp(self._sizes) == 0 and np.ptp(self._inflation) == 0
        fit = self._pooled if alike else self.cells.shared(~self.targeted / self._inflation, self._inflation)
        with np.errstate(invalid="ignore"):  # in cells that only targets hold
            return self.cells.guide(*fit)

    @cached_property
    def _targets(self) -> tuple[np.ndarray, np.ndarray, Scores]:
        return self.cells.own(self.targeted, self._inflation)

    def summaries(self) -> list[np.ndarray]:
        """Per family: the pooled loss, the part of it charged to lone rows, and the parameters in use."""
        cells, (mass, shared), (cell, env, own) = self.cells, self._pooled, self._targets
        share, left = cells.tallies[cell, env] / self._sizes[env], (~self.targeted).sum(1)
        loss, charge = (
            (left * cells.sums(mass.total * a) + cells.sums(share * b, cell)) / len(self._sizes)
            for a, b in [(shared.value, own.value), (shared.penalty, own.penalty)]
        )
        return [loss, charge, cells.sums(np.diff(cells.config, prepend=-1) == 0)]

    def _means(self, scores: np.ndarray) -> np.ndarray:
        return self.cells.totals(self.cells.tallies * scores) / self._sizes

    def _with_targets(self, scores: np.ndarray) -> np.ndarray:
        cell, env, own = self._targets
        scores[cell, env] = own.value + own.influence
        return scores

    @cached_property
    def own(self) -> tuple[np.ndarray, np.ndarray]:
        """Each environment's own conditional: its entropies, and a row's score under it."""
        scores = self._with_targets(self.cells.own_guided(self._inflation, self._guide))
        return self._means(scores), scores.astype(np.float32)

    def _shared(self, fit: Pool) -> tuple[Mass, np.ndarray, np.ndarray | float]:
        """The shared mechanism's mass, a row's score under it, and each cell's `Scores.influence`."""
        cells, weights, pooled = self.cells, self._weights(fit) / self._sizes, rule(fit) == "pooled"
        mass, fitted = self._pooled if pooled else cells.shared(weights, self._inflation, self._guide)
        # A row that weighs more than its cell's average has drawn the fit further towards itself.
        (own, slope), (whole, gentler) = _pull(mass), _pull(mass.within(cells.config))
        scores = (weights * self._inflation).take(cells.family, 0)
        scores *= (slope - gentler)[:, None]
        scores += (fitted.value + own - whole)[:, None]
        if not pooled:
            scores = np.where(weights[cells.family] > 0, scores, cells.fresh(mass, self._guide)[:, None])
        return mass, scores, fitted.influence

    def cross_entropies(self, fit: Pool) -> np.ndarray:
        """Family by environment."""
        return self._means(self._shared(fit)[1])

    def by_row(self, fit: Pool, own: np.ndarray) -> np.ndarray:
        """What a row adds to a loss with these `own` cells, through its score and the fit. Errors need few digits."""
        mass, scores, influence = self._shared(fit)
        scores += np.reshape(influence, (-1, 1))
        if rule(fit) != "pooled":
            scores -= self._influence(mass, self._weights(fit), own)
        if (own == self.targeted).all():
            return self._with_targets(scores).astype(np.float32)
        return np.where(own.take(self.cells.family, 0), self.own[1], scores.astype(np.float32))

    @cached_property
    def declared(self) -> np.ndarray:
        """`by_row` under the pooled fit and the declared targets."""
        return self.by_row("pooled", self.targeted)

    def _influence(self, mass: Mass, weights: np.ndarray, own: np.ndarray) -> np.ndarray:
        """What a row in the pool adds, through the fit, to the log-densities of the shared cells outside it."""
        cells = self.cells
        theirs = Mass(cells.mixed((~own & (weights == 0)) / self._sizes), mass.total)
        ratios = [
            np.divide(a, b, np.zeros(len(a)), where=b > 0) for a, b in (theirs, theirs.within(cells.config))
        ]
        return (ratios[0] - ratios[1])[:, None] * weights[cells.family]


def _pull(mass: Mass) -> tuple[np.ndarray, np.ndarray]:
    """How much further than average a row raises the log of the mass that holds it: a line in its weight."""
    total = np.where(mass.total > 0, mass.total, np.inf)
    average = mass.variance / total
    slope = 1 / np.maximum(total, average)
    return -average * slope, slope
