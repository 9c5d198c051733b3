"""The default recipe, whose likelihood can tell one latent graph from another."""

from ikl.latent.vae.identify.recipe import Identify

__all__ = ["Identify"]
