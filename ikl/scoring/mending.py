"""The search from a user's DAG, which asks evidence for going against that DAG."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, compress

import numpy as np
from scipy.special import chdtri

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family
from ikl.core.errors import IKLError
from ikl.core.graph import reachable
from ikl.core.text import count
from ikl.graphs.members import BUDGET, INFINITE
from ikl.graphs.order_search import OrderSearch, descends, toggled
from ikl.scoring import own_cells
from ikl.scoring.edge_evidence import (
    EdgeTests,
    chance_units,
    coincidences,
    edge_tests,
    evidence_against,
    ruled_out,
)
from ikl.scoring.edits import Edit, Pair, edges_of, edit_path
from ikl.scoring.joint_entropy import changed_cells
from ikl.scoring.scorer import Scorer
from ikl.scoring.structure_search import best_dag, best_of_both, penalties

PATIENCE = 4  # more than for a reference, whose linear term makes up for a near miss
LEVEL = 0.01  # of the test that keeps a given edge, of that for a reversal, and of those for all new edges together


class Mending:
    """The edits that the data call for in the DAG `start`."""

    def __init__(
        self, scorer: Scorer, start: list[Family], required: list[Pair], forbidden: list[Pair]
    ) -> None:
        self._scorer, self._start, self._given = scorer, start, edges_of(start)
        self._required = [{a for a, b in required if b == node} for node, _ in start]
        self._forbidden = [{a for a, b in forbidden if b == node} for node, _ in start]
        self.forced = {
            *map(frozenset, {*required} - self._given),
            *map(frozenset, {*forbidden} & self._given),
        }
        self._bias = scorer.sampled.tie_margin if scorer.sampled else 0.0
        self.price = 0.0  # of an edge, beyond the backend's penalty
        self.unproven: list[Pair] = []  # given edges that stay for want of evidence against them

    @cached_property
    def _reversal_prices(self) -> dict[Pair, float]:
        """What each given edge pays for pointing the other way: what chance can save, and the estimator's bias."""
        scorer, edges = self._scorer, sorted(self._given)
        if scorer.sampled is None:
            return dict.fromkeys(edges, scorer.zero / 2)
        chance = chdtri(1, 2 * LEVEL) * chance_units(scorer.sampled)[np.array(edges)].max(1)
        doubt = np.minimum(coincidences(scorer.sampled, self._start, edges), chance)

        def alone(pairs: list[Pair]) -> np.ndarray:
            lone, none = [(b, (a,)) for a, b in pairs], [(b, ()) for _, b in pairs]
            return penalties(scorer, lone) - penalties(scorer, none)

        # An edge into a target has the higher penalty, which is no reason to turn it.
        evened = (alone(edges) - alone([(b, a) for a, b in edges])) / 2
        return dict(zip(edges, (chance - doubt + self._bias + evened).tolist()))

    def _penalties(self, families: Sequence[Family]) -> np.ndarray:
        """A given edge was not picked from many, so it pays half, whichever way it points."""
        scorer, given = self._scorer, self._given
        full, priced = penalties(scorer, families), self.price * np.array([len(p) for _, p in families])
        if not given:
            return full + priced
        # The discount is on the given parents alone: a new one pays for all the table cells that it multiplies.
        kept = [(i, tuple(p for p in above if (p, i) in given or (i, p) in given)) for i, above in families]
        reversals = [sum(self._reversal_prices.get((i, p), 0) for p in above) for i, above in kept]
        # A table that is cut down can have fewer cells in use with more parents.
        return full - np.minimum(penalties(scorer, kept), full) / 2 + priced + reversals

    def _losses(self, families: Sequence[Family]) -> np.ndarray:
        return np.minimum(own_cells.family_losses(self._scorer, families), INFINITE)

    def costs(self, families: Sequence[Family]) -> np.ndarray:
        """Losses as a score has them, with penalties. An edge must also save more than the estimator's bias."""
        edges = np.array([len(parents) for _, parents in families])
        return self._losses(families) + self._penalties(families) + self._bias * edges

    def quick_costs(self, families: Sequence[Family]) -> np.ndarray:
        """The same from approximate losses, unless targets are in doubt and the backend is quick anyway."""
        if self._scorer.backend.class_budget >= BUDGET and not own_cells.as_declared(self._scorer):
            return self.costs(families)
        return self._scorer.approximate_losses(families) + self._penalties(families)

    def _allowed_start(self) -> list[Family]:
        """The required edges, and those of the start that are not forbidden and close no cycle with them."""
        parents = [set(some) for some in self._required]
        for a, b in sorted(self._given):
            if a not in self._forbidden[b] and not (self.forced and b in reachable(parents, [a])):
                parents[b].add(a)
        return [(node, tuple(sorted(above))) for node, above in enumerate(parents)]

    def _best(self, start: list[Family]) -> list[Family]:
        """A search by quick costs, and then by true ones among the edges that are in doubt."""
        scorer = self._scorer
        found = best_dag(scorer, start, self.quick_costs, self._required, self._forbidden, PATIENCE)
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

    def _misfit_per_edge(self, families: list[Family]) -> float:
        """The nats that a typical node loses to changes that no target explains, over its number of parents.

        The median ignores a few side effects, which leave the rest of a graph as it is.
        """
        scorer, edges = self._scorer, len(edges_of(families))
        if not edges or scorer.open.any():
            return 0.0
        savings = changed_cells(scorer, families)[1] * ~own_cells.known_cells(scorer.layout, families)
        return float(np.quantile(savings.mean(1), 0.5, method="lower")) / max(edges / len(families), 1)

    def _tests(self, backend: SampleBackend, graph: list[Family], edges: list[Pair]) -> EdgeTests:
        """An edge has the benefit of the doubt where the rows cannot support its family."""

        def losses(families: Sequence[Family]) -> np.ndarray:
            return self._losses(families) - backend.overstated(families)

        return edge_tests(backend, losses, graph, edges, self._bias + self.price)

    def _without_chance_edges(self, backend: SampleBackend, found: list[Family]) -> list[Family]:
        """Take out the new edges that chance could offer among all pairs, each node's weakest first."""
        level, found = LEVEL / len(found) ** 2, list(found)
        joined = self._given | {(b, a) for a, b in self._given}
        new = [(a, b) for a, b in sorted(edges_of(found) - joined) if a not in self._required[b]]
        while new:
            tests = self._tests(backend, found, new)
            margins = tests.statistic - chdtri(tests.dof, level)
            weakest = {b: a for margin, (a, b) in sorted(zip(margins, new), reverse=True) if margin < 0}
            for b, a in weakest.items():
                found[b] = b, toggled(found[b][1], a)
            new = [(a, b) for a, b in new if weakest.get(b, a) != a]
        return found

    def _with_given_edges(self, backend: SampleBackend, found: list[Family]) -> list[Family]:
        """Put back the given edges that pass a test of their own, or that the rows do not rule out."""
        parents, edges = [above for _, above in found], edges_of(found)
        gone = [
            (a, b)
            for a, b in sorted(self._given - edges)
            if a not in self._forbidden[b] and not descends(parents, a, b)
        ]
        if not gone:
            return found
        tests = self._tests(backend, found, gone)
        others = edge_tests(backend, self._scorer.approximate_losses, found, sorted(edges))
        shown, wrong = tests.passed(LEVEL), len(self._given - edges) - len(gone)
        stay = shown.copy()
        stay[~shown] = ~ruled_out(evidence_against(tests, others)[~shown], len(self._given), wrong)
        for (a, b), sure in compress(zip(gone, shown), stay):
            if not descends(parents, a, b):
                parents[b] = toggled(parents[b], a)
                self.unproven += [] if sure else [(a, b)]
        return list(enumerate(parents))

    def edits(self, limit: int | None) -> tuple[list[Edit], int]:
        """The edits that lead to the best graph, or the best run of at most `limit`; and how many there are in all."""
        start = self._allowed_start()
        found = self._best(start)
        # Where no graph fits, nearly every edge is significant. One must then outweigh its share of the misfit.
        self.price = self._misfit_per_edge(found)
        if self.price:
            found = best_of_both(self.costs, start, self._best(found))
        if backend := self._scorer.sampled:
            fewer = self._without_chance_edges(backend, found)
            found = self._with_given_edges(backend, fewer)
            if found != fewer:  # a reversal may have served only to spare an edge that is now back
                found = best_of_both(self.costs, found, start)
        edits = list(
            edit_path(self.quick_costs if limit is None else self.costs, self._start, found, self.forced)
        )
        if limit is None or len(edits) <= limit:
            return edits, len(edits)
        least = max(
            (at + 1 for at, edit in enumerate(edits) if frozenset(edit.edge) in self.forced), default=0
        )
        if least > limit:
            raise IKLError(
                f"The required and forbidden edges take {count(least, 'edit')}, but max_edits is {limit}."
            )
        totals = list(accumulate((edit.saving for edit in edits), initial=0.0))
        return edits[: max(range(least, limit + 1), key=totals.__getitem__)], len(edits)
