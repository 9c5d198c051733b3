"""One path from a source to environments, whether its rows are held in memory or streamed."""

import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ikl.core import columns as checks
from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, as_names, listing
from ikl.core.stack import Stack
from ikl.core.streams import CHUNK_ROWS, Stream
from ikl.core.text import count
from ikl.io.tables.labels import Label, Labeller, count_labels, row_labels
from ikl.io.tables.opening import TABLE_NAME
from ikl.io.tables.options import Options
from ikl.io.tables.source import STREAM_VALUES, Source, picked
from ikl.io.tables.values import Plan, transformed


@dataclass(frozen=True)
class Recipe:
    """What turns a chunk of a source into environments' rows."""

    names: Mapping[Name, Name]  # the source's columns that are kept, and their new names
    env: list[Name]
    environment: Mapping[Label, Name]
    plan: Plan
    transform: str | None = None
    logged: list[Name] = field(default_factory=list)
    needed: Mapping[Name, np.ndarray] | None = None  # by environment: the columns where a gap drops the row

    def __call__(self, chunk: pd.DataFrame) -> Stack:
        codes, labels = row_labels(chunk, self.env)
        names = list(dict.fromkeys(self.environment.values()))
        at = {name: i for i, name in enumerate(names)}
        recode = [at[self.environment[label]] if label in self.environment else -1 for label in labels]
        stack = Stack.split(picked(chunk, list(self.names)), np.array(recode, int)[codes], names)
        table = self.plan(self.renamed(stack.table))
        if self.needed is not None and len(table):
            codes = stack.codes()
            gaps = (table.isna().to_numpy() & np.array([self.needed[name] for name in stack])[codes]).any(1)
            stack = Stack.split(table, np.where(gaps, -1, codes), list(stack))
            table = stack.table
        return Stack(
            transformed(table, self.logged, self.transform) if self.transform else table, stack.sizes
        )

    def renamed(self, table: pd.DataFrame) -> pd.DataFrame:
        """The kept columns, which a table of ours holds, under their new names."""
        table.columns = pd.Index(list(self.names.values()), tupleize_cols=False)
        return table


