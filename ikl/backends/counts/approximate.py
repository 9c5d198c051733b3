"""Approximate losses, for searches and baselines: what log(1 + parents) explains of a parentless fit's scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ikl.backends.counts.features import PARENT, Features, View
from ikl.backends.counts.regression import Regression
from ikl.backends.layout import Family
from ikl.backends.ridge import Ridge
from ikl.core.names import grouped
from ikl.core.progress import progress

KEPT = 64  # parents whose moments a node keeps for the next question
BATCH = 1 << 20  # moments of families that wait to be solved together


class Moments(NamedTuple):
    """One node's mechanisms, shared and own: the moments of some parents and its scores, which come last."""

    positions: dict[int, int]
    products: np.ndarray
    shares: np.ndarray
    rows: np.ndarray


class ScoreRegressions:
    """Least squares on products of all pairs of genes, which are taken once."""

    def __init__(
        self,
        features: Features,
        rows: np.ndarray,
        pooled: Sequence[np.ndarray],
        own: Mapping[tuple[int, int], np.ndarray],
    ) -> None:
        """`pooled` has each node's shared parameters with no parents, and `own` those of each target."""
        sample = features.sample
        self._targets, sizes = sample.targets, np.bincount(sample.envs[rows])
        self._spans = [slice(end - n, end) for end, n in zip(np.cumsum(sizes), sizes)]
        # Environments count equally, except that a small one's noise is not let to swamp the search.
        self._weights = 1 / np.maximum(sizes, np.median(sizes))
        self._sizes, root = sizes, np.sqrt(self._weights).astype(np.float32).repeat(sizes)
        genes, view = len(pooled), View(features, rows)
        self._logs = np.empty((genes + features.width, len(rows)), np.float32)
        self._logs[genes:] = np.linalg.qr((features.given[:, rows] * root).T)[0].T
        self._scores = np.empty((genes, len(rows)), np.float32)
        for node, parameters in enumerate(progress(pooled, "Relating genes")):
            self._logs[node] = features.curves[node].log(view.response(node).y) * root
            self._scores[node] = _straightened(view.at((node, ()), parameters))
        for (node, env), parameters in own.items():
            at = self._spans[env]
            self._scores[node, at] = _straightened(View(features, rows[at]).at((node, ()), parameters))
        self._scores *= root
        self._gram, self._cross = _products(self._logs, self._logs), _products(self._scores, self._logs)
        self._squares = np.vecdot(self._scores, self._scores)
        self._kept: dict[int, Moments] = {}

    def savings(self, families: Sequence[Family]) -> np.ndarray:
        """What each family's parents take off its node's loss."""
        saved, held = np.zeros(len(families)), 0
        waiting: dict[int, list[tuple[np.ndarray, ...]]] = defaultdict(list)
        asked = [f for f, (_, parents) in enumerate(families) if parents]
        nodes = grouped(asked, lambda f: families[f][0]).items()
        for left, (node, members) in enumerate(progress(nodes, "Trying parents"), 1 - len(nodes)):
            moments = self._moments(node, {parent for f in members for parent in families[f][1]})
            for degree, at in grouped(members, lambda f: len(families[f][1])).items():
                used = np.array([[*map(moments.positions.__getitem__, families[f][1]), -1] for f in at])
                blocks = moments.products[:, used[:, :, None], used[:, None]].reshape(
                    -1, degree + 1, degree + 1
                )
                each = len(at)
                owners = np.array(at * len(moments.rows))
                waiting[degree].append(
                    (owners, blocks, moments.shares.repeat(each), moments.rows.repeat(each))
                )
                held += blocks.size
            if held > BATCH or not left:
                for parts in waiting.values():
                    owners, blocks, shares, rows = map(np.concatenate, zip(*parts))
                    np.add.at(saved, owners, shares * _saving(blocks, rows))
                waiting, held = defaultdict(list), 0
        return saved

    def prefetch(self, parents: Sequence[Sequence[int]]) -> None:
        """See `SampleBackend.prefetch`."""
        for node, some in enumerate(parents):
            if 0 < len(some) <= KEPT:
                self._moments(node, set(some))

    def _moments(self, node: int, parents: set[int]) -> Moments:
        """The moments of these parents at least, less what the given features explain."""
        if (known := self._kept.get(node)) and parents <= known.positions.keys():
            return known
        used = sorted(parents)
        columns = np.r_[used, len(self._scores) : len(self._logs)]
        products, shares, rows = map(np.array, zip(*self._parts(node, columns)))
        given, others = slice(len(used), -1), np.r_[: len(used), -1]
        gram, cross = products[:, given, given], products[:, given][:, :, others]
        ridge = Ridge(gram, 1e-6 * np.trace(gram, axis1=1, axis2=2)[:, None])
        left = products[:, others[:, None], others] - cross.mT @ ridge.solve(cross)
        moments = Moments({parent: at for at, parent in enumerate(used)}, left, shares, rows)
        if len(used) <= KEPT:
            self._kept[node] = moments
        return moments

    def _parts(self, node: int, columns: np.ndarray) -> list[tuple[np.ndarray, float, float]]:
        """For each of a node's mechanisms: the moments of these columns and its scores, its share and its rows."""
        targets, parts = self._targets[node], []
        total = np.empty((len(columns) + 1,) * 2)
        total[:-1, :-1], total[-1, -1] = self._gram[np.ix_(columns, columns)], self._squares[node]
        total[-1, :-1] = total[:-1, -1] = self._cross[node, columns]
        for env in np.flatnonzero(targets):
            at = self._spans[env]
            x = np.vstack([self._logs[columns, at], self._scores[node, at]], dtype=float)
            moments = x @ x.T
            total -= moments
            parts.append((moments / self._weights[env], 1 / len(targets), float(self._sizes[env])))
        if not targets.all():
            weights, sizes = self._weights[~targets], self._sizes[~targets]
            scale = weights @ sizes / (weights**2 @ sizes)
            parts.append((total * scale, 1 - targets.mean(), scale * weights @ sizes))
        return parts

    def associations(self) -> np.ndarray:
        """The size of each pair's correlation, given the depth and the covariates."""
        genes = len(self._scores)
        explained, whole = self._gram[:genes, genes:], self._gram.diagonal()[:genes]
        sums = self._cross[:, :genes] - self._cross[:, genes:] @ explained.T
        left = np.maximum(whole - np.vecdot(explained, explained), 1e-3 * whole)
        strength = np.abs(sums) / np.sqrt((self._squares[:, None] * left).clip(1e-20))
        return np.maximum(strength, strength.T) * (1 - np.eye(genes))


