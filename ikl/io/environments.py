"""The public `Environments`: users' tables, files and models with the variables that were intervened on."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ikl.core import environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.core.streams import Streamed
from ikl.io.files import FilePath, suffix
from ikl.io.interventions import read_interventions
from ikl.io.models import Converted, as_model
from ikl.io.networks import MODEL_FILES, SHARED_ENDINGS, read_model
from ikl.io.tables.loading import labelled, separate
from ikl.io.tables.opening import as_source
from ikl.io.tables.settings import TableSettings
from ikl.io.tables.source import TableSource
from ikl.io.targets import read_targets

Columns = Name | Iterable[Name]
Rename = Mapping[Name, Name] | FilePath


class Environments(environments.Environments):
    """Tables of samples or known models, each with the variables that were intervened on.

    A source is a pandas, polars or Dask frame, an array, an AnnData, a path, or a model (ikl's, pgmpy's or
    your own). `targets` has an entry for each; an empty one marks an observational environment.
    The other arguments are those of `read_environments`.

    >>> import ikl, pandas as pd
    >>> ctrl = pd.DataFrame({"X": [0.1, 0.7, 0.4], "Y": [1.2, 0.3, 0.8]})
    >>> envs = ikl.Environments({"ctrl": ctrl, "ko": ctrl * 2}, targets={"ctrl": [], "ko": ["x"]})
    >>> envs.targets["ko"]
    ('X',)
    """

    @working("Reading data")
    def __init__(
        self,
        sources: Mapping[Name, Any],
        targets: Any,
        *,
        columns: Columns | None = None,
        rename: Rename | None = None,
        categorical: Columns | bool | None = None,
        covariates: Columns = (),
        groups: Name | None = None,
        depth: Name | bool | None = None,
        gene_names: Name | None = None,
        layer: str | None = None,
        control: Columns | None = None,
        transform: str | None = None,
        missing: str = "error",
        stream: bool | None = None,
        encoding: str | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        if not isinstance(sources, Mapping):
            raise IKLError(
                "Environments takes a mapping such as {'ctrl': table, 'ko': table}. "
                "For one table with a column of labels, use Environments.from_frame."
            )
        options = TableSettings.among(locals())
        cpds: Converted = {}
        converted = {name: _converted(name, source, options, cpds) for name, source in sources.items()}
        ready = separate(converted, options, read_targets(targets, encoding))
        ready["notes"] = [*notes, *ready["notes"]]
        super().__init__(**ready)

    @classmethod
    @working("Reading data")
    def from_frame(
        cls,
        frame: Any,
        env: Any = None,
        targets: Any = None,
        *,
        columns: Columns | None = None,
        rename: Rename | None = None,
        categorical: Columns | bool | None = None,
        covariates: Columns = (),
        groups: Name | None = None,
        depth: Name | bool | None = None,
        gene_names: Name | None = None,
        layer: str | None = None,
        control: Columns | None = None,
        transform: str | None = None,
        missing: str = "error",
        stream: bool | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Environments from one table whose column `env` labels the rows. See `read_environments`.

        >>> import ikl, pandas as pd
        >>> frame = pd.DataFrame({"X": [0.1, 0.7, 2.4, 2.9], "label": ["ctrl", "ctrl", "X", "X"]})
        >>> dict(ikl.Environments.from_frame(frame, env="label").targets)
        {'ctrl': (), 'X': ('X',)}
        """
        if isinstance(frame, pd.DataFrame | np.ndarray) and _labels_rows(env, frame):
            frame, env = pd.DataFrame(frame).assign(**{"(labels)": np.asarray(env)}), "(labels)"
        options = TableSettings.among(locals())
        files = [Path(p) for p in (targets, rename) if isinstance(p, str | PathLike)]
        source = as_source(frame, options, skip=files)
        if source is None:
            raise IKLError(
                f"Cannot read a {type(frame).__name__} as a table. Pass a frame, an AnnData or a path."
            )
        if isinstance(targets, str | PathLike) and str(targets) == "positions":
            targets = "positions"
        elif targets is not None:
            targets = read_targets(targets, encoding)
        new = cls.__new__(cls)
        environments.Environments.__init__(new, **labelled(source, options, targets))
        return new

    @classmethod
    @working("Intervening")
    def from_model(cls, truth: Any, interventions: Mapping[Name, Any]) -> Self:
        """Exact environments: a model under each list of interventions.

        >>> import ikl
        >>> truth = ikl.GaussianModel({"X": ikl.Linear({}), "Y": ikl.Linear({"X": 2.0})})
        >>> dict(ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("Y", 2.0)]}).targets)
        {'obs': (), 'e': ('Y',)}
        """
        model = as_model(truth)
        if model is None:
            raise IKLError(f"The truth must be a model with parameters, not a {type(truth).__name__}.")
        changes = read_interventions(interventions)
        sources = {name: model.intervene(*listed) if listed else model for name, listed in changes.items()}
        return cls(sources, {name: [change.node for change in listed] for name, listed in changes.items()})


