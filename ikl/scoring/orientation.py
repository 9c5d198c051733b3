"""Letting experiments direct the edges that observational data leave open."""

from dataclasses import dataclass
from functools import partial
from itertools import compress, starmap
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ikl.backends.layout import Family
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph
from ikl.core.names import listing
from ikl.core.result import Result, Section, jsonable
from ikl.core.text import count, with_error
from ikl.graphs.classes import cpdag, extension
from ikl.graphs.members import Search
from ikl.graphs.verification import verify
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.margins import margins
from ikl.scoring.own_cells import family_costs
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.significance import critical_value, degrees_of_freedom

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STATUSES = ["tied", "untested", "decided", "fixed"]


@dataclass(frozen=True, repr=False, eq=False)
class Orientation(Result):
    """The member of a class with the lowest IKL. Made by `ikl.orient`.

    `edges` has a row per edge of `graph`. Its `margin` is how much more the best member that reverses the
    edge scores, and `stderr` is the error of that paired difference. Its `status` is one of:

    - fixed: the same in every member
    - decided: the margin is above 0, from samples at the 95% level
    - tied: these environments do not tell the two directions apart
    - untested: the class was too large to exhaust, and the search never reversed this edge

    >>> import ikl
    >>> truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    >>> found = ikl.orient(ikl.Environments.from_model(truth, {"obs": []}), [("Y", "X")])
    >>> found.edges["status"].tolist(), found.essential.undirected
    (['tied'], (('Y', 'X'),))
    """

    graph: Graph
    edges: pd.DataFrame
    members: int  # DAGs in the class
    exhausted: bool  # False if a local search stood in for the exact one
    method: str
    notes: tuple[str, ...] = ()

    @property
    def essential(self) -> Graph:
        """The graph with its tied and untested edges undirected."""
        sure, pairs = self.edges["status"].isin(["fixed", "decided"]), self.edges[["cause", "effect"]]
        return Graph(pairs[sure].to_numpy(), self.graph.nodes, pairs[~sure].to_numpy())

    def summary(self) -> str:
        counts = self.edges["status"].value_counts().reindex(STATUSES, fill_value=0)
        if self.members == 1:
            return "The class has one member, so there is no edge to orient."
        size = f"{self.members:,}" if self.members < 10**12 else f"about 10^{_digits(self.members)}"
        free = count(len(self.edges) - counts["fixed"], "edge")
        rest = "".join(f", with {counts[status]:,} {status}" for status in STATUSES[:2] if counts[status])
        found = "The best" if self.exhausted else "The best that a local search found"
        return f"{found} of {size} DAGs. The data decide {counts['decided']:,} of the {free} in doubt{rest}."

    def sections(self) -> list[Section]:
        edges = self.edges.sort_values("status", key=lambda column: column.map(STATUSES.index), kind="stable")
        table = {
            "edge": [f"{a} -> {b}" for a, b in zip(edges["cause"], edges["effect"])],
            "status": edges["status"].tolist(),
            "margin": list(map(with_error, edges["margin"], edges["stderr"])),
        }
        return [("Edges", pd.DataFrame(table)), ("Notes", [f"Method: {self.method}.", *self.notes])]

    def to_dict(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("graph", "members", "exhausted", "method", "notes")}
        return jsonable(fields | {"edges": self.edges.to_dict("records")})

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph, with no arrowhead on an edge that the data did not decide."""
        return self.essential.plot(ax)


def _digits(size: int) -> int:
    return round(size.bit_length() * np.log10(2))


@exact_if_possible
def orient(exact: bool, envs: Environments, graph: Graph, settings: Settings) -> Orientation:
    """The best member of a DAG's Markov equivalence class, or of a partly directed graph's extensions.

    Exact ties keep a DAG's own direction, so the result can be passed back in as environments are added.
    """
    start, complete = extension(graph), _complete(envs)
    scorer = Scorer.choose(complete, settings, [start], exact)
    search = Search(
        graph if graph.undirected else cpdag(graph),
        partial(family_costs, scorer),
        scorer.backend.class_budget,
        start,
    )
    best = search.optimum()
    edges, notes = _edges(scorer, search, best), [*complete.notes, *scorer.backend.notes]
    if left_out := [name for name in envs.names if name not in complete.targets]:
        notes.append(f"Left out, since they do not observe every variable: {listing(left_out)}.")
    return Orientation(best, edges, search.size, search.exhausted, scorer.method().route, tuple(notes))


def _complete(envs: Environments) -> Environments:
    """The environments that observe every variable: only there do all members explain the same thing."""
    if not envs.partial:
        return envs
    whole = {n: source for n, source in envs.sources.items() if envs.observed(n) == envs.variables}
    if not whole:
        raise IKLError(
            "Orienting needs an environment that observes every variable. Pick the variables that the "
            "environments share with columns=, or check single edges with restricted_ikl."
        )
    return envs.cached("complete", lambda: envs.derived(whole))


def _edges(scorer: Scorer, search: Search, best: Graph) -> pd.DataFrame:
    pdag, names = search.pdag, search.pdag.names
    rivals = {
        edge: tuple(sorted(starmap(scorer.layout.family, changed.items())))
        for edge, changed in search.rivals()
    }
    distinct = list(dict.fromkeys(rivals.values()))
    measured = dict(zip(distinct, zip(*_margins(scorer, scorer.layout.families(best), distinct))))
    # Members that no target tells apart have one IKL, whatever an estimator's misfit makes of them.
    own = FamilyIndex(scorer, [best]).own(0)
    targets = [list(compress(scorer.layout.variables, hit)) for hit in own.T]
    alike = set(map(frozenset, verify(best, targets, known=pdag.graph().edges).essential.undirected))

    def judge(edge: Edge, free: bool) -> tuple[str, float, float]:
        if not free:
            return "fixed", nan, nan
        margin, stderr, clear = measured[rivals[edge]] if edge in rivals else (nan, nan, False)
        if frozenset(edge) in alike or (edge in rivals and not clear):
            return "tied", margin, stderr
        return "decided" if clear else "untested", margin, stderr

    rows = [
        (names[a], names[b], *judge((names[a], names[b]), b in pdag.lines[a]))
        for a, b in sorted(pdag.pairs(best.edges))
    ]
    table = pd.DataFrame(rows, columns=["cause", "effect", "status", "margin", "stderr"], dtype=object)
    return table.astype({"margin": float, "stderr": float})


def _margins(
    scorer: Scorer, best: list[Family], rivals: list[tuple[Family, ...]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each rival's excess over the best member, its standard error, and whether it is clearly above 0."""
    if not rivals:
        return np.zeros(0), np.zeros(0), np.zeros(0, bool)
    replaced = [[best[node] for node, _ in rival] for rival in rivals]
    excess, errors = margins(scorer, rivals, replaced)
    if (backend := scorer.sampled) is None:
        return excess, errors, excess > scorer.zero
    needed = critical_value(degrees_of_freedom(backend.rows)) * errors
    return excess, errors, excess > np.maximum(needed, backend.resolution / len(scorer.envs)) + scorer.zero
