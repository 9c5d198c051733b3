"""A quick estimate of what parents tell about a node, from rows drawn from known networks."""

from collections.abc import Sequence
from itertools import filterfalse

import numpy as np

from ikl.backends.categorical.cells import starts
from ikl.backends.categorical.inference import BayesNet
from ikl.backends.categorical.tables import cell_keys, draw
from ikl.backends.layout import Family

ROWS = (1 << 11, 1 << 13, 1 << 16)  # the larger samples are for parents whose configurations seldom recur
FEW_ROWS = (1 << 9, *ROWS)  # where only a mean over families is wanted
THIN = 1 / 32  # occupied cells per row past which the Miller-Madow correction falls short
RECURRING = 0.15  # the least share of a node's entropy that must show among rows with equal parents
NONE = -1  # in place of a parent
BATCH = 1 << 17  # codes counted at once: few enough to stay in the processor's cache


class SampledInformation:
    """Mutual information under the pooled fit, with the Miller-Madow correction.

    Parents that spread the rows thinly seem to tell much about any node. There the information is adjusted for
    chance: it is the node's entropy, times the share by which its loss is less than a shuffled copy's.
    """

    def __init__(self, networks: Sequence[BayesNet], targets: np.ndarray) -> None:
        self._networks, self._targets = networks, targets
        self._samples: dict[int, _Sample] = {}
        self._known: dict[int, dict[Family, float]] = {}

    def _sample(self, rows: int) -> "_Sample":
        if rows not in self._samples:
            self._samples[rows] = _Sample(self._networks, self._targets, rows)
        return self._samples[rows]

    def information(self, families: Sequence[Family], sizes: Sequence[int]) -> np.ndarray:
        """I(node; parents) = loss(node, no parents) - loss(node, parents), from the first sample that suffices."""
        known = self._known.setdefault(sizes[0], {})
        new = sorted(filterfalse(known.__contains__, dict.fromkeys(families)), key=lambda f: -len(f[1]))
        padding = (NONE,) * len(new[0][1]) if new else ()
        scopes = np.array([(node, *parents, *padding[len(parents) :]) for node, parents in new])
        found, left = np.zeros(len(new)), np.arange(len(new))
        for rows in sizes:
            if len(left):
                found[left], unsure = self._sample(rows).information(scopes[left])
                left = left[unsure]
        known.update(zip(new, found.tolist()))
        return np.array([known[family] for family in families])


class _Sample:
    """As many rows from each environment."""

    def __init__(self, networks: Sequence[BayesNet], targets: np.ndarray, rows: int) -> None:
        self._each = max(rows // targets.shape[1], 16)
        self._rows = self._each * targets.shape[1]
        self._sizes = np.array([table.shape[-2] for _, table in networks[0].factors], np.int32)
        self._columns = np.concatenate([self._draw(network) for network in networks], 1)
        # Each environment that targets a node has a conditional of its own, so there its states count anew.
        targets = targets[:, [e for network in networks for e in network.environments]]
        self._widths = self._sizes * (targets.sum(1, np.int32) + 1)
        offsets = targets.cumsum(1) * targets * self._sizes[:, None]
        self._states = offsets.astype(np.min_scalar_type(self._widths.max())).repeat(self._each, 1)
        self._states += self._columns
        self._shuffled = self._states.take(np.random.default_rng(0).permutation(self._rows), 1)
        counts = np.arange(self._rows + 1)
        # H = log N + Σ over occupied cells of (1/2 - n log n) / N, up to a constant. The half is Miller-Madow's.
        self._shares = (counts * -np.log(np.maximum(counts, 1)) + (counts > 0) / 2) / self._rows
        nodes = np.arange(len(self._sizes))
        self._entropies = self._losses(self._states, nodes, np.ones_like(nodes))[0]

    def _draw(self, network: BayesNet) -> np.ndarray:
        count = len(network.environments)
        rng = np.random.default_rng(network.environments)
        columns = np.zeros((len(self._sizes), count * self._each), np.min_scalar_type(self._sizes.max()))
        environment = np.repeat(np.arange(count), self._each)
        for node in network.order:
            scope, table = network.factors[node]
            given = [columns[parent] for parent in scope[:-1]] + [environment] * (table.shape[-1] > 1)
            cells = cell_keys(given, (*table.shape[:-2], table.shape[-1]))
            thresholds = table.reshape(-1, *table.shape[-2:]).swapaxes(0, 1)[:-1].cumsum(0).astype(np.float32)
            columns[node] = draw(thresholds, cells, rng.random(len(environment), np.float32))
        return columns

    def information(self, scopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Per row of a node and its parents, the most first: the information, and whether it needs a larger sample."""
        step = max(BATCH // self._rows, 1)
        found, unsure = zip(*(self._batch(scopes[at : at + step]) for at in range(0, len(scopes), step)))
        return np.concatenate(found), np.concatenate(unsure)

    def _batch(self, scopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        nodes = scopes[:, 0]
        codes, configurations = self._configurations(scopes[:, 1:], int(self._widths[nodes].max()))
        codes *= self._widths[nodes, None].astype(codes.dtype)
        entropies, unsure = self._entropies[nodes], np.zeros(len(nodes), bool)
        losses, filled = self._losses(codes + self._states[nodes], nodes, configurations)
        found = entropies - losses
        if len(thin := np.flatnonzero(filled > THIN * self._rows)):
            shuffled = codes[thin] + self._shuffled[nodes[thin]]
            by_chance = self._losses(shuffled, nodes[thin], configurations[thin])[0]
            left = np.divide(losses[thin], by_chance, out=np.ones(len(thin)), where=by_chance > 1e-9)
            found[thin] = entropies[thin] * (1 - left)
            unsure[thin] = by_chance < RECURRING * entropies[thin] - 1e-9
        return found, unsure

    def _configurations(self, parents: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Per set of parents: each row's configuration, and how many configurations there are.

        Narrow integers are quicker. These leave room for a factor of `width`.
        """
        sizes = np.where(parents == NONE, 1, self._sizes[parents])
        most = min(sizes.prod(1, float).max(), self._rows * sizes.max(initial=1)) * width
        dtype = np.min_scalar_type(int(most))
        codes, cells = np.zeros((len(parents), self._rows), dtype), np.ones(len(parents), int)
        for variables, states, some in zip(parents.T, sizes.T, (parents != NONE).sum(0)):
            codes[:some] *= states[:some, None].astype(dtype)
            codes[:some] += self._columns[variables[:some]]
            cells *= states
            for at in np.flatnonzero(cells > self._rows):  # renumber the configurations that occur
                numbers = np.zeros(cells[at], np.int32)
                numbers[codes[at]] = 1
                codes[at] = numbers.cumsum().take(codes[at]) - 1
                cells[at] = int(codes[at].max()) + 1
        return codes, cells

    def _losses(
        self, codes: np.ndarray, nodes: np.ndarray, configurations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each family's pooled loss, and the number of cells that its rows fall in."""
        cells, sizes = configurations * self._widths[nodes], self._sizes[nodes]
        first, conditionals = starts(cells), cells // sizes
        counts = np.bincount(
            (codes + first.astype(np.min_scalar_type(cells.sum()))[:, None]).ravel(), minlength=cells.sum()
        )
        above = np.add.reduceat(counts, starts(sizes.repeat(conditionals)))
        both = np.add.reduceat(self._shares[counts], first)
        parents = np.add.reduceat(self._shares[above], starts(conditionals))
        return both - parents, np.add.reduceat(counts > 0, first)
