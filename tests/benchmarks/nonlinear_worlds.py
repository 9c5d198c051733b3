"""Nonlinear worlds with known densities, and their IKL by Monte Carlo."""

from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from ikl.core.environments import Environments
from ikl.core.graph import Graph

KINDS = ("relu", "additive", "products", "exp")
CURVES = (lambda x: 2 * np.tanh(x), lambda x: 1.5 * np.sin(1.5 * x), lambda x: 0.5 * x * x)


@dataclass
class World:
    """x_i = mean + scale · N(0, 1) + shift, where `mechanisms[i]` maps the parents' values to (mean, scale).

    Nodes are numbered in causal order, and `shifts` has a row per environment.
    """

    parents: list
    mechanisms: list
    shifts: np.ndarray
    exp: bool = False
    rows: int = 2000  # per environment, behind a Monte Carlo IKL
    particles: int = 256
    cache: dict = field(default_factory=dict)

    def graph(self, parents=None):
        return Graph.from_parents(
            {f"x{i}": [f"x{p}" for p in ps] for i, ps in enumerate(parents or self.parents)}
        )

    def draw(self, env, n, rng):
        x = []
        for i, parents in enumerate(self.parents):
            mean, scale = self.mechanisms[i](*(x[p] for p in parents))
            x.append(mean + self.shifts[env, i] + scale * rng.standard_normal(n))
        return np.array(x)

    def environments(self, n, seed, make=Environments):
        rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(len(self.parents))]
        blocks = {f"e{e}": self.draw(e, n, rng).T for e in range(len(self.shifts))}
        tables = {e: pd.DataFrame(np.exp(x) if self.exp else x, columns=names) for e, x in blocks.items()}
        return make(tables, {e: [names[i] for i in np.flatnonzero(s)] for e, s in zip(tables, self.shifts)})

    def _marginal(self, nodes):
        """log p_e(x_nodes) for each e, on fixed rows from each environment, by likelihood weighting."""
        if nodes in self.cache:
            return self.cache[nodes]
        count, rows, particles = len(self.shifts), self.rows, self.particles
        x = np.hstack([self.draw(e, rows, np.random.default_rng([99, e])) for e in range(count)])
        needed = set(nodes)
        for i in reversed(range(len(self.parents))):
            needed |= set(self.parents[i]) if i in needed else set()
        strata = ndtri((np.arange(particles) + 0.5) / particles).astype(np.float32)
        result = np.zeros((count, x.shape[1]))
        for e, shifts in enumerate(self.shifts.astype(np.float32)):
            rng, values, total = np.random.default_rng(7), {}, np.zeros((x.shape[1], 1), np.float32)
            for i in sorted(needed):
                mean, scale = self.mechanisms[i](*(values[p] for p in self.parents[i]))
                if i in nodes:
                    values[i] = x[i, :, None].astype(np.float32)
                    z = (values[i] - mean - shifts[i]) / scale
                    total = total - z * z / 2 - np.log(scale * 2.5066283, dtype=np.float32)
                else:
                    values[i] = mean + shifts[i] + scale * rng.permutation(strata)
            top = total.max(1, keepdims=True)
            result[e] = top[:, 0] + np.log(np.exp(np.maximum(total - top, -50)).mean(1))
        return self.cache.setdefault(nodes, result.reshape(count, count, rows))

    def loss(self, node, parents):
        """A family's share of the pooled IKL, before the joint entropy is taken off."""
        joint, given = self._marginal(frozenset([node, *parents])), self._marginal(frozenset(parents))
        alone = self.shifts[:, node] == 0
        shared = logsumexp(joint[alone], 0) - logsumexp(given[alone], 0)
        return -np.where(alone[:, None], shared, np.einsum("eer->er", joint - given)).mean()

    def ikl(self, parents):
        pairs = enumerate(zip(parents, self.parents))
        return sum(self.loss(i, new) - self.loss(i, old) for i, (new, old) in pairs if set(new) != set(old))

    def neighbours(self):
        """Graphs one edit away, as (kind, parents): deletions, identifiable reversals, and those with IKL 0."""
        for i, j in combinations(range(len(self.parents)), 2):
            edited = [list(parents) for parents in self.parents]
            if i not in edited[j]:
                edited[j].append(i)
                yield "zero", edited
                continue
            edited[j].remove(i)
            yield "deletion", [list(parents) for parents in edited]
            covered = set(edited[j]) == set(edited[i])
            cut = ((self.shifts[:, i] != 0) != (self.shifts[:, j] != 0)).any()
            if not any(self._reaches(i, p) for p in edited[j]):
                edited[i].append(j)
                yield "zero" if covered and not cut else "reversal", edited

    def _reaches(self, start, node):
        return node == start or any(self._reaches(start, p) for p in self.parents[node])


