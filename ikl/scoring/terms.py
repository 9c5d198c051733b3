"""Adding up cells. Every score, difference and term in the package is a weighted sum of them.

Definition 15 for a graph G, with E environments and a mask of own cells, is

    IKL = (1/E) Σ_e [ Σ_{i shared} -E_e log q(X_i | pa_i) + Σ_{i own} H_e(X_i | pa_i) - H(P_e) ]

so a candidate is a `Cells` of its families, less a `Density` for the joint entropy.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, compress, count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family, Fit, Pool, nodes_of
from ikl.core.collector import collector_paused
from ikl.core.model import Model
from ikl.scoring.scorer import Scorer

OWNS = (None, False, True)  # what `Cells.own` can be, short of a mask
Key = TypeVar("Key")
PerRow = list[np.ndarray]  # a value for each row of the subsample, by environment
Thinned = tuple[
    SampleBackend, Sequence[np.ndarray | slice]
]  # a backend on part of the subsample, and which part


class Cells(NamedTuple):
    """Families in every environment, times a weight. A mask is family by environment, or None for its default."""

    families: Sequence[Family]
    weight: float = 1.0
    own: np.ndarray | bool | None = (
        None  # scored by the environment's own conditional; by default, the targets
    )
    counted: np.ndarray | None = None  # in the sum; by default, all
    pool: np.ndarray | None = None  # what shared mechanisms are fitted to; by default, as the fit says
    moving: np.ndarray | None = (
        None  # whose rows move the sum, if only through a fit; by default, the counted
    )


NO_CELLS = Cells(())


@dataclass(frozen=True, eq=False)
class Density:
    """Cells whose log-densities are given whole: a model's mechanisms, or what stands for the joint entropy."""

    losses: np.ndarray  # cell by environment; 0 where not counted
    log_densities: Callable[[], PerRow]  # summed over the cells
    weight: float = 1.0
    model: Model | None = None  # then `cells` has its families and the mask of those counted
    cells: Cells = NO_CELLS
    variance: float = 0.0  # of the sum, beyond what the rows show


Sum = Sequence[Cells | Density]


class Masks(NamedTuple):
    """The masks of some `Cells`, with the defaults filled in."""

    own: np.ndarray
    counted: np.ndarray
    pool: np.ndarray
    moving: np.ndarray

    @property
    def shared(self) -> np.ndarray:
        """The counted cells that a shared mechanism scores."""
        return self.counted & ~self.own


def numbered(items: Sequence[Key]) -> tuple[list[Key], np.ndarray]:
    """The distinct items in order of appearance, and each item's position among them."""
    position: dict[Key, int] = defaultdict(count().__next__)
    positions = np.fromiter(map(position.__getitem__, items), int, len(items))
    return list(position), positions


def scaled(pieces: Sum, weight: float) -> Sum:
    """A sum times a number."""
    return [
        piece._replace(weight=weight * piece.weight)
        if isinstance(piece, Cells)
        else replace(piece, weight=weight * piece.weight)
        for piece in pieces
    ]


def fit_pool(scorer: Scorer, families: Sequence[Family], fit: Fit | None = None) -> np.ndarray:
    """A fit's pool as a mask. The settings' own fit keeps to the training environments, if there are any."""
    layout = scorer.layout
    pool = (layout.weights(fit or scorer.settings.fit) > 0).take(nodes_of(families), 0)
    return pool & layout.training if fit is None and layout.training.any() else pool


def model_density(scorer: Scorer, model: Model, counted: np.ndarray) -> Density:
    """A model's cross-entropies in the cells that a variable-by-environment mask marks."""
    families = scorer.layout.families(model.graph)
    nodes = [node for node, _ in families]
    losses = np.where(counted, scorer.model_cross_entropies(model), 0)[nodes]
    cells = Cells(families, counted=counted[nodes])
    return Density(losses, partial(_model_rows, scorer, model, counted), model=model, cells=cells)


