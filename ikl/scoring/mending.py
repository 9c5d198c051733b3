"""The search from a user's DAG, which asks evidence for going against that DAG."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from itertools import accumulate, compress

import numpy as np
from scipy.special import chdtri

from ikl.backends.layout import Family
from ikl.graphs.acyclic import CycleGuard
from ikl.graphs.members import BUDGET, INFINITE
from ikl.graphs.order_search import Costs, OrderSearch, toggled
from ikl.graphs.pdag import Pdag
from ikl.scoring import own_cells
from ikl.scoring.constraints import allowed, directed, nearest_allowed
from ikl.scoring.edge_evidence import (
    EdgeTests,
    chance_units,
    coincidences,
    edge_tests,
    evidence_against,
    ruled_out,
)
from ikl.scoring.edits import Edit, Pair, distance, edges_of, edit_path, edited, families_of
from ikl.scoring.joint_entropy import changed_cells
from ikl.scoring.row_weights import by_precision
from ikl.scoring.scorer import Scorer
from ikl.scoring.structure_search import best_dag, best_of_both, penalties, symmetric

PATIENCE = 4  # more than for a reference, whose linear term makes up for a near miss
LEVEL = 0.01  # of the test that keeps a given edge, of that for a reversal, and of those for all new edges together
CHANCE = chdtri(1, 2 * LEVEL)  # the units of χ² that chance can save by a reversal


class Mending:
    """The edits that the data call for in the DAG `start`."""

    def __init__(
        self, scorer: Scorer, start: list[Family], required: list[Pair], forbidden: list[Pair]
    ) -> None:
        self._scorer, self._start, self._given = scorer, start, edges_of(start)
        self._needed, self._barred = set(required), set(forbidden)
        self._required = [{a for a, b in required if b == node} for node, _ in start]
        self._forbidden = [{a for a, b in forbidden if b == node} for node, _ in start]
        self.forced = {
            *map(frozenset, {*required} - self._given),
            *map(frozenset, {*forbidden} & self._given),
        }
        self._bias = scorer.sampled.tie_margin if scorer.sampled else 0.0
        self._weights = by_precision(scorer, CHANCE)
        self._samples = {each: each.sampled for each in self._weights if each.sampled}
        self._prices = dict.fromkeys(self._weights, 0.0)  # of an edge, beyond the backend's penalty
        self.unproven: list[Pair] = []  # given edges that stay for want of evidence against them

    @property
    def price(self) -> float:
        """What an edge must save because mechanisms change where nothing was targeted."""
        return sum(weight * self._prices[scorer] for scorer, weight in self._weights.items())

    def _mean(self, losses: Callable[[Scorer], np.ndarray]) -> np.ndarray:
        return np.sum([weight * losses(scorer) for scorer, weight in self._weights.items()], 0)

    def _noisiest(self, noise: Callable[[Scorer], np.ndarray]) -> np.ndarray:
        """The weights put the losses' noise on one scale, so the largest allowance for it serves their mean."""
        return np.max([weight * noise(scorer) for scorer, weight in self._weights.items()], 0)

    def _full_penalties(self, families: Sequence[Family]) -> np.ndarray:
        return self._noisiest(lambda scorer: penalties(scorer, families))

    @cached_property
    def _reversal_prices(self) -> dict[Pair, float]:
        """What each given edge pays for pointing the other way: what chance can save, and the estimator's bias."""
        samples, edges = self._samples, sorted(self._given - self._barred)
        if not (samples and edges):
            return dict.fromkeys(edges, self._scorer.zero / 2)
        chance = CHANCE * self._noisiest(lambda scorer: chance_units(samples[scorer]))[np.array(edges)].max(1)
        doubt = np.minimum(
            self._mean(lambda scorer: coincidences(samples[scorer], self._start, edges)), chance
        )

        def alone(pairs: list[Pair]) -> np.ndarray:
            lone, none = [(b, (a,)) for a, b in pairs], [(b, ()) for _, b in pairs]
            return self._full_penalties(lone) - self._full_penalties(none)

        # An edge into a target has the higher penalty, which is no reason to turn it.
        evened = (alone(edges) - alone([(b, a) for a, b in edges])) / 2
        return dict(zip(edges, (chance - doubt + self._bias + evened).tolist()))

    def _reversals(self, families: Sequence[Family]) -> np.ndarray:
        prices = self._reversal_prices
        return np.array([sum(prices.get((i, p), 0.0) for p in above) for i, above in families])

    def _penalties(self, families: Sequence[Family]) -> np.ndarray:
        """A given edge was not picked from many, so it pays half, whichever way it points."""
        given = self._given
        full, priced = self._full_penalties(families), self.price * np.array([len(p) for _, p in families])
        if not given:
            return full + priced
        # The discount is on the given parents alone: a new one pays for all the table cells that it multiplies.
        kept = [(i, tuple(p for p in above if (p, i) in given or (i, p) in given)) for i, above in families]
        # A table that is cut down can have fewer cells in use with more parents.
        return full - np.minimum(self._full_penalties(kept), full) / 2 + priced + self._reversals(kept)

    def costs(self, families: Sequence[Family]) -> np.ndarray:
        """Losses as a score has them, with penalties. An edge must also save more than the estimator's bias."""
        edges = np.array([len(parents) for _, parents in families])
        losses = self._mean(lambda scorer: _losses(scorer, families))
        return losses + self._penalties(families) + self._bias * edges

    def quick_costs(self, families: Sequence[Family]) -> np.ndarray:
        """The same from approximate losses, unless targets are in doubt and the backend is quick anyway."""
        if self._scorer.backend.class_budget >= BUDGET and not own_cells.as_declared(self._scorer):
            return self.costs(families)
        return self._mean(lambda scorer: scorer.approximate_losses(families)) + self._penalties(families)

    def _search(self, costs: Costs, start: list[Family]) -> list[Family]:
        return best_dag(next(iter(self._weights)), start, costs, self._required, self._forbidden, PATIENCE)

    def _equivalent_start(self) -> list[Family]:
        """A member of the start's class that meets the constraints, as far as one can."""
        pdag = directed(Pdag.of_class(self._scorer.layout.graph(self._start)), self._needed, self._barred)
        member = [(node, tuple(sorted(above))) for node, above in enumerate(pdag.extend())]
        return allowed(member, self._needed, self._barred)

    def _without_patches(self, found: list[Family]) -> list[Family]:
        """Reverse given edges for free where that spares new ones.

        One edge that must turn can take a whole chain with it. Paid for singly, those reversals would cost more
        than a false edge that shields the collider.
        """
        near, joined = _neighbours(found), set(map(frozenset, self._given | self._needed))

        def new(graph: list[Family]) -> list[Pair]:
            return [edge for edge in edges_of(graph) if frozenset(edge) not in joined]

        def unpriced(families: Sequence[Family]) -> np.ndarray:
            return self.quick_costs(families) - self._reversals(families)

        if not (self._given and any(near[a] & near[b] for a, b in new(found))):
            return found
        starts = [found, families_of(self._needed, len(found))] + (
            [self._equivalent_start()] if self.forced else []
        )
        free = reduce(partial(best_of_both, unpriced), (self._search(unpriced, start) for start in starts))
        if len(new(free)) >= len(new(found)):
            return found
        # With no edge to add, a search at the usual prices turns back all that need not turn.
        search = OrderSearch(self.quick_costs, [above for _, above in free], self._required)
        turned = search.run([some - barred for some, barred in zip(_neighbours(free), self._forbidden)])
        for a, b in edges_of(turned) - edges_of(found):
            self._reversal_prices.pop((b, a), None)
        return best_of_both(self.quick_costs, found, turned)

    def _best(self, start: list[Family]) -> list[Family]:
        """A search by quick costs, and then by true ones among the edges that are in doubt."""
        scorer = self._scorer
        found = self._without_patches(self._search(self.quick_costs, start))
        if np.array_equal(self.quick_costs(found), self.costs(found)):
            return found
        old, new = edges_of(start), edges_of(found)
        changed: list[set[int]] = [set() for _ in start]
        # Quick costs know no inferred targets, so with those every edge is in doubt.
        for a, b in old ^ new if own_cells.as_declared(scorer) else old | new:
            changed[a].add(b)
            changed[b].add(a)
        parents = [above for _, above in best_of_both(self.costs, start, found)]
        kept = [{*above} - some | needed for above, some, needed in zip(parents, changed, self._required)]
        return OrderSearch(self.costs, parents, kept).run([a - b for a, b in zip(changed, self._forbidden)])

    def _set_prices(self, found: list[Family]) -> None:
        """Where no graph fits, nearly every edge is significant. One must then outweigh its share of the misfit."""
        misfits = {scorer: _misfit_per_edge(scorer, found) for scorer in self._weights}
        if any(misfits.values()) and (self._needed or self._barred):  # they may be all that does not fit
            found = Mending(self._scorer, self._start, [], [])._best(self._start)
            misfits = {scorer: _misfit_per_edge(scorer, found) for scorer in self._weights}
        self._prices = misfits

    def _tests(self, scorer: Scorer, graph: list[Family], edges: list[Pair]) -> EdgeTests:
        """An edge has the benefit of the doubt where the rows cannot support its family."""
        backend = self._samples[scorer]

        def losses(families: Sequence[Family]) -> np.ndarray:
            return _losses(scorer, families) - backend.overstated(families, scorer.settings.fit)

        return edge_tests(backend, losses, graph, edges, self._bias + self._prices[scorer])

    def _margins(self, graph: list[Family], edges: list[Pair], level: float) -> np.ndarray:
        """By how much each edge passes its test, on all environments or on the large ones."""
        tests = [self._tests(scorer, graph, edges) for scorer in self._samples]
        return np.max([test.statistic - chdtri(test.dof, level / len(tests)) for test in tests], 0)

    def _without_chance_edges(self, found: list[Family]) -> list[Family]:
        """Take out the new edges that chance could offer among all pairs, each node's weakest first."""
        level, found = LEVEL / len(found) ** 2, list(found)
        joined = self._given | {(b, a) for a, b in self._given}
        new = sorted(edges_of(found) - joined - self._needed)
        while new:
            margins = self._margins(found, new, level)
            weakest = {b: a for margin, (a, b) in sorted(zip(margins, new), reverse=True) if margin < 0}
            for b, a in weakest.items():
                found[b] = b, toggled(found[b][1], a)
            new = [(a, b) for a, b in new if weakest.get(b, a) != a]
        return found

    def _with_given_edges(self, found: list[Family]) -> list[Family]:
        """Put back the given edges that pass a test of their own, or that the rows do not rule out."""
        parents, edges = [above for _, above in found], edges_of(found)
        guard = CycleGuard(parents)
        gone = [(a, b) for a, b in sorted(self._given - edges - self._barred) if guard.admits(b, [a])]
        if not gone:
            return found
        evidence = np.zeros(len(gone))
        for scorer, backend in self._samples.items():
            others = edge_tests(backend, scorer.approximate_losses, found, sorted(edges))
            evidence += evidence_against(self._tests(scorer, found, gone), others)
        shown, wrong = self._margins(found, gone, LEVEL) > 0, len(self._given - edges) - len(gone)
        stay = shown.copy()
        stay[~shown] = ~ruled_out(evidence[~shown], len(self._given), wrong)
        for (a, b), sure in compress(zip(gone, shown), stay):
            if guard.admits(b, [a]):
                parents[b] = toggled(parents[b], a)
                self.unproven += [] if sure else [(a, b)]
        return list(enumerate(parents))

    def _within(self, limit: int, found: list[Family]) -> list[Family]:
        """The best graph within `limit` edits on the way to `found`, straight or past the nearest allowed graph."""
        nearest = nearest_allowed(self._start, self._needed, self._barred, edges_of(found), limit)
        options = []
        for start in [self._start] if nearest == self._start else [self._start, nearest]:
            path = edit_path(self.costs, start, found, self.forced)
            for graph in accumulate(path, lambda graph, edit: edited(graph, [edit]), initial=start):
                if distance(self._start, graph) > limit:
                    break
                if self._needed <= (edges := edges_of(graph)) and self._barred.isdisjoint(edges):
                    options.append(graph)
        return min(options, key=lambda graph: self.costs(graph).sum())

    def edits(self, limit: int | None) -> tuple[list[Edit], int]:
        """The edits that lead to the best graph, or the best run of at most `limit`; and how many that withholds."""
        start = allowed(self._start, self._needed, self._barred)
        found = self._best(start)
        self._set_prices(found)
        if self.price:
            found = best_of_both(self.costs, start, self._best(found))
        if self._samples:
            fewer = self._without_chance_edges(found)
            found = self._with_given_edges(fewer)
            if found != fewer:  # a reversal may have served only to spare an edge that is now back
                found = best_of_both(self.costs, found, start)
        end = found if limit is None or distance(self._start, found) <= limit else self._within(limit, found)
        path = edit_path(self.quick_costs if limit is None else self.costs, self._start, end, self.forced)
        return list(path), distance(end, found)


def _losses(scorer: Scorer, families: Sequence[Family]) -> np.ndarray:
    return np.minimum(own_cells.family_losses(scorer, families), INFINITE)


def _neighbours(graph: list[Family]) -> list[set[int]]:
    return symmetric(parents for _, parents in graph)


def _misfit_per_edge(scorer: Scorer, families: list[Family]) -> float:
    """The nats that a typical node loses to changes that no target explains, over its number of parents.

    The median ignores a few side effects, which leave the rest of a graph as it is.
    """
    edges = len(edges_of(families))
    if not edges or scorer.open.any():
        return 0.0
    savings = changed_cells(scorer, families)[1] * ~own_cells.known_cells(scorer.layout, families)
    return float(np.quantile(savings.mean(1), 0.5, method="lower")) / max(edges / len(families), 1)
