"""Mending a graph: a search on some of the rows, whose edits are then measured on the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, compress

import numpy as np
import pandas as pd
from scipy.special import chdtri

from ikl.backends.automatic import automatic
from ikl.backends.layout import Family
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from ikl.core.graph import Edge, Graph, reachable
from ikl.core.model import Model
from ikl.core.names import listing
from ikl.core.text import count
from ikl.graphs.directing import directed_part, extensible
from ikl.graphs.members import BUDGET, INFINITE
from ikl.graphs.order_search import OrderSearch, toggled
from ikl.graphs.verification import verify
from ikl.scoring import own_cells
from ikl.scoring.best_member import class_extremes
from ikl.scoring.edits import Edit, Pair, edges_of, edit_path
from ikl.scoring.family_index import FamilyIndex
from ikl.scoring.joint_entropy import changed_cells
from ikl.scoring.margins import margins
from ikl.scoring.orientation import orient
from ikl.scoring.results.refinement import Refinement
from ikl.scoring.scorer import Scorer, exact_if_possible
from ikl.scoring.settings import Settings
from ikl.scoring.structure_search import best_acyclic_subgraph, best_dag, best_of_both, penalties

PATIENCE = 3  # more than for a reference, whose linear term makes up for a near miss
KEPT_BY_CHANCE = 0.01  # the level at which a given edge's own test keeps it
FEWEST = 4  # rows on each side of a split


@exact_if_possible
def refine(
    exact: bool,
    envs: Environments,
    graph: Graph,
    settings: Settings,
    required: Collection[Edge],
    forbidden: Collection[Edge],
    max_edits: int | None,
    held_out: float,
) -> Refinement:
    """The graph that the data support, searched from `graph`, with the edits that lead to it."""
    if envs.partial:
        raise IKLError(
            "Refining needs every variable in every environment. Pick those that all share with columns=."
        )
    train, test, method, notes = _scorers(exact, envs.without_copies(), settings, held_out)
    layout, given = train.layout, _as_dag(train, graph)
    if not graph.is_dag:
        notes.append("The graph is no DAG, so the edits start from the best DAG within it, `.start`.")
    start = train.families(given)
    search = _Search(
        train,
        start,
        *([(layout.position[a], layout.position[b]) for a, b in some] for some in (required, forbidden)),
    )
    edits, wanted = search.edits(max_edits)
    found = list((dict(start) | {node: above for edit in edits for node, above in edit.after}).items())
    if search.price:
        notes.append(
            f"Mechanisms change where nothing was targeted, and any edge absorbs some of that. "
            f"So an edge had to save {search.price:.2g} nats more."
        )
    if forced := sum(frozenset(edit.edge) in search.forced for edit in edits):
        notes.append(
            f"The required and forbidden edges force {count(forced, 'edit')}, whatever the data say."
        )
    refined, known = layout.graph(found), [*required, *((b, a) for a, b in forbidden)]
    table, (saving, stderr) = _measured(test, start, found, edits)
    own = FamilyIndex(train, [refined]).own(0).T
    targets = {name: tuple(compress(layout.variables, hit)) for name, hit in zip(layout.environments, own)}
    if inferred := [f"{v} in {e}" for e in envs.names for v in targets[e] if v not in envs.targets[e]]:
        notes.append(f"Inferred targets: {listing(inferred)}.")
    undecided, backwards = _doubtful_edges(train, refined, known)
    if backwards:
        notes.append(
            f"The data point these edges the other way: {listing(f'{a} -> {b}' for a, b in backwards)}."
        )
    return Refinement(
        Graph(refined.edges, envs.variables),
        given,
        table,
        saving,
        stderr,
        undecided,
        {name: targets[name] for name in envs.names},
        method,
        (*notes, *train.notes()),
        wanted - len(edits),
    )


def _scorers(
    exact: bool, envs: Environments, settings: Settings, held_out: float
) -> tuple[Scorer, Scorer, str, list[str]]:
    """The scorers to search with and to measure with, both by one estimator; their method; and notes on the rows."""
    if all(isinstance(source, Model) for source in envs.sources.values()):
        train = Scorer.choose(envs, settings, exact=exact)
        fresh = replace(settings, seed=settings.seed + 1)  # where rows are drawn, it draws others
        return train, Scorer.choose(envs, fresh, exact=exact), train.method().route, []
    if held_out:
        first, second = _split(envs, held_out, settings.seed)
        notes = [
            f"The search saw {1 - held_out:.0%} of the rows, and the savings are measured on the others."
        ]
        if whole := [name for name in envs.names if name not in second.targets]:
            notes.append(f"Too small to split, so only searched on: {listing(whole)}.")
    else:
        first = second = envs
        notes = ["The savings are measured on the rows that the search saw, so they are optimistic."]
    name, reason = settings.estimator, "as asked"
    if name == "auto" and held_out:
        name, reason = automatic(envs)
    train, test = (Scorer.choose(part, replace(settings, estimator=name)) for part in (first, second))
    return train, test, (replace(train.method(), reason=reason) if held_out else train.method()).route, notes


def _split(envs: Environments, held_out: float, seed: int) -> tuple[Environments, Environments]:
    """The rows to search on and those to measure on. An environment that is small, or a model, stays in the first."""
    least = FEWEST / min(held_out, 1 - held_out)
    large = [name for name, rows in envs.sources.items() if isinstance(rows, Model) or len(rows) >= least]
    try:
        if not large:
            raise IKLError(f"No environment has the {least:.0f} rows that a split needs.")
        first, second = (envs if len(large) == len(envs) else envs.select(large)).split(1 - held_out, seed)
    except IKLError as error:
        raise IKLError(f"{error} To search and measure on all rows, pass held_out=0.") from None
    return first if len(large) == len(envs) else envs.derived({**envs.sources, **first.sources}), second


def _as_dag(scorer: Scorer, graph: Graph) -> Graph:
    """The DAG that the edits start from: a class's best member, without the edges that close cycles."""
    if graph.is_dag:
        return graph
    part = extensible(directed_part(graph))
    return best_acyclic_subgraph(scorer, part) if part.has_cycle else class_extremes(scorer, part).best


