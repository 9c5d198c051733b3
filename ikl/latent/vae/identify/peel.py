"""A first solution, found one latent at a time, causes first.

Given the latents above it, the next latent's noise is a direction whose mean and variance are the same in
all conditions but those of its own labels. Any other direction changes in more of them.
"""

from dataclasses import dataclass

import numpy as np

from ikl.latent.vae.identify.basis import Basis
from ikl.latent.vae.identify.families import TIGHT, Design, Family, Term

CLEAR = 10.0  # nats at which a change counts as half a change
STARTS, FINALISTS = 32, 8
AIMED_ON = 2500  # cells
MOST_PARENTS = 5


@dataclass(frozen=True)
class Moments:
    """Of the whitened residuals in each condition that tells about one waiting label at most."""

    means: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray
    waiting: np.ndarray  # conditions by labels

    def along(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For unit directions by conditions: the mean, the log variance and half its gradient."""
        pulled = (self.covariances @ w.T).transpose(2, 0, 1)
        variances = np.maximum((pulled * w[:, None]).sum(2), 1e-9)
        return w @ self.means.T, np.log(variances), pulled / variances[..., None]

    def changes(self, means: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The evidence in nats that a mean is not zero, and that a variance is not one."""
        return self.sizes * means**2 / 4, self.sizes * logs**2 / 8


class Peeler:
    """The regression of what is left on what has been found, in the cells whose labels are all placed."""

    def __init__(self, y: np.ndarray, design: Design, rng: np.random.Generator, jitter: float) -> None:
        self.y, self.design, self.rng, self.jitter = y, design, rng, jitter
        self.n = y.shape[1]
        self.rest = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(y))))  # rows span what is left
        self.rows: list[np.ndarray] = []
        self.families: list[Family] = []
        self.placed = np.zeros(design.members.shape[1], bool)
        self.clean = np.zeros(self.n, bool)
        self.table = np.vstack([y, np.ones(self.n)])  # then each latent and its features
        self.gram = np.zeros((len(self.table),) * 2)
        self.size = len(self.table)
        self.lines: list[int] = []
        self.blocks: dict[Term, list[int]] = {}
        self._admit()

    def step(self) -> None:
        p = len(self.y)
        weights, inverse = self._regression(list(range(p, self.size)), self.rest)
        residuals = self.rest @ self.y - weights @ self.table[p : self.size]
        kept = residuals[:, self.clean]
        spread = kept @ kept.T / max(kept.shape[1] - len(inverse) / 2, kept.shape[1] / 2)
        white = np.linalg.inv(np.linalg.cholesky(spread + 1e-6 * np.eye(len(spread))))
        moments = self._moments(white @ residuals)
        w, changes = _candidates(moments, self.rng)
        changes += _count(_explained(w @ white @ residuals, self.design))
        w = w[np.argmin(changes + self.jitter * self.rng.standard_normal(len(w)))]
        labels = _labels(moments, w)
        row = w @ white @ self.rest
        self.rest = np.linalg.svd(w[None])[2][1:] @ white @ self.rest
        terms = self._needed(w @ white @ weights, inverse)
        cut = self._cut(row, w @ white @ residuals, labels)
        self.placed[labels] = True
        family = Family(
            len(self.rows), labels=frozenset(labels), cuts=frozenset(labels if cut is not None else ())
        )
        for term in terms:
            family = family.with_term(term)
        row = self._stripped(row, family) if cut is None else cut
        self._admit()
        self._add(row, family)

    def _regression(self, inputs: list[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inverse = np.linalg.inv(self.gram[np.ix_(inputs, inputs)] + TIGHT / 8 * np.eye(len(inputs)))
        return rows @ self.gram[: len(self.y), inputs] @ inverse, inverse

    def _moments(self, residuals: np.ndarray) -> Moments:
        waiting = self.design.members & ~self.placed
        telling = np.flatnonzero((waiting.sum(1) <= 1) & (self.design.sizes > 1))
        parts = self.design.parts(residuals)
        sizes, size = self.design.sizes[telling], len(residuals)
        means = np.array([parts[e].mean(1) for e in telling]).reshape(-1, size)
        squares = np.array([parts[e] @ parts[e].T for e in telling]).reshape(-1, size, size)
        squares -= (sizes[:, None] * means)[:, :, None] * means[:, None]
        covariances = (squares + size * np.eye(size)) / (sizes + size - 1)[:, None, None]
        return Moments(means, covariances, sizes, waiting[telling])

    def _needed(self, weights: np.ndarray, inverse: np.ndarray) -> list[Term]:
        """The terms that a residual of unit variance needs, by Wald's test."""
        gains = {}
        for term, block in self.blocks.items():
            at = np.array(block) - len(self.y)
            gains[term] = weights[at] @ np.linalg.solve(inverse[np.ix_(at, at)], weights[at]) - 3 * len(at)
        return sorted((term for term in gains if gains[term] > 0), key=gains.__getitem__)[-MOST_PARENTS:]

    def _cut(self, row: np.ndarray, residuals: np.ndarray, labels: list[int]) -> np.ndarray | None:
        """The latent's row if its labels cut it off from its parents: it is then independent of them."""
        cells = self.design.members[:, labels].any(1)[self.design.codes]
        if not self.rows or cells.sum() < 5 * (len(self.rows) + 2):
            return None
        marks = self.design.members[self.design.codes[cells]][:, labels].T
        inputs, values = np.vstack([np.array(self.rows) @ self.y[:, cells], marks]), row @ self.y[:, cells]
        weights = np.linalg.lstsq(inputs.T, values)[0]
        attached = residuals[cells] - np.linalg.lstsq(marks.T.astype(float), residuals[cells])[0] @ marks
        gain = cells.sum() / 2 * np.log(attached.var() / max((values - weights @ inputs).var(), 1e-12))
        return (
            row - weights[: len(self.rows)] @ self.rows
            if gain > 2 * len(self.rows) + CLEAR + 0.05 * cells.sum()
            else None
        )

    def _stripped(self, row: np.ndarray, family: Family) -> np.ndarray:
        """The row without the latents that are not its parents, and with no trend in those that are."""
        if not self.rows:
            return row
        bends = [k for term in family.terms for k in self.blocks[term]]
        row = row - self._regression([*self.lines, len(self.y), *bends], row)[0][: len(self.rows)] @ self.rows
        parents = sorted(family.parents)
        trend = self._regression([len(self.y), *(self.lines[i] for i in parents)], row)[0][1:]
        return row - trend @ np.array(self.rows)[parents]

    def _add(self, row: np.ndarray, family: Family) -> None:
        terms: list[Term] = []
        if len(self.rest):
            probe = Probe(self, family)
            if not family.cuts:
                row = probe.aimed(row / (row @ self.y).std(), [self.rows[i] for i in sorted(family.parents)])
            terms = probe.terms(row)
        self.rows.append(row / (row @ self.y).std())
        self.families.append(family)
        self.lines += self._extend((self.rows[-1] @ self.y)[None])
        for term in terms:
            u = np.array(self.rows)[list(term)] @ self.y
            self.blocks[term] = self._extend(Basis.covering(u)(u))

    def _extend(self, features: np.ndarray) -> list[int]:
        start, self.size = self.size, self.size + len(features)
        if self.size > len(self.table):
            self.table = np.concatenate([self.table[:start], np.empty((self.size, self.n))])
        self.table[start : self.size] = features
        self.gram = np.pad(self.gram, (0, len(features)))
        self.gram[start:] = (features * self.clean) @ self.table[: self.size].T
        self.gram[:, start:] = self.gram[start:].T
        return list(range(start, self.size))

    def _admit(self) -> None:
        clean = ~(self.design.members & ~self.placed).any(1)[self.design.codes]
        new = self.table[: self.size, clean & ~self.clean]
        self.gram += new @ new.T
        self.clean = clean


class Probe:
    """How much of what is left a function of a new latent explains, beyond the latents found before."""

    def __init__(self, peeler: Peeler, family: Family) -> None:
        cells = np.flatnonzero(peeler.clean)
        cells = np.sort(peeler.rng.permutation(cells)[:AIMED_ON])
        p, self.node = len(peeler.y), family.node
        above = set(family.parents)
        for other in reversed(peeler.families):
            above |= other.parents if other.node in above else set()
        terms = sorted(peeler.blocks, key=lambda term: not above.issuperset(term))[:12]
        inputs = [p, *peeler.lines, *(k for term in terms for k in peeler.blocks[term])]
        known = peeler.table[np.ix_(inputs, cells)]
        root = np.linalg.cholesky(known @ known.T + TIGHT / 8 * np.eye(len(known)))
        self.known, self.y = np.linalg.inv(root) @ known, peeler.y[:, cells]
        self.rest, self.rows = peeler.rest @ self.y, peeler.rows

    def _knowing(self, features: np.ndarray) -> None:
        features = features - features @ self.known.T @ self.known
        root = np.linalg.cholesky(features @ features.T + TIGHT / 8 * np.eye(len(features)))
        self.known = np.vstack([self.known, np.linalg.inv(root) @ features])
        rest = self.rest - self.rest @ self.known.T @ self.known
        self.rest = np.linalg.inv(np.linalg.cholesky(rest @ rest.T + 1e-6 * np.eye(len(rest)))) @ rest

    def _gain(self, features: np.ndarray) -> float:
        """Nats, less what chance would give."""
        shared, cross = features @ self.known.T, features @ self.rest.T
        gram = features @ features.T - shared @ shared.T + TIGHT / 8 * np.eye(len(features))
        explained = np.linalg.eigvalsh(cross.T @ np.linalg.solve(gram, cross))
        return -self.y.shape[1] / 2 * np.log1p(-np.minimum(explained, 0.999)).sum() - 0.7 * cross.size - CLEAR

    def _features(self, *rows: np.ndarray) -> np.ndarray:
        u = np.array(rows) @ self.y
        u /= u.std(1, keepdims=True)
        return Basis.covering(u)(u)

    def aimed(self, row: np.ndarray, parents: list[np.ndarray]) -> np.ndarray:
        """Add the linear mix of its parents under which the latent explains most below it.

        A latent's own mechanism cannot tell U from U + c·parent. Only its children can.
        """
        self._knowing((row @ self.y)[None])
        if not parents:
            return row
        apart = row - np.linalg.lstsq(np.transpose(parents), row)[0] @ parents
        best, row = max(((self._gain(self._features(r)), r) for r in (row, apart)), key=lambda pair: pair[0])
        for steps in [-1.2, -0.8, -0.4, 0.4, 0.8, 1.2, -2, 2], [-0.5, -0.25, 0.25, 0.5], [-0.12, 0.12]:
            for parent in parents:
                tried = [row + step * parent for step in steps]
                gains = [self._gain(self._features(other)) for other in tried]
                if max(gains) > best:
                    best, row = max(gains), tried[int(np.argmax(gains))]
        return row

    def terms(self, row: np.ndarray) -> list[Term]:
        """The terms with the new latent that something below it needs."""
        self._knowing((row @ self.y)[None])
        curve, terms = self._features(row), []
        if self._gain(curve) > 0:
            terms.append((self.node,))
            self._knowing(curve)
        if self.rows:
            products = np.array(self.rows) @ self.y * (row @ self.y)
            products -= products @ self.known.T @ self.known
            strengths = ((products @ self.rest.T) ** 2).sum(1) / (products**2).sum(1)
            for other in np.argsort(-strengths)[:2].tolist():
                surface = self._features(self.rows[other], row)
                if self._gain(surface) > 0:
                    terms.append((other, self.node))
                    self._knowing(surface)
        return terms


def peel(
    y: np.ndarray, design: Design, rng: np.random.Generator, jitter: float = 0.0
) -> tuple[np.ndarray, list[Family]]:
    """An unmixing and its families. `jitter` is the noise, in changes, on each choice of the next latent."""
    peeler = Peeler(y, design, rng, jitter)
    for _ in y:
        peeler.step()
    return np.array(peeler.rows), peeler.families


def _count(nats: np.ndarray) -> np.ndarray:
    return nats / (nats + CLEAR)


def _candidates(moments: Moments, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The few distinct directions with the fewest changes beyond one label's shift, and those counts."""
    w, own = _starts(moments, rng)
    size, free = w.shape[1], moments.waiting[:, own].T & (own >= 0)[:, None]
    for clear in np.geomspace(300, CLEAR, 8):
        means, logs, pulls = moments.along(w)
        shifts, scales = moments.changes(means, logs)
        weights = np.hstack([~free / (1 + shifts / clear) ** 2 / 2, ~free / (1 + scales / clear) ** 2 / 4])
        weights *= np.tile(moments.sizes, 2)
        slopes = np.hstack([moments.means - means[..., None] * w[:, None], 2 * (pulls - w[:, None])])
        weighted = (slopes * weights[..., None]).transpose(0, 2, 1)
        hessian = weighted @ slopes + clear * np.eye(size)
        w = _unit(w - np.linalg.solve(hessian, weighted @ np.hstack([means, logs])[..., None])[..., 0])
    shifts, scales = moments.changes(*moments.along(w)[:2])
    expected = ((_count(shifts) + 0.8 * _count(scales)) @ moments.waiting).max(1, initial=0)
    strength = np.log1p(((shifts + scales) @ moments.waiting).max(1, initial=0))
    changes = (_count(shifts) + _count(scales)).sum(1) - expected - 0.03 * strength
    kept: list[int] = []
    for k in np.argsort(changes).tolist():
        if len(kept) < FINALISTS and (np.abs(w[kept] @ w[k]) < 0.95).all():
            kept.append(k)
    return w[kept], changes[kept]


def _explained(candidates: np.ndarray, design: Design) -> np.ndarray:
    """The most nats by which a curve in another candidate explains each one better than the other way round.

    In the condition that moves a candidate most its mechanism may be another, so that one is fitted apart.
    """
    cells = np.arange(0, candidates.shape[1], max(candidates.shape[1] // (3 * AIMED_ON), 1))
    candidates, design = candidates[:, cells], design.take(cells)
    own = design.sums(candidates**2).T / np.maximum(design.sizes, 1)
    own = np.argmax(design.sizes * (own - 1 - np.log(own + 1e-9)), 1)
    each = np.arange(len(own))
    nats = []
    for u in candidates[:, None]:
        parts = design.parts(np.vstack([u, Basis.covering(u)(u), candidates]))
        parts = [part - part.sum(1, keepdims=True) / max(part.shape[1], 1) for part in parts]
        grams = np.array([part @ part.T for part in parts])
        size, gain = grams.shape[1] - len(own), np.zeros(len(own))
        for gram, n in (
            (grams[own], design.sizes[own]),
            (grams.sum(0) - grams[own], len(cells) - design.sizes[own]),
        ):
            cross = gram[each, :size, size + each]
            explained = (
                np.linalg.solve(gram[:, :size, :size] + np.eye(size), cross[..., None])[..., 0] * cross
            )
            share = explained.sum(1) / (gram[each, size + each, size + each] + 1e-9)
            gain -= n / 2 * np.log1p(-np.minimum(share, 0.999))
        nats.append(gain)
    return np.maximum(np.subtract(nats, np.transpose(nats)).max(0) - CLEAR / 2, 0)


def _labels(moments: Moments, w: np.ndarray) -> list[int]:
    """The waiting labels that do much of what they do along this direction."""
    size = len(w)
    spread = ((moments.covariances - np.eye(size)) ** 2).sum((1, 2))
    whole = moments.sizes * ((moments.means**2).sum(1) / 4 + np.minimum(spread / 8, 1)) @ moments.waiting
    here = np.add(*moments.changes(*moments.along(w[None])[:2]))[0] @ moments.waiting
    clearest = here == here.max(initial=0)
    return np.flatnonzero((here > CLEAR / 2) & (here > np.where(clearest, 0.03, 0.3) * whole)).tolist()


def _starts(moments: Moments, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Directions to start from, and the label that each is free to shift, or -1."""
    size = moments.means.shape[1]
    weighted = moments.means * moments.sizes[:, None]
    effects = moments.waiting.T @ weighted
    labels = np.argsort(-(effects**2).sum(1) / (moments.sizes @ moments.waiting + 1))
    labels = labels[moments.waiting.any(0)[labels]][:STARTS]
    between = weighted.T @ moments.means + CLEAR * np.eye(size)
    changed = np.tensordot(moments.waiting[:, labels].T, moments.covariances - np.eye(size), 1)
    values, vectors = np.linalg.eigh(changed)
    widest = vectors[np.arange(len(labels)), :, np.abs(values).argmax(1)]
    quiet = np.vstack([np.linalg.eigh(between)[1].T[:3], rng.standard_normal((3, size))])
    w = np.vstack([effects[labels], np.linalg.solve(between, effects[labels].T).T, widest, quiet])
    return _unit(w + 1e-9), np.append(np.tile(labels, 3), np.full(len(quiet), -1))


def _unit(w: np.ndarray) -> np.ndarray:
    return w / np.linalg.norm(w, axis=1, keepdims=True)
