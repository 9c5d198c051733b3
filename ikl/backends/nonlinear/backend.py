"""Family statistics from cross-fitted conditional densities."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise, starmap
from math import ceil

import numpy as np

from ikl.backends.base import CHUNK, SampleBackend
from ikl.backends.layout import Family, Fit, Pool, nodes_of, rule
from ikl.backends.nonlinear.approximate import approximate_losses, associations
from ikl.backends.nonlinear.changes import change_p_values, dependence_p_values
from ikl.backends.nonlinear.fits import Fits, Job, longest_first
from ikl.backends.nonlinear.residuals import normal_scores
from ikl.backends.nonlinear.table import FoldedRows, Thinned
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.names import grouped

ROWS = 60_000  # more rows than this are thinned
CHANGED = 0.001  # the p-value below which a conditional differs from the observational one
REFIT = 2  # nats in all that a correction must promise for the environment to get a fit of its own
SUSPECT = 0.01  # the p-value below which a further parent gets a full fit
# In 95% of simulated pairs of equal IKL, bias stayed within the larger of these nats beyond the paired error.
TIE_PER_ROW, TIE_IN_ALL = 0.01, 10
BATCH = 16  # families in one batch of approximate fits


class Nonlinear(SampleBackend):
    """Held-out losses of flexible conditional densities, for any mix of continuous and categorical columns."""

    name = "nonlinear"
    seeded = True
    max_rows = ROWS
    draws = 48
    class_budget = 600
    resolution = 0.02

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        rows = Rows.of(envs)
        self.layout = rows.layout
        self.rows = Thinned(rows, ROWS, seed)
        if self.rows.sizes.sum() < rows.sizes.sum():
            used, total = self.rows.sizes.sum(), rows.sizes.sum()
            self.notes = (f"The nonlinear estimator used a random {used:,} of the {total:,} rows.",)
        self._luck = TIE_IN_ALL / self.rows.effective.sum()
        self.tie_margin = max(TIE_PER_ROW, self._luck)
        self._table = FoldedRows(self.rows, seed)
        self._fits, self._refits = Fits(self._table), True
        self._approximations: dict[Family, float] = {}
        self._changes: dict[Family, np.ndarray] = {}

    @cached_property
    def quick(self) -> "Nonlinear":
        other = copy.copy(self)
        other._refits = False
        return other

    def _shared(self, families: Sequence[Family], fit: Pool) -> list[Job]:
        return list(zip(families, map(tuple, (self.layout.pool(families, fit) > 0).tolist())))

    def _own(self, families: Sequence[Family], where: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells that a correction of the pooled fit scores, and those with a fit to their rows alone.

        The latter are the targets, and the cells whose correction hints at a change.
        """
        alone = where & self.layout.targeted(families)
        if self._refits and (asked := np.flatnonzero((where & ~alone).any(1)).tolist()):
            alone[asked] |= where[asked] & (self._fits.hints([families[f] for f in asked]) > REFIT)
        return where & ~alone, alone

    def _jobs(self, families: Sequence[Family], corrected: np.ndarray, alone: np.ndarray) -> list[Job]:
        """The jobs of `_own`: one for each family with corrected cells, and then one for each other cell."""
        jobs: list[Job] = [(families[f], None) for f in np.flatnonzero(corrected.any(1)).tolist()]
        return jobs + [(families[f], e) for f, e in np.argwhere(alone).tolist()]

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        own = self._jobs(families, *self._own(families, self.layout.targeted(families)))
        self._fits.losses(self._shared(families, fit) + own)  # one batch keeps all cores busy
        return super().losses(families, fit)

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        result, (corrected, alone) = np.zeros(where.shape), self._own(families, where)
        losses, some = self._fits.losses(self._jobs(families, corrected, alone)), corrected.any(1)
        result[some] = np.reshape(losses[: some.sum()], (-1, where.shape[1]))
        result[alone] = [loss[0] for loss in losses[some.sum() :]]
        return result * where

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        alike = self._alike(families, fit)
        cross = np.array(self._fits.losses(self._shared(families, fit))).reshape(alike.shape)
        cross[self._table.fixed[nodes_of(families)]] = np.inf  # no density reaches a constant
        return np.where(alike, self.entropies(families, alike), cross)

    def _alike(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        """Where an environment's own conditional stands in for the observational one: no test tells them apart.

        A curve fitted to observational rows says nothing of the regions that an intervention reaches, and
        its error there would refute the true graph.
        """
        targeted = self.layout.targeted(families)
        return (
            np.zeros_like(targeted)
            if rule(fit) != "observational"
            else ~targeted & ~(self.changes(families) < CHANGED)
        )

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        table, positions, own = self._table, self.rows.subsample_positions, own | self._alike(families, fit)
        places = [where[at] for where, at in zip(table.places, positions)]
        shared, (corrected, alone) = self._shared(families, fit), self._own(families, own)
        every, kept = np.concatenate(places), {}
        for job, density in self._fits.log_densities(shared + self._jobs(families, corrected, alone)):
            if isinstance(job[1], int):
                kept[job] = density[np.searchsorted(table.rows_of(job[1]), places[job[1]])]
            else:
                kept[job] = density[every]
        pooled = [kept[job] for job in shared]
        step, start = max(CHUNK // max(len(families), 1), 1), 0
        for e, size in enumerate(map(len, places)):
            here = slice(start, start + size)
            rows = [density[here] for density in pooled]
            for f in np.flatnonzero(own[:, e]).tolist():
                rows[f] = kept[families[f], e] if alone[f, e] else kept[families[f], None][here]
            for first in range(0, size, step):
                chunk = np.array([row[first : first + step] for row in rows], float)
                yield e, chunk.reshape(len(families), min(step, size - first))
            start += size

    def residuals(self, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
        table, alone = self._table, self._own(families, own)[1]
        places = [where[at] for where, at in zip(table.places, self.rows.subsample_positions)]
        every = np.concatenate(places)
        env, spans = table.env[every], list(starmap(slice, pairwise(np.cumsum([0, *map(len, places)]))))
        slots: dict[Job, list[tuple[int, np.ndarray | slice]]] = {
            self._fits.pooled(family): [(f, ~own[f, env])] for f, family in enumerate(families)
        }
        for f, e in np.argwhere(own).tolist():
            slots.setdefault((families[f], e if alone[f, e] else None), []).append((f, spans[e]))
        scores = np.empty((len(families), len(every)), np.float32)
        for ((_, source), cells), fit in zip(slots.items(), self._fits.whole(list(slots)), strict=True):
            for f, at in cells:
                rows = every[at]
                if isinstance(source, int):
                    rows = np.searchsorted(table.rows_of(source), rows)
                scores[f, at] = normal_scores(fit.residuals.take(rows, 1), fit.continuous)
        return [scores[:, span] for span in spans]

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        new = [family for family in dict.fromkeys(families) if family not in self._changes]
        jobs = longest_first(self._shared(new, "pooled"))
        tasks = [
            (family, fit.residuals) for (family, _), fit in zip(jobs, self._fits.whole(jobs), strict=True)
        ]
        found = self._fits.run(_changes, tasks, "Testing")
        self._changes.update(zip((family for family, _ in jobs), found, strict=True))
        return np.array([self._changes[f] for f in families]).reshape(len(families), len(self.rows.sizes))

    def may_gain(self, families: Sequence[Family], parents: Sequence[int]) -> np.ndarray:
        """Rough fits see interactions and the targets' own mechanisms. A test on all rows sees weak effects."""
        larger = [(node, tuple(sorted((*some, one)))) for (node, some), one in zip(families, parents)]
        saved = np.subtract(*np.split(self.approximate_losses([*families, *larger]), 2))
        p_values, asked = (
            np.zeros(len(families)),
            grouped(np.flatnonzero(saved <= 0).tolist(), families.__getitem__),
        )
        fits = self._fits.whole(self._shared(list(asked), "pooled"))
        tasks = [
            (f, fit.residuals, [parents[i] for i in asked[f]]) for f, fit in zip(asked, fits, strict=True)
        ]
        for at, found in zip(asked.values(), self._fits.run(_dependences, tasks, "Testing"), strict=True):
            p_values[at] = found
        # A pair that is asked about from both ends needs a full fit only at the more promising one.
        ends = sorted(np.flatnonzero(~(p_values > SUSPECT)).tolist(), key=saved.__getitem__)
        suspects = list({frozenset((families[at][0], parents[at])): at for at in ends}.values())
        without, with_it = (
            self.losses([some[at] for at in suspects], "pooled") for some in (families, larger)
        )
        # With few rows, luck in the choice of terms parts two fits by more than their rows show.
        return np.isin(np.arange(len(families)), np.array(suspects)[without - with_it > self._luck])

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        """A nominal count, since a fit picks its own smoothness: four per continuous parent."""
        states = self.rows.states
        effects = [4 if s is None else min(len(s) - 1, 8) for s in states]
        outputs = [1 if s is None else min(len(s) - 1, 8) for s in states]
        return np.array(
            [outputs[i] * (2 + sum(effects[p] for p in parents)) for i, parents in families], float
        )

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """The margin for ties, spread over a graph's families: a reference may have a candidate's IKL too."""
        return np.full(len(families), self.tie_margin / len(self.layout.variables))

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        """Held-out losses pay for their parameters already, so this is small. An approximate loss pays more."""
        return self._penalty(families, 1, 0.0001)

    def _penalty(self, families: Sequence[Family], per_parameter: float, per_edge: float) -> np.ndarray:
        """The penalty per edge does not shrink with the rows, since a misfit that buys an edge does not."""
        noise = np.sqrt(self.rows.parameter_variance / 2)[nodes_of(families)]
        edges = np.array([len(parents) for _, parents in families])
        return per_parameter * self.sizes(families) * noise + per_edge * edges

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray:
        new = sorted(set(families) - self._approximations.keys())
        # A search waits for each answer, so even a few families are shared out, and evenly.
        size = max(ceil(len(new) / max(2 * ceil(len(new) / (2 * BATCH)), 1)), 3)
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        for batch, losses in zip(
            batches, self._fits.run(approximate_losses, batches, "Searching"), strict=True
        ):
            self._approximations.update(zip(batch, losses))
        return np.array([self._approximations[family] for family in families]) + self._penalty(
            families, 5, 0.0017
        )

    def associations(self) -> np.ndarray:
        return associations(self._table)


def _changes(table: FoldedRows, task: tuple[Family, np.ndarray]) -> np.ndarray:
    return change_p_values(table, *task)


def _dependences(table: FoldedRows, task: tuple[Family, np.ndarray, list[int]]) -> np.ndarray:
    return dependence_p_values(table, *task)
