"""`verify` and `suggest` given data, where an experiment counts only for the edges that it did decide."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from math import ceil

import numpy as np

from ikl.core.environments import Environments
from ikl.core.graph import Edge, Graph
from ikl.core.names import Name, grouped, listing
from ikl.core.targets import InferredTargets, unknown
from ikl.graphs import design, verification
from ikl.graphs.classes import extension
from ikl.graphs.targets import known_edges
from ikl.graphs.verification import Verification
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.orientation import Orientation, orient
from ikl.scoring.results.score import LEVEL
from ikl.scoring.scorer import Scorer
from ikl.scoring.settings import Settings

POWER = 2.8  # standard errors at which a margin is found in 80% of runs, at the 5% level
MANY_TIMES = 25  # a margin that needs more times the rows than this is too near 0 to plan from


def verify(envs: Environments, graph: Graph, known: Iterable[Edge], settings: Settings) -> Verification:
    """The answer on paper, less what the data leave undecided."""
    return _checked(envs, graph, known_edges(graph, known), settings)[0]


def suggest(
    envs: Environments,
    graph: Graph,
    known: Iterable[Edge],
    settings: Settings,
    max_targets: int = 1,
    exclude: Iterable[Name] = (),
    budget: int | None = None,
) -> design.Suggestion:
    """A plan for the edges that the data leave undecided. It may repeat an experiment that showed too little."""
    given = known_edges(graph, known)
    answer, found = _checked(envs, graph, given, settings)
    advice = list(answer.advice)
    if found is not None:
        given += _decided(found)
        if "reversed" in set(answer.edges["status"]):
            graph = found.graph
            advice.append("The plan is for the member of the graph's class that the data prefer.")
    plan = design.suggest(graph, [[]] * answer.observational, max_targets, exclude, given, budget)
    return design.Suggestion(plan, plan.open, advice)


def _decided(found: Orientation) -> list[Edge]:
    rows = found.edges[found.edges["status"] == "decided"]
    return list(zip(rows["cause"], rows["effect"]))


def _targets(envs: Environments, graph: Graph, settings: Settings) -> Environments | InferredTargets:
    """The environments or, where their targets are not all known, those inferred for the graph."""
    if not settings.off_targets and not any(unknown() in hit for hit in envs.targets.values()):
        return envs
    scorer = Scorer.choose(envs, settings)
    layout, own = scorer.layout, FamilyIndex(scorer, [extension(graph)]).own(0)
    return InferredTargets(
        {e: tuple(compress(layout.variables, hit)) for e, hit in zip(layout.environments, own.T)}
    )


def _checked(
    envs: Environments, graph: Graph, known: list[Edge], settings: Settings
) -> tuple[Verification, Orientation | None]:
    """The verification, and the orientation behind it if any edge is cut."""
    paper = verification.verify(graph, _targets(envs, graph, settings), known)
    edges, earned = paper.edges.copy(), paper.edges["status"].isin(["passes", "implied"])
    if not earned.any():
        return paper, None
    found = orient(envs, verification.verify(graph, [], known).essential, settings)
    decided, pairs = _decided(found), list(zip(edges["cause"], edges["effect"]))
    if graph.is_dag:
        sure = set(decided)
        edges.loc[earned & np.array([(b, a) in sure for a, b in pairs]), "status"] = "reversed"
        decided = [(a, b) for (a, b), cut in zip(pairs, earned) if cut and {(a, b), (b, a)} & sure]
    essential = verification.verify(graph, [], [*known, *decided]).essential
    lines = set(map(frozenset, essential.undirected))
    left = np.array([frozenset(edge) in lines for edge in pairs])
    edges.loc[earned & left, "status"] = "weak"
    edges.loc[(edges["status"] == "open") & ~left, "status"] = "implied"
    answer = replace(
        paper,
        theorem19=paper.theorem19 and not lines,
        identifiable=paper.observational and not lines,
        edges=edges,
        essential=essential,
    )
    return replace(answer, advice=tuple(_advice(Scorer.choose(envs, settings), answer, found))), found


def _advice(scorer: Scorer, answer: Verification, found: Orientation) -> Iterator[str]:
    """What is wrong with the graph, then what each experiment that showed too little needs."""
    edges = answer.edges
    if len(against := edges[edges["status"] == "reversed"]):
        named = listing(f"{a} -> {b}" for a, b in zip(against["cause"], against["effect"]))
        yield f"The data point these edges the other way: {named}."
    weak = edges[(edges["status"] == "weak") & edges["environment"].notna()]
    if not len(weak):
        return
    margins = {frozenset((row.cause, row.effect)): row for row in found.edges.itertuples()}
    inert = _inert(scorer, found.graph, answer)
    needs = {}
    for a, b, witness in zip(weak["cause"], weak["effect"], weak["environment"]):
        tried = tuple(name for name, hit in answer.targets.items() if (a in hit) != (b in hit)) or (witness,)
        row = margins[frozenset((a, b))]
        needs[f"{a} -- {b}"] = tried, _need(scorer, row.margin, row.stderr, inert.issuperset(tried))
    for (tried, need), lines in grouped(needs, needs.__getitem__).items():
        yield f"{listing(tried, 4)} did not decide {listing(lines, 4)}. {need}"


def _inert(scorer: Scorer, graph: Graph, answer: Verification) -> set[Name]:
    """The experiments in which no target's mechanism is seen to change."""
    if scorer.sampled is None:
        return set()
    p_values = scorer.labelled(scorer.sampled.changes(scorer.layout.families(graph)))
    return {
        name for name, hit in answer.targets.items() if all(p_values.at[name, node] > LEVEL for node in hit)
    }


def _need(scorer: Scorer, margin: float, stderr: float, inert: bool) -> str:
    if inert:
        return "No target is seen to change there, so a stronger intervention is needed."
    if np.isnan(margin):
        return "The class is too large to search whole, and no member that was tried reverses it."
    if scorer.sampled is None:
        return "Both directions fit exactly, so a stronger intervention, or one of another kind, is needed."
    # A margin within the estimator's own misfit stays there, however many the rows.
    if margin > max(POWER * stderr / MANY_TIMES**0.5, scorer.sampled.resolution / len(scorer.envs)):
        return f"More rows are needed: roughly {max(ceil((POWER * stderr / margin) ** 2), 2)} times as many."
    return "Its effect barely tells the directions apart, so a stronger intervention is needed."