class Loader:
    """Reads a source under the user's options."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source, self.options, self.notes = source, options, list(source.notes)
        names = options.renamed(source.columns)
        self.known = known = Names(names)
        self.original = dict(zip(names, source.columns))
        self.env = [known.find(name, "The environment column") for name in options.env]
        self.aside = [known.find(c, "Covariate") for c in options.covariates]
        self.aside += [known.find(c, "Group column") for c in options.group]
        self.picked = None if options.columns is None else [known.find(c, "Column") for c in options.columns]
        used = set(names if self.picked is None else self.picked + self.env + self.aside)
        if twice := [name for name, uses in Counter(names).items() if uses > 1 and name in used]:
            raise IKLError(
                f"The data have more than one column named {listing(twice)}. Name each differently."
            )
        listed = () if isinstance(options.categorical, bool) else as_names(options.categorical)
        self.categorical = [known.find(name, "Categorical column") for name in listed]

    def _usual_label_column(self) -> Name:
        found = [name for name in self.original if name == TABLE_NAME]
        found = found or [name for name in self.original if self.options.labels(name)]
        if len(found) != 1:
            raise IKLError(
                "Say which column holds each row's environment with env= (--env). "
                f"The columns are {listing(found or reversed(self.original), 12)}."
            )
        if found != [TABLE_NAME]:
            self.notes.append(f"The environments are the labels in column {listing(found)}.")
        return found[0]

    def _study(self, targets: Any, like: Plan | None = None) -> tuple[Plan, dict[Name, Name]]:
        """Read all rows or the first ones, and decide on the columns."""
        source, options = self.source, self.options
        self.candidates = [name for name in self.original if name not in self.env]
        wanted = set(self.candidates if self.picked is None else self.picked + self.aside) - set(self.env)
        if not wanted:
            raise IKLError("The data have no column to score beside the environments' labels.")
        kept = {old: name for name, old in self.original.items() if name in wanted}
        self.read = [old for name, old in self.original.items() if name in wanted or name in self.env]
        large = source.lazy or (source.rows * len(self.read) > STREAM_VALUES and options.groups is None)
        self.streamed = large if options.stream is None else options.stream
        self.head = source.head(self.read) if self.streamed else next(source.chunks(self.read, None))
        plan = Plan(source.comma)
        self.measured = (
            {name for old, name in kept.items() if old in set(source.measured)} if source.measured else set()
        )
        named = [t for listed in targets.values() for t in listed] if isinstance(targets, Mapping) else []
        chosen = {*(self.picked or ()), *self.aside, *self.categorical, *self.measured}
        chosen.update(self.known.find(target, "Target") for target in named if target in self.known)
        labels = (
            wanted
            if options.categorical is True
            else {*self.categorical, *self.aside[len(options.covariates) :]}
        )
        if like is not None:
            chosen.update(name for name in wanted if name not in Names(like.identifiers + like.unscored))
        plan.study(Recipe(kept, [], {}, plan).renamed(picked(self.head, list(kept))), chosen, labels)
        return plan, {old: name for old, name in kept.items() if name not in plan.identifiers}

    def environments(self, targets: Any) -> dict[str, Any]:
        """The arguments for `Environments`, from a source whose rows have labels."""
        options = self.options
        self.env = self.env or [self._usual_label_column()]
        if both := [name for name in self.aside if name in self.env]:
            raise IKLError(f"Column {listing(both)} labels the environments, so it is no covariate or group.")
        if isinstance(targets, Mapping) and options.rename:
            new = dict(zip(self.source.columns, options.renamed(self.source.columns)))
            targets = {
                e: tuple(t if t in self.known else new.get(t, t) for t in ts) for e, ts in targets.items()
            }
        plan, kept = self._study(targets)
        env = [self.original[name] for name in self.env]
        if self.streamed:
            counts = self.source.fold(env, partial(_count_part, env), operator.add, CHUNK_ROWS)
        else:
            counts = count_labels(self.head, env)
        scored = set(kept.values()) - {*self.aside, *plan.unscored}
        columns = [name for name in self.candidates if name not in plan.identifiers]
        labeller = Labeller(
            self.env, columns, scored | set(self.aside), options.control, options.missing == "drop"
        )
        assigned = labeller.assign(counts, targets)
        self.notes += plan.notes + assigned.notes
        sources = self._sources(self._recipe(kept, env, assigned.environment, plan, scored))
        if lost := [name for name in assigned.targets if name not in sources]:
            raise IKLError(f"Every row of environment {listing(lost)} has a missing value.")
        return {
            "sources": sources
            if isinstance(sources, Stack)
            else {name: sources[name] for name in assigned.targets},
            "targets": assigned.targets,
            "covariates": options.covariates,
            "groups": options.groups,
            "categorical": options.categorical,
            "measured": self.measured,
            "unscored": plan.unscored,
            "notes": self.notes,
        }

    def single(self, name: Name, targets: Any, plan: Plan | None) -> tuple[Any, Plan]:
        """The table of a source that is one environment. Another table's `plan` says what is no variable."""
        own, kept = self._study(targets, plan)
        if not len(self.head):
            checks.checked(name, self.head)
        scored = set(kept.values()) - {*self.aside, *own.unscored}
        self.notes += own.notes
        sources = self._sources(self._recipe(kept, [], {(): name}, own, scored))
        return sources.get(name, self.head.iloc[:0]), own

    def _recipe(
        self,
        kept: dict[Name, Name],
        env: list[Name],
        environment: dict[Label, Name],
        plan: Plan,
        scored: set[Name],
    ) -> Recipe:
        transform = self.options.transform
        if transform is None:
            return Recipe(kept, env, environment, plan)
        labels = scored if self.options.categorical is True else {*plan.states, *self.categorical}
        logged = [
            name
            for (old, name), dtype in zip(kept.items(), self.head.dtypes[list(kept)])
            if name in scored and name not in labels and dtype.kind != "b" and dtype != "category"
        ]
        if not logged:
            raise IKLError(
                f"There is no measurement to take the {transform} of: every variable is categorical."
            )
        self.measured |= set(logged)
        self.notes.append(f"Took the {transform} of {count(len(logged), 'variable')}.")
        return Recipe(kept, env, environment, plan, transform, logged)

    def _sources(self, recipe: Recipe) -> Mapping[Name, Any]:
        read = partial(self.source.fold, self.read) if self.streamed else partial(_whole, self.head)
        if self.options.missing == "drop":
            _, tallies = Stream(read, replace(recipe, transform=None), len(self.read)).tallies()
            width = len(recipe.names)
            recipe = replace(
                recipe, needed={e: np.broadcast_to(t.missing < t.rows, width) for e, t in tallies.items()}
            )
        sources = (
            self._streamed(Stream(read, recipe, len(self.read)), recipe)
            if self.streamed
            else recipe(self.head)
        )
        if self.options.missing == "drop":
            lost = {e: t.rows - (len(sources[e]) if e in sources else 0) for e, t in tallies.items()}
            if any(lost.values()):
                gaps = sum((t.missing * (t.missing < t.rows) for t in tallies.values()), np.zeros(width))
                self.notes.append(
                    f"Left out {count(sum(lost.values()), 'row')} of environment {listing(e for e in lost if lost[e])}"
                    f" for missing values in {listing(c for c, n in zip(recipe.names.values(), gaps) if n)}."
                )
        return sources

    def _streamed(self, stream: Stream, recipe: Recipe) -> Mapping[Name, Any]:
        first = recipe(self.head).table.head(64).copy()
        sources = stream.sources(first)
        empty: dict[tuple[Name, ...], list[Name]] = {}
        for name, source in sources.items():
            if source.first is not first:
                empty.setdefault(tuple(c for c in first.columns if c not in source.columns), []).append(name)
        self.notes += [checks.unobserved_note(*pair) for pair in empty.items()]
        return sources


def separate(sources: Mapping[Name, Any], options: Options, targets: Mapping[Name, Any]) -> dict[str, Any]:
    """The arguments for `Environments`, from a source or a model per environment."""
    ready, first = dict(sources), None
    found: dict[str, list[Any]] = {"notes": [], "measured": [], "unscored": []}
    for name, source in sources.items():
        if isinstance(source, Source):
            # A categorical column need not be in every table, and `Environments` checks those names.
            known = Names(options.renamed(source.columns))
            here = options.categorical
            here = tuple(c for c in here if c in known) if isinstance(here, tuple) else here
            loader = Loader(source, replace(options, categorical=here))
            ready[name], plan = loader.single(name, targets, first)
            first = first or plan
            for kind, items in zip(found.values(), (loader.notes, loader.measured, plan.unscored)):
                kind.extend(items)
    shared = {option: getattr(options, option) for option in ("covariates", "groups", "categorical")}
    return {"sources": ready, "targets": targets, **shared, **{k: as_names(v) for k, v in found.items()}}


def _whole(frame: pd.DataFrame, function: Any, *_: Any) -> Any:
    return function(0, iter([frame]))


def _count_part(env: list[Name], _: int, chunks: Iterator[pd.DataFrame]) -> Counter[Label]:
    counts: Counter[Label] = Counter()
    for chunk in chunks:
        counts.update(count_labels(chunk, env))
    return counts
