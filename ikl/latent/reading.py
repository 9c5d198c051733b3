"""From a table, an AnnData or a file to cells: genes by name, labels as sets, and counts normalised."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ikl.core.columns import is_number
from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, as_names, canonical, key, listing
from ikl.core.text import count
from ikl.io.tables.annotated import Annotated
from ikl.io.tables.labels import CONTROLS, label_targets, row_labels
from ikl.io.tables.opening import TABLE_NAME, as_source
from ikl.io.tables.options import Options
from ikl.io.tables.plan import Plan
from ikl.io.tables.source import Source
from ikl.latent.cells import CHUNK, Cells, Condition, as_dense


@dataclass(frozen=True, eq=False)
class Table:
    """Cells as they came, with the wanted genes in the wanted order."""

    x: Any  # float32: an array, or a CSR matrix
    genes: tuple[Name, ...]
    columns: tuple[Name, ...]  # the same genes in the order of the data
    index: pd.Index
    labels: pd.Series | None
    notes: tuple[str, ...]

    @property
    def env(self) -> Name:
        """The column that holds the labels."""
        return None if self.labels is None else self.labels.name

    def cells(self, control: Any, known: Iterable[Name] | None = None) -> Cells:
        """These cells with their conditions. Labels take the spelling of the `known` ones that they match."""
        assert self.labels is not None
        return Cells(self.x, self.genes, *_conditions(self.labels, control, known))


def read_table(
    data: Any,
    env: Name | None = None,
    genes: Iterable[Name] | None = None,
    layer: str | None = None,
    gene_names: Name | None = None,
    *,
    labelled: bool = True,
    ordered: bool = False,
) -> Table:
    """Read `genes`, or every measurement. They come in canonical order unless `ordered` keeps theirs."""
    options = Options(env=as_names(env) if labelled else (), layer=layer, gene_names=gene_names)
    source = Annotated(data, options) if hasattr(data, "var_names") else as_source(data, options)
    if source is None:
        raise IKLError(f"The cells must be a DataFrame, an AnnData or a path, not a {type(data).__name__}.")
    if twice := [name for name, uses in Counter(source.columns).items() if uses > 1]:
        raise IKLError(f"More than one column or gene is named {listing(twice)}. Give each its own name.")
    column = _label_column(source, env, options) if labelled or env is not None else None
    frame = source.obs if isinstance(source, Annotated) else _frame(source)
    notes = list(source.notes)
    offered = [c for c in source.measured or source.columns if c != column]
    if genes is None:
        wanted = offered if source.measured else _measurements(frame, offered, options, notes)
        names = {plain_name(gene): gene for gene in wanted}
    else:
        names = _matched(as_names(genes), offered)
    if not names or not len(frame):
        raise IKLError("The data hold no cells, or no column of numbers that can be a gene.")
    order = tuple(names) if ordered else canonical(names)
    found = [names[gene] for gene in order]
    x = _annotated_values(source, found) if isinstance(source, Annotated) else _values(frame, found, source)
    _check_finite(x, order)
    place = {gene: i for i, gene in enumerate(offered)}
    columns = tuple(sorted(order, key=lambda gene: place[names[gene]]))
    index = getattr(data, "obs_names", frame.index)
    return Table(x, order, columns, index, frame[column] if labelled else None, tuple(notes))


def plain_name(name: Name) -> Name:
    """A name that JSON can hold."""
    name = name.item() if isinstance(name, np.generic) else name
    return name if isinstance(name, str | int | float) else str(name)


def _label_column(source: Source, env: Name | None, options: Options) -> Name:
    if env is not None:
        return Names(source.columns).find(env, "Column")
    usual = [c for c in source.columns if options.labels(c) or c == TABLE_NAME]
    if len(usual) != 1:
        raise IKLError("Name the column that holds each cell's perturbation with env= (--env).")
    return usual[0]


def _frame(source: Source) -> pd.DataFrame:
    return next(source.chunks(source.columns, None))


def _measurements(frame: pd.DataFrame, offered: list[Name], options: Options, notes: list[str]) -> list[Name]:
    """The columns of numbers that are no row index, identifier or label."""
    plan = Plan()
    plan.study(frame.head(4096)[offered], (), ())
    dtypes = dict(zip(frame.columns, frame.dtypes))
    aside = {*plan.states, *plan.identifiers, *plan.unscored, *filter(options.labels, offered)}
    aside |= {c for c in offered if dtypes[c].kind == "b" or isinstance(dtypes[c], pd.CategoricalDtype)}
    if aside:
        notes.append(f"Not taken as genes: {listing(canonical(aside))}. genes= picks the genes.")
    return [c for c in offered if c not in aside]


def _matched(genes: tuple[Name, ...], offered: list[Name]) -> dict[Name, Name]:
    known = Names(offered)
    if missing := [gene for gene in genes if gene not in known]:
        raise IKLError(
            f"The data lack {len(missing):,} of the {count(len(genes), 'gene')}: {listing(missing)}. "
            f"They have {listing(offered, 4)}. Genes are matched by name; for an AnnData, see gene_names=."
        )
    return {plain_name(gene): name for gene, name in known.match(genes, "Gene").items()}


def _values(frame: pd.DataFrame, genes: list[Name], source: Source) -> np.ndarray:
    table = frame[genes]
    if not all(map(is_number, set(table.dtypes))):
        table = Plan(comma=source.comma)(table.copy())
    try:
        with np.errstate(over="ignore"):
            return np.array(table.to_numpy(np.float32, na_value=np.nan), order="C")
    except (TypeError, ValueError):
        wrong = [gene for gene, dtype in table.dtypes.items() if not is_number(dtype)]
        raise IKLError(f"Column {listing(wrong)} does not hold numbers. Leave it out with genes=.") from None


def _annotated_values(source: Annotated, genes: list[Name]) -> Any:
    place = {gene: i for i, gene in enumerate(source.measured)}
    wanted, step = np.array([place[gene] for gene in genes]), max(CHUNK // len(place), 1)
    with source.matrix() as matrix:
        blocks = (matrix[start : start + step] for start in range(0, source.rows, step))
        blocks = (block.compute() if hasattr(block, "compute") else block for block in blocks)
        if sparse.issparse(matrix) or hasattr(matrix, "format"):
            return sparse.vstack([sparse.csr_array(b)[:, wanted].astype(np.float32) for b in blocks], "csr")
        x = np.empty((source.rows, len(genes)), np.float32)
        for start, block in zip(range(0, source.rows, step), blocks):
            x[start : start + step] = as_dense(block).take(wanted, 1)
        return x


def _check_finite(x: Any, genes: tuple[Name, ...]) -> None:
    sums = np.asarray(x.sum(0, dtype=float)).ravel()
    if bad := [genes[j] for j in np.flatnonzero(~np.isfinite(sums))]:
        raise IKLError(
            f"Gene {listing(bad)} has missing or infinite values. Fill them in or drop those cells."
        )


def _conditions(
    column: pd.Series, control: Any, known: Iterable[Name] | None
) -> tuple[np.ndarray, tuple[Condition, ...]]:
    codes, found = row_labels(column.to_frame(0), [0])
    used, codes = np.unique(codes, return_inverse=True)
    seen = [found[code][0] for code in used]
    controls = _controls([label for label in seen if label is not None], control, column.name)
    if "" in controls and "" not in seen:  # reading a CSV turns the empty label into a gap
        seen = ["" if label is None else label for label in seen]
    if lost := np.isin(
        codes, [i for i, s in enumerate(seen) if s is None or (s == "" and s not in controls)]
    ).sum():
        raise IKLError(
            f"The label in column {str(column.name)!r} is missing for {count(int(lost), 'cell')}. Fill it in or "
            'drop those cells. If an empty label marks the control, pass control="".'
        )
    seen = list(map(plain_name, seen))
    singles = _singles(seen, controls, as_names(known))
    sets = [label_targets(label, singles, controls) for label in seen]
    if () not in sets:
        raise IKLError(
            f"No cell is a control. Column {str(column.name)!r} has {listing(canonical(seen))}: "
            "name the control with control= (--control)."
        )
    conditions = tuple(sorted(set(sets), key=lambda c: (len(c), [(key(label), str(label)) for label in c])))
    place = {condition: i for i, condition in enumerate(conditions)}
    return np.array([place[condition] for condition in sets])[codes], conditions


def _controls(seen: list[Name], control: Any, column: Name) -> list[Name]:
    """The control's spellings in the data."""
    if control is not None:
        labels = Names(seen, f"column {str(column)!r}")
        return [c if c == "" else labels.find(c, "The control") for c in as_names(control)]
    if key(column) == "guide_ids":
        return [""]
    # CTRL is a gene, so another case counts only if no label has the usual one.
    return [s for s in seen if s in CONTROLS] or [s for s in seen if key(s) in CONTROLS]


