"""Environments: samples or known models, each with the variables that were intervened on."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, filterfalse
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd

from ikl.core import categories, columns, streamed_copies, streams
from ikl.core.counts import CARRIED, hold_counts
from ikl.core.duplicates import originals
from ikl.core.errors import IKLError, check_count
from ikl.core.model import Model
from ikl.core.names import Name, Names, as_names, canonical, key, listing, unless_distinct
from ikl.core.progress import progress, working
from ikl.core.result import Result, Section, jsonable
from ikl.core.stack import Stack
from ikl.core.streams import Streamed
from ikl.core.targets import find_target, involved, refuse_none
from ikl.core.text import count

T = TypeVar("T")
Source: TypeAlias = pd.DataFrame | Streamed | Model


def generator(seed: int, *names: Name) -> np.random.Generator:
    """A random stream that depends on names and not on positions."""
    check_count(seed, "seed", 0)
    return np.random.default_rng([int(seed), *(zlib.crc32(key(name).encode()) for name in names)])


class Aside(NamedTuple):
    """Environments that a reader set aside because a target is not measured, and the note that says so."""

    tables: Callable[[], Mapping[Name, Source]]
    targets: Mapping[Name, tuple[Name, ...]]
    note: str


class Environments(Result):
    """Checked sources and targets. `ikl.Environments` adds the conversion of users' objects.

    `categorical` is None for the rule in `categories.coded`, True for all variables, False for only those
    that hold text, or the numeric columns that are categories. The rule passes over `measured` columns.
    `unscored` columns stay in the tables for later use as covariates or groups, and `prune` adds constant
    labels to them. `notes` say what a reader decided or left out. `counts` says whether the variables are
    counts, and None has that found out. `depth` names a column of sequencing depths, or says whether to take
    the cells' totals for them; `genes` are the columns that are known to be genes.
    `unread` columns were left out by a reader, and must not be taken for a variable in another case.
    """

    def __init__(
        self,
        sources: Mapping[Name, Source],
        targets: Mapping[Name, Iterable[Name]],
        *,
        covariates: Iterable[Name] = (),
        groups: Name | None = None,
        categorical: Iterable[Name] | bool | None = None,
        measured: Iterable[Name] = (),
        unscored: Iterable[Name] = (),
        unread: Iterable[Name] = (),
        prune: bool = False,
        notes: Iterable[str] = (),
        depth: Name | bool | None = None,
        counts: bool | None = None,
        genes: Iterable[Name] = (),
        aside: Aside | None = None,
    ) -> None:
        if not sources:
            raise IKLError("There are no environments: the data are empty.")
        self.notes = tuple(notes)
        self._sources = self._checked(sources if groups is None else _grouped(sources))
        # One table stands for a whole stack, which spares a slice per environment.
        parts = [self._sources.table] if isinstance(self._sources, Stack) else list(self._sources.values())
        observed = [_columns(part) for part in parts]
        every = list(dict.fromkeys(chain.from_iterable(observed)))
        known = Names(every)
        self.covariates = tuple(known.find(c, "Covariate") for c in as_names(covariates))
        self.groups = None if groups is None else known.find(groups, "Group column")
        self.depth = depth if depth is None or isinstance(depth, bool) else known.find(depth, "Depth column")
        needed = {*self.covariates, self.groups, None if isinstance(depth, bool) else self.depth} - {None}
        for name, part, here in zip(self._sources, parts, observed):
            if needed and (isinstance(part, Model) or not needed <= set(here)):
                raise IKLError(
                    f"Environment {str(name)!r} must be a table with the columns {listing(needed)}."
                )
        self.unscored, self.unread = tuple(unscored), tuple(unread)
        unused = needed | {*self.unscored, *CARRIED}
        self.variables = tuple(c for c in every if c not in unused)
        if not self.variables:
            raise IKLError(
                "No variable is left to score: every column is a covariate, a group or an identifier."
            )
        self._targets = _matched_targets(targets, self._sources, self.lookup)
        self.categorical = self._categories(
            parts, False if categorical is None else categorical, set(), known
        )
        self.counts = self._hold_counts(parts, set(genes), prune) if counts is None else counts
        if categorical is None:
            measured = {*measured, *(self.variables if self.counts else ())}  # rare genes are no categories
            self.categorical = self._categories(parts, None, measured, known)
        if prune and not set(self.variables) <= set(self.categorical):
            self._prune(parts)
        self.partial = not all(map(set(self.variables).issubset, observed))  # some variables go unobserved
        self.aside = aside
        self._cache: dict[Hashable, Any] = {}

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, once for these environments: later calls reuse their statistics."""
        if key not in self._cache:
            self._cache[key] = make()
        found: T = self._cache[key]
        return found

    def _checked(self, sources: Mapping[Name, Source]) -> Mapping[Name, Source]:
        if isinstance(sources, Stack) and min(sources.sizes.values()) > 1 and columns.whole(sources.table):
            return sources
        given = {name: source for name, source in sources.items() if isinstance(source, pd.DataFrame)}
        tables = {name: _detached(columns.checked(name, table)) for name, table in given.items()}
        self.notes += tuple(
            columns.unobserved_notes((e, t.columns, tables[e].columns) for e, t in given.items())
        )
        return _aligned({**sources, **tables})

    def _categories(
        self, parts: list[Source], choice: Iterable[Name] | bool | None, measured: set[Name], known: Names
    ) -> tuple[Name, ...]:
        tables = [part for part in parts if not isinstance(part, Model)]
        found = categories.labelled(tables)
        found.update(*(part.states for part in parts if isinstance(part, Model)))
        used = self.variables + self.covariates
        if choice is None and tables:
            measured.update(node for part in parts if isinstance(part, Model) for node in part.graph.nodes)
            if codes := categories.coded(tables, [c for c in used if c not in found and c not in measured]):
                found |= codes
                self.notes += (
                    f"Taken as categories, for holding at most {categories.MAX_CODES} different whole numbers: "
                    f"{listing(canonical(codes))}. categorical= overrides that.",
                )
        elif choice is True:
            found.update(self.variables)
        elif choice is not False:
            found.update(known.find(c, "Categorical column") for c in as_names(choice))
        return tuple(c for c in used if c in found)

    def _hold_counts(self, parts: list[Source], genes: set[Name], prune: bool) -> bool:
        tables = [part for part in parts if not isinstance(part, Model)]
        categorical = set(self.categorical)
        labels = [v for v in self.variables if v in categorical]
        numbers, asked = [v for v in self.variables if v not in categorical], self.depth not in (None, False)
        found = (
            len(tables) == len(parts)
            and bool(numbers)
            and all(set(numbers) <= set(_columns(table)) for table in tables)
            and (not labels or (prune and len(categories.constant(tables, labels)) == len(labels)))
            and hold_counts(tables, numbers, asked or genes >= set(numbers))
        )
        if asked and not found:
            raise IKLError(
                "depth= applies to counts, raw or log-normalised, that every environment observes. "
                "For other data, name that column in covariates=."
            )
        return found

    def _prune(self, parts: list[Source]) -> None:
        """Leave out labels with one value, such as the cell line, which would make measurements a mixed table."""
        tables = [part for part in parts if not isinstance(part, Model)]
        spared = {*self.covariates, *involved(chain.from_iterable(self._targets.values()))}
        spared.update(node for part in parts if isinstance(part, Model) for node in part.states)
        if idle := categories.constant(tables, [c for c in self.categorical if c not in spared]):
            self.unscored += tuple(idle)
            self.variables = tuple(v for v in self.variables if v not in idle)
            self.categorical = tuple(c for c in self.categorical if c not in idle)
            self.notes += (f"Not scored, for holding a single label throughout: {listing(canonical(idle))}.",)

    @property
    def lookup(self) -> Names:
        """Finds a variable by a user's name for it, or says why that column is none."""
        roles = dict.fromkeys(
            self.unscored, "left out as an identifier, a time or a constant. List it in columns="
        )
        roles |= dict.fromkeys(self.unread, "a column that was not read as a variable. List it in columns=")
        depth = () if isinstance(self.depth, bool) else as_names(self.depth)
        for option, names in (
            ("covariates", self.covariates),
            ("groups", as_names(self.groups)),
            ("depth", depth),
        ):
            roles |= dict.fromkeys(
                names, f"in {option}=, and so not scored. Name it in one of the two places only"
            )
        return columns.Variables(self.variables, roles)

    @property
    def sources(self) -> Mapping[Name, Source]:
        """Each environment's table or model, to read only: `envs[name]` gives a copy to edit."""
        return self._sources if isinstance(self._sources, Stack) else MappingProxyType(self._sources)

    @property
    def streamed(self) -> bool:
        """Whether some rows stay on disk or on a cluster."""
        return not isinstance(self._sources, Stack) and any(
            isinstance(source, Streamed) for source in self._sources.values()
        )

    @property
    def targets(self) -> Mapping[Name, tuple[Name, ...]]:
        """What each environment intervenes on: variables, and any `ikl.unknown()` or `ikl.activity(node)`."""
        return MappingProxyType(self._targets)

    @property
    def names(self) -> tuple[Name, ...]:
        """The environments' names."""
        return tuple(self._sources)

    def observed(self, name: Name) -> tuple[Name, ...]:
        """The variables that one environment observes."""
        here = set(_columns(self._source(name)))
        return tuple(v for v in self.variables if v in here)

    def _source(self, name: Name) -> Source:
        if name not in self._sources:
            name = Names(self._sources, "the environments").find(name, "Environment")
        return self._sources[name]

    def __getitem__(self, name: Name) -> Source:
        source = self._source(name)
        return _detached(_shown(source)) if isinstance(source, pd.DataFrame) else source

    def __iter__(self) -> Iterator[Name]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def derived(
        self,
        sources: Mapping[Name, Source],
        *,
        targets: Mapping[Name, Iterable[Name]] | None = None,
        covariates: Iterable[Name] | None = None,
        groups: Name | None = None,
        categorical: Iterable[Name] | bool | None = None,
        unscored: Iterable[Name] | None = None,
        unread: Iterable[Name] | None = None,
        notes: Iterable[str] | None = None,
        depth: Name | bool | None = None,
        counts: bool | None = None,
    ) -> Self:
        """Environments with other sources, and the settings of these unless they are given."""
        given = {name: value for name, value in locals().items() if name != "self"}
        settings = {name: getattr(self, name) if value is None else value for name, value in given.items()}
        if targets is None:
            settings["targets"] = {name: self._targets[name] for name in sources if name in self._targets}
        new = type(self).__new__(type(self))
        Environments.__init__(new, **settings)
        return new

    @working("Sampling")
    def sample(self, n: int | Mapping[Name, int], seed: int = 0) -> Self:
        """`n` rows per environment, drawn from a model or, without replacement, from a table."""
        drawn: dict[Name, pd.DataFrame] = {}
        tables: dict[Name, streams.Table] = {}
        positions: list[np.ndarray] = []
        for name, source in progress(self._sources.items(), "Sampling"):
            size = n.get(name) if isinstance(n, Mapping) else n
            if not isinstance(size, Integral) or size < 2:
                raise IKLError(
                    f"Environment {str(name)!r} needs a whole number of rows from 2 up, not {size}."
                )
            rng = generator(seed, name)
            if isinstance(source, Model):
                drawn[name] = source.sample(int(size), seed=int(rng.integers(2**63)))
            elif size > len(source):
                raise IKLError(f"Environment {str(name)!r} has {len(source)} rows, fewer than {size}.")
            else:
                tables[name] = source
                positions.append(np.sort(rng.choice(len(source), int(size), replace=False)))
        drawn.update(zip(tables, streams.take(list(tables.values()), positions)))
        return self.derived({name: drawn[name] for name in self._sources})

    def with_unmeasured(self) -> Self:
        """These environments and those that were set aside, whose unmeasured targets become `ikl.unknown()`."""
        if (aside := self.aside) is None:
            return self
        note = f"Kept, with unknown targets, since a target is not measured: {listing(canonical(aside.targets))}."
        notes = [note if old == aside.note else old for old in self.notes]
        targets = {**self._targets, **aside.targets}
        return self.cached(
            "unmeasured",
            lambda: self.derived({**self._sources, **aside.tables()}, targets=targets, notes=notes),
        )

    def without_copies(self) -> Self:
        """These environments with each copied row once, and a note. With groups, those say how rows are related."""
        return self if self.groups is not None else self.cached("without copies", self._without_copies)

    def _without_copies(self) -> Self:
        labels, sizes = set(self.categorical), {}
        streamed = (
            {name: t for name, t in self._sources.items() if isinstance(t, Streamed)} if self.streamed else {}
        )
        kept: dict[Name, Source] = {**streamed_copies.without_copies(streamed, {*self.unscored}, labels)}
        for name, table in self._sources.items():
            if isinstance(table, pd.DataFrame):
                used = [*(self.observed(name) if self.partial else self.variables), *self.covariates]
                kept[name] = originals(table, used, [column for column in used if column not in labels])
            if not isinstance(table, Model) and not isinstance(rows := kept.get(name, table), Model):
                sizes[name] = len(table) - len(rows)
        lost = {name: size for name, size in sizes.items() if size}
        note = f"Left out {count(sum(lost.values()), 'row')} of {listing(lost, 4)} for being copies of other rows."
        return self.derived({**self._sources, **kept}, notes=(*self.notes, note)) if lost else self

    @working("Selecting")
    def select(self, names: Iterable[Name]) -> Self:
        """The environments with these names."""
        known = Names(self._sources, "the environments")
        chosen = (known.find(name, "Environment") for name in as_names(names))
        return self.derived({name: self._sources[name] for name in chosen})

    @working("Splitting")
    def split(
        self, fraction: float = 0.5, seed: int = 0, *, hold_out: Iterable[Name] | None = None
    ) -> tuple[Self, Self]:
        """Two disjoint parts, the first with `fraction` of each environment's rows. Groups stay whole.

        With `hold_out`, the second part has those environments whole and the first has the other experiments.
        Only the observational rows are divided.
        """
        if (single := self.without_copies()) is not self:  # or a row would be in both parts
            return single.split(fraction, seed, hold_out=hold_out)
        if hold_out is None:
            return self._divided(fraction, seed)
        if not (hold_out := as_names(hold_out)):
            raise IKLError("hold_out names no environment. Name some, or leave it out to divide all rows.")
        held = self.select(hold_out).sources
        first = {name: source for name, source in self._sources.items() if name not in held}
        if not first:
            raise IKLError("hold_out names every environment, so none is left to train on.")
        second = {name: source for name, source in first.items() if not self._targets[name]}
        if tables := [name for name, source in second.items() if not isinstance(source, Model)]:
            for part, half in zip((first, second), self.select(tables)._divided(fraction, seed)):
                part.update(half.sources)
        return self.derived(first), self.derived({**second, **held})

    def _divided(self, fraction: float, seed: int) -> tuple[Self, Self]:
        if not isinstance(fraction, Real) or not 0 < float(fraction) < 1:
            raise IKLError(f"The fraction must be a number between 0 and 1, not {fraction!r}.")
        first, second = {}, {}
        for name, table in self._tables("split").items():
            if self.groups is None:
                units, rank = np.arange(len(table)), generator(seed, name).random(len(table))
            else:
                units, labels = pd.factorize(table[self.groups])
                rank = np.array([generator(seed, label).random() for label in labels])
            size = round(fraction * len(rank))
            if not 0 < size < len(rank):
                raise IKLError(
                    f"Environment {str(name)!r} has too few rows or groups to split at {fraction}."
                )
            chosen = np.isin(units, np.argsort(rank)[:size])
            first[name], second[name] = table[chosen], table[~chosen]
        return self.derived(first), self.derived(second)

    @working("Joining tables")
    def to_frame(self, env: Name = "environment") -> pd.DataFrame:
        """All rows in one table, with the environment's name in the column `env`."""
        tables = self._tables("list")
        frame = _shown(pd.concat(tables.values(), ignore_index=True))
        if env in frame.columns:
            raise IKLError(f"The data have a column {str(env)!r}. Give the labels another name with env=.")
        frame.insert(0, env, _index(tables).repeat([len(table) for table in tables.values()]))
        return frame

    def _tables(self, verb: str) -> dict[Name, pd.DataFrame]:
        for name, source in self._sources.items():
            if isinstance(source, Model):
                raise IKLError(
                    f"Environment {str(name)!r} is a model with no rows to {verb}. Call sample(n)."
                )
        return streams.loaded(self._sources, f"To {verb} the rows, ikl")

    def _listed(self) -> dict[Name, dict[str, Any]]:
        return {
            name: {"rows": "exact" if isinstance(s, Model) else len(s), "targets": self._targets[name]}
            for name, s in self._sources.items()
        }

    def summary(self) -> str:
        untouched = sum(not targets for targets in self._targets.values())
        labels = len(set(self.categorical) & set(self.variables))
        return (
            f"{count(len(self), 'environment')} ({untouched or 'none'} observational) over "
            f"{count(len(self.variables), 'variable')} ({labels or 'none'} categorical)."
        )

    def sections(self) -> list[Section]:
        table = pd.DataFrame(self._listed().values(), _index(self).rename("environment"))
        return [("", table), ("Notes", self.notes)]

    def to_dict(self) -> dict[str, Any]:
        fields = ("variables", "categorical", "covariates", "groups", "counts", "depth", "notes")
        return jsonable({"environments": self._listed()} | {name: getattr(self, name) for name in fields})


