"""The backends by name. Each is imported on first use, and stays on the environments with its statistics."""

from pkgutil import resolve_name

from ikl.backends.base import Backend, SampleBackend
from ikl.backends.categorical.model import CategoricalModel
from ikl.backends.gaussian.model import GaussianModel
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model

ESTIMATORS = {
    "gaussian": "ikl.backends.gaussian.sampled:SampledGaussian",
    "categorical": "ikl.backends.categorical.sampled:SampledCategorical",
    "counts": "ikl.backends.counts.backend:Counts",
    "nonlinear": "ikl.backends.nonlinear.backend:Nonlinear",
}
WARY = "wary gaussian"
AUTO_ONLY = {WARY: "ikl.backends.nonlinear.wary:WaryGaussian"}
EXACT: dict[type[Model], str] = {
    GaussianModel: "ikl.backends.gaussian.exact:ExactGaussian",
    CategoricalModel: "ikl.backends.categorical.exact:ExactCategorical",
}


def estimator_class(name: str) -> type[SampleBackend]:
    """The class behind `estimator=name`."""
    found: type[SampleBackend] = resolve_name((ESTIMATORS | AUTO_ONLY)[name])
    return found


def estimator(envs: Environments, name: str, seed: int = 0) -> SampleBackend:
    """The named estimator, on environments that are all tables."""
    factory = estimator_class(name)
    return envs.cached((name, seed if factory.seeded else 0), lambda: factory(envs, seed))


def exact_route(model: Model) -> str | None:
    """The entry of `EXACT` that serves a model, if any does."""
    return next((path for kind, path in EXACT.items() if isinstance(model, kind)), None)


def exact_routes(envs: Environments) -> set[str | None]:
    """The `exact_route` of each environment that is a model."""
    routes = {exact_route(source) for source in envs.sources.values() if isinstance(source, Model)}
    if len(routes - {None}) > 1:
        raise IKLError("Some environments are Gaussian models and others categorical. Use one kind.")
    return routes


def exact(envs: Environments) -> Backend:
    """The exact backend, on environments that are all models of one kind in `EXACT`."""
    (route,) = exact_routes(envs)
    backend: Backend = envs.cached("exact", lambda: resolve_name(str(route))(envs))
    return backend
