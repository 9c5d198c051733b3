"""Tables as arrays, with each category as its position among the column's states."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.names import Name, canonical


def _spelling(state: Any) -> str:
    """1 in one table and "1" in another are one state, and so are 0 and the -0.0 that rounding leaves."""
    return str(state + 0.0 if isinstance(state, float) else state).strip().removesuffix(".0")


def as_states(seen: Iterable[Any]) -> tuple[Name, ...]:
    """A column's states, in an order that does not depend on the rows'."""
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


def encoded(columns: Iterable[pd.Series]) -> tuple[tuple[Name, ...], list[np.ndarray]]:
    """The states of one column in several tables, and each table's rows as positions among them."""
    parts = list(map(_factorized, columns))
    states = as_states({value for codes, values in parts for value in _occurring(codes, values)})
    return states, [_recoded(*part, states) for part in parts]


@dataclass(frozen=True)
class Encoder:
    """Turns a table into a block. It holds no rows, so it is cheap to send to a worker."""

    columns: pd.Index
    states: Mapping[int, tuple[Name, ...]]  # by position

    def __call__(self, table: pd.DataFrame) -> np.ndarray:
        codes = {i: _recoded(*_factorized(table[self.columns[i]]), s) for i, s in self.states.items()}
        return self.block(codes, lambda: table)

    def block(self, codes: Mapping[int, np.ndarray], numbers: Callable[[], pd.DataFrame]) -> np.ndarray:
        """The block of these codes and of the table `numbers()`, which is called only if needed."""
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
