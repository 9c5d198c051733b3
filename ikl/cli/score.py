"""`ikl score`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ikl.cli import common
from ikl.core.errors import IKLError


def _file(panel: str, text: str) -> Any:
    return common.option(panel, text, "FILE")


def score(
    data: common.Data,
    graphs: Annotated[list[Path], typer.Argument(metavar="GRAPH", help="Graph or model files to rank.")],
    env: common.Env = None,
    targets: common.Targets = None,
    interventions: common.Interventions = None,
    columns: common.Columns = None,
    rename: common.Rename = None,
    categorical: common.Categorical = None,
    covariates: common.Covariates = None,
    groups: common.Groups = None,
    gene_names: common.GeneNames = None,
    layer: common.Layer = None,
    control: common.Control = None,
    transform: common.Transform = None,
    missing: common.Missing = "error",
    stream: common.Stream = None,
    rows: common.Rows = None,
    names: common.NodeNames = None,
    threshold: common.Threshold = None,
    both_ways: common.BothWays = None,
    truth: Annotated[
        Path | None, _file("Graphs", "A known graph: adds SHD, SID and other distances.")
    ] = None,
    estimator: common.Estimator = "auto",
    fit: common.Fit = "pooled",
    reference: Annotated[Path | None, _file("Method", "The graph behind a lower bound.")] = None,
    seed: common.Seed = 0,
    scheduler: common.Scheduler = None,
    as_json: common.Json = False,
    findings: Annotated[
        bool,
        typer.Option("--findings", help="Also test the best graph for faults.", rich_help_panel="Output"),
    ] = False,
    report: Annotated[Path | None, _file("Output", "Write a self-contained HTML report.")] = None,
    output: Annotated[Path | None, _file("Output", "Write the table as .csv, .md, .tex or .json.")] = None,
) -> None:
    """Rank graphs and models by IKL, and show where the best one is wrong."""
    options = locals()
    import ikl
    from ikl.backends.parallel import cluster
    from ikl.core.result import as_text, report_layer

    if report is not None and report.suffix.lower() not in (".html", ".htm"):
        raise IKLError(f"The report is an HTML page, so {report.name!r} should end in .html.")
    for path in filter(None, [report, output]):
        report_layer().check_destination(path)
    with cluster(scheduler):
        envs = common.environments(options)
        graph_options = {"truth": truth, "reference": reference, **common.reading(options)}
        board = ikl.compare(envs, graphs, options["fit"], estimator, seed, **graph_options)
        if as_json:
            shown = report_layer().record(board) | (board.first.findings.to_dict() if findings else {})
        else:
            name, (table, notes) = next(iter(board)), board.sections()
            where = [(f"{title} of {name}", body) for title, body in board.first.where()]
            faults = (
                [("Findings", [board.first.findings.summary()]), *board.first.findings.sections()]
                if findings
                else []
            )
            shown = as_text(board.summary(), [table, *where, *faults, notes], rows=None)
        for path in filter(None, [report, output]):
            board.save(path)
    common.show(shown, as_json)
