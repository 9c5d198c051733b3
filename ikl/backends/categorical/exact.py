"""Exact family statistics of environments that are all categorical models."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import compress, filterfalse
from operator import attrgetter, or_
from typing import Any, TypeVar

import numpy as np
from scipy.special import entr

from ikl.backends.base import Backend, Joint
from ikl.backends.categorical import stacking
from ikl.backends.categorical.approximate import FEW_ROWS, ROWS, SampledInformation
from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.elimination import afford
from ikl.backends.categorical.inference import BayesNet
from ikl.backends.categorical.model import CategoricalModel, Table
from ikl.backends.layout import Family, Fit, Layout, Pool
from ikl.core.collector import collector_paused
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.progress import progress
from ikl.graphs.masks import as_mask

CACHE = 1 << 25  # cells of remembered marginals: 256 MB
BATCH = 1 << 16  # cells of family marginals that are summarised together
SMALL = 1 << 12  # configurations of all variables up to which no family is slow
TINY = np.finfo(float).tiny
_CELLS = attrgetter("cells")
Item = TypeVar("Item", bound=tuple[Any, ...])


class ExactCategorical(Backend):
    """Entropies from each family's own marginal, with no joint table.

    Where a fit never sees some configuration of the parents, any conditional there is a Markov projection.
    The one with the least IKL is taken: that of the environments which leave the node alone.

    >>> import ikl
    >>> coin = ikl.CategoricalModel({"X": ikl.Table(["heads", "tails"], [0.5, 0.5])})
    >>> ExactCategorical(Environments({"obs": coin}, {"obs": []})).joint().entropies.round(4).tolist()
    [0.6931]
    """

    name = "categorical"
    cheap_degree, unbiased_stand_in = 3, True

    def __init__(self, envs: Environments) -> None:
        self.layout = Layout(envs)
        self.draws = min(max(len(self.layout.variables), 32), 512)
        self._models = [_categorical(envs.sources[name]) for name in self.layout.environments]
        self._tables = [self._ordered(model) for model in self._models]
        self._axes = stacking.StateSpace(self.layout, self._models)
        self._arities = list(map(len, self._axes.states))
        self._pooled = self.layout.weights("pooled")
        self._steadies: dict[tuple[int, Fit], bool] = {}
        self._entropies: dict[Family, np.ndarray] = {}
        self._crosses: dict[Fit, dict[Family, np.ndarray]] = {"pooled": {}, "observational": {}}

    def _ordered(self, model: CategoricalModel) -> list[Table]:
        return list(map(model.mechanisms.__getitem__, self.layout.variables))

    @cached_property
    def _networks(self) -> list[BayesNet]:
        return stacking.networks(self._axes, self._tables)

    def _make_room(self) -> None:
        if sum(map(_CELLS, self._networks)) > CACHE:
            for network in self._networks:
                network.forget()

    def _gather(self, parts: list[np.ndarray]) -> np.ndarray:
        """Each network's answer side by side, with the environments on the last axis."""
        if len(parts) == 1:
            return parts[0]
        whole = np.empty((*parts[0].shape[:-1], len(self._models)))
        for network, part in zip(self._networks, parts):
            whole[..., network.environments] = part
        return whole

    def _shape(self, family: Family) -> list[int]:
        return list(map(self._arities.__getitem__, (*family[1], family[0])))

    def _joint(self, family: Family) -> np.ndarray:
        """A family's marginal: parents' configuration by state by environment (one, if they all agree)."""
        self._make_room()
        if len(self._networks) == 1:
            return self._networks[0].joint(family)
        afford(math.prod(self._shape(family)) * len(self._models))
        return self._gather([network.joint(family) for network in self._networks])

    @cached_property
    @collector_paused()
    def _own_entropies(self) -> np.ndarray:
        """H_e(node | its true parents), variable by environment."""
        parts = []
        for network in self._networks:
            part = np.empty((len(network.factors), len(network.environments)))
            # Effects first, since the way up from them passes the marginals that their causes need.
            for node in reversed(network.order):
                self._make_room()
                table, above = network.factors[node][1], network.marginal(network.parents[node])[1]
                terms = entr(table).reshape(-1, *table.shape[-2:])
                part[node] = np.einsum("pe,pse->e", above.reshape(-1, above.shape[-1]), terms)
            parts.append(part)
        return self._gather(parts)

    @cached_property
    def _unchanged(self) -> list[Table | None]:
        """Each node's table, if it is the same in every environment."""
        return [_common(column) for column in zip(*self._tables)]

    def _shared(self, node: int, weights: np.ndarray) -> Table | None:
        """A node's table, if it is the same wherever the node is no target or has weight."""
        if table := self._unchanged[node]:
            return table
        used = (weights + self._pooled[node]).tolist()
        return _common([tables[node] for tables in compress(self._tables, used)])

    def _steady(self, node: int, fit: Fit) -> bool:
        """Whether a fit finds the table that the node has wherever it is no target."""
        if (node, fit) not in self._steadies:
            self._steadies[node, fit] = bool(self._shared(node, self.layout.weights(fit)[node]))
        return self._steadies[node, fit]

    @cached_property
    def _relatives(self) -> list[tuple[int, int]]:
        """Each node's parents and its descendants, in any network."""
        masks = (zip(*map(attrgetter(kind), self._networks)) for kind in ("parents", "descendants"))
        return [(reduce(or_, above), reduce(or_, below)) for above, below in zip(*masks)]

    def _screens(self, family: Family) -> bool:
        """Whether P(node | parents) is the node's mechanism: they hold its own parents, and no descendant."""
        (above, below), given = self._relatives[family[0]], as_mask(family[1])
        return not (above & ~given or below & given)

    @collector_paused()
    def _compute(self, families: Sequence[Family], fit: Fit) -> None:
        """Fill in the entropies and cross-entropies that are not known yet."""
        weights, crosses, general = self.layout.weights(fit), self._crosses[fit], []
        if not (new := dict.fromkeys(filterfalse(crosses.__contains__, families))):
            return
        for family in new:
            if self._screens(family) and self._steady(family[0], fit):
                self._entropies[family] = crosses[family] = self._own_entropies[family[0]]
            else:
                afford(math.prod(self._shape(family)))
                general.append(family)
        for batch in _batches((family, self._joint(family)) for family in progress(general, "Summing out")):
            self._summarise(dict(batch), fit, weights)

    def _summarise(self, joints: dict[Family, np.ndarray], fit: Fit, weights: np.ndarray) -> None:
        joint, lengths = np.concatenate([*joints.values()]), np.array([*map(len, joints.values())])
        nodes, first = np.repeat([node for node, _ in joints], lengths), starts(lengths)
        own = np.einsum("cse,cse->ce", joint, _log(joint / np.maximum(joint.sum(1, keepdims=True), TINY)))
        cross = _cross_entropies(joint, _fitted(joint, weights, self._pooled, nodes))
        zeros = np.zeros(len(self._models))  # spreads a column that all environments share
        self._entropies.update(zip(joints, zeros - np.add.reduceat(own, first)))
        self._crosses[fit].update(zip(joints, zeros + np.add.reduceat(cross, first)))

    def _conditional(self, family: Family, weights: np.ndarray) -> np.ndarray:
        return _fitted(self._joint(family), weights[None], self._pooled[[family[0]]], np.zeros(1, int))

    def _rows(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(rows).reshape(-1, len(self._models))

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        crosses = self.cross_entropies(families, fit)  # which leaves the entropies known too
        entropies = self._rows(list(map(self._entropies.__getitem__, families)))
        return np.where(self.layout.targeted(families), entropies, crosses).mean(1)

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        wanted = [f for f in compress(families, where.sum(1).tolist()) if f not in self._entropies]
        self._compute(wanted, "pooled")
        unread = np.full(len(self._models), np.nan)
        return self._rows([self._entropies.get(family, unread) for family in families])

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        if isinstance(fit, str):
            self._compute(families, fit)
            return self._rows([self._crosses[fit][family] for family in families])
        crosses = np.empty((len(families), len(self._models)))
        for row, family, weights in zip(crosses, families, self.layout.pool(families, fit)):
            node = family[0]
            if self._unchanged[node] and not self.layout.targets[node].any() and self._screens(family):
                row[:] = self._own_entropies[node]
            else:
                row[:] = _cross_entropies(self._joint(family), self._conditional(family, weights)).sum(0)
        return crosses

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        tables, crosses = self._ordered(_categorical(model)), self._own_entropies.copy()
        differing = [node for node, (table, own) in enumerate(zip(tables, self._unchanged)) if table != own]
        for batch in _batches((node, *self._against(node, tables[node])) for node in differing):
            nodes, joints, values = zip(*batch)
            cross = _cross_entropies(np.concatenate(joints), np.concatenate(values))
            crosses[list(nodes)] = np.add.reduceat(cross, starts(np.array([*map(len, joints)])))
        return crosses

    def _against(self, node: int, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The marginal of a table's family, and the table on the same axes."""
        scope, values = self._axes.factor(node, table)
        return self._joint((node, tuple(scope[:-1]))), values.reshape(-1, values.shape[-2])

    def joint(self) -> Joint:
        return Joint(self._own_entropies.sum(0))

    def project(self, families: Sequence[Family], pool: np.ndarray) -> CategoricalModel:
        names, states, listed = self.layout.variables, self._axes.states, self._axes.listed
        tables = {}
        for (node, parents), row in zip(families, self.layout.pool(families, pool)):
            name, table = names[node], self._shared(node, row)
            # A node's own table also holds the rows that no environment reaches.
            if not table or (table.states, table.parents) != (
                listed[name],
                {names[p]: listed[names[p]] for p in parents},
            ):
                fitted = self._conditional((node, parents), row)
                above = {names[p]: states[p] for p in parents}
                table = Table(states[node], fitted.reshape(self._shape((node, parents))), above)
            tables[name] = table.aligned(name, listed)
        return CategoricalModel({name: tables[name] for name in listed})

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        names, states = self.layout.variables, self._axes.states
        node = family[0]
        if isinstance(fit, Model):
            joint, table = self._against(node, _categorical(fit).mechanisms[names[node]])
        else:
            joint, table = self._joint(family), self._conditional(family, self.layout.weights(fit)[node])
        ruled_out = joint[..., min(env, joint.shape[-1] - 1)] * (table == 0)
        cell = np.unravel_index(ruled_out.argmax(), self._shape(family))
        *given, own = (f"{names[v]} = {states[v][i]}" for v, i in zip((*family[1], node), cell))
        return (
            f"the mechanism gives probability 0 to {own}{' given ' * bool(given)}{', '.join(given)}, "
            f"which has probability {ruled_out.max():.3g} there"
        )

    @cached_property
    def _sampled(self) -> SampledInformation:
        return SampledInformation(self._networks, self.layout.targets)

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        return self._from_sample(families, ROWS)

    def rough_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        return self._from_sample(families, FEW_ROWS)

    def _from_sample(self, families: Sequence[Family], rows: Sequence[int]) -> np.ndarray | None:
        """Each node's exact loss with no parents, less what a sample says that the parents save."""
        if math.prod(self._arities) <= SMALL:
            return None
        drawn = [bool(family[1]) and not self._screens(family) for family in families]
        places: dict[Family, int] = {}
        at = [places.setdefault((f[0], ()) if cut else f, len(places)) for f, cut in zip(families, drawn)]
        losses = self.losses(list(places), "pooled")[at]
        losses[np.array(drawn, bool)] -= self._sampled.information([*compress(families, drawn)], rows)
        return losses


def _categorical(model: object) -> CategoricalModel:
    if not isinstance(model, CategoricalModel):
        raise IKLError("The environments are categorical, so the model must be categorical too.")
    return model


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Items whose second parts, marginals, stack. Each array call costs more than a small table does."""
    batches: dict[tuple[int, ...], list[Item]] = {}
    cells = 0
    for item in items:
        batches.setdefault(item[1].shape[1:], []).append(item)
        if (cells := cells + item[1].size) > BATCH:
            yield from batches.values()
            batches, cells = {}, 0
    yield from batches.values()


def _common(tables: Sequence[Table]) -> Table | None:
    return tables[0] if tables and tables.count(tables[0]) == len(tables) else None


def _log(table: np.ndarray) -> np.ndarray:
    """Logarithms that stay finite at 0, for use under a weight of 0."""
    return np.log(np.maximum(table, TINY))


def _fitted(joint: np.ndarray, weights: np.ndarray, fallback: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The conditional of a mixture of environments. `rows` picks each configuration's weights."""

    def mixed(by: np.ndarray) -> np.ndarray:
        return joint[..., 0] if joint.shape[-1] == 1 else np.vecdot(joint, by[rows, None])

    mixture = mixed(weights)
    if not (seen := mixture.any(1, keepdims=True)).all():
        other = mixed(fallback)
        mixture = np.where(seen, mixture, np.where(other.any(1, keepdims=True), other, 1.0))
    return mixture / mixture.sum(1, keepdims=True)


def _cross_entropies(joint: np.ndarray, table: np.ndarray) -> np.ndarray:
    """What each configuration of the parents adds to a table's cross-entropy in each environment."""
    cross = -np.einsum("cse,cs->ce", joint, _log(table))
    if not table.all():
        cross[np.einsum("cse,cs->ce", joint, table == 0) > 0] = np.inf
    return cross
