"""Candidates as rows of one table of distinct families."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import comb

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ikl.backends.layout import Family, Layout
from ikl.core.collector import collector_paused
from ikl.core.graph import Graph
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.scoring import own_cells
from ikl.scoring.candidates import Candidate, graph_of
from ikl.scoring.scorer import Scorer
from ikl.scoring.terms import Cells, Sum, model_density, numbered, scaled

Mixture = Mapping[int, float]  # the weight of each candidate in one row of a result


def _tabled(layout: Layout, graphs: Sequence[Graph]) -> tuple[list[Family], np.ndarray]:
    """The distinct families of DAGs on the same nodes, in order of appearance; and graph by node, their positions."""
    names = [name for name in layout.variables if name in graphs[0].parents]
    sets, numbers = numbered(list(chain.from_iterable(map(g.parents.__getitem__, names) for g in graphs)))
    codes = numbers.reshape(len(graphs), -1) * len(names) + np.arange(len(names))
    spelled, distinct = pd.factorize(codes.ravel())
    which, nodes = np.divmod(distinct, len(names))
    # Graphs may list the same parents in different orders.
    families, places = numbered(
        [layout.family(names[i], sets[at]) for at, i in zip(which.tolist(), nodes.tolist())]
    )
    return families, places[spelled].reshape(codes.shape)


class FamilyIndex:
    """DAGs and models. `members[c, i]` is the position in `families` of candidate c's family for node i.

    `masks` has the own cells, variable by environment, of each candidate for which those are not the declared
    targets. `ties` gives some candidates' `Aligned.tied_to`. A result has a row for each of the `rows`: by
    default each candidate alone, and for an ensemble its members with their weights, the heaviest first.
    """

    @collector_paused()
    def __init__(
        self,
        scorer: Scorer,
        candidates: Sequence[Candidate],
        ties: Mapping[int, Mapping[Name, frozenset[Name]]] | None = None,
        rows: Sequence[Mixture] | None = None,
    ) -> None:
        self.scorer, self.ties = scorer, ties or {}
        self.rows = rows or [{at: 1.0} for at in range(len(candidates))]
        self.lead = [next(iter(row)) for row in self.rows]  # the candidate that stands for each row
        self.graphs = [graph_of(candidate) for candidate in candidates]
        self.models = {at: c for at, c in enumerate(candidates) if isinstance(c, Model)}
        self.families, self.members = _tabled(scorer.layout, self.graphs)
        # Each candidate's families.
        self.of: list[list[Family]] = np.fromiter(self.families, object)[self.members].tolist()
        self.inferred: dict[int, np.ndarray] = {}
        self.masks: dict[int, np.ndarray] = {}
        self.penalties = np.zeros(len(candidates))
        if self.ties or not own_cells.as_declared(scorer):
            self._find_own_cells()

    def _find_own_cells(self) -> None:
        scorer, layout = self.scorer, self.scorer.layout
        known, costs = (
            own_cells.known_cells(layout, self.families),
            own_cells.penalties(scorer, self.families),
        )
        inferred = own_cells.inferred_cells(scorer, self.families)
        for at, members in enumerate(self.members):
            found = (
                own_cells.inferred_for_model(scorer, self.models[at])
                if at in self.models
                else inferred[members]
            )
            implied = own_cells.implied_targets(layout, self.ties.get(at, {}), known[members])
            if scorer.open.any():
                self.inferred[at] = found = found & ~implied
                self.penalties[at] = (found * costs[members]).sum(0)[~layout.training].mean()
            if ((implied | found) != layout.targets).any():
                self.masks[at] = implied | found

    def __len__(self) -> int:
        return len(self.graphs)

    @cached_property
    def bare(self) -> np.ndarray:
        """The candidates that are graphs."""
        return np.array([at for at in range(len(self)) if at not in self.models], int)

    @cached_property
    def degrees(self) -> np.ndarray:
        """Candidate by node: the number of parents."""
        return np.array([len(parents) for _, parents in self.families])[self.members]

    @cached_property
    def untested(self) -> np.ndarray:
        """Per candidate, the share of the experiments' terms that its loops and hidden causes leave out."""
        shares = np.zeros(len(self))
        shares[list(self.ties)] = [
            own_cells.untested(self.scorer.layout, ties) for ties in self.ties.values()
        ]
        return shares

    def inferred_counts(self) -> np.ndarray:
        """How many targets were inferred for each candidate, in the scored environments."""
        scored, counts = ~self.scorer.layout.training, np.zeros(len(self), int)
        for at, found in self.inferred.items():
            counts[at] = (found | self.scorer.held)[:, scored].sum()
        return counts

    @cached_property
    def claims_nothing(self) -> np.ndarray:
        """Per row, whether it fits any data, as one loop through all nodes does. Its low IKL is then no win."""
        complete = self.degrees.sum(1) == comb(self.degrees.shape[1], 2)
        return self.by_row(1.0 * ~(complete & (self.untested == 1))) == 0

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Candidates' values as each row's weighted mean."""
        if len(self.rows) == len(self):
            return values
        weights = [weight for row in self.rows for weight in row.values()]
        return np.asarray(
            csr_array((weights, [*chain(*self.rows)], np.cumsum([0, *map(len, self.rows)]))) @ values
        )

    def sums(self, cells: Callable[[int], Sum]) -> list[Sum]:
        """Each row's sum, from each candidate's."""
        return [
            cells(lead)
            if len(row) == 1
            else [piece for at, weight in row.items() for piece in scaled(cells(at), weight)]
            for lead, row in zip(self.lead, self.rows)
        ]

    def own(self, at: int) -> np.ndarray:
        """Variable by environment: the cells that an environment fits for itself, for one candidate."""
        return self.masks.get(at, self.scorer.layout.targets)

    def cells(self, at: int, counted: np.ndarray | None = None, unused: np.ndarray | None = None) -> Sum:
        """One candidate's cells, or those `counted`, fitted without those `unused`: masks like `own`."""
        families, own = self.of[at], self.own(at)
        if at in self.models:
            counted = np.ones(own.shape, bool) if counted is None else counted
            given = model_density(self.scorer, self.models[at], counted & ~own)
            return [given, Cells(families, own=own, counted=counted & own)]
        if at not in self.masks and unused is None:
            return [Cells(families, counted=counted)]
        cells = own_cells.masked_cells(self.scorer, families, own if unused is None else own | unused)
        return [cells._replace(own=own, counted=counted)]
