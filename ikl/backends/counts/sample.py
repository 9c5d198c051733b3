"""The arrays that regressions are fitted to."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Sample:
    """Cells sorted by environment. `counts` and `covariates` have a column for each."""

    counts: np.ndarray
    covariates: np.ndarray
    sizes: np.ndarray
    targets: np.ndarray  # gene by environment
    clusters: np.ndarray | None = None
    totals: int = 0  # how many rows at the end of `counts` are totals of genes that are not scored

    @cached_property
    def spans(self) -> list[slice]:
        """Where each environment lies."""
        return [
            slice(end - size, end) for end, size in zip(np.cumsum(self.sizes).tolist(), self.sizes.tolist())
        ]

    @cached_property
    def envs(self) -> np.ndarray:
        """Each cell's environment."""
        return np.arange(len(self.sizes)).repeat(self.sizes)

    def rows(self, positions: list[np.ndarray]) -> np.ndarray:
        """Where the cells lie that have these positions in their environments."""
        return np.concatenate([span.start + at for span, at in zip(self.spans, positions)])

    def take(self, rows: np.ndarray) -> Self:
        """Some cells, which must stay sorted by environment, without their groups."""
        return replace(
            self,
            counts=self.counts.take(rows, 1),
            covariates=self.covariates.take(rows, 1),
            sizes=np.bincount(self.envs[rows]),
            clusters=None,
        )

    def largest(self, count: int) -> Self:
        """The environments with the most cells."""
        envs = np.sort(np.argsort(-self.sizes, kind="stable")[:count])
        cells = self.take(np.flatnonzero(np.isin(self.envs, envs)))
        return replace(cells, sizes=self.sizes[envs], targets=self.targets[:, envs])

    def varying(self) -> Self:
        """Without the constant genes, unless all are."""
        varies = np.ptp(self.counts, axis=1) > 0
        if varies.all() or not varies.any():
            return self
        totals = int(varies[len(varies) - self.totals :].sum())
        return replace(self, counts=self.counts[varies], targets=self.targets[varies], totals=totals)
