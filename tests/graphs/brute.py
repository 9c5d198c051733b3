"""Answers by brute force, straight from the definitions. A DAG here is a frozenset of (cause, effect)."""

import os
import random
from functools import cache
from itertools import combinations, cycle, islice, permutations

import numpy as np

from ikl.core.graph import Graph

# 1 widens the slow checks to every small case; 2 also takes every labelling of a 4-node DAG.
EXHAUSTIVE = int(os.environ.get("IKL_TEST_EXHAUSTIVE") or 0)


def subsets(items):
    items = list(items)
    return [frozenset(c) for k in range(len(items) + 1) for c in combinations(items, k)]


@cache
def all_dags(n):
    found = {edges for order in permutations(range(n)) for edges in subsets(combinations(order, 2))}
    return sorted(found, key=sorted)


def random_dag(rng, n):
    """Half of the draws have few v-structures, so that their classes are large."""
    order, density = rng.sample(range(n), n), rng.uniform(0.25, 0.9)
    edges = {edge for edge in combinations(order, 2) if rng.random() < density}
    if rng.random() < 0.5:
        edges = {edge for edge in sorted(edges) if rng.random() < 0.6}
        for node in reversed(order):
            edges |= set(combinations([a for a in order if (a, node) in edges], 2))
    return frozenset(edges)


def random_targets(rng, n):
    return [frozenset(rng.sample(range(n), rng.choice([1, 1, 2, 3]))) for _ in range(rng.randrange(3))]


def graph(dag, n):
    return Graph(sorted(dag), range(n))


def parents(dag, node):
    return {a for a, b in dag if b == node}


def v_structures(dag, skeleton=None):
    joined = skeleton or set(map(frozenset, dag))
    return {(a, b, c) for a, c in dag for b, d in dag if c == d and a < b and frozenset((a, b)) not in joined}


def acyclic(edges):
    while edges:
        effects = {b for _, b in edges}
        rest = [(a, b) for a, b in edges if a in effects]
        if len(rest) == len(edges):
            return False
        edges = rest
    return True


def extensions(directed, lines):
    """Direct the lines one at a time in both ways, dropping what has a cycle or a new v-structure."""
    skeleton = set(map(frozenset, [*directed, *lines]))
    given, found = v_structures(directed, skeleton), [frozenset(directed)]
    for a, b in sorted(lines):
        found = [dag | {edge} for dag in found for edge in [(a, b), (b, a)]]
        found = [dag for dag in found if acyclic(dag) and v_structures(dag, skeleton) == given]
    return found


@cache
def markov_class(dag):
    colliding = {(x, c) for a, b, c in v_structures(dag) for x in (a, b)}
    return extensions(colliding, dag - colliding)


def mutilated(dag, targets):
    return {frozenset(edge) for edge in dag if edge[1] not in targets}


def interventional_class(dag, family, known=()):
    """Hauser and Bühlmann's Theorem 10: the same skeleton after each intervention."""
    own = [mutilated(dag, targets) for targets in family]
    return [
        other
        for other in markov_class(dag)
        if other >= set(known) and all(mutilated(other, t) == skeleton for t, skeleton in zip(family, own))
    ]


def essential(dags, n):
    shared = frozenset.intersection(*dags)
    return Graph(shared, range(n), dags[0] - shared)


def reaches(dag, targets, node, given):
    if node in given:
        return False
    return node in targets or any(reaches(dag, targets, p, given) for p in parents(dag, node))


def passes(dag, edge, targets):
    """The conditions of Theorem 19 that hold."""
    i, j = edge
    first = j not in targets and reaches(dag, targets, i, parents(dag, j) - {i})
    second = i not in targets and reaches(dag, targets, j, parents(dag, i))
    return {name for name, holds in [("i", first), ("ii", second)] if holds}


def small_cases(n):
    """Every DAG with every family of one or two target sets.

    At four nodes this takes one labelling of each DAG, unless IKL_TEST_EXHAUSTIVE is 2.
    """
    dags = all_dags(n)
    if n > 3 and EXHAUSTIVE < 2:
        labels = list(permutations(range(n)))
        dags = {
            min(tuple(sorted((p[a], p[b]) for a, b in dag)) for p in labels): dag for dag in dags
        }.values()
    families = [list(family) for k in (1, 2) for family in combinations(subsets(range(n)), k)]
    return [(dag, family) for dag in dags for family in families]


def random_cases(seed, count, sizes=(5, 6, 7)):
    rng = random.Random(seed)
    for n in islice(cycle(sizes), count):
        while len(dag := random_dag(rng, n)) > 15:  # a larger class is slow to list
            pass
        yield dag, n, random_targets(rng, n)


def moments(model, nodes):
    """A linear-Gaussian model's mean and covariance on some nodes."""
    every = model.graph.nodes
    forms, intercepts, variances = model.forms(every)
    mixing = np.linalg.inv(forms.toarray())[[every.index(node) for node in nodes]]
    return mixing @ intercepts, mixing * variances @ mixing.T


def exact_ikls(envs, dags, n):
    """The pooled IKL of each DAG in linear-Gaussian environments, from second moments with a constant."""
    seconds = []
    for model in envs.sources.values():
        mean, covariance = moments(model, range(n))
        seconds.append(np.pad(covariance, (0, 1)) + np.outer([*mean, 1], [*mean, 1]))

    def entropy(second, node, above):
        at = [n, *above, node]
        return np.log(np.linalg.cholesky(second[np.ix_(at, at)])[-1, -1])

    @cache
    def loss(node, above):
        hit = [node in targets for targets in envs.targets.values()]
        alone = [second for second, target in zip(seconds, hit) if not target]
        own = sum(entropy(second, node, above) for second, target in zip(seconds, hit) if target)
        return own + len(alone) * entropy(np.mean(alone, 0), node, above)

    joint = sum(np.linalg.slogdet(second)[1] / 2 for second in seconds)
    return {
        dag: (sum(loss(v, frozenset(parents(dag, v))) for v in range(n)) - joint) / len(envs) for dag in dags
    }