def _straightened(fit: Regression) -> np.ndarray:
    """The scores of η as (log(1 + αy) - log(1 + αμ)) / α. That is linear in a parent's log, where y / μ is not."""
    alpha = float(np.exp(fit.predictors[2]))
    return np.log1p((alpha * fit.rows.scores[0]).clip(-0.9999)) / alpha


def _products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a b', in steps that are short enough to interrupt."""
    step = max((1 << 34) // (len(a) * len(b)), 1)
    starts = progress(range(0, a.shape[1], step), "Relating genes")
    return np.asarray(sum(a[:, at : at + step] @ b[:, at : at + step].T for at in starts))


def _saving(moments: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """-log(1 - R²) / 2 for each matrix of moments, less what chance gives."""
    degree, sums = moments.shape[1] - 1, moments[:, -1, :-1]
    variances = np.maximum(moments[:, -1, -1] / rows, 1e-9)  # of a score, which is also its information
    inverses = np.linalg.inv(variances[:, None, None] * moments[:, :-1, :-1] + PARENT * np.eye(degree))
    explained = np.einsum("fi,fij,fj->f", sums, inverses, sums) / rows
    dof = degree - PARENT * np.einsum("fii->f", inverses)
    return -(np.log1p(-explained.clip(0, 0.999)) + dof / rows) / 2
