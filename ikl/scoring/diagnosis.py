"""The tests behind a candidate's findings."""

from collections.abc import Collection, Iterator, Sequence
from itertools import compress, starmap

import numpy as np

from ikl.backends.layout import Family, nodes_of
from ikl.core.collector import collector_paused
from ikl.core.graph import Graph
from ikl.core.held_out import Training
from ikl.core.model import Model
from ikl.core.names import Name
from ikl.graphs.masks import MaskedDag
from ikl.scoring.results.findings import Finding, Findings
from ikl.scoring.scorer import Scorer
from ikl.scoring.significance import discoveries, likelihood_ratio_tail
from ikl.scoring.structure_search import neighbourhoods
from ikl.scoring.terms import Cells, Terms
from ikl.scoring.variance import sampling_variances

RATE = 0.05  # the false discovery rate, and the level above which a test finds nothing
SLIGHT = 0.05  # nats. An edge that seems worth more is in doubt, not needless, whatever its p-value.
TRIED = 3  # further parents per node that get the full test
MANY = 0.1  # the share of the experiments' untargeted mechanisms past which side effects are the likely cause

ADVICE = "Many mechanisms change without a declared target. If experiments have side effects, pass off_targets=True."
CAVEAT = (
    "Changed mechanisms and missing dependences are each held to a 5% false discovery rate. A mechanism can "
    "seem to change because its parents are wrong. The other two kinds are an absence of evidence."
)


def investigate(
    scorer: Scorer, graph: Graph, own: np.ndarray | None = None, tied: Collection[Name] = ()
) -> Findings:
    """The findings on one DAG with these own cells, by default the declared targets.

    Nothing is said of a node with a parent that no environment observes, nor of the edges that are only implied
    into the `tied` nodes.
    """
    layout = scorer.layout
    families, own = layout.families(graph.induced(layout.variables)), layout.targets if own is None else own
    found = [
        item
        for item in (
            *_mechanisms(scorer, families, own),
            *_unneeded(scorer, families, own),
            *_missing(scorer, families, own),
        )
        if all(parent in layout.position for parent in graph.parents[item.node])
        and not isinstance(item.environment, Training)
        and not (item.kind == "unneeded edge" and item.node in tied)
    ]
    changed = sum(item.kind == "changed mechanism" for item in found)
    many = (
        changed >= max(MANY * (~own[:, ~layout.observational]).sum(), 3) and not scorer.settings.off_targets
    )
    return Findings(tuple(found), CAVEAT if scorer.sampled else "", layout.control_fit, ADVICE * bool(many))


def _mechanisms(scorer: Scorer, families: list[Family], own: np.ndarray) -> Iterator[Finding]:
    backend, layout, targets = scorer.backend, scorer.layout, scorer.layout.targets
    fit, seen = layout.control_fit, layout.observes(families)
    if scorer.sampled is None:
        tested = seen & (seen & (layout.weights(fit) > 0)).any(1, keepdims=True)
        nats = backend.cross_entropies(families, scorer.pool(families, fit) & ~(own & ~targets))
        nats, p = nats - scorer.entropies(families, seen), np.full(targets.shape, np.nan)
        changed, same = ~own & tested & (nats > scorer.zero), targets & tested & (nats <= scorer.zero)
    else:
        p = scorer.sampled.changes(families)
        untargeted = np.where(own, np.nan, p)
        changed, same = (
            discoveries(untargeted, int((~np.isnan(untargeted)).sum()), RATE),
            targets & (p > RATE),
        )
        nats = np.full(targets.shape, np.nan)
        if sized := np.flatnonzero(changed.any(1)).tolist():
            some = [families[i] for i in sized]
            terms = backend.cross_entropies(some, fit) - scorer.entropies(some, seen[sized])
            nats[sized] = np.where(targets[sized], np.nan, terms)
    for kind, where in [("changed mechanism", changed), ("unchanged target", same)]:
        for i, e in sorted(np.argwhere(where).tolist(), key=lambda cell: -np.nan_to_num(nats[tuple(cell)])):
            yield Finding(kind, layout.variables[i], None, layout.environments[e], nats[i, e], p[i, e])


def _unneeded(scorer: Scorer, families: list[Family], own: np.ndarray) -> Iterator[Finding]:
    layout = scorer.layout
    # With hidden variables an edge can matter where it cannot be seen, so it must be seen with both ends left alone.
    alone = layout.observes(families) & ~layout.targets
    edges = [
        (node, parent)
        for node, parents in families
        for parent in parents
        if not layout.partial or (alone[node] & ~layout.targets[parent]).any()
    ]
    without = [(i, tuple(p for p in families[i][1] if p != j)) for i, j in edges]
    if scorer.sampled and not layout.partial:
        doubtful = ~_clearly_needed(scorer, [families[i] for i, _ in edges], without)
        doubtful |= (own != layout.targets).any(1)[[i for i, _ in edges]]
        edges, without = list(compress(edges, doubtful)), list(compress(without, doubtful))
    nats, p = _worth(scorer, [families[i] for i, _ in edges], without, own)
    names = layout.variables
    for at in np.flatnonzero((p > RATE) & (nats < SLIGHT) if scorer.sampled else nats <= scorer.zero):
        yield Finding("unneeded edge", names[edges[at][0]], names[edges[at][1]], None, nats[at], p[at])


