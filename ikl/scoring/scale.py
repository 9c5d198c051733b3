"""The gain of a graph over its randomly relabelled copies.

Relabelling makes each family a random node with a random parent set of the same size. So the copies' mean
IKL depends on the in-degrees alone, and one sample of families per in-degree serves every candidate.
"""

from functools import partial
from itertools import combinations
from math import comb

import numpy as np

from ikl.backends.layout import Family
from ikl.core.environments import generator
from ikl.scoring.entries import Entries
from ikl.scoring.scorer import Scorer


def gains(scorer: Scorer, entries: Entries) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's gain under the pooled fit, and the standard deviation among its copies."""
    nodes = len(scorer.layout.variables)
    degrees = [int(k) for k in np.unique(entries.degrees) if k]
    random = [scorer.kept(("random", k, scorer.settings.seed), partial(_random, scorer, k)) for k in degrees]
    families = [
        *((node, ()) for node in range(nodes)),
        *entries.families,
        *(f for part in random for f in part),
    ]
    losses = scorer.sketch(families)
    # Every copy has each node once, so only what parents save can differ between copies.
    saved = losses[[node for node, _ in families]] - losses
    own, *parts = np.split(saved[nodes:], np.cumsum([len(entries.families), *map(len, random)])[:-1])
    mean, variance = np.zeros((2, max(degrees, default=0) + 1))
    mean[degrees], variance[degrees] = [part.mean() for part in parts], [part.var() for part in parts]
    return (own[entries.members] - mean[entries.degrees]).sum(1), np.sqrt(variance[entries.degrees].sum(1))


def _random(scorer: Scorer, degree: int) -> list[Family]:
    """All families with this many parents if they are few, else a sample that is even over the nodes."""
    nodes = len(scorer.layout.variables)
    # Large families cost more and, since they overlap, vary less.
    draws = max(int(scorer.backend.draws / max(degree / 5, 1) ** 2), 4)
    if nodes * comb(nodes - 1, degree) <= draws:
        return [
            (i, p) for i in range(nodes) for p in combinations([j for j in range(nodes) if j != i], degree)
        ]
    rng = generator(scorer.settings.seed, degree)
    children = np.resize(rng.permutation(nodes), draws - draws % nodes if draws > nodes else draws)
    order = rng.random((len(children), nodes))
    order[np.arange(len(children)), children] = 2
    parents = np.sort(np.argpartition(order, degree - 1, 1)[:, :degree], 1)
    return list(zip(children.tolist(), map(tuple, parents.tolist())))
