"""Sequencing depth as a hidden cause of all genes, drawn for each cell from its posterior.

A total of the scored genes will not do for their depth. It is noisy, which leaves them dependent, and it is their
common effect, which makes them so. But if the counts X and the depth L follow a model, then X and a draw from
p(L | X) follow that same model. So the draw can stand for L as if that had been measured, and given it the true
graph scores 0. The model is a network with one more parent for every gene, fitted by stochastic EM.
"""

import numpy as np

from ikl.backends.counts.features import SCALE, Features
from ikl.backends.counts.network import Network
from ikl.backends.counts.posterior import Chain
from ikl.backends.counts.sample import Sample
from ikl.core.environments import generator
from ikl.core.progress import progress

# Among many genes each says little of the depth, so the model needs fewer cells, and EM fewer steps.
CELLS, VALUES = 4096, 1 << 20  # it is fitted to so many cells, or to so many counts if that is more
ROUND, ROUNDS, FITS = 3, 4, 150  # the most steps between two searches, searches in a run, and fits in a run
FEW_GENES = 16  # among which the depth can take up an edge for good, so that EM needs several starts
SHOWN = 3.0  # standard errors at which a score test shows a depth
SPREAD = 0.5  # of the log depths at the start


class Imputation:
    """The depths of some cells. The sample's totals, if any, are together `worth` so many genes."""

    def __init__(self, sample: Sample, worth: float = 0.0) -> None:
        self._few = len(sample.counts) > 1 and len(sample.counts) - sample.totals + worth <= FEW_GENES
        self._sample, self._level = sample, np.zeros(sample.counts.shape[1])
        # EM starts from the unscored genes if there are any, since it would keep to a program of the scored ones.
        # Else genes count equally: from their total, it would keep to the most expressed one.
        for logs in map(np.log1p, progress(sample.counts[-sample.totals :], "Modelling depth")):
            self._level += logs / (logs.std(dtype=float) or 1)
        self._order = np.lexsort((self._level, sample.envs))  # so that the order of the rows decides nothing

    def _rows(self, cells: int) -> np.ndarray:
        """About so many cells, the same number from each environment that has them."""
        rng, sizes = generator(0, "depth"), self._sample.sizes
        each = max(cells // len(sizes), 8) if cells < sizes.sum() else cells
        return self._order[self._sample.rows([np.sort(rng.permutation(n)[:each]) for n in sizes])]

    def needed(self) -> bool:
        """A score test for an offset that all genes share, under the best network without one."""
        network = Network(Features(self._sample.take(rows := self._rows(CELLS))))
        network.search()
        sums, squares = np.zeros((2, len(rows)))
        for pieces in network.regressions(refit=True):
            scores = np.empty(len(sums))
            for at, regression in pieces:
                scores[at] = regression.rows.scores[0]
            sums, squares = sums + scores, squares + scores**2
        pairs = sums**2 - squares
        return bool(pairs.sum() > SHOWN * np.linalg.norm(pairs))

    def depths(self) -> np.ndarray:
        """A draw for every cell."""
        genes, cells = self._sample.counts.shape
        rows = self._rows(CELLS)
        chain = self._best(self._sample.take(rows), self._level[rows])
        if genes * ROUND < FITS:
            if len(more := self._rows(max(VALUES // genes, CELLS))) > len(rows):
                chain, rows = self._extended(chain, rows, more), more
            _run(chain)
        if len(rows) < cells:
            chain, rows = self._extended(chain, rows, self._order), self._order
            if genes < FITS:  # among more, the posterior is normal and the jump was a draw
                chain.advance(refit=False)
        return np.exp(chain.logs[np.argsort(rows)])

    def _best(self, sample: Sample, level: np.ndarray) -> Chain:
        """The best of the runs from each start."""
        first = _chain(sample, level)
        for _ in range(ROUND if len(sample.counts) * ROUND < FITS else 1):
            first.advance(refit=True)
        _run(first)
        if not self._few:
            return first
        offset, sparse = _chain(sample, level), _chain(sample, _sparsest(sample))
        offset.network.offset = True
        offset.advance(refit=True)
        _run(offset, 2)
        offset.network.offset = False
        _run(offset, 2)
        _run(sparse)
        return min(first, offset, sparse, key=Chain.loss)

    def _extended(self, chain: Chain, rows: np.ndarray, more: np.ndarray) -> Chain:
        """A chain for more cells."""
        guess = np.polyval(np.polyfit(self._level[rows], chain.logs, 1), self._level[more])
        wider = Chain(chain.network.on(self._sample.take(more)), guess)
        wider.jump()
        return wider


def _chain(sample: Sample, level: np.ndarray) -> Chain:
    logs = np.log(SCALE) + SPREAD * (level - level.mean()) / (level.std() or 1)
    return Chain(Network(Features(sample, np.exp(logs))), logs)


def _run(chain: Chain, rounds: int = ROUNDS) -> None:
    """Search for the network and take steps of EM in turn."""
    steps = max(FITS // len(chain.network.families), 1)
    for step in progress(range(min(steps, rounds * ROUND)), "Imputing depth"):
        if step % ROUND == 0:
            chain.network.search()
        chain.advance(refit=True)


def _sparsest(sample: Sample) -> np.ndarray:
    """A draw of the common factor that leaves the fewest partial correlations among the logs of the counts.

    A factor adds w w' to them, and is w'x plus a standard normal, up to scale.
    """
    logs = np.log1p(sample.counts, dtype=float)
    logs = np.hstack([logs[:, at] - logs[:, at].mean(1, keepdims=True) for at in sample.spans])
    precision = np.linalg.inv(logs @ logs.T / logs.shape[1] + 1e-6 * np.eye(len(logs)))
    roots, others = np.sqrt(precision.diagonal()), 1 - np.eye(len(logs))
    partial, tried = -precision / np.outer(roots, roots), np.linspace(-1, 1, 401)
    w = np.full(len(logs), np.sqrt(max(np.median(partial[others > 0]), 1e-3)))
    for scale in np.geomspace(0.1, 1.5 / np.sqrt(logs.shape[1]), 12):  # of a Cauchy loss, down to the noise
        for gene, row in enumerate(partial):
            w[gene] = tried[(np.log1p(((row - np.outer(tried, w)) / scale) ** 2) @ others[gene]).argmin()]
    return (w * roots) @ logs + generator(0, "factor").standard_normal(logs.shape[1])
