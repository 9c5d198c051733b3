"""The graph type."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

from ikl.core.errors import IKLError, UnscorableGraph
from ikl.core.names import Name, canonical, listing
from ikl.core.result import Result, Section, jsonable, report_part
from ikl.core.text import count

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.axes import Axes

Edge = tuple[Name, Name]
TAIL, ARROW, CIRCLE = "-", ">", "o"  # the marks at an edge's ends
Marked = tuple[Name, Name, str, str]  # two nodes, and the mark at each
Node = TypeVar("Node", bound=Hashable)


def reachable(
    links: Mapping[Node, Iterable[Node]] | Sequence[Iterable[Node]], start: Iterable[Node]
) -> set[Node]:
    """The nodes in `start` and all that a path leads to from them. `links[node]` holds a node's neighbours.

    >>> reachable([[1], [2], [], [0]], [1])
    {1, 2}
    """
    queue = list(seen := set(start))
    for node in queue:
        for other in links[node]:  # type: ignore[call-overload]
            if other not in seen:
                seen.add(other)
                queue.append(other)
    return seen


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Graph(Result):
    """A DAG, a partly directed graph, a graph with feedback or hidden causes, or a PAG.

    `edges` are (cause, effect) pairs and `nodes` adds isolated nodes. A `bidirected` pair shares a hidden cause.
    A pair (a, b) in `circles` puts a PAG's circle in place of the tail at a, on its edge with b. `latent` nodes
    need not be in the data. `positional` marks names that a tool made up in column order, such as X1..Xd.
    `cyclic=False` refuses a cycle.

    >>> import ikl
    >>> graph = ikl.Graph([("a", "b")], nodes=["d"], undirected=[("b", "c")])
    >>> graph.parents["b"], graph.is_dag
    (('a',), False)
    >>> ikl.Graph([("a", "b")], circles=[("a", "b")]) == ikl.as_graph("pag { a @-> b }")
    True
    """

    _parents: dict[Name, tuple[Name, ...]]
    undirected: tuple[Edge, ...]
    positional: bool
    order: tuple[Name, ...]  # causes before effects; leaves out the nodes on or below a cycle
    bidirected: tuple[Edge, ...] = ()
    circles: tuple[Edge, ...] = ()
    latent: tuple[Name, ...] = ()
    notes: tuple[str, ...] = ()  # what was decided or left out in reading it
    header: tuple[Name, ...] = ()  # a file's first pair, which is no edge if the data have neither name

    def __init__(
        self,
        edges: Iterable[Edge] = (),
        nodes: Iterable[Name] = (),
        undirected: Iterable[Edge] = (),
        *,
        bidirected: Iterable[Edge] = (),
        circles: Iterable[Edge] = (),
        latent: Iterable[Name] = (),
        positional: bool = False,
        cyclic: bool = True,
        notes: Iterable[str] = (),
        header: Iterable[Name] = (),
    ) -> None:
        latent = tuple(dict.fromkeys(latent))
        parents: dict[Name, dict[Name, None]] = {node: {} for node in (*nodes, *latent)}
        try:
            for a, b in edges:
                parents.setdefault(a, {})
                parents.setdefault(b, {})[a] = None
            lines, shared = _distinct(undirected), _distinct(bidirected)
            ends = tuple(dict.fromkeys((a, b) for a, b in circles))
        except (TypeError, ValueError) as error:
            raise IKLError(f"Each edge must be a (cause, effect) pair of names: {error}.") from None
        for a, b in (*lines.values(), *shared.values()):
            if a == b:
                raise UnscorableGraph(f"{str(a)!r} is joined to itself, which only a directed edge can do.")
            parents.setdefault(a, {})
            parents.setdefault(b, {})
        for a, b in lines.values():
            if b in parents[a] or a in parents[b]:
                raise IKLError(f"The edge between {listing([a, b])} is both directed and undirected.")
        for a, b in ends:
            if a not in parents.get(b, ()) and frozenset((a, b)) not in lines:
                raise IKLError(f"A circle at {str(a)!r} needs an edge {a} -> {b} or {a} -- {b} to sit on.")
        vars(self).update(bidirected=tuple(shared.values()), circles=ends, latent=latent, notes=tuple(notes))
        vars(self).update(header=tuple(header))
        self._freeze({n: tuple(p) for n, p in parents.items()}, tuple(lines.values()), positional, cyclic)

    @classmethod
    def from_parents(cls, parents: Mapping[Name, Iterable[Name]], *, cyclic: bool = False) -> "Graph":
        """The quickest way to a DAG: every node with its distinct parents."""
        graph = cls.__new__(cls)
        graph._freeze(dict(zip(parents, map(tuple, parents.values()))), (), False, cyclic)
        return graph

    def _freeze(
        self, parents: dict[Name, tuple[Name, ...]], lines: tuple[Edge, ...], positional: bool, cyclic: bool
    ) -> None:
        order = _topological(parents)
        vars(self).update(_parents=parents, undirected=lines, positional=positional, order=order)
        if not cyclic and self.has_cycle:
            raise UnscorableGraph(
                f"The graph has a cycle: {self._cycle()}. Remove or reverse one of these edges."
            )

    def _cycle(self) -> str:
        try:
            TopologicalSorter(self._parents).prepare()
        except CycleError as error:
            cycle = error.args[1]
        return " -> ".join(map(str, cycle if len(cycle) <= 21 else [*cycle[:20], "..."]))

    @property
    def parents(self) -> Mapping[Name, tuple[Name, ...]]:
        """Each node's parents along directed edges."""
        return MappingProxyType(self._parents)

    @cached_property
    def nodes(self) -> tuple[Name, ...]:
        """Every node."""
        return tuple(self._parents)

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """The directed edges, as (cause, effect)."""
        return tuple((a, b) for b, parents in self._parents.items() for a in parents)

    @property
    def arcs(self) -> tuple[Edge, ...]:
        """The directed edges, and each undirected edge in both directions."""
        return (*self.edges, *self.undirected, *((b, a) for a, b in self.undirected))

    @cached_property
    def marked(self) -> tuple[Marked, ...]:
        """Every edge of any kind, with the marks at its two ends."""
        circled = dict.fromkeys(self.circles, CIRCLE)
        return (
            *((a, b, circled.get((a, b), TAIL), ARROW) for a, b in self.edges),
            *((a, b, circled.get((a, b), TAIL), circled.get((b, a), TAIL)) for a, b in self.undirected),
            *((a, b, ARROW, ARROW) for a, b in self.bidirected),
        )

    @cached_property
    def children(self) -> dict[Name, tuple[Name, ...]]:
        """Each node's children along directed edges."""
        return {node: tuple(below) for node, below in _children(self._parents).items()}

    def ancestors(self, nodes: Iterable[Name]) -> set[Name]:
        """The nodes themselves and those with a directed path to one of them."""
        return reachable(self._parents, nodes)

    def descendants(self, nodes: Iterable[Name]) -> set[Name]:
        """The nodes themselves and those with a directed path from one of them."""
        return reachable(self.children, nodes)

    @property
    def has_cycle(self) -> bool:
        """Whether the directed edges form a cycle."""
        return len(self.order) < len(self._parents)

    @property
    def is_pdag(self) -> bool:
        """Whether there is no cycle, bidirected edge or circle mark. A DAG counts."""
        return not (self.has_cycle or self.bidirected or self.circles)

    @property
    def is_dag(self) -> bool:
        """Whether every edge is directed and there is no cycle."""
        return self.is_pdag and not self.undirected

    def require_pdag(self, purpose: str) -> None:
        """Refuse feedback and hidden causes, for which `purpose`, a sentence's subject, is not defined."""
        if self.has_cycle:
            cause = f"has a cycle: {self._cycle()}"
        elif self.circles:
            cause = f"is a PAG: it has the edge {written(next(e for e in self.marked if CIRCLE in e[2:]))}"
        elif self.bidirected:
            cause = f"has a bidirected edge, {written(self.marked[-1])}"
        else:
            return
        raise UnscorableGraph(
            f"{purpose} needs a graph without feedback or hidden causes, but this one {cause}. "
            "ikl.score and ikl.compare take such graphs."
        )

    def renamed(self, names: Mapping[Name, Name], nodes: Iterable[Name] = ()) -> "Graph":
        """A copy under other names, with `nodes` added. Names that are not mapped stay."""
        new = renaming(self.nodes, names)
        return self._mapped(new, [*nodes, *new.values()])

    def induced(self, nodes: Iterable[Name]) -> "Graph":
        """The subgraph on some nodes, in canonical order."""
        kept = {node: node for node in nodes}
        return self._mapped(kept, canonical(kept))

    def _mapped(self, new: Mapping[Name, Name], nodes: Iterable[Name]) -> "Graph":
        edges, lines, bidirected, circles = (
            [(new[a], new[b]) for a, b in part if a in new and b in new]
            for part in (self.edges, self.undirected, self.bidirected, self.circles)
        )
        latent = [new[node] for node in self.latent if node in new]
        return Graph(edges, nodes, lines, bidirected=bidirected, circles=circles, latent=latent)

    def to_networkx(self) -> "nx.DiGraph":
        """A DiGraph, in which an undirected edge is two arcs.

        Where arcs would lose something, it is a MultiDiGraph whose edges have a `type` such as "<->".
        """
        import networkx as nx

        plain = self.is_pdag or not (self.undirected or self.bidirected or self.circles)
        graph = nx.DiGraph() if plain else nx.MultiDiGraph()
        graph.add_nodes_from(self.nodes)
        graph.add_edges_from(
            self.arcs if plain else ((a, b, {"type": symbol(*at)}) for a, b, *at in self.marked)
        )
        if self.has_cycle:
            graph.graph["both_ways"] = "cycle"
        return graph

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the graph in layers, causes left of effects."""
        return report_part("plots.graphs").plot_graph(self, ax=ax)

    def summary(self) -> str:
        kinds = {
            "PAG": self.circles,
            "cyclic graph": self.has_cycle,
            "mixed graph": self.bidirected,
            "partly directed graph": self.undirected,
        }
        kind = next((name for name, found in kinds.items() if found), "DAG")
        parts = {"undirected": () if self.circles else self.undirected, "bidirected": self.bidirected}
        others = "".join(f", {len(edges):,} of them {name}" for name, edges in parts.items() if edges)
        return (
            f"A {kind} with {count(len(self.nodes), 'node')} and {count(len(self.marked), 'edge')}{others}."
        )

    def sections(self) -> list[Section]:
        causes: dict[Name, list[str]] = {}
        others = []
        for edge in self.marked:
            if edge[2:] == (TAIL, ARROW):
                causes.setdefault(edge[1], []).append(str(edge[0]))
            else:
                others.append(written(edge))
        return [
            ("Edges", [f"{', '.join(above)} -> {node}" for node, above in causes.items()] + others),
            ("Notes", self.notes),
        ]

    def to_dict(self) -> dict[str, Any]:
        rare = {
            name: getattr(self, name) for name in ("bidirected", "circles", "latent") if getattr(self, name)
        }
        return jsonable({"nodes": self.nodes, "edges": self.edges, "undirected": self.undirected} | rare)

    @cached_property
    def _identity(self) -> tuple[frozenset[Any], ...]:
        unordered = (map(frozenset, part) for part in (self.undirected, self.bidirected))
        return tuple(map(frozenset, (self.nodes, self.edges, self.circles, *unordered)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


def symbol(at_a: str, at_b: str) -> str:
    """An edge's symbol, from the marks at its left and right ends.

    >>> symbol(TAIL, ARROW), symbol(ARROW, ARROW), symbol(CIRCLE, TAIL), symbol(TAIL, TAIL)
    ('->', '<->', 'o--', '--')
    """
    whole = f"{at_a.replace(ARROW, '<')}-{at_b}"
    return whole[1:] if at_a == TAIL and at_b != CIRCLE else whole


def written(edge: Marked) -> str:
    """An edge as text, such as `a o-> b`."""
    return f"{edge[0]} {symbol(*edge[2:])} {edge[1]}"


def _distinct(pairs: Iterable[Edge]) -> dict[frozenset[Name], Edge]:
    found: dict[frozenset[Name], Edge] = {}
    for a, b in pairs:
        found.setdefault(frozenset((a, b)), (a, b))
    return found


def renaming(nodes: Iterable[Name], names: Mapping[Name, Name]) -> dict[Name, Name]:
    """Each node's new name, which is its old one where `names` has none."""
    new = {node: names.get(node, node) for node in nodes}
    if len(set(new.values())) < len(new):
        raise IKLError("The renaming gives two nodes one name. Give each its own.")
    return new


