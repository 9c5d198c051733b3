"""Sampled environments as arrays: passes over all rows, and a bounded subsample."""

import copy
import operator
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ikl.backends.encoding import Encoder, as_states, encoded
from ikl.backends.groups import design_effect, unexplained
from ikl.backends.layout import Fit, Layout
from ikl.core import streams
from ikl.core.environments import Environments, generator
from ikl.core.model import Model
from ikl.core.names import Name, canonical
from ikl.core.stack import Stack

SUBSAMPLE = 8192  # rows behind a standard error; more would only refine its third digit
ROUGH = 1024  # rows behind an error that decides nothing
S = TypeVar("S")


def _summarised(encode: Encoder, summarise: Callable[..., S], env: int, table: pd.DataFrame, _: int) -> S:
    return summarise(env, encode(table))


def _picked(
    encode: Encoder, positions: list[np.ndarray], env: int, table: pd.DataFrame, at: int
) -> list[Any]:
    rows = streams.within(positions[env], at, len(table))
    return [encode(table.take(rows))] if len(rows) else []


class Rows:
    """The rows of every environment. A block is an array of columns by rows.

    The columns are the layout's variables and then the covariates. A categorical column holds positions in
    its `states`. Blocks are small integers if every column is categorical, and float64 otherwise.
    """

    def __init__(self, envs: Environments, categorical: Collection[Name]) -> None:
        self.layout = Layout(envs)
        self.streamed = envs.streamed  # then each pass reads a file or runs on a cluster: make few
        self.columns = self.layout.variables + canonical(envs.covariates)
        sources: Any = envs.sources
        self._sources: Any = sources if isinstance(sources, Stack) else dict(sources)
        sizes = sources.sizes if isinstance(sources, Stack) else {n: len(s) for n, s in sources.items()}
        self.sizes = np.array([sizes[name] for name in self.layout.environments])
        labelled = {i: name for i, name in enumerate(self.columns) if name in categorical}
        self._codes: dict[int, list[np.ndarray]] = {}
        states = {}
        if self.streamed:
            seen = streams.distinct(self._tables(), list(labelled.values()))
            states = {i: as_states(seen[name]) for i, name in labelled.items()}
        else:
            for i, name in labelled.items():
                states[i], self._codes[i] = self._encode(name)
        self._encoder = Encoder(pd.Index(self.columns, dtype=object, tupleize_cols=False), states)
        self.states = [states.get(i) for i in range(len(self.columns))]
        # Each row's group, numbered across environments.
        self.groups = None if envs.groups is None else self._encode(envs.groups)[1]

    @classmethod
    def of(cls, envs: Environments, categorical: Collection[Name] | None = None) -> "Rows":
        """The rows, encoded once for all backends that take the same columns as categories."""
        labels = frozenset(envs.categorical if categorical is None else categorical)
        return envs.cached(("rows", labels), lambda: Rows(envs, labels))

    def _tables(self) -> list[Any]:
        return [self._sources[name] for name in self.layout.environments]

    def _encode(self, name: Name) -> tuple[tuple[Name, ...], list[np.ndarray]]:
        if not isinstance(self._sources, Stack):
            return encoded(table[name] for table in self._tables())
        states, (codes,) = encoded([self._sources.table[name]])
        return states, [codes[self._sources.spans[e]] for e in self.layout.environments]

    def block(self, env: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """All or some rows of one environment. If `streamed`, that takes a pass: `take` gets all in one."""
        if self.streamed:
            wanted = np.arange(self.sizes[env])[rows]
            return self.take([wanted[: None if e == env else 0] for e in range(len(self.sizes))])[env]
        codes = {i: codes[env][rows] for i, codes in self._codes.items()}
        return self._encoder.block(codes, lambda: self._sources[self.layout.environments[env]].iloc[rows])

    def reduce(self, summarise: Callable[[int, np.ndarray], S], merge: Callable[[S, S], S]) -> list[S]:
        """One pass over all rows: `summarise(env, block)` for each block, merged within each environment.

        Blocks are merged in the order of their rows. One may hold a single row.
        """
        if self.streamed:
            return streams.scan(self._tables(), partial(_summarised, self._encoder, summarise), merge)
        return [summarise(env, self.block(env)) for env in range(len(self.sizes))]

    def total(self, summarise: Callable[[int, np.ndarray], S]) -> S:
        """One pass over all rows: the sum of `summarise(env, block)` over the blocks of all environments."""
        if self.streamed:
            visit = partial(_summarised, self._encoder, summarise)
            return streams.scan(self._tables(), visit, operator.iadd, apart=False)[0]
        return reduce(operator.add, (summarise(env, self.block(env)) for env in range(len(self.sizes))))

    def positions(self, total: int, least: int = 32) -> list[np.ndarray]:
        """About `total` sorted row positions, spread evenly over the environments; all if there are fewer."""
        caps = np.arange(least, max(total, least) + 1)
        sizes = np.sort(self.sizes)
        whole = np.searchsorted(sizes, caps)
        kept = np.r_[0, np.cumsum(sizes)][whole] + caps * (len(sizes) - whole)
        cap = caps[max(int(np.searchsorted(kept, total, "right")) - 1, 0)]
        return [
            np.arange(n) if n <= cap else np.sort(generator(0, name).choice(n, cap, replace=False))
            for name, n in zip(self.layout.environments, self.sizes)
        ]

    def take(self, positions: list[np.ndarray]) -> list[np.ndarray]:
        """One block per environment, of the rows at these positions."""
        if not self.streamed:
            none = cache(lambda: self.block(0, slice(0)))
            return [self.block(env, rows) if len(rows) else none() for env, rows in enumerate(positions)]
        wanted = [np.unique(rows, return_inverse=True) for rows in positions]
        pick = partial(_picked, self._encoder, [rows for rows, _ in wanted])
        blocks = streams.scan(self._tables(), pick, operator.add)
        for env, (_, order) in enumerate(wanted):
            blocks[env] = np.hstack(blocks[env] or [np.empty((len(self.columns), 0))]).take(order, axis=1)
        return blocks

    @cached_property
    def subsample_positions(self) -> list[np.ndarray]:
        """The rows that standard errors are made of. With groups those are all rows."""
        return self.positions(SUBSAMPLE) if self.groups is None else [np.arange(n) for n in self.sizes]

    @cached_property
    def subsample(self) -> list[np.ndarray]:
        """The blocks at `subsample_positions`."""
        return self.take(self.subsample_positions)

    def with_subsample(self, positions: list[np.ndarray]) -> "Rows":
        """The same rows with these as the subsample."""
        if all(map(operator.is_, positions, self.subsample_positions)):
            return self
        other = copy.copy(self)
        vars(other).pop("subsample", None)
        other.subsample_positions = positions
        return other

    def thinned(self) -> tuple["Rows", list[np.ndarray]]:
        """The same rows with about an eighth of the subsample, and where those stand in it."""
        lengths = [len(at) for at in self.subsample_positions]
        share = ROUGH / min(sum(lengths), SUBSAMPLE) if self.groups is None else 1
        most = max(
            round(max(lengths) * share), 16
        )  # small environments weigh most in an error, so they keep theirs
        picked = [
            np.sort(generator(1, name).permutation(n)[:most])
            for name, n in zip(self.layout.environments, lengths)
        ]
        other = self.with_subsample([at[some] for at, some in zip(self.subsample_positions, picked)])
        other.subsample = [block.take(some, 1) for block, some in zip(self.subsample, picked)]
        return other, picked

    def log_density(self, model: Model, block: np.ndarray) -> np.ndarray:
        """A model's log q(x_i | parents) on a block: variable by row."""
        return model.log_density(self.frame(block))[list(self.layout.variables)].to_numpy(float).T

    def frame(self, block: np.ndarray) -> pd.DataFrame:
        """A block as a table with the user's column names and states."""
        return pd.DataFrame(
            {
                name: values if states is None else pd.Categorical.from_codes(values.astype(int), states)
                for name, states, values in zip(self.columns, self.states, block)
            }
        )

    def regressors(self, block: np.ndarray) -> np.ndarray:
        """A block's covariates: numbers, or an indicator for each of its states but the first."""
        extra = list(zip(block, self.states))[len(self.layout.variables) :]
        parts = [x if states is None else x == np.unique(x)[1:, None] for x, states in extra]
        return np.vstack([block[:0], *parts])

    @cached_property
    def effective(self) -> np.ndarray:
        """How many independent rows each environment is worth, given its groups."""
        if self.groups is None:
            return self.sizes.astype(float)
        # A batch that is conditioned on links no rows.
        left = (unexplained(b[: len(self.layout.variables)], self.regressors(b)) for b in self.subsample)
        return self.sizes / np.array([design_effect(*pair) for pair in zip(left, self.groups)])

    @cached_property
    def parameter_variance(self) -> np.ndarray:
        """`needless_variance` under the pooled fit: [mean(1/n_e)² + Σ_targets 1/n_e²] / 2E²."""
        return self.needless_variance("pooled")

    def needless_variance(self, fit: Fit) -> np.ndarray:
        """Per variable, the variance that one needless parameter adds to its loss.

        With z_e the parameter's estimate in environment e and z̄ the fit's, the m shared cells add
        m z̄²/2 - z̄ Σ z_e, and each own cell adds -z_e²/2.
        """
        noise, weights, shared = 1 / self.effective, self.layout.weights(fit), ~self.layout.targets
        m, fitted, scored, both = (
            shared.sum(1),
            weights**2 @ noise,
            shared @ noise,
            (weights * shared) @ noise,
        )
        together = (m * fitted) ** 2 / 2 - 2 * m * fitted * both + fitted * scored + both**2
        return (together + ~shared @ noise**2 / 2) / len(noise) ** 2
