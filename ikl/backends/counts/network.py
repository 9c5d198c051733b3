"""A DAG that is searched for and fitted on some cells, as a model of all their counts."""

from collections.abc import Iterator, Sequence

import numpy as np

from ikl.backends.counts.approximate import ScoreRegressions
from ikl.backends.counts.features import Features
from ikl.backends.counts.mechanisms import Mechanisms
from ikl.backends.counts.regression import Prior, Regression, fitted
from ikl.backends.counts.sample import Sample
from ikl.backends.layout import Family
from ikl.backends.ridge import Ridge
from ikl.core.progress import progress
from ikl.graphs.order_search import OrderSearch, toggled

OFFSET = 10  # the precision per cell of a prior that holds a slope in place
NEIGHBOURS = 10  # the most associated genes, which a gene may take as parents


class Network:
    """Each gene's family and mechanisms. It starts with no edges, and each fit starts from the one before."""

    def __init__(self, features: Features) -> None:
        self.features, self._mechanisms = features, Mechanisms(features, piloted=False)
        self.families: list[Family] = [(node, ()) for node in range(len(features.sample.counts))]
        self._parameters: dict[tuple[Family, bytes | int], np.ndarray] = {}  # by pool
        genes, cells = features.sample.counts.shape
        self._pools = list(map(self._mechanisms.untargeted, range(genes)))
        self._targets: list[list[int]] = [np.flatnonzero(row).tolist() for row in features.sample.targets]
        self._edge = np.log(cells * genes**2) / (2 * cells)  # the extended BIC's price of a slope
        self.offset = False  # whether the log depth has the slope 1 for all genes

    def on(self, sample: Sample) -> "Network":
        """The same network for other cells, which are yet to be given depths."""
        other = Network(self.features.on(sample))
        other._mechanisms.inflation = self._mechanisms.inflation
        other.families, other._parameters = self.families, self._parameters
        return other

    @property
    def penalty(self) -> float:
        """The price of its edges, in nats per cell."""
        return float(self._edge * sum(len(parents) for _, parents in self.families))

    def _fit(self, family: Family, pool: bytes | int) -> Regression:
        node, mechanisms, width = family[0], self._mechanisms, self.features.width
        (view, weights), (prior, slopes) = mechanisms.view(pool), mechanisms.prior(family)
        if self.offset:
            prior = Prior(*np.array(prior))
            prior.mean[width - 2], prior.precision[width - 2 : width] = 1, OFFSET * len(weights)
        known = self._parameters
        if ((node, ()), pool) not in known:
            first = mechanisms.fit((node, ()), pool)
            known[(node, ()), pool] = first.parameters
            if not (family[1] or self.offset):
                return first
        if (start := known.get((family, pool))) is None:
            start = np.zeros(len(slopes))
            start[~slopes] = known[(node, ()), pool]
        fit = fitted(view.at(family, start), weights, prior)
        known[family, pool] = fit.parameters
        return fit

    def _fit_all(self, family: Family) -> Regression:
        """Fit a family's own mechanisms, and the shared one, which is returned."""
        for env in self._targets[family[0]]:
            self._fit(family, env)
        return self._fit(family, self._pools[family[0]])

    def regressions(self, refit: bool) -> Iterator[list[tuple[slice, Regression]]]:
        """For each gene, its shared mechanism on all cells, and then its own on those where it is a target."""
        spans, known = self.features.sample.spans, self._parameters
        for family, pool, targets in zip(
            progress(self.families, "Modelling depth"), self._pools, self._targets
        ):
            if refit:
                shared = self._mechanisms.everywhere(family, self._fit_all(family))
            else:
                shared = self.features.whole.at(family, known[family, pool])
            yield [
                (slice(None), shared),
                *((spans[e], shared.on(spans[e], known[family, e])) for e in targets),
            ]

    def search(self) -> None:
        """Go on to the DAG of least extended BIC that a search finds."""
        genes, cells = self.features.sample.counts.shape
        pooled = [self._fit_all((node, ())).parameters for node in progress(range(genes), "Modelling depth")]
        own = {(i, env): self._parameters[(i, ()), env] for i in range(genes) for env in self._targets[i]}
        regressions = ScoreRegressions(self.features, np.arange(cells), pooled, own)
        near = np.zeros((genes, genes), bool)
        np.put_along_axis(near, np.argsort(-regressions.associations(), 1)[:, :NEIGHBOURS], True, 1)
        # As a parent, a total would stand in for the depth, and leave that free to take up real dependence.
        eligible = np.arange(genes) < genes - self.features.sample.totals
        near = (near | near.T) & ~np.eye(genes, dtype=bool) & eligible
        allowed = [np.flatnonzero(row).tolist() for row in near]
        regressions.prefetch(allowed)

        def costs(families: Sequence[Family]) -> np.ndarray:
            return self._edge * np.array([len(parents) for _, parents in families]) - regressions.savings(
                families
            )

        self.families = OrderSearch(costs, [parents for _, parents in self.families]).run(allowed)
        self.families = list(map(self._pruned, self.families))

    def _pruned(self, family: Family) -> Family:
        """A family without the parents that only the search's approximation called for, by Wald's statistic."""
        (node, parents), pool = family, self._pools[family[0]]
        if not parents:
            return family
        fit, weights = self._fit(family, pool), self._mechanisms.view(pool)[1]
        ridge = Ridge(fit.information(weights=weights)[0], self._mechanisms.prior(family)[0].precision)
        slopes = self.features.width + np.arange(2 * len(parents)).reshape(2, -1).T
        gains = ridge.wald(slopes, fit.parameters[slopes][..., None])[:, 0] / (2 * weights.sum())
        if gains.min() > self._edge:
            return family
        return self._pruned((node, toggled(parents, parents[gains.argmin()])))
