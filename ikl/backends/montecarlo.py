"""Known models that have no exact route, scored on rows drawn from them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from ikl.backends import choose
from ikl.backends.base import CHUNK, SampleBackend
from ikl.backends.categorical.elimination import BUDGET
from ikl.backends.layout import Family, Fit
from ikl.backends.nonlinear import check
from ikl.backends.nonlinear.backend import ROWS
from ikl.backends.rows import Rows
from ikl.backends.truths import Truths, on_grid
from ikl.core.categories import coded
from ikl.core.environments import Environments
from ikl.core.model import Model

LEAST = 2_000  # rows per environment, where the nonlinear estimator does not have to read them all
CELLS = 1 << 25  # a large model gets fewer rows, to keep within this many values
LINEAR = 0.005  # the misfit in nats, on a true mechanism, past which `auto` leaves the Gaussian estimator


class MonteCarlo(SampleBackend):
    """Means of true log-densities wherever the models give a conditional, and an estimator elsewhere.

    The true graph, its supergraphs and the true model score 0 with no noise. The estimator's misfit on a
    node's true mechanism can be measured, and is added to the error of that node's estimated families.

    >>> import ikl
    >>> envs = Environments({"obs": ikl.GaussianModel({"X": ikl.Linear()})}, {"obs": []})
    >>> MonteCarlo(envs, "auto", seed=0).joint_entropies().round(1).tolist()  # log(2πe) / 2
    [1.4]
    """

    name = "Monte Carlo"
    in_sample = False

    def __init__(self, envs: Environments, estimator: str, seed: int) -> None:
        self._choice, self._seed = estimator, seed
        models: Any = envs.sources
        self._kinds = set(map(choose.kind, models.values()))
        self._each = max(min(ROWS, CELLS // len(envs.variables)) // len(envs), LEAST)
        if "custom" in self._kinds or estimator == "nonlinear":
            # True and estimated densities must be of the same rows, so the estimator may not thin them.
            self._each = min(self._each, ROWS // len(envs))
        self._drawn = drawn = _drawn(envs, self._each, seed, "custom" in self._kinds)
        categorical = frozenset(drawn.categorical)
        self.rows = choose.kept(drawn, ("rows", categorical), lambda: Rows(drawn, categorical))
        self.layout = self.rows.layout
        self._tables: list[Any] = [drawn.sources[name] for name in self.layout.environments]
        self._truths = Truths([models[name] for name in self.layout.environments], self._tables, self.rows)
        self._custom_candidate = False

    @cached_property
    def _estimator(self) -> SampleBackend:
        choice = "gaussian" if self._choice == "auto" and self._kinds == {"gaussian"} else self._choice
        backend = choose.sampled(self._drawn, choice, self._seed)
        if choice == "auto" and backend.name == "gaussian" and not check.too_large(self.rows, 0):
            # Against true densities, noise that is not Gaussian counts as misfit too.
            nodes = range(len(self.layout.variables))
            if np.abs(self._misfits(backend, nodes, "pooled")).max() > LINEAR:
                return choose.sampled(self._drawn, "nonlinear", self._seed)
        return backend

    def _misfits(self, backend: SampleBackend, nodes: Sequence[int], fit: Fit) -> np.ndarray:
        """What an estimator adds to the loss of each node's true family."""
        families, truths = [self._truths.usual_family(node) for node in nodes], self._truths
        own = self.layout.targeted(families)
        known = np.where(own, truths.entropies[list(nodes)], truths.crosses[list(nodes)])
        with np.errstate(invalid="ignore"):
            excess = backend.cells(families, backend.cross_entropies(families, fit)) - known
        return np.where(self._known(families, fit, own) & np.isfinite(excess), excess, 0).mean(1)

    @property
    def notes(self) -> tuple[str, ...]:  # type: ignore[override]
        if "custom" in self._kinds or self._custom_candidate:
            why = "A custom model has no exact route"
        else:
            why = f"Exact inference would pass its memory budget of {BUDGET * 8 >> 20} MB for one table"
        notes = (f"{why}, so {self._each:,} rows were sampled from each environment's model.",)
        if "_estimator" not in vars(self):
            return notes
        estimated = (
            f"Conditionals that the models do not give come from the {self._estimator.name} estimator, "
            "which can overcharge a node with many parents."
        )
        return (*notes, estimated, *self._estimator.notes)

    @property
    def draws(self) -> int:  # type: ignore[override]
        return self._estimator.draws

    @property
    def resolution(self) -> float:  # type: ignore[override]
        return self._estimator.resolution

    def _known(self, families: Sequence[Family], fit: Fit, own: np.ndarray) -> np.ndarray:
        """Family by environment: whether the models give the own conditional, or else the shared one."""
        settled = self._truths.settled(families, self.layout.weights(fit))
        return np.where(own, self._truths.direct(families), settled[:, None])

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        values = self._truths.entropies[[node for node, _ in families]]
        unknown = where & ~self._truths.direct(families)
        if (asked := unknown.any(1)).any():
            values[unknown] = self._estimator.entropies(_chosen(families, asked), unknown[asked])[
                unknown[asked]
            ]
        return values

    def cross_entropies(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        values = self._truths.crosses[[node for node, _ in families]]
        if (asked := ~self._truths.settled(families, self.layout.weights(fit))).any():
            values[asked] = self._estimator.cross_entropies(_chosen(families, asked), fit)
        return values

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        self._custom_candidate |= choose.kind(model) == "custom"
        return super().model_cross_entropies(model)

    def model_log_densities(self, model: Model) -> list[np.ndarray]:
        return list(map(on_grid, super().model_log_densities(model)))

    def joint_entropies(self) -> np.ndarray:
        return self._truths.entropies.sum(0)

    def joint_log_densities(self) -> list[np.ndarray]:
        return [own.sum(0) for own in self._truths.own]

    def log_densities(
        self, families: Sequence[Family], fit: Fit, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        nodes, known = [node for node, _ in families], self._known(families, fit, own)
        asked, truths = ~known.all(1), self._truths
        estimates = iter([(env, rows[:0]) for env, rows in enumerate(truths.own)])
        if asked.any():
            estimates = self._estimator.log_densities(_chosen(families, asked), fit, own[asked])
        done, step = np.zeros(own.shape[1], int), max(CHUNK // max(len(families), 1), 1)
        for env, estimate in estimates:
            for start in range(0, estimate.shape[1], step):
                part = estimate[:, start : start + step]
                span = slice(done[env], done[env] + part.shape[1])
                chunk = np.where(
                    own[:, env, None], truths.own[env][nodes, span], truths.shared[env][nodes, span]
                )
                chunk[~known[:, env]] = part[~known[asked, env]]
                done[env] = span.stop
                yield env, chunk

    def _variances(self, families: Sequence[Family], fit: Fit | Model) -> np.ndarray:
        """Per family, what estimating it adds: the variance of its parameters' noise, and its squared misfit."""
        targeted, given = self.layout.targeted(families), isinstance(fit, Model)
        chosen: Fit = "pooled" if isinstance(fit, Model) else fit
        share = (~self._known(families, chosen, targeted) & (targeted | (not given))).mean(1)
        variances, asked = np.zeros((2, len(families))), share > 0
        if asked.any():
            estimated = _chosen(families, asked)
            nodes, at = np.unique([node for node, _ in estimated], return_inverse=True)
            # A fit to the controls alone carries its noise into every other environment.
            scale = (len(self.rows.sizes) / self.layout.observational.sum()) ** 2 if chosen != "pooled" else 1
            noise = self.sizes(estimated) * self.noise_weights()[nodes[at]]
            misfit = np.abs(self._misfits(self._estimator, nodes.tolist(), chosen))[at] + self.resolution
            # What the estimator's own floor holds beyond noise is the bias that it suspects in this family.
            floor = self._estimator.difference_floors(estimated, [(node, ()) for node, _ in estimated])
            variances[:, asked] = (
                noise * scale,
                (misfit**2 + np.maximum(floor - noise, 0)) * share[asked] ** 2,
            )
        return variances

    def null_cumulants(self, families: Sequence[Family], fit: Fit | Model) -> tuple[np.ndarray, np.ndarray]:
        noise, misfit = self._variances(families, fit)
        third = np.zeros(len(families))
        if (asked := noise > 0).any():  # the noise is a scaled χ² with one degree per parameter
            third[asked] = np.sqrt(8 * noise[asked] ** 3 / self.sizes(_chosen(families, asked)))
        return np.zeros(3), np.column_stack([np.zeros(len(families)), noise + misfit, third])

    def difference_floors(self, families: Sequence[Family], others: Sequence[Family]) -> np.ndarray:
        floors = self._variances([*families, *others], "pooled").sum(0).reshape(2, -1).sum(0)
        return floors * [a != b for a, b in zip(families, others)]

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        weights = self.layout.weights("observational" if self.layout.observational.any() else "pooled")
        nodes = [node for node, _ in families]
        values = np.where(weights[nodes].any(1, keepdims=True), self._truths.agree[nodes], np.nan)
        if (asked := ~self._known(families, "pooled", np.ones(values.shape, bool)).all(1)).any():
            values[asked] = self._estimator.changes(_chosen(families, asked))
        return values

    def impossible(self, families: Sequence[Family], fit: Fit | Model, node: int, env: int) -> str:
        table, name = self._tables[env], self.layout.variables[node]
        if not isinstance(fit, Model):
            return super().impossible(families, fit, node, env)
        row = int(np.argmin(fit.log_density(table)[name]))
        own, *given = (f"{v} = {table[v].iloc[row]}" for v in (name, *fit.graph.parents[name]))
        return f"the mechanism gives probability 0 to {own}{' given ' * bool(given)}{', '.join(given)}"

    def sketch(self, families: Sequence[Family]) -> np.ndarray | None:
        return self._estimator.sketch(families)

    def project(self, families: Sequence[Family], weights: np.ndarray) -> Model:
        return self._estimator.project(families, weights)

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        return self._estimator.sizes(families)

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        return self._estimator.penalties(families)

    def associations(self) -> np.ndarray:
        return self._estimator.associations()

    def expect(self, pools: Sequence[Sequence[int]]) -> None:
        self._estimator.expect(pools)


def _chosen(families: Sequence[Family], asked: Any) -> list[Family]:
    return list(compress(families, asked))


def _drawn(envs: Environments, each: int, seed: int, custom: bool) -> Environments:
    """The rows. A custom model's few whole numbers are states, whether or not it declares them."""
    drawn = envs.sample(each, seed)
    numeric = [v for v in drawn.variables if custom and v not in drawn.categorical]
    if found := coded(list(drawn.sources.values()), numeric):
        return drawn.derived(drawn.sources, categorical=[*drawn.categorical, *found])
    return drawn
