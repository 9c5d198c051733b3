"""Picking the backend for a set of environments. Backends stay on the environments, with their statistics."""

from collections.abc import Callable, Hashable
from typing import TypeVar

from ikl.backends.base import Backend, SampleBackend
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import Name, listing

ESTIMATORS = ("auto", "gaussian", "categorical", "nonlinear")
MAX_STATES = 1000
T = TypeVar("T")


def kept(envs: Environments, key: Hashable, make: Callable[[], T]) -> T:
    """`make()`, once for these environments."""
    if key not in envs.cache:
        envs.cache[key] = make()
    return envs.cache[key]  # type: ignore[no-any-return]


def kind(model: Model) -> str:
    """The name of the exact backend that suits a model, or "custom"."""
    from ikl.backends.categorical.model import CategoricalModel
    from ikl.backends.gaussian.model import GaussianModel

    if isinstance(model, GaussianModel):
        return "gaussian"
    return "categorical" if isinstance(model, CategoricalModel) else "custom"


def choose(
    envs: Environments, estimator: str, seed: int, families: int = 0, exact: bool = True
) -> tuple[Backend, str]:
    """The backend, and why it was chosen. `families` is the size of the job; `exact=False` makes models sample."""
    models = [source for source in envs.sources.values() if isinstance(source, Model)]
    if not models:
        return _sampled(envs, estimator, seed, families)
    if len(models) < len(envs):
        drawn = kept(envs, ("drawn", seed), lambda: _all_tables(envs, seed))
        backend, why = _sampled(drawn, estimator, seed, families)
        return backend, f"{why}, with rows drawn from the environments that are models"
    kinds = set(map(kind, models))
    if {"gaussian", "categorical"} <= kinds:
        raise IKLError("Some environments are Gaussian models and others categorical. Use one kind.")
    if exact and kinds == {"gaussian"}:
        from ikl.backends.gaussian.exact import ExactGaussian

        return kept(envs, "exact", lambda: ExactGaussian(envs)), ""
    if exact and kinds == {"categorical"}:
        from ikl.backends.categorical.exact import ExactCategorical

        return kept(envs, "exact", lambda: ExactCategorical(envs)), ""
    from ikl.backends.montecarlo import MonteCarlo

    return kept(envs, ("monte carlo", estimator, seed), lambda: MonteCarlo(envs, estimator, seed)), ""


def sampled(envs: Environments, estimator: str, seed: int) -> SampleBackend:
    """The estimator for environments that are all tables."""
    return _sampled(envs, estimator, seed, 0)[0]


def _all_tables(envs: Environments, seed: int) -> Environments:
    models = {name: source for name, source in envs.sources.items() if isinstance(source, Model)}
    rows = max(10_000, *(len(s) for s in envs.sources.values() if not isinstance(s, Model)))
    return envs.derived({**envs.sources, **envs.derived(models).sample(rows, seed).sources})


def _rows(envs: Environments, categorical: frozenset[Name]) -> Rows:
    return kept(envs, ("rows", categorical), lambda: Rows(envs, categorical))


def _sampled(envs: Environments, estimator: str, seed: int, families: int) -> tuple[SampleBackend, str]:
    why, categorical = "as asked", frozenset(envs.categorical)
    if estimator == "auto":
        estimator, why = _automatic(envs, families)
    if estimator == "gaussian":
        from ikl.backends.gaussian.sampled import SampledGaussian

        rows = _rows(envs, categorical - set(envs.variables))
        if categorical & set(envs.variables):
            _refuse_text(envs)
        return kept(envs, estimator, lambda: SampledGaussian(rows)), why
    if estimator == "categorical":
        from ikl.backends.categorical.sampled import SampledCategorical

        rows = _rows(envs, frozenset(envs.variables + envs.covariates))
        _refuse_measurements(rows, categorical)
        return kept(envs, estimator, lambda: SampledCategorical(rows)), why
    from ikl.backends.nonlinear.backend import Nonlinear

    return kept(envs, (estimator, seed), lambda: Nonlinear(_rows(envs, categorical), seed)), why


def _automatic(envs: Environments, families: int) -> tuple[str, str]:
    categorical = frozenset(envs.categorical)
    if categorical >= {*envs.variables, *envs.covariates}:
        return "categorical", "since every variable is categorical"
    if mixed := [name for name in envs.variables if name in categorical]:
        return "nonlinear", f"since the table mixes measurements with the categories {listing(mixed, 3)}"
    from ikl.backends.nonlinear import check

    rows = _rows(envs, categorical)
    misfit = kept(envs, "misfit", lambda: check.misfit(rows))
    if misfit is None:
        return "gaussian", "since a check found no clear misfit"
    if limit := check.too_large(rows, families):
        return "gaussian", f"as a linear approximation: {misfit.rstrip('.')}, but {limit.rstrip('.')}"
    return "nonlinear", f"since {misfit.rstrip('.')}"


def _refuse_text(envs: Environments) -> None:
    text = set(envs.derived(envs.sources, categorical=False).categorical) & set(envs.variables)
    if text:
        raise IKLError(
            f"Linear-Gaussian mechanisms need numbers, but {listing(v for v in envs.variables if v in text)} "
            'holds categories. Leave those columns out or, to score a graph, use estimator="auto".'
        )


def _refuse_measurements(rows: Rows, declared: frozenset[Name]) -> None:
    for name, states in zip(rows.columns, rows.states):
        if name not in declared and len(states or ()) > min(MAX_STATES, rows.sizes.sum() / 2):
            raise IKLError(
                f"Column {str(name)!r} has {len(states or ()):,} distinct values, too many for the categorical "
                'estimator. Use estimator="auto", or bin the column.'
            )
