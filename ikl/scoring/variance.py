"""Standard errors. Every one in the package is made here, from the rows' contributions to a sum of cells.

For a sum whose rows contribute x, over E environments of n_e rows, the sampling variance is
Σ_e var_e(x) / (n_e E²). That misses the second-order noise of fitted parameters where two fits are both right,
so the parameters also set a least variance.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np
from scipy.sparse import csr_array, vstack

from ikl.backends.base import SWEEP, SampleBackend
from ikl.backends.groups import group_sums
from ikl.backends.layout import Family, nodes_of
from ikl.backends.rows import Rows
from ikl.core.model import Model
from ikl.scoring import significance
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.joint_entropy import JointEntropy
from ikl.scoring.scorer import ZERO
from ikl.scoring.terms import Terms, Thinned

LEADERS = 10  # the first rows of a sweep, whose errors always come from the whole subsample
DECIDED = 8  # so do those of any row within this many rough errors of 0 or of a rival


def sampling_variances(
    terms: Terms, anchors: Sequence[int] = (), among: np.ndarray | None = None, thinned: Thinned | None = None
) -> np.ndarray:
    """The variance of each sum (first column), and of its difference from each anchor, in one pass over the rows.

    Rows of one group count as one draw. A sum that is infinite, or not in the mask `among`, gets NaN.
    """
    assert terms.scorer.sampled is not None
    rows, finite = terms.scorer.sampled.rows, np.isfinite(terms.values)
    variances, wanted = np.full((len(finite), len(anchors) + 1), np.nan), finite & (among is None or among)
    if not wanted.any() or not finite[list(anchors)].all():
        return variances
    # Sums share most columns, so each is added up as its difference from a typical one.
    weights, count = terms.weights[np.flatnonzero(wanted)], int(wanted.sum())
    typical = np.rint(np.ones(count) @ weights / count)
    offsets = np.vstack([typical, typical - terms.weights[list(anchors)].toarray()])
    apart = weights - csr_array(typical[None])[np.zeros(count, int)]
    with np.errstate(invalid="ignore"):
        chunks = terms.log_densities(vstack([apart, csr_array(offsets)], "csr"), thinned)
        found = _variances(chunks, rows, terms.scored.sum(), count, len(offsets))
    lengths = apart.power(2).sum(1)[:, None] + np.vecdot(offsets, offsets)
    same = lengths + 2 * apart @ offsets.T <= 1e-14 * lengths
    variances[wanted] = np.where(same, 0, found + terms.unseen_variances(apart, offsets))
    return variances


def _thinned(terms: Terms) -> Thinned | None:
    """Fewer rows for a first pass, if the sums are a sweep and the backend gains by it."""
    backend = terms.scorer.sampled
    if backend is None or len(terms.sums) < 10 * LEADERS or len(terms.losses) < SWEEP:
        return None
    rows, picked = backend.rows.thinned()
    fewer = 2 * sum(map(len, picked)) < sum(map(len, backend.rows.subsample_positions))
    return (quick, picked) if fewer and (quick := backend.on_rows(rows)) else None


def _sweep_variances(terms: Terms, anchors: Sequence[int]) -> np.ndarray:
    """`sampling_variances`, from fewer rows for the sums that are far from every tie and test."""
    thinned, values = _thinned(terms), terms.values
    variances = sampling_variances(terms, anchors, thinned=thinned)
    if thinned:
        with np.errstate(invalid="ignore"):
            gaps = values[:, None] - np.r_[0, values[list(anchors)]]
        close = (gaps**2 <= DECIDED**2 * variances).any(1)
        close[values.argsort(kind="stable")[:LEADERS]] = True
        variances[close] = sampling_variances(terms, anchors, close)[close]
    return variances


def _variances(
    by_row: Iterator[tuple[int, np.ndarray]], rows: Rows, count: int, sums: int, offsets: int
) -> np.ndarray:
    """The variance of each of the first `sums` plus each of the last `offsets`, over `count` environments."""

    def squares(x: np.ndarray) -> np.ndarray:
        lengths = np.vecdot(x, x)
        return lengths[:-offsets, None] + x[:-offsets] @ (2 * x[-offsets:].T) + lengths[-offsets:]

    groups = rows.groups
    width = 0 if groups is None else int(max(map(np.max, groups))) + 1
    independent, ungrouped = np.zeros((2, sums, offsets))
    by_group = np.zeros((sums + offsets, width))
    for env, chunks in groupby(by_row, itemgetter(0)):
        n, total, square, here = (
            0,
            np.zeros(sums + offsets),
            np.zeros(independent.shape),
            np.zeros(by_group.shape),
        )
        for _, x in chunks:
            total, square = total + x @ np.ones(x.shape[1]), square + squares(x)
            if groups is not None:
                here += group_sums(x, groups[env][n : n + x.shape[1]], width)
            n += x.shape[1]
        variance = (square - squares(total[:, None]) / n) / ((n - 1) * rows.sizes[env] * count**2)
        independent += variance
        sizes = np.zeros(0) if groups is None else np.bincount(groups[env].astype(int), minlength=width)
        if (k := np.count_nonzero(sizes)) > 1:
            by_group += np.sqrt(k / (k - 1)) / (n * count) * (here - total[:, None] * sizes / n)
        else:
            ungrouped += variance  # one group says nothing of the spread between groups
    # A few groups can agree by luck, which is no reason to trust them more than independent rows.
    return np.maximum(independent, squares(by_group) + ungrouped).clip(0)


def mean_over_environments(x: np.ndarray, envs: np.ndarray) -> tuple[float, float]:
    """The mean of the environments' means, and its standard error. `envs` numbers each row's environment."""
    sizes = np.bincount(envs)
    means = np.bincount(envs, x) / sizes
    variances = np.bincount(envs, np.square(x - means[envs])) / (sizes - 1)
    return float(means.mean()), float(np.sqrt((variances / sizes).sum()) / len(sizes))


def difference_errors(terms: Terms, least: np.ndarray) -> np.ndarray:
    """The standard errors of sums that are differences, whose variances are at least `least`."""
    return np.sqrt(np.fmax(sampling_variances(terms)[:, 0], least))


def ratio_errors(terms: Terms, whole: int, order: Sequence[int]) -> np.ndarray:
    """The standard error of each sum over the sum `whole`. `order` has the sums that matter most first."""
    values = terms.values
    if terms.scorer.sampled is None:
        return np.zeros(len(values))

    def errors(among: np.ndarray | None, thinned: Thinned | None) -> np.ndarray:
        alone, apart = sampling_variances(terms, [whole], among, thinned).T
        ratios, covariances = values / values[whole], (alone + alone[whole] - apart) / 2
        with np.errstate(invalid="ignore"):
            variances = (alone - 2 * ratios * covariances + ratios**2 * alone[whole]).clip(0)
        return np.sqrt(variances) / values[whole]

    found = errors(None, thinned := _thinned(terms))
    if thinned:
        leaders = np.isin(np.arange(len(values)), [*order[:LEADERS], whole])
        found[leaders] = errors(leaders, None)[leaders]
    return found


def second_is_larger(terms: Terms) -> bool:
    """Whether the second of two sums passes the first by more than the 95% margin of their difference."""
    (first, second), margin = terms.values.tolist(), terms.scorer.zero
    if (backend := terms.scorer.sampled) is not None and np.isfinite(second - first):
        critical = significance.critical_value(significance.degrees_of_freedom(backend.rows))
        margin += critical * np.sqrt(sampling_variances(terms.difference(1, 0))[0, 0])
    return bool(second - first > margin)


class Errors:
    """Candidates' standard errors and p-values, and the errors of their differences. Exact values have none."""

    def __init__(
        self, terms: Terms, index: FamilyIndex | None = None, entropy: JointEntropy | None = None
    ) -> None:
        self._terms, self._index, values = terms, index, terms.values
        self.stderr, self.p_values, self.critical_value = np.zeros(len(values)), 1.0 * (values <= ZERO), 0.0
        self.overstated = np.zeros(len(values))  # a bias that tests allow for
        self.tie_margin, self.dof = 0.0, significance.MANY
        if (backend := terms.scorer.sampled) is None:
            return
        self.tie_margin = backend.tie_margin
        self.dof = dof = significance.degrees_of_freedom(backend.rows)
        self.critical_value = significance.critical_value(dof)
        anchors = [] if index is None else _likely_best(values, index.by_row(index.degrees.sum(1)))
        sampling, *paired = _sweep_variances(terms, anchors).T
        self._paired = dict(zip(anchors, paired))
        null, variance = np.zeros((len(values), 3)), np.zeros(len(values))
        plain = np.zeros(
            len(values), bool
        )  # where the least variance is known better than from parameters alone
        if index and entropy and entropy.reference:
            own, plain = terms.masks(entropy.reference).own, ~plain
            least = self._least(backend, index, entropy.reference.families, own, False)
            # The reference itself differs from its own loss by rounding alone.
            variance = np.maximum(sampling, least) * ((least > 0) | (np.abs(values) > ZERO))
        elif index and entropy and entropy.joint and entropy.joint.null_cumulants and terms.scored.all():
            plain = np.array([index.masks.keys().isdisjoint(row) for row in index.rows])
            null = index.by_row(_null_cumulants(index, entropy)) * plain[:, None]
            # In sample, the rows' spread is twice the true variance at IKL = 0, and right far from it.
            second = null[:, 1]
            variance = (
                np.maximum(sampling - second / 2, second) if entropy.joint.in_sample else sampling + second
            )
        for at in np.flatnonzero(~plain).tolist():
            variance[at] = max(sampling[at], _parameter_noise(backend, terms, at))
        self.stderr = np.sqrt(variance)
        if index is not None:
            overstated = backend.overstated(index.families, terms.fit)
            if entropy and entropy.reference:  # what both sides guess cancels
                theirs = backend.guessed(entropy.reference.families)[nodes_of(index.families)]
                overstated = overstated + np.maximum(backend.guessed(index.families) - theirs, 0)
            bare = np.isin(np.arange(len(index)), index.bare)
            self.overstated = index.by_row(overstated[index.members].sum(1) * bare)
        tested = values - self.overstated
        self.p_values, skewed = significance.t_tail(tested, self.stderr, dof), null[:, 1] > 0
        self.p_values[skewed] = significance.chi2_tail((tested + null[:, 0])[skewed], *null[skewed, 1:].T)
        # Where no parameter is shared, as in one loop through all nodes, only a trace of bias is left to test.
        saturated, infinite = ((values == 0) | ~plain) & (self.stderr < ZERO), ~np.isfinite(values)
        self.stderr[saturated], self.p_values[saturated] = 0, 1
        self.stderr[infinite], self.p_values[infinite] = np.nan, 0

    def simultaneous(self, count: int) -> float:
        """The critical value at which this many 95% intervals hold together."""
        return significance.critical_value(self.dof, count)

    def paired(self, anchor: int) -> np.ndarray:
        """The standard error of each candidate's difference from one of them."""
        backend, index = self._terms.scorer.sampled, self._index
        if backend is None or index is None:
            return self.stderr
        if anchor not in self._paired:
            self._paired[anchor] = _sweep_variances(self._terms, [anchor])[:, 1]
        lead = index.lead[anchor]
        least = self._least(backend, index, index.of[lead], index.own(lead), lead in index.models)
        if len(index.rows[anchor]) > 1:  # an ensemble differs from its heaviest member, but not from itself
            least = least * (self._paired[anchor] != 0)
        return np.sqrt(np.maximum(self._paired[anchor], least))

    @staticmethod
    def _least(
        backend: SampleBackend, index: FamilyIndex, other: Sequence[Family], own: np.ndarray, given: bool
    ) -> np.ndarray:
        """The least variance of each candidate's difference from a graph, or from a model that is `given`."""
        theirs = [other[node] for node, _ in index.families]
        rows, sizes = backend.rows, backend.sizes(other)
        # A fit to the controls alone carries its noise into every other environment.
        noise = rows.needless_variance(index.scorer.settings.fit)
        least = backend.min_difference_variances(index.families, theirs)[index.members] @ (
            noise / rows.parameter_variance
        )
        # Between a given model and a fitted graph, every fitted parameter is noise.
        if given:
            least[index.bare] += backend.sizes(index.families)[index.members[index.bare]] @ noise
        elif index.models:
            least[list(index.models)] += sizes @ noise
        # So is every parameter of a cell that only one side fits for itself.
        noise = rows.effective**-2.0 / (2 * len(rows.sizes) ** 2)
        refitted = np.full(len(index), sizes @ (own ^ backend.layout.targets) @ noise)
        refitted[list(index.masks)] = [sizes @ (own ^ mask) @ noise for mask in index.masks.values()]
        return index.by_row(least + refitted)


