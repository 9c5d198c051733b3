"""A backend with the families that it has already answered for."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, wraps
from itertools import compress
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
import pandas as pd

from ikl.backends.base import Backend, NoModel, SampleBackend, TooLarge
from ikl.backends.categorical.model import CategoricalModel
from ikl.backends.choose import choose
from ikl.backends.gaussian.model import GaussianModel
from ikl.backends.layout import Family, Fit
from ikl.backends.registry import exact_route
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.core.names import listing
from ikl.scoring.candidates import Candidate
from ikl.scoring.results.method import Method
from ikl.scoring.settings import Settings

T = TypeVar("T")
P = ParamSpec("P")
ZERO = 1e-9  # an exact value below this is rounding error
FEW_ROWS = 20


class Scorer:
    """Caches families' losses on the environments, so that a later call computes only its new families."""

    def __init__(self, envs: Environments, settings: Settings, backend: Backend, reason: str = "") -> None:
        self.envs, self.settings, self.backend, self._reason = envs, settings, backend, reason
        self.layout = backend.layout
        self.sampled = backend if isinstance(backend, SampleBackend) else None
        self.held = np.zeros(self.layout.targets.shape, bool)  # targets that were inferred from a constant
        self.zero = max(ZERO, backend.rounding)
        self._models: dict[int, tuple[Model, np.ndarray]] = {}  # by id, with the model to keep it alive

    @classmethod
    def choose(
        cls, envs: Environments, settings: Settings, candidates: Iterable[Candidate] = (), exact: bool = True
    ) -> "Scorer":
        """The scorer for some candidates: exact where they, the environments and `exact` allow."""
        given = list(candidates)
        models = [candidate for candidate in given if isinstance(candidate, Model)]
        exact &= all(map(exact_route, models))
        if given and len(models) == len(given) and all(envs.targets.values()):
            settings = replace(settings, fit="pooled")  # nothing is fitted, so no controls are needed
        envs = envs.without_copies()
        scorer = cls(envs, settings, *choose(envs, settings.estimator, settings.seed, exact))
        trained = scorer.layout.observational[scorer.layout.training]
        if settings.fit == "observational" and len(trained) and not trained.any():
            raise IKLError(
                'fit="observational" needs a training environment with no targets. Use fit="pooled".'
            )
        return scorer._with_constant_targets(exact) if scorer.open.any() else scorer

    @property
    def open(self) -> np.ndarray:
        """The environments whose targets are inferred."""
        return self.layout.unknown | (self.settings.off_targets & ~self.layout.observational)

    def _with_constant_targets(self, exact: bool) -> "Scorer":
        """A measurement that an open environment holds constant is a target there, whatever the graph."""
        layout, envs, names = self.layout, self.envs, self.layout.variables
        if self.sampled is None or layout.partial:
            constant = self.entropies([(node, ()) for node in range(len(names))], layout.observed) == 0
        else:
            constant = np.array(
                [np.ptp(block[: len(names)], axis=1) == 0 for block in self.sampled.rows.subsample]
            ).T
        constant &= layout.observed & (layout.observed & ~constant).any(1, keepdims=True)
        held = constant & self.open & ~layout.targets & self.continuous()[:, None]
        if envs.counts or not held.any():  # a rare gene can be 0 throughout by chance
            return self
        targets = {
            e: (*envs.targets[e], *compress(names, hit)) for e, hit in zip(layout.environments, held.T)
        }
        envs = envs.cached(
            ("held", held.tobytes()), lambda: self.envs.derived(self.envs.sources, targets=targets)
        )
        scorer = Scorer(
            envs, self.settings, *choose(envs, self.settings.estimator, self.settings.seed, exact)
        )
        scorer.held = held
        return scorer

    def quick(self) -> "Scorer":
        """This scorer on `SampleBackend.quick`."""
        if self.sampled is None or self.sampled.quick is self.sampled:
            return self
        other = copy(self)
        other.backend = other.sampled = self.sampled.quick
        return other

    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, once for this backend."""
        return self.envs.cached((self.backend, key), make)

    def _looked_up(
        self, key: str, families: Sequence[Family], compute: Callable[[list[Family]], np.ndarray]
    ) -> np.ndarray:
        known: dict[Family, float] = self.cached(key, dict)
        if new := [family for family in dict.fromkeys(families) if family not in known]:
            known.update(zip(new, compute(new).tolist()))
        return np.fromiter(map(known.__getitem__, families), float, len(families))

    def losses(self, families: Sequence[Family], fit: Fit | None = None) -> np.ndarray:
        """Each family's share of the IKL under the declared targets, before the joint entropy is taken off."""
        chosen = fit or self.settings.fit
        return self._looked_up(chosen, families, lambda new: self.backend.losses(new, chosen))

    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        """`Backend.entropies`. Where they are asked for in every environment, they are cached."""
        if not where.all():
            return self.backend.entropies(families, where)
        known: dict[Family, np.ndarray] = self.cached("entropies", dict)
        if new := [family for family in dict.fromkeys(families) if family not in known]:
            known.update(zip(new, self.backend.entropies(new, where[: len(new)])))
        return np.array([known[family] for family in families]).reshape(where.shape)

    @cached_property
    def _approximates(self) -> bool:
        return self.backend.approximate_losses([(0, ())]) is not None

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray:
        """The pooled losses, or the backend's quick stand-in for them."""
        if not self._approximates:
            return self.losses(families, "pooled")
        return self._looked_up(
            "approximate", families, lambda new: np.asarray(self.backend.approximate_losses(new))
        )

    def rough_losses(self, families: Sequence[Family]) -> np.ndarray:
        """`Backend.rough_losses`, or else the approximate ones."""
        found = self.backend.rough_losses(families)
        return self.approximate_losses(families) if found is None else found

    def continuous(self) -> np.ndarray:
        """Per variable, whether the backend takes it as a measurement."""
        if self.sampled is None or self.layout.partial:
            return np.array([name not in self.envs.categorical for name in self.layout.variables])
        return np.array([states is None for states in self.sampled.rows.states[: len(self.layout.variables)]])

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        """A model's cross-entropies, variable by environment. It must be of the data's kind."""
        if isinstance(model, CategoricalModel) and self.continuous().all():
            raise IKLError(
                "The model is categorical, but the data are measurements. If they are codes, pass categorical=True."
            )
        if isinstance(model, GaussianModel) and not self.continuous().all():
            raise IKLError(
                f"The model is Gaussian, but the data hold categories ({listing(self.envs.categorical)}). "
                "If those are measurements, pass categorical=False."
            )
        if id(model) not in self._models:
            self._models[id(model)] = model, self.backend.model_cross_entropies(model)
        return self._models[id(model)][1]

    def pool(self, families: Sequence[Family], fit: Fit | None = None) -> np.ndarray:
        """The fit's pool as a mask. A node that every environment targets has none, and gets them all."""
        pool = self.layout.pool(families, fit or self.settings.fit) > 0
        return pool | ~pool.any(1, keepdims=True)

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        """`Backend.project`, where a model can hold the result."""
        if self.envs.covariates:
            raise NoModel("A fitted model cannot hold covariates. Make them variables, or leave them out.")
        return self.backend.project(families, pool)

    def method(self, lower_bound: bool = False, scope: str = "") -> Method:
        """What was computed."""
        return Method(
            self.backend.name, self.backend.title, not self.sampled, self._reason, lower_bound, scope
        )

    def notes(self) -> tuple[str, ...]:
        """What the user should know about the data and the backend."""
        sizes = self.sampled.rows.sizes.tolist() if self.sampled else []
        least = min(FEW_ROWS, max(sizes, default=0) / 10)
        few = [name for name, n in zip(self.layout.environments, sizes) if n < least]
        small = f"{listing(few)}: fewer than {FEW_ROWS} rows. Environments count equally, so these blur every score."
        return (*self.envs.notes, *self.backend.notes, *([small] if few else []))

    def labelled(self, cells: np.ndarray) -> pd.DataFrame:
        """A variable-by-environment array as an environment-by-node table of the scored ones, in the user's order."""
        layout, envs = self.layout, self.envs
        place = {name: e for e, name in enumerate(layout.environments)}
        names = [name for name in envs.names if not layout.training[place[name]]]
        values = cells.T[np.ix_([place[e] for e in names], [layout.position[v] for v in envs.variables])]
        index = pd.Index(names, name="environment", tupleize_cols=False)
        return pd.DataFrame(values, index, pd.Index(envs.variables, tupleize_cols=False))


def exact_if_possible(work: Callable[Concatenate[bool, P], T]) -> Callable[P, T]:
    """Supply a first argument `exact`: True, and False for a second try if exact inference proves too large."""

    @wraps(work)
    def tried(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return work(True, *args, **kwargs)
        except TooLarge:
            return work(False, *args, **kwargs)

    return tried
