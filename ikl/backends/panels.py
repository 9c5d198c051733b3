"""A backend for environments that observe different variables.

A *panel* is the environments that observe one set of variables, and a *part* is any environments on variables
that they all observe. A part has an ordinary backend. Each family goes to the part of all environments that
observe it, and its other cells are 0.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ikl.backends import registry
from ikl.backends.base import Backend, NoModel, SampleBackend
from ikl.backends.layout import Family, Fit, Layout, Pool, nodes_of
from ikl.backends.marginal import assembled, marginal, mechanisms, within
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.model import Model
from ikl.core.names import Name, grouped

SPLITS = 6  # pairs of half samples behind the noise of a fitted marginal


def subset(envs: Environments, names: Sequence[Name], variables: Collection[Name]) -> Environments:
    """Some environments on variables that they all observe."""
    seen, sources = frozenset(variables), {name: envs.sources[name] for name in names}

    def cut() -> Environments:
        return envs.derived(
            {name: marginal(s, seen) if isinstance(s, Model) else s for name, s in sources.items()},
            targets={name: [t for t in envs.targets[name] if t in seen] for name in names},
            categorical=[c for c in envs.categorical if c in seen or c in envs.covariates],
            unscored=(*envs.unscored, *(v for v in envs.variables if v not in seen)),
        )

    return envs.cached(("subset", frozenset(names), seen), cut)


def panel_environments(envs: Environments) -> list[Environments]:
    """Each panel, on all that it observes."""
    return [
        subset(envs, names, seen) for seen, names in grouped(Layout(envs).environments, envs.observed).items()
    ]


class Part(NamedTuple):
    """A part's backend, and where its environments and variables stand in the whole."""

    envs: Environments
    backend: Any  # a SampleBackend, if the environments are tables
    places: list[int]
    nodes: list[int]

    def local(self, families: Sequence[Family]) -> list[Family]:
        """Families of the whole, in the part's positions."""
        at = {node: i for i, node in enumerate(self.nodes)}
        return [(at[node], tuple(at[p] for p in parents)) for node, parents in families]

    def rule(self, fit: Fit) -> Fit:
        """The fit here. A part with no controls pools what it has."""
        return self.backend.layout.control_fit if fit == "observational" else fit

    def fit(self, fit: Pool, at: Sequence[int]) -> Pool:
        """The pool of some families."""
        if isinstance(fit, str):
            return self.rule(fit)
        return fit[np.ix_(at, self.places)]


class Panels(Backend):
    """Family statistics from parts: exact ones, unless an estimator is named."""

    draws = 32  # a random family may need a part of its own

    def __init__(self, envs: Environments, estimator: str | None = None, seed: int = 0) -> None:
        self.envs, self.layout, self._estimator, self._seed = envs, Layout(envs), estimator, seed
        self._parts: dict[tuple[tuple[int, ...], ...], Part] = {}
        self._panels = [self._part(places) for places in self.layout.panels()]
        first = self._panels[0].backend
        self.name, self.class_budget = first.name, min(first.class_budget, 5000)
        self.rounding = max(panel.backend.rounding for panel in self._panels)
        self.notes = tuple(dict.fromkeys(note for panel in self._panels for note in panel.backend.notes))

    def _part(self, places: Sequence[int], nodes: Sequence[int] | None = None) -> Part:
        layout = self.layout
        nodes = np.flatnonzero(layout.observed[:, list(places)].all(1)).tolist() if nodes is None else nodes
        if (key := (tuple(places), tuple(nodes))) not in self._parts:
            envs = subset(
                self.envs, [layout.environments[e] for e in places], [layout.variables[i] for i in nodes]
            )
            name = self._estimator
            backend = registry.exact(envs) if name is None else registry.estimator(envs, name, self._seed)
            # An environment whose targets lie outside the part is still an experiment.
            backend.layout.observational = layout.observational[np.array(places)]
            self._parts[key] = Part(envs, backend, list(places), list(nodes))
        return self._parts[key]

    def part(self, places: Sequence[int], nodes: Sequence[int] | None = None) -> Part:
        """Some environments on some variables, or on all that they have in common."""
        return self._part(places, nodes)

    def _routed(self, families: Sequence[Family]) -> Iterator[tuple[Part, list[int], list[Family]]]:
        """Each part that serves some of the families, with their positions in the list and in the part."""
        seen = self.layout.observes(families)
        for places, at in grouped(
            range(len(families)), lambda f: tuple(seen[f].nonzero()[0].tolist())
        ).items():
            if places:
                part = self.part(places)
                yield part, at, part.local([families[f] for f in at])

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        values, asked = np.zeros(where.shape), np.flatnonzero(where.any(1)).tolist()
        for part, at, local in self._routed([families[f] for f in asked]):
            cells = np.ix_([asked[f] for f in at], part.places)
            values[cells] = part.backend.entropies(local, where[cells])
        return values

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        values = np.zeros((len(families), len(self.envs)))
        for part, at, local in self._routed(families):
            values[np.ix_(at, part.places)] = part.backend.cross_entropies(local, part.fit(fit, at))
        return values

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray:
        """The node's loss with no parents, less what the parents save where they are observed."""
        losses = self.losses([(node, ()) for node in range(len(self.layout.variables))], "pooled")
        losses = losses[nodes_of(families)]
        for part, at, local in self._routed(families):
            both = [*((node, ()) for node, _ in local), *local]
            found = part.backend.approximate_losses(both)
            alone, given = np.split(part.backend.losses(both, "pooled") if found is None else found, 2)
            losses[at] -= (alone - given) * len(part.places) / len(self.envs)
        return losses

    def _served(self, model: Model) -> Iterator[tuple[Part, Model]]:
        """The panels that a model speaks of, each with its mechanisms there. A marginal speaks of one."""
        for panel in self._panels:
            seen = panel.backend.layout.variables
            if set(model.graph.nodes) in (set(seen), set(self.layout.variables)):
                yield panel, within(model, seen)

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        values = np.zeros(self.layout.targets.shape)
        for panel, there in self._served(model):
            values[np.ix_(panel.nodes, panel.places)] = panel.backend.model_cross_entropies(there)
        return values

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        """Here the families may be those of an ancestral set. One that nothing observes gets any mechanism."""
        found: dict[Name, Any] = {}
        for part, at, local in self._routed(families):
            nodes, given = [node for node, _ in local], dict(local)
            used = np.ones(part.backend.layout.targets.shape, bool)
            used[nodes] = pool[np.ix_(at, part.places)]
            used[~used.any(1)] = True
            model = part.backend.project([(i, given.get(i, ())) for i in range(len(used))], used)
            found |= {
                name: mechanisms(model)[name] for name in (part.backend.layout.variables[i] for i in nodes)
            }
        for table in found.values() if model.states else ():
            if any(set(states) != set(found[parent].states) for parent, states in table.parents.items()):
                raise NoModel("A parent has a state that no environment observes together with its child.")
        return assembled(model, found)

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        if isinstance(fit, Model):
            part, fit = next(served for served in self._served(fit) if env in served[0].places)
        else:
            part = next(self._routed([family]))[0]
            fit = part.rule(fit)
        return part.backend.impossible(part.local([family])[0], fit, part.places.index(env))


