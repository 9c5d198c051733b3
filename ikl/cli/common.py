"""Options and output that the commands share. Nothing heavy is imported until a command runs."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ikl.core.errors import IKLError

if TYPE_CHECKING:
    from ikl.core.environments import Environments


def option(panel: str | None, text: str, metavar: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Data = Annotated[Path, typer.Argument(metavar="DATA", help="A table, an .h5ad file, or a folder of tables.")]
Env = Annotated[list[str] | None, option("Data", "The column that names each row's environment.", "COLUMN")]
Targets = Annotated[Path | None, option("Data", "A table with columns environment,target, or JSON.", "FILE")]
Interventions = Annotated[Path | None, option("Data", "What was done to DATA, if that is a model.", "FILE")]
Columns = Annotated[list[str] | None, option("Data", "Score only these columns.", "A,B")]
Rename = Annotated[list[str] | None, option("Data", "New names for columns, or a file of them.", "OLD=NEW")]
Categorical = Annotated[
    list[str] | None, option("Data", "Columns that are categories; or all, or none.", "A,B")
]
Covariates = Annotated[list[str] | None, option("Data", "Columns that every mechanism is given.", "A,B")]
Groups = Annotated[str | None, option("Data", "A batch or replicate column, which errors respect.", "COLUMN")]
GeneNames = Annotated[str | None, option("Data", "The AnnData var column that labels refer to.", "COLUMN")]
Layer = Annotated[str | None, option("Data", "The AnnData layer to read in place of X.", "NAME")]
Control = Annotated[list[str] | None, option("Data", "The control's label, if labels name targets.", "LABEL")]
Transform = Annotated[str | None, option("Data", "log or log1p.", "NAME")]
Missing = Annotated[str, option("Data", "error (the default), or drop rows with missing values.", "RULE")]
Stream = Annotated[bool | None, option("Data", "Read in bounded memory. Large files always are.")]

Rows = Annotated[str | None, option("Graphs", "What a matrix's row is: cause, effect or endpoints.", "ROLE")]
NodeNames = Annotated[
    Path | None, option("Graphs", "The node names of an unnamed matrix.", "FILE", "--names")
]
Threshold = Annotated[float | None, option("Graphs", "Drop edges with a smaller absolute weight.", "SIZE")]
BothWays = Annotated[
    str | None, option("Graphs", "A pair listed both ways is undirected or a cycle.", "KIND")
]

Estimator = Annotated[
    str, option("Method", "auto (the default), gaussian, categorical or nonlinear.", "NAME")
]
Fit = Annotated[str, option("Method", "pooled (the default) or observational.", "NAME")]
Seed = Annotated[int, option("Method", "Seeds the baselines and any folds or samples.", "N")]
Scheduler = Annotated[str | None, option("Method", "A Dask scheduler to spread the work over.", "ADDRESS")]
Json = Annotated[bool, option("Output", "Print only JSON.", None, "--json")]


def split(values: list[str] | None) -> list[str] | None:
    """Names from an option that may be repeated or hold a comma-separated list."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def _renaming(values: list[str] | None) -> Any:
    if not values:
        return None
    if len(values) == 1 and "=" not in values[0]:
        return Path(values[0])
    pairs = [pair.split("=") for pair in split(values) or []]
    if any(len(pair) != 2 for pair in pairs):
        raise IKLError("--rename takes OLD=NEW pairs, or one file of them.")
    return {old.strip(): new.strip() for old, new in pairs}


def environments(options: dict[str, Any]) -> "Environments":
    """Read the data. `options` is a command's `locals()`, whose data options are named as in this module."""
    from ikl.io import environments, interventions, models

    data = options["data"]
    if options.get("interventions") is not None:
        changes = interventions.read_interventions(options["interventions"])
        return environments.Environments.from_model(models.read_model(data), changes)
    if data.is_file() and models.is_model_file(data):
        raise IKLError(f"{data.name} is a model. Say what was done to it with --interventions FILE.")
    given = {
        name: options.get(name)
        for name in ("groups", "gene_names", "layer", "transform", "missing", "stream")
    }
    given |= {name: split(options.get(name)) for name in ("columns", "covariates", "categorical")}
    if given["categorical"] in (["all"], ["none"]):
        given["categorical"] = given["categorical"] == ["all"]
    given |= {"rename": _renaming(options.get("rename")), "control": options.get("control") or None}
    env = options.get("env") or None
    env = split(env) if env and len(env) == 1 else env
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    return environments.read_environments(
        data, env[0] if env and len(env) == 1 else env, options["targets"], **chosen
    )


def reading(options: dict[str, Any]) -> dict[str, Any]:
    """The keywords for `as_graph` among a command's `locals()`."""
    return {
        name: options[name]
        for name in ("rows", "names", "threshold", "both_ways")
        if options.get(name) is not None
    }


def show(result: Any, as_json: bool) -> None:
    """Print a result, readable or as JSON. Plain text, so that names are never taken for markup."""
    text = (
        json.dumps(result if isinstance(result, dict) else result.to_dict(), indent=2)
        if as_json
        else str(result)
    )
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))
