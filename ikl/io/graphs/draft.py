"""What every reader finds, and the one place where that becomes a checked graph."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple

from ikl.core.errors import IKLError, UnscorableGraph
from ikl.core.graph import ARROW, CIRCLE, TAIL, Graph
from ikl.core.names import Name, Names, by_number, key, listing
from ikl.core.text import count
from ikl.io.text import repeated

MAX_EDGES = 1_000_000
LOOPS = "from a node to itself"  # rows that are not a time series cannot show such an edge
_TITLES = ("name", "node", "variable", "gene", "column", "feature", "x", "0")  # atop a file of names


@dataclass(frozen=True)
class GraphSettings:
    """The arguments of `as_graph`."""

    rows: str | None = None
    names: Sequence[Name] | None = None
    threshold: float | None = None
    both_ways: str | None = None
    rename: Mapping[Name, Name] | None = None
    cyclic: bool = True
    encoding: str | None = None
    weight: str | None = None
    separator: str = ""  # no argument but that of the file, which can show that commas are decimal

    def __post_init__(self) -> None:
        if self.rows not in (None, *(known := ("cause", "effect", "endpoints", "amat.pag"))):
            raise IKLError(f"rows (--rows) must be one of {listing(known)}, not {self.rows!r}.")
        if self.both_ways not in (None, "undirected", "cycle"):
            raise IKLError(
                f"both_ways (--both-ways) must be 'undirected' or 'cycle', not {self.both_ways!r}."
            )
        if self.threshold is not None and not (isinstance(self.threshold, Real) and self.threshold >= 0):
            raise IKLError(f"threshold (--threshold) must be a number from 0 up, not {self.threshold!r}.")

    @property
    def ascending(self) -> bool:
        """Whether the smallest weights are the strongest, as `weight="-pvalue"` says."""
        return str(self.weight).startswith("-")


class Link(NamedTuple):
    """An edge, by the marks at its two ends."""

    a: Name
    b: Name
    at_a: str = TAIL
    at_b: str = ARROW
    weight: float | None = None

    def passes(self, threshold: float, ascending: bool) -> bool:
        return self.weight is None or (self.weight < threshold if ascending else abs(self.weight) > threshold)


@dataclass
class Draft:
    """Nodes and edges as a source lists them."""

    options: GraphSettings
    both_ways: str | None = None  # what two opposite arcs mean, if the source's type says so
    positional: bool = False
    unnamed: bool = False  # the names are surely made up, so `names` replaces them whatever they are
    nodes: dict[Name, None] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)
    latent: list[Name] = field(default_factory=list)
    header: Sequence[Name] = ()  # see `Graph.header`
    ascending: bool = False  # the smallest weight is the strongest, and not the largest in size
    skipped: Counter[str] = field(default_factory=Counter)  # rows that are no edges, by the reason
    notes: list[str] = field(default_factory=list)

    def declare(self, nodes: Iterable[Name]) -> "Draft":
        """Take a source's full list of nodes, in its order."""
        listed = list(nodes)
        self.nodes = dict.fromkeys(listed)
        if len(self.nodes) < len(listed):
            raise IKLError(
                f"More than one node is named {listing(repeated(listed))}. Give each its own name."
            )
        self.positional = self.unnamed or made_up(listed)
        return self

    def add(self, a: Name, b: Name, ends: Sequence[str] = (), weight: float | None = None) -> None:
        """Add an edge by the marks at its two ends. Without any, it points from `a` to `b`."""
        at_a, at_b = ends or (TAIL, ARROW)
        self.nodes[a] = self.nodes[b] = None
        if a == b:
            self.skipped[LOOPS] += 1
        elif at_a == ARROW != at_b:
            self.links.append(Link(b, a, at_b, at_a, weight))
        else:
            self.links.append(Link(a, b, at_a, at_b, weight))
        check_edges(len(self.links))

    def graph(self, links: Sequence[Link] | None = None) -> Graph:
        """The graph of these links, or of those that pass the user's threshold."""
        skipped, notes = self.skipped.copy(), self.notes.copy()
        if links is None and (cut := self.options.threshold) is not None:
            links = [link for link in self.links if link.passes(cut, self.ascending)]
            skipped["dropped by the threshold"] += len(self.links) - len(links)
            if bare := sum(link.weight is None for link in links):
                notes.append(f"The threshold was not applied to {count(bare, 'edge')} without a weight.")
        links = self.links if links is None else links
        marked = {link[:4]: None for link in links}
        skipped["repeated"] += len(links) - len(marked)
        if skipped.total():
            notes.append(f"Not read as edges: {', '.join(f'{n:,} {why}' for why, n in (+skipped).items())}.")
        arcs = {(a, b): None for a, b, at_a, at_b in marked if at_a != at_b == ARROW}
        meaning = self.options.both_ways or self.both_ways
        pairs = {} if meaning == "cycle" else {(a, b): None for a, b in arcs if (b, a) in arcs}
        others = [edge for edge in marked if edge[2:] != (TAIL, ARROW)]
        graph = Graph(
            [arc for arc in arcs if arc not in pairs],
            self.nodes,
            [*(edge[:2] for edge in others if edge[3] != ARROW), *pairs],
            bidirected=[edge[:2] for edge in others if edge[2] == ARROW],
            circles=[e[:2] for e in others if e[2] == CIRCLE] + [e[1::-1] for e in others if e[3] == CIRCLE],
            latent=self.latent,
            positional=self.positional,
            cyclic=self.options.cyclic,
            notes=notes,
            header=self.header,
        )
        # Next to a longer cycle, opposite arcs may well be feedback too, whatever the source's habit.
        if pairs and (meaning is None or (graph.has_cycle and not self.options.both_ways)):
            raise (UnscorableGraph if graph.has_cycle else IKLError)(
                f"The edge between {listing(next(iter(pairs)))} is listed both ways, which is an undirected edge "
                "for bnlearn and PC, and a cycle for DREAM and GENIE3. Pass both_ways='undirected' or 'cycle' "
                "(--both-ways)."
            )
        return graph


