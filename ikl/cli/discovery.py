"""`ikl effects`, `ikl refine`, `ikl sweep` and `ikl summarize`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import ikl
from ikl.cli import common
from ikl.cli.common import option
from ikl.core.errors import IKLError
from ikl.core.files import replacing

File = Path | None
Plot = Annotated[File, option("Output", "Draw the result as .png, .pdf or .svg.", "FILE")]


@dataclass
class Output:
    """Where a result goes."""

    as_json: common.Json = False
    output: Annotated[File, option("Output", "Write the table as .csv, or all as .json.", "FILE")] = None

    def __post_init__(self) -> None:
        _check(self.output, ".csv", ".json")

    def deliver(self, result: "ikl.Effects | ikl.Refinement | ikl.Sweep | ikl.Summary") -> None:
        from ikl.core.result import as_text
        from ikl.report.export import csv_text

        if self.output is not None:
            whole = self.output.suffix.lower() == ".json"
            _write(self.output, json.dumps(result.to_dict(), indent=2) if whole else csv_text(result.table))
        common.show(result.to_dict() if self.as_json else as_text(result.summary(), result.sections(), None))


def effects(
    data: common.Data,
    graph: Annotated[Path, typer.Argument(metavar="GRAPH", help="Any directed graph.")],
    source: common.DataOptions,
    reading: common.GraphOptions,
    out: Output,
) -> None:
    """Give the mean Wasserstein distance of a graph's edges, and its false omission rate."""
    options = {name: getattr(reading, name) for name in ("rows", "names", "threshold", "weight", "encoding")}
    out.deliver(ikl.effects(source.read(data), graph, **options))


def sweep(
    data: common.Data,
    rankings: Annotated[list[Path], typer.Argument(metavar="RANKING", help="Ranked or weighted edges.")],
    *,
    source: common.DataOptions,
    reading: common.GraphOptions,
    method: common.MethodOptions,
    truth: Annotated[
        File, option("Graphs", "A known graph: adds AUPRC, AUROC and distances.", "FILE")
    ] = None,
    points: Annotated[
        common.Several, option("Method", "How many graphs, or their numbers of edges.", "N")
    ] = None,
    max_edges: Annotated[int | None, option("Method", "Where the curve ends.", "N")] = None,
    out: Output,
    plot: Plot = None,
    save_graph: Annotated[File, option("Output", "Write the edges at the cut as .csv.", "FILE")] = None,
) -> None:
    """Score the top edges of each ranking against their number, and choose a cut."""
    _check(plot, ".png", ".pdf", ".svg")
    _check(save_graph, ".csv")
    options = vars(reading) | vars(method)
    if options.pop("threshold") is not None:
        raise IKLError("A sweep tries every threshold. Leave --threshold out, or end it with --max-edges.")
    result = ikl.sweep(
        source.read(data), rankings, truth=truth, points=_points(points), max_edges=max_edges, **options
    )
    _draw(result, plot)
    _write_graph(result.graph, save_graph)
    out.deliver(result)


def refine(
    data: common.Data,
    graph: Annotated[File, typer.Argument(metavar="GRAPH", help="Where to start; else from nothing.")] = None,
    *,
    required: Annotated[File, option("Graphs", "Edges that the result must have.", "FILE")] = None,
    forbidden: Annotated[File, option("Graphs", "Edges that it must not have.", "FILE")] = None,
    max_edits: Annotated[int | None, option("Method", "The most edges to change.", "N")] = None,
    held_out: Annotated[float, option("Method", "The rows kept from the search: 0.25.", "SHARE")] = 0.25,
    source: common.DataOptions,
    reading: common.GraphOptions,
    method: common.EstimatorOptions,
    out: Output,
    plot: Plot = None,
    save_graph: Annotated[File, option("Output", "Write the refined graph's edges as .csv.", "FILE")] = None,
) -> None:
    """Search for the graph that the data support, and list the edits that lead to it."""
    _check(plot, ".png", ".pdf", ".svg")
    _check(save_graph, ".csv")
    options = vars(reading) | vars(method)
    options |= {"required": required, "forbidden": forbidden, "max_edits": max_edits, "held_out": held_out}
    result = ikl.refine(source.read(data), graph, **options)
    _write_graph(result.graph, save_graph)
    out.deliver(result)
    _draw(result, plot)  # last, since a graph can be too large to draw


def _points(given: common.Several) -> int | list[int] | None:
    try:
        numbers = list(map(int, common.split(given) or ()))
    except ValueError:
        raise IKLError("--points takes a whole number, or several such as 100,500,1000.") from None
    return numbers[0] if len(numbers) == 1 else numbers or None


def summarize(
    boards: Annotated[list[Path], typer.Argument(metavar="BOARD", help="A .json leaderboard per data set.")],
    *,
    metric: Annotated[str | None, option(None, "Rank by this column, such as shd.", "COLUMN")] = None,
    higher_is_better: Annotated[
        bool | None, option(None, "The metric's direction.", None, "--higher-is-better/--lower-is-better")
    ] = None,
    out: Output,
    plot: Plot = None,
) -> None:
    """Compare methods over many data sets: mean ranks, paired tests and failures."""
    _check(plot, ".png", ".pdf", ".svg")
    result = ikl.summarize(boards, metric, higher_is_better=higher_is_better)
    _draw(result, plot)
    out.deliver(result)


def _check(path: File, *endings: str) -> None:
    from ikl.report.export import check_destination

    if path is not None:
        check_destination(path, endings)


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def _write_graph(graph: "ikl.Graph", path: File) -> None:
    import pandas as pd

    from ikl.report.export import csv_text

    if path is not None:
        _write(path, csv_text(pd.DataFrame(graph.edges, columns=["cause", "effect"])))


def _draw(result: "ikl.Refinement | ikl.Sweep | ikl.Summary", path: File) -> None:
    if path is not None:
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")  # no window is wanted
        result.plot()
        with replacing(path) as draft:
            plt.gcf().savefig(draft, format=path.suffix[1:].lower(), dpi=200)
        plt.close()
