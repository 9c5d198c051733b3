"""Ordinary backends for environments that observe different variables.

A *part* is some environments on variables that they all observe. All parts use one estimator and the same
rows of an environment, so that their log-densities add up row by row.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ikl.backends.base import TooLarge
from ikl.backends.choose import kept, kind
from ikl.backends.layout import Layout
from ikl.core.environments import Environments
from ikl.core.model import Model
from ikl.core.names import Name, canonical
from ikl.scoring.candidates import Candidate
from ikl.scoring.marginal import marginal
from ikl.scoring.scorer import Scorer
from ikl.scoring.settings import Settings

T = TypeVar("T")
Item = TypeVar("Item")
Parents = Mapping[Name, Sequence[Name]]
DRAWN = 20_000  # rows that stand in for a model where exact values are out of reach


def with_parts(
    envs: Environments, settings: Settings, candidate: Candidate, work: Callable[["Parts"], T]
) -> T:
    """`work(parts)`: exactly where the environments and the candidate allow, and else from samples."""
    if not isinstance(candidate, Model):
        Layout(envs).weights(settings.fit)  # refuses a fit that the environments cannot give
    models = {name: source for name, source in envs.sources.items() if isinstance(source, Model)}
    kinds = {kind(model) for model in [*models.values(), candidate] if isinstance(model, Model)}
    if len(models) == len(envs) and "custom" not in kinds:
        try:
            return work(Parts(envs, settings))
        except TooLarge:
            pass

    def drawn() -> Environments:
        tables = envs.derived(models).sample(DRAWN, settings.seed).sources
        note = f"{DRAWN:,} rows were drawn from each environment that is a model."
        return envs.derived({**envs.sources, **tables}, notes=(*envs.notes, note))

    return work(Parts(kept(envs, ("parts", settings.seed), drawn) if models else envs, settings))


class Parts:
    """The parts of some environments, which are all models or all tables. Parts stay on the environments."""

    def __init__(self, envs: Environments, settings: Settings) -> None:
        self.envs, self.settings, self.names = envs, settings, canonical(envs.names)
        self.observed = kept(envs, "observed", lambda: {n: frozenset(envs.observed(n)) for n in self.names})
        # The environments that observe each set of variables.
        self.panels = kept(envs, "panels", lambda: grouped(self.names, self.observed.__getitem__))
        self.exact = isinstance(envs.sources[self.names[0]], Model)
        if not self.exact and settings.estimator == "auto":
            self.settings = replace(settings, estimator=self._estimator())

    def _estimator(self) -> str:
        """The estimator that `auto` picks for each set of observed variables, or else the most general."""
        picked = {seen: self.part(names, seen).backend.name for seen, names in self.panels.items()}
        if set(picked.values()) == {"gaussian", "nonlinear"}:
            # Each check can raise a false alarm, and among many one will. A real misfit shows in half the rows.
            picked = {
                seen: name for seen, name in picked.items() if name == "gaussian" or self._misfits(seen)
            }
        return picked.popitem()[1] if len(set(picked.values())) == 1 else "nonlinear"

    def _misfits(self, seen: frozenset[Name]) -> bool:
        """Whether `auto` leaves the Gaussian estimator on half the rows of a panel too."""
        envs = self.part(self.panels[seen], seen).envs
        most = max(DRAWN // len(envs), 1000)  # the check reads no more, and a streamed table may not fit
        tables: Any = envs.sources
        sizes = {name: min(max(len(table) // 2, 2), most) for name, table in tables.items()}
        half = kept(envs, "half", lambda: envs.sample(sizes))
        return Scorer(half, Settings()).backend.name != "gaussian"

    def part(self, names: Sequence[Name], variables: Collection[Name]) -> Scorer:
        """The scorer of some environments on variables that they all observe."""
        key = ("part", frozenset(names), frozenset(variables), self.settings.estimator, self.settings.seed)
        return kept(self.envs, key, lambda: self._part(names, frozenset(variables)))

    def _part(self, names: Sequence[Name], variables: frozenset[Name]) -> Scorer:
        envs, sources = self.envs, {name: self.envs.sources[name] for name in names}
        sub = envs.derived(
            {n: marginal(s, variables) if isinstance(s, Model) else s for n, s in sources.items()},
            targets={name: [t for t in envs.targets[name] if t in variables] for name in names},
            categorical=[c for c in envs.categorical if c in variables or c in envs.covariates],
            unscored=(*envs.unscored, *(v for v in envs.variables if v not in variables)),
        )
        scorer = Scorer(sub, Settings("pooled", self.settings.estimator, self.settings.seed))
        order = scorer.layout.environments
        # An environment whose targets lie outside the part is still an experiment.
        scorer.layout.observational = np.array([not envs.targets[name] for name in order])
        if scorer.sampled and set(names) != set(self.panels.get(variables, ())):
            scorer.sampled.rows.subsample_positions = list(map(self._positions, order))
            vars(scorer.sampled.rows).pop("subsample", None)
        return scorer

    def _positions(self, name: Name) -> np.ndarray:
        """An environment's subsample, as picked on all that it observes: an outlier anywhere widens it."""
        scorer = self.part(self.panels[self.observed[name]], self.observed[name])
        assert scorer.sampled is not None
        return scorer.sampled.rows.subsample_positions[scorer.layout.environments.index(name)]

    def seeing(self, node: Name, parents: Iterable[Name]) -> tuple[Name, ...]:
        """The environments that observe a whole family."""
        family = {node, *parents}
        return tuple(name for name in self.names if family <= self.observed[name])

    def can_fit(self, node: Name, parents: Iterable[Name]) -> bool:
        """Whether some environment that the fit may use observes the whole family."""
        targets = [self.envs.targets[name] for name in self.seeing(node, parents)]
        return any(node not in t if self.settings.fit == "pooled" else not t for t in targets)

    def family_parts(self, parents: Parents) -> Iterator[tuple[Scorer, Parents]]:
        """The families, grouped by the environments that observe them, with each group's part."""
        for names, nodes in grouped(canonical(parents), lambda v: self.seeing(v, parents[v])).items():
            variables = set(nodes).union(*(parents[v] for v in nodes))
            yield self.part(names, variables), {v: parents[v] for v in nodes}


def grouped(items: Iterable[Item], by: Callable[[Item], T]) -> dict[T, list[Item]]:
    """The items that share each key."""
    groups: dict[T, list[Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups
