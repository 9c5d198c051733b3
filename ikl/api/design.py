"""Whether experiments suffice, and which edges they direct."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ikl.api.ensemble import as_ensemble
from ikl.api.inputs import (
    as_test_and_train,
    graph_and_targets,
)
from ikl.backends.layout import Fit
from ikl.core import environments as core
from ikl.core.errors import IKLError, check_count
from ikl.core.graph import Graph
from ikl.core.held_out import joined
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.graphs import classes, design, paths, verification
from ikl.io.files import FilePath
from ikl.io.graphs import as_graph
from ikl.scoring import contenders, decisions, orientation, separation
from ikl.scoring.candidates import Aligner, graph_of
from ikl.scoring.results.leaderboard import Leaderboard
from ikl.scoring.settings import Settings


@working("Orienting")
def orient(
    envs: core.Environments,
    graph: Any,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    *,
    train: core.Environments | None = None,
    off_targets: bool = False,
    groups: Name | None = None,
    covariates: Iterable[Name] | None = None,
    rows: str | None = None,
    names: Iterable[Name] | FilePath | None = None,
    threshold: float | None = None,
    both_ways: str | None = None,
    rename: Mapping[Name, Name] | None = None,
    weight: str | None = None,
    encoding: str | None = None,
) -> orientation.Orientation:
    """The member of a graph's Markov equivalence class with the lowest IKL, and which edges the data decided.

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> envs = ikl.Environments.from_model(truth, {"obs": [], "e": [ikl.shift("X", 2.0)]})
    >>> ikl.orient(envs, [("Y", "X")]).graph.edges
    (('X', 'Y'),)
    """
    envs, train = as_test_and_train(envs, train, groups, covariates, off_targets)
    envs = envs if train is None else joined(envs, train)
    given = as_graph(
        graph,
        rows,
        names,
        threshold=threshold,
        both_ways=both_ways,
        rename=rename,
        weight=weight,
        encoding=encoding,
    )
    aligned = Aligner(envs.variables, envs.lookup)(given)
    found = orientation.orient(
        envs, graph_of(aligned.candidate), Settings(fit, estimator, seed, off_targets=off_targets)
    )
    return replace(found, notes=aligned.notes + found.notes)


def unblocked_path(
    graph: Any, targets: Iterable[Name], node: Name, given: Iterable[Name] = ()
) -> list[Name] | None:
    """Definition 17: a directed path from a target to `node` that avoids `given`, or None.

    >>> import ikl
    >>> ikl.unblocked_path([("A", "B"), ("B", "C")], ["A"], "C")
    ['A', 'B', 'C']
    """
    return paths.unblocked_path(as_graph(graph), targets, node, given)


@working("Comparing")
def flipped_terms(truth: Any, candidate: Any, targets: Any) -> list[tuple[Name, Name]]:
    """Lemma 18: the (environment, node) terms that the candidate's flipped edges are sure to make positive.

    >>> import ikl
    >>> ikl.flipped_terms([("X", "Y")], [("Y", "X")], {"obs": [], "e": ["X"]})
    [('e', 'Y')]
    """
    return paths.flipped_terms(graph_and_targets(truth, targets)[0], *graph_and_targets(candidate, targets))


@working("Verifying")
def verify(
    graph: Any,
    targets: Any,
    known: Iterable[tuple[Name, Name]] = (),
    *,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    off_targets: bool = False,
) -> verification.Verification:
    """Whether an IKL of 0 under these experiments would prove the graph: by Theorem 19, and exactly.

    `targets` is a list of target sets, a mapping of names to them, a targets file or environments. Given
    environments, an experiment counts only for the edges that its data decide, as `orient` judges with the
    keywords. `known` lists edges whose direction is prior knowledge.

    >>> import ikl
    >>> ikl.verify([("X", "Y")], [[]]).identifiable, ikl.verify([("X", "Y")], [[], ["X"]]).identifiable
    (False, True)
    """
    graph, targets = graph_and_targets(graph, targets)
    if isinstance(targets, core.Environments):
        return decisions.verify(
            targets, graph, known, Settings(fit, estimator, seed, off_targets=off_targets)
        )
    return verification.verify(graph, targets, known)


@working("Planning")
def suggest(
    graph: Any,
    targets: Any = ((),),
    max_targets: int = 1,
    exclude: Iterable[Name] = (),
    known: Iterable[tuple[Name, Name]] = (),
    *,
    budget: int | None = None,
    fit: Fit = "pooled",
    estimator: str = "auto",
    seed: int = 0,
    off_targets: bool = False,
) -> design.Suggestion:
    """Further experiments, at most `budget`, that never target a variable in `exclude`.

    For a graph, they are target sets that make it identifiable: the fewest, if each has one target. For a CPDAG
    they serve whichever member is true. The result's `.open` has the edges that stay open. The other arguments
    are those of `verify`.

    For a leaderboard, or an ensemble with its environments as `targets`, the result is an `ikl.Plan`: the
    experiments that best separate the candidates still in the running, each with a rough number of rows.

    >>> import ikl
    >>> ikl.suggest([("A", "B"), ("A", "C")], [[]]) == [["A"]]
    True
    """
    settings = Settings(fit, estimator, seed, off_targets=off_targets)
    envs = targets if isinstance(targets, core.Environments) else None
    if budget is not None:
        check_count(budget, "budget")
    if isinstance(graph, list | tuple) and any(isinstance(item, Graph) for item in graph):
        raise IKLError("To separate several graphs, pass ikl.compare(envs, graphs) or ikl.Ensemble(graphs).")
    rivals = graph if isinstance(graph, Leaderboard) else as_ensemble(graph)
    if rivals is None:
        graph, targets = graph_and_targets(graph, targets)
        if envs is None:
            return design.suggest(graph, targets, max_targets, exclude, known, budget)
        return decisions.suggest(envs, graph, known, settings, max_targets, exclude, budget)
    default = isinstance(targets, list | tuple) and targets in ([[]], ((),))
    if max_targets != 1 or known or not (default or envs is not None):
        raise IKLError(
            "max_targets, known and a list of targets apply to one graph. A leaderboard has its own data, "
            "and an ensemble takes an ikl.Environments."
        )
    if isinstance(rivals, Leaderboard):
        return separation.separate(contenders.on_board(rivals), budget, exclude)
    return separation.separate(contenders.in_ensemble(rivals, envs, settings), budget, exclude)


@working("Directing edges")
def cpdag(graph: Any, targets: Any = ()) -> Graph:
    """The graph's equivalence class as a partly directed graph; with `targets`, its interventional one.

    >>> import ikl
    >>> len(ikl.cpdag([("X", "Y")]).undirected), len(ikl.cpdag([("X", "Y")], [[], ["X"]]).undirected)
    (1, 0)
    """
    return classes.cpdag(*graph_and_targets(graph, targets))


def members(graph: Any, targets: Any = ()) -> Iterator[Graph]:
    """The DAGs in a DAG's equivalence class, or the consistent extensions of a partly directed graph.

    `targets` narrows a DAG's class to what those experiments cannot tell from it. For a partly directed graph
    that depends on the true member, so targets that cut an undirected edge are refused.

    >>> import ikl
    >>> sorted(member.edges for member in ikl.members([("X", "Y")]))
    [(('X', 'Y'),), (('Y', 'X'),)]
    """
    return classes.members(*graph_and_targets(graph, targets))


@working("Counting")
def count_members(graph: Any, targets: Any = ()) -> int:
    """How many DAGs `members` gives, without listing them.

    >>> import ikl
    >>> ikl.count_members([("A", "B"), ("B", "C")])
    3
    """
    return classes.count_members(*graph_and_targets(graph, targets))