def read_environments(
    path: Any,
    env: Columns | None = None,
    targets: Any = None,
    *,
    columns: Columns | None = None,
    rename: Rename | None = None,
    categorical: Columns | bool | None = None,
    covariates: Columns = (),
    groups: Name | None = None,
    depth: Name | bool | None = None,
    gene_names: Name | None = None,
    layer: str | None = None,
    control: Columns | None = None,
    transform: str | None = None,
    missing: str = "error",
    stream: bool | None = None,
    encoding: str | None = None,
) -> Environments:
    """Read one table whose column `env` labels the rows, or a folder with one table per environment.

    Tables are delimited text (gzipped or not), workbooks, Parquet or .h5ad files.

    - `env`: the column of labels, or several, such as one 0/1 column per reagent.
    - `targets`: a mapping or a file. With None the labels name their targets, as in `A+B`, and `control`
      names the control. With "positions" a label is its target's column number, and 0 marks none.
    - `columns` picks the variables, and `rename` (a mapping or a file) gives columns other names.
    - `categorical`: the numeric columns that hold categories, or True for all, or False for none.
    - `covariates` are conditioned on and not scored. `groups` names the column of units that rows share.
    - `depth`: for counts, a column of sequencing depths; or True or False, to take each cell's total or not.
    - `gene_names` and `layer` pick an AnnData's `var` column of names and its matrix.
    - `transform`: "log" or "log1p" of the measurements. `missing`: "error", or "drop" for such rows.
    - `stream`: whether the rows stay on disk. By default they do past 50 million values.
    - `encoding`: that of the text files, such as "cp1251", if it is neither Unicode nor Windows-1252.

    The result's `notes` say what was decided or left out.

    >>> import ikl, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "data.csv")
    ...     _ = path.write_text("X;drug\\n0,1;none\\n0,7;none\\n2,4;high\\n2,9;high\\n")
    ...     envs = ikl.read_environments(path, env="drug", targets={"none": [], "high": ["X"]})
    >>> envs["high"]["X"].tolist()
    [2.4, 2.9]
    """
    options = {name: value for name, value in locals().items() if name != "path"}
    return Environments.from_frame(path, **options)


def _labels_rows(env: Any, frame: Any) -> bool:
    """Whether `env` holds each row's label, and not the names of columns."""
    if isinstance(env, list):
        return len(env) == len(frame) > frame.shape[-1]
    return isinstance(env, pd.Series | pd.Categorical | np.ndarray) and len(env) == len(frame)


def _converted(
    name: Name, data: Any, options: TableSettings, cpds: Converted
) -> TableSource | Model | Streamed:
    if isinstance(data, Model | Streamed):
        return data
    if isinstance(data, str | PathLike) and suffix(data) in (*MODEL_FILES, *SHARED_ENDINGS):
        return read_model(data, encoding=options.encoding)
    source = as_source(data, options) or as_model(data, converted=cpds)
    if source is None:
        raise IKLError(
            f"Environment {str(name)!r} must be a table, a path or a model, not a {type(data).__name__}."
        )
    return source