def from_graph(graph: Graph, options: GraphSettings) -> Draft:
    """Our own graph, whole."""
    draft = Draft(options, "cycle", graph.positional, graph.positional, dict.fromkeys(graph.nodes))
    links = [Link(*edge) for edge in graph.marked]
    return replace(draft, links=links, latent=[*graph.latent], notes=[*graph.notes], header=graph.header)


def check_edges(number: int) -> None:
    """Refuse a graph past the limit."""
    if number > MAX_EDGES:
        raise IKLError(f"The graph has more than {MAX_EDGES:,} edges, which is the limit.")


def check_written(text: str, edge: str, skipped: str = r'"[^"]*+"') -> None:
    """The same before a slow parser runs, by counting a pattern outside the `skipped` stretches of a text."""
    if len(text) > 3 * MAX_EDGES:
        check_edges(sum(map(bool, re.findall(f"{skipped}|({edge})", text, re.DOTALL))))


def made_up(nodes: Sequence[Name]) -> bool:
    """Whether these are the names that tools give to columns: X1..Xd, V1..Vd or x0..x(d-1), in order."""
    return bool(nodes) and any(
        all(node == f"{stem}{i}" for i, node in enumerate(nodes, start))
        for stem, start in (("X", 1), ("V", 1), ("x", 0))
    )


def named(draft: Draft) -> Draft:
    """A draft under the user's `names` and `rename`."""
    if draft.options.names is None and not draft.options.rename:
        return draft
    new, rename = _given_names(draft, draft.options.names), draft.options.rename or {}
    old, spelled = Names(rename, "rename"), {node: new.get(node, node) for node in draft.nodes}
    changed = {node: rename[old.find(name)] for node, name in spelled.items() if name in old}
    positional = draft.positional and draft.options.names is None and not changed
    return replace(_renamed(draft, new | changed), positional=positional)


def _renamed(draft: Draft, names: Mapping[Name, Name]) -> Draft:
    new = {node: names.get(node, node) for node in draft.nodes}
    links = [Link(new[e.a], new[e.b], *e[2:]) for e in draft.links]
    latent = [new.get(node, node) for node in draft.latent]
    header = [new.get(node, node) for node in draft.header]
    return replace(draft, links=links, latent=latent, header=header, unnamed=False).declare(new.values())


def _given_names(draft: Draft, names: Sequence[Name] | None) -> dict[Name, Name]:
    """What `names` calls the nodes. A graph that has names of its own keeps them."""
    if names is None:
        return {}
    if not draft.unnamed:
        known = Names(names)
        if all(node in known for node in draft.nodes):
            return {}
    if not draft.positional:
        return by_number(list(draft.nodes), names)
    if len(names) == len(draft.nodes) + 1 and _is_title(names):
        names = names[1:]
    if len(names) != len(draft.nodes):
        raise IKLError(
            f"The graph has {len(draft.nodes)} nodes but names (--names) lists {len(names)}: "
            f"{listing(names, 3)}. Give one name per node, in the order of the columns."
        )
    return dict(zip(draft.nodes, names))


def _is_title(names: Sequence[Name]) -> bool:
    """Whether the first name is a header such as `gene`, or a phrase above names without spaces."""
    if key(names[0]).removesuffix("s") in _TITLES:
        return True
    return " " in str(names[0]) and not any(" " in str(name) for name in names[1:])


def labelled(draft: Draft, labels: Mapping[Name, Name | None]) -> Draft:
    """A draft under its nodes' labels, if their own names are only counters such as 0 or n0."""
    given = {node: label for node, label in labels.items() if label is not None}
    if given and all(re.fullmatch(r"(n|node)?_?[0-9]+", key(node)) for node in draft.nodes):
        return _renamed(draft, given)
    return draft
