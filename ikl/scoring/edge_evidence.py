"""Whether the rows show that an edge is there, or that it is not.

An edge that fails its test may only be weak. It is ruled out by a Bayes factor against an edge as strong as the
graph's others, whose χ² has a gamma-distributed noncentrality.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ikl.backends.base import SampleBackend
from ikl.backends.layout import Family
from ikl.graphs.order_search import Costs, toggled
from ikl.scoring.edits import Pair


class EdgeTests(NamedTuple):
    """Per edge, the likelihood-ratio statistic and its degrees of freedom."""

    statistic: np.ndarray
    dof: np.ndarray


def chance_units(backend: SampleBackend) -> np.ndarray:
    """Per variable, the nats of loss in one unit of χ²."""
    return np.sqrt(backend.rows.parameter_variance / 2)


def edge_tests(
    backend: SampleBackend, losses: Costs, graph: Sequence[Family], edges: Sequence[Pair], price: float = 0.0
) -> EdgeTests:
    """What each edge saves beyond `price`, beside the other parents in `graph`, which need not have it."""
    if not edges:
        return EdgeTests(np.zeros(0), np.zeros(0))
    pairs = [sorted([graph[b], (b, toggled(graph[b][1], a))], key=lambda f: len(f[1])) for a, b in edges]
    smaller, larger = zip(*pairs)
    dof = np.maximum(backend.sizes(larger) - backend.sizes(smaller), 1)
    savings = losses(smaller) - losses(larger) - price
    # Losses are unbiased, so they have already paid one unit for each parameter.
    return EdgeTests(dof + savings / chance_units(backend)[[b for _, b in edges]], dof)


def evidence_against(doubtful: EdgeTests, others: EdgeTests) -> np.ndarray:
    """Per doubtful edge, the log Bayes factor for no edge against one like the `others`. Infinite without any."""
    strengths = np.maximum(others.statistic - others.dof, 1)
    if not len(strengths):
        return np.full(len(doubtful.dof), np.inf)
    typical = strengths.mean()

    def likelihood(order: int) -> float:
        shapes = others.dof / 2 + order
        scaled = shapes * strengths / typical
        return float(np.sum(shapes * np.log(scaled) - scaled - gammaln(shapes)))

    # Effects are normal round 0. If the other edges are too alike for that, a moment prior keeps them off 0.
    order = max((0, 1), key=likelihood)
    shape = doubtful.dof / 2 + order
    spread = typical / (2 * shape)
    seen = doubtful.statistic / 2 * spread / (1 + spread)
    return shape * np.log1p(spread) - seen - order * np.log1p(2 * np.maximum(seen, 0) / doubtful.dof)


def ruled_out(evidence: np.ndarray, edges: int, wrong: int) -> np.ndarray:
    """Where the evidence outweighs the odds that one of a graph's `edges` is right, when `wrong` of them are not.

    The odds are Laplace's, so each edge that goes lowers the trust in the rest.
    """
    order = np.argsort(-evidence, kind="stable")
    known = wrong + np.arange(len(order))
    enough = evidence[order] > np.log((edges - known) / (known + 1))
    out = np.zeros(len(order), bool)
    out[order] = np.logical_and.accumulate(enough)
    return out


def coincidences(backend: SampleBackend, graph: Sequence[Family], edges: Sequence[Pair]) -> np.ndarray:
    """Per edge of `graph`, the nats that it costs to fit its effect afresh where the child alone is a target.

    A loss lets a target's mechanism be anything, so it overlooks one that has changed just as the reverse edge
    predicts. That costs the BIC of the edge's parameters, unless it is cheaper to say that the experiment cut the
    edge, or did nothing.
    """
    causes, effects = backend.layout.targets[np.array(edges).T]
    alone, found = effects & ~causes, np.zeros(len(edges))
    if not (asked := np.flatnonzero(alone.any(1) & ~effects.all(1)).tolist()):
        return found
    larger = [graph[edges[at][1]] for at in asked]
    smaller = [(node, toggled(parents, edges[at][0])) for at, (node, parents) in zip(asked, larger)]
    alone, rows = alone[asked], backend.rows.effective
    entropies = backend.entropies(larger, alone)
    with np.errstate(invalid="ignore"):
        cut = backend.entropies(smaller, alone) - entropies
        unchanged = backend.cross_entropies(larger, ~effects[asked]) - entropies
    bic = np.outer(backend.sizes(larger) - backend.sizes(smaller), np.log(rows) / (2 * rows))
    found[asked] = np.where(alone, np.fmin.reduce([cut, unchanged, bic]).clip(0), 0).mean(1)
    return found
