"""Each environment's own conditional where the node is no target: the shared one, corrected.

A full fit for every family in every environment would take most of the time. A correction starts from what
all rows have taught, and is made for all environments at once.
"""

from collections.abc import Iterator
from itertools import chain, combinations, pairwise

import numpy as np
from scipy.special import expit, logit

from ikl.backends.bases import standardised
from ikl.backends.layout import Family
from ikl.backends.nonlinear.conditional import Conditional, Predictions, Scores
from ikl.backends.nonlinear.noise import HUGE, TINY, Grid, stretch
from ikl.backends.nonlinear.table import FOLDS, FoldedRows
from ikl.backends.ridge import Ridge

GRID = Grid(128, [0.06, 0.13, 0.28])
BORROWED = 20  # rows' worth of all environments' noise in the density of each one's
ROWS_PER_FEATURE = 8
WIDEST = 64  # features
ADAPTED = 50  # rows from which an environment adapts a mixture
PAIRED = 4  # parents whose products are features
SHARES = np.array([0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999], np.float32)  # of the corrected density in the blend
SCREENED = 1000  # rows from which an environment is tested before it is corrected
FAINT = 5  # nats in all that a test must promise. A correction that gains less would not pay its price.
PRICE = 2  # nats: Akaike's for the least that could differ, a mean and a spread


def corrected(table: FoldedRows, family: Family, shared: Conditional) -> Conditional:
    """Results for every row, from the pooled fit `shared`. Where the node is a target they stay the shared ones."""
    assert shared.predictions is not None
    log_density, residuals = shared.log_density.copy(), shared.residuals.copy()
    hints = np.zeros(len(table.sizes))
    batches = _batches(table, np.flatnonzero(~table.targets[family[0]]))
    suspects = [batch.envs[_may_differ(table, family, shared, batch)] for batch in batches]
    for batch in (_Batch(table, envs) for envs in suspects if len(envs)):
        scores = _scores(table, family, shared.predictions, batch)
        at, used = batch.at[batch.used], batch.used
        blends = _Blends(shared.log_density[batch.at], scores.log_density, used)
        log_density[at], hints[batch.envs] = blends.chosen(PRICE, errors=1)[used], blends.most
        for row, values in zip(residuals, scores.residuals()):
            row[at] = values[used]
    return Conditional(log_density, residuals, shared.continuous, hints=hints * table.worth)


def refined(table: FoldedRows, env: int, before: np.ndarray, own: np.ndarray) -> np.ndarray:
    """One environment's corrected log-densities, blended with those of a fit to its rows alone."""
    used = _Batch(table, np.array([env])).used
    padded = np.zeros((2, *used.shape), np.float32)
    padded[:, used] = before, own
    return _Blends(padded[0], padded[1], used).chosen(PRICE)[used]


class _Batch:
    """Environments of like size. Arrays are environment by fold by row, and padded where not `used`."""

    def __init__(self, table: FoldedRows, envs: np.ndarray) -> None:
        counts = table.counts[envs]
        turns = np.arange(counts.max())
        self.used = turns < counts[..., None]
        self.at = np.where(self.used, table.starts[envs][..., None] + turns, table.firsts[envs, None, None])
        self.envs, self.worth, self.rows = envs, table.worth[envs], int(table.sizes[envs].min())


def _batches(table: FoldedRows, envs: np.ndarray) -> Iterator[_Batch]:
    longest = table.counts.max(1)
    envs = envs[np.argsort(longest[envs], kind="stable")]
    while len(envs):
        some, envs = np.split(envs, [np.searchsorted(longest[envs], 1.5 * longest[envs[0]], "right")])
        yield _Batch(table, some)


