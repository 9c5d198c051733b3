"""Evaluate causal models against experiments by the Interventional KL divergence."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ikl.core import __version__ as __version__

if TYPE_CHECKING:
    from ikl.api import *  # noqa: F403

# Names load on first use, so that `ikl --help` does not wait for pandas.
_HOMES = {
    "api": "score compare kl markov_projection decompose intervened_model restricted_ikl unblocked_path "
    "flipped_terms marginal verify suggest orient cpdag members count_members",
    "backends.categorical.model": "CategoricalModel Table",
    "backends.gaussian.model": "GaussianModel Linear",
    "core.errors": "IKLError",
    "core.graph": "Graph",
    "core.model": "do shift replace",
    "io.environments": "Environments read_environments",
    "io.graphs": "as_graph read_graph",
    "io.models": "read_model",
    "scoring.bound": "expectation_bound",
}
_HOME = {name: home for home, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name == "latent":
        return import_module("ikl.latent")
    if name not in _HOME:
        raise AttributeError(f"module 'ikl' has no attribute {name!r}")
    return getattr(import_module(f"ikl.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "latent"]
