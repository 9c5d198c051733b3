"""Means and covariances of every environment: kept whole where they fit, else fetched as families ask."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from ikl.backends.dense import gram
from ikl.backends.gaussian.design import DummyCoder
from ikl.backends.gaussian.regression import BATCH
from ikl.backends.rows import Rows
from ikl.core.errors import IKLError

BUDGET = 30_000_000  # covariances that are kept whole: 240 MB, and as much again for their mixtures
NARROW = 1000  # columns up to which that is so even if the covariances outnumber the data
CACHED = 1 << 17  # array cells that stay in the processor's cache

Fetch = Callable[[Mapping[int, np.ndarray]], Mapping[int, np.ndarray]]
Compute = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from pairs of columns: pair by environment
Mixture = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# Rows, their mean, their centred squares or products, and each column's maximum and negated minimum.
Summary = tuple[int, np.ndarray, np.ndarray, np.ndarray]


class Moments(ABC):
    """Centred moments. `columns` is always a batch: one row of column positions per block."""

    means: np.ndarray  # environment by column
    variances: np.ndarray  # environment by column; exactly 0 for a constant
    batch = BATCH  # array cells that are best asked of `everywhere` at once

    @abstractmethod
    def blocks(self, envs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The covariance of each row of `columns` in the matching environment."""

    def mixture(self, weights: np.ndarray) -> Mixture | None:
        """A function from (nodes, columns) to means and covariances in each node's equal-weight mixture.

        None if there is no quicker way than to read every environment.
        """
        return None

    def want(self, cells: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """Announce the (envs, columns) that `blocks` will be asked for, so that one pass can fetch them."""
        return None

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        """The covariance of each row of `columns` in every environment: block by environment."""
        count, size = len(self.means), columns.shape[1]
        blocks = self.blocks(np.tile(np.arange(count), len(columns)), columns.repeat(count, 0))
        return blocks.reshape(len(columns), count, size, size)

    def variances_of(self, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The variance c'Σc of each linear combination c of columns, in every environment."""
        return np.einsum("bi,beij,bj->be", coefficients, self.everywhere(columns), coefficients)

    def mixed_means(self, weights: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each row of `columns`: its means under that row of `weights`."""
        centres = self.means.T[columns]
        origin = np.take_along_axis(centres, weights.argmax(1)[:, None, None], 2)  # keeps a constant exact
        return origin[..., 0] + np.vecdot(centres - origin, weights[:, None])

    def _pairs(self, columns: np.ndarray) -> np.ndarray:
        """Each covariance's position in the upper half of the flattened matrix."""
        a, b = columns[:, :, None], columns[:, None, :]
        return np.minimum(a, b) * self.means.shape[1] + np.maximum(a, b)


class WholeMoments(Moments):
    """Every covariance of every environment. `within` is their mean."""

    batch = CACHED

    def __init__(self, means: np.ndarray, covariances: np.ndarray) -> None:
        self.means, self.covariances = means, covariances
        self.variances = np.einsum("eii->ei", covariances)
        self.within = covariances.mean(0)

    def blocks(self, envs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return _gather(self.covariances, envs, columns)

    @cached_property
    def _by_pair(self) -> np.ndarray:
        """Pair of columns by environment, so that one read fetches a covariance from all of them."""
        return np.ascontiguousarray(self.covariances.reshape(len(self.means), -1).T)

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        pairs = columns.T[:, None] * self.means.shape[1] + columns.T
        return self._by_pair.take(pairs, 0).transpose(2, 3, 0, 1)

    def variances_of(self, columns: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        a, b = np.triu_indices(columns.shape[1])
        products = coefficients[:, a] * coefficients[:, b] * (2 - (a == b))
        pairs, starts = columns[:, a] * self.means.shape[1] + columns[:, b], np.arange(len(columns) + 1)
        forms = csr_array(
            (products.ravel(), pairs.ravel(), starts * len(a)), (len(columns), len(self._by_pair))
        )
        return np.asarray(forms @ self._by_pair)

    def mixture(self, weights: np.ndarray) -> Mixture:
        distinct, which = np.unique(weights, axis=0, return_inverse=True)
        mixed = np.tensordot(distinct, self.covariances, 1)
        means = np.array([_mixed_mean(share, self.means) for share in distinct])
        for covariance, share, mean in zip(mixed, distinct, means):
            apart = self.means - mean
            covariance += (apart.T * share) @ apart
        return partial(_gather_mixed, means, mixed, which.ravel())


class FetchedMoments(Moments):
    """Only the covariances that families have asked for, by their positions in the flattened matrix."""

    def __init__(self, means: np.ndarray, variances: np.ndarray, within: np.ndarray, fetch: Fetch) -> None:
        self.means, self.variances = np.asfortranarray(means), np.asfortranarray(variances)  # read by column
        self.within, self._fetch = within, fetch
        # Each environment's sorted keys end in one past the last, so that a search always lands on a key.
        self._keys = [np.array([within.size])] * len(means)
        self._values = [np.array([np.nan])] * len(means)

    def _by_environment(
        self, envs: np.ndarray, columns: np.ndarray
    ) -> Iterable[tuple[int, np.ndarray, np.ndarray]]:
        return ((env, at, self._pairs(columns[at])) for env, at in _groups(envs))

    def _require(self, wanted: Iterable[tuple[int, np.ndarray]]) -> None:
        """Fetch, in one pass, those of each environment's keys that are new."""
        new: dict[int, list[np.ndarray]] = {}
        for env, keys in wanted:
            known = self._keys[env]
            if len(absent := keys[known[np.searchsorted(known, keys)] != keys]):
                new.setdefault(env, []).append(_distinct(absent))
        missing = {env: _distinct(np.concatenate(parts)) for env, parts in new.items()}
        for env, values in (self._fetch(missing) if missing else {}).items():
            at = np.searchsorted(self._keys[env], missing[env])
            self._keys[env] = np.insert(self._keys[env], at, missing[env])
            self._values[env] = np.insert(self._values[env], at, values)

    def _read(self, env: int, keys: np.ndarray) -> np.ndarray:
        return self._values[env][np.searchsorted(self._keys[env], keys)]

    def want(self, cells: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        self._require((env, keys) for cell in cells for env, _, keys in self._by_environment(*cell))

    def blocks(self, envs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        parts = list(self._by_environment(envs, columns))
        self._require((env, keys) for env, _, keys in parts)
        blocks = np.empty((*columns.shape, columns.shape[1]))
        for env, at, keys in parts:
            blocks[at] = self._read(env, keys)
        return blocks

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        pairs, envs = self._pairs(columns), range(len(self.means))
        keys = _distinct(pairs)
        self._require((env, keys) for env in envs)
        values = np.stack([self._read(env, keys) for env in envs])
        return values[:, np.searchsorted(keys, pairs)].swapaxes(0, 1)

    def mixture(self, weights: np.ndarray) -> Mixture:
        return partial(self._mixed, weights)

    @cached_property
    def _between(self) -> tuple[np.ndarray, np.ndarray]:
        """With all environments mixed: each column's mean, and its means' offsets, whose products are covariances."""
        mean = _mixed_mean(np.full(len(self.means), 1 / len(self.means)), self.means)
        return mean, np.ascontiguousarray((self.means - mean).T) / np.sqrt(len(self.means))

    def _mixed(
        self, weights: np.ndarray, nodes: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Most nodes are no environment's target, and their mixture needs no environment's own covariances."""
        mean, offsets = self._between
        means, mixed = mean[columns], _gather(self.within[None], np.zeros_like(nodes), columns)
        whole, step = weights[nodes].all(1), max(CACHED // (len(self.means) * columns.shape[1]), 1)
        for at in np.split(np.flatnonzero(whole), range(step, whole.sum(), step)):
            apart = offsets[columns[at]]
            mixed[at] += apart @ apart.mT
        if not whole.all():
            means[~whole], mixed[~whole] = self._partly_mixed(weights, nodes[~whole], columns[~whole])
        return means, mixed

    def _partly_mixed(
        self, weights: np.ndarray, nodes: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add up a mixture's members or, where most belong, take the others from the total."""
        count, inside = len(self.means), weights[nodes] > 0
        most = 2 * inside.sum(1) > count
        which, envs = np.nonzero(inside != most[:, None])
        mixed = _gather(self.within[None], np.zeros_like(nodes), columns) * (count * most)[:, None, None]
        signs = np.where(most[which], -1, 1)[:, None, None]
        np.add.at(mixed, which, self.blocks(envs, columns[which]) * signs)
        mixed /= np.maximum(inside.sum(1), 1)[:, None, None]
        means, step = np.empty(columns.shape), max(CACHED // (count * columns.shape[1]), 1)
        for at in (slice(start, start + step) for start in range(0, len(nodes), step)):
            shares = weights[nodes[at]]
            means[at] = self.mixed_means(shares, columns[at])
            apart = self.means.T[columns[at]] - means[at, :, None]
            between = (apart * shares[:, None]) @ apart.mT
            # The subtraction leaves rounding error where a column is constant in the mixture.
            varies = np.vecdot(self.variances.T[columns[at]], shares[:, None]) + between.diagonal(0, 1, 2) > 0
            mixed[at] = (mixed[at] + between) * (varies[:, :, None] & varies[:, None, :])
        return means, mixed


class ComputedMoments(Moments):
    """Only the covariances that families have asked for, where one computation gives them in all environments."""

    def __init__(self, means: np.ndarray, variances: np.ndarray, compute: Compute) -> None:
        self.means, self.variances, self._compute = means, variances, compute
        # The last key is the greatest possible, so that a search always lands on one.
        self._keys, self._values = np.arange(means.shape[1]) * (means.shape[1] + 1), variances.T

    def _require(self, keys: np.ndarray) -> None:
        if len(new := _distinct(keys[self._keys[np.searchsorted(self._keys, keys)] != keys])):
            values, at = self._compute(*np.divmod(new, self.means.shape[1])), np.searchsorted(self._keys, new)
            self._keys, self._values = np.insert(self._keys, at, new), np.insert(self._values, at, values, 0)

    def _positions(self, columns: np.ndarray) -> np.ndarray:
        self._require(keys := self._pairs(columns))
        return np.searchsorted(self._keys, keys)

    def want(self, cells: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        if keys := [_distinct(self._pairs(columns)) for _, columns in cells]:
            self._require(np.concatenate(keys))

    def blocks(self, envs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        at = self._positions(columns)
        return self._values[at, envs[:, None, None]]

    def everywhere(self, columns: np.ndarray) -> np.ndarray:
        at = self._positions(columns)
        return np.moveaxis(self._values[at], -1, 1)


def _groups(labels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each label with its positions."""
    order = np.argsort(labels, kind="stable")
    for at in np.split(order, np.flatnonzero(np.diff(labels[order], prepend=-1)))[1:]:
        yield int(labels[at[0]]), at


def _distinct(keys: np.ndarray) -> np.ndarray:
    """What `np.unique` gives, without its hash table, which is many times slower here."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=-1) > 0]


def _gather(matrices: np.ndarray, which: np.ndarray, columns: np.ndarray) -> np.ndarray:
    width = matrices.shape[1]
    rows = (which[:, None] * width + columns) * width
    return matrices.reshape(-1).take(rows[:, :, None] + columns[:, None, :])


def _gather_mixed(
    means: np.ndarray, mixed: np.ndarray, which: np.ndarray, nodes: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return means[which[nodes, None], columns], _gather(mixed, which[nodes], columns)


def _mixed_mean(weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    origin = means[weights.argmax()]  # keeps a constant exact
    return origin + weights @ (means - origin)


def fits(targets: np.ndarray, width: int) -> bool:
    """Whether whole covariances, and their mixtures for each pattern of targets, stay within the budget."""
    return max(targets.shape[1], len(np.unique(targets, axis=0))) * width**2 <= BUDGET


def measure(rows: Rows, design: DummyCoder) -> tuple[WholeMoments | FetchedMoments, np.ndarray]:
    """The moments of `design(block)`, and the furthest value from each mean."""
    whole = fits(rows.layout.targets, design.width) and design.width <= max(rows.sizes.sum(), NARROW)
    with np.errstate(over="ignore", invalid="ignore"):
        summaries = rows.reduce(partial(_summarise, design, whole), _merge)
    means, spreads = np.stack([s[1] for s in summaries]), np.stack([s[2] / s[0] for s in summaries])
    furthest = np.stack([np.maximum(s[3][0] - s[1], s[3][1] + s[1]) for s in summaries])
    if len(huge := np.flatnonzero((np.abs(means) + furthest).max(0) > 1e100)):
        raise IKLError(
            f"Column {str(rows.columns[huge[0]])!r} has values beyond 1e100. Rescale it, or take logs."
        )
    if whole:
        return WholeMoments(means, spreads), furthest
    within = _within(rows, design, means)
    return FetchedMoments(means, spreads, within, partial(_fetch, rows, design, means)), furthest


def _summarise(design: DummyCoder, whole: bool, env: int, block: np.ndarray) -> Summary:
    # Measuring from the first row keeps a huge mean from swamping the spread, and a constant exact.
    values = design(block)
    centred = values - values[:, :1]
    mean = centred.mean(1)
    centred -= mean[:, None]
    squares = gram(centred) if whole else np.einsum("ij,ij->i", centred, centred)
    return values.shape[1], values[:, 0] + mean, squares, np.stack([values.max(1), -values.min(1)])


def _merge(a: Summary, b: Summary) -> Summary:
    """The pairwise update of Chan, Golub and LeVeque."""
    n, step = a[0] + b[0], b[1] - a[1]
    between = np.outer(step, step) if a[2].ndim == 2 else step**2
    return n, a[1] + step * (b[0] / n), a[2] + b[2] + between * (a[0] * b[0] / n), np.maximum(a[3], b[3])


def _within(rows: Rows, design: DummyCoder, means: np.ndarray) -> np.ndarray:
    """The mean of the environments' covariances. Where that is larger than the data, it is made in strips."""
    scaled = partial(_scaled, design, means, rows.sizes * len(means))
    if design.width <= rows.sizes.sum():
        return rows.total(partial(_products, scaled))
    return gram(np.hstack(rows.reduce(scaled, lambda a, b: np.hstack([a, b]))))


def _scaled(
    design: DummyCoder, means: np.ndarray, sizes: np.ndarray, env: int, block: np.ndarray
) -> np.ndarray:
    centred = design(block) - means[env, :, None]
    centred /= np.sqrt(sizes[env])
    return centred


def _products(scaled: Callable[[int, np.ndarray], np.ndarray], env: int, block: np.ndarray) -> np.ndarray:
    return gram(scaled(env, block))


def _fetch(
    rows: Rows, design: DummyCoder, means: np.ndarray, keys: Mapping[int, np.ndarray]
) -> dict[int, np.ndarray]:
    sums = rows.reduce(partial(_chosen_products, design, means, keys), operator.add)
    return {env: sums[env] / rows.sizes[env] for env in keys}


def _chosen_products(
    design: DummyCoder, means: np.ndarray, keys: Mapping[int, np.ndarray], env: int, block: np.ndarray
) -> np.ndarray:
    if env not in keys:
        return np.empty(0)
    pairs = np.array(np.divmod(keys[env], means.shape[1]))
    used = _distinct(pairs)
    first, second = np.searchsorted(used, pairs)
    return pair_products(design(block)[used] - means[env, used, None], first, second)


def pair_products(centred: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The inner products of some pairs of a matrix's rows."""
    if 40 * len(first) < len(centred) ** 2:  # so few that BLAS would not make up for computing all
        return np.concatenate(
            [
                np.vecdot(centred[first[i : i + 256]], centred[second[i : i + 256]])
                for i in range(0, len(first), 256)
            ]
        )
    return gram(centred)[first, second]
