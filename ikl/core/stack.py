"""The rows of many environments in one table."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ikl.core.names import Name


class Stack(Mapping[Name, pd.DataFrame]):
    """A table sorted by environment. Work on a column is done once, and not once per environment."""

    def __init__(self, table: pd.DataFrame, sizes: Mapping[Name, int]) -> None:
        self.table = table
        self.sizes = {name: int(size) for name, size in sizes.items() if size}
        ends = np.cumsum(list(self.sizes.values())).tolist()
        self.spans = {name: slice(end - size, end) for (name, size), end in zip(self.sizes.items(), ends)}

    @classmethod
    def split(cls, table: pd.DataFrame, codes: np.ndarray, names: Sequence[Name]) -> "Stack":
        """A copy of a table whose rows belong to `names[code]`. Rows with the code -1 are left out."""
        codes = (codes + 1).astype(np.min_scalar_type(len(names)))  # small integers sort in linear time
        left_out, *sizes = np.bincount(codes, minlength=len(names) + 1)
        if left_out or (codes[1:] < codes[:-1]).any():
            return cls(table.take(np.argsort(codes, kind="stable")[left_out:]), dict(zip(names, sizes)))
        return cls(table.copy(), dict(zip(names, sizes)))

    def codes(self) -> np.ndarray:
        """Each row's environment, by position."""
        return np.repeat(np.arange(len(self)), list(self.sizes.values()))

    def __getitem__(self, name: Name) -> pd.DataFrame:
        return self.table.iloc[self.spans[name]]

    def __contains__(self, name: object) -> bool:
        return name in self.spans

    def __iter__(self) -> Iterator[Name]:
        return iter(self.spans)

    def __len__(self) -> int:
        return len(self.spans)