def _may_differ(table: FoldedRows, family: Family, shared: Conditional, batch: _Batch) -> np.ndarray:
    """Which environments could gain by a correction, judged by score tests that take a fifth of its time.

    The features may predict the residuals or their size, and the constant also their skew or their density.
    """
    assert shared.predictions is not None
    if batch.rows < SCREENED or shared.predictions.mixture or table.response(family[0]).splits:
        return np.ones(len(batch.envs), bool)
    at, used = (values.reshape(len(batch.envs), -1) for values in (batch.at, batch.used))
    groups = _features(table, family[1] + table.covariates, batch)
    x = np.stack([batch.used, *chain(*groups)], 1, dtype=np.float32).reshape(len(at), -1, at.shape[1])
    x *= used[:, None]
    location, spread = shared.residuals
    targets = np.array([location, spread, location * location * location, shared.log_density])
    targets = standardised(targets, table.weights(~table.targets[family[0]]))
    parts = Ridge(x @ x.mT, 1e-6, relative=1e-4).whitener() @ (x @ targets.take(at, 1).transpose(1, 2, 0))
    parts[:, 1:, 2:] = 0
    dof = np.array([1, *filter(None, map(len, groups))])[:, None]
    explained = np.add.reduceat(parts**2, (dof.cumsum() - dof[:, 0]), 1)
    return (explained - dof - np.sqrt(2 * dof)).clip(0).sum((1, 2)) > 2 * FAINT


def _scores(table: FoldedRows, family: Family, shared: Predictions, batch: _Batch) -> Scores:
    response, at = table.response(family[0]), batch.at
    scores, classes = Scores(response.offset[at]), response.classes[at]
    groups = _features(table, family[1] + table.covariates, batch)
    for split in response.splits:
        rows, outcome = batch.used & split.asked(classes), split.answers(classes)
        chance = _chance(batch, groups, rows, outcome, shared.logits[split.depth][at])
        scores.add_split(rows, outcome[rows], chance[rows])
    if response.scales:
        rows, (y, jacobian) = batch.used & response.continuous[at], response.scales[shared.scale]
        fit = _Regression(batch, groups, rows)
        density, stretched, root = _density(fit, y[at], shared.mean[at], shared.log_scale[at], rows)
        if shared.mixture and batch.rows >= ADAPTED:
            places = (response.continuous.cumsum() - 1)[at].clip(0)
            density = _Blends(density, shared.mixture.adapted(places, rows), rows).chosen()
        scores.add_continuous(rows, (density + jacobian[at])[rows], stretched[rows], root[rows])
    return scores