def _detached(table: pd.DataFrame) -> pd.DataFrame:
    """A copy, since statistics are cached and a user's edits must not reach them. pandas 3 copies on write."""
    return table.copy(deep=int(pd.__version__.split(".")[0]) < 3)


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    """A table without the columns that a reader added."""
    return table.drop(columns=list(CARRIED)) if CARRIED[0] in table.columns else table


def _columns(source: Source) -> Sequence[Name]:
    return source.graph.nodes if isinstance(source, Model) else source.columns.tolist()


def _index(names: Iterable[Name]) -> pd.Index:
    return pd.Index(list(names), tupleize_cols=False)


def _grouped(sources: Mapping[Name, Source]) -> Mapping[Name, Source]:
    """Standard errors by group are made of every row, so those rows cannot stay on disk."""
    return sources if isinstance(sources, Stack) else streams.loaded(sources, "groups=")


def _aligned(sources: Mapping[Name, Source]) -> dict[Name, Source]:
    """The sources, with each variable spelled as in the first source that has it."""
    aligned: dict[Name, Source] = {}
    spelled: dict[Name, None] = {}
    for name, source in sources.items():
        here = _columns(source)
        if new := list(filterfalse(spelled.__contains__, here)):
            others = Names(spelled.keys() - set(here))
            if names := others.match([column for column in new if column in others], "Column"):
                names = unless_distinct(names, map(_columns, sources.values()))
                source = source.renamed(names) if isinstance(source, Model) else source.rename(columns=names)
            spelled.update(dict.fromkeys(_columns(source)))
        aligned[name] = source
    return aligned


def _matched_targets(
    targets: Mapping[Name, Iterable[Name]], sources: Mapping[Name, Source], variables: Names
) -> dict[Name, tuple[Name, ...]]:
    if not isinstance(targets, Mapping):
        raise IKLError("targets must map each environment to its targets, such as {'ctrl': [], 'ko': ['A']}.")
    entry = Names(sources).match(targets, "The targets' environment")
    for pair in targets.items():
        refuse_none(*pair)
    given = {entry[name]: as_names(nodes) for name, nodes in targets.items()}
    if missing := [name for name in sources if name not in given]:
        raise IKLError(
            f"Environment {listing(missing)} has no entry in the targets. "
            "List its targets, or give it an empty entry if it is observational."
        )
    return {name: as_names([find_target(t, variables) for t in given[name]]) for name in sources}
