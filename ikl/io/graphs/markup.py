"""GML, GraphML and JSON."""

from typing import Any

from ikl.core.errors import IKLError
from ikl.io.graphs.draft import Draft, Options


def from_json(data: Any, options: Options) -> Draft:
    raise IKLError("A mapping does not say which way its edges point. Pass a list of (cause, effect) pairs.")
