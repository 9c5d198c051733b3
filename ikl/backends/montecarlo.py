"""Known models that have no exact route, scored on rows drawn from them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from ikl.backends import registry
from ikl.backends.automatic import automatic
from ikl.backends.base import CHUNK, Joint, SampleBackend
from ikl.backends.categorical.elimination import BUDGET
from ikl.backends.drawing import draw
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.layout import Family, Fit, Pool, nodes_of, rows_of
from ikl.backends.true_densities import TrueDensities, on_grid
from ikl.core.environments import Environments
from ikl.core.model import Model

LINEAR = 0.005  # the misfit in nats, on a true mechanism, past which `auto` leaves the Gaussian estimator


class MonteCarlo(SampleBackend):
    """Means of true log-densities wherever the models give a conditional, and an estimator elsewhere.

    The true graph, its supergraphs and the true model score 0 with no noise. The estimator's misfit on a
    node's true mechanism can be measured. It is reported as a bias, and tests and ties allow for it.

    >>> import ikl
    >>> envs = Environments({"obs": ikl.GaussianModel({"X": ikl.Linear()})}, {"obs": []})
    >>> MonteCarlo(envs, "auto", seed=0).joint().entropies.round(1).tolist()  # log(2πe) / 2
    [1.4]
    """

    name = title = "Monte Carlo"

    def __init__(self, envs: Environments, estimator: str, seed: int) -> None:
        self._choice, self._seed = estimator, seed
        models: Any = envs.sources
        self._custom = None in registry.exact_routes(envs)
        self._linear = all(isinstance(model, GaussianModel) for model in models.values())
        # True and estimated densities must be of the same rows, so the estimator may not thin them.
        likely = estimator if estimator != "auto" else "nonlinear" if self._custom else "gaussian"
        drawn, self._each = draw(envs, seed, registry.estimator_class(likely).max_rows)
        super().__init__(drawn)
        self._drawn = drawn
        self._tables: list[Any] = [drawn.sources[name] for name in self.layout.environments]
        self._true = TrueDensities(
            [models[name] for name in self.layout.environments], self._tables, self.rows
        )

    @cached_property
    def _estimator(self) -> SampleBackend:
        if self._choice != "auto" or self._linear:
            return registry.estimator(
                self._drawn, "gaussian" if self._choice == "auto" else self._choice, self._seed
            )
        backend = registry.estimator(self._drawn, automatic(self._drawn)[0], self._seed)
        # Against true densities, noise that is not Gaussian counts as misfit too.
        if backend.name == "gaussian" and np.abs(self._misfits(backend, "pooled")).max() > LINEAR:
            return registry.estimator(self._drawn, "nonlinear", self._seed)
        return backend

    def _misfits(self, backend: SampleBackend, fit: Fit) -> np.ndarray:
        """What an estimator adds to the loss of each node's true family."""
        families, true = (
            [self._true.usual_family(node) for node in range(len(self.layout.variables))],
            self._true,
        )
        own = self.layout.targeted(families)
        known = np.where(own, true.entropies, true.crosses)
        with np.errstate(invalid="ignore"):
            excess = (
                np.where(own, backend.entropies(families, own), backend.cross_entropies(families, fit))
                - known
            )
        return np.where(self._known(families, fit, own) & np.isfinite(excess), excess, 0).mean(1)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        if self._custom:
            why = "A custom model has no exact route"
        else:
            why = f"Exact inference would pass its memory budget of {BUDGET * 8 >> 20} MB for one table"
        notes = (f"{why}, so {self._each:,} rows were sampled from each environment's model.",)
        if "_estimator" not in vars(self):
            return notes
        estimated = (
            f"Conditionals that the models do not give come from the {self._estimator.name} estimator, "
            f"which adds {self._misfits(self._estimator, 'pooled').sum():.2g} nats to the true graph and can "
            "overcharge a node with many parents. Errors leave that bias out."
        )
        return (*notes, estimated, *self._estimator.notes)

    @property
    def draws(self) -> int:  # type: ignore[override]
        return self._estimator.draws

    @property
    def class_budget(self) -> int:  # type: ignore[override]
        return self._estimator.class_budget

    @property
    def resolution(self) -> float:  # type: ignore[override]
        return self._estimator.resolution

    @property
    def tie_margin(self) -> float:  # type: ignore[override]
        return self._estimator.tie_margin if "_estimator" in vars(self) else 0.0

    def _known(self, families: Sequence[Family], fit: Pool, own: np.ndarray) -> np.ndarray:
        """Family by environment: whether the models give the own conditional, or else the shared one."""
        settled = self._true.settled(families, self.layout.pool(families, fit))
        return np.where(own, self._true.direct(families), settled[:, None])

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        values = self._true.entropies[nodes_of(families)]
        unknown = where & ~self._true.direct(families)
        if (asked := unknown.any(1)).any():
            values[unknown] = self._estimator.entropies(_chosen(families, asked), unknown[asked])[
                unknown[asked]
            ]
        return values

    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        values = self._true.crosses[nodes_of(families)]
        if (asked := ~self._true.settled(families, self.layout.pool(families, fit))).any():
            values[asked] = self._estimator.cross_entropies(
                _chosen(families, asked), rows_of(fit, np.flatnonzero(asked))
            )
        return values

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        self._custom |= registry.exact_route(model) is None
        return super().model_cross_entropies(model)

    def model_log_densities(self, model: Model) -> list[np.ndarray]:
        return list(map(on_grid, super().model_log_densities(model)))

    def joint(self) -> Joint:
        return Joint(self._true.entropies.sum(0), self._joint_log_densities, self._null_cumulants, False)

    def _joint_log_densities(self) -> list[np.ndarray]:
        return [own.sum(0) for own in self._true.own]

    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        nodes, known = [node for node, _ in families], self._known(families, fit, own)
        asked, true = ~known.all(1), self._true
        estimates = iter([(env, rows[:0]) for env, rows in enumerate(true.own)])
        if asked.any():
            estimates = self._estimator.log_densities(
                _chosen(families, asked), rows_of(fit, np.flatnonzero(asked)), own[asked]
            )
        done, step = np.zeros(own.shape[1], int), max(CHUNK // max(len(families), 1), 1)
        for env, estimate in estimates:
            for start in range(0, estimate.shape[1], step):
                part = estimate[:, start : start + step]
                span = slice(done[env], done[env] + part.shape[1])
                chunk = np.where(own[:, env, None], true.own[env][nodes, span], true.shared[env][nodes, span])
                chunk[~known[:, env]] = part[~known[asked, env]]
                done[env] = span.stop
                yield env, chunk

    def _estimated(self, families: Sequence[Family], fit: Fit | Model) -> np.ndarray:
        """Per family, the share of environments in which the estimator scores it."""
        targeted, given = self.layout.targeted(families), isinstance(fit, Model)
        unknown = ~self._known(families, "pooled" if isinstance(fit, Model) else fit, targeted)
        return (unknown & (targeted | (not given))).mean(1)

    def _null_cumulants(self, families: Sequence[Family], fit: Fit | Model) -> tuple[np.ndarray, np.ndarray]:
        """An estimated family has its node's measured bias, and a scaled χ² with one degree per parameter."""
        share, cumulants = self._estimated(families, fit), np.zeros((len(families), 3))
        if (asked := share > 0).any():
            nodes = [node for node, _ in compress(families, asked)]
            sizes = self.sizes(_chosen(families, asked))
            noise = sizes * self.rows.parameter_variance[nodes]
            if fit == "observational":  # a fit to the controls carries its noise into every other environment
                noise *= (len(self.rows.sizes) / self.layout.observational.sum()) ** 2
            bias = self._misfits(self._estimator, "pooled" if isinstance(fit, Model) else fit)[nodes]
            cumulants[asked] = np.column_stack(
                [-bias.clip(0) * share[asked], noise, np.sqrt(8 * noise**3 / sizes)]
            )
        return np.zeros(3), cumulants

    def min_difference_variances(self, families: Sequence[Family], others: Sequence[Family]) -> np.ndarray:
        noise = self._null_cumulants([*families, *others], "pooled")[1][:, 1]
        return noise.reshape(2, -1).sum(0) * [a != b for a, b in zip(families, others)]

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        weights = self.layout.weights(self.layout.control_fit)
        nodes = [node for node, _ in families]
        values = np.where(weights[nodes].any(1, keepdims=True), self._true.agree[nodes], np.nan)
        if (asked := ~self._known(families, "pooled", np.ones(values.shape, bool)).all(1)).any():
            values[asked] = self._estimator.changes(_chosen(families, asked))
        return values

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        table, name = self._tables[env], self.layout.variables[family[0]]
        if not isinstance(fit, Model):
            return super().impossible(family, fit, env)
        row = int(np.argmin(fit.log_density(table)[name]))
        own, *given = (f"{v} = {table[v].iloc[row]}" for v in (name, *fit.graph.parents[name]))
        return f"the mechanism gives probability 0 to {own}{' given ' * bool(given)}{', '.join(given)}"

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        return self._estimator.approximate_losses(families)

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        return self._estimator.project(families, pool)

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        return self._estimator.sizes(families)

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        return (
            self._estimator.overstated(families, fit)
            if "_estimator" in vars(self)
            else np.zeros(len(families))
        )

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        return self._estimator.penalties(families)

    def associations(self) -> np.ndarray:
        return self._estimator.associations()

    def prefetch(self, parents: Sequence[Sequence[int]]) -> None:
        self._estimator.prefetch(parents)


def _chosen(families: Sequence[Family], asked: Any) -> list[Family]:
    return list(compress(families, asked))
