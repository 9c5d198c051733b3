"""Family statistics from zero-inflated negative binomial regressions."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from itertools import chain
from typing import cast

import numpy as np

from ikl.backends.base import SampleBackend
from ikl.backends.counts.approximate import ScoreRegressions
from ikl.backends.counts.cells import Cells
from ikl.backends.counts.changes import change_p_values
from ikl.backends.counts.depth import depths_of
from ikl.backends.counts.features import PARENT, Features, View
from ikl.backends.counts.mechanisms import Mechanisms, Shared
from ikl.backends.counts.regression import Regression
from ikl.backends.counts.sums import Sums
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.layout import Family, Pool, nodes_of
from ikl.backends.rows import Rows
from ikl.core.counts import Form
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.progress import progress

SLAB = 1 << 25  # log-densities held at a time
SEARCHED = 30_000  # rows behind the approximate losses


class Counts(SampleBackend):
    """Each count given its parents, the sequencing depth and the covariates."""

    name = "counts"
    class_budget = 2000
    rows: Cells

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        self.rows = cells = Cells(envs)
        self.layout, (depths, note) = cells.layout, depths_of(cells, envs.depth)
        self.notes = (note,)
        if cells.form != Form():
            self.notes += (f"The values are {cells.form}, and the counts behind them were scored.",)
        if (used := cells.sizes.sum()) < cells.available:
            self.notes += (f"The counts estimator used a random {used:,} of the {cells.available:,} rows.",)
        self._features = Features(cells.sample, depths)
        self._mechanisms = Mechanisms(self._features)
        self._fits: dict[tuple[Family, bytes], Shared] = {}
        self._own_fits: dict[tuple[Family, int], tuple[np.ndarray, float]] = {}
        self._changes: dict[Family, np.ndarray] = {}

    def _pools(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        """The pools as masks. A node that every environment targets has none, and gets them all."""
        pools = self.layout.pool(families, fit) > 0
        return pools | ~pools.any(1, keepdims=True)

    def _sums(self, family: Family, pool: np.ndarray) -> Sums:
        """A fit's sums. They are too large to keep, but its summary is kept."""
        if known := self._fits.get((family, pool.tobytes())):
            return self._mechanisms.sums(family, pool, known.parameters)
        sums = self._mechanisms.sums(family, pool)
        self._fits[family, pool.tobytes()] = self._mechanisms.shared(family, pool, sums)
        return sums

    def _shared(self, families: Sequence[Family], fit: Pool) -> list[Shared]:
        jobs = [(family, pool.tobytes()) for family, pool in zip(families, self._pools(families, fit))]
        new = sorted(set(jobs) - self._fits.keys(), key=lambda job: (job[0][0], job[1]))
        for family, pool in progress(new, "Fitting") if new else ():
            self._sums(family, np.frombuffer(pool, bool))
        return [self._fits[job] for job in jobs]

    def _near(self, families: Sequence[Family], where: np.ndarray) -> dict[int, Shared]:
        """By position, the pooled fits of the families that have a cell in a mask outside their targets."""
        asked = np.flatnonzero((where & ~self.layout.targeted(families)).any(1)).tolist()
        return dict(zip(asked, self._shared([families[f] for f in asked], "pooled")))

    def _own(
        self, families: Sequence[Family], where: np.ndarray
    ) -> list[dict[int, tuple[np.ndarray, float]]]:
        """For each family, the parameters and the entropy of its cells in a mask that need fits of their own."""
        targeted, near = self.layout.targeted(families), self._near(families, where)
        needed = targeted.copy()
        for f, shared in near.items():
            needed[f] |= shared.refit
        found: list[dict[int, tuple[np.ndarray, float]]] = [{} for _ in families]
        cells = sorted(np.argwhere(where & needed).tolist(), key=lambda cell: (cell[1], families[cell[0]]))
        for f, env in progress(cells, "Fitting environments") if cells else ():
            if (key := (families[f], env)) not in self._own_fits:
                self._own_fits[key] = self._mechanisms.own(*key, None if targeted[f, env] else near[f])
            found[f][env] = self._own_fits[key]
        return found

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        entropies = np.zeros(where.shape)
        for f, shared in self._near(families, where).items():
            entropies[f] = shared.losses - shared.divergences
        for row, fits in zip(entropies, self._own(families, where)):
            row[list(fits)] = [entropy for _, entropy in fits.values()]
        return entropies

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        losses = [shared.losses for shared in self._shared(families, fit)]
        return np.reshape(losses, (len(families), len(self.rows.sizes)))

    @property
    def _subsample(self) -> tuple[np.ndarray, np.ndarray]:
        """The subsample's rows among all cells, and their environments."""
        rows = self.rows.sample.rows(self.rows.subsample_positions)
        return rows, self.rows.sample.envs[rows]

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        pools, shared = self._pools(families, fit), self._shared(families, fit)
        near, fits, step = (
            self._near(families, own),
            self._own(families, own),
            SLAB // (len(families) + 1) + 1,
        )
        every, envs = self._subsample
        for start in range(0, len(every), step):
            rows, env_of = every[start : start + step], envs[start : start + step]
            view, spans, slab = (
                View(self._features, rows),
                _runs(env_of),
                np.empty((len(own), len(rows)), np.float32),
            )
            evaluated, counts = (
                lru_cache(2)(partial(_evaluated, view)),
                np.bincount(env_of, minlength=own.shape[1]),
            )
            for f in progress(sorted(range(len(families)), key=families.__getitem__), "Scoring rows"):
                regression = evaluated(families[f], shared[f])
                slab[f] = regression.rows.log_probabilities
                if f in near:  # to first order, as the entropies are to second
                    pooled, steps = evaluated(families[f], near[f]), near[f].steps.T.astype(np.float32)
                    moved = np.einsum("kn,kn->n", steps.repeat(counts, 1), pooled.scores)
                    np.copyto(slab[f], pooled.rows.log_probabilities + moved, where=own[f].repeat(counts))
                for env in fits[f].keys() & spans.keys():
                    slab[f, spans[env]] = regression.on(spans[env], fits[f][env][0]).rows.log_probabilities
                if len(drift := shared[f].drift[~own[f, ~pools[f]]]):
                    pull = self._mechanisms.weights(pools[f]) * self.rows.sizes
                    slab[f] += pull.repeat(counts) * (drift.sum(0) @ regression.scores)
            yield from ((env, slab[:, at].astype(float)) for env, at in spans.items())

    def on_rows(self, rows: Rows) -> "Counts":
        other = copy(self)
        other.rows = cast(Cells, rows)
        return other

    def residuals(self, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
        shared, fits = self._shared(families, "pooled"), self._own(families, own)
        rows, envs = self._subsample
        view, spans = View(self._features, rows), _runs(envs)
        found = np.empty((len(families), len(rows)), np.float32)
        for f, family in enumerate(progress(families, "Scoring rows")):
            regression = view.at(family, shared[f].parameters)
            found[f] = regression.residuals
            for env in np.flatnonzero(own[f]).tolist():
                stepped = shared[f].parameters + shared[f].steps[env].clip(-1, 1)
                parameters = fits[f][env][0] if env in fits[f] else stepped
                found[f, spans[env]] = regression.on(spans[env], parameters).residuals
            found[f] = _levelled(found[f], regression.response.y, envs)
        return [found[:, at] for at in spans.values()]

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        if isinstance(model, GaussianModel) or self.rows.form != Form():
            raise IKLError(
                "These data are scored as counts, so a model must give the probabilities of raw counts. Pass "
                'its graph, or choose estimator="gaussian" or "nonlinear" to score densities of the values.'
            )
        return super().model_cross_entropies(model)

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        new = sorted(set(families) - self._changes.keys())
        baselines = self.layout.weights(self.layout.control_fit) > 0
        for family, pool in zip(progress(new, "Testing"), self._pools(new, "pooled")) if new else ():
            self._changes[family] = change_p_values(self._sums(family, pool), baselines[family[0]])
        p_values = [self._changes[family] for family in families]
        return np.reshape(p_values, (len(families), len(self.rows.sizes)))

    @cached_property
    def _slope_sizes(self) -> np.ndarray:
        """Child by parent: how many of a parent's slopes the data decide, and not the prior."""
        cells, sampled = self.rows, self.rows.sampled
        spreads = np.array(
            [curves(x[sampled]).var(1) for curves, x in zip(self._features.curves, cells.counts)]
        )
        means, variances = cells.counts[:, sampled].mean(1), cells.counts[:, sampled].var(1)
        worth = len(cells.sizes) ** 2 / (1 / cells.sizes).sum()
        information = worth * means**2 / np.maximum(variances, means + 1e-9)
        inflation = np.array([self._mechanisms.inflation(node) for node in range(len(means))])
        slopes = (information, spreads[:, 0]), (information, spreads[:, 1]), (inflation, spreads[:, 0])
        return np.sum([1 - PARENT / (PARENT + np.outer(*pair)) for pair in slopes], 0) + 1e-3

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        degrees = [len(parents) for _, parents in families]
        nodes = np.repeat(nodes_of(families), degrees)
        parents = np.fromiter(chain.from_iterable(parents for _, parents in families), int)
        slopes = np.bincount(
            np.arange(len(families)).repeat(degrees), self._slope_sizes[nodes, parents], len(families)
        )
        return self._features.width + 2.0 + slopes

    @cached_property
    def _approximate(self) -> tuple[ScoreRegressions, np.ndarray]:
        """The quick regressions, and each node's loss with no parents."""
        alone: list[Family] = [(node, ()) for node in range(len(self.layout.variables))]
        pooled = [shared.parameters for shared in self._shared(alone, "pooled")]
        own = {
            (f, env): parameters
            for f, fits in enumerate(self._own(alone, self.layout.targets))
            for env, (parameters, _) in fits.items()
        }
        rows = self.rows.sample.rows(self.rows.positions(SEARCHED, least=128))
        return ScoreRegressions(self._features, rows, pooled, own), self.losses(alone, "pooled")

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray:
        regressions, alone = self._approximate
        return alone[nodes_of(families)] - regressions.savings(families)

    def prefetch(self, parents: Sequence[Sequence[int]]) -> None:
        self._approximate[0].prefetch(parents)

    def associations(self) -> np.ndarray:
        return self._approximate[0].associations()


def _evaluated(view: View, family: Family, shared: Shared) -> Regression:
    return view.at(family, shared.parameters)


def _levelled(residuals: np.ndarray, counts: np.ndarray, envs: np.ndarray) -> np.ndarray:
    """Residuals made flat where a gene is silent. They would trace its rate, and so tell of other such genes."""
    means = np.bincount(envs, residuals) / np.bincount(envs) * counts.any()
    return np.where((np.bincount(envs, counts) > 0)[envs], residuals, means[envs])


def _runs(envs: np.ndarray) -> dict[int, slice]:
    """Where each environment lies among sorted rows."""
    found = np.unique(envs, return_index=True, return_counts=True)
    return {env: slice(first, first + size) for env, first, size in np.transpose(found).tolist()}
