"""The fits that a backend has asked for: made in batches, on all cores, and cached."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ikl.backends.layout import Family
from ikl.backends.nonlinear.conditional import Conditional, fit_conditional
from ikl.backends.nonlinear.corrections import corrected, refined
from ikl.backends.nonlinear.extrapolation import fit_shared
from ikl.backends.nonlinear.table import BUDGET, FoldedRows, Recent
from ikl.backends.parallel import client, spread
from ikl.backends.workers import Workers
from ikl.core.progress import progress

T = TypeVar("T")
# The mechanism that a pool of environments shares, one environment's own, or (None) the pooled one's corrections.
Job = tuple[Family, tuple[bool, ...] | int | None]


class Fits:
    """One environment's own fit covers its rows, in the table's order. The others cover all rows."""

    def __init__(self, table: FoldedRows) -> None:
        self.table, self._workers = table, Workers(table)
        kept = max(BUDGET // len(table.env), 128)
        self._fits: Recent[Conditional] = Recent(kept // 8)
        self._densities: Recent[np.ndarray] = Recent(kept)  # the part of a fit that is read again and again
        self._own: Recent[Conditional] = Recent(kept * len(table.sizes) // 8)
        self._losses: dict[Job, np.ndarray] = {}
        self._hints: dict[Family, np.ndarray] = {}

    def run(self, function: Callable[[FoldedRows, Any], T], items: list[Any], verb: str) -> Iterator[T]:
        """Results in order, from the cluster or this machine's cores."""
        made = (
            spread(function, self.table, items)
            if len(items) > 1 and client()
            else self._workers.map(function, items)
        )
        return progress(made, verb, len(items))

    def pooled(self, family: Family) -> Job:
        """The job of the mechanism that is shared wherever the node is no target."""
        return family, tuple((~self.table.targets[family[0]]).tolist())

    def whole(self, jobs: Sequence[Job]) -> Iterator[Conditional]:
        """The fits of distinct jobs, in order."""
        cached = {job: fit for job in jobs if (fit := self._cache(job).values.get(job))}
        made = self.run(_fit, self._tasks([job for job in jobs if job not in cached]), "Fitting")
        for job in jobs:
            fit = self._cache(job).put(job, cached.get(job) or next(made))
            if not isinstance(job[1], int):
                self._densities.put(job, fit.log_density)
            if fit.hints is not None:
                self._hints[job[0]] = fit.hints
            yield fit
        next(made, None)  # closes the progress bar

    def _cache(self, job: Job) -> Recent[Conditional]:
        return self._own if isinstance(job[1], int) else self._fits

    def _tasks(self, jobs: list[Job]) -> list[tuple[Job, Any]]:
        """Each job with what it builds on. A pooled fit that has left the cache is made again on the way."""
        table, refits, starts = self.table, dict[Job, list[int]](), dict[Job, Any]()
        for family, source in jobs:
            if source is None:
                starts[family, None] = self._fits.values.get(self.pooled(family))
            elif isinstance(source, int) and not table.targets[family[0], source]:
                refits.setdefault((family, None), []).append(source)
        for job, density in self.log_densities(list(refits)) if refits else ():
            starts |= {(job[0], env): density[table.rows_of(env)] for env in refits[job]}
        return [(job, starts.get(job)) for job in jobs]

    def log_densities(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, np.ndarray]]:
        """Each distinct job with its rows' log-densities."""
        known = {job: self._densities.values.get(job) for job in jobs}
        yield from ((job, density) for job, density in known.items() if density is not None)
        missing = longest_first([job for job, density in known.items() if density is None])
        yield from zip(missing, (fit.log_density for fit in self.whole(missing)), strict=True)

    def hints(self, families: Sequence[Family]) -> np.ndarray:
        """Family by environment: the nats in all that a correction of the pooled fit could gain."""
        self.losses([self.pooled(family) for family in families])
        self.losses([(family, None) for family in families])
        return np.array([self._hints[family] for family in families])

    def losses(self, jobs: Sequence[Job]) -> list[np.ndarray]:
        """Each job's loss in every environment. One environment's own has its one value throughout."""
        table = self.table
        for job, density in self.log_densities([job for job in jobs if job not in self._losses]):
            if isinstance(job[1], int):
                self._losses[job] = np.broadcast_to(-density.mean(dtype=float), table.sizes.shape)
            else:
                self._losses[job] = -np.bincount(table.env, density) / table.sizes
        return [self._losses[job] for job in jobs]


def longest_first(jobs: list[Job]) -> list[Job]:
    """An order in which no core is left alone with a long fit at the end."""
    return sorted(jobs, key=lambda job: (isinstance(job[1], int), -len(job[0][1])))


def _fit(table: FoldedRows, task: tuple[Job, Any]) -> Conditional:
    (family, source), start = task
    if source is None:
        return corrected(table, family, start or fit_shared(table, family, ~table.targets[family[0]]))
    if isinstance(source, tuple):
        return fit_shared(table, family, np.array(source))
    # Outside the targets this fit only adds to the corrected pooled one.
    fit = fit_conditional(
        table, family, table.rows_of(source), np.ones(table.sizes[source]), plain=start is not None
    )
    density = fit.log_density if start is None else refined(table, source, start, fit.log_density)
    return replace(fit, log_density=density, predictions=None)