def _singles(seen: list[Name], controls: list[Name], known: tuple[Name, ...]) -> Names:
    """The single perturbations. `A_B` is a combination only where A and B are labels themselves."""
    singles, matches = list(known), Names(known)
    pieces = {p for s in seen for p in (map(str.strip, re.split("[+,;]", s)) if isinstance(s, str) else [s])}
    unknown = sorted((p for p in pieces if p not in matches), key=lambda piece: str(piece).count("_"))
    for _, group in groupby(unknown, lambda piece: str(piece).count("_")):
        shorter = Names(singles)
        singles += [
            p for p in group if not all(part in shorter for part in label_targets(p, shorter, controls))
        ]
    return Names(singles, "the labels")


def restricted(cells: Cells, labels: Iterable[Name], fewest: int = 1) -> tuple[Cells, np.ndarray, list[str]]:
    """The cells of conditions that are made of `labels` and are large enough, their rows, and notes."""
    known, notes = set(labels), []
    unknown = [label for label in cells.labels if label not in known]
    if unknown:
        notes.append(f"Left out the cells of labels that the model does not know: {listing(unknown)}.")
    usable = [code for code, condition in enumerate(cells.conditions) if known.issuperset(condition)]
    kept = [code for code in usable if not code or len(cells.groups[code]) >= fewest]
    if len(kept) < len(usable):
        notes.append(
            f"Left out {count(len(usable) - len(kept), 'condition')} with fewer than {fewest} cells."
        )
    if len(kept) < 2 or len(cells.groups[0]) < fewest:
        raise IKLError(
            f"This needs {fewest} control cells and {fewest} cells of a perturbation that the model knows. "
            f"It knows {listing(canonical(known)) or 'none, as its targets are empty'}; "
            f"the data have {listing(cells.labels) or 'only controls'}."
        )
    rows = np.flatnonzero(np.isin(cells.codes, kept))
    if len(rows) < len(cells):
        conditions = tuple(cells.conditions[code] for code in kept)
        cells = replace(
            cells, x=cells.x[rows], codes=np.searchsorted(kept, cells.codes[rows]), conditions=conditions
        )
    return cells, rows, notes
