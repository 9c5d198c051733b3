"""`ikl vae train` and `ikl vae score`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from ikl.cli import common
from ikl.core.errors import IKLError

app = typer.Typer(
    no_args_is_help=True, help="Learn latent causal variables from cells, and score their graph."
)


Env = Annotated[
    str | None, common.option("Data", "The column that holds each cell's perturbation.", "COLUMN")
]
Control = Annotated[list[str] | None, common.option("Data", "The label of unperturbed cells.", "LABEL")]
Genes = Annotated[list[str] | None, common.option("Data", "Use only these genes.", "A,B")]
GeneNames = Annotated[
    str | None, common.option("Data", "The AnnData var column that names the genes.", "COLUMN")
]
Device = Annotated[str, common.option("Method", "auto (the default), cpu, cuda or cuda:N.", "NAME")]


@app.command()
def train(
    data: common.Data,
    output: Annotated[
        Path, common.option("Output", "The folder to save the model in.", "FOLDER", "--output", "--out", "-o")
    ],
    env: Env = None,
    control: Control = None,
    targets: Annotated[
        Path | None, common.option("Data", "Known targets, such as A,U0, or JSON.", "FILE")
    ] = None,
    genes: Genes = None,
    layer: common.Layer = None,
    gene_names: GeneNames = None,
    counts: Annotated[
        bool | None, common.option("Data", "Whether the data are raw counts, if not as they look.")
    ] = None,
    latents: Annotated[
        int | None, common.option("Method", "How many; by default one per label.", "N")
    ] = None,
    recipe: Annotated[str, common.option("Method", "identify (the default) or paper.", "NAME")] = "identify",
    epochs: Annotated[
        int | None, common.option("Method", "The paper recipe's epochs, or the most rounds of a search.", "N")
    ] = None,
    settings: Annotated[
        list[str] | None, common.option("Method", "Another option of the recipe.", "NAME=VALUE", "--set")
    ] = None,
    validation: Annotated[
        float, common.option("Method", "The share of cells that picks the epoch or restart (0.1).", "SHARE")
    ] = 0.1,
    seed: Annotated[int, common.option("Method", "Reproduces a run.", "N")] = 0,
    device: Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Train a discrepancy VAE. After an interruption, the same command resumes."""
    from ikl.latent import DiscrepancyVAE
    from ikl.latent.vae import storage

    options = dict(map(_setting, settings or [])) | ({} if epochs is None else {"epochs": epochs})
    if taken := options.keys() & {"latents", "recipe", "seed", "device"}:
        raise IKLError(f"Use --{min(taken)}, not --set.")
    vae = DiscrepancyVAE(latents, recipe=recipe, seed=seed, device=device, **options)
    reading = _reading(genes, layer, gene_names)
    vae.fit(
        data,
        env,
        control or None,
        targets=targets,
        counts=counts,
        validation=validation,
        checkpoint=output,
        **reading,
    )
    vae.save(output)
    storage.remove(output, "checkpoint")
    common.show(vae, as_json)


@app.command()
def score(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A saved model, or the authors' best_model.pt.")
    ],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Held-out cells: a table or an .h5ad file.")],
    graphs: Annotated[
        list[Path] | None, typer.Argument(metavar="[GRAPH]...", help="Rival graphs on U0, U1, ...")
    ] = None,
    env: Env = None,
    control: Control = None,
    genes: Annotated[
        list[str] | None, common.option("Data", "A best_model.pt's genes, in training order.", "A,B")
    ] = None,
    layer: common.Layer = None,
    gene_names: GeneNames = None,
    rows: common.Rows = None,
    names: common.NodeNames = None,
    threshold: common.Threshold = None,
    both_ways: common.BothWays = None,
    estimator: common.Estimator = "auto",
    fit: common.Fit = "pooled",
    seed: common.Seed = 0,
    device: Device = "auto",
    as_json: common.Json = False,
) -> None:
    """Score a model's latent graph and its predictions on held-out cells."""
    options = common.reading(locals()) | _reading(genes, layer, gene_names)
    from ikl.latent import DiscrepancyVAE, compare

    vae = DiscrepancyVAE.load(model, device)
    result = compare(
        vae, data, graphs or [], env, control or None, estimator=estimator, fit=fit, seed=seed, **options
    )
    common.show(result, as_json)


def _reading(genes: list[str] | None, layer: str | None, gene_names: str | None) -> dict[str, Any]:
    given = {"genes": common.split(genes), "layer": layer, "gene_names": gene_names}
    return {name: value for name, value in given.items() if value is not None}


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise IKLError(f"--set takes NAME=VALUE, such as hidden=64, not {text!r}.")
    name = name.strip().replace("-", "_")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value.strip()
