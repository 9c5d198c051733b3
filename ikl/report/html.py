"""Any result as HTML: its opening sentence, then its sections."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader

from ikl.core.result import SHOWN, Result, Section, shown
from ikl.core.text import plain


@cache
def templates() -> Environment:
    """Our templates, in which every value is escaped."""
    loader = PackageLoader("ikl.report")
    return Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)


def blocks(sections: Sequence[Section], rows: int | None = SHOWN) -> list[dict[str, Any]]:
    """The sections that are not empty, as text for the templates."""
    found = []
    for title, body in sections:
        if len(body):
            text, more = shown(body, rows)
            table = isinstance(text, pd.DataFrame)
            cells = text.to_numpy().tolist() if isinstance(text, pd.DataFrame) else text
            found.append(
                {"title": plain(title), "head": list(text) if table else None, "rows": cells, "more": more}
            )
    return found


def to_html(result: Result) -> str:
    """A result for a notebook."""
    template = templates().get_template("result.html")
    return template.render(summary=plain(result.summary()), sections=blocks(result.sections()))
