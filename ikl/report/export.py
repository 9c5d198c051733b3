"""Leaderboards and terms as CSV, Markdown, LaTeX and JSON files."""

import json
import re
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ikl.core import __version__
from ikl.core.errors import IKLError
from ikl.core.files import replacing
from ikl.core.progress import working
from ikl.core.result import jsonable, shown
from ikl.core.text import plain, rounded
from ikl.scoring.results.columns import LEGEND
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.results.score import Score

FORMAT_VERSION = 2
Exported = Leaderboard | Score

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi "
_GREEK += "rho sigma tau upsilon phi chi psi omega"
_LATEX |= {c: f"$\\{name}$" for c, name in zip("αβγδεζηθικλμνξπρστυφχψω", _GREEK.split())}
_LATEX |= {c: _LATEX[c.lower()][:2] + _LATEX[c.lower()][2:].capitalize() for c in "ΓΔΘΛΞΠΣΦΨΩ"}


def record(result: Exported) -> dict[str, Any]:
    """A result as JSON data, with the format's version, the package's and the settings."""
    kind, first = ("leaderboard", result.first) if isinstance(result, Leaderboard) else ("score", result)
    header = {"format": f"ikl.{kind}", "format_version": FORMAT_VERSION}
    about = {"ikl_version": __version__, "settings": vars(first.settings)}
    data = {"environments": result.environments} if isinstance(result, Leaderboard) else {}
    return header | result.to_dict() | jsonable({**about, **data})


def _numbers(result: Exported) -> pd.DataFrame:
    if isinstance(result, Leaderboard):
        return result.table
    return pd.concat([result.terms, result.residual], axis=1)


def _cells(result: Exported) -> list[list[str]]:
    """The table as text, rounded to the errors, header first."""
    if isinstance(result, Leaderboard):
        table = result.display_table()
    else:
        table = _numbers(result).map(lambda value: rounded(value, result.stderr))
    (text,) = shown([("", table)], None)
    return [text.head or [], *text.rows]


def csv_text(table: pd.DataFrame) -> str:
    """Any table as CSV. Its index is written if it is named."""

    def inert(value: object) -> object:
        """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
        if isinstance(value, int):
            return str(value)  # which may be too large for a float
        return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value) else value

    table = table.rename(index=inert, columns=inert).astype(object).map(inert)
    return str(table.to_csv(index=any(table.index.names), lineterminator="\n"))


def _csv(result: Exported) -> str:
    return csv_text(_numbers(result))


def _caption(result: Exported) -> str:
    """What a reader of a paper needs beside the table: the estimator, the bound, the empty graph and the marks."""
    score = result.first if isinstance(result, Leaderboard) else result
    what = "Interventional KL divergence" if isinstance(result, Leaderboard) else "Terms and residual"
    lines = [f"{what} in nats under {score.fitted}: {score.method}."]
    if isinstance(result, Leaderboard):
        shown = result.display_table()
        marks = set(shown.get("mark", ()))
        lines += [
            "After ± stands one standard error." * (not score.how.exact),
            f"The empty graph scores {rounded(score.empty, score.stderr)}.",
            result.caution,
            *(meaning for name, meaning in LEGEND.items() if name in shown or name in marks),
        ]
    return plain(" ".join(filter(None, lines)))


def _markdown(result: Exported) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|$~&!#])", r"\\\1", text)

    head, *rows = (list(map(escaped, row)) for row in _cells(result))
    lines = [f"| {' | '.join(row)} |" for row in [head, ["---", *["---:"] * (len(head) - 1)], *rows]]
    return "\n".join([*lines, "", escaped(_caption(result)), ""])


def _latex(result: Exported) -> str:
    cells, escapes = _cells(result), str.maketrans(_LATEX)
    head, *rows = (" & ".join(text.translate(escapes) for text in row) + r" \\" for row in cells)
    opening = [r"\begin{table}", r"\centering", rf"\caption{{{_caption(result).translate(escapes)}}}"]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
    body = [begin, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*opening, *body, r"\end{table}", ""])


def _json(result: Exported) -> str:
    return json.dumps(record(result), indent=2, allow_nan=False) + "\n"


def _html(result: Exported) -> str:
    from ikl.report.page import page

    if not isinstance(result, Leaderboard):
        raise IKLError(
            "The report is made from a leaderboard: ikl.compare(envs, {'name': graph}).save(path)."
        )
    return page(result)


_WRITERS: dict[str, Callable[[Exported], str]] = {
    ".csv": _csv,
    ".md": _markdown,
    ".tex": _latex,
    ".json": _json,
    ".html": _html,
    ".htm": _html,
}


def check_destination(path: Path, endings: tuple[str, ...] = tuple(_WRITERS)) -> None:
    """Refuse a path that could not be written, before any long run. The endings are by default those of `save`."""
    if path.suffix.lower() not in endings:
        known = " or ".join(filter(None, [", ".join(endings[:-1]), endings[-1]]))
        raise IKLError(f"Cannot tell the format of {path.name!r}. End it in {known}.")
    if not path.parent.is_dir():
        raise IKLError(f"Cannot write {str(path)!r}: the folder {str(path.parent)!r} does not exist.")


@working("Writing")
def save(result: Exported, path: str | PathLike[str]) -> None:
    """Write a result in the format of the path's ending, whole or not at all."""
    check_destination(path := Path(path).expanduser())
    text = _WRITERS[path.suffix.lower()](result)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