class _Search:
    """The search from a user's DAG. Beyond a backend's penalties, it asks evidence for going against that DAG."""

    def __init__(
        self, scorer: Scorer, start: list[Family], required: list[Pair], forbidden: list[Pair]
    ) -> None:
        self._scorer, self._start, self._given = scorer, start, edges_of(start)
        self._required = [{a for a, b in required if b == node} for node, _ in start]
        self._forbidden = [{a for a, b in forbidden if b == node} for node, _ in start]
        self.forced = {
            *map(frozenset, {*required} - self._given),
            *map(frozenset, {*forbidden} & self._given),
        }
        self._bias = scorer.sampled.tie_margin if scorer.sampled else 0.0
        self.price = 0.0  # of an edge, beyond the backend's penalty

    def _penalties(self, families: Sequence[Family]) -> np.ndarray:
        """A given edge was not picked from many, so it pays half. That also makes an equivalent graph no edit."""
        scorer, given = self._scorer, self._given
        full, priced = penalties(scorer, families), self.price * np.array([len(p) for _, p in families])
        if not given:
            return full + priced
        # The discount is on the given parents alone: a new one pays for all the table cells that it multiplies.
        kept = [(node, tuple(p for p in above if (p, node) in given)) for node, above in families]
        reversals = np.array([sum((node, p) in given for p in above) for node, above in families])
        return full - penalties(scorer, kept) / 2 + priced + self._bias * reversals

    def costs(self, families: Sequence[Family]) -> np.ndarray:
        """Losses as a score has them, with penalties. An edge must also save more than the estimator's bias."""
        edges = np.array([len(parents) for _, parents in families])
        losses = np.minimum(own_cells.family_losses(self._scorer, families), INFINITE)
        return losses + self._penalties(families) + self._bias * edges

    def quick_costs(self, families: Sequence[Family]) -> np.ndarray:
        """The same from approximate losses, unless targets are in doubt and the backend is quick anyway."""
        if self._scorer.backend.class_budget >= BUDGET and not own_cells.as_declared(self._scorer):
            return self.costs(families)
        return self._scorer.approximate_losses(families) + self._penalties(families)

    def _allowed_start(self) -> list[Family]:
        """The required edges, and those of the start that are not forbidden and close no cycle with them."""
        parents = [set(some) for some in self._required]
        for a, b in sorted(self._given):
            if a not in self._forbidden[b] and not (self.forced and b in reachable(parents, [a])):
                parents[b].add(a)
        return [(node, tuple(sorted(above))) for node, above in enumerate(parents)]

    def _best(self, start: list[Family]) -> list[Family]:
        """A search by quick costs, and then by true ones among the edges that are in doubt."""
        scorer = self._scorer
        found = best_dag(scorer, start, self.quick_costs, self._required, self._forbidden, PATIENCE)
        if np.array_equal(self.quick_costs(found), self.costs(found)):
            return found
        old, new = edges_of(start), edges_of(found)
        changed: list[set[int]] = [set() for _ in start]
        # Quick costs know no inferred targets, so with those every edge is in doubt.
        for a, b in old ^ new if own_cells.as_declared(scorer) else old | new:
            changed[a].add(b)
            changed[b].add(a)
        parents = [above for _, above in best_of_both(self.costs, start, found)]
        kept = [{*above} - some | needed for above, some, needed in zip(parents, changed, self._required)]
        return OrderSearch(self.costs, parents, kept).run([a - b for a, b in zip(changed, self._forbidden)])

    def _misfit_per_edge(self, families: list[Family]) -> float:
        """The nats that a typical node loses to changes that no target explains, over its number of parents.

        The median ignores a few side effects, which leave the rest of a graph as it is.
        """
        scorer, edges = self._scorer, len(edges_of(families))
        if not edges or scorer.open.any():
            return 0.0
        savings = changed_cells(scorer, families)[1] * ~own_cells.known_cells(scorer.layout, families)
        return float(np.quantile(savings.mean(1), 0.5, method="lower")) / max(edges / len(families), 1)

    def _shown(self, smaller: Family, larger: Family) -> bool:
        """Whether one more parent saves more than its parameters would by chance, in a χ² test."""
        if (backend := self._scorer.sampled) is None:
            return False
        both = [smaller, larger]
        losses = np.minimum(own_cells.family_losses(self._scorer, both), INFINITE) - backend.overstated(both)
        extra = max(np.diff(backend.sizes(both))[0], 1)
        unit = np.sqrt(backend.rows.parameter_variance[smaller[0]] / 2)
        chance = (chdtri(extra, KEPT_BY_CHANCE) - extra) * unit
        return bool(losses[0] - losses[1] > chance + self._bias + self.price)

    def _with_shown_edges(self, found: list[Family]) -> list[Family]:
        """Put back the given edges that pass a test of their own. The search's bar is for the best of many."""
        parents = [above for _, above in found]
        for a, b in sorted(self._given - edges_of(found)):
            larger = toggled(parents[b], a)
            allowed = a not in self._forbidden[b] and b not in reachable(parents, [a])
            if allowed and self._shown((b, parents[b]), (b, larger)):
                parents[b] = larger
        return list(enumerate(parents))

    def edits(self, limit: int | None) -> tuple[list[Edit], int]:
        """The edits that lead to the best graph, or the best run of at most `limit`; and how many there are in all."""
        start = self._allowed_start()
        found = self._best(start)
        # Where no graph fits, nearly every edge is significant. One must then outweigh its share of the misfit.
        self.price = self._misfit_per_edge(found)
        if self.price:
            found = best_of_both(self.costs, start, self._best(found))
        found = self._with_shown_edges(found)
        edits = list(
            edit_path(self.quick_costs if limit is None else self.costs, self._start, found, self.forced)
        )
        if limit is None or len(edits) <= limit:
            return edits, len(edits)
        least = max(
            (at + 1 for at, edit in enumerate(edits) if frozenset(edit.edge) in self.forced), default=0
        )
        if least > limit:
            raise IKLError(
                f"The required and forbidden edges take {count(least, 'edit')}, but max_edits is {limit}."
            )
        totals = list(accumulate((edit.saving for edit in edits), initial=0.0))
        return edits[: max(range(least, limit + 1), key=totals.__getitem__)], len(edits)


