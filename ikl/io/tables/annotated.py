"""AnnData objects and .h5ad files as tables: a column per gene, and those `obs` columns that are asked for."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from ikl.core.errors import IKLError
from ikl.core.files import Watch
from ikl.core.names import Name, Names, listing
from ikl.io.files import reading, suffix
from ikl.io.tables.settings import TableSettings
from ikl.io.tables.source import Dask, TableSource

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix: TypeAlias = "np.ndarray | csr_array"  # or what stands in for one on disk or in Dask
CHUNK = 2**24  # values made dense at a time


def annotated(data: Any, options: TableSettings) -> TableSource:
    """The source for an AnnData object or the path of an .h5ad file or a Zarr store."""
    source = Annotated(data, options)
    if not hasattr(source.held, "dask"):
        return source
    from dask import dataframe, delayed

    matrix = source.held.rechunk({1: -1})
    ends = np.cumsum(matrix.chunks[0])
    parts = [
        delayed(_table)(block, source.obs.iloc[end - size : end], pd.Index(source.measured))
        for block, size, end in zip(matrix.to_delayed().ravel(), matrix.chunks[0], ends)
    ]
    empty = _table(np.empty((0, matrix.shape[1]), matrix.dtype), source.obs.iloc[:0], source.measured)
    spread = Dask(dataframe.from_delayed(parts, meta=empty[source.columns], verify_meta=False))
    spread.measured, spread.notes = source.measured, source.notes
    return spread


class Annotated(TableSource):
    """Cells by genes. Only the wanted genes of one chunk of cells are ever made dense."""

    def __init__(self, data: Any, options: TableSettings) -> None:
        if hasattr(data, "to_adata") and not hasattr(data, "obs"):  # adata.raw
            data = data.to_adata()
        self.data, in_file = data, isinstance(data, Path)
        self.watch = Watch(filter(None, [data if in_file else data.filename]))
        if in_file:
            obs, names, var, layers = _annotations(data, options)
        else:
            obs, names, var, layers = data.obs, list(data.obs), data.var, list(data.layers)
            layers = [name for name in layers if name is not None]  # newer releases list X as None
            self.lazy = data.isbacked
        if options.layer is not None and not layers:
            raise IKLError(f"The AnnData has no layers, so no {options.layer!r}. Leave layer= out to read X.")
        self.layer = options.layer and Names(layers, "the layers").find(options.layer, "Layer")
        self.held: Any = None if in_file else data.layers[self.layer] if self.layer else data.X
        self.measured, self.notes = _genes(var, options.gene_names)
        known = Names([*names, *self.measured], f"obs, which has {listing(names)}")
        for name in (*options.env, *options.covariates, *options.group, *options.depths):
            known.find(options.original(name, known), "Column")
        self.obs = obs[list(filter(options.asks, names))].reset_index(drop=True)
        self.columns, self.rows = [*self.measured, *self.obs.columns], len(obs)
        self.first = 0  # the row of the matrix where it begins

    def split(self, count: int) -> Sequence[TableSource]:
        if not isinstance(self.data, Path) or not self.rows:
            return [self]
        step = -(-self.rows // count)
        runs = {first: self.obs.iloc[first : first + step] for first in range(0, self.rows, step)}
        return [self.changed({"first": first, "obs": obs, "rows": len(obs)}) for first, obs in runs.items()]

    @contextmanager
    def matrix(self) -> Iterator[Matrix]:
        """The values, as something that gives rows for a slice."""
        if not isinstance(self.data, Path):
            yield _by_rows(self.held)
            return
        from anndata.io import sparse_dataset

        with _store(self.data) as file:
            stored = file.get("X" if self.layer is None else f"layers/{self.layer}")
            yield _by_rows(sparse_dataset(stored) if hasattr(stored, "keys") else stored)

    def values(self, matrix: Matrix, genes: list[Name], rows: range, dtype: DTypeLike) -> Matrix:
        """Some rows of these genes, sparse if the matrix is. Few of the others are in memory at a time."""
        from scipy import sparse

        at = {gene: i for i, gene in enumerate(self.measured)}
        wanted, step = np.array([at[gene] for gene in genes]), max(CHUNK // len(at), 1)
        blocks = (matrix[start : min(start + step, rows.stop)] for start in rows[::step])
        blocks = (block.compute() if hasattr(block, "compute") else block for block in blocks)
        if hasattr(matrix, "format"):
            return sparse.vstack([sparse.csr_array(b)[:, wanted].astype(dtype) for b in blocks], "csr")
        x = np.empty((len(rows), len(genes)), dtype)
        for start, block in zip(range(0, len(rows), step), blocks):
            x[start : start + step] = as_dense(block).take(wanted, 1)
        return x

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        genes = [c for c in columns if c not in self.obs.columns]
        obs = self.obs[[c for c in columns if c in self.obs.columns]]
        with self.matrix() as matrix:
            for start in range(0, max(self.rows, 1), rows or max(self.rows, 1)):
                stop = min(start + (rows or self.rows), self.rows)
                if not genes or start == stop:
                    values: Matrix = np.empty((stop - start, len(genes)))
                elif genes == self.measured:
                    values = matrix[self.first + start : self.first + stop]
                else:
                    values = self.values(
                        matrix, genes, range(self.first + start, self.first + stop), matrix.dtype
                    )
                yield _table(values, obs.iloc[start:stop], pd.Index(genes, dtype=object))


@contextmanager
def _store(path: Path) -> Iterator[Any]:
    """The top group of an .h5ad file or a Zarr store. Their libraries raise errors of any type on damage."""
    with reading(path, Exception):
        if suffix(path) == ".zarr":
            yield import_module("zarr").open_group(path, mode="r")
        else:
            with import_module("h5py").File(path) as file:
                yield file


def _annotations(
    path: Path, options: TableSettings
) -> tuple[pd.DataFrame, list[Name], pd.DataFrame, list[str]]:
    """The columns of `obs` that are asked for, the names of all its columns, `var` and the layers."""
    from anndata.io import read_elem

    with _store(path) as file:
        stored = file["obs"]
        if stored.attrs.get("encoding-version") == "0.2.0":  # the cells' names would outweigh a chunk
            names, index = list(stored.attrs["column-order"]), stored[stored.attrs["_index"]]
            cells = pd.RangeIndex((index["values"] if hasattr(index, "keys") else index).shape[0])
            obs = pd.DataFrame({name: read_elem(stored[name]) for name in filter(options.asks, names)}, cells)
        else:
            obs = pd.DataFrame(read_elem(stored))
            names = list(obs)
        return obs, names, pd.DataFrame(read_elem(file["var"])), list(file.get("layers", ()))


def _genes(var: pd.DataFrame, column: Name | None) -> tuple[list[Name], list[str]]:
    """Each gene's name. One whose name in `column` is missing or shared keeps its identifier."""
    if column is None:
        return var.index.tolist(), []
    column = Names(var.columns, "the columns of var").find(column, "gene_names")
    names = var[column].tolist()
    uses = Counter(names)
    unclear = {i for i, name in enumerate(names) if pd.isna(name) or name == "" or uses[name] > 1}
    genes = [var.index[i] if i in unclear else name for i, name in enumerate(names)]
    note = f"Kept their identifiers, as {column!r} gives them no name of their own: "
    return genes, [note + f"{listing(genes[i] for i in sorted(unclear))}."] * bool(unclear)


def _by_rows(matrix: Any) -> Matrix:
    if matrix is None:
        raise IKLError("The AnnData has no X. Name one of its layers with layer=.")
    if getattr(matrix, "format", "csr") == "csr":
        return matrix
    return (matrix.to_memory() if hasattr(matrix, "to_memory") else matrix).tocsr()


def as_dense(x: Any) -> np.ndarray:
    """An array from an array or a sparse matrix."""
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x)


def _table(values: Matrix, obs: pd.DataFrame, genes: Any) -> pd.DataFrame:
    values = as_dense(values.astype(np.float32) if values.dtype in (bool, np.float16) else values)
    table = pd.DataFrame(values, index=obs.index, columns=genes, copy=False)
    for name, column in obs.items():
        table[name] = column
    return table
