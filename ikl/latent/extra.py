"""The VAE, loaded on use because its libraries are an optional extra."""

from os import PathLike
from typing import TYPE_CHECKING, TypeVar

from ikl.core.errors import IKLError
from ikl.core.progress import working

if TYPE_CHECKING:
    from ikl.latent.vae.model import DiscrepancyVAE

Model = TypeVar("Model")
VAE_NEEDS = ("torch", "safetensors")


class MissingExtra(IKLError, ImportError):
    """The VAE was asked for, and its libraries are not installed."""


@working("Loading torch")
def vae_class() -> "type[DiscrepancyVAE]":
    """`DiscrepancyVAE`, or an error that says how to install what it needs."""
    try:
        from ikl.latent.vae.model import DiscrepancyVAE
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in VAE_NEEDS:
            raise
        raise MissingExtra(
            f'The VAE needs {error.name}, from the extra ikl[vae]. In a clone of ikl, run: pip install ".[vae]"'
        ) from None
    return DiscrepancyVAE


def loaded(model: "Model | str | PathLike[str]") -> "Model | DiscrepancyVAE":
    """The model, or the saved VAE that a path stands for."""
    return vae_class().load(model) if isinstance(model, str | PathLike) else model
