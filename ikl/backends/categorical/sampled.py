"""The estimator for samples of categorical variables. Every value comes from contingency tables."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial

import numpy as np
from scipy.sparse import csr_array
from scipy.special import xlogy

from ikl.backends.base import CHUNK, SWEEP, Joint, SampleBackend
from ikl.backends.categorical import changes, parameters
from ikl.backends.categorical.batch import Batch
from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.counts import Counts
from ikl.backends.categorical.estimates import Estimates
from ikl.backends.categorical.joint import JointTable
from ikl.backends.categorical.model import CategoricalModel
from ikl.backends.categorical.residuals import state_residuals
from ikl.backends.categorical.sketch import Sketch
from ikl.backends.categorical.tally import TableCounter
from ikl.backends.grouped_changes import allowing_for_groups
from ikl.backends.layout import Family, Fit, Pool, nodes_of, rows_of, rule
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model

MAX_STATES = 1000  # in a column that was not declared categorical
WHOLE = 1 << 16  # up to this many rows, searches and baselines use them all
SKETCH = 1 << 14  # the rows that they use beyond that
# Beyond Akaike's penalty a needless edge saves x nats with a chance below exp(-x). All edges share this level.
EDGE_LEVEL = 0.05
PAIR_STATES = 16  # states that `associations` tells apart
PAIR_WORK = 1e10  # its budget, in multiplications


class SampledCategorical(SampleBackend):
    """Bias-corrected family entropies of categorical samples.

    >>> import ikl, pandas as pd
    >>> coin = pd.DataFrame({"a": ["heads", "tails"] * 500})
    >>> backend = SampledCategorical(ikl.Environments({"e": coin}, targets={"e": []}))
    >>> backend.losses([(0, ())], "pooled").round(4).tolist()  # log 2, and the plug-in's bias
    [0.6936]
    """

    name = "categorical"
    draws, cheap_degree = 128, 3
    unbiased_stand_in = True

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        rows = Rows.of(envs, envs.variables + envs.covariates)
        for name, states in zip(rows.columns, rows.states):
            if name not in envs.categorical and len(states or ()) > min(MAX_STATES, rows.sizes.sum() / 2):
                raise IKLError(
                    f"Column {str(name)!r} has {len(states or ()):,} distinct values, too many for the "
                    'categorical estimator. Use estimator="auto", or bin the column.'
                )
        self.rows, self.layout = rows, rows.layout
        self._total = int(rows.sizes.sum())
        whole = self._total <= WHOLE
        self._sample = rows.take(rows.positions(WHOLE if whole else SKETCH))
        self._quick = Estimates(rows, Counts(rows, self._sample))
        self._all = self._quick if whole else Estimates(rows, Counts(rows), self._quick)
        self._counts = self._all.counts
        self._sketch = Sketch(self._quick, TableCounter(self._sample, self._counts.arities))

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        if fit != "pooled":
            return super().losses(families, fit)
        return self._all.summaries(self._all.supported(families))[0]

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        return self._quick.summaries(self._quick.supported(families))[0]

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        values, wanted = np.zeros(where.shape), np.flatnonzero(where.any(1))
        for asked, batch, places in self._all.kept(
            self._all.supported([families[i] for i in wanted.tolist()])
        ):
            values[wanted[asked]] = batch.own[0][places]
        return values * where

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        values = np.zeros((len(families), len(self.rows.sizes)))
        for run, batch in self._all.batches(self._all.supported(families)):
            values[run] = batch.cross_entropies(rows_of(fit, run))
        return values

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        families = self._all.supported(families)
        densities, cell_of_slot, slots = self._lookup(families, fit, own)
        step, dtype = max(CHUNK // max(len(families), 1), 1), np.float32 if len(families) > SWEEP else float
        for env, block in enumerate(self.rows.subsample):
            for start in range(0, block.shape[1], step):
                part = block[:, start : start + step]
                keys = slots @ np.vstack([part, np.ones(part.shape[1], part.dtype)], dtype=slots.dtype)
                yield env, densities[env:].take(cell_of_slot.take(keys)).astype(dtype, copy=False)

    def on_rows(self, rows: Rows) -> "SampledCategorical":
        other = copy(self)
        other.rows = rows
        return other

    def residuals(self, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray]:
        return state_residuals(self._all, self.rows.subsample, self._all.supported(families), own)

    def _by_row(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Batch, Sequence[int], np.ndarray]]:
        """Families' positions, their batch, their places in it, and its `by_row`. The usual two kinds are kept."""
        whole = np.asarray(own.all(1))
        usual = whole | ((own == self.layout.targeted(families)).all(1) & (rule(fit) == "pooled"))
        for at in map(np.flatnonzero, (whole, usual & ~whole)):
            for asked, batch, places in self._all.kept([families[i] for i in at.tolist()]):
                yield at[asked], batch, places, batch.own[1] if whole[at[0]] else batch.declared
        rest = np.flatnonzero(~usual)
        for run, batch in self._all.batches([families[i] for i in rest.tolist()]):
            at = rest[run]
            yield at, batch, range(len(at)), batch.by_row(rows_of(fit, at), own[at])

    def _lookup(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Log-densities, flat by cell and environment; where each slot's begin; and what maps rows to slots."""
        count, densities, cell_of_slot = len(self.rows.sizes), [np.zeros(0, np.float32)], [np.zeros(0, int)]
        offsets, cells_before, slots_before = np.zeros(len(families), int), 0, 0
        for at, batch, places, scores in self._by_row(families, fit, own):
            cells, slots, lengths = batch.cells.of(places)
            densities.append(-scores.take(cells, 0).ravel())
            cell_of_slot.append(np.zeros(lengths.sum(), int))
            cell_of_slot[-1][slots] = cells_before + count * np.arange(len(cells))
            offsets[at] = slots_before + starts(lengths)
            cells_before, slots_before = cells_before + count * len(cells), slots_before + lengths.sum()
        return np.hstack(densities), np.hstack(cell_of_slot), self._slots(families, offsets, slots_before)

    def _slots(self, families: Sequence[Family], offsets: np.ndarray, total: int) -> csr_array:
        arities, columns, strides, ends = self._counts.arities, [], [], [0]
        for family, offset in zip(families, offsets.tolist()):
            stride = 1
            for column in reversed(self._all.columns(family)):
                columns.append(column)
                strides.append(stride)
                stride *= arities[column]
            columns.append(len(arities))
            strides.append(offset)
            ends.append(len(columns))
        values = np.array(strides, np.int32 if total < 1 << 31 else int)
        return csr_array((values, columns, ends), (len(families), len(arities) + 1))

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        """Free parameters, counting at most one parent configuration per row."""
        cells, covariates = self._counts.cells, self._all.covariates
        configs = [min(cells(covariates + parents), self._total) for _, parents in families]
        return (np.take(self._counts.arities, [node for node, _ in families]) - 1.0) * configs

    def guessed(self, families: Sequence[Family]) -> np.ndarray:
        return self._all.summaries(self._all.supported(families))[1]

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        return self._all.hidden_savings(families)

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        """Half a unit per parameter in use, and per edge enough for the best of many that chance offers."""
        used = self._quick.summaries(self._quick.supported(families))[2]
        return used / 2 * self._quick.unit[nodes_of(families)] + self._edge_penalties(families)

    def _edge_penalties(self, families: Sequence[Family]) -> np.ndarray:
        edges = np.array([len(parents) for _, parents in families])
        per_edge = np.log(len(self.layout.variables) ** 2 / EDGE_LEVEL)
        return per_edge * edges * self._quick.edge_unit[nodes_of(families)]

    def search_costs(self, families: Sequence[Family]) -> np.ndarray:
        return self._sketch.losses(families) + self._edge_penalties(families)

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        layout, values = self.layout, np.zeros((len(families), len(self.rows.sizes)))
        baseline = layout.weights(layout.control_fit) > 0
        inflation = self._all.inflation
        for run, batch in self._all.batches(self._all.supported(families)):
            nodes, cells = batch.nodes, batch.cells
            inside = cells.counts * baseline[nodes][cells.family]
            others = inside.sum(1, keepdims=True) - inside
            effect = np.maximum(inflation, (baseline[nodes] * inflation).max(1, keepdims=True))
            values[run] = changes.p_values(cells, cells.counts, others, effect)
        return allowing_for_groups(self, families, values)

    def associations(self) -> np.ndarray:
        """Mutual information in the pooled rows, less its bias."""
        arities = np.minimum(self._counts.arities[: len(self.layout.variables)], PAIR_STATES)
        codes = np.concatenate(self._sample, 1)[: len(arities)]
        codes = codes[:, :: -(-codes.shape[1] // max(int(PAIR_WORK / arities.sum() ** 2), 2048))]
        flags = np.concatenate([c % PAIR_STATES == np.arange(k)[:, None] for c, k in zip(codes, arities)])
        flags = flags.astype(np.float32)
        shares, first = flags @ flags.T / codes.shape[1], starts(arities)
        joint = np.add.reduceat(np.add.reduceat(xlogy(shares, shares), first), first, 1)
        bias = np.outer(arities - 1, arities - 1) / (2 * codes.shape[1])
        information = np.maximum(joint - joint.diagonal() - joint.diagonal()[:, None] - bias, 0)
        np.fill_diagonal(information, 0)
        return information

    def joint(self) -> Joint | None:
        if (table := JointTable.where_filled(self._all)) is None:
            return None
        return Joint(table.entropies, partial(table.log_densities, self.rows), table.null_cumulants)

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        if not isinstance(model, CategoricalModel):
            return super().model_cross_entropies(model)
        return parameters.cross_entropies(self.rows, self._counts, model)

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        if not isinstance(fit, CategoricalModel):
            return super().impossible(family, fit, env)
        return parameters.ruled_out(self.rows, self._counts, fit, family[0], env)

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        return parameters.fitted(self.rows, self._counts, families, self.layout.pool(families, pool))
