"""What a backend answers. Every method takes many families at once.

A *cell* is a family in an environment. It is scored by the node's *shared* mechanism, which is fitted to a
pool of environments, or by that environment's *own* conditional. Covariates are further parents of every
family. A continuous target that is constant in an environment is no coordinate there: its entropy and
log-density are 0.

Only the abstract methods are needed. The others have defaults, to override where there is a better way.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from ikl.backends.layout import Family, Fit, Layout, Pool, nodes_of
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.model import Model
from ikl.graphs.members import BUDGET

CHUNK = 1 << 20  # array cells in a chunk of log-densities
SWEEP = 500  # families from which errors, which need few digits, may take shortcuts such as single precision


class TooLarge(Exception):
    """An exact computation would pass its memory budget; the scoring layer samples instead."""


class NoModel(IKLError):
    """The fitted mechanisms cannot be handed back, or summed over, as a model."""


@dataclass(frozen=True)
class Joint:
    """Each environment's joint entropy H(P_e) and, if it is estimated, what its error is made of.

    `null_cumulants(families, fit)` says how an IKL is spread at 0, as a constant and a part per family. A
    candidate's sum holds what to add to the estimate to get the test statistic, and that statistic's second
    and third cumulants.
    """

    entropies: np.ndarray
    log_densities: Callable[[], list[np.ndarray]] = list  # of `rows.subsample`, by environment
    null_cumulants: Callable[[Sequence[Family], Fit | Model], tuple[np.ndarray, np.ndarray]] | None = None
    in_sample: bool = True  # whether the densities are fitted to the rows that they score


class Backend(ABC):
    """Family statistics of a set of environments. A direct subclass is exact."""

    name: str
    layout: Layout
    notes: tuple[str, ...] = ()  # what the user should know about how this was computed
    rounding = 1e-11  # an IKL closer to 0 than this is rounding error
    draws = 256  # random families per in-degree that the permutation baseline can afford
    cheap_degree = 5  # past this in-degree it can afford fewer
    unbiased_stand_in = False  # whether `approximate_losses` differ from `losses` by noise alone
    class_budget = BUDGET  # families that the search of one equivalence class can afford

    @property
    def title(self) -> str:
        """What a sentence calls it."""
        return f"the {self.name} estimator" if isinstance(self, SampleBackend) else f"{self.name} models"

    @abstractmethod
    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        """H_e(node | parents), family by environment. Only the cells in `where` are read."""

    @abstractmethod
    def cross_entropies(self, families: Sequence[Family], fit: Pool) -> np.ndarray:
        """-E_e log q(node | parents), family by environment, for q fitted to `layout.pool(families, fit)`.

        Targets' cells are read only if `fit` is a mask.
        """

    @abstractmethod
    def model_cross_entropies(self, model: Model) -> np.ndarray:
        """The cross-entropy of a given model's mechanisms, variable by environment."""

    def joint(self) -> Joint | None:
        """The joint entropies, or None where a reference graph must stand in."""
        return None

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """Per family, the mean over environments of its entropy where it is a target, else its cross-entropy."""
        targeted = self.layout.targeted(families)
        return np.where(
            targeted, self.entropies(families, targeted), self.cross_entropies(families, fit)
        ).mean(1)

    def approximate_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        """A quick stand-in for pooled `losses`, for searches and baselines; None if `losses` is quick."""
        return None

    def rough_losses(self, families: Sequence[Family]) -> np.ndarray | None:
        """A quicker stand-in for `approximate_losses`, whose noise cancels in a mean over random families."""
        return None

    def project(self, families: Sequence[Family], pool: np.ndarray) -> Model:
        """The model on one family per variable, each fitted to the environments in its row of `pool`."""
        raise NoModel(
            f"These data are scored by {self.title}, which keeps no model to hand back. "
            'If every variable is a measurement, estimator="gaussian" gives the nearest linear model.'
        )

    def impossible(self, family: Family, fit: Fit | Model, env: int) -> str:
        """Why one cross-entropy of a fitted family or a model is infinite: the state that it rules out."""
        return "the mechanism gives probability 0 to values that occur"


