"""The members that stand for a partly directed graph: those of its class with the lowest and the highest IKL."""

from functools import partial
from itertools import starmap

import numpy as np

from ikl.core.graph import Graph
from ikl.core.names import Name
from ikl.core.targets import declared
from ikl.graphs.classes import count_members, extension, members
from ikl.graphs.members import INFINITE, Extremes, Search, extremes
from ikl.graphs.targets import signatures
from ikl.scoring.divergence import Divergence
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.own_cells import family_costs
from ikl.scoring.scorer import ZERO, Scorer
from ikl.scoring.terms import Cells, Terms

Named = tuple[Name, tuple[Name, ...]]  # a node and its parents
LISTED = 32  # members that are scored one by one, where the IKL is no sum over families


def class_extremes(scorer: Scorer, graph: Graph) -> Extremes:
    """The best and the worst member. On complete data the IKL is a sum over families, which a search can use.

    Otherwise the terms of the observed families point to the two. They miss what the marginals show, so the
    best one's neighbours are tried while that helps.
    """
    if not scorer.layout.partial:
        return extremes(graph, partial(family_costs, scorer), scorer.backend.class_budget)
    size, divergence = (
        count_members(graph),
        Divergence(FamilyIndex(scorer, [extension(graph)]), same_cells=False),
    )
    if size <= LISTED:
        waiting = list(members(graph))
    else:
        waiting = list(extremes(graph, partial(_observed_terms, scorer), scorer.backend.class_budget)[:2])
    tried = dict(zip(waiting, divergence.of(waiting)))
    while size > LISTED and waiting and len(tried) < 2 * LISTED and min(tried.values()) > ZERO:
        best = min(tried, key=lambda dag: np.round(tried[dag] / ZERO))
        waiting = [dag for dag in _neighbours(scorer, graph, best) if dag not in tried]
        tried.update(zip(waiting, divergence.of(waiting)))
    return Extremes(
        min(tried, key=tried.__getitem__), max(tried, key=tried.__getitem__), size, size <= LISTED
    )


def _neighbours(scorer: Scorer, graph: Graph, dag: Graph) -> list[Graph]:
    """For edges that an experiment cuts, the nearest member that reverses each."""

    def moved(named: list[Named]) -> np.ndarray:
        return np.array([float(set(parents) != set(dag.parents[node])) for node, parents in named])

    search = Search(graph, moved, scorer.backend.class_budget, dag)
    search.optimum()
    marks = dict(zip(dag.nodes, signatures(dag.nodes, map(declared, scorer.envs.targets.values()))))
    changes = {tuple(sorted(new.items(), key=str)) for (a, b), new in search.rivals() if marks[a] != marks[b]}
    nearest = sorted(changes, key=lambda new: (len(new), str(new)))[:20]
    return [Graph.from_parents({**dag.parents, **dict(new)}) for new in nearest]


def _observed_terms(scorer: Scorer, named: list[Named]) -> np.ndarray:
    """Each family's terms, summed over the environments that observe it."""
    families, terms = list(starmap(scorer.layout.family, named)), Terms(scorer, [])
    scored = scorer.layout.observes(families) & ~scorer.layout.targeted(families)
    shared = terms.cell_losses(Cells(families, counted=scored))
    own = terms.cell_losses(Cells(families, own=scored, counted=scored))
    return np.nan_to_num((shared - own).sum(1), nan=INFINITE, posinf=INFINITE)