def _features(table: FoldedRows, parents: tuple[int, ...], batch: _Batch) -> list[list[np.ndarray]]:
    """Groups of features from plain to intricate, as many as the rows allow."""
    bases = [table.basis(parent) for parent in parents]
    if (room := min(batch.rows // ROWS_PER_FEATURE, WIDEST) - 1) < 0:
        return [[]]
    groups = [[basis.line.take(batch.at) for basis in bases[:room]]]
    pairs = list(combinations([basis.plain for basis in bases], 2)) if len(bases) <= PAIRED else []
    for features in (
        [row for basis in bases for block in (basis.smooth[:2], *basis.extras) for row in block],
        [a * b for a, b in pairs],
        [row for basis in bases for row in basis.smooth[2:4]],
        [row for basis in bases for row in basis.smooth[4:]],
    ):
        if 0 < len(features) <= room - sum(map(len, groups)):
            groups.append([row.take(batch.at) for row in features])
    return groups


def _others(sums: np.ndarray) -> np.ndarray:
    """From each fold's sums, those of the environment's other folds."""
    return sums.sum(1, keepdims=True) - sums


class _Regression:
    """Weighted least squares within each environment, for each fold from the others.

    Each group of features is made orthogonal to those before it, and is shrunk by James and Stein's rule.
    """

    def __init__(self, batch: _Batch, groups: list[list[np.ndarray]], weights: np.ndarray) -> None:
        features = [feature for group in groups for feature in group]
        self._roots, self._worth = np.sqrt(weights, dtype=float), batch.worth[:, None, None]
        self._x = x = np.empty((len(weights), FOLDS, 1 + len(features), weights.shape[2]))
        x[:, :, 0] = self._roots
        for at, feature in enumerate(features, 1):
            np.multiply(feature, self._roots, out=x[:, :, at])
        self._whitener = Ridge(_others(x @ x.mT), 1e-9, relative=1e-9).whitener()
        self._count = _others(np.count_nonzero(weights, 2))[..., None]
        self._edges = np.cumsum([0, 1, *map(len, groups)])

    def __call__(self, targets: np.ndarray, noise: float = 0.0) -> np.ndarray:
        """Held-out predictions of a stack of targets. `noise` is the variance of a row of weight 1, if known."""
        y = np.moveaxis(targets * self._roots, 0, 2)
        parts = _others(y @ self._x.mT) @ self._whitener.mT
        left = _others(np.vecdot(y, y)) - np.vecdot(parts, parts)
        variance = (noise or left.clip(0) / np.maximum(self._count - self._edges[-1], 1)) / self._worth
        for start, stop in pairwise(self._edges):
            part, dof = parts[..., start:stop], stop - start
            kept = 1 - (dof + np.sqrt(2 * dof)) * variance / (np.vecdot(part, part) + 1e-300)
            part *= (kept.clip(0) * (self._count > 2 * stop))[..., None]
        predicted = np.moveaxis(parts @ self._whitener @ self._x, 2, 0) / (self._roots + 1e-300)
        return predicted.clip(-HUGE, HUGE).astype(np.float32, order="C")


def _chance(
    batch: _Batch, groups: list[list[np.ndarray]], rows: np.ndarray, outcome: np.ndarray, shared: np.ndarray
) -> np.ndarray:
    """Held-out probabilities: the shared logits moved to the environment's rate, and then two Newton steps."""
    count = _others(rows.sum(2, keepdims=True))
    seen, expected = (_others((x * rows).sum(2, keepdims=True)) for x in (outcome, expit(shared)))
    rate = (seen + 0.5) / (count + 1)
    logits = shared + logit(rate) - logit((expected + 0.5) / (count + 1))
    for _ in range(2):
        chance = expit(logits)
        variance = np.maximum(chance * (1 - chance), 0.01)
        fit = _Regression(batch, groups, variance * rows)
        logits = logits + fit(((outcome - chance) / variance)[None], 1.0)[0].clip(-4, 4)
    doubt = 2 / (count + 2)
    return (1 - doubt) * expit(logits) + doubt * rate


def _density(
    fit: _Regression, y: np.ndarray, mean: np.ndarray, log_scale: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log-density of y under a new mean, scale and noise; and `stretch` of that noise.

    The mean and the scale each start from the shared one or from nothing, whichever suits the other folds.
    The shared ones are no features: how they differ between folds would give the held-out rows away.
    """
    starts = np.array([y - mean, y], np.float32)
    options = starts - fit(np.array([_drawn_in(residuals, rows) for residuals in starts]))
    residuals = _chosen(options, -_others_of(np.abs(options), rows))
    size = np.abs(residuals) + TINY
    scales = np.array([log_scale, 0 * log_scale])
    scales += fit(np.array([_scale_step(size, scale, rows) for scale in scales])).clip(-4, 4)
    scales += np.log([_median(size * np.exp(-scale), rows) for scale in scales])
    # They are judged under a density of sizes that falls like z⁻³, which outliers do not sway.
    log_scale = _chosen(scales, -_others_of(scales + 3 * np.log(1 + size * np.exp(-scales) / 2.5), rows))
    log_scale += fit(_scale_step(size, log_scale, rows)[None])[0].clip(-4, 4)
    log_scale += np.log(1.5 * _median(size * np.exp(-log_scale), rows))
    stretched, root = stretch(residuals * np.exp(-log_scale))
    return (
        GRID.log_density(_chances(GRID.bins(stretched), rows), stretched, root) - log_scale,
        stretched,
        root,
    )


def _drawn_in(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Values less their outliers, which would hide a change from least squares."""
    centre = _median(values, rows)
    reach = 8 * _median(np.abs(values - centre), rows)
    return values.clip(centre - reach, centre + reach)


def _scale_step(size: np.ndarray, log_scale: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The working response of a Newton step on the log-scale, as in `location.scale_step`."""
    z = size * np.exp(-log_scale)
    z /= _median(z, rows)
    step = np.log(z + 0.5) / _mean(z / (z + 0.5), rows)
    return step - _mean(step, rows)


def _mean(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    count = rows.sum((1, 2), keepdims=True, dtype=np.float32)
    return ((values * rows).sum((1, 2), keepdims=True) + 1e-9) / (count + 1e-9)


def _median(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each environment's median, from at most 100 rows of a fold. 1 where it has no rows."""
    values, rows = values[..., :100], rows[..., :100]
    ordered, count = np.sort(np.where(rows, values, np.inf).reshape(len(rows), -1)), rows.sum((1, 2))
    return np.where(count > 0, ordered[np.arange(len(rows)), count // 2], np.float32(1))[:, None, None]


def _chances(bins: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The chance of each row's bin, from the other folds: by a Gaussian, a kernel density, or all environments."""
    cells = bins + np.arange(len(bins) * FOLDS).reshape(-1, FOLDS, 1) * GRID.size
    counts = np.bincount(cells[rows], minlength=len(bins) * FOLDS * GRID.size).astype(np.float32)
    counts = counts.reshape(len(bins), FOLDS, -1)
    cauchy, gaussian, *kernels = (part.take(cells) for part in GRID.candidates(counts))
    total = _others(rows.sum(2, keepdims=True, dtype=np.float32))
    everywhere, common = total.sum(0), GRID.candidates(counts.sum(0))[3][np.arange(FOLDS)[:, None], bins]
    common = (everywhere * common + 2 * cauchy) / (everywhere + 2)
    smoothed = ((total * part + BORROWED * common) / (total + BORROWED) for part in kernels)
    options = np.array([common, (total * gaussian + 2 * common) / (total + 2), *smoothed])
    return _chosen(options, _others_of(np.log(options), rows))


def _others_of(log_densities: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Option by environment by fold: the log-likelihood of the other folds."""
    sums = np.vecdot(log_densities, rows.astype(np.float32))
    return sums.sum(2, keepdims=True) - sums


def _chosen(options: np.ndarray, merits: np.ndarray) -> np.ndarray:
    return options[merits.argmax(0), np.arange(options.shape[1])[:, None], np.arange(FOLDS)]


class _Blends:
    """Mixtures of a log-density with a rival that had fewer rows, and so alone would make terms negative."""

    def __init__(self, base: np.ndarray, rival: np.ndarray, rows: np.ndarray) -> None:
        excess = (rival - base).astype(np.float32)
        bounded = excess.clip(-60, 60)
        self._base, self._rows = base, rows
        self._gains = np.log(1 + SHARES[:, None, None, None] * (np.exp(bounded) - 1))
        self._gains[1:] += (excess - bounded).clip(0)
        self._merits = _others_of(self._gains, rows)
        self.most = self._merits.sum(2).max(0) / (FOLDS - 1)  # the nats that each environment could gain

    def chosen(self, price: float = 0.0, errors: float = 0.0) -> np.ndarray:
        """The best in the other folds, if it gains there a price and so many standard errors.

        A share that was chosen on the rows that it scores would make terms positive.
        """
        merits = self._merits.copy()
        if errors:
            squares = _others_of(self._gains**2, self._rows)
            merits[0] = errors * np.sqrt(np.take_along_axis(squares, merits.argmax(0)[None], 0)[0].clip(0))
        merits[0] += price
        return self._base + _chosen(self._gains, merits)
