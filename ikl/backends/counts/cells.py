"""The cells that the estimator works on: their counts and depths, in memory and sorted by environment."""

import operator
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ikl.backends.counts.sample import Sample
from ikl.backends.encoding import Encoder
from ikl.backends.groups import design_effect, unexplained
from ikl.backends.rows import Rows
from ikl.core import counts, streams
from ikl.core.columns import is_number
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.names import Name, listing
from ikl.core.progress import progress

ROWS, VALUES = 500_000, 1 << 28  # more cells or counts than this are thinned


def _picked(
    encode: Encoder, genes: int, positions: list[np.ndarray], env: int, table: pd.DataFrame, at: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    rows = streams.within(positions[env], at, len(table))
    if not len(rows):
        return []
    block = encode(table if len(rows) == len(table) else table.take(rows))
    return [(block[:genes].astype(np.float32), block[genes:].copy())]


class Cells(Rows):
    """Rows whose variables are counts, whatever form they were stored in. Estimates and errors rest on these."""

    def __init__(self, envs: Environments) -> None:
        if labels := [
            v for v in envs.derived(envs.sources, categorical=False).categorical if v in envs.variables
        ]:
            raise IKLError(f"The counts estimator needs counts, but {listing(labels)} holds labels.")
        rows = Rows.of(envs, [c for c in envs.categorical if c in envs.covariates])
        self.layout, self.columns, self.states, self.streamed = rows.layout, rows.columns, rows.states, False
        positions = rows.positions(min(ROWS, VALUES // len(self.layout.variables)))
        self.sizes, self.available = np.array(list(map(len, positions))), int(rows.sizes.sum())
        self.groups = None if rows.groups is None else [g[at] for g, at in zip(rows.groups, positions)]
        self.counts, self.covariates, self.beside = self._read(envs, positions)
        self.form = self._recover(self.beside.get(counts.UNIT))

    def _read(
        self, envs: Environments, positions: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, dict[Name, np.ndarray]]:
        """In one pass: the genes' values, the covariates, and the columns that tell of depth."""
        tables: list[streams.Table] = [envs.sources[name] for name in self.layout.environments]
        named = () if envs.depth is None or isinstance(envs.depth, bool) else (envs.depth,)
        beside = [c for c in (*named, *counts.CARRIED) if all(c in table.columns for table in tables)]
        if any(not is_number(tables[0].dtypes[c]) for c in named):
            raise IKLError(f"Depth column {listing(named)} must hold numbers. A batch goes in covariates=.")
        columns = pd.Index([*self.columns, *beside], dtype=object, tupleize_cols=False)
        encode = Encoder(columns, {i: states for i, states in enumerate(self.states) if states})
        genes = len(self.layout.variables)
        pieces = streams.scan(tables, partial(_picked, encode, genes, positions), operator.add)
        values, others = (np.hstack(part) for part in zip(*(pair for some in pieces for pair in some)))
        covariates = len(self.columns) - genes
        return values, others[:covariates], dict(zip(beside, others[covariates:]))

    @property
    def sampled(self) -> slice:
        """Cells spread evenly over all environments, enough to tell what the data are."""
        return slice(None, None, counts.sampling_step(*self.counts.T.shape))

    def _recover(self, units: np.ndarray | None) -> counts.Form:
        """Turn the stored values into counts."""
        sample = self.counts[:, self.sampled].T.astype(float)
        form = counts.form_of(sample, None if units is None else units[self.sampled], trusted=True)
        if form.lost if form else units is not None and counts.rounding_step(sample):
            raise IKLError(
                "These are logs of counts, rounded so far that the counts cannot be had back. Save them with "
                'more decimals, pass the raw counts, or use estimator="nonlinear".'
            )
        if form is None or self.counts.min() < 0:
            raise IKLError(
                "The counts estimator needs counts: raw, or their log1p, with or without a normalisation of "
                "each cell, and in one form for all environments. For scaled or imputed values, name the layer "
                'of counts, or use estimator="nonlinear".'
            )
        if form.normalised and units is None and counts.ambiguous(sample):
            raise IKLError(
                f"These are {form}, and a cell shows too few genes to have its counts back. Keep all genes in "
                'the data and pick with columns=, name a layer of raw counts, or use estimator="nonlinear".'
            )
        for at in progress(self.slabs(), "Reading counts"):
            self.counts[:, at] = form.counts(self.counts[:, at].T, None if units is None else units[at]).T
        return form

    def slabs(self) -> list[slice]:
        """Runs of cells that are small enough to copy."""
        step = max(counts.SAMPLE_VALUES // len(self.counts), 1)
        return [slice(start, start + step) for start in range(0, self.counts.shape[1], step)]

    def block(self, env: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return np.vstack(
            [part[:, self.sample.spans[env]][:, rows] for part in (self.counts, self.covariates)]
        )

    @cached_property
    def sample(self) -> Sample:
        """The cells as regressions take them."""
        covariates = np.array(self._covariate_features(), np.float32).reshape(-1, self.counts.shape[1])
        return Sample(self.counts, covariates, self.sizes, self.layout.targets, self._clusters())

    def _covariate_features(self) -> list[np.ndarray]:
        """An indicator for each state, and for a number itself and, unless it is ever negative, its log."""
        features = []
        for x, states in zip(self.covariates, self.states[len(self.counts) :]):
            if states is not None:
                features += list(x == np.unique(x)[1:, None])
            elif np.ptp(x) > 0:
                logs = [np.log(x + x.mean() / 1000)] if x.min() >= 0 and len(np.unique(x)) > 2 else []
                features += [(values - values.mean()) / values.std() for values in (x, *logs)]
        return features

    def _clusters(self) -> np.ndarray | None:
        """Each cell's group. One group says nothing of the spread between groups, so its cells stand alone."""
        if self.groups is None:
            return None
        alone = np.repeat([np.ptp(groups) == 0 for groups in self.groups], self.sizes)
        clusters = np.where(alone, -1 - np.arange(len(alone)), np.concatenate(self.groups).astype(int))
        return np.unique(clusters, return_inverse=True)[1]

    @cached_property
    def effective(self) -> np.ndarray:
        if self.groups is None:
            return self.sizes.astype(float)
        highest, effects = np.argsort(-self.counts.mean(1), kind="stable")[:40], []
        for env, groups in enumerate(self.groups):
            logs = np.log1p(self.counts[highest, self.sample.spans[env]], dtype=float)
            effects.append(design_effect(unexplained(logs, self.regressors(self.block(env))), groups))
        return self.sizes / np.array(effects)
