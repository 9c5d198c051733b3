"""Carrying each cell's total count past `columns=`, which leaves most genes unread."""

import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ikl.core import counts
from ikl.core.columns import is_number
from ikl.core.names import Name, Names, canonical
from ikl.core.progress import progress
from ikl.core.streams import Merge
from ikl.io.tables.annotated import CHUNK, Annotated
from ikl.io.tables.schema import Schema
from ikl.io.tables.settings import TableSettings
from ikl.io.tables.source import Folded, Part, TableSource
from ikl.io.text import repeated


def with_totals(tables: list[Any], options: TableSettings) -> tuple[list[Any], TableSettings]:
    """The sources, with the columns `counts.CARRIED` if they hold counts of more genes than are picked."""
    if options.columns is None or options.categorical is True or not all(map(_plain, tables)):
        return tables, options
    picked = _picked(tables[0], options) if tables else []
    if not picked or any(set(table.columns) != set(tables[0].columns) for table in tables):
        return tables, options
    trusted = bool(tables[0].measured) or options.depth not in (None, False)
    others = [c for c in tables[0].measured or tables[0].columns if not options.asks(c)]
    if len(others) <= len(picked) or not counts.may_be_genes(tables[0].head(picked), likely=True):
        return tables, options
    head = pd.concat([table.head(others) for table in tables[:: len(tables) // 8 + 1]], ignore_index=True)
    if not tables[0].measured:
        schema = Schema()
        schema.infer_types(head := head.loc[:, list(map(is_number, head.dtypes))], picked, ())
        head = head.drop(columns=schema.idle)
    if (found := counts.genes_among(head, picked, trusted, bool(tables[0].measured))) is None:
        return tables, options
    genes, form, varies = found
    if len(genes) < counts.FEWEST_GENES and options.depth is None and not form.normalised:
        return tables, options  # too few to show a depth here, so the estimator looks for one
    depth = False if options.depth is None and not varies else options.depth
    half = pd.Index(genes).isin(canonical(set(genes) - set(picked))[::2])
    return [WithTotals(table, genes, form, half) for table in tables], replace(options, depth=depth)


def _plain(source: Any) -> bool:
    return isinstance(source, TableSource) and not repeated(source.columns)


def _picked(source: TableSource, options: TableSettings) -> list[Name]:
    """The scored columns as the file spells them. The loader reports those that it lacks."""
    original = dict(zip(options.renamed(source.columns), source.columns))
    known = Names(original)
    picked = {original[known.find(c, "Column")] for c in options.columns or () if c in known}
    return [c for c in source.columns if c in picked and not options.asks(c)]


class WithTotals(TableSource):
    """A source with the columns `counts.CARRIED`, which one pass over all its genes fills."""

    def __init__(self, source: TableSource, genes: list[Name], form: counts.Form, half: np.ndarray) -> None:
        vars(self).update({name: getattr(source, name) for name in ("rows", "lazy", "comma", "blanks")})
        self.source, self.columns = source, [*source.columns, *counts.CARRIED]
        self.measured, self.notes, step = source.measured, source.notes, max(CHUNK // len(genes) // 4, 1)

        def measured(_: int, chunks: Iterator[pd.DataFrame]) -> list[np.ndarray]:
            return [np.hstack([form.measure(counts.as_values(chunk), half) for chunk in chunks])]

        def from_matrix(_: int, part: Annotated) -> np.ndarray:
            end = part.first + part.rows
            with part.matrix() as matrix:
                starts = progress(range(part.first, end, step), "Reading")
                return np.hstack([form.measure(matrix[at : min(at + step, end)], half) for at in starts])

        if isinstance(source, Annotated) and genes == source.measured:  # its matrix can stay sparse
            self.totals = list(source.each_part(from_matrix))
        else:
            self.totals = source.fold(genes, measured, operator.add, step)

    def chunks(self, columns: list[Name], rows: int | None) -> Iterator[pd.DataFrame]:
        return _beside(self.source.chunks(_stored(columns), rows), np.hstack(self.totals), columns)

    def head(self, columns: list[Name]) -> pd.DataFrame:
        return next(_beside(iter([self.source.head(_stored(columns))]), np.hstack(self.totals), columns))

    def fold(self, columns: list[Name], function: Part[Folded], merge: Merge, rows: int) -> Folded:
        totals = self.totals
        return self.source.fold(
            _stored(columns),
            lambda at, chunks: function(at, _beside(chunks, totals[at], columns)),
            merge,
            rows,
        )


def _stored(columns: list[Name]) -> list[Name]:
    return [column for column in columns if column not in counts.CARRIED]


def _beside(
    chunks: Iterator[pd.DataFrame], values: np.ndarray, columns: list[Name]
) -> Iterator[pd.DataFrame]:
    for chunk in chunks:
        here, values = values[:, : len(chunk)], values[:, len(chunk) :]
        more = pd.DataFrame(dict(zip(counts.CARRIED, here))).reindex(range(len(chunk))).set_axis(chunk.index)
        yield pd.concat([chunk, more], axis=1) if counts.TOTAL in columns else chunk
