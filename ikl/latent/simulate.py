"""Simulated latent worlds, whose graph, targets and latents are known."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.core.names import Name, Names, as_names, listing
from ikl.core.progress import working
from ikl.core.result import Result, Section, jsonable
from ikl.core.text import count

ENV, CONTROL = "perturbation", "ctrl"
Map = Callable[[np.ndarray], np.ndarray]

_CURVES: tuple[Map, ...] = (
    lambda u: 1.5 * np.maximum(u, 0),
    lambda u: 2 * np.tanh(u),
    lambda u: 1.5 * np.abs(u),
    lambda u: 1.5 * np.sin(1.5 * u),
    lambda u: 3 * np.exp(-u * u / 2),
)


@dataclass(frozen=True)
class Effect:
    """What a label does: U = mechanism(parents) + shift + scale * noise, without the mechanism if `cut`.

    >>> Effect("U0", shift=2.0).scale
    1.0
    """

    latent: str
    shift: float = 0.0
    scale: float = 1.0
    cut: bool = False


@dataclass(frozen=True, repr=False, eq=False)
class World(Result):
    """A structural model with standard normal noise, seen as `mixing(latents)` plus normal `noise`.

    `mechanisms` maps a latent to a function of its parents' columns. A label with no effect maps to None.

    >>> world = paper_chain()
    >>> cells, latents = world.data(100)
    >>> cells.shape, latents.shape, world.targets["B"]
    ((600, 11), (600, 5), ['U1'])
    >>> world.sample(["A", "B"], n=3).shape
    (3, 10)
    """

    graph: Graph
    mechanisms: Mapping[Name, Map]
    effects: Mapping[Name, Effect | None]
    mixing: Map = np.asarray
    noise: float | np.ndarray = 0.0

    @property
    def targets(self) -> dict[Name, list[Name]]:
        """The latent that each label acts on."""
        return {label: [effect.latent] if effect else [] for label, effect in self.effects.items()}

    @working("Sampling")
    def sample(self, labels: Any = (), n: int = 1024, seed: int = 0) -> pd.DataFrame:
        """Cells under one label, a combination of labels or, by default, none."""
        rng = np.random.default_rng(seed)
        return self._observe(self._latents(labels, n, rng), rng)

    @working("Sampling")
    def data(
        self, n: int = 1024, seed: int = 0, combinations: Iterable[Sequence[Name]] = ()
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Cells and their true latents: `n` for the control, for each label and for each combination.

        The cells' column `perturbation` holds `ctrl`, a label, or labels joined by `+`.
        """
        rng = np.random.default_rng(seed)
        groups = [(), *((label,) for label in self.effects), *map(as_names, combinations)]
        latents = np.concatenate([self._latents(group, n, rng) for group in groups])
        cells = self._observe(latents, rng)
        cells[ENV] = np.repeat(["+".join(map(str, group)) or CONTROL for group in groups], n)
        return cells, pd.DataFrame(latents, columns=list(self.graph.nodes))

    def _latents(self, labels: Any, n: int, rng: np.random.Generator) -> np.ndarray:
        if n < 1:
            raise IKLError(f"n is {n}. Ask for at least one cell.")
        known = Names(self.effects, "this world")
        effects = [self.effects[known.find(label, "Label")] for label in as_names(labels) if label != CONTROL]
        column = {node: j for j, node in enumerate(self.graph.nodes)}
        u = rng.standard_normal((n, len(column)))
        for node in self.graph.order:
            acting = [effect for effect in effects if effect and effect.latent == node]
            value = u[:, column[node]] * np.prod([e.scale for e in acting]) + sum(e.shift for e in acting)
            if self.graph.parents[node] and not any(effect.cut for effect in acting):
                value += self.mechanisms[node](u[:, [column[parent] for parent in self.graph.parents[node]]])
            u[:, column[node]] = value
        return u

    def _observe(self, latents: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
        x = self.mixing(latents)
        x = x + self.noise * rng.standard_normal(x.shape)
        return pd.DataFrame(x, columns=[f"g{j}" for j in range(x.shape[1])])

    def summary(self) -> str:
        sizes = count(len(self.graph.nodes), "latent"), count(len(self.graph.edges), "edge")
        return f"A latent world with {', '.join(sizes)} and {count(len(self.effects), 'label')}."

    def sections(self) -> list[Section]:
        lines = [f"{label}: {', '.join(map(str, hit)) or 'none'}" for label, hit in self.targets.items()]
        return [*self.graph.sections(), ("Targets", lines)]

    def to_dict(self) -> dict[str, Any]:
        return jsonable({"graph": self.graph, "targets": self.targets})


def paper_chain(mixing: str = "padded", *, shuffle: bool = False, seed: int = 0) -> World:
    """The simulation of Zhang et al. (2023): U0 = Z0, Ui = max(U(i-1), 0) + Zi, and each label adds 5.

    The five latents become ten features: `"padded"` with zeros as in the paper, by a `"random"` normal
    matrix, or by an `"orthonormal"` one. Labels A to E act on U0 to U4 unless they are shuffled.

    >>> paper_chain("random", shuffle=True, seed=1)
    A latent world with 5 latents, 4 edges and 5 labels...
    """
    _one_of("mixing", mixing, ["padded", "random", "orthonormal"])
    rng = np.random.default_rng([seed, 1])
    normal = rng.standard_normal((10, 5))
    matrix = {"padded": np.eye(10, 5), "random": normal, "orthonormal": np.linalg.qr(normal)[0]}[mixing]
    nodes = [f"U{j}" for j in range(5)]
    hits = rng.permutation(5) if shuffle else range(5)
    return World(
        Graph(pairwise(nodes), nodes),
        dict.fromkeys(nodes[1:], lambda u: np.maximum(u[:, 0], 0)),
        {_label(k): Effect(nodes[j], 5.0) for k, j in enumerate(hits)},
        lambda u: u @ matrix.T,
    )


@working("Making a world")
def random_world(
    latents: int = 8,
    features: int = 100,
    *,
    mechanism: str = "nonlinear",
    mixing: str = "linear",
    intervention: str = "shift",
    hits: Sequence[int | None] | None = None,
    degree: float = 2.5,
    strength: float = 3.0,
    noise: float = 0.5,
    seed: int = 0,
) -> World:
    """A random DAG whose nodes have `degree` neighbours on average, seen through noisy features.

    - `mechanism`: `"nonlinear"` adds one random curve per parent (hinge, tanh, absolute value, sine or
      bump); `"network"` is a random tanh network of all parents; `"linear"` is a weighted sum.
    - `mixing`: `"linear"`, or `"quadratic"`, in which the products of latents carry half of the signal.
    - `intervention`: `"shift"` adds 2/3 to 4/3 of `strength`, with either sign; `"do"` also cuts the
      parents and halves the noise; `"scale"` multiplies the noise instead.
    - `hits`: for each label, the number of its latent, or None for no effect. The default is one label per
      latent. Labels are shuffled.
    - `noise`: each feature's measurement noise, as a share of its signal's standard deviation in controls.

    >>> world = random_world(4, 20, mixing="quadratic", hits=[0, 0, 2, None], seed=3)
    >>> sorted(world.targets.values())
    [[], ['U0'], ['U0'], ['U2']]
    """
    _one_of("mechanism", mechanism, ["nonlinear", "network", "linear"])
    _one_of("mixing", mixing, ["linear", "quadratic"])
    _one_of("intervention", intervention, ["shift", "do", "scale"])
    hits = range(latents) if hits is None else hits
    if not 1 <= latents <= features or any(j is not None and j not in range(latents) for j in hits):
        raise IKLError("Give at least one latent, at least as many features, and hits from 0 to latents - 1.")
    rng = np.random.default_rng([seed, 2])
    nodes = [f"U{j}" for j in range(latents)]
    chosen = np.triu(rng.random((latents, latents)) < degree / max(latents - 1, 1), 1)
    graph = Graph([(nodes[a], nodes[b]) for a, b in np.argwhere(chosen)], nodes)
    shuffled = [hits[k] for k in rng.permutation(len(hits))]
    effects: dict[Name, Effect | None] = {
        _label(k): None if j is None else _effect(nodes[j], intervention, strength, rng)
        for k, j in enumerate(shuffled)
    }
    mechanisms: dict[Name, Map] = {}
    world = World(graph, mechanisms, effects)
    for j, node in enumerate(nodes):
        if graph.parents[node]:
            # Each mechanism bends where its parents lie, so the nodes above it are sampled first.
            above = replace(world, graph=Graph([e for e in graph.edges if e[1] in nodes[:j]], nodes[:j]))
            parents = above._latents((), 1000, rng)[:, chosen[:j, j]]
            mechanisms[node] = _mechanism(mechanism, parents, rng)
    mix = _mixing(mixing, world.data(200, seed)[1].to_numpy(), features, rng)
    return replace(world, mixing=mix, noise=noise * mix(world._latents((), 1000, rng)).std(0))


def _effect(latent: str, kind: str, strength: float, rng: np.random.Generator) -> Effect:
    size = _weights((), rng).item() * strength
    if kind == "scale":
        return Effect(latent, scale=abs(size))
    return Effect(latent, size, 0.5, cut=True) if kind == "do" else Effect(latent, size)


def _mechanism(kind: str, parents: np.ndarray, rng: np.random.Generator) -> Map:
    centre, spread, width = parents.mean(0), parents.std(0), parents.shape[1]
    weights = _weights(width, rng)
    if kind == "linear":
        return lambda u: (u - centre) / spread @ weights
    if kind == "nonlinear":
        curves = [_CURVES[k] for k in rng.integers(len(_CURVES), size=int(width))]
        return lambda u: np.column_stack([f(v) for f, v in zip(curves, ((u - centre) / spread).T)]) @ weights
    first, bias, last = _weights((width, 8), rng), rng.standard_normal(8), rng.standard_normal(8)
    last *= 1.5 / (np.tanh((parents - centre) / spread @ first + bias) @ last).std()
    return lambda u: np.tanh((u - centre) / spread @ first + bias) @ last


def _mixing(kind: str, pooled: np.ndarray, features: int, rng: np.random.Generator) -> Map:
    centre, spread, width = pooled.mean(0), pooled.std(0), pooled.shape[1]
    linear = rng.standard_normal((width, features)) / np.sqrt(width)
    if kind == "linear":
        return lambda u: (u - centre) / spread @ linear
    a, b = np.triu_indices(width)
    square = rng.standard_normal((len(a), features))
    standard = (pooled - centre) / spread
    square /= np.sqrt(((standard[:, a] * standard[:, b]) @ square).var(0).mean())

    def mix(u: np.ndarray) -> np.ndarray:
        u = (u - centre) / spread
        return u @ linear + (u[:, a] * u[:, b]) @ square

    return mix


def _weights(shape: int | tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Sizes from 2/3 to 4/3 with either sign, so that no edge or effect is too weak to be seen."""
    return np.asarray(rng.uniform(2 / 3, 4 / 3, shape) * rng.choice([-1, 1], shape))


def _label(k: int) -> str:
    """A, B, ..., Z, AA, AB, ..."""
    return (_label(k // 26 - 1) if k >= 26 else "") + chr(ord("A") + k % 26)


def _one_of(option: str, value: str, known: list[str]) -> None:
    if value not in known:
        raise IKLError(f"{option}={value!r} is not known. Choose from {listing(known)}.")
