"""Options and output that the commands share. Nothing heavy is imported until a command runs."""

import inspect
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import ikl
from ikl.core.errors import IKLError
from ikl.core.progress import show_progress, working


def option(panel: str | None, text: str, metavar: str | None = None, *flags: str) -> object:
    return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


Several = list[str] | None  # an option that may be repeated
Data = Annotated[Path, typer.Argument(metavar="DATA", help="A table, an .h5ad file, or a folder of tables.")]
Targets = Annotated[Path | None, option("Data", "A table with columns environment,target, or JSON.", "FILE")]
GeneNames = Annotated[str | None, option("Data", "The AnnData var column that names the genes.", "COLUMN")]
Layer = Annotated[str | None, option("Data", "The AnnData layer to read in place of X.", "NAME")]
Encoding = Annotated[str | None, option("Data", "That of text files that are not Unicode.", "NAME")]
Json = Annotated[bool, option("Output", "Print only JSON.", None, "--json")]


@dataclass
class DataOptions:
    """The keywords of `read_environments`, or the interventions on a model."""

    env: Annotated[Several, option("Data", "The column that names each row's environment.", "COLUMN")] = None
    targets: Targets = None
    interventions: Annotated[Path | None, option("Data", "What was done to a model as DATA.", "FILE")] = None
    columns: Annotated[Several, option("Data", "Score only these columns.", "A,B")] = None
    rename: Annotated[Several, option("Data", "New names for columns, or a file of them.", "OLD=NEW")] = None
    categorical: Annotated[Several, option("Data", "Columns of categories; or all, or none.", "A,B")] = None
    covariates: Annotated[Several, option("Data", "Columns that every mechanism is given.", "A,B")] = None
    groups: Annotated[
        str | None, option("Data", "A batch or replicate column, which errors respect.", "COLUMN")
    ] = None
    depth: Annotated[
        str | None, option("Data", "For counts: a column of sequencing depths; or total, or none.", "COLUMN")
    ] = None
    gene_names: GeneNames = None
    layer: Layer = None
    control: Annotated[Several, option("Data", "The control's label, if labels are targets.", "LABEL")] = None
    transform: Annotated[str | None, option("Data", "log or log1p.", "NAME")] = None
    missing: Annotated[
        str, option("Data", "error (the default), or drop rows with missing values.", "RULE")
    ] = "error"
    stream: Annotated[bool | None, option("Data", "Read in bounded memory. Large files always are.")] = None
    encoding: Encoding = None

    def read(self, data: Path) -> "ikl.Environments":
        from ikl.io.interventions import read_interventions
        from ikl.io.networks import is_model_file

        given = vars(self).copy()
        if changes := given.pop("interventions"):
            truth = ikl.read_model(data, encoding=self.encoding)
            return ikl.Environments.from_model(truth, read_interventions(changes, self.encoding))
        if data.is_file() and is_model_file(data, self.encoding):
            raise IKLError(f"{data.name} is a model. Say what was done to it with --interventions FILE.")
        kinds = split(self.categorical)
        given["categorical"] = kinds == ["all"] if kinds in (["all"], ["none"]) else kinds
        env = split(self.env) if self.env and len(self.env) == 1 else self.env
        given["env"] = env[0] if env and len(env) == 1 else env
        given.update(columns=split(self.columns), covariates=split(self.covariates) or ())
        given["depth"] = {"total": True, "none": False}.get(self.depth or "", self.depth)
        given["rename"] = _renaming(self.rename)
        return ikl.read_environments(data, **given)


