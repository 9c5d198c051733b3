"""What `auto` uses for a table that passed its check, but is too small for that to rule out a curve."""

from collections.abc import Sequence

import numpy as np

from ikl.backends.gaussian.sampled import SampledGaussian
from ikl.backends.layout import Family, Fit
from ikl.backends.nonlinear.backend import SUSPECT, Nonlinear
from ikl.core.environments import Environments


class WaryGaussian(SampledGaussian):
    """Linear-Gaussian estimates, whose tests allow for whatever a curve predicts better than the line."""

    seeded = True

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        super().__init__(envs, seed)
        self._curves = Nonlinear(envs, seed)

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """What a curve saves on each shared mechanism, where it beats the line on held-out rows."""
        shared, curves = ~self.layout.targeted(families), self._curves
        with np.errstate(invalid="ignore"):
            cells = self.cross_entropies(families, fit) - curves.cross_entropies(families, fit)
        saved = np.where(shared & np.isfinite(cells), cells, 0).mean(1)
        # A held-out loss pays this much for each parameter, and the Gaussian estimate pays nothing.
        price = np.mean(1 / self.rows.effective) / (2 * len(self.rows.sizes)) * shared.any(1)
        wins = saved + price * self.sizes(families) > 0
        return super().overstated(families, fit) + wins * (saved + price * curves.sizes(families)).clip(0)

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        """Outside the targets, a change must also be suspected beside a curve."""
        lines, curves = super().changes(families), self._curves.changes(families)
        return np.where(self.layout.targeted(families) | (curves < SUSPECT), lines, np.maximum(lines, curves))

    def may_gain(self, families: Sequence[Family], parents: Sequence[int]) -> np.ndarray:
        return self._curves.may_gain(families, parents)
