"""Runs that fit a network with a hidden depth to some cells, and the choice among them.

The likelihood has many local optima, so runs start from several guesses. `level` is the roughest, for each cell.
"""

from typing import NamedTuple

import numpy as np

from ikl.backends.counts.features import SCALE, Features
from ikl.backends.counts.marginal import Marginal
from ikl.backends.counts.network import Network
from ikl.backends.counts.posterior import Chain
from ikl.backends.counts.sample import Sample
from ikl.core.environments import generator
from ikl.core.progress import progress

FEW_GENES = 16  # among more, one start is enough
STEPS = 3  # of EM between two searches
OFFSET_ROUNDS, ROUNDS = 2, 4  # the searches in a run with an offset, and the most in a free one
PARAMETERS, SCORES = 1000, 1 << 25  # the most for Newton's method. A score is one parameter's in one cell.
SPREAD = 0.5  # of the log depths at the start


class Run(NamedTuple):
    """A chain at the end of a run, and its `Marginal.loss`."""

    loss: float
    chain: Chain


def few(sample: Sample) -> bool:
    """Whether the genes are so few that the depth can pass for edges, and edges for a depth."""
    return len(sample.counts) > 1 and len(sample.counts) - sample.totals <= FEW_GENES


def started(sample: Sample, level: np.ndarray) -> Chain:
    """A network with no edges, given depths that follow the level."""
    logs = np.log(SCALE) + SPREAD * (level - level.mean()) / (level.std() or 1)
    return Chain(Network(Features(sample, np.exp(logs))), logs)


def with_offset(sample: Sample, level: np.ndarray) -> Run:
    """The best run that holds the depth to an offset, so that it cannot turn into a program of some genes.

    Parents act per unit of depth, or among few genes perhaps by their counts.
    """
    runs = []
    for relative in (True, False) if few(sample) else (True,):
        chain = started(sample, level)
        rises = [curves.rises(x) for curves, x in zip(chain.network.features.curves, sample.counts)]
        chain.network.offset = relative * np.array(rises)
        chain.advance(refit=True)
        for _ in progress(range(OFFSET_ROUNDS), "Imputing depth"):
            chain.network.search()
            _step(chain)
        runs.append(Run(Marginal(chain).loss(), chain))
    return _least(runs)


def best(offset: Run, level: np.ndarray) -> Run:
    """The best run in which the depth's slopes are free, unless each is worse than the run with an `offset`.

    Real genes share programs too, and a free depth fits better if it takes one up. Such a depth shows itself by
    following the interventions far more than the offset does, and is passed over.
    """
    anchor = offset.chain
    sample, starts = anchor.network.features.sample, [anchor.copy()]
    starts[0].network.offset = None
    if few(sample):
        starts += [_step(started(sample, level)), started(sample, _sparsest(sample))]
    most = 2 * anchor.shift + anchor.network.price * len(sample.sizes)
    runs = [run for run in map(settled, starts) if run.chain.shift <= most]
    return _least(runs) if runs else offset


def settled(chain: Chain, rounds: int = ROUNDS) -> Run:
    """Search and fit in turn while that helps."""
    run, cells = Run(np.inf, chain), len(chain.logs)
    for _ in progress(range(rounds), "Imputing depth"):
        network = (chain := chain.copy()).network
        network.search()
        if run.loss < np.inf and network.families == run.chain.network.families:
            break
        if network.offset is None and len(network.prior.mean) <= min(cells, PARAMETERS, SCORES // cells):
            Marginal(chain).fit()
        else:
            _step(chain)
        last, run = run.loss, _least([Run(Marginal(chain).loss(), chain), run])
        if run.loss > last - network.price / 2:
            break
    return run


def _least(runs: list[Run]) -> Run:
    return min(runs, key=lambda run: run.loss)


def _step(chain: Chain) -> Chain:
    for _ in range(STEPS):
        chain.advance(refit=True)
    return chain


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
