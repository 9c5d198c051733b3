"""Scores, divergences and projections."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

from ikl.api.inputs import (
    aligned_graph,
    as_candidate,
    as_candidates,
    as_environments,
    as_test_and_train,
    named_candidates,
    one_environment,
    required_model,
)
from ikl.backends.layout import Fit
from ikl.backends.marginal import marginal as marginal_model
from ikl.core import environments as core
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph
from ikl.scoring import evaluate, projection, restricted
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.results.score import Score
from ikl.scoring.settings import Settings


def score(
    envs: core.Environments,
    candidate: Any,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    *,
    truth: Any = None,
    reference: Any = None,
    train: core.Environments | None = None,
    off_targets: bool = False,
    members: Literal["best", "mean"] = "best",
    acyclic: bool = False,
    groups: Name | None = None,
    covariates: Iterable[Name] | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> Score:
    """The Interventional KL divergence of one graph or model (Wildberger et al. 2023, Definition 15).

    IKL = mean over environments e of [Σ over i not targeted in e of E KL(P_e(X_i | pa_i) ‖ Q(X_i | pa_i))
    + KL(P_e ‖ its Markov projection on the graph)]. The arguments are those of `compare`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "do": [ikl.do("X", 2.0)]})
    >>> round(ikl.score(envs, [("Y", "X")], fit="observational").value, 6)
    0.548287
    """
    same = {name: value for name, value in locals().items() if name != "candidate"}
    return compare(candidates={"candidate": candidate}, **same).first


@working("Scoring")
def compare(
    envs: core.Environments,
    candidates: Mapping[Any, Any] | Iterable[Any],
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    *,
    truth: Any = None,
    reference: Any = None,
    train: core.Environments | None = None,
    off_targets: bool = False,
    members: Literal["best", "mean"] = "best",
    acyclic: bool = False,
    groups: Name | None = None,
    covariates: Iterable[Name] | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> Leaderboard:
    """Rank graphs and models by IKL, with paired errors and a scale.

    `candidates` maps names to graphs, models or files; a list of files is named by their stems.
    `fit` gives a bare graph its mechanisms: "pooled" over the environments that leave a node alone, or
    "observational". `estimator` is "auto", "gaussian", "categorical", "counts" or "nonlinear". `truth` adds distances
    from a known graph. `reference` fixes the graph behind a lower bound. `groups` names a column whose rows
    are not independent, and `covariates` columns that every mechanism is conditioned on. `rows` and the
    keywords after it go to `as_graph`.

    With `train`, mechanisms are fitted on those environments and scored on `envs`. `off_targets` infers, for each
    candidate, the further targets of every experiment. `members` scores a CPDAG by its best member or their mean.
    `acyclic` scores a graph with cycles by its best acyclic part, and lists the other edges in `.dropped`.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]}).sample(500)
    >>> ikl.compare(envs, {"back": [("Y", "X")], "forth": [("X", "Y")]}).table.index.tolist()
    ['forth', 'back']
    """
    read = partial(
        as_graph,
        rows=rows,
        names=names,
        threshold=threshold,
        both_ways=both_ways,
        rename=rename,
        weight=weight,
        encoding=encoding,
    )
    envs, train = as_test_and_train(envs, train, groups, covariates, off_targets)
    given = as_candidates(named_candidates(candidates), read, encoding, members, seed)
    if reference is not None:
        reference = aligned_graph(envs, read(reference))
        if not reference.is_dag:
            raise IKLError("The reference must be a DAG, such as the .reference of an earlier result.")
    truth = None if truth is None else read(truth)
    return evaluate.compare(
        envs, given, Settings(fit, estimator, seed, reference, off_targets, acyclic), truth, train
    )


@working("Scoring")
def kl(p: Any, q: Any, estimator: str = "auto", seed: int = 0) -> Score:
    """KL(p ‖ q) in nats, where `p` is a model or a table and `q` is a model. `float()` gives the value.

    >>> import ikl
    >>> p = ikl.GaussianModel({"X": ikl.Linear(intercept=1.0)})
    >>> round(float(ikl.kl(p, ikl.GaussianModel({"X": ikl.Linear()}))), 6)
    0.5
    """
    model = required_model(q, "q")
    envs = one_environment(p, list(model.states))
    return projection.kl(envs, model, Settings("pooled", estimator, seed))


@working("Fitting")
def markov_projection(
    p: Any, graph: Any, fit: Fit = "pooled", estimator: str = "auto", seed: int = 0
) -> Model:
    """The model on `graph` that is nearest to `p` in KL: Π p(X_i | pa_i) (Definition 12, Lemma 13).

    `p` is a model or a table. Given environments, it is the model that `score` fits to a bare graph.
    Linear measurements get linear-Gaussian mechanisms, and categories get tables. Other data are refused,
    unless `estimator="gaussian"` asks for the nearest linear model.

    >>> import ikl
    >>> p = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> ikl.markov_projection(p, [("Y", "X")]).mechanisms["X"]
    Linear(weights={'Y': 0.5}, intercept=0.0, variance=0.5)
    """
    envs = p if isinstance(p, core.Environments) else one_environment(p)
    return projection.markov_projection(envs, as_graph(graph), Settings(fit, estimator, seed))


@working("Scoring")
def decompose(
    envs: core.Environments, candidate: Any, fit: Fit = "pooled", estimator: str = "auto", seed: int = 0
) -> projection.Decomposition:
    """Lemma 14: KL(P_e ‖ Q) = the targets' terms + the other terms + the residual, for each environment.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"e": [ikl.shift("X", 2.0)]})
    >>> ikl.decompose(envs, truth).table.loc["e", ["intervened", "ikl", "kl"]].round(6).abs().tolist()
    [2.0, 0.0, 2.0]
    """
    return projection.decompose(
        as_environments(envs), as_candidate(candidate), Settings(fit, estimator, seed)
    )


@working("Fitting")
def intervened_model(
    envs: core.Environments,
    candidate: Any,
    environment: Name,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
) -> Model:
    """Theorem 16's Q_e: the candidate with one environment's own mechanisms at its targets.

    IKL is the mean over environments of KL(P_e ‖ Q_e).

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"e": [ikl.shift("X", 2.0)]})
    >>> ikl.intervened_model(envs, truth, "e").mechanisms["X"].intercept
    2.0
    """
    return projection.intervened_model(
        as_environments(envs), as_candidate(candidate), environment, Settings(fit, estimator, seed)
    )


@working("Scoring")
def restricted_ikl(
    envs: core.Environments,
    candidate: Any,
    fit: Fit = "observational",
    estimator: str = "auto",
    seed: int = 0,
) -> restricted.RestrictedScore:
    """Corollary 20: the terms at the ends of the edges that the environments can check, hidden variables or not.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]})
    >>> abs(round(ikl.restricted_ikl(envs, truth).value, 9))
    0.0
    """
    return restricted.restricted_ikl(
        as_environments(envs), as_candidate(candidate), Settings(fit, estimator, seed)
    )


@working("Summing out")
def marginal(model: Any, nodes: Iterable[Name]) -> Model:
    """A model's distribution on some of its variables, such as an environment that observes only those.

    >>> import ikl
    >>> model = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 2.0})})
    >>> ikl.marginal(model, ["Y"]).mechanisms["Y"].variance
    5.0
    """
    return marginal_model(required_model(model, "The first argument"), nodes)
