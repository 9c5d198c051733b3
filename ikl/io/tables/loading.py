"""Reading a source under the user's options."""

import operator
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from ikl.core.columns import checked, is_number
from ikl.core.counts import CARRIED
from ikl.core.environments import Aside
from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, as_names, listing, twins
from ikl.core.stack import Stack
from ikl.core.streams import CHUNK_ROWS, Table
from ikl.core.text import count
from ikl.io.tables.labels import UNMEASURED, Label, Labeller, count_labels
from ikl.io.tables.preprocessing import Preprocessing, renamed
from ikl.io.tables.schema import Schema
from ikl.io.tables.settings import TABLE_NAME, TableSettings
from ikl.io.tables.source import STREAM_VALUES, Frame, TableSource
from ikl.io.tables.totals import with_totals
from ikl.io.tables.values import factorized
from ikl.io.text import repeated


class Loader:
    """A source's columns by their roles. Names are those after `rename`, unless they are called original."""

    def __init__(
        self, source: TableSource, options: TableSettings, targets: Any = None, labelled: bool = True
    ) -> None:
        self.source, self.options, self.notes = source, options, list(source.notes)
        names = options.renamed(source.columns)
        self.known = known = Names(names)
        self.original = dict(zip(names, source.columns))
        self.env = [known.find(name, "The environment column") for name in options.env]
        self.env = self.env or ([self._usual_label_column()] if labelled else [])
        self.groups = [known.find(c, "Group column") for c in options.group]
        self.aside = [known.find(c, "Covariate") for c in options.covariates] + self.groups
        self.aside += [known.find(c, "Depth column") for c in options.depths]
        self.aside += [c for c in CARRIED if c in names]
        if both := [name for name in self.aside if name in self.env]:
            raise IKLError(f"Column {listing(both)} labels the environments, so it is no covariate or group.")
        self.picked = [known.find(c, "Column") for c in options.columns or ()]
        used = set(names if options.columns is None else self.picked + self.env + self.aside)
        if twice := repeated(name for name in names if name in used):
            raise IKLError(f"The data have more than one column named {listing(twice)}. Rename one.")
        self.read = [old for name, old in self.original.items() if name in used]
        self.kept = {
            old: name for name, old in self.original.items() if name in used and name not in self.env
        }
        if not self.kept:
            raise IKLError("The data have no column to score beside the environments' labels.")
        self.measured = {self.kept[old] for old in source.measured if old in self.kept}
        self.genes = tuple(self.measured)
        self.targets = targets
        if isinstance(targets, Mapping):  # a target may go by its old name
            new = dict(zip(source.columns, names))
            self.targets = {e: [t if t in known else new.get(t, t) for t in ts] for e, ts in targets.items()}

    def _usual_label_column(self) -> Name:
        if TABLE_NAME in self.original:
            return TABLE_NAME
        found = [name for name in self.original if self.options.labels(name)]
        if len(found) != 1:
            raise IKLError(
                "Say which column holds each row's environment with env= (--env). "
                f"The columns are {listing(found or reversed(self.original), 12)}."
            )
        self.notes.append(f"The environments are the labels in column {listing(found)}.")
        return found[0]

    def infer_types(self, like: Schema | None = None) -> None:
        """Read all rows or the first ones, and decide on the columns. Only `like`'s identifiers can be any."""
        source, options, names = self.source, self.options, set(self.kept.values())
        large = source.lazy or (source.rows * len(self.read) > STREAM_VALUES and options.groups is None)
        self.streamed = large if options.stream is None else options.stream
        self.head = source.head(self.read) if self.streamed else next(source.chunks(self.read, None))
        listed = options.categorical if isinstance(options.categorical, tuple) else ()
        labels = {self.known.find(c, "Categorical column") for c in listed} | set(self.groups)
        targets = self.targets.values() if isinstance(self.targets, Mapping) else ()
        chosen = {self.known.find(t, "Target") for some in targets for t in some if t in self.known}
        chosen |= {*self.picked, *self.aside, *labels, *self.measured}
        if like is not None:
            idle = Names(like.idle)
            chosen.update(name for name in names if name not in idle)
        self.schema = Schema(source.comma)
        everything = names - set(self.aside) if options.categorical is True else set()
        self.schema.infer_types(renamed(self.head, self.kept), chosen, labels | everything)
        self.kept = {old: name for old, name in self.kept.items() if name not in self.schema.identifiers}
        if not self.kept:
            raise IKLError(f"No variable is left to score. {self.schema.notes(self.head)[0]}")

    def count(self) -> Counter[Label]:
        """How many rows have each label."""
        env = [self.original[name] for name in self.env]
        if self.streamed:
            return self.source.fold(
                env, lambda _, chunks: count_labels(env, chunks), operator.add, CHUNK_ROWS
            )
        self.head = self.head.copy(deep=False)
        for column in env:  # so that the text is hashed only once
            codes, seen = factorized(column, self.head[column])
            categories = pd.Index(seen, dtype=object, tupleize_cols=False)
            self.head[column] = pd.Categorical.from_codes(codes, categories)
        return count_labels(env, [self.head])

    def tables(self, environment: Mapping[Label, Name]) -> Mapping[Name, Table]:
        """The rows of each environment that a label maps to."""
        env, transform = [self.original[name] for name in self.env], self.options.transform
        logged = self._logged() if transform else []
        preprocessing = Preprocessing(self.kept, env, environment, self.schema, transform, logged)
        read = partial(self.source.fold, self.read) if self.streamed else None
        tables, notes = preprocessing.follow(self.head, read, drop=self.options.missing == "drop")
        self.notes += notes
        return tables

    def _logged(self) -> list[Name]:
        others = {*self.schema.states, *self.schema.unscored, *self.aside}
        dtypes = zip(self.kept.values(), self.head.dtypes[list(self.kept)])
        logged = [
            c for c, dtype in dtypes if c not in others and str(dtype) not in ("bool", "boolean", "category")
        ]
        if not logged:
            raise IKLError(f"Every variable is categorical, so none has a {self.options.transform}.")
        self.measured.update(logged)
        self.notes.append(f"Took the {self.options.transform} of {count(len(logged), 'variable')}.")
        return logged


