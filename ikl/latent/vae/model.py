"""The discrepancy VAE as users meet it: names in, tables out."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import torch

from ikl.core.environments import generator
from ikl.core.errors import IKLError, check_count
from ikl.core.graph import Graph
from ikl.core.names import Name, Names, as_names, listing
from ikl.core.progress import show_progress, working
from ikl.core.result import Result, Section, jsonable, report_part
from ikl.core.text import count
from ikl.io.tables.labels import CONTROLS, label_targets
from ikl.latent import scverse
from ikl.latent.cells import Rows, Screen
from ikl.latent.covariates import Covariate
from ikl.latent.frozen import HeldOut, Reading
from ikl.latent.normalization import Normalization
from ikl.latent.prediction import FEWEST, Prediction
from ikl.latent.reading import CellTable, plain_name, read_table, restricted
from ikl.latent.vae import cmvae_checkpoint, version1
from ikl.latent.vae.cmvae import with_preset
from ikl.latent.vae.fitted import FittedVAE, build_recipe, recipe_options
from ikl.latent.vae.fitting import check_cells, fingerprint, given_targets
from ikl.latent.vae.run import Run
from ikl.latent.vae.searched import Searched, design_of
from ikl.latent.vae.stepping import choose_device, standard_defaults

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

ACTIVE = 0.01  # the least ratio of a latent's signal to its noise
MAX_LATENTS = 1000
MAX_VALUES = 2**31  # in one sample
_OWN = ("self", "latents", "recipe", "seed", "device")  # the arguments that are no recipe's options


class DiscrepancyVAE(Result):
    """Latent variables, a DAG on them and each perturbation's target, from unpaired cells (Zhang et al. 2023).

    The recipe "identify" learns a graph that the data can check, and chooses `latents` if that is None. "paper" is
    the published model, with a latent per single perturbation. The keywords from `epochs` on are the recipes'
    options, and None keeps the recipe's default.

    >>> from ikl.latent import DiscrepancyVAE, paper_chain
    >>> cells, _ = paper_chain().data(64)
    >>> vae = DiscrepancyVAE(5, recipe="paper", epochs=2).fit(cells, env="perturbation", control="ctrl")
    >>> list(vae.targets), vae.encode(cells).shape, vae.sample(["A", "B"], n=3).shape
    (['A', 'B', 'C', 'D', 'E'], (384, 5), (3, 10))
    """

    def __init__(
        self,
        latents: int | None = None,
        *,
        recipe: str = "identify",
        seed: int = 0,
        device: str = "auto",
        epochs: int | None = None,
        restarts: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        hidden: int | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        sparsity: float | None = None,
        temperature: float | None = None,
        kernel_width: float | None = None,
        kernels: int | None = None,
        mechanism: str | None = None,
        intervention: str | None = None,
        decoder: str | None = None,
        degree: int | None = None,
        discrepancy: bool | None = None,
        causal: bool | None = None,
        residuals: bool | None = None,
        rectify: bool | None = None,
        edge_threshold: float | None = None,
        average: bool | None = None,
        preset: str | None = None,
    ) -> None:
        options = {name: value for name, value in locals().items() if name not in _OWN and value is not None}
        options = with_preset(recipe, options)
        if latents is not None and not (isinstance(latents, Integral) and 0 < latents <= MAX_LATENTS):
            raise IKLError(f"latents must be a whole number from 1 to {MAX_LATENTS:,}, not {latents!r}.")
        generator(seed)  # refuses a bad seed now
        self.latents, self.recipe, self.seed = latents and int(latents), recipe, int(seed)
        self.options, self.device = recipe_options(recipe, options), choose_device(device)
        self._given = {name: getattr(self.options, name) for name in options if hasattr(self.options, name)}
        self._fitted: FittedVAE | None = None

    @standard_defaults()
    @working("Training")
    def fit(
        self,
        cells: Any,
        env: Name | None = None,
        control: Any = None,
        *,
        targets: Any = None,
        batch: Name | None = None,
        covariates: Iterable[Name] | None = None,
        genes: Iterable[Name] | None = None,
        layer: str | None = None,
        gene_names: Name | None = None,
        counts: bool | None = None,
        validation: float = 0.1,
        checkpoint: str | PathLike[str] | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Train on a DataFrame, an AnnData or a file, whose column `env` holds labels such as `A` or `A+B`.

        `control` is the label of unperturbed cells. `targets` fixes known ones, as {label: latent}.
        `batch` and `covariates` name columns whose effect on the genes is kept out of the latents. Whole
        numbers from 0 up are normalised as raw counts unless `counts` says otherwise. A `validation` share
        of each condition picks the epoch. With a `checkpoint` folder, the same call resumes an interrupted run.
        """
        show_progress(progress)
        asked = tuple(dict.fromkeys([*as_names(batch), *as_names(covariates)]))
        if asked and self.recipe == "paper":
            raise IKLError("The paper's recipe has no batch or covariates. They need recipe='identify'.")
        table = read_table(cells, env, genes, layer, gene_names, covariates=asked)
        trained = table.cells(control).split_rows(validation, self.seed)[0] if asked else np.arange(0)
        codings = tuple(
            Covariate.of(plain_name(values.name), values, name in as_names(batch), trained)
            for name, values in zip(asked, table.covariates)
        )
        scale = Normalization.of(table.x, counts)
        table = table.scaled(scale, codings)
        data = table.cells(control)
        rare = [note for coding in codings for note in coding.note()]
        notes = (*table.notes, *scale.note(), *rare, *check_cells(data))
        latents = self.latents or min(len(data.labels), len(data.genes))
        if latents > MAX_LATENTS:
            raise IKLError(
                f"There would be {latents:,} latents, and the limit is {MAX_LATENTS:,}. Set latents=."
            )
        given = given_targets(targets, data, latents)
        train, held = data.split(validation, self.seed)
        folder = None if checkpoint is None else Path(checkpoint).expanduser()
        identity = [sorted(given.items()), data.genes, data.conditions, validation]
        run = self._run(train, identity, folder)
        shape = len(data.genes), len(data.labels)
        recipe = build_recipe(self._settings(latents), *shape, version1.STAGE in run.cached).to(self.device)
        recipe.chooses_latents = self.latents is None
        with torch.enable_grad():
            recipe.fit(train, held, given, run)
        fields = recipe, self.device, data.genes, table.columns, data.labels, scale
        self._fitted = FittedVAE(
            *fields,
            reading={"layer": layer, "gene_names": gene_names},
            shifts=train.shifts(FEWEST),  # the mean of one cell is that cell
            history=run.history,
            best_epoch=run.best_epoch,
            notes=(*notes, *recipe.notes()),
            covariates=codings,
            env=plain_name(table.env),
            controls=tuple(map(plain_name, as_names(control))),
        )
        return self

    def _run(self, train: Screen, identity: list[Any], folder: Path | None) -> Run:
        """A new run, or the one in the folder. One that an earlier release began keeps that release's defaults."""
        settings = self._settings(self.latents)
        own = fingerprint([settings, *identity], train) if folder else ""
        run = Run(self.seed, self.device, folder, own)
        if run.fingerprint != own:
            earlier = version1.OPTIONS[self.recipe] | self._given
            if run.fingerprint != fingerprint([settings | {"options": earlier}, *identity], train):
                raise IKLError(
                    f"The checkpoint in {folder} is from a run with other data or settings. "
                    "Repeat those to resume it, or delete its checkpoint.json to start afresh."
                )
            self.options = recipe_options(self.recipe, earlier)
        return run

    def _settings(self, latents: int | None) -> dict[str, Any]:
        return {"recipe": self.recipe, "latents": latents, "seed": self.seed, "options": asdict(self.options)}

    @property
    def fitted(self) -> FittedVAE:
        """The trained network, with the names and the scale of its data."""
        if self._fitted is None:
            raise IKLError("This model is not trained yet. Call fit(cells, env=..., control=...) first.")
        return self._fitted

    @property
    def _names(self) -> list[str]:
        return [f"U{j}" for j in range(self.fitted.recipe.latents)]

    @property
    def _genes(self) -> list[Name]:
        return list(self.fitted.genes or range(self.fitted.recipe.genes))

    @property
    def genes(self) -> list[Name]:
        """The genes, in the order of the training data."""
        return list(self.fitted.columns or self._genes)

    @property
    def weights(self) -> pd.DataFrame:
        """Each edge's weight, the row being the cause, and 0 where there is no edge."""
        return pd.DataFrame(self.fitted.structure.adjacency.copy(), self._names, self._names)

    @property
    def graph(self) -> Graph:
        """The latent DAG, on U0, U1 and so on."""
        names = self._names
        return Graph([(names[i], names[j]) for i, j in np.argwhere(self.weights.to_numpy())], names)

    @property
    def targets(self) -> dict[Name, list[str]]:
        """The latents that each label acts on."""
        names, found = self._names, self.fitted.structure.targets
        return {label: [names[j] for j in found.get(i, [])] for i, label in enumerate(self.fitted.labels)}

    @property
    @standard_defaults()
    def loadings(self) -> pd.DataFrame:
        """Latents by genes: the change in each gene per standard deviation of a latent."""
        return pd.DataFrame(self.fitted.recipe.loadings(), self._names, self._genes)[self.genes]

    def top_genes(self, n: int = 5) -> dict[str, list[Name]]:
        """The genes that load most on each latent. An unused latent has none."""
        sizes = self.loadings[self._genes].abs()
        return {
            str(name): list(row[row > 1e-6 * row.max()].nlargest(n).index) for name, row in sizes.iterrows()
        }

    @property
    def edge_stability(self) -> pd.DataFrame | None:
        """The share of restarts that found each edge, the row being the cause. None without restarts."""
        found = self.fitted.structure.stability
        return None if found is None else pd.DataFrame(found[0].copy(), self._names, self._names)

    @property
    def target_stability(self) -> pd.DataFrame | None:
        """Labels by latents: the share of restarts that found each target. None without restarts."""
        found = self.fitted.structure.stability
        return None if found is None else pd.DataFrame(found[1].copy(), list(self.fitted.labels), self._names)

    @property
    def absorbs_graph(self) -> bool:
        """Whether the model would fit the cells equally well with other graphs."""
        return self.fitted.structure.absorbs_graph

    @property
    def identified(self) -> str:
        """What can be relied on: "graph", "transitive closure", "part", "unconfirmed" or "nothing"."""
        return self.fitted.structure.identified

    @property
    def identifiability(self) -> str:
        """The same in a sentence or two."""
        return self.fitted.structure.why

    @property
    def history(self) -> pd.DataFrame:
        """The losses by epoch, or in the default recipe by restart."""
        return pd.DataFrame(self.fitted.history).rename_axis("epoch" if self.recipe == "paper" else "restart")

    @property
    def best_epoch(self) -> int | None:
        """The row of `history` that was chosen."""
        return self.fitted.best_epoch

    @working("Encoding")
    def encode(
        self,
        cells: Any,
        *,
        genes: Iterable[Name] | None = None,
        layer: str | None = None,
        gene_names: Name | None = None,
    ) -> pd.DataFrame:
        """Cells by latents. Genes are matched by name, and labels are never read."""
        table = self.fitted.table(cells, reading=Reading(genes, layer, gene_names))
        return pd.DataFrame(self.fitted.encode(table.rows), table.index, self._names)

    @property
    def escape_rates(self) -> pd.Series:
        """The share of each label's cells that escape it. It is 0 where no escape shows, and in the paper's recipe."""
        found, labels = self.fitted.structure.escapes, list(self.fitted.labels)
        return pd.Series(np.zeros(len(labels)) if found is None else found.copy(), labels, name="escape rate")

    @working("Encoding")
    def escaped(
        self,
        cells: Any,
        env: Name | None = None,
        control: Any = None,
        *,
        layer: str | None = None,
        gene_names: Name | None = None,
    ) -> pd.Series:
        """Each cell's probability of having escaped a label that it carries. NaN under labels that are not known."""
        fitted, recipe = self.fitted, self.fitted.recipe
        if not isinstance(recipe, Searched):
            raise IKLError("The paper's recipe has no escaping cells. They need recipe='identify'.")
        table, screen = self._labelled(cells, env, control, Reading(None, layer, gene_names))
        order, known = np.concatenate(screen.groups), set(fitted.labels)
        members = np.array(
            [[label in condition for label in fitted.labels] for condition in screen.conditions]
        )
        found = np.empty(len(order))
        found[order] = recipe.escaped(
            fitted.encode(table.rows)[order], replace(design_of(screen), members=members)
        )
        judged = np.array([known.issuperset(condition) for condition in screen.conditions])[screen.codes]
        return pd.Series(found, table.index, name="escaped").where(judged)

    @working("Sampling")
    def sample(self, labels: Any = (), n: int = 500, seed: int = 0, controls: Any = None) -> pd.DataFrame:
        """`n` cells under any combination of labels, seen or not. They are on the normalised scale.

        Given `controls`, the result has a row for each of those cells, and `n` is ignored.
        """
        start = None if controls is None else self.fitted.table(controls).rows
        most = MAX_VALUES // self.fitted.recipe.genes
        if start is None and not (isinstance(n, Integral) and 0 < n <= most):
            raise IKLError(f"n must be a whole number of cells from 1 to {most:,}, not {n!r}.")
        made = self.fitted.generate(
            self._labels(labels), n if start is None else len(start.side), seed, start
        )
        return pd.DataFrame(made, columns=self._genes)[self.genes]

    @working("Encoding")
    def annotate(
        self, data: "AnnData", key: str = "ikl", *, layer: str | None = None, gene_names: Name | None = None
    ) -> None:
        """Add the latents as `obsm["X_ikl"]`, the loadings as `varm["ikl_loadings"]` and the graph to `uns["ikl"]`."""
        scverse.annotate(self, data, key, layer, gene_names)

    @working("Predicting")
    def predict(
        self,
        conditions: Any = None,
        n: int = 500,
        seed: int = 0,
        controls: Any = None,
        *,
        counts: bool = False,
    ) -> "AnnData":
        """`sample` for each of several conditions, by default the control and every label. `counts` gives counts."""
        return scverse.predict(self, conditions, n, seed, controls, counts)

    def _labels(self, labels: Any) -> list[Name]:
        known = Names(self.fitted.labels, "the model's labels")
        controls = [name for name in (*CONTROLS, *self.fitted.controls) if name not in self.fitted.labels]
        parts = [part for label in as_names(labels) for part in label_targets(label, known, controls)]
        return [known.find(part, "Label") for part in parts]

    @working("Predicting")
    def evaluate(
        self,
        held_out: Any,
        env: Name | None = None,
        control: Any = None,
        *,
        seed: int = 0,
        genes: Iterable[Name] | None = None,
        layer: str | None = None,
        gene_names: Name | None = None,
    ) -> Prediction:
        """MMD, R² and RMSE on held-out cells, beside baselines. See `ikl.latent.evaluate`."""
        reading = Reading(genes, layer, gene_names)
        return self._held_out(held_out, env, control, seed, reading, False).predict(seed)

    @standard_defaults()
    def _held_out(
        self, data: Any, env: Name | None, control: Any, seed: int, reading: Reading, encode: bool
    ) -> HeldOut:
        fitted = self.fitted
        table, cells = self._labelled(data, env, control, reading)
        cells, rows, notes = restricted(cells, fitted.labels, FEWEST)
        latents, alive = None, np.ones(len(self._names), bool)
        if encode:
            latents = pd.DataFrame(fitted.encode(Rows(cells.x, cells.side)), table.index[rows], self._names)
            latents, alive = latents.astype(float), fitted.recipe.signal(fitted.blocks(cells.x)) > ACTIVE
            if self.identified != "graph" and not self.absorbs_graph:  # a low IKL does not lift this doubt
                notes.append(f"From training: {self.identifiability}")
        generate = lambda labels, controls: fitted.generate(labels, len(controls.x), seed, controls)  # noqa: E731
        return HeldOut(cells, [*table.notes, *notes], generate, fitted.shifts, latents, alive)

    def _labelled(
        self, data: Any, env: Name | None, control: Any, reading: Reading
    ) -> tuple[CellTable, Screen]:
        """Cells with their conditions, which are by default marked as in training."""
        fitted = self.fitted
        table = fitted.table(data, fitted.env if env is None else env, labelled=True, reading=reading)
        return table, table.cells(fitted.controls or None if control is None else control, fitted.labels)

    @working("Writing")
    def save(self, path: str | PathLike[str], controls: Any = None) -> None:
        """Write a folder with model.json and the tensors as safetensors. An older model there is replaced.

        It holds no cell but the `controls` that are given here, which the loaded model's `sample` starts from.
        """
        start = None if controls is None else self.fitted.table(controls).rows.take(slice(None))
        fitted = replace(self.fitted, start=start)
        fitted.save(Path(path).expanduser(), self._settings(fitted.recipe.latents))

    @classmethod
    @standard_defaults()
    @working("Reading a model")
    def load(
        cls, path: str | PathLike[str], device: str = "auto", genes: Iterable[Name] | None = None
    ) -> Self:
        """A saved model, or the `best_model.pt` of the authors' code, whose `genes` can be named here."""
        path, chosen = Path(path).expanduser(), choose_device(device)
        if checkpoint := cmvae_checkpoint.find(path):
            fitted, name, seed = cmvae_checkpoint.load(checkpoint, chosen, genes), "paper", 0
        else:
            fitted, name, seed = FittedVAE.load(path.parent if path.name == "model.json" else path, chosen)
        vae = cls(
            fitted.recipe.latents, recipe=name, seed=seed, device=device, **asdict(fitted.recipe.options)
        )
        vae._fitted = fitted
        return vae

    def plot(self, ax: "Axes | None" = None, edges: int = 150) -> "Axes":
        """Draw the latent graph with each latent's labels and leading genes, and at most `edges` edges."""
        check_count(edges, "edges", 0)
        sizes = self.weights.abs().stack()
        shown = Graph(list(sizes[sizes > 0].nlargest(edges).index), self._names)
        ax = report_part("plots.graphs").plot_latent_graph(shown, self.targets, self.top_genes(3), ax=ax)
        if (total := int((sizes > 0).sum())) > edges:
            ax.set_title(f"the {edges:,} strongest of {total:,} edges", loc="right", fontsize="small")
        return report_part("plots.cells").with_claim(ax, f"identified: {self.identified}")

    def plot_training(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the validation figure of each epoch or restart, and mark the one that was chosen."""
        if not self.fitted.history:
            raise IKLError("This model has no record of its training.")
        return report_part("plots.cells").plot_training(self.history, self.best_epoch, ax=ax)

    @working("Drawing")
    def plot_cells(
        self,
        cells: Any,
        labels: Any,
        env: Name | None = None,
        control: Any = None,
        seed: int = 0,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw real and generated cells under one label or combination, over the controls."""
        held = self._held_out(cells, env, control, seed, Reading(), False).cells
        wanted = set(self._labels(labels))
        rows = next((rows for c, rows in zip(held.conditions, held.groups) if set(c) == wanted), None)
        if rows is None:
            raise IKLError(f"The data have fewer than {FEWEST} cells under {labels!r}.")
        real, controls = held.dense(rows[:2000]), held.dense(held.groups[0][:2000])
        made = self.fitted.generate(wanted, len(real), seed, held.rows(np.resize(held.groups[0], len(real))))
        return report_part("plots.cells").plot_cells(real, made, controls, ax=ax)

    def summary(self) -> str:
        if self._fitted is None:
            return f"An untrained discrepancy VAE with the recipe {self.recipe!r}."
        sizes = count(len(self._names), "latent"), count(len(self.graph.edges), "edge")
        data = count(len(self.genes), "gene"), count(len(self.fitted.labels), "label")
        about = f"{' and '.join(sizes)}, for {' and '.join(data)}"
        model = f"This discrepancy VAE (recipe {self.recipe!r}) has {about}."
        return f"Identified: {self.identified}. {self.identifiability} {model}"

    def sections(self) -> list[Section]:
        if self._fitted is None:
            return []
        graph, targets, genes = self.graph, self.targets, self.top_genes(3)
        rows = {
            name: {
                "parents": graph.parents[name]
                if len(graph.parents[name]) < 7
                else f"{len(graph.parents[name])} latents",
                "labels": [label for label, hit in targets.items() if name in hit],
                "genes": genes[name],
            }
            for name in self._names
        }
        notes = list(self.fitted.notes)
        if escaping := [f"{label} {rate:.0%}" for label, rate in self.escape_rates.items() if rate]:
            notes.append(f"Cells that escape their label: {listing(escaping)}.")
        if unused := [name for name in self._names if not genes[name]]:
            notes.append(f"Unused, as the method found no signal for them: {listing(unused)}.")
        return [
            ("", pd.DataFrame.from_dict(rows, orient="index").rename_axis("latent")),
            ("Notes", notes),
        ]

    def to_dict(self) -> dict[str, Any]:
        if self._fitted is None:
            return self._settings(self.latents)
        names = "graph targets identified identifiability absorbs_graph edge_stability target_stability best_epoch"
        found = {name: getattr(self, name) for name in names.split()}
        return jsonable(
            self._settings(len(self._names))
            | found
            | {
                "escape_rates": self.escape_rates.to_dict(),
                "genes": self.top_genes(),
                "notes": self.fitted.notes,
            }
        )