@dataclass
class GraphOptions:
    """The keywords of `as_graph`."""

    rows: Annotated[
        str | None, option("Graphs", "A matrix's row: cause, effect, endpoints or amat.pag.", "ROLE")
    ] = None
    names: Annotated[Path | None, option("Graphs", "The node names of an unnamed matrix.", "FILE")] = None
    threshold: Annotated[
        float | None, option("Graphs", "Drop edges with a smaller absolute weight.", "SIZE")
    ] = None
    both_ways: Annotated[
        str | None, option("Graphs", "A pair listed both ways is undirected or a cycle.", "KIND")
    ] = None
    weight: Annotated[
        str | None, option("Graphs", "The column of weights; -NAME if the smallest are strongest.", "NAME")
    ] = None
    encoding: Encoding = None

    def read(self, path: Path) -> "ikl.Graph":
        return ikl.as_graph(path, **vars(self))

    def targets(self, path: Path) -> dict[Any, Any]:
        from ikl.io.targets import read_targets

        return read_targets(path, self.encoding)


@dataclass
class EstimatorOptions:
    """How the losses are estimated."""

    estimator: Annotated[
        str, option("Method", "auto (the default), gaussian, categorical, counts or nonlinear.", "NAME")
    ] = "auto"
    seed: Annotated[int, option("Method", "Seeds the baselines and any folds or samples.", "N")] = 0
    off_targets: Annotated[
        bool, option("Method", "Infer each experiment's further targets.", None, "--off-targets")
    ] = False


@dataclass
class MethodOptions(EstimatorOptions):
    """How a score is computed."""

    fit: Annotated[str, option("Method", "pooled (the default) or observational.", "NAME")] = "pooled"


@dataclass
class HeldOutOptions:
    """Which environments mechanisms are fitted on, if not those that are scored."""

    hold_out: Annotated[Several, option("Method", "Score these experiments, fitted on the rest.", "A,B")] = (
        None
    )
    train: Annotated[Path | None, option("Method", "Fit on these data, read as DATA is.", "FILE")] = None

    def read(self, data: Path, source: DataOptions, method: MethodOptions) -> dict[str, Any]:
        """The keywords `envs` and `train`."""
        if self.hold_out and self.train:
            raise IKLError("Give --hold-out or --train, not both.")
        envs = source.read(data)
        if not self.hold_out:
            return {"envs": envs, "train": self.train and source.read(self.train)}
        envs = envs.with_unmeasured() if method.off_targets else envs
        names = [
            name
            for given in self.hold_out
            for name in ([given] if given in envs.names else split([given]) or ())
        ]
        return dict(zip(["train", "envs"], envs.split(seed=method.seed, hold_out=names)))


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command for typer: a parameter whose type is a dataclass becomes an option for each field."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if hasattr(p.annotation, "__dataclass_fields__")}

    @wraps(command)
    @working("Working")
    def run(**given: Any) -> None:
        made = {
            name: group(**{f.name: given[f.name] for f in fields(group)}) for name, group in groups.items()
        }
        command(**{name: given[name] for name in own if name not in groups}, **made)

    flat: dict[str, inspect.Parameter] = {}  # by name, since two groups may share an option
    for name, parameter in own.items():
        flat |= inspect.signature(groups[name]).parameters if name in groups else {name: parameter}
    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat.values()])
    return run


def split(values: Several) -> list[str] | None:
    """Names from an option that may be repeated or hold a comma-separated list."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()] if values else None


def _renaming(values: Several) -> Path | dict[str, str] | None:
    if not values:
        return None
    if len(values) == 1 and "=" not in values[0]:
        return Path(values[0])
    pairs = [pair.split("=") for pair in split(values) or []]
    if any(len(pair) != 2 for pair in pairs):
        raise IKLError("--rename takes OLD=NEW pairs, or one file of them.")
    return {old.strip(): new.strip() for old, new in pairs}


def show(shown: str | dict[str, Any]) -> None:
    """Print text, or a record as JSON. Plain text, so that names are never taken for markup."""
    text = shown if isinstance(shown, str) else json.dumps(shown, indent=2)
    encoding = sys.stdout.encoding or "utf-8"
    show_progress(False)
    print(text.encode(encoding, "backslashreplace").decode(encoding))