def _arguments(options: TableSettings, loaders: list[Loader]) -> dict[str, Any]:
    """The keywords for `Environments`, from the user's options and what the loaders found."""
    return {name: getattr(options, name) for name in ("covariates", "groups", "categorical", "depth")} | {
        "genes": as_names(name for loader in loaders for name in loader.genes),
        "prune": options.columns is None,
        "measured": as_names(name for loader in loaders for name in loader.measured),
        "unscored": as_names(name for loader in loaders for name in loader.schema.idle),
        "unread": as_names(
            name for loader in loaders for name in twins(loader.original, loader.kept.values())
        ),
        "notes": as_names(note for loader in loaders for note in loader.notes),
    }


def labelled(source: TableSource, options: TableSettings, targets: Any) -> dict[str, Any]:
    """The arguments for `Environments`, from one source whose rows have labels."""
    targets = source.targets if targets is None else targets
    (source,), options = with_totals([source], options)
    loader = Loader(source, options, targets)
    loader.infer_types()
    columns = [name for name in loader.original if name not in loader.env + loader.schema.identifiers]
    labeller = Labeller(loader.env, columns, options)
    labeller.assign(loader.count(), loader.targets, set(loader.kept.values()), source.blanks)
    loader.notes += labeller.notes
    tables = loader.tables(labeller.environment)
    sources = tables if isinstance(tables, Stack) else {name: tables[name] for name in labeller.targets}
    arguments = {"sources": sources, "targets": labeller.targets} | _arguments(options, [loader])
    if labeller.aside:
        rest = partial(loader.tables, labeller.environment_aside)
        with suppress(IKLError):  # a fault in those rows matters only if they are used
            rest = rest if loader.streamed else partial(dict, rest())
        note = next(note for note in labeller.notes if UNMEASURED.split("{}")[1] in note)
        arguments["aside"] = Aside(rest, {name: hit for name, (_, hit) in labeller.aside.items()}, note)
    return arguments


def separate(
    sources: Mapping[Name, Any], options: TableSettings, targets: Mapping[Name, Any]
) -> dict[str, Any]:
    """The arguments for `Environments`, from a source or a model per environment."""
    given, options = with_totals(list(sources.values()), options)
    ready, clean = dict(zip(sources, given)), None
    loaders: list[Loader] = []
    hit = {
        None: as_names(chain.from_iterable(targets.values()))
    }  # each once, since every loader reads them all
    for name, source in zip(sources, given):
        if not isinstance(source, TableSource):
            continue
        plain = isinstance(source, Frame) and all(map(is_number, source.frame.dtypes.unique()))
        if plain and isinstance(source, Frame) and source.columns == clean:  # an earlier one needed nothing
            ready[name] = source.frame
            continue
        here = options.categorical
        if isinstance(here, tuple):  # a categorical column need not be in every table
            here = tuple(filter(Names(options.renamed(source.columns)).__contains__, here))
        if isinstance(source, Frame) and source.frame.empty:
            checked(name, source.frame)
        loader = Loader(source, replace(options, categorical=here), hit, labelled=False)
        loader.infer_types(loaders[0].schema if loaders else None)
        ready[name] = loader.tables({(): name}).get(name, loader.head.iloc[:0])
        loaders.append(loader)
        del loader.head  # or every raw table would stay in memory
        if plain and options.plain and not loader.notes and list(loader.kept.values()) == source.columns:
            clean = source.columns
    return {"sources": ready, "targets": targets} | _arguments(options, loaders)
