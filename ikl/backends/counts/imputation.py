"""Sequencing depth as a hidden cause of all genes, drawn for each cell from its posterior.

A total of the scored genes will not do for their depth. It is noisy, which leaves them dependent, and it is their
common effect, which makes them so. But if the counts X and the depth L follow a model, then X and a draw from
p(L | X) follow that same model. So the draw can stand for L as if that had been measured, and given it the true
graph scores 0. The model is a network with one more parent for every gene.
"""

from functools import cached_property

import numpy as np

from ikl.backends.counts import runs
from ikl.backends.counts.features import Features
from ikl.backends.counts.network import Network
from ikl.backends.counts.posterior import Chain
from ikl.backends.counts.sample import Sample
from ikl.core.environments import generator
from ikl.core.progress import progress

CELLS, VALUES = 4096, 1 << 20  # the model is fitted to so many cells, or to so many counts if that is more
MANY_GENES = 50  # among which each says so little of the depth that two steps of EM will do
COMPARED = 8  # environments on which fits are compared, since each target's own mechanism takes time
SHOWN = 3.0  # standard errors at which a score test shows a depth


class Imputation:
    """The depths of some cells."""

    def __init__(self, sample: Sample) -> None:
        sample = sample.varying()  # a constant would argue against any depth
        self._sample, self._level = sample, np.zeros(sample.counts.shape[1])
        # EM starts from the unscored genes if there are any, since it would keep to a program of the scored ones.
        # Else genes count equally: from their total, it would keep to the most expressed one.
        for logs in map(np.log1p, progress(sample.counts[-sample.totals :], "Modelling depth")):
            self._level += logs / (logs.std(dtype=float) or 1)
        self._order = np.lexsort((self._level, sample.envs))  # so that the order of the rows decides nothing
        self._first = self._rows(CELLS)

    def _rows(self, cells: int) -> np.ndarray:
        """About so many cells, the same number from each environment that has them."""
        rng, sizes = generator(0, "depth"), self._sample.sizes
        each = max(cells // len(sizes), 8) if cells < sizes.sum() else cells
        return self._order[self._sample.rows([np.sort(rng.permutation(n)[:each]) for n in sizes])]

    @cached_property
    def _offset(self) -> runs.Run:
        return runs.with_offset(self._sample.take(self._first), self._level[self._first])

    @cached_property
    def _free(self) -> runs.Run:
        return runs.best(self._offset, self._level[self._first])

    def needed(self) -> bool:
        """Whether the genes share an offset, which the best network without one does not explain.

        A score test tells. But among few genes edges can take the offset up, so the fits are compared too.
        """
        if len(self._sample.counts) == 1:
            return False
        network = Network(Features(sample := self._sample.take(self._first)))
        network.search()
        (sums, squares), loss = np.zeros((2, len(self._first))), network.penalty
        for pieces in network.regressions(refit=True):
            scores, log_probabilities = np.empty((2, len(sums)))
            for at, regression in pieces:
                log_probabilities[at], (scores[at], *_) = regression.rows
            sums, squares, loss = sums + scores, squares + scores**2, loss - log_probabilities.sum()
        pairs = sums**2 - squares
        if pairs.sum() > SHOWN * np.linalg.norm(pairs):
            return True
        if len(sample.sizes) > COMPARED:
            return Imputation(self._sample.largest(COMPARED)).needed()
        # The depths' spread costs as much as an edge, and each environment's mean a nat.
        genes, loss = len(sample.counts), loss - network.price - len(sample.sizes)
        # Along a strong chain the offset fits badly. A free depth pays as a parent of every gene.
        return genes < MANY_GENES and (
            self._offset.loss < loss or self._free.loss + genes * network.price < loss
        )

    def depths(self) -> np.ndarray:
        """A draw for every cell."""
        (genes, cells), rows = self._sample.counts.shape, self._first
        if genes < MANY_GENES:
            chain = self._free.chain
            if len(more := self._rows(max(VALUES // genes, CELLS))) > len(rows):
                chain, rows = runs.settled(self._extended(chain, rows, more), rounds=1).chain, more
        else:
            chain = runs.started(self._sample.take(rows), self._level[rows])
            chain.advance(refit=True)
            chain.network.search()
            chain.advance(refit=True)
        if len(rows) < cells:
            chain, rows = self._extended(chain, rows, self._order), self._order
            if genes < MANY_GENES:  # among more, the posterior is normal and the jump was a draw
                chain.advance(refit=False)
        return np.exp(chain.logs[np.argsort(rows)])

    def _extended(self, chain: Chain, rows: np.ndarray, more: np.ndarray) -> Chain:
        """A chain for more cells."""
        guess = np.polyval(np.polyfit(self._level[rows], chain.logs, 1), self._level[more])
        wider = Chain(chain.network.on(self._sample.take(more)), guess)
        wider.jump()
        return wider
