"""The DAGs of a class with the least and the greatest loss, L(G) = Σ_i loss(i, parents of i in G)."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from math import prod
from typing import NamedTuple

import numpy as np

from ikl.core.graph import Edge, Graph
from ikl.core.names import Name
from ikl.graphs.chordal import Clique, Component, Pick, Region, bottom_up, cardinality_order
from ikl.graphs.classes import extension
from ikl.graphs.pdag import Pair, Pdag

Costs = Callable[[list[tuple[Name, tuple[Name, ...]]]], np.ndarray]
Member = dict[int, Clique]  # the parents within a component, for all of its nodes or for some
BUDGET = 30_000  # families; enough to exhaust a clique of 12 nodes
INFINITE = 1e6  # stands in for an infinite loss, so that fewer infinite families are better
NUDGE = 1e-12  # per changed family, so that rounding does not decide ties
STEPS = 20  # families that a local search may visit for each one that it may evaluate


class Extremes(NamedTuple):
    """A class's best and worst members, its size, and whether the search covered all of it."""

    best: Graph
    worst: Graph
    size: int
    exhausted: bool


def extremes(graph: Graph, costs: Costs, budget: int = BUDGET) -> Extremes:
    """The consistent extensions of a CPDAG or PDAG with the least and the greatest loss.

    `costs` evaluates a list of (node, parents), and is asked about `budget` families at most (per 1,000 nodes,
    in a larger graph), or about one member if that is more. Chain components that fit the budget are
    solved exactly from one batch, and the others by local search.

    >>> def costs(families):
    ...     return np.array([float(node == "a" and bool(parents)) for node, parents in families])
    >>> found = extremes(Graph(undirected=[("a", "b")]), costs)
    >>> found.best.edges, found.worst.edges, found.size
    ((('a', 'b'),), (('b', 'a'),), 2)
    """
    search = Search(graph, costs, budget)
    best, worst = search.optimum(1, share=0.75), search.optimum(-1)
    return Extremes(best, worst, search.size, search.exhausted)


class Search:
    """A search of a graph's consistent extensions. Ties go to `start`, which must be one of them."""

    def __init__(self, graph: Graph, costs: Costs, budget: int = BUDGET, start: Graph | None = None) -> None:
        self.pdag = pdag = Pdag.closed(graph)
        budget = budget * max(len(graph.nodes), 1000) // 1000
        self._costs, self._budget = costs, budget
        start = start or extension(graph)
        self._rank = {pdag.position[name]: float(r) for r, name in enumerate(start.order)}
        self._start = [{pdag.position[p] for p in start.parents[name]} for name in pdag.names]
        self._losses: dict[Pick, float] = {}
        self._components = sorted(Component.all(pdag), key=_most_picks)
        self._home = {node: component for component in self._components for node in component.near}
        self._regions: dict[Component, dict[Region, list[Pick]]] = {}
        self._solved: dict[Component, _Exact | _Local] = {}
        left = budget - len(self._home)  # every component needs one member
        for component in self._components:
            if regions := _regions(component, left + len(component.near)):
                self._regions[component] = regions
                left -= sum(map(len, regions.values())) - len(component.near)
        self.size = prod(component.count() for component in self._components)
        self.exhausted = len(self._regions) == len(self._components)
        first = [(node, frozenset(self._start[node] - c.outside)) for node, c in self._home.items()]
        self._evaluate(
            [*first, *(p for regions in self._regions.values() for ps in regions.values() for p in ps)]
        )

    def _evaluate(self, picks: Iterable[Pick], limit: float = np.inf) -> bool:
        """Evaluate the picks, unless that would take the number evaluated past `limit`."""
        new, names = [pick for pick in dict.fromkeys(picks) if pick not in self._losses], self.pdag.names
        if new and len(self._losses) + len(new) > limit:
            return False
        if new:
            families = [(names[p[0]], tuple(names[a] for a in self._home[p[0]].parents(p))) for p in new]
            values = np.nan_to_num(self._costs(families), nan=INFINITE, posinf=INFINITE, neginf=-INFINITE)
            self._losses.update(zip(new, values.tolist()))
        return True

    def optimum(self, sign: int = 1, share: float = 1.0) -> Graph:
        """The member with the least `sign` times loss. Local searches use `share` of the budget left."""

        @cache
        def loss(pick: Pick) -> float:
            moved = pick[1] != self._start[pick[0]] - self._home[pick[0]].outside
            return sign * self._losses[pick] + NUDGE * moved

        self._solved = {c: _Exact(c, regions, loss) for c, regions in self._regions.items()}
        hard = [c for c in self._components if c not in self._regions]
        end = len(self._losses) + share * (self._budget - len(self._losses))
        for done, component in enumerate(hard):
            allowed = (end - len(self._losses)) / (len(hard) - done)
            self._solved[component] = local = _Local(component, self._rank, loss)
            local.improve(self._evaluate, len(self._losses) + allowed, STEPS * allowed)
        parents: list[Iterable[int]] = list(self.pdag.parents)
        for component, solved in self._solved.items():
            for pick in solved.member.items():
                parents[pick[0]] = component.parents(pick)
        return self.pdag.graph(parents)

    def rivals(self) -> Iterator[tuple[Edge, dict[Name, tuple[Name, ...]]]]:
        """For each edge of the last optimum, the families that change in the best member that reverses it.

        After a local search, it is the best member seen, and an edge that none reversed is left out.
        """
        names = self.pdag.names
        for component, solved in self._solved.items():
            for (a, b), rival in solved.rivals():
                changed = [pick for pick in rival.items() if solved.member[pick[0]] != pick[1]]
                families = {names[p[0]]: tuple(names[q] for q in component.parents(p)) for p in changed}
                yield (names[a], names[b]), families


