"""Picking the backend for a set of environments."""

from ikl.backends import registry
from ikl.backends.automatic import automatic, automatic_for_all, scant
from ikl.backends.base import Backend
from ikl.backends.drawing import draw
from ikl.backends.montecarlo import MonteCarlo
from ikl.backends.panels import Panels, SampledPanels, panel_environments
from ikl.core.environments import Environments
from ikl.core.model import Model


def choose(envs: Environments, estimator: str, seed: int, exact: bool = True) -> tuple[Backend, str]:
    """The backend, and why it was chosen. `exact=False` makes models sample."""
    routes = registry.exact_routes(envs)
    if not routes:
        return _estimator(envs, estimator, seed)
    known = all(isinstance(source, Model) for source in envs.sources.values())
    if known and exact and None not in routes:
        return envs.cached("panels", lambda: Panels(envs)) if envs.partial else registry.exact(envs), ""
    if known and not envs.partial:
        return envs.cached(("monte carlo", estimator, seed), lambda: MonteCarlo(envs, estimator, seed)), ""
    drawn, each = draw(envs, seed)
    backend, reason = _estimator(drawn, estimator, seed)
    return backend, f"{reason}, with {each:,} rows drawn from each environment that is a model"


def _estimator(envs: Environments, name: str, seed: int) -> tuple[Backend, str]:
    reason = "as asked"
    if name == "auto":
        name, reason = automatic_for_all(panel_environments(envs)) if envs.partial else automatic(envs)
        if name == "gaussian" and scant(envs):
            name, reason = registry.WARY, f"{reason}; with so few rows, its tests allow for curves"
    if envs.partial:
        return envs.cached(("panels", name, seed), lambda: SampledPanels(envs, name, seed)), reason
    return registry.estimator(envs, name, seed), reason
