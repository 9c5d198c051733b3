"""Sampled environments as arrays: passes over all rows, and a bounded subsample."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from ikl.backends.layout import Layout
from ikl.core.environments import Environments, generator
from ikl.core.names import Name, canonical

SUBSAMPLE = 8192  # rows behind a standard error; more would only refine its third digit
S = TypeVar("S")


class Rows:
    """The rows of every environment. A block is an array of columns by rows.

    The columns are the layout's variables and then the covariates. A categorical column holds positions in
    its `states`. Blocks are small integers if every column is categorical, and float64 otherwise.
    """

    def __init__(self, envs: Environments, categorical: Collection[Name]) -> None:
        self.layout = Layout(envs)
        self.streamed = False  # whether a pass reads a file or runs on a cluster
        self.columns = self.layout.variables + canonical(envs.covariates)
        self._tables: list[pd.DataFrame] = [envs.sources[name] for name in self.layout.environments]
        self.sizes = np.array([len(table) for table in self._tables])
        self._codes = {name: self._encode(name) for name in self.columns if name in categorical}
        self.states = [self._codes[name][0] if name in self._codes else None for name in self.columns]
        # Each row's group, numbered across environments.
        self.groups = None if envs.groups is None else self._encode(envs.groups)[1]

    def _encode(self, name: Name) -> tuple[tuple[Name, ...], list[np.ndarray]]:
        codes, seen = pd.factorize(pd.concat([table[name] for table in self._tables], ignore_index=True))
        # 1 in one table and "1" in another are one state.
        spelled = {str(state).strip().removesuffix(".0"): state for state in seen.tolist()}
        states = canonical(spelled.values())
        at = {state: code for code, state in enumerate(states)}
        recode = [at[spelled[str(state).strip().removesuffix(".0")]] for state in seen.tolist()]
        codes = np.array(recode, np.min_scalar_type(len(states)))[codes]
        return states, np.split(codes, np.cumsum(self.sizes)[:-1])

    def block(self, env: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """All or some rows of one environment."""
        if len(self._codes) == len(self.columns):
            return np.stack([codes[env][rows] for _, codes in self._codes.values()])
        table = self._tables[env]
        numeric = [i for i, states in enumerate(self.states) if states is None]
        at = table.columns.get_indexer([self.columns[i] for i in numeric])
        if len(numeric) == len(self.columns) == table.shape[1]:
            return np.ascontiguousarray(table.to_numpy(float)[rows].T[at])
        values = table.iloc[rows, at].to_numpy(float).T
        block = np.empty((len(self.columns), values.shape[1]))
        block[numeric] = values
        for name, (_, codes) in self._codes.items():
            block[self.columns.index(name)] = codes[env][rows]
        return block

    def reduce(self, summarise: Callable[[int, np.ndarray], S], merge: Callable[[S, S], S]) -> list[S]:
        """One pass over all rows: `summarise(env, block)` for each block, merged within each environment."""
        return [summarise(env, self.block(env)) for env in range(len(self.sizes))]

    def total(self, summarise: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """One pass over all rows: the sum of `summarise(env, block)` over the blocks of every environment."""
        return np.asarray(sum(summarise(env, self.block(env)) for env in range(len(self.sizes))))

    def positions(self, total: int, least: int = 32) -> list[np.ndarray]:
        """About `total` sorted row positions, spread evenly over the environments; all if there are fewer."""
        caps = np.arange(least, max(total, least) + 1)
        sizes = np.sort(self.sizes)
        whole = np.searchsorted(sizes, caps)
        kept = np.r_[0, np.cumsum(sizes)][whole] + caps * (len(sizes) - whole)
        cap = caps[max(np.searchsorted(kept, total, "right") - 1, 0)]
        return [
            np.arange(n) if n <= cap else np.sort(generator(0, name).choice(n, cap, replace=False))
            for name, n in zip(self.layout.environments, self.sizes)
        ]

    def take(self, positions: list[np.ndarray]) -> list[np.ndarray]:
        """One block per environment, of the rows at these positions."""
        return [self.block(env, rows) for env, rows in enumerate(positions)]

    @cached_property
    def subsample_positions(self) -> list[np.ndarray]:
        """The rows that standard errors are made of. With groups those are all rows."""
        return self.positions(SUBSAMPLE) if self.groups is None else [np.arange(n) for n in self.sizes]

    @cached_property
    def subsample(self) -> list[np.ndarray]:
        """The blocks at `subsample_positions`."""
        return self.take(self.subsample_positions)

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
        return self.sizes / np.array([_design_effect(*pair) for pair in zip(self.subsample, self.groups)])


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