def _most_picks(component: Component) -> int:
    """A component's families if no edge in it is known: one per clique and node of that clique."""
    sizes = map(len, cardinality_order(component.near, component.near).values())
    return sum(2**k * (k + 2) // 2 for k in sizes)


def _regions(component: Component, limit: int) -> dict[Region, list[Pick]] | None:
    """Every region with its picks, bottom up; None if there are more than `limit` picks."""
    if not any(component.known.values()) and _most_picks(component) > limit:
        return None
    picks: dict[Region, list[Pick]] = {}

    def below(region: Region) -> Iterator[Region]:
        nonlocal limit
        picks[region] = component.picks(region)
        limit -= len(picks[region])
        return (r for pick in picks[region] if limit >= 0 for r in component.after(pick))

    regions = {region: picks[region] for region in bottom_up(component.top, below)}
    return regions if limit >= 0 else None


class _Exact:
    """Dynamic programming: least(region) = min over its picks of loss(pick) + Σ least(region that it leaves)."""

    def __init__(
        self, component: Component, regions: dict[Region, list[Pick]], loss: Callable[[Pick], float]
    ) -> None:
        self.component, self.regions = component, regions
        self.regret: dict[Pick, float] = {}  # what a pick loses against its region's best
        self.choice: dict[Region, Pick] = {}
        least: dict[Region, float] = {}
        for region, picks in regions.items():
            totals = {pick: loss(pick) + sum(map(least.__getitem__, component.after(pick))) for pick in picks}
            self.choice[region] = min(totals, key=totals.__getitem__)
            least[region] = totals[self.choice[region]]
            self.regret.update((pick, total - least[region]) for pick, total in totals.items())
        self.used = self._descend({}, {})
        self.member: Member = dict(self.used.values())

    def _descend(self, forced: dict[Region, Pick], skip: dict[Region, Pick]) -> dict[Region, Pick]:
        chosen, todo = {}, [self.component.top]
        for region in todo:
            if region in forced or region not in skip:
                chosen[region] = forced.get(region, self.choice[region])
                todo += self.component.after(chosen[region])
        return chosen

    def rivals(self) -> Iterator[tuple[Pair, Member]]:
        """Pass down the regions for the least regret with which each is reached, then walk back up."""
        reach = {self.component.top: 0.0}
        came: dict[Region, tuple[Region, Pick]] = {}
        reversing: dict[Pair, tuple[float, Region, Pick]] = {}
        for region, picks in reversed(self.regions.items()):
            for pick in picks:
                regret, (node, parents) = reach[region] + self.regret[pick], pick
                for below in self.component.after(pick):
                    if regret < reach.get(below, np.inf):
                        reach[below], came[below] = regret, (region, pick)
                for edge in [(node, parent) for parent in parents - self.member[node]]:
                    if edge not in reversing or regret < reversing[edge][0]:
                        reversing[edge] = regret, region, pick
        for edge, (_, region, pick) in reversing.items():
            forced = {region: pick}
            while region in came:
                region, pick = came[region]
                forced[region] = pick
            yield edge, dict(self._descend(forced, self.used).values())


class _Local:
    """Local search on an order of preference: each region starts with its most preferred node.

    A move takes one node to the front or just past one of its neighbours. That can reverse many edges at
    once, which it must, since most single reversals leave an IKL as it is.
    """

    def __init__(self, component: Component, rank: dict[int, float], loss: Callable[[Pick], float]) -> None:
        self.component, self.loss = component, loss
        self._take(self._member(partial(self._preferred, rank)))
        self.seen = [(self._total(self.member), self.member)]

    def _take(self, member: Member) -> None:
        self.member, self.rank = member, {node: float(r) for r, node in enumerate(member)}

    def _preferred(self, rank: dict[int, float], region: Region, but: int = -1) -> int:
        """A region's most preferred first node other than `but`; or `but`, if there is no other."""
        (placed, first), known = region, self.component.known
        return min((n for n in first if known[n] <= placed and n != but), key=rank.__getitem__, default=but)

    def _member(self, choose: Callable[[Region], int]) -> Member:
        member, todo = {}, [self.component.top]
        for region in todo:
            member[node := choose(region)] = region[0]
            todo += self.component.after((node, region[0]))
        return member

    def _moved(self, node: int, places: list[float]) -> list[Member]:
        """The member for each place of one node. They share most regions, where it has the same rival."""
        rival, known = cache(partial(self._preferred, self.rank, but=node)), self.component.known[node]

        def choose(place: float, region: Region) -> int:
            other = rival(region)
            return node if place < self.rank[other] and node in region[1] and known <= region[0] else other

        return [self._member(partial(choose, place)) for place in places]

    def _total(self, member: Member) -> float:
        return sum(map(self.loss, member.items()))

    def improve(self, evaluate: Callable[[Iterable[Pick], float], bool], limit: float, steps: float) -> None:
        """Make each node's best move in turn, until none helps or the families or the steps run out."""
        least, moved = self.seen[0][0], True
        while moved:
            moved = False
            for node, near in self.component.near.items():
                places = [-1.0, *(self.rank[other] + 0.5 for other in sorted(near))]
                if (steps := steps - len(places) * len(self.rank)) < 0:
                    return
                tried = self._moved(node, places)
                if not evaluate((pick for member in tried for pick in member.items()), limit):
                    return
                totals = list(map(self._total, tried))
                self.seen += zip(totals, tried)
                if min(totals) < least - NUDGE / 2:
                    least, moved = min(totals), True
                    self._take(tried[totals.index(least)])

    def rivals(self) -> Iterator[tuple[Pair, Member]]:
        """The best member seen that reverses each edge."""
        left = {node: set(parents) for node, parents in self.member.items()}
        for _, member in sorted(self.seen, key=lambda entry: entry[0]):
            for node, parents in left.items():
                yield from (((parent, node), member) for parent in sorted(parents - member[node]))
                parents &= member[node]