class SampleBackend(Backend):
    """A backend that estimates from rows, and so also supplies what errors and findings are made of."""

    seeded = False  # whether its estimates depend on the seed
    max_rows = np.inf  # it thins data that have more
    resolution = 0.0  # the smallest change in nats that is more than the estimator's own misfit
    tie_margin = 0.0  # nats by which its bias can part two graphs of equal IKL

    def __init__(self, envs: Environments, seed: int = 0) -> None:
        self.rows = Rows.of(envs)
        self.layout = self.rows.layout

    @abstractmethod
    def log_densities(
        self, families: Sequence[Family], fit: Pool, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Chunks (environment, family by row) that run through `rows.subsample` in order.

        A row is scored by the environment's own conditional where `own` (family by environment) is set, and
        else by the shared mechanism. The caller may overwrite a chunk. A row in the pool may also carry its
        first-order effect on the cross-entropies of the environments outside it.
        """

    def on_rows(self, rows: Rows) -> "SampleBackend | None":
        """The same fits with the smaller subsample of `rows`, if that makes `log_densities` quicker."""
        return None

    def residuals(self, families: Sequence[Family], own: np.ndarray) -> list[np.ndarray] | None:
        """Family by row of `rows.subsample`, for each environment: how far the row lies above its conditional.

        A residual has mean 0 given the parents, under the pooled mechanism or, where `own` is set, the
        environment's own. With None, a reference graph goes without its linear term.
        """
        return None

    def model_log_densities(self, model: Model) -> list[np.ndarray]:
        """A given model's log-densities on `rows.subsample`: variable by row, for each environment."""
        return [self.rows.log_density(model, block) for block in self.rows.subsample]

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        sums = self.rows.reduce(lambda _, block: self.rows.log_density(model, block).sum(1), np.add)
        return -np.stack(sums, 1) / self.rows.sizes

    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        """The free parameters of each family's mechanism: by default a slope per parent, a mean and a spread."""
        covariates = len(self.rows.columns) - len(self.layout.variables)
        return np.array([len(parents) for _, parents in families]) + covariates + 2.0

    def changes(self, families: Sequence[Family]) -> np.ndarray:
        """P-values, family by environment, that the conditional is the same there as under `layout.control_fit`.

        Targets are tested too. NaN where there is no test. The default is a likelihood-ratio test.
        """
        weights, noise = self.layout.pool(families, self.layout.control_fit), 1 / self.rows.effective
        terms = self.cross_entropies(families, weights > 0) - self.entropies(families, weights >= 0)
        statistic, dof = 2 * terms / (noise + (weights**2 @ noise)[:, None]), self.sizes(families)[:, None]
        return np.where(
            weights.sum(1, keepdims=True) > weights, chdtrc(dof, (dof + statistic).clip(0)), np.nan
        )

    @property
    def quick(self) -> "SampleBackend":
        """This backend, or one whose own cells outside the targets are rougher, for the terms of many graphs."""
        return self

    def may_gain(self, families: Sequence[Family], parents: Sequence[int]) -> np.ndarray:
        """Whether each family may gain from one more parent. A backend whose fits are dear rules some out first."""
        return np.ones(len(families), bool)

    def min_difference_variances(self, families: Sequence[Family], others: Sequence[Family]) -> np.ndarray:
        """The least variance of the difference in loss between two families of one node, pair by pair.

        The rows' spread misses it where both families are right, as with nested graphs.
        """
        common = [(i, tuple(p for p in a if p in b)) for (i, a), (_, b) in zip(families, others)]
        extra = self.sizes(families) + self.sizes(others) - 2 * self.sizes(common)
        return np.maximum(extra, 0) * self.rows.parameter_variance[nodes_of(families)]

    def guessed(self, families: Sequence[Family]) -> np.ndarray:
        """The part of each loss that is a wary guess, such as the charge for rows alone in their cells."""
        return np.zeros(len(families))

    def overstated(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """By how much each loss may be too high because the rows cannot support its family. No part of an error."""
        return np.zeros(len(families))

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        """What a search adds to a loss so that chance does not buy an edge: by default, the extended BIC."""
        edges = np.array([len(parents) for _, parents in families])
        bic = self.sizes(families) * np.log(self.rows.effective.sum())
        unit = np.sqrt(self.rows.parameter_variance / 2)[nodes_of(families)]
        return (bic + 4 * edges * np.log(len(self.layout.variables))) * unit

    def search_costs(self, families: Sequence[Family]) -> np.ndarray | None:
        """A still quicker stand-in for approximate losses plus penalties, for the reference's search; or None."""
        return None

    def associations(self) -> np.ndarray:
        """Variable by variable, a quick measure of dependence that tells a search which parents to try."""
        ranks = np.hstack(self.rows.subsample)[: len(self.layout.variables)].argsort(1).argsort(1)
        return np.abs(np.atleast_2d(np.corrcoef(ranks)))

    def prefetch(self, parents: Sequence[Sequence[int]]) -> None:
        """A hint that many families will follow, with each node's parents drawn from these."""
        return None
