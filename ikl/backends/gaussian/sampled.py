"""The linear-Gaussian estimator: its estimates, with the rows and the tests behind their errors."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial

import numpy as np

from ikl.backends.base import Joint
from ikl.backends.gaussian import inference, residuals
from ikl.backends.gaussian.estimates import GaussianEstimates
from ikl.backends.gaussian.model import LOG_2PI
from ikl.backends.grouped_changes import allowing_for_groups
from ikl.backends.layout import Family, Pool
from ikl.backends.rows import Rows


class SampledGaussian(GaussianEstimates):
    """Environments that are tables of measurements, scored as linear-Gaussian."""

    def joint(self) -> Joint | None:
        if self.whitened is None:
            return None
        entropies = [
            (LOG_2PI + 1 + logs - self.log_bias(n, given + np.arange(len(logs)))).sum() / 2
            for (_, logs, given), n in zip(self.whitened, self.counts)
        ]
        null = partial(inference.null_cumulants, self)
        return Joint(np.array(entropies) + self.tail_bias, self._joint_log_densities, null)

    def _joint_log_densities(self) -> list[np.ndarray]:
        return [-((LOG_2PI + logs).sum() + (white**2).sum(0)) / 2 for white, logs, _ in self.whitened or []]

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        return residuals.log_densities(self, families, fit, own)

    def on_rows(self, rows: Rows) -> "SampledGaussian":
        other = copy(self)
        other.rows = rows
        vars(other).pop("centred", None)
        return other

    def residuals(self, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
        return residuals.standardised(self, families, own)

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        return allowing_for_groups(self, families, inference.changes(self, families))
