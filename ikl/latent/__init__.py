"""Learned representations: the discrepancy VAE, and scores for latent graphs."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ikl.core.errors import IKLError
from ikl.latent.kernels import mmd
from ikl.latent.prediction import Prediction
from ikl.latent.recovery import measure_recovery
from ikl.latent.result import LatentScore
from ikl.latent.scoring import compare, evaluate, score
from ikl.latent.simulate import Effect, World, paper_chain, random_world

if TYPE_CHECKING:
    from ikl.latent.vae.model import DiscrepancyVAE as DiscrepancyVAE

__all__ = [
    "Effect",
    "LatentScore",
    "Prediction",
    "World",
    "compare",
    "evaluate",
    "measure_recovery",
    "mmd",
    "paper_chain",
    "random_world",
    "score",
]
VAE_NEEDS = ("torch", "safetensors")


class MissingExtra(IKLError, ImportError):
    """The VAE was asked for, and its libraries are not installed."""


def __getattr__(name: str) -> Any:
    if name != "DiscrepancyVAE":
        raise AttributeError(f"module 'ikl.latent' has no attribute {name!r}")
    try:
        from ikl.latent.vae.model import DiscrepancyVAE
    except ImportError as error:
        if (error.name or "").partition(".")[0] not in VAE_NEEDS:
            raise
        raise MissingExtra(
            f'The VAE needs {error.name}, from the extra ikl[vae]. In a clone of ikl, run: pip install ".[vae]"'
        ) from None
    return DiscrepancyVAE


def __dir__() -> list[str]:
    # help() fetches every listed name, so list only what can be had.
    return [*__all__, *["DiscrepancyVAE"] * all(map(find_spec, VAE_NEEDS))]
