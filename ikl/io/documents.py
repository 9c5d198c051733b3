"""JSON and XML text, as graph, model and intervention files hold it."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ikl.core.errors import IKLError


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name before any error that lacks it, since one call may read many files."""
    try:
        yield
    except IKLError as error:
        if path.name in str(error):
            raise
        raise type(error)(f"{path.name}: {error}") from None


def parse_json(text: str) -> Any:
    """The value of a JSON text in which no key comes twice."""
    try:
        return json.loads(text, object_pairs_hook=_distinct)
    except RecursionError:
        raise IKLError("The JSON is nested too deeply.") from None
    except ValueError as error:
        raise IKLError(f"The text is not valid JSON: {error}.") from None


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(name for name, _ in pairs).most_common(1)[0][0]!r} comes twice")
    return mapping


def parse_xml(text: str) -> ElementTree.Element:
    """The root of an XML text, with tags in lower case and without their namespaces."""
    if "<!ENTITY" in text:
        raise IKLError("The XML defines entities, which can expand without limit. Write their text out.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise IKLError(f"The text is not valid XML: {error}.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root
