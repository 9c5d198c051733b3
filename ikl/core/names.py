"""Matching users' names across data, graphs and targets."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from ikl.core.errors import IKLError

Item = TypeVar("Item")
Key = TypeVar("Key")
Name = Hashable


def key(name: Name) -> str:
    """What is left of a name without its case, width, surrounding spaces and type."""
    if isinstance(name, float) and name.is_integer():
        name = int(name)
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def canonical(names: Iterable[Name]) -> tuple[Name, ...]:
    """One order for any set of names, so that no result depends on the order given."""
    return tuple(sorted(names, key=lambda name: (key(name), str(name))))


def listing(names: Iterable[Name], limit: int = 8) -> str:
    """Quote the first few names for a message."""
    rest = iter(names)
    shown = ", ".join(repr(str(name)) for name in islice(rest, limit))
    more = sum(1 for _ in rest)
    return f"{shown} and {more} more" if more else shown


def as_names(names: Any) -> tuple[Name, ...]:
    """A collection of names without repeats; a lone name is a collection of one."""
    if names is None:
        return ()
    if isinstance(names, str) or not isinstance(names, Iterable):
        return (names,)
    return tuple(dict.fromkeys(names))


class Names:
    """Known names, looked up exactly or else by `key` where that leaves one match."""

    def __init__(self, known: Iterable[Name], where: str = "the data") -> None:
        self._exact = {name: name for name in known}
        self._where = where
        self._loose: dict[str, list[Name]] | None = None

    def _matches(self, name: Name) -> list[Name]:
        if name in self._exact:
            return [self._exact[name]]
        if self._loose is None:
            self._loose = {}
            for known in self._exact:
                self._loose.setdefault(key(known), []).append(known)
        close = self._loose.get(key(name), [])
        return [known for known in close if str(known).strip() == str(name).strip()] or close

    def __contains__(self, name: Name) -> bool:
        return bool(self._matches(name))

    def find(self, name: Name, what: str = "Node") -> Name:
        """The known spelling of `name`, or an error that lists the nearest names."""
        matches = self._matches(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise IKLError(
                f"{what} {str(name)!r} could be any of {listing(matches)} in {self._where}. Spell it exactly."
            )
        spelled = {key(known): known for known in self._exact}
        near = difflib.get_close_matches(key(name), spelled, n=3, cutoff=0.4)
        hint = f"Nearest: {listing(spelled[n] for n in near)}" if near else f"Known: {listing(self._exact)}"
        raise IKLError(f"{what} {str(name)!r} is not in {self._where}. {hint}.")

    def match(self, names: Iterable[Name], what: str = "Node") -> dict[Name, Name]:
        """Map each name to its known spelling, refusing to make two names one."""
        taken: dict[Name, Name] = {}
        for name in names:
            known = self.find(name, what)
            if taken.setdefault(known, name) != name:
                raise IKLError(
                    f"{listing([taken[known], name])} both match {str(known)!r} in {self._where}. Rename one."
                )
        return {name: known for known, name in taken.items()}


def twins(names: Iterable[Name], others: Iterable[Name]) -> tuple[Name, ...]:
    """The names that are not among the others, but would match one of them, as M2 does m2."""
    exact = set(others)
    if not (rest := [name for name in names if name not in exact]):
        return ()
    keys = set(map(key, exact))
    return tuple(name for name in rest if key(name) in keys)


def unless_distinct(matches: dict[Name, Name], tables: Iterable[Iterable[Name]]) -> dict[Name, Name]:
    """The matches, less those of two names that some table has side by side."""
    for columns in map(set, tables):
        matches = {old: new for old, new in matches.items() if not {old, new} <= columns}
    return matches


def by_number(nodes: Sequence[Name], names: Sequence[Name]) -> dict[Name, Name]:
    """The names for nodes that are column numbers, such as 0, 3 or X2. Empty for any other nodes."""
    found = [match for node in nodes if (match := re.fullmatch(r"([xv]?)([0-9]{1,9})", key(node)))]
    if len(found) < len(nodes) or len({match[1] for match in found}) != 1:
        return {}
    numbers = [int(match[2]) for match in found]
    starts = [start for start in (0, 1) if start <= min(numbers) and max(numbers) < len(names) + start]
    if len(starts) != 1:
        cause = "could count from 0 or from 1 among" if starts else "do not fit"
        raise IKLError(
            f"The graph's nodes, numbered {min(numbers)} to {max(numbers)}, {cause} the {len(names)} names "
            f"{listing(names, 3)}. Map each number to its name with rename."
        )
    return {node: names[number - starts[0]] for node, number in zip(nodes, numbers)}


def grouped(items: Iterable[Item], by: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items that share each key, in their order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups
