"""Sampled environments as arrays: passes over all rows, and a bounded subsample."""

import copy
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ikl.backends.layout import Layout
from ikl.core import streams
from ikl.core.environments import Environments, generator
from ikl.core.names import Name, canonical
from ikl.core.stack import Stack

SUBSAMPLE = 8192  # rows behind a standard error; more would only refine its third digit
S = TypeVar("S")


def _spelling(state: Any) -> str:
    """1 in one table and "1" in another are one state."""
    return str(state).strip().removesuffix(".0")


def _states(seen: Iterable[Any]) -> tuple[Name, ...]:
    plain = [int(s) if isinstance(s, float) and s.is_integer() else s for s in seen]
    spelled = {_spelling(state): state for state in sorted(plain, key=lambda s: type(s).__name__)}
    return canonical(spelled.values())


def _factorized(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Codes and the values that they stand for, of which some may not occur."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, column.dtype.categories.tolist()
    values = column.to_numpy()
    if values.dtype.kind in "iu" and len(values) and values.min() >= 0 and (top := int(values.max())) < 256:
        return values.astype(np.uint8), list(range(top + 1))
    codes, seen = pd.factorize(column)
    return codes, seen.tolist()


def _occurring(codes: np.ndarray, values: list[Any]) -> list[Any]:
    used = np.bincount(codes[:1024], minlength=len(values)) > 0  # the first rows show most states
    if len(rare := np.flatnonzero(~used)) < 16:
        used[rare] = [(codes == int(code)).any() for code in rare]
    else:
        used = np.bincount(codes, minlength=len(values)) > 0
    return [value for value, there in zip(values, used) if there]


def _recoded(codes: np.ndarray, values: list[Any], states: tuple[Name, ...]) -> np.ndarray:
    at = {_spelling(state): code for code, state in enumerate(states)}
    recode = np.array([at.get(_spelling(value), 0) for value in values], np.min_scalar_type(len(states)))
    same = np.array_equal(recode, np.arange(len(recode)))
    return codes.astype(recode.dtype, copy=False) if same else recode.take(codes)


@dataclass(frozen=True)
class _Encoder:
    """Turns a table into a block. It holds no rows, so it is cheap to send to a worker."""

    columns: pd.Index
    states: Mapping[int, tuple[Name, ...]]  # by position

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        codes = {i: _recoded(*_factorized(table[self.columns[i]]), s) for i, s in self.states.items()}
        return self.block(codes, lambda: table)

    def block(self, codes: Mapping[int, np.ndarray], numbers: Callable[[], pd.DataFrame]) -> np.ndarray:
        if len(codes) == len(self.columns):
            return np.stack(list(codes.values()))
        table = numbers()
        at = table.columns.get_indexer(self.columns)
        if not codes and len(at) == table.shape[1]:
            return np.ascontiguousarray(table.to_numpy().T[at], float)
        numeric = np.delete(np.arange(len(at)), list(codes))
        block = np.empty((len(at), len(table)))
        block[numeric] = table.take(at[numeric], axis=1).to_numpy(float).T
        for i, values in codes.items():
            block[i] = values
        return block


def _summarised(encode: _Encoder, summarise: Callable[..., S], env: int, table: pd.DataFrame, _: int) -> S:
    return summarise(env, encode(table))


def _picked(
    encode: _Encoder, positions: list[np.ndarray], env: int, table: pd.DataFrame, at: int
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
            states = {i: _states(seen[name]) for i, name in labelled.items()}
        else:
            for i, name in labelled.items():
                states[i], self._codes[i] = self._encode(name)
        self._encoder = _Encoder(pd.Index(self.columns, dtype=object, tupleize_cols=False), states)
        self.states = [states.get(i) for i in range(len(self.columns))]
        # Each row's group, numbered across environments.
        self.groups = None if envs.groups is None else self._encode(envs.groups)[1]

    def _tables(self) -> list[Any]:
        return [self._sources[name] for name in self.layout.environments]

    def _encode(self, name: Name) -> tuple[tuple[Name, ...], list[np.ndarray]]:
        stacked = isinstance(self._sources, Stack)
        parts = [_factorized(t[name]) for t in ([self._sources.table] if stacked else self._tables())]
        states = _states({value for codes, values in parts for value in _occurring(codes, values)})
        codes = [_recoded(*part, states) for part in parts]
        return states, [
            codes[0][self._sources.spans[e]] for e in self.layout.environments
        ] if stacked else codes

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

    def total(self, summarise: Callable[[int, np.ndarray], Any]) -> Any:
        """One pass over all rows: the sum of `summarise(env, block)` over the blocks of all environments."""
        if self.streamed:
            return streams.total(self._tables(), partial(_summarised, self._encoder, summarise))
        return sum(summarise(env, self.block(env)) for env in range(len(self.sizes)))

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
            return [self.block(env, rows) for env, rows in enumerate(positions)]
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

    def widened(self, total: int) -> "Rows":
        """The same rows with a subsample of about `total`, if that is more."""
        if self.groups is not None or min(total, self.sizes.sum()) <= sum(map(len, self.subsample_positions)):
            return self
        wider = copy.copy(self)
        vars(wider).pop("subsample", None)
        wider.subsample_positions = self.positions(total)
        return wider

    def frame(self, block: np.ndarray) -> pd.DataFrame:
        """A block as a table with the user's column names and states."""
        return pd.DataFrame(
            {
                name: values if states is None else pd.Categorical.from_codes(values.astype(int), states)
                for name, states, values in zip(self.columns, self.states, block)
            }
        )

    @cached_property
    def effective(self) -> np.ndarray:
        """How many independent rows each environment is worth, given its groups."""
        if self.groups is None:
            return self.sizes.astype(float)
        left = map(self._unexplained, self.subsample)
        return self.sizes / np.array([_design_effect(*pair) for pair in zip(left, self.groups)])

    def _unexplained(self, block: np.ndarray) -> np.ndarray:
        """The variables, less what the covariates explain. A batch that is conditioned on links no rows."""
        count = len(self.layout.variables)
        given = [np.ones((1, block.shape[1]))] + [
            values[None] - values.mean() if states is None else values == np.unique(values)[1:, None]
            for values, states in zip(block[count:], self.states[count:])
        ]
        design, values = np.vstack(given).T, block[:count].T - block[:count, 0].astype(float)
        left = values - design @ np.linalg.lstsq(design, values)[0]
        return (left / np.maximum(values.std(0), 1e-300)).T


def _design_effect(block: np.ndarray, groups: np.ndarray) -> float:
    """How much the groups inflate the variance of the first and second moments, on average."""
    z, scale, _ = np.linalg.svd((block - block.mean(1, keepdims=True)).T, full_matrices=False)
    z = z[:, scale > 1e-9 * scale[0]] * np.sqrt(len(z))
    order = np.argsort(groups, kind="stable")
    parts = np.split(z[order], np.flatnonzero(np.diff(groups[order].astype(int))) + 1)
    if len(parts) < 2 or not z.size:
        return 1.0
    eye, length = np.eye(z.shape[1]), (z * z).sum(1)
    together = sum((p.sum(0) ** 2).sum() + ((p.T @ p - len(p) * eye) ** 2).sum() / 2 for p in parts)
    apart = (length + (length**2 - 2 * length + len(eye)) / 2).sum()
    return max(float(together / apart) * len(parts) / (len(parts) - 1), 1.0)