def _null_cumulants(index: FamilyIndex, entropy: JointEntropy) -> np.ndarray:
    """Per candidate: the shift from its estimate to the test statistic, and that statistic's cumulants."""
    assert entropy.joint is not None and entropy.joint.null_cumulants is not None
    cumulants, null = entropy.joint.null_cumulants, np.zeros((len(index), 3))
    if len(index.bare):
        used, members = np.unique(index.members[index.bare], return_inverse=True)
        constant, parts = cumulants([index.families[f] for f in used], index.scorer.settings.fit)
        null[index.bare] = constant + parts[members.reshape(len(index.bare), -1)].sum(1)
    for at, model in index.models.items():
        constant, parts = cumulants(index.of[at], model)
        null[at] = constant + parts.sum(0)
    null[:, 1:] = np.maximum(null[:, 1:], 0)
    return null


def _parameter_noise(backend: SampleBackend, terms: Terms, at: int) -> float:
    """A sum's variance where every term is 0: each own parameter's χ²₁ / 2n, less a share for a pooled fit."""
    variance = 0.0
    for cells, source, scored in terms.mechanisms(at):
        inverse = scored / backend.rows.effective
        pooled = 0 if isinstance(source, Model) else (inverse.sum(1) / np.maximum(scored.sum(1), 1)) ** 2
        variance += cells.weight * backend.sizes(cells.families) @ ((inverse**2).sum(1) - pooled)
    return variance / (2 * terms.scored.sum() ** 2)


def _likely_best(values: np.ndarray, edges: np.ndarray) -> list[int]:
    """The lowest candidate, and the next few that have fewer edges than all below them."""
    order = np.lexsort((edges, values))
    fewest = np.minimum.accumulate(edges[order])
    front = order[np.r_[True, fewest[1:] < fewest[:-1]]]
    return [int(at) for at in front[:3] if np.isfinite(values[at])]
