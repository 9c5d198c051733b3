"""Standard errors and p-values of candidates, and the errors of their differences."""

from functools import cached_property

import numpy as np
from scipy.special import chdtrc

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family
from ikl.scoring.baseline import Baseline
from ikl.scoring.entries import Entries
from ikl.scoring.scorer import ZERO
from ikl.scoring.spread import PerRow, Spread, combinations


class Certainty:
    """The uncertainty of exact values: none."""

    reach = 0.0

    def __init__(self, values: np.ndarray) -> None:
        self.stderr, self.p_values = np.zeros(len(values)), (values <= ZERO).astype(float)

    def paired(self, anchor: int) -> np.ndarray:
        return self.stderr


class Uncertainty:
    """The uncertainty of estimates. One pass over the rows serves all candidates, paired with a likely best."""

    def __init__(
        self, backend: SampleBackend, entries: Entries, baseline: Baseline, values: np.ndarray
    ) -> None:
        self._backend, self._entries, self._baseline = backend, entries, baseline
        self._spread = Spread(backend)
        self.reach = self._spread.reach
        self._finite = np.isfinite(values)
        self._paired: dict[int, np.ndarray] = {}
        spread = self._measure(_likely_best(values, entries.degrees.sum(1)))
        if baseline.families is None:
            shift, second, third = self._null().T
            # In sample, the rows' spread is twice the true variance at IKL = 0, and right far from it.
            variance = np.maximum(spread - second / 2, second) if backend.in_sample else spread + second
            self.stderr = np.sqrt(variance)
            self.p_values = np.where(
                second > 0, _tail(values + shift, second, third), self._spread.tail(values, self.stderr)
            )
        else:
            assert baseline.own is not None
            refitted = (baseline.own & ~backend.layout.targets) @ backend.rows.effective**-2.0
            floor = self._floors(baseline.families, False) + refitted @ backend.sizes(baseline.families) / (
                2 * len(backend.rows.sizes) ** 2
            )
            # The reference itself differs from its own loss by rounding alone.
            self.stderr = np.sqrt(np.maximum(spread, floor)) * ((floor > 0) | (np.abs(values) > ZERO))
            self.p_values = self._spread.tail(values, self.stderr)
        saturated = (values == 0) & (self.stderr < ZERO)
        self.stderr[saturated], self.p_values[saturated] = 0, 1
        self.stderr[~self._finite], self.p_values[~self._finite] = np.nan, 0

    def paired(self, anchor: int) -> np.ndarray:
        """The standard error of each candidate's difference from one of them."""
        if anchor not in self._paired:
            self._measure([anchor])
        floors = self._floors(self._entries.of(anchor), anchor in self._entries.models)
        return np.where(self._finite, np.sqrt(np.maximum(self._paired[anchor], floors)), np.nan)

    @cached_property
    def _baseline_rows(self) -> PerRow:
        if self._baseline.families is None:
            return self._backend.joint_log_densities()
        assert self._baseline.own is not None
        return self._spread.total(self._baseline.families, "pooled", self._baseline.own)

    def _rows(self, at: int) -> PerRow:
        """One candidate's log-density per row, with each target given its environment's own conditional."""
        families, fit, targets = self._entries.of(at), self._entries.fit(at), self._backend.layout.targets
        if isinstance(fit, str):
            return self._spread.total(families, fit, targets)
        rows = [
            part[~targets[:, env]].sum(0) for env, part in enumerate(self._backend.model_log_densities(fit))
        ]
        if len(nodes := np.flatnonzero(targets.any(1))):
            own = self._spread.total([families[i] for i in nodes], "pooled", targets[nodes], only_own=True)
            rows = list(map(np.add, rows, own))
        return rows

    def _measure(self, anchors: list[int]) -> np.ndarray:
        """Each candidate's variance against the baseline; those against the anchors are kept."""
        entries, variances = self._entries, np.zeros((len(self._entries), len(anchors) + 1))
        if self._finite[anchors].all():
            against = [*map(self._rows, anchors), self._baseline_rows]
            for at in (at for at in entries.models if self._finite[at]):
                rows = self._rows(at)
                variances[at] = [self._spread.variance(list(map(np.subtract, rows, o))) for o in against]
            if len(bare := entries.bare[self._finite[entries.bare]]):
                # Candidates share most families, so each is summed as its difference from a typical one.
                families, members = entries.among(bare)
                usual = np.array([np.bincount(column).argmax() for column in members.T])
                fit, targets = entries.scorer.settings.fit, self._backend.layout.targets
                rows = self._spread.total([families[f] for f in usual], fit, targets)
                offsets = [list(map(np.subtract, rows, other)) for other in against]
                sums = combinations(members, usual, len(families))
                variances[bare] = self._spread.variances(families, fit, sums, offsets)[:, 1:]
        for anchor, column in zip(anchors, variances.T):
            same = (entries.members == entries.members[anchor]).all(1) & (anchor not in entries.models)
            column[[anchor, *np.intersect1d(np.flatnonzero(same), entries.bare)]] = 0
            self._paired[anchor] = column
        return variances[:, -1]

    def _null(self) -> np.ndarray:
        """Per candidate: the shift from its estimate to the test statistic, and that statistic's cumulants."""
        entries, null = self._entries, np.zeros((len(self._entries), 3))
        if len(entries.bare):
            families, members = entries.among(entries.bare)
            constant, parts = self._backend.null_cumulants(families, entries.scorer.settings.fit)
            null[entries.bare] = constant + parts[members].sum(1)
        for at, model in entries.models.items():
            constant, parts = self._backend.null_cumulants(entries.of(at), model)
            null[at] = constant + parts.sum(0)
        null[:, 1:] = np.maximum(null[:, 1:], 0)
        return null

    def _floors(self, other: list[Family], given: bool) -> np.ndarray:
        """The least variance of each candidate's difference from a graph, or from a model that is `given`."""
        entries, backend = self._entries, self._backend
        floors = backend.difference_floors(entries.families, [other[node] for node, _ in entries.families])
        floors = floors[entries.members].sum(1)
        # Between a given model and a fitted graph, every fitted parameter is noise.
        weights = backend.noise_weights()
        if given:
            floors[entries.bare] += backend.sizes(entries.families)[entries.members[entries.bare]] @ weights
        elif entries.models:
            floors[list(entries.models)] += backend.sizes(other) @ weights
        return floors


def _likely_best(values: np.ndarray, edges: np.ndarray) -> list[int]:
    """The lowest candidate, and the next few that have fewer edges than all below them."""
    order = np.lexsort((edges, values))
    fewest = np.minimum.accumulate(edges[order])
    front = order[np.r_[True, fewest[1:] < fewest[:-1]]]
    return [int(at) for at in front[:3] if at == front[0] or np.isfinite(values[at])]


def _tail(statistic: np.ndarray, second: np.ndarray, third: np.ndarray) -> np.ndarray:
    """The upper tail of the χ² that has mean 0 and these cumulants."""
    with np.errstate(all="ignore"):
        freedom = np.clip(8 * second**3 / third**2, 0.5, 1e6)
        return np.asarray(chdtrc(freedom, np.maximum(freedom + statistic * np.sqrt(2 * freedom / second), 0)))
