"""The gain of a graph over its randomly relabelled copies.

Relabelling makes each family a random node with a random parent set of the same size. So the copies' mean
IKL depends on the in-degrees alone, and one sample of families per in-degree serves every candidate.

Beside refuted candidates that gain too little, a graph is marked as chance if it is denser than its rivals
and claims too little to be refuted: one with loops or, under a lower bound and among many nodes, one with a
slight gain.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, combinations
from math import comb

import numpy as np

from ikl.backends.base import SWEEP
from ikl.backends.layout import Family, nodes_of
from ikl.core.environments import generator
from ikl.core.graph import Graph
from ikl.scoring.divergence import Divergence
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.scorer import ZERO, Scorer
from ikl.scoring.significance import REFUTED

# A refuted candidate is marked when its gain is within this many standard deviations of the copies.
CHANCE = 1.0
# Among few nodes the copies vary so much that no gain would pass. One that dwarfs the IKL itself does.
CLEAR = 2.0
# Among many nodes, a gain under this share of the way down from the empty graph is next to nothing.
MANY_NODES, SLIGHT = 8, 0.1


class Scale:
    """What candidates' scores are read beside: the empty graph, and their gains over relabelled copies."""

    def __init__(self, divergence: Divergence, p_values: np.ndarray) -> None:
        index, values = divergence.index, divergence.terms.values
        self.empty = float(divergence.of([Graph.from_parents(dict.fromkeys(index.graphs[0].nodes, ()))])[0])
        fitted = values.copy()  # a model's gain is that of its graph
        rows = [row for row, at in enumerate(index.lead) if at in index.models]
        fitted[rows] = divergence.of([index.graphs[index.lead[row]] for row in rows])
        own, copies, variance = map(index.by_row, _savings(index))
        with np.errstate(invalid="ignore", divide="ignore"):
            self.gains, saved, self.spread = own - copies, self.empty - fitted, np.sqrt(variance)
            lucky = self.gains <= CHANCE * self.spread + ZERO
            if index.scorer.settings.fit == "pooled" or index.scorer.layout.partial:
                # The savings may be rough, so they only say what share of the way from the empty graph is gain.
                share = np.minimum(self.gains / own, 1)
                self.gains = np.where((self.gains > 0) & (own > 0) & (saved > 0), share * saved, self.gains)
            # Where a loop or a hidden cause frees the cells, the copies do just as well.
            tested = 1 - index.by_row(index.untested)
            self.gains *= tested
            self.copies = fitted + self.gains
            self.chance = lucky & (p_values < REFUTED) & (self.gains <= CLEAR * values)
            # Nothing refutes a graph that claims next to nothing, and its copies would do as well.
            edges = index.by_row(index.degrees.sum(1))
            slight, bound = self.gains <= SLIGHT * saved, divergence.reference is not None
            if bound and index.degrees.shape[1] >= MANY_NODES:
                self.chance |= lucky & slight & (edges > edges[~lucky].min(initial=edges.max()))
            looped = np.array([not index.ties.keys().isdisjoint(row) for row in index.rows])
            vacuous = looped & ((tested <= ZERO) | (slight & (bound | (p_values < REFUTED))))
            self.chance |= vacuous & (edges > edges[~self.chance & ~vacuous].min(initial=edges.max()))
            self.chance |= index.claims_nothing & (edges > edges[edges > 0].min(initial=edges.max()))


def _savings(index: FamilyIndex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each candidate's parents save under the settings' fit, and the mean and variance of that in its copies."""
    scorer, nodes = index.scorer, index.degrees.shape[1]
    degrees = [int(k) for k in np.unique(index.degrees) if k]
    random = [
        scorer.cached(("random", k, scorer.settings.seed), partial(_random, scorer, k)) for k in degrees
    ]
    pooled = scorer.settings.fit == "pooled" or scorer.layout.partial
    quick, rough = (scorer.approximate_losses, scorer.rough_losses) if pooled else (scorer.losses,) * 2
    # The candidates' losses are known by now. They serve if the copies' stand-in estimates the same thing.
    known = scorer.backend.unbiased_stand_in and (not scorer.sampled or len(index.families) > SWEEP)

    def saved(losses: Callable[[Sequence[Family]], np.ndarray], families: list[Family]) -> np.ndarray:
        """Every copy has each node once, so only what parents save can differ between copies."""
        found = losses([*((node, ()) for node in range(nodes)), *families])
        return found[nodes_of(families)] - found[nodes:]

    with np.errstate(invalid="ignore"):
        own = saved(scorer.losses if known else quick, index.families)
        parts = np.split(saved(rough, list(chain(*random))), np.cumsum([*map(len, random)], dtype=int))[:-1]
        mean, variance = np.zeros((2, max(degrees, default=0) + 1))
        mean[degrees], variance[degrees] = [part.mean() for part in parts], [part.var() for part in parts]
        return own[index.members].sum(1), mean[index.degrees].sum(1), variance[index.degrees].sum(1)


def _random(scorer: Scorer, degree: int) -> list[Family]:
    """All families with this many parents if they are few, else a sample that is even over the nodes."""
    nodes = len(scorer.layout.variables)
    # Large families cost more and, since they overlap, vary less.
    draws = max(int(scorer.backend.draws / max(degree / scorer.backend.cheap_degree, 1) ** 2), 4)
    if nodes * comb(nodes - 1, degree) <= draws:
        return [
            (i, p) for i in range(nodes) for p in combinations([j for j in range(nodes) if j != i], degree)
        ]
    rng = generator(scorer.settings.seed, degree)
    children = np.resize(rng.permutation(nodes), draws - draws % nodes if draws > nodes else draws)
    order = rng.random((len(children), nodes))
    order[np.arange(len(children)), children] = 2
    parents = np.flatnonzero(order <= np.partition(order, degree - 1, 1)[:, [degree - 1]]) % nodes
    return list(zip(children.tolist(), map(tuple, parents.reshape(-1, degree).tolist())))