class SampledPanels(Panels, SampleBackend):
    """Parts that use one estimator and the same rows of each environment, so that they add up row by row."""

    def __init__(self, envs: Environments, estimator: str, seed: int) -> None:
        factory, rows = registry.estimator_class(estimator), Rows(envs, ())
        notes: tuple[str, ...] = ()
        if (total := rows.sizes.sum()) > factory.max_rows:  # else each part would thin them in its own way
            sizes = map(len, rows.positions(int(factory.max_rows)))
            envs = envs.sample(dict(zip(rows.layout.environments, sizes)), seed)
            rows = Rows(envs, ())
            notes = (f"The {estimator} estimator used a random {rows.sizes.sum():,} of the {total:,} rows.",)
        Panels.__init__(self, envs, estimator, seed)
        self.rows, self.resolution, self.notes = rows, factory.resolution, self.notes + notes
        self.tie_margin = max(panel.backend.tie_margin for panel in self._panels)
        # The subsample is the one picked on all that an environment observes: an outlier anywhere widens it.
        theirs = {e: (panel.backend.rows, at) for panel in self._panels for at, e in enumerate(panel.places)}
        ordered = [theirs[e] for e in range(len(envs))]
        rows.subsample_positions = [there.subsample_positions[at] for there, at in ordered]
        rows.effective = np.array([there.effective[at] for there, at in ordered])

    def part(self, places: Sequence[int], nodes: Sequence[int] | None = None) -> Part:
        part = self._part(places, nodes)
        part.backend.rows = part.backend.rows.with_subsample(
            [self.rows.subsample_positions[e] for e in places]
        )
        return part

    @cached_property
    def halves(self) -> list[list[Panels]]:
        """Pairs of disjoint half samples."""
        pairs = (self.envs.split(0.5, self._seed + at) for at in range(SPLITS))
        return [[Panels(half, self._estimator, self._seed) for half in pair] for pair in pairs]

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        streams = [
            (
                part.places,
                at,
                part.backend.log_densities(local, part.fit(fit, at), own[np.ix_(at, part.places)]),
            )
            for part, at, local in self._routed(families)
        ]
        for env, positions in enumerate(self.rows.subsample_positions):
            values = np.zeros((len(families), len(positions)))
            for places, at, stream in streams:
                done = 0 if env in places else len(positions)
                while done < len(positions):
                    chunk = next(stream)[1]
                    values[at, done : done + chunk.shape[1]] = chunk
                    done += chunk.shape[1]
            yield env, values

    def model_log_densities(self, model: Model) -> list[np.ndarray]:
        values = [np.zeros((len(self.layout.variables), len(at))) for at in self.rows.subsample_positions]
        for panel, there in self._served(model):
            for env, rows in zip(panel.places, panel.backend.model_log_densities(there)):
                values[env][panel.nodes] = rows
        return values

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        sizes = np.zeros(len(families))
        for part, at, local in self._routed(families):
            sizes[at] = part.backend.sizes(local)
        return sizes

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        biases = np.zeros(len(families))
        for part, at, local in self._routed(families):
            biases[at] = part.backend.overstated(local, part.rule(fit)) * len(part.places) / len(self.envs)
        return biases

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        p_values = np.full((len(families), len(self.envs)), np.nan)
        for part, at, local in self._routed(families):
            p_values[np.ix_(at, part.places)] = part.backend.changes(local)
        return p_values

    def associations(self) -> np.ndarray:
        strength = np.zeros((len(self.layout.variables),) * 2)
        for panel in self._panels:
            pairs = np.ix_(panel.nodes, panel.nodes)
            strength[pairs] = np.maximum(strength[pairs], panel.backend.associations())
        return strength
