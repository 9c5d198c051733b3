"""A DAG that is searched for and fitted on some cells, as a model of all their counts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ikl.backends.counts.approximate import ScoreRegressions
from ikl.backends.counts.features import Features, View
from ikl.backends.counts.mechanisms import Mechanisms
from ikl.backends.counts.regression import Prior, Regression, fitted
from ikl.backends.counts.sample import Sample
from ikl.backends.layout import Family
from ikl.backends.ridge import Ridge
from ikl.core.progress import progress
from ikl.graphs.order_search import OrderSearch, toggled

STIFF = 1e4  # the information per cell that keeps steps from moving a slope
NEIGHBOURS, PAIRS = 10, 1000  # a gene may take as parents so many most associated ones, or so many in all


class Network:
    """Each gene's family and mechanisms. It starts with no edges, and each fit starts from the one before."""

    def __init__(self, features: Features) -> None:
        self.features, self._mechanisms = features, Mechanisms(features, piloted=False)
        self.families: list[Family] = [(node, ()) for node in range(len(features.sample.counts))]
        self._parameters: dict[tuple[Family, bytes | int], np.ndarray] = {}  # by pool
        genes, cells = features.sample.counts.shape
        self._pools = list(map(self._mechanisms.untargeted, range(genes)))
        self._targets: list[list[int]] = [np.flatnonzero(row).tolist() for row in features.sample.targets]
        self.price = float(np.log(cells * genes**2) / 2)  # of an edge in the extended BIC, in nats
        # If set, the log depth is an offset: its slope is 1, less a parent's slopes times that gene's row here.
        self.offset: np.ndarray | None = None

    def on(self, sample: Sample) -> "Network":
        """The same network for other cells, which are yet to be given depths."""
        other = Network(self.features.on(sample))
        other._mechanisms.inflation = self._mechanisms.inflation
        other.families, other._parameters = list(self.families), dict(self._parameters)
        other.offset = self.offset
        return other

    @property
    def penalty(self) -> float:
        """The price of its edges."""
        return self.price * sum(len(parents) for _, parents in self.families)

    def drop(self, node: int, parent: int) -> None:
        """Take an edge out. The new family's parameters are yet to be fitted or set."""
        self.families[node] = node, toggled(self.families[node][1], parent)

    @property
    def _keys(self) -> list[tuple[Family, bytes | int]]:
        """Every mechanism, in the order of `regressions`."""
        pools: list[list[bytes | int]] = [[pool, *own] for pool, own in zip(self._pools, self._targets)]
        return [(family, pool) for family in self.families for pool in pools[family[0]]]

    @property
    def parameters(self) -> np.ndarray:
        """Those of all mechanisms, in a row."""
        return np.concatenate([self._parameters[key] for key in self._keys])

    @parameters.setter
    def parameters(self, values: np.ndarray) -> None:
        ends = np.cumsum([len(self._mechanisms.prior(family)[0].mean) for family, _ in self._keys])
        self._parameters.update(zip(self._keys, np.split(values, ends[:-1])))

    @property
    def prior(self) -> Prior:
        """The prior of `parameters`."""
        return Prior(*np.hstack([self._mechanisms.prior(family)[0] for family, _ in self._keys]))

    def slopes(self) -> dict[tuple[int, int], np.ndarray]:
        """For each child and parent, where their edge lies among the `parameters`."""
        found, start = defaultdict[tuple[int, int], list[int]](list), 0
        for (node, parents), _ in self._keys:
            mask = self._mechanisms.prior((node, parents))[1]
            for at, parent in enumerate(parents):
                found[node, parent] += list(start + np.flatnonzero(mask)[at :: len(parents)])
            start += len(mask)
        return {edge: np.array(places) for edge, places in found.items()}

    def _fit(self, family: Family, pool: bytes | int) -> Regression:
        node, mechanisms, known = family[0], self._mechanisms, self._parameters
        (view, weights), (prior, slopes) = mechanisms.view(pool), mechanisms.prior(family)
        if ((node, ()), pool) not in known:
            first = mechanisms.fit((node, ()), pool)
            known[(node, ()), pool] = first.parameters
            if not family[1] and self.offset is None:
                return first
        if (start := known.get((family, pool))) is None:
            start = np.zeros(len(slopes))
            start[~slopes] = known[(node, ()), pool]
        if self.offset is None:
            fit = fitted(view.at(family, start), weights, prior)
        else:
            fit = self._held(view, family, start.copy(), weights)
        known[family, pool] = fit.parameters
        return fit

    def _held(self, view: View, family: Family, start: np.ndarray, weights: np.ndarray) -> Regression:
        """The fit among the parameters that the `offset` allows."""
        assert self.offset is not None
        depth, width = self.features.width - 2, self.features.width
        held = np.eye(len(start))[depth:width]
        held[0, width : width + 2 * len(family[1])] = self.offset[list(family[1])].T.ravel()
        start[depth:width] += [1, 0] - held @ start
        first = view.at(family, start)

        def stiff(parameters: np.ndarray) -> np.ndarray:
            fit = first if parameters is start else Regression(first.response, first.x, parameters)
            return np.asarray(fit.information(weights=weights)[0] + STIFF * weights.sum() * held.T @ held)

        return fitted(first, weights, self._mechanisms.prior(family)[0], stiff)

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
        nearest = np.argsort(-regressions.associations(), 1)[:, : max(NEIGHBOURS, PAIRS // genes)]
        np.put_along_axis(near, nearest, True, 1)
        # As a parent, a total would stand in for the depth, and leave that free to take up real dependence.
        eligible = np.arange(genes) < genes - self.features.sample.totals
        near = (near | near.T) & ~np.eye(genes, dtype=bool) & eligible
        if self.offset is not None:  # as a child, it would let the depth leave it for a program
            near[~eligible] = False
        allowed = [np.flatnonzero(row).tolist() for row in near]
        regressions.prefetch(allowed)

        def costs(families: Sequence[Family]) -> np.ndarray:
            degrees = np.array([len(parents) for _, parents in families])
            return self.price / cells * degrees - regressions.savings(families)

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
        if gains.min() > self.price / self.features.sample.sizes.sum():
            return family
        return self._pruned((node, toggled(parents, parents[gains.argmin()])))