def _model_rows(scorer: Scorer, model: Model, counted: np.ndarray) -> PerRow:
    assert scorer.sampled is not None
    return [rows[there].sum(0) for rows, there in zip(scorer.sampled.model_log_densities(model), counted.T)]


class Terms:
    """Many sums at once. Their distinct families and densities are columns, each computed once.

    Unless a `fit` is named, training environments are only fitted to, and the mean is over the `scored` ones.
    """

    @collector_paused()
    def __init__(self, scorer: Scorer, sums: Sequence[Sum], fit: Fit | None = None) -> None:
        self.scorer, self.sums, self.fit = scorer, sums, fit or scorer.settings.fit
        self._named = fit
        self.scored = ~(scorer.layout.training & (fit is None))
        self._masked: dict[Hashable, np.ndarray] = {}
        pieces = list(chain.from_iterable(sums))
        keyed = [([piece], None) if isinstance(piece, Density) else self._keys(piece) for piece in pieces]
        # Pieces often share their list of families, which is then hashed once.
        lists: dict[int, Sequence[Any]] = {id(keys): keys for keys, _ in keyed}
        distinct, numbers = numbered(list(chain.from_iterable(lists.values())))
        ends = dict(zip(lists, accumulate(map(len, lists.values()))))
        spans = [numbers[ends[id(keys)] - len(keys) : ends[id(keys)]] for keys, _ in keyed]
        lengths = list(map(len, spans))
        owns = np.array([OWNS.index(own) for _, own in keyed], int).repeat(lengths)
        codes = np.concatenate([numbers[:0], *spans]) * len(OWNS) + owns
        used = np.flatnonzero(counts := np.bincount(codes))
        found: list[Any] = [
            (distinct[at], OWNS[own]) if own else distinct[at]
            for at, own in zip((used // len(OWNS)).tolist(), (used % len(OWNS)).tolist())
        ]
        kinds = np.array([2 if isinstance(key, Density) else isinstance(key[0], tuple) for key in found], int)
        self._plain, self._special, self._densities = (
            [*compress(found, (kinds == kind).tolist())] for kind in range(3)
        )
        self._rows = np.repeat(np.arange(len(sums)), list(map(len, sums))).repeat(lengths)
        self._columns = kinds.argsort(kind="stable").argsort()[(np.cumsum(counts > 0) - 1)[codes]]
        self._weights = np.array([piece.weight for piece in pieces], float).repeat(lengths)

    @cached_property
    def weights(self) -> csr_array:
        """Sum by column: the families with default masks, then those with masks, then the densities."""
        weights = csr_array((self._weights, (self._rows, self._columns)), (len(self.sums), len(self.losses)))
        weights.eliminate_zeros()
        return weights

    def masks(self, cells: Cells) -> Masks:
        """The cells' masks under this fit."""
        shape = len(cells.families), len(self.scored)
        own = (
            self.scorer.layout.targeted(cells.families)
            if cells.own is None
            else np.broadcast_to(cells.own, shape)
        )
        counted = (
            np.broadcast_to(self.scored, shape) if cells.counted is None else cells.counted & self.scored
        )
        pool = fit_pool(self.scorer, cells.families, self._named) if cells.pool is None else cells.pool
        return Masks(own, counted, pool, counted if cells.moving is None else cells.moving)

    def _keys(self, cells: Cells) -> tuple[Sequence[Hashable], bool | None]:
        """Each family as a column, with its masks unless they are the default; and an `own` common to all."""
        if cells.counted is None and cells.pool is None and not isinstance(cells.own, np.ndarray):
            return cells.families, cells.own
        masks = np.stack(self.masks(cells), 1)
        used = np.flatnonzero(masks[:, -1].any(1)).tolist()
        keys: list[Hashable] = [cells.families[at] for at in used]
        masks, usual = masks[used], np.stack(self.masks(Cells([cells.families[at] for at in used])), 1)
        for at in np.flatnonzero((masks != usual).any((1, 2))).tolist():
            keys[at] = keys[at], masks[at].tobytes()
            self._masked[keys[at]] = masks[at]
        return keys, None

    @cached_property
    def _with_masks(self) -> Cells:
        families = [family for family, _ in self._special]
        masks = np.array(self.masks(Cells(families)))
        masks[0] = np.array([own is True for _, own in self._special], bool)[:, None]
        for at, key in enumerate(self._special if self._masked else ()):
            if key in self._masked:
                masks[:, at] = self._masked[key]
        return Cells(families, 1, *masks)

    def _fitted(self, columns: np.ndarray) -> tuple[list[Family], Masks]:
        """Some of the columns that are families, in order."""
        split, special = np.searchsorted(columns, len(self._plain)), self._with_masks
        plain, at = [self._plain[c] for c in columns[:split].tolist()], columns[split:] - len(self._plain)
        masks = (np.vstack([a, b[at]]) for a, b in zip(self.masks(Cells(plain)), self.masks(special)))
        return plain + [special.families[c] for c in at.tolist()], Masks(*masks)

    def _pool(self, families: Sequence[Family], pool: np.ndarray) -> Pool:
        """The fit's name if it gives this pool, since a backend has shortcuts for that."""
        return self.fit if np.array_equal(pool, fit_pool(self.scorer, families, self.fit)) else pool

    def cell_losses(self, cells: Cells) -> np.ndarray:
        """Family by environment: the cross-entropy of a shared cell, the entropy of an own one, and else 0."""
        backend, masks = self.scorer.backend, self.masks(cells)
        own, losses = masks.counted & masks.own, np.zeros(masks.own.shape)
        if len(at := np.flatnonzero(masks.shared.any(1))):
            families = [cells.families[f] for f in at.tolist()]
            losses[at] = np.where(
                masks.shared[at], backend.cross_entropies(families, self._pool(families, masks.pool[at])), 0
            )
        for at in map(np.flatnonzero, (own.all(1), own.any(1) & ~own.all(1))):
            if len(at):
                entropies = self.scorer.entropies([cells.families[f] for f in at.tolist()], own[at])
                losses[at] = np.where(own[at], entropies, losses[at])
        return losses

    @cached_property
    def losses(self) -> np.ndarray:
        """Each column's mean over the scored environments."""
        if self.scored.all():
            plain = self.scorer.losses(self._plain, self.fit)
        else:
            plain = self.cell_losses(Cells(self._plain))[:, self.scored].mean(1)
        masked = self.cell_losses(self._with_masks)[:, self.scored].mean(1) if self._special else []
        given = [density.losses.sum(0)[self.scored].mean() for density in self._densities]
        return np.concatenate([plain, masked, given])

    @cached_property
    def values(self) -> np.ndarray:
        """Each sum. For a candidate less the joint entropy, this is Definition 15."""
        values = np.bincount(self._rows, self._weights * self.losses[self._columns], len(self.sums))
        return np.where(np.abs(values) < self.scorer.backend.rounding, 0.0, values)

    def unseen_variances(self, weights: csr_array, offsets: np.ndarray) -> np.ndarray:
        """For each row of weights plus each of offsets, the variance of its densities that the rows do not show."""
        variances = np.array([density.variance for density in self._densities])
        columns = np.flatnonzero(variances) + weights.shape[1] - len(variances)
        given = weights[:, columns].toarray()[:, None] + offsets[:, columns]
        return given**2 @ variances[variances != 0]

    def difference(self, first: int, second: int) -> "Terms":
        """One sum less another."""
        return Terms(self.scorer, [[*self.sums[first], *scaled(self.sums[second], -1)]], self._named)

    def log_densities(
        self, weights: csr_array, thinned: Thinned | None = None
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Chunks (environment, sum by row) of the rows' contributions to sums with these weights, negated."""
        backend, picked = thinned or (self.scorer.sampled, [slice(None)] * len(self.scored))
        assert backend is not None
        split = len(self._plain) + len(self._special)
        fitted, given = weights[:, :split], weights[:, split:]
        needed = np.flatnonzero(np.bincount(fitted.indices, minlength=split))
        (families, masks), fitted = self._fitted(needed), fitted[:, needed]
        # Few sums hold a density, and few densities are held.
        touched, used = np.flatnonzero(np.diff(given.indptr)), np.unique(given.indices)
        given = given[touched][:, used]
        rows = [self._densities[at].log_densities() for at in used]
        dense = [given @ np.array(parts)[:, some] for some, *parts in zip(picked, *rows) if parts]
        chunks = enumerate(np.zeros((0, len(at))) for at in backend.rows.subsample_positions)
        done = np.zeros(masks.own.shape[1], int)
        for env, chunk in (
            backend.log_densities(families, self._pool(families, masks.pool), masks.own)
            if families
            else chunks
        ):
            if not self.scored[env]:
                continue
            chunk[~masks.moving[:, env]] = 0
            fitted = fitted.astype(chunk.dtype, copy=False)
            sums = (fitted @ chunk).astype(float, copy=False)
            if dense:
                sums[touched] += dense[env][:, done[env] : done[env] + chunk.shape[1]]
            done[env] += chunk.shape[1]
            yield env, sums

    def per_row(self) -> PerRow:
        """The first sum's `log_densities`, in one array per environment."""
        parts: list[list[np.ndarray]] = [[] for _ in self.scorer.envs]
        for env, chunk in self.log_densities(self.weights):
            parts[env].append(chunk[0])
        return list(map(np.concatenate, parts))

    def mechanisms(self, at: int) -> Iterator[tuple[Cells, Fit | Model, np.ndarray]]:
        """One sum's mechanisms, fitted or given: their cells, where they come from, and which cells they score."""
        for piece in self.sums[at]:
            if isinstance(piece, Cells):
                yield piece, self.fit, self.masks(piece).shared
            elif piece.model is not None:
                yield piece.cells, piece.model, self.masks(piece.cells).counted

    def decomposed(self, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Lemma 14 for one sum: its terms, variable by environment, and its residual.

        A term is a mechanism's cross-entropy less H_e(X_i | pa_i), and NaN where no mechanism scores the cell.
        The residual is the sum with those entropies in the cross-entropies' place.
        """
        terms = np.full(self.scorer.layout.targets.shape, np.nan)
        residual = np.zeros(terms.shape[1])
        for piece in self.sums[at]:
            losses = self.cell_losses(piece) if isinstance(piece, Cells) else piece.losses
            cells = piece if isinstance(piece, Cells) else piece.cells
            if cells.families:
                masks, nodes = self.masks(cells), [node for node, _ in cells.families]
                scored = masks.shared if isinstance(piece, Cells) else masks.counted
                entropies = self.scorer.backend.entropies(cells.families, scored)
                before = np.where(np.isnan(terms[nodes]), 0, terms[nodes])
                terms[nodes] = np.where(scored, before + piece.weight * (losses - entropies), terms[nodes])
                losses = np.where(scored, entropies, losses)
            residual += piece.weight * losses.sum(0)
        return terms, residual

    def impossible(self, at: int) -> str:
        """Why one sum is infinite: its first infinite cell, in words."""
        layout, infinite = self.scorer.layout, np.isinf(self.decomposed(at)[0])
        for cells, source, scored in self.mechanisms(at):
            for f, env in np.argwhere(scored & infinite[nodes_of(cells.families)]).tolist():
                why = self.scorer.backend.impossible(cells.families[f], source, env).rstrip(".")
                node, name = str(layout.variables[cells.families[f][0]]), str(layout.environments[env])
                return f"Infinite at node {node!r} in environment {name!r}: {why}."
        return "Infinite: it rules out something that occurs."
