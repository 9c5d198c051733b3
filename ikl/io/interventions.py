"""Files that say what each environment does to a known model."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ikl.core.errors import IKLError
from ikl.core.model import Intervention, do, shift
from ikl.core.names import Name, key, listing
from ikl.io import sheets
from ikl.io.documents import blaming, parse_json

_TITLES = {
    "environment": ("environment", "env", "condition", "experiment"),
    "target": ("target", "node", "variable"),
    "kind": ("kind", "type", "intervention"),
    "value": ("value", "state", "amount"),
}


def read_interventions(source: sheets.FilePath | Mapping[Name, Any]) -> dict[Name, list[Intervention]]:
    """Each environment's interventions, from a table, a JSON file or a mapping.

    A table has the columns `environment,target,kind,value`, with the kind `do` or `shift` and an empty target
    for an observational environment. JSON maps each environment to a list of objects with the other three.

    >>> read_interventions({"obs": [], "up": [{"target": "X", "kind": "shift", "value": 2}]})
    {'obs': [], 'up': [Intervention(kind='shift', node='X', value=2.0)]}
    """
    if not isinstance(source, str | PathLike):
        return _from_mapping(source)
    with blaming(path := Path(source)):
        if sheets.suffix(path) == ".json":
            return _from_mapping(parse_json(sheets.read_text(path)))
        return _from_mapping(_entries(sheets.read_cells(path)))


def _entries(cells: list[list[str]]) -> dict[Name, list[dict[str, str]]]:
    rows = [row for row in cells if not row[0].startswith("#")]
    for start, header in enumerate(rows):  # noqa: B007
        at = {
            field: i
            for field, titles in _TITLES.items()
            for i, cell in enumerate(header)
            if key(cell) in titles
        }
        if len(at) == len(_TITLES):
            break
    else:
        raise IKLError(
            "An interventions file needs the columns environment,target,kind,value. Add that header."
        )
    body = [row for row in rows[start + 1 :] if row != header]
    if long := [row for row in body if len(row) > len(header)]:
        if not all(row[0].isdigit() for row in body):
            raise IKLError(f"The row {listing(long[0])} has more cells than the header. Quote its value.")
        body = [row[1:] for row in body]  # R's write.table has no header for its row numbers
    entries: dict[Name, list[dict[str, str]]] = {}
    spelled: dict[str, str] = {}
    for row in body:
        entry = {field: row[i] if i < len(row) else "" for field, i in at.items()}
        if not (name := entry.pop("environment")):
            raise IKLError(f"The row {listing(row)} names no environment. Fill it in.")
        if spelled.setdefault(key(name), name) != name:
            raise IKLError(
                f"The environments {listing([spelled[key(name)], name])} differ only in case. Rename one."
            )
        acts = key(entry["kind"]) in ("do", "shift") or bool(sheets.number(entry["value"]))
        observational = key(entry["target"]) in ("", "na", "none", "-") and not acts
        entries.setdefault(name, []).extend([] if observational else [entry])
    return entries


def _from_mapping(given: Any) -> dict[Name, list[Intervention]]:
    if not isinstance(given, Mapping) or not given:
        raise IKLError("The interventions must map one or more environments each to a list of interventions.")
    found = {}
    for name, entries in given.items():
        listed = [] if entries is None else entries if isinstance(entries, list | tuple) else [entries]
        found[name] = changes = [_intervention(name, entry) for entry in listed]
        if len({str(change.node) for change in changes}) < len(changes):
            raise IKLError(
                f"Environment {str(name)!r} lists a target twice. Give each target one intervention."
            )
    return found


def _intervention(name: Name, entry: Any) -> Intervention:
    if isinstance(entry, Intervention):
        return entry
    fields = {key(field): value for field, value in entry.items()} if isinstance(entry, Mapping) else {}
    target, kind, value = (fields.get(field) for field in ("target", "kind", "value"))
    if any(not isinstance(part, str | int | float) or part == "" for part in (target, kind, value)):
        raise IKLError(
            f"Each intervention in environment {str(name)!r} needs a target, a kind and a value, "
            f"but one is {str(entry)[:80]}."
        )
    number = sheets.number(value) if isinstance(value, str) else value
    if key(kind) == "shift":
        return shift(target, value if number is None else number)  # type: ignore[arg-type]
    if key(kind) == "do":
        # Text stays text, as it may name a state. A number is spelled so that a Gaussian model can read it.
        is_decimal = isinstance(value, str) and number is not None
        return do(target, str(value).replace(",", ".").replace("−", "-") if is_decimal else value)
    raise IKLError(f"The kind {str(kind)!r} in environment {str(name)!r} must be 'do' or 'shift'.")
