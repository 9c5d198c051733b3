"""Recognising counts, having them back from their logs, and telling whether sequencing depth varies.

Arrays here are cells by genes. A stored value is f(count × unit), where f is a form such as log1p. The unit is
1, unless each cell was normalised to a common total.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ikl.core import streams
from ikl.core.cell_facts import names_a_fact, outsized_facts
from ikl.core.columns import is_number
from ikl.core.count_shape import shaped_like_counts
from ikl.core.names import Name

# Columns that a reader adds when it leaves genes out: each cell's total count, its unit, and its total over
# half of the genes that are left out. All are 0 if rounding has lost the counts.
TOTAL, UNIT, HALF = CARRIED = "(total count)", "(unit of count)", "(count in half the genes)"

INVERSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda x: x,
    "log1p": np.expm1,
    "log2(1 + x)": lambda x: np.expm1(x * np.log(2)),
    "log10(1 + x)": lambda x: np.expm1(x * np.log(10)),
}
SLACK = 0.02  # the mean distance from whole numbers that rounding in a file explains; other data have 0.25
PRECISE = 200  # a larger count may have lost its last digit to that rounding
LEAST = 32  # the most that the lowest count of a normalised cell is taken to be,
DEEPEST, WITNESSES = 1024, 12  # unless it has so many values to rule out a fit by chance
LARGEST_LOG = 32
BLUR = 0.1  # the most that the rounding of logs may move a value that is to show a whole number
COARSE = 0.1  # logs that are rounded to this have lost all counts but the smallest
MANY_GENES = 30  # fewer columns with one total may as well be the parts of a mixture
FEWEST_GENES = 6  # among which correlations tell a depth from a graph
SAMPLE_ROWS, SAMPLE_VALUES = 4096, 1 << 21


@dataclass(frozen=True)
class Form:
    """How counts are stored. Logs were rounded to `step`, and if that has `lost` the counts, they are refused."""

    log: str = ""
    normalised: bool = False
    step: float = 0.0
    lost: bool = False

    def __str__(self) -> str:
        counts = "normalised counts" if self.normalised else "counts"
        return f"the {self.log} of {counts}" if self.log else counts

    def counts(self, values: np.ndarray, units: np.ndarray | None = None) -> np.ndarray:
        """The counts behind some values. The cells' `units` are found from these genes unless given."""
        if not self.normalised:
            return np.rint(INVERSES[self.log](values))
        units = self.measure(values)[1] if units is None else units
        return np.rint(INVERSES[self.log](values) / units[:, None])

    def measure(self, values: Any, half: np.ndarray | None = None) -> np.ndarray:
        """The columns `CARRIED`, from a dense or a sparse matrix and a mask of `half` its genes. A gap counts as 0."""
        if self.lost:
            return np.zeros((len(CARRIED), values.shape[0]))
        cells, genes, sizes = _entries(values, self.log)
        units = np.ones(values.shape[0])
        if self.normalised:
            units = _units(cells, sizes, self.errors(sizes), len(units))[0]
        found = np.rint(sizes / units[cells])
        some = found if half is None else found * half[genes]
        return np.array([np.bincount(cells, found, len(units)), units, np.bincount(cells, some, len(units))])

    def errors(self, sizes: np.ndarray) -> np.ndarray:
        """How far rounding may have moved these values, which are without their log."""
        return (1 + sizes) * INVERSES[self.log](np.array(self.step / 2))


def rounding_step(values: np.ndarray) -> float:
    """The last decimal place of the larger half of these values, or 0 if they have five or more."""
    larger = values[values >= np.median(values[values > 0])] if values.any() else values
    return next((step for step in (0.1, 0.01, 0.001, 0.0001) if _off(larger / step).max() < 0.01), 0.0)


def _off(values: np.ndarray, errors: np.ndarray | float = 0.0) -> np.ndarray:
    """The distance from whole numbers that is left once these errors are allowed for."""
    return np.maximum(np.abs(values - np.rint(values)) - errors, 0)


def _entries(values: Any, log: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cell and gene of each value above 0, and that value without its log."""
    from scipy.sparse import coo_array

    matrix = coo_array(values if hasattr(values, "format") else np.asarray(values, float))
    there = matrix.data > 0
    return matrix.row[there], matrix.col[there], INVERSES[log](matrix.data[there].astype(float))


def _lowest(cells: np.ndarray, sizes: np.ndarray, n: int) -> np.ndarray:
    lowest = np.full(n, np.inf)
    np.minimum.at(lowest, cells, sizes)
    return lowest


def _units(
    cells: np.ndarray, sizes: np.ndarray, errors: np.ndarray, n: int, most: int = DEEPEST
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's greatest common divisor, whether it has one, and how many values vouch for it."""
    lowest, worst = _lowest(cells, sizes, n), np.zeros(n)
    np.maximum.at(worst, cells, errors / sizes)
    ratios = sizes / lowest[cells]
    blurs = ratios * (errors / sizes + worst[cells])
    telling = (ratios > 1 + SLACK + blurs) & (ratios < PRECISE) & (blurs < BLUR)
    cells, ratios, blurs = cells[telling], ratios[telling], blurs[telling]
    witnesses, least, wholes = np.bincount(cells, minlength=n), np.zeros(n), np.ones(n)
    sums, sought = 1 + np.bincount(cells, ratios, n), np.ones(n, bool)
    for count in range(1, most + 1):
        off = np.bincount(cells, _off(count * ratios, np.minimum(count * blurs, BLUR)), n)
        found = sought & (off <= SLACK * witnesses)
        least[found], wholes[found] = count, count + np.bincount(cells, np.rint(count * ratios), n)[found]
        sought &= ~found
        if count >= LEAST:
            sought &= (witnesses >= WITNESSES) & (count * worst < BLUR)
        if not sought.any():
            break
        left = sought[cells]
        cells, ratios, blurs = cells[left], ratios[left], blurs[left]
    # All the witnesses together give the unit more digits than the lowest value has.
    units = lowest * np.where(least > 0, sums / wholes, 1)
    return np.where(np.isinf(lowest), 1, units), least > 0, witnesses


def _whole(sizes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """For each gene, 1 if it holds whole numbers, -1 if it does not, and 0 if rounding hides that."""
    telling = (sizes > 0) & (sizes < PRECISE) & (errors < 2 * BLUR)
    off = np.where(telling, np.maximum(np.abs(sizes - np.rint(sizes).clip(1)) - errors, 0), 0).sum(0)
    signs = np.where(telling.any(0), np.where(off <= SLACK * telling.sum(0), 1, -1), ~(sizes % 1).any(0))
    return np.where(sizes.min(0) >= 0, signs, -1)


def _normalised(values: np.ndarray, form: Form, trusted: bool) -> Form | None:
    """The form, if each cell holds multiples of a unit of its own. One unit for most cells is mere rounding."""
    cells, _, sizes = _entries(values, form.log)
    errors, enough = form.errors(sizes), max(len(values) / 20, 3)
    common = _one_total(cells, sizes, errors)
    units, found, witnesses = _units(cells, sizes, errors, len(values), DEEPEST if common else LEAST)
    if not common and found[witnesses >= WITNESSES].sum() >= enough:  # now the long search is worth its time
        units, found, witnesses = _units(cells, sizes, errors, len(values))
    # Rounding blurs deep cells most, and their lowest value must not pass for a count of 1.
    blurred = form.step and common and (witnesses >= WITNESSES)[~found].sum() > len(values) / 100
    units, found = units[witnesses >= 3], found[witnesses >= 3]
    if len(found) >= enough and found.mean() >= 0.9 and not blurred:
        return form if np.isclose(units, np.median(units), rtol=1e-3).mean() < 0.5 else None
    if not (form.step and common):
        return None
    logs = values.max() > 1  # shares have one total too, and are so small that they pass for their logs
    genes = logs and (trusted or values.shape[1] >= MANY_GENES) and _offsetting(INVERSES[form.log](values))
    return replace(form, lost=True) if genes or _repeat_lowest(cells, sizes) else None


def _offsetting(sizes: np.ndarray) -> bool:
    """Whether the total varies far less than its parts, so that it is constant by design and not by their number."""
    sizes = sizes[sizes.any(1)]
    return bool(sizes.sum(1).var() < sizes.var(0).sum() / 4)


def _one_total(cells: np.ndarray, sizes: np.ndarray, errors: np.ndarray) -> bool:
    """Whether all cells that hold anything have one total, up to these errors and those of single precision."""
    totals = np.bincount(cells, sizes)
    totals, margins = totals[totals > 0], np.bincount(cells, errors + 2e-5 * (1 + sizes))[totals > 0]
    return bool(len(totals) and (totals - margins).max() <= (totals + margins).min())


def _repeat_lowest(cells: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether each cell repeats its lowest value as it would a count of 1."""
    repeats = (sizes == _lowest(cells, sizes, cells.max() + 1)[cells]).sum() - len(np.unique(cells))
    return bool(repeats > max(len(sizes) / 10, 20))


def _share_a_total(values: np.ndarray, form: Form) -> bool:
    """A quick look at the first cells. Deep counts have no zeros, and show their normalisation only so."""
    cells, _, sizes = _entries(values[:64], form.log)
    return _one_total(cells, sizes, form.errors(sizes))


def ambiguous(values: np.ndarray) -> bool:
    """Whether over one normalised cell in 20 would get a wrong unit: k counts are all even about once in 2^k."""
    detected = (values > 0).sum(1)
    return bool(np.mean(0.5 ** detected[detected > 0]) > 0.05)


def _forms(values: np.ndarray, normalised: bool = False) -> list[Form]:
    """The forms that values of this size and rounding may have."""
    logs, step = [log for log in INVERSES if not log or values.max() < LARGEST_LOG], rounding_step(values)
    return [Form(log, normalised, step if log else 0.0) for log in logs]


def form_of(values: np.ndarray, units: np.ndarray | None = None, trusted: bool = False) -> Form | None:
    """The form in which these values hold counts, or None if they hold none. They may be `trusted` to be genes."""
    if not values.size or not np.isfinite(values).all() or values.min() < 0:
        return None
    if units is not None and not units.any():
        return Form(lost=True)
    known = units is not None and bool((units != 1).any())
    forms = _forms(values, known)
    for form in forms:
        sizes, errors = _sizes(values, form, units)
        if (signs := _whole(sizes, errors)).min() >= 0 and signs.mean() > 0.5:
            return replace(form, lost=form.step >= COARSE and bool(known or errors.max() > 0.5))
    if units is not None:
        return None
    likely = (
        replace(form, normalised=True) for form in forms if values.min() == 0 or _share_a_total(values, form)
    )
    return next(filter(None, (_normalised(values, form, trusted) for form in likely)), None)


def _sizes(values: np.ndarray, form: Form, units: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The counts before they are made whole, and how far rounding may have moved them or their unit."""
    sizes = INVERSES[form.log](values.clip(max=LARGEST_LOG) if form.log else values)
    if units is None or not form.normalised:
        return sizes, form.errors(sizes)
    return sizes / units[:, None], 2 * form.errors(sizes) / units[:, None]


def _partial_correlations(values: np.ndarray) -> np.ndarray:
    precision = np.linalg.inv(np.corrcoef(values.T) + 1e-3 * np.eye(values.shape[1]))
    return -precision / np.sqrt(np.outer(*[precision.diagonal()] * 2))


def depth_varies(counts: np.ndarray) -> bool:
    """Whether the most expressed genes show a sequencing depth that varies.

    Given all other genes, a graph leaves most pairs uncorrelated, whereas depth leaves every pair a little
    correlated. So the median partial correlation decides. Under six genes the two cannot be told apart.
    """
    varying = np.flatnonzero(np.ptp(counts, axis=0))
    highest = varying[np.argsort(-counts.mean(0)[varying], kind="stable")][: min(40, len(counts) // 4)]
    if len(highest) < FEWEST_GENES:
        return False
    logs = np.log1p(counts[:, highest])
    # A gene that drives all the others leaves them correlated too, unless its effect is allowed to bend.
    hub = logs[:, _partial_correlations(logs).sum(0).argmax()]
    bend = (hub - np.quantile(hub, 0.5, method="lower")) ** 2
    partial = _partial_correlations(np.c_[logs, bend])[np.triu_indices(len(highest), 1)]
    error = 1.25 / np.sqrt(len(partial) * (len(counts) - len(highest)))  # of their median
    return bool(np.median(partial) > 5 * error)


def sampling_step(cells: int, genes: int) -> int:
    """Every how many cells are read to tell what the data are."""
    return max(cells // min(SAMPLE_ROWS, max(SAMPLE_VALUES // genes, 256)), 1)


def _telling(form: Form, genes: int) -> bool:
    """Whether nothing but counts has this form, whatever their shape."""
    return form.lost or (form.normalised and genes >= MANY_GENES)


def hold_counts(tables: Sequence[streams.Table], genes: Sequence[Name], trusted: bool) -> bool:
    """Whether these columns hold counts. Unless they are `trusted` to be genes, their shape must say so too."""
    first = tables[0].first if isinstance(tables[0], streams.Streamed) else tables[0].head(64)
    if UNIT in first.columns:
        return True  # the reader has seen all genes
    if not may_be_genes(first[list(genes)], trusted):
        return False
    step = sampling_step(sum(map(len, tables)), len(genes))
    parts = streams.take(tables, [np.arange(0, len(table), step) for table in tables])
    values = np.vstack([part[list(genes)].to_numpy(float) for part in parts])
    form = form_of(values, trusted=trusted)
    return form is not None and (
        trusted or _telling(form, len(genes)) or shaped_like_counts(form.counts(values))
    )


def as_values(table: pd.DataFrame) -> np.ndarray:
    """A table of genes as numbers, with 0 for a gap or a word."""
    if not all(map(is_number, table.dtypes)):
        table = table.apply(pd.to_numeric, errors="coerce")
    return np.nan_to_num(table.to_numpy(float, na_value=0), posinf=0, neginf=0)


def may_be_genes(table: pd.DataFrame, likely: bool = False) -> bool:
    """Whether these columns hold numbers that are counts in some form, or could be normalised ones.

    Deep ones may show nothing but that they are above 0, which is enough where genes are `likely`.
    """
    if not len(table) or not all(map(is_number, table.dtypes)):
        return False
    values = as_values(table)
    return bool(values.min() == 0 or (likely and values.min() > 0) or form_of(values))


def genes_among(
    head: pd.DataFrame, picked: list[Name], trusted: bool, measured: bool
) -> tuple[list[Name], Form, bool] | None:
    """The columns that hold counts as the picked ones do, their form, and whether depth varies in them.

    A table may hold other numbers beside its genes, such as a batch or the share of mitochondrial reads.
    A matrix that was `measured` holds none.
    """
    if not set(picked) <= set(head.columns):
        return None
    head = head.drop(columns=[c for c in filter(names_a_fact, head.columns) if c not in picked])
    values, mine = as_values(head.iloc[:: sampling_step(*head.shape)]), head.columns.isin(picked)
    form, units = form_of(values[:, mine]) if values[:, mine].any() else None, np.ones(len(values))
    if form is None or form.normalised:
        # A few genes do not show every cell's unit. Columns of fractions are most likely more, if they share
        # one total or else have zeros.
        more = (values % 1).any(0) & (values.min(0) >= 0)
        first = values[:64, mine | more]
        if not (measured or any(_share_a_total(first, form) for form in _forms(first))):
            more &= values.min(0) == 0
        if (form := form_of(likely := values[:, mine | more], trusted=trusted)) is None:
            return None
        if form.lost:
            return picked, form, True
        units = form.measure(likely)[1]
    genes = mine | (_whole(*_sizes(values, form, units)) > 0)
    found = form.counts(values[:, genes])
    if not (measured or form.normalised):  # a unit for each cell has already told genes from other numbers
        kept = mine[genes] | ~outsized_facts(found)
        genes[np.flatnonzero(genes)], found = kept, found[:, kept]
    # Sparse genes alone look like codes, so the others may vouch for them.
    if not (
        trusted or _telling(form, genes.sum()) or any(map(shaped_like_counts, (found[:, mine[genes]], found)))
    ):
        return None
    return head.columns[genes].tolist(), form, depth_varies(found)
