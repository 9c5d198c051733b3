"""`ikl verify`, `ikl suggest` and `ikl orient`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ikl.cli import common
from ikl.core.errors import IKLError

GraphFile = Annotated[Path, typer.Argument(metavar="GRAPH", help="A DAG, CPDAG or PDAG.")]
Known = Annotated[
    Path | None,
    typer.Option(
        help="A graph of the edges whose direction is known.", metavar="FILE", rich_help_panel="Graphs"
    ),
]


def _inputs(options: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The graph, the target sets and the known edges. With no targets file, one environment is observational."""
    import ikl

    graph = ikl.as_graph(options["graph"], **common.reading(options))
    known = ikl.as_graph(options["known"], **common.reading(options)).edges if options["known"] else ()
    return graph, options["targets"] or [[]], known


def _show(result: Any, as_json: bool) -> None:
    """Print a result with every row, since a terminal has no table to look the rest up in."""
    from ikl.core.result import as_text

    common.show(result if as_json else as_text(result.summary(), result.sections(), rows=None), as_json)


def verify(
    graph: GraphFile,
    targets: common.Targets = None,
    known: Known = None,
    rows: common.Rows = None,
    names: common.NodeNames = None,
    threshold: common.Threshold = None,
    both_ways: common.BothWays = None,
    as_json: common.Json = False,
) -> None:
    """Say whether an IKL of 0 under these experiments would prove the graph, and which edges stay open."""
    options = locals()
    import ikl

    if targets is None:
        raise IKLError("Say which experiments were run with --targets FILE (columns environment,target).")
    _show(ikl.verify(*_inputs(options)), as_json)


def suggest(
    graph: GraphFile,
    targets: common.Targets = None,
    max_targets: Annotated[int, typer.Option(help="The most targets in one experiment.", metavar="N")] = 1,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Variables that cannot be intervened on.", metavar="A,B")
    ] = None,
    known: Known = None,
    rows: common.Rows = None,
    names: common.NodeNames = None,
    threshold: common.Threshold = None,
    both_ways: common.BothWays = None,
    as_json: common.Json = False,
) -> None:
    """List the further experiments that would decide every edge. Without --targets, only controls exist."""
    options = locals()
    import ikl

    read, sets, edges = _inputs(options)
    _show(ikl.suggest(read, sets, max_targets, common.split(exclude) or (), edges), as_json)


def orient(
    data: common.Data,
    graph: GraphFile,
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
    estimator: common.Estimator = "auto",
    fit: common.Fit = "pooled",
    seed: common.Seed = 0,
    as_json: common.Json = False,
) -> None:
    """Find the member of the graph's equivalence class with the lowest IKL, and the edges the data decide."""
    options = locals()
    import ikl

    envs = common.environments(options)
    _show(ikl.orient(envs, graph, options["fit"], estimator, seed, **common.reading(options)), as_json)
