"""How close a learned latent model is to the truth, up to the order and the scale of its latents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ikl.core.errors import IKLError
from ikl.core.names import Name, Names, as_names, canonical
from ikl.core.progress import working
from ikl.core.result import Result, Section, jsonable
from ikl.core.text import count
from ikl.scoring.distances import shd

Targets = Mapping[Name, Iterable[Name]]


@dataclass(frozen=True, repr=False, eq=False)
class Recovery(Result):
    """A model against the truth, under one matching of learned latents to true ones."""

    shd: int  # pairs of latents that are joined differently; a reversed edge counts once
    empty_shd: int  # that of the graph with no edges
    target_accuracy: float  # the share of labels with exactly the true targets
    correlation: float  # the mean absolute correlation of a true latent with its match
    matches: pd.DataFrame  # by true latent: the learned latent and the absolute correlation

    def summary(self) -> str:
        return (
            f"The graph is at SHD {self.shd} from the truth, which has {count(self.empty_shd, 'edge')}. "
            f"{self.target_accuracy:.0%} of the targets are right, "
            f"and the latents' mean correlation with the true ones is {self.correlation:.3f}."
        )

    def sections(self) -> list[Section]:
        return [("Matches", self.matches)]

    def to_dict(self) -> dict[str, Any]:
        return jsonable(vars(self))


@working("Matching latents")
def measure_recovery(model: Any, truth: Any, cells: Any, latents: pd.DataFrame) -> Recovery:
    """Judge a model with `graph`, `targets` and `encode` against a truth with `graph` and `targets`.

    `latents` are the true latents of `cells`. Latents are matched one to one for the largest total of
    absolute correlations, and that one matching serves for the graph and the targets. Every edge at
    a latent without a match is an error.

    >>> from types import SimpleNamespace
    >>> from ikl.latent.simulate import paper_chain
    >>> world = paper_chain()
    >>> cells, latents = world.data(50)
    >>> flipped = SimpleNamespace(graph=world.graph, targets=world.targets, encode=lambda cells: -2 * latents)
    >>> measure_recovery(flipped, world, cells, latents)
    The graph is at SHD 0 from the truth, which has 4 edges. 100% of the targets are right...
    """
    encoded = model.encode(cells)
    if not isinstance(encoded, pd.DataFrame):
        encoded = pd.DataFrame(np.asarray(encoded), columns=list(model.graph.nodes))
    matches = match_latents(encoded, latents)
    names = {learned: true for true, learned in matches["learned"].dropna().items()}
    return Recovery(
        shd=shd(model.graph.renamed({node: _true(node, names) for node in model.graph.nodes}), truth.graph),
        empty_shd=len(truth.graph.edges),
        target_accuracy=target_accuracy(model.targets, truth.targets, names),
        correlation=float(matches["correlation"].mean()),
        matches=matches,
    )


def match_latents(learned: pd.DataFrame, true: pd.DataFrame) -> pd.DataFrame:
    """Each true latent's learned one and their absolute correlation, which is 0 if it has none.

    >>> true = pd.DataFrame({"a": [0, 1, 2], "b": [1, 0, 1]})
    >>> match_latents(pd.DataFrame({"x": -true.b, "y": 3 * true.a}), true)["learned"].to_dict()
    {'a': 'y', 'b': 'x'}
    """
    from scipy.optimize import linear_sum_assignment

    if len(learned) != len(true) or len(true) < 2:
        raise IKLError(
            f"There are {count(len(learned), 'row')} of learned latents and {len(true):,} of true ones. "
            "Give both for the same cells, at least two."
        )
    learned, true = (frame[list(canonical(frame.columns))] for frame in (learned, true))
    correlations = np.abs(_standard(true).T @ _standard(learned))
    rows, columns = linear_sum_assignment(correlations, maximize=True)
    found = {"learned": learned.columns[columns].astype(object), "correlation": correlations[rows, columns]}
    table = pd.DataFrame(found, index=true.columns[rows]).reindex(true.columns)
    return table.fillna({"correlation": 0.0}).rename_axis("latent")


def target_accuracy(targets: Targets, truth: Targets, names: Mapping[Name, Name]) -> float:
    """The share of the true labels whose learned targets, under `names`, are exactly the true ones.

    >>> target_accuracy({"A": ["x"], "B": ["x"]}, {"A": ["a"], "B": ["b"]}, {"x": "a"})
    0.5
    """
    known = Names(targets, "the model's labels")
    right = [
        label in known
        and {_true(latent, names) for latent in as_names(targets[known.find(label, "Label")])}
        == set(as_names(hit))
        for label, hit in truth.items()
    ]
    return float(np.mean(right)) if right else float("nan")


def _true(latent: Name, names: Mapping[Name, Name]) -> Name:
    return names.get(latent, ("unmatched", latent))


def _standard(frame: pd.DataFrame) -> np.ndarray:
    values = frame.to_numpy(float)
    if not np.isfinite(values).all():
        raise IKLError("The latents hold missing or infinite values. Drop those cells from both tables.")
    values = values - values.mean(0)
    return values / np.maximum(np.linalg.norm(values, axis=0), 1e-300)