def _measured(
    scorer: Scorer, start: list[Family], found: list[Family], edits: list[Edit]
) -> tuple[pd.DataFrame, tuple[float, float]]:
    """The table of edits, and the saving of all together with its error."""
    savings = errors = np.zeros(1)
    if edits:
        old, new = zip(*(pair for pair in zip(start, found) if pair[0] != pair[1]))
        savings, errors = margins(scorer, [*(e.before for e in edits), old], [*(e.after for e in edits), new])
    names = scorer.layout.variables
    rows = [(edit.kind, *(names[end] for end in edit.edge)) for edit in edits]
    table = pd.DataFrame(rows, columns=["edit", "cause", "effect"], dtype=object)
    table = table.assign(saving=savings[:-1], stderr=errors[:-1], step=np.arange(len(edits)) + 1)
    table = table.sort_values("saving", ascending=False, kind="stable", ignore_index=True)
    return table, (float(savings[-1]), float(errors[-1]))


def _doubtful_edges(scorer: Scorer, graph: Graph, known: list[Edge]) -> tuple[tuple[Edge, ...], list[Edge]]:
    """Of the edges that another member of the class reverses, those that the data leave open and those they turn."""
    edges = set(graph.edges)
    essential = verify(graph, [], [edge for edge in known if edge in edges]).essential
    if not essential.undirected:
        return (), []
    sure = set(orient(scorer.envs, essential, scorer.settings).essential.edges)
    undecided = tuple(edge for edge in graph.edges if sure.isdisjoint([edge, edge[::-1]]))
    return undecided, [edge for edge in graph.edges if edge[::-1] in sure]
