"""The summary of a benchmark, from leaderboards, their files or plain numbers."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

import pandas as pd

from ikl.api.inputs import named_candidates
from ikl.core.errors import IKLError
from ikl.core.progress import working
from ikl.io.files import FilePath, reading, suffix
from ikl.io.text import parse_json, read_text
from ikl.scoring import benchmark
from ikl.scoring.benchmark import Results
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.results.summary import Summary


@working("Summarising")
def summarize(
    boards: Mapping[Any, Any] | Iterable[Any],
    metric: str | None = None,
    *,
    higher_is_better: bool | None = None,
) -> Summary:
    """Compare methods over many data sets: mean ranks, paired sign tests and failures.

    `boards` maps each data set's name to its leaderboard, the .json file that one was saved as, or a mapping
    from methods to numbers. Ranks follow each leaderboard's order, or else another column `metric`, such as "shd"
    or "explained". A metric of your own needs `higher_is_better`.
    A method that is absent from a data set, or has no value there, ranks last and counts as a failure.

    >>> import ikl
    >>> table = ikl.summarize({"a": {"pc": 0.1, "ges": 0.3}, "b": {"ges": 0.2}, "c": {"ges": 0.4}}).table
    >>> table.index.tolist(), table["failures"].tolist()
    (['ges', 'pc'], [0, 2])
    """
    if not isinstance(boards, Iterable) or isinstance(boards, Leaderboard | pd.DataFrame | str):
        raise IKLError("summarize takes a mapping such as {'data 1': board}, or a list of leaderboards.")
    if higher_is_better is not None and metric is None:
        raise IKLError("higher_is_better (--higher-is-better) needs the name of a metric (--metric).")
    results = {}
    for name, board in named_candidates(boards if isinstance(boards, Mapping) else list(boards)).items():
        try:
            results[name] = _results(board, metric or "ikl")
        except IKLError as error:
            raise IKLError(f"Data set {str(name)!r}: {error}") from None
    return benchmark.summarize(results, metric, higher_is_better)


def _results(board: Any, column: str) -> Results:
    if isinstance(board, Leaderboard):
        return Results(board.table, True)
    if isinstance(board, str | PathLike):
        return Results(_saved(board), True)
    try:
        numbers = {name: [None if pd.isna(value) else float(value)] for name, value in board.items()}
    except (AttributeError, TypeError, ValueError):
        raise IKLError(
            "It must be a leaderboard, its .json file, or a mapping from methods to numbers."
        ) from None
    if len(numbers) < len(board):
        raise IKLError("A method is listed twice. Give each one value.")
    methods = pd.Index(list(numbers), tupleize_cols=False)
    return Results(pd.DataFrame(list(numbers.values()), methods, [column], float), False)


def _saved(path: FilePath) -> pd.DataFrame:
    with reading(path, KeyError, TypeError):
        record = parse_json(read_text(path)) if suffix(path) == ".json" else None
        if not isinstance(record, dict) or record.get("format") != "ikl.leaderboard":
            raise IKLError(
                "This is no saved leaderboard. Write one with board.save('x.json') or --output x.json."
            )
        table = pd.DataFrame(record["candidates"]).set_index("name")
        # JSON has no infinity, so the file spells it.
        numbers = table.drop(columns="note").apply(pd.to_numeric, errors="coerce")
        return numbers.assign(note=table["note"])
