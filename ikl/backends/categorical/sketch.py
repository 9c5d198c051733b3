"""A quick estimate of what parents tell about a node, from rows drawn from known networks."""

from collections.abc import Sequence

import numpy as np

from ikl.backends.categorical.inference import Network
from ikl.backends.layout import Family

ROWS = (1 << 12, 1 << 16)  # the larger sample is for families that spread the smaller one too thinly


class Sketch:
    """Mutual information under the pooled fit, with the Miller-Madow correction."""

    def __init__(self, networks: Sequence[Network], targets: np.ndarray) -> None:
        self._networks, self._targets = networks, targets
        self._samples: dict[int, _Sample] = {}
        self._known: dict[Family, float] = {}

    def information(self, family: Family) -> float:
        """How much lower a family's pooled loss is than the node's with no parents."""
        if family not in self._known:
            for rows in ROWS:
                if rows not in self._samples:
                    self._samples[rows] = _Sample(self._networks, self._targets, rows)
                sample = self._samples[rows]
                entropy, cells = sample.entropy(family)
                if cells < rows // 4:
                    break
            self._known[family] = sample.alone(family[0]) - entropy
        return self._known[family]


class _Sample:
    """As many rows from each environment."""

    def __init__(self, networks: Sequence[Network], targets: np.ndarray, rows: int) -> None:
        self._networks, self._each = networks, max(rows // targets.shape[1], 16)
        self._environments = [e for network in networks for e in network.environments]
        self._targets = targets[:, self._environments]
        self._targeted: list[int] = targets.sum(1).tolist()
        self._rows = self._each * len(self._environments)
        self._zeros = np.zeros(self._rows, np.int32)
        self._sizes = [table.shape[-2] for _, table in networks[0].factors]
        self._columns = np.concatenate([self._draw(network) for network in networks], 1)
        counts = np.arange(self._rows + 1)
        # A cell's share of an entropy; the half is the Miller-Madow correction.
        self._shares = (counts * -np.log(np.maximum(counts, 1)) + (counts > 0) / 2) / self._rows
        self._alone: dict[int, float] = {}

    def _draw(self, network: Network) -> np.ndarray:
        count = len(network.environments)
        rng = np.random.default_rng(network.environments)
        columns = np.zeros((len(self._sizes), count * self._each), np.min_scalar_type(max(self._sizes)))
        environment = np.repeat(np.arange(count), self._each)
        for node in network.order:
            scope, table = network.factors[node]
            row = np.zeros(columns.shape[1], np.intp)
            for parent in scope[:-1]:
                row *= self._sizes[parent]
                row += columns[parent]
            if table.shape[-1] > 1:
                row = row * count + environment
            uniform = rng.random(len(row), np.float32)
            thresholds = np.moveaxis(table, -2, 0).cumsum(0).astype(np.float32)
            for threshold in thresholds[:-1]:
                columns[node] += uniform >= threshold.take(row)
        return columns

    def alone(self, node: int) -> float:
        if node not in self._alone:
            self._alone[node] = self.entropy((node, ()))[0]
        return self._alone[node]

    def entropy(self, family: Family) -> tuple[float, int]:
        """A family's pooled loss, and the number of cells that its rows fall in."""
        node, parents = family
        code, cells = self._blocks(node)
        for parent in parents:
            code = code * self._sizes[parent] + self._columns[parent]
            cells *= self._sizes[parent]
            if cells > self._rows:
                seen, code = np.unique(code, return_inverse=True)
                cells = len(seen)
        size = self._sizes[node]
        counts = np.bincount(code * size + self._columns[node], minlength=cells * size)
        above = counts.reshape(-1, size) @ np.ones(size, int)
        return self._shares[counts].sum() - self._shares[above].sum(), np.count_nonzero(counts)

    def _blocks(self, node: int) -> tuple[np.ndarray, int]:
        """The rows that share a conditional: 0 where the node is no target, and a number for each other."""
        if not self._targeted[node]:
            return self._zeros, 1
        blocks = self._targets[node].cumsum(dtype=np.int32) * self._targets[node]
        return blocks.repeat(self._each), self._targeted[node] + 1