def rewired(dag: Graph, changed: dict[Name, tuple[Name, ...]]) -> Graph:
    """A model's DAG with other parents for some nodes. If it only loses edges, its order still holds."""
    if changed.items() <= dag._parents.items():
        return dag
    if not all(set(above).issubset(dag._parents[node]) for node, above in changed.items()):
        return Graph.from_parents(dag._parents | changed)
    graph = Graph.__new__(Graph)
    vars(graph).update(_parents=dag._parents | changed, undirected=(), positional=False, order=dag.order)
    return graph


def _children(parents: Mapping[Name, tuple[Name, ...]]) -> dict[Name, list[Name]]:
    children: dict[Name, list[Name]] = {node: [] for node in parents}
    try:
        for node, above in parents.items():
            for parent in above:
                children[parent].append(node)
    except KeyError:
        raise IKLError(f"{str(parent)!r} is a parent of {str(node)!r} but is not a node itself.") from None
    return children


def _topological(parents: Mapping[Name, tuple[Name, ...]]) -> tuple[Name, ...]:
    # Written out because sweeps build thousands of graphs, and networkx takes seconds for those.
    children = _children(parents)
    waiting = dict(zip(parents, map(len, parents.values())))
    order = [node for node, left in waiting.items() if not left]
    for node in order:
        for child in children[node]:
            waiting[child] = left = waiting[child] - 1
            if not left:
                order.append(child)
    return tuple(order)
