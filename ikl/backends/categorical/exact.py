"""Exact family statistics of environments that are all categorical models."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ikl.backends.base import Backend
from ikl.backends.categorical import stacking
from ikl.backends.categorical.elimination import Factor, afford, as_mask
from ikl.backends.categorical.inference import Network
from ikl.backends.categorical.model import CategoricalModel, Table
from ikl.backends.categorical.sketch import Sketch
from ikl.backends.layout import Family, Fit, Layout
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model

CACHE = 1 << 25  # cells of remembered marginals: 256 MB
SMALL = 1 << 12  # configurations of all variables up to which no family is slow
TINY = np.finfo(float).tiny


class ExactCategorical(Backend):
    """Entropies from each family's own marginal, with no joint table.

    Where a fit never sees some configuration of the parents, any conditional there is a Markov projection.
    The one with the least IKL is taken: that of the environments which leave the node alone.

    >>> import ikl
    >>> coin = ikl.CategoricalModel({"X": ikl.Table(["heads", "tails"], [0.5, 0.5])})
    >>> ExactCategorical(Environments({"obs": coin}, {"obs": []})).joint_entropies().round(4).tolist()
    [0.6931]
    """

    name = "categorical"
    draws = 128

    def __init__(self, envs: Environments) -> None:
        self.layout = Layout(envs)
        self._models = [_categorical(envs.sources[name]) for name in self.layout.environments]
        self._tables = [self._ordered(model) for model in self._models]
        self._axes = stacking.Axes(self.layout, self._models)
        self._pooled = self.layout.weights("pooled")
        self._entropies: dict[Family, np.ndarray] = {}
        self._crosses: dict[tuple[Family, Fit], np.ndarray] = {}

    def _ordered(self, model: CategoricalModel) -> list[Table]:
        return list(map(model.mechanisms.__getitem__, self.layout.variables))

    @cached_property
    def _networks(self) -> list[Network]:
        return stacking.networks(self._axes, self._tables)

    def _marginal(self, network: Network, variables: int) -> Factor:
        if sum([each.cells for each in self._networks]) > CACHE:
            for each in self._networks:
                each.forget()
        return network.marginal(variables)

    def _gather(self, parts: list[np.ndarray]) -> np.ndarray:
        """Each network's answer side by side, with the environments on the last axis."""
        if len(parts) == 1:
            return parts[0]
        whole = np.empty((*parts[0].shape[:-1], len(self._models)))
        for network, part in zip(self._networks, parts):
            whole[..., network.environments] = part
        return whole

    def _shape(self, family: Family) -> list[int]:
        return [len(self._axes.states[v]) for v in (*family[1], family[0])]

    def _joint(self, family: Family) -> np.ndarray:
        """A family's marginal: parents' configuration by state by environment (one, if they all agree)."""
        node, parents = family
        if len(self._networks) > 1:
            afford(math.prod(self._shape(family)) * len(self._models))
        variables, at = as_mask(parents) | 1 << node, sum([p < node for p in parents])
        joint = self._gather([self._marginal(network, variables)[1] for network in self._networks])
        size, count = joint.shape[at], joint.shape[-1]
        return (
            joint.reshape(math.prod(joint.shape[:at]), size, -1, count)
            .swapaxes(1, 2)
            .reshape(-1, size, count)
        )

    @cached_property
    def _own_entropies(self) -> np.ndarray:
        """H_e(node | its true parents), variable by environment."""
        parts = []
        for network in self._networks:
            part = np.empty((len(network.factors), len(network.environments)))
            for node in network.order:
                table = network.factors[node][1]
                above = self._marginal(network, network.parents[node])[1]
                logs = (table * _log(table)).reshape(-1, *table.shape[-2:])
                part[node] = np.einsum("pe,pse->e", above.reshape(-1, above.shape[-1]), logs)
            parts.append(0.0 - part)
        return self._gather(parts)

    @cached_property
    def _unchanged(self) -> list[Table | None]:
        """Each node's table, if it is the same in every environment."""
        return [_common(column) for column in zip(*self._tables)]

    def _shared(self, node: int, weights: np.ndarray) -> Table | None:
        """A node's table, if it is the same wherever the node is no target or has weight."""
        if table := self._unchanged[node]:
            return table
        return _common([self._tables[e][node] for e in np.flatnonzero(weights + self._pooled[node])])

    def _screens(self, family: Family) -> bool:
        return all(network.screens(family) for network in self._networks)

    def _compute(self, families: Sequence[Family], fit: Fit) -> None:
        """Fill in the entropies and cross-entropies that are not known yet."""
        weights, general = self.layout.weights(fit), []
        for family in dict.fromkeys(families):
            if (family, fit) in self._crosses:
                continue
            if self._screens(family) and self._shared(family[0], weights[family[0]]):
                self._entropies[family] = self._crosses[family, fit] = self._own_entropies[family[0]]
            else:
                afford(math.prod(self._shape(family)))
                general.append(family)
        for family in general:
            joint = self._joint(family)
            fitted = self._fitted(joint, family[0], weights[family[0]])
            self._entropies[family] = _entropy(joint) - _entropy(joint.sum(1))
            self._crosses[family, fit] = _cross_entropy(joint, fitted)

    def _fitted(self, joint: np.ndarray, node: int, weights: np.ndarray) -> np.ndarray:
        """The conditional of a mixture of environments: parents' configuration by state."""
        mixture = joint[..., 0] if joint.shape[-1] == 1 else joint @ weights
        total = mixture.sum(1, keepdims=True)
        if not total.all():
            pooled = mixture if joint.shape[-1] == 1 else joint @ self._pooled[node]
            mixture = np.where(total > 0, mixture, np.where(pooled.any(1, keepdims=True), pooled, 1.0))
            total = mixture.sum(1, keepdims=True)
        return mixture / total

    def _rows(self, values: Sequence[np.ndarray]) -> np.ndarray:
        table = np.empty((len(values), len(self._models)))
        for row, value in zip(table, values):
            row[:] = value
        return table

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        wanted = [f for f, used in zip(families, where.any(1)) if used and f not in self._entropies]
        self._compute(wanted, "pooled")
        return self._rows([self._entropies.get(family, np.nan) for family in families])

    def cross_entropies(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        self._compute(families, fit)
        return self._rows([self._crosses[family, fit] for family in families])

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        return self._rows(
            [
                self._own_entropies[node] if table == own else _cross_entropy(*self._against(node, table))
                for node, (table, own) in enumerate(zip(self._ordered(_categorical(model)), self._unchanged))
            ]
        )

    def _against(self, node: int, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The marginal of a table's family, and the table on the same axes."""
        scope, values = self._axes.factor(node, table)
        return self._joint((node, tuple(scope[:-1]))), values.reshape(-1, values.shape[-2])

    def joint_entropies(self) -> np.ndarray:
        return self._own_entropies.sum(0)

    def project(self, families: Sequence[Family], weights: np.ndarray) -> CategoricalModel:
        names, states, listed = self.layout.variables, self._axes.states, self._axes.listed
        tables = {}
        for (node, parents), row in zip(families, weights):
            name, table = names[node], self._shared(node, row)
            # A node's own table also holds the rows that no environment reaches.
            if not table or (table.states, table.parents) != (
                listed[name],
                {names[p]: listed[names[p]] for p in parents},
            ):
                fitted = self._fitted(self._joint((node, parents)), node, row)
                above = {names[p]: states[p] for p in parents}
                table = Table(states[node], fitted.reshape(self._shape((node, parents))), above)
            tables[name] = table.aligned(name, listed)
        return CategoricalModel({name: tables[name] for name in listed})

    def impossible(self, families: Sequence[Family], fit: Fit | Model, node: int, env: int) -> str:
        names, states = self.layout.variables, self._axes.states
        family = next(family for family in families if family[0] == node)
        if isinstance(fit, Model):
            joint, table = self._against(node, _categorical(fit).mechanisms[names[node]])
        else:
            table = self._fitted(joint := self._joint(family), node, self.layout.weights(fit)[node])
        ruled_out = joint[..., min(env, joint.shape[-1] - 1)] * (table == 0)
        cell = np.unravel_index(ruled_out.argmax(), self._shape(family))
        *given, own = (f"{names[v]} = {states[v][i]}" for v, i in zip((*family[1], node), cell))
        return (
            f"the mechanism gives probability 0 to {own}{' given ' * bool(given)}{', '.join(given)}, "
            f"which has probability {ruled_out.max():.3g} there"
        )

    @cached_property
    def _sketch(self) -> Sketch:
        return Sketch(self._networks, self.layout.targets)

    def sketch(self, families: Sequence[Family]) -> np.ndarray | None:
        """Each node's exact loss with no parents, less what a sample says that the parents save."""
        if math.prod(map(len, self._axes.states)) <= SMALL:
            return None
        exact = [f if self._screens(f) else (f[0], ()) for f in families]
        savings = [0.0 if f == g else self._sketch.information(f) for f, g in zip(families, exact)]
        return self.losses(exact, "pooled") - savings


def _categorical(model: object) -> CategoricalModel:
    if not isinstance(model, CategoricalModel):
        raise IKLError("The environments are categorical, so the model must be categorical too.")
    return model


def _common(tables: Sequence[Table]) -> Table | None:
    return tables[0] if tables and tables.count(tables[0]) == len(tables) else None


def _log(table: np.ndarray) -> np.ndarray:
    """Logarithms that stay finite at 0, for use under a weight of 0."""
    return np.log(np.maximum(table, TINY))


def _entropy(table: np.ndarray) -> np.ndarray:
    cells = table.reshape(-1, table.shape[-1])
    return -np.einsum("ce,ce->e", cells, _log(cells))


def _cross_entropy(joint: np.ndarray, table: np.ndarray) -> np.ndarray:
    cells, table = joint.reshape(-1, joint.shape[-1]), table.ravel()
    cross = -(_log(table) @ cells)
    return cross if table.all() else np.where((table == 0) @ cells > 0, np.inf, cross)
