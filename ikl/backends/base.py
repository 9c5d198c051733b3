"""What a backend answers. Every method takes many families at once.

A node has one *shared* mechanism, fitted to the mixture in `Layout.weights(fit)`, and in each environment
its *own* conditional. Covariates are further parents of every family. A continuous target that is constant
in an environment is no coordinate there: its entropy and log-density are 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from ikl.backends.layout import Family, Fit, Layout
from ikl.backends.rows import Rows
from ikl.core.model import Model

CHUNK = 1 << 20  # array cells in a chunk of log-densities


class TooLarge(Exception):
    """An exact computation would pass its memory budget; the scoring layer samples instead."""


class Backend(ABC):
    """Family statistics of a set of environments. A direct subclass is exact."""

    name: str  # "gaussian", "categorical", ...
    layout: Layout
    notes: tuple[str, ...] = ()  # what the user should know about how this was computed
    rounding = 1e-11  # an IKL closer to 0 than this is rounding error
    draws = 256  # random families per in-degree that a relabelled baseline can afford

    @abstractmethod
    def entropies(self, families: Sequence[Family], where: np.ndarray) -> np.ndarray:
        """H_e(node | parents), family by environment. Only the cells in `where` are read."""

    @abstractmethod
    def cross_entropies(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """The shared mechanism's cross-entropy, family by environment. Targets' cells are not read."""

    @abstractmethod
    def model_cross_entropies(self, model: Model) -> np.ndarray:
        """The cross-entropy of a given model's mechanisms, variable by environment."""

    @abstractmethod
    def joint_entropies(self) -> np.ndarray | None:
        """Each environment's joint entropy, or None where a reference graph must stand in."""

    @abstractmethod
    def project(self, families: Sequence[Family], weights: np.ndarray) -> Model:
        """The model on one family per variable, each fitted to its row of `weights` over the environments."""

    def losses(self, families: Sequence[Family], fit: Fit) -> np.ndarray:
        """The mean over environments of `cells`, per family. Override it where there is a shortcut."""
        return self.cells(families, self.cross_entropies(families, fit)).mean(1)

    def cells(self, families: Sequence[Family], cross: np.ndarray) -> np.ndarray:
        """Each family's share of Definition 15: its entropy where it is a target, else its cross-entropy."""
        targeted = self.layout.targeted(families)
        return np.where(targeted, self.entropies(families, targeted), cross)

    def sketch(self, families: Sequence[Family]) -> np.ndarray | None:
        """A quick stand-in for pooled `losses`, for searches and baselines; None if `losses` is quick."""
        return None

    def impossible(self, families: Sequence[Family], fit: Fit | Model, node: int, env: int) -> str:
        """Why one cross-entropy of a fitted graph or a model is infinite: the state that it rules out."""
        return "the mechanism gives probability 0 to values that occur"


class SampleBackend(Backend):
    """A backend that estimates from rows, and so also supplies what uncertainty is made of."""

    rows: Rows
    in_sample = True  # whether `joint_log_densities` are fitted to the rows that they score
    resolution = 0.0  # the smallest change in nats that is more than the estimator's own misfit

    @abstractmethod
    def log_densities(
        self, families: Sequence[Family], fit: Fit, own: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Chunks (environment, family by row) that run through `rows.subsample` in order.

        A row is scored by the environment's own conditional where `own` (family by environment) is set, and
        else by the shared mechanism. The caller may overwrite a chunk. Under the observational fit, an
        observational row may also carry its first-order effect on the other environments' cross-entropies.
        """

    @abstractmethod
    def sizes(self, families: Sequence[Family]) -> np.ndarray:
        """The number of free parameters in each family's mechanism."""

    @abstractmethod
    def changes(self, families: Sequence[Family]) -> np.ndarray:
        """P-values, family by environment, that the conditional is the same there as in the baseline.

        Targets are tested too. The baseline is the other observational environments or, if the data have
        none at all, the others that leave the node alone. NaN where there is no test.
        """

    def model_log_densities(self, model: Model) -> list[np.ndarray]:
        """A given model's log-densities on `rows.subsample`: variable by row, for each environment."""
        return [self._model_rows(model, block) for block in self.rows.subsample]

    def _model_rows(self, model: Model, block: np.ndarray) -> np.ndarray:
        return model.log_density(self.rows.frame(block))[list(self.layout.variables)].to_numpy(float).T

    def model_cross_entropies(self, model: Model) -> np.ndarray:
        sums = self.rows.reduce(lambda _, block: self._model_rows(model, block).sum(1), np.add)
        return -np.stack(sums, 1) / self.rows.sizes

    def joint_entropies(self) -> np.ndarray | None:
        return None

    def joint_log_densities(self) -> list[np.ndarray]:
        """Each row's joint log-density on `rows.subsample`. Needed only with `joint_entropies`."""
        raise NotImplementedError

    def null_cumulants(self, families: Sequence[Family], fit: Fit | Model) -> tuple[np.ndarray, np.ndarray]:
        """How the estimate is spread at IKL = 0, given `joint_entropies`: a constant, and a part per family.

        A candidate's sum holds three numbers: what to add to the estimate to get the test statistic, and
        that statistic's second and third cumulants. With zeros the test uses the rows' spread alone.
        """
        return np.zeros(3), np.zeros((len(families), 3))

    def noise_weights(self) -> np.ndarray:
        """Per variable, the variance that one needless parameter adds to a loss."""
        inverse, targets = 1 / self.rows.effective, self.layout.targets
        shared = self.layout.weights("pooled") @ inverse
        return (shared**2 + targets @ inverse**2) / (2 * len(inverse) ** 2)

    def difference_floors(self, families: Sequence[Family], others: Sequence[Family]) -> np.ndarray:
        """The least variance of the difference in loss between two families of one node, pair by pair.

        The rows' spread misses it where both families are right, as with nested graphs.
        """
        common = [(i, tuple(p for p in a if p in b)) for (i, a), (_, b) in zip(families, others)]
        extra = self.sizes(families) + self.sizes(others) - 2 * self.sizes(common)
        return np.maximum(extra, 0) * self.noise_weights()[[node for node, _ in families]]

    def penalties(self, families: Sequence[Family]) -> np.ndarray:
        """What a search adds to a loss or a sketch so that chance does not buy an edge: the extended BIC."""
        edges = np.array([len(parents) for _, parents in families])
        charge = self.sizes(families) * np.log(self.rows.effective.sum())
        spread = np.sqrt(self.noise_weights() / 2)[[node for node, _ in families]]
        return (charge + 4 * edges * np.log(len(self.layout.variables))) * spread

    @abstractmethod
    def associations(self) -> np.ndarray:
        """Variable by variable, a quick measure of dependence that tells a search which parents to try."""

    def expect(self, pools: Sequence[Sequence[int]]) -> None:
        """A hint that many families will follow, with each node's parents drawn from its pool."""
        return None