def _clearly_needed(scorer: Scorer, larger: list[Family], smaller: list[Family]) -> np.ndarray:
    """Whether quick losses leave no doubt that a parent is worth more than SLIGHT, which spares a full fit.

    A needless parent can patch what a quick fit misses, so its worth must also pass all that the fit misses.
    """
    empty = [(node, ()) for node, _ in larger]
    with_it, without, none = np.split(scorer.approximate_losses([*larger, *smaller, *empty]), 3)
    full, full_none = np.split(scorer.losses([*larger, *empty], "pooled"), 2)
    with np.errstate(invalid="ignore"):
        return np.asarray(without - with_it - np.abs((none - with_it) - (full_none - full)) > 2 * SLIGHT)


def _missing(scorer: Scorer, families: list[Family], own: np.ndarray) -> Iterator[Finding]:
    """The graph says that a node is independent of each non-descendant, given its parents."""
    layout, dag = scorer.layout, MaskedDag([parents for _, parents in families])
    pairs = [
        (i, j)
        for i, pool in enumerate(_suspects(scorer, families))
        for j in pool
        if not dag.ancestors[j] >> i & 1 and j not in families[i][1]
    ]
    claims = len(families) ** 2 - sum(mask.bit_count() for mask in (*dag.ancestors, *dag.parents))
    larger = [(i, tuple(sorted((*families[i][1], j)))) for i, j in pairs]
    if scorer.sampled:
        nodes = np.array([i for i, _ in pairs], int)
        order = (
            np.lexsort((scorer.approximate_losses(larger) + scorer.sampled.penalties(larger), nodes))
            if pairs
            else nodes
        )
        best = order[np.arange(len(order)) - np.searchsorted(nodes[order], nodes[order]) < TRIED]
        tried = [pairs[at] for at in best]
        best = best[scorer.sampled.may_gain([families[i] for i, _ in tried], [j for _, j in tried])]
        pairs, larger = [pairs[at] for at in best], [larger[at] for at in best]
    nats, p = _worth(scorer, larger, [families[i] for i, _ in pairs], own)
    # A pair may be tested from both ends, but it is one discovery.
    order = np.argsort(-nats, kind="stable").tolist()
    once = np.array(list({frozenset(pairs[at]): at for at in reversed(order)}.values()), int)
    found = discoveries(p[once], claims, RATE) if scorer.sampled else nats[once] > scorer.zero
    for at in sorted(once[found], key=lambda at: -nats[at]):
        node, other = (layout.variables[i] for i in pairs[at])
        yield Finding("missing dependence", node, other, None, nats[at], p[at])


def _suspects(scorer: Scorer, families: list[Family]) -> Sequence[Sequence[int]]:
    """For each node, the variables that it may well depend on: from exact models, their own neighbours."""
    if scorer.sampled:
        near = neighbourhoods(scorer, scorer.sampled, families)
        scorer.sampled.prefetch(near)
        return near
    linked: list[set[int]] = [set() for _ in families]
    graphs = (source.graph for source in scorer.envs.sources.values() if isinstance(source, Model))
    for node, parents in starmap(
        scorer.layout.family, {family for graph in graphs for family in graph.parents.items()}
    ):
        for member in (node, *parents):
            linked[member].update(parents, [node])
    return list(map(sorted, linked))


@collector_paused()
def _worth(
    scorer: Scorer, larger: list[Family], smaller: list[Family], own: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What one more parent saves where it is observed, and the p-value that it saves nothing."""
    layout, backend = scorer.layout, scorer.sampled
    seen, targeted = layout.observes(larger), own[nodes_of(larger)]
    sums, usual = [], (seen & (targeted == layout.targeted(larger))).all(1).tolist()
    for at, (big, small) in enumerate(zip(larger, smaller)):
        # Both are fitted and scored in the same environments.
        masks = () if usual[at] else (targeted[[at]], seen[[at]], seen[[at]] & ~targeted[[at]])
        sums.append([Cells([small], 1, *masks), Cells([big], -1, *masks)])
    terms = Terms(scorer, sums, "pooled")
    nats = np.where(seen.any(1), terms.values, np.nan)
    if backend is None or not larger:
        return nats, np.full(len(nats), np.nan)
    fits = (seen & targeted).sum(1) + (seen & ~targeted).any(1)
    dof = np.maximum(backend.sizes(larger) - backend.sizes(smaller), 1) * np.maximum(fits, 1)
    least = backend.min_difference_variances(larger, smaller)
    return nats, likelihood_ratio_tail(nats, dof, least, sampling_variances(terms)[:, 0])
