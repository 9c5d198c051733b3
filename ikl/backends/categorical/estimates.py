"""Families' losses from one set of counts, and the parents that those counts can support."""

from collections.abc import Iterator, Sequence

import numpy as np

from ikl.backends.categorical.batch import Batch
from ikl.backends.categorical.cells import OccupiedCells
from ikl.backends.categorical.counts import Counts
from ikl.backends.categorical.tally import Columns
from ikl.backends.kept import Kept
from ikl.backends.layout import Family, nodes_of
from ikl.backends.rows import Rows
from ikl.core.errors import IKLError
from ikl.core.names import listing

BATCH = 1 << 18  # counts scored at once, so that they stay in the processor's cache
LARGEST = 1 << 23  # counts in one family's table, over all environments
WIDEST = 1 << 26  # the same, for a table that cannot be cut down
FILLED = 8  # with this many rows per cell, a table is used as it stands
SMALL = 32  # so is a table of this many cells
EMPTY = 16  # with more cells per row than this, a table is not even tried whole
PER_EDGE = 5  # the log-likelihood that a parent must add to be kept in a table that is cut down


class Estimates:
    """What one set of counts says about families. `guide`, on fewer rows, picks among too many parents."""

    def __init__(self, rows: Rows, counts: Counts, guide: "Estimates | None" = None) -> None:
        self.layout, self.counts, self.guide = rows.layout, counts, guide or self
        self.sizes = counts.sizes
        # A subsample keeps fewer rows of each group, and so less of the design effect.
        self.inflation = 1 + (rows.sizes / rows.effective - 1) * self.sizes / rows.sizes
        self.covariates = tuple(range(len(self.layout.variables), len(rows.columns)))
        self.largest = max(LARGEST // len(self.sizes), _widest_edge(rows, counts))
        inverse, targets = self.inflation / self.sizes, self.layout.targets
        shared = self.layout.weights("pooled") @ inverse
        # Twice what one needless parameter takes off each variable's plug-in loss.
        self.unit = (shared + targets @ inverse) / len(inverse)
        # What chance can buy goes with the noisiest of those fits.
        self.edge_unit = np.maximum(shared, (targets * inverse).max(1)) / len(inverse)
        pooled = np.where(shared > 0, (~targets).sum(1) / np.where(shared > 0, shared, 1), 1 / inverse.max())
        self._filled = np.clip(pooled / FILLED, SMALL, self.largest).tolist()
        self._tried = np.minimum(pooled * EMPTY, self.largest).tolist()
        self._known: dict[Family, list[float]] = {}
        self._kept: Kept[Batch] = Kept()
        self._trimmed: dict[Family, Family] = {}

    def columns(self, family: Family) -> Columns:
        """The columns of a family's table, with the node last."""
        return (*self.covariates, *family[1], family[0])

    def batches(self, families: Sequence[Family]) -> Iterator[tuple[slice, Batch]]:
        """Runs of families, each with its cells."""
        nodes = nodes_of(families)
        for run, tables in self.counts.batches([self.columns(family) for family in families], BATCH):
            yield run, Batch(nodes[run], OccupiedCells(tables), self.layout, self.sizes, self.inflation)

    def kept(self, families: Sequence[Family]) -> Iterator[tuple[list[int], Batch, list[int]]]:
        """The same, from earlier batches where there are any: see `Kept`."""
        return self._kept(families, lambda new: ((range(len(new))[run], b) for run, b in self.batches(new)))

    def summaries(self, families: Sequence[Family]) -> np.ndarray:
        """Three rows: `Batch.summaries`."""
        new = [family for family in dict.fromkeys(families) if family not in self._known]
        for asked, batch, places in self.kept(new):
            found = np.array(batch.summaries()).T[places].tolist()
            self._known.update(zip(map(new.__getitem__, asked), found))
        return np.array([self._known[family] for family in families]).reshape(-1, 3).T

    def supported(self, families: Sequence[Family]) -> list[Family]:
        """The families, with each table that the rows cannot fill cut down to the parents that matter.

        Dropping a parent never lowers a conditional entropy, so this errs only against the candidate.
        """
        new = {family: family for family in families if family not in self._trimmed}
        large = [family for family in new if family[1] and self._cells(family) > self._filled[family[0]]]
        if large:
            new.update(zip(large, self.guide.selected(large)))
            whole = [family for family in large if self._cells(family) <= self._tried[family[0]]]
            costs = self._costs(whole + [new[family] for family in whole]).reshape(2, -1)
            new.update({family: family for family, (a, b) in zip(whole, costs.T) if a < b})
        self._trimmed.update(new)
        return [self._trimmed[family] for family in families]

    def within_reach(self, family: Family) -> bool:
        """Whether `supported` may leave a family whole."""
        return self._cells(family) <= max(self._filled[family[0]], self._tried[family[0]])

    def _cells(self, family: Family) -> int:
        return self.counts.cells(self.columns(family))

    def _costs(self, families: Sequence[Family]) -> np.ndarray:
        """Losses with a margin that chance and sparse cells do not make up."""
        loss, charge, used = self.summaries(families)
        edges = np.array([len(parents) for _, parents in families])
        return loss + charge / 2 + (used / 2 + PER_EDGE * edges) * self.unit[nodes_of(families)]

    def selected(self, families: Sequence[Family]) -> list[Family]:
        """Forward selection within each family's parents, all families in step."""
        chosen: list[Family] = [(node, ()) for node, _ in families]
        active = list(range(len(families)))
        while active:
            options = [[chosen[i], *self._steps(chosen[i], families[i][1])] for i in active]
            costs = self._costs([family for some in options for family in some])
            best = [part.argmin() for part in np.split(costs, np.cumsum([*map(len, options)])[:-1])]
            for i, some, at in zip(active, options, best):
                chosen[i] = some[at]
            active = [i for i, at in zip(active, best) if at]
        return chosen

    def hidden_savings(self, families: Sequence[Family]) -> np.ndarray:
        """What a dropped parent could save unseen: as much as the lone rows of the table turned down for it pay."""
        savings = np.zeros(len(families))
        for at, (family, cut) in enumerate(zip(families, self.supported(families))):
            if cut != family and (steps := self._steps(cut, family[1])):
                savings[at] = self.guide.summaries(steps)[1].mean()
        return savings

    def _steps(self, family: Family, offered: Sequence[int]) -> list[Family]:
        node, parents = family
        room = self.largest // self._cells(family)
        usable = [p for p in offered if p not in parents and self.counts.arities[p] <= room]
        return [(node, tuple(sorted((*parents, p)))) for p in usable]


def _widest_edge(rows: Rows, counts: Counts) -> int:
    """The cells of the largest table with one parent. Refused if it cannot be counted."""
    variables = len(rows.layout.variables)
    columns = [
        *sorted(range(variables), key=counts.arities.__getitem__)[-2:],
        *range(variables, len(rows.columns)),
    ]
    if (cells := counts.cells(columns)) > (most := WIDEST // len(rows.sizes)):
        raise IKLError(
            f"The columns {listing(rows.columns[c] for c in columns)} have {cells:,} combinations of states, "
            f"and with these environments the categorical estimator takes {most:,}. "
            "Merge rare states, or leave a column out."
        )
    return cells