def world(kind, seed, nodes=5, targets=3, most=2, shift=None):
    """A random world with an observational environment and `targets` that each shift one node.

    Nodes have up to `most` parents. Past three, |x| replaces x², since squares of squares outgrow any noise.
    """
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    shifts = np.zeros((targets + 1, nodes))
    shifts[np.arange(1, targets + 1), rng.permutation(nodes)[:targets]] = shift or (
        5 if kind == "relu" else 2
    )
    if kind == "relu":
        chain = [lambda: (0.0, 1.0)] + [lambda x: (np.maximum(x, 0), 1.0)] * (nodes - 1)
        return World([[]] + [[i] for i in range(nodes - 1)], chain, shifts)
    counts = [min(i, rng.integers(max(most // 2, 1), most + 1)) for i in range(nodes)]
    made = World(
        [sorted(rng.permutation(i)[:k].tolist()) for i, k in enumerate(counts)], [], shifts, kind == "exp"
    )
    pilot = []
    for parents in made.parents:
        values = [pilot[p] for p in parents]
        made.mechanisms.append(_mechanism(kind, values, rng, most > 3) if parents else lambda: (0.0, 1.0))
        mean, scale = made.mechanisms[-1](*values)
        pilot.append(mean + scale * rng.standard_normal(2000))
    return made


def _mechanism(kind, pilot, rng, deep):
    """Parents enter standardised by a pilot sample, so that deep nodes stay in range."""
    k = len(pilot)
    weights = (rng.choice([-1, 1], k) * rng.uniform(0.7, 1.3, k) * min(1, (3 / k) ** 0.5)).tolist()
    curves, noise = rng.integers(len(CURVES), size=k), float(rng.uniform(0.5, 1))
    centres, spreads = [float(x.mean()) for x in pilot], [float(x.std()) for x in pilot]

    def mechanism(*values):
        x = [(v - c) / s for v, c, s in zip(values, centres, spreads)]
        if kind == "additive":
            return sum(
                w * (abs(v) if deep and c == 2 else CURVES[c](v)) for w, c, v in zip(weights, curves, x)
            ), noise
        if kind == "exp":
            return sum(w * v for w, v in zip(weights, x)), noise
        mean = weights[0] * x[0] if k == 1 else sum(w * a * b for w, a, b in zip(weights, x, x[1:]))
        return mean, 0.3 + 0.5 * noise * np.abs(x[0])

    return mechanism


# A node from the weighted sum of its parents.
STEPS = {
    "cosine": lambda total, rng: 2 * np.cos(1.5 * total) + rng.normal(0, 0.5, len(total)),
    "softplus": lambda total, rng: np.logaddexp(0, 1.5 * total) + rng.normal(size=len(total)),
    "heavy tails": lambda total, rng: total + rng.standard_t(3, len(total)),
}


def sample(kind, seed, rows, nodes=6, environments=4):
    """Rows and the true graph of a world in `KINDS`, or of one in `STEPS` with two parents for each node."""
    if kind in KINDS:
        made = world(kind, seed, nodes, environments - 1)
        return made.environments(rows, seed), made.graph()
    rng, env = np.random.default_rng(seed), np.arange(environments).repeat(rows)
    targets, x, parents = [None, *rng.permutation(nodes)[: environments - 1].tolist()], {}, {}
    for i in range(nodes):
        parents[i] = rng.permutation(i)[:2].tolist()
        total = sum((rng.choice([-1, 1]) * rng.uniform(0.4, 0.8) * x[p] for p in parents[i]), 0.0 * env)
        x[i] = STEPS[kind](total, rng) + 2 * np.equal(targets, i)[env]
    table = pd.DataFrame(x)
    tables = {e: table[env == e] for e in range(environments)}
    return Environments(tables, {e: [t] if e else [] for e, t in enumerate(targets)}), Graph.from_parents(
        parents
    )


def scant(kind, seed, environments, rows, nodes=5):
    """The same for few rows, in any number of environments. Past the fourth, each shifts a random node."""
    if environments <= 4:
        return sample(kind, seed, rows, nodes, environments)
    made, rng = world(kind, seed, nodes), np.random.default_rng(seed)
    shifts = np.zeros((environments, nodes))
    shifts[np.arange(environments), rng.integers(nodes, size=environments)] = rng.uniform(-1, 1, environments)
    shifts[0] = 0
    made.shifts = shifts * made.shifts.max()
    return made.environments(rows, seed), made.graph()


def linear_gaussian(seed, variables=None, environments=None, rows=None):
    """Samples of a random linear-Gaussian model under `do`, shifts and changed mechanisms."""
    rng = np.random.default_rng(seed)
    d, most = variables or rng.choice([2, 3, 5, 10, 20, 50]), rng.choice([30, 100, 300, 1000, 3000])
    edges = np.triu(rng.random((d, d)) < rng.choice([2, 4]) / d, 1)
    weights = edges * rng.uniform(0.5, 1.5, (d, d)) * rng.choice([-1, 1], (d, d))
    scales, tables, targets = rng.uniform(0.5, 1.5, d), {}, {}
    for e in range(environments or rng.integers(1, 12)):
        noise = scales * rng.standard_normal((rows or rng.integers(most // 10, most), d))
        target, changed = int(rng.integers(d)), weights.copy()
        slope, spread, level = [(0, 0, 2), (1, 1, 5), (2, 2, 0)][rng.integers(3)] if e else (1, 1, 0)
        changed[:, target] *= slope
        noise[:, target] = spread * noise[:, target] + level
        x = noise @ np.linalg.inv(np.eye(d) - changed)
        x[:, target] = x[:, target] if spread else level
        tables[e], targets[e] = pd.DataFrame(x), [target] if e else []
    return Environments(tables, targets, categorical=False)
