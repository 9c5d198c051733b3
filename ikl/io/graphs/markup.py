"""GML, GraphML and node-link data."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

from ikl.core.errors import IKLError
from ikl.core.graph import ARROW, TAIL, Graph
from ikl.core.names import Name, listing
from ikl.io.graphs.draft import Draft, GraphSettings, check_edges, check_written, from_graph, labelled
from ikl.io.graphs.edges import add_edge, from_edges
from ikl.io.graphs.words import header_columns
from ikl.io.text import parse_xml

GML = re.compile(r'(?:^|^Creator "[^"]*+"(?: Version \S++)?)[ \t]*+graph\s*+\[', re.MULTILINE)
# networkx takes the 1e-05 that igraph writes for a 1 and an attribute `e`. Quoted text is passed over.
_EXPONENT = re.compile(r'"[^"]*+"|(?<![\w.])[0-9]++(?=[eE][-+]?[0-9])')
XML = re.compile(r"\s*+<(\?xml|graphml|!--)")
_OURS = ("edges", "undirected", "bidirected", "circles")
# The two ends, whether it is directed, and its attributes.
ListedEdge = tuple[Name, Name, bool, Mapping[Any, Any]]


def from_gml(text: str, options: GraphSettings) -> Draft:
    """The edges of a GML text."""
    import networkx as nx

    check_written(text, r"edge\s*+\[")
    try:
        graph = nx.parse_gml(_EXPONENT.sub(lambda m: m[0] + ".0" * (m[0][0] != '"'), text), label=None)
    except RecursionError:
        raise IKLError("The GML is nested too deeply.") from None
    except (nx.NetworkXError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise IKLError(f"The text is not valid GML: {str(error)[:200]}.") from None
    links = ((a, b, graph.is_directed(), data) for a, b, data in graph.edges(data=True))
    return _linked([(node, _label(data)) for node, data in graph.nodes(data=True)], links, options)


def from_graphml(text: str, options: GraphSettings) -> Draft:
    """The edges of a GraphML text. networkx's reader refuses a mix of directed and undirected edges."""
    check_written(text, r"<edge\s", r"<!--.*?(?:-->|\Z)")
    root = parse_xml(text)
    graphs = list(root.iter("graph"))
    if root.tag != "graphml" or len(graphs) != 1 or root.find("graph/hyperedge") is not None:
        raise IKLError("The XML is not GraphML that holds one graph, without groups or hyperedges.")
    keys = {key.get("id"): key.get("attr.name", key.get("id")) for key in root.iter("key")}
    defaults = root.findall("key[default]")

    def data(element: Element) -> dict[Any, Any]:
        drawn = {"label": element.findtext(".//nodelabel")}  # yEd
        usual = (key for key in defaults if key.get("for", "all") in (element.tag, "all"))
        given = {keys.get(item.get("key")): item.text for item in element.findall("data")}
        return drawn | {keys[key.get("id")]: key.findtext("default") for key in usual} | given

    def link(edge: Element) -> ListedEdge:
        default = "false" if graphs[0].get("edgedefault") == "undirected" else "true"
        directed = edge.get("directed", default).lower() not in ("false", "0")
        return _name(edge.get("source")), _name(edge.get("target")), directed, data(edge)

    nodes = [(_name(node.get("id")), _label(data(node))) for node in graphs[0].findall("node")]
    return _linked(nodes, map(link, graphs[0].findall("edge")), options)


def from_igraph(graph: Any, options: GraphSettings) -> Draft:
    """The edges of an igraph graph, whose nodes are numbers that may have a `name`."""
    links = ((*edge.tuple, graph.is_directed(), edge.attributes()) for edge in graph.es)
    return _linked([(node.index, _label(node.attributes())) for node in graph.vs], links, options)


def from_mapping(data: Mapping[Any, Any], options: GraphSettings) -> Draft:
    """Node-link, adjacency or Cytoscape data, the `to_dict()` of our graph, or each node's neighbours."""
    if {"edges", "undirected"} <= data.keys():  # our own form, which lists every kind of edge apart
        pairs = ([_edge(edge)[:2] for edge in _items(data.get(kind, ()))] for kind in _OURS)
        arcs, lines, shared, circles = pairs
        known, latent = (map(_name, _items(data.get(kind, ()))) for kind in ("nodes", "latent"))
        return from_graph(
            Graph(arcs, known, lines, bidirected=shared, circles=circles, latent=latent), options
        )
    if isinstance(elements := data.get("elements"), list | Mapping):
        parts = elements.values() if isinstance(elements, Mapping) else [elements]
        records = [_record(_record(item).get("data")) for part in parts for item in _items(part)]
        edges = [record for record in records if "target" in record]
        data = {**data, "nodes": [record for record in records if "target" not in record], "edges": edges}
    elif "adjacency" in data and "nodes" in data:
        rows = zip(map(_record, _items(data["nodes"])), map(_items, _items(data["adjacency"])))
        edges = [{"from": a.get("id"), "to": b.get("id"), **b} for a, row in rows for b in map(_record, row)]
        data = {**data, "edges": edges}
    listed = next((name for name in ("edges", "links", "arcs") if name in data), None)
    if listed is None:
        return _from_neighbours(data, options)
    check_edges(len(_items(data[listed])))
    nodes = [
        (_name(node.get("id", i)), _label(node)) if isinstance(node, Mapping) else (_name(node), None)
        for i, node in enumerate(_items(data.get("nodes", ())))
    ]
    ids = {label: node for node, label in nodes if label is not None} | {node: node for node, _ in nodes}
    links = [
        (ids.get(a, a), ids.get(b, b), data.get("directed") is not False, details)
        for a, b, details in map(_edge, _items(data[listed]))
    ]
    if not nodes:
        nodes = list(dict.fromkeys((node, None) for link in links for node in link[:2]))
    return _linked(nodes, links, options)


def _from_neighbours(data: Mapping[Any, Any], options: GraphSettings) -> Draft:
    if options.rows not in ("cause", "effect"):
        raise IKLError(
            f"A mapping with the keys [{listing(data, 4)}] has no 'edges' or 'links'. If it lists each "
            "node's children, pass rows='cause' (--rows cause); if its parents, rows='effect'."
        )
    rows = [
        [node, other, others[other] if isinstance(others, Mapping) else {}]
        for node, others in data.items()
        for other in (others if isinstance(others, Mapping) else _items(others))
    ]
    ends = ["from", "to"] if options.rows == "cause" else ["to", "from"]
    draft = from_edges(rows, options, [*ends, options.weight or "weight"])
    return replace(draft, nodes=dict.fromkeys(map(_name, data)) | draft.nodes)


def _items(value: Any) -> Collection[object]:
    if not isinstance(value, list | tuple | set | frozenset):
        raise IKLError(f"Nodes and edges must come in lists, not as {str(value)[:60]!r}.")
    return value


def _record(value: Any) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise IKLError(f"A node or an edge must be a mapping of its attributes, not {str(value)[:60]!r}.")
    return value


def _edge(edge: Any) -> tuple[Name, Name, Mapping[Any, Any]]:
    if isinstance(edge, Mapping) and (ends := header_columns(list(edge))):
        a, b = (list(edge.values())[i] for i in ends)
        return _name(a), _name(b), edge
    if isinstance(edge, list | tuple) and len(edge) == 2:
        return _name(edge[0]), _name(edge[1]), {}
    raise IKLError(f"Each edge must be a pair, or have a 'source' and a 'target', not {str(edge)[:60]!r}.")


def _name(value: Any) -> Name:
    name = value.strip() if isinstance(value, str) else value
    if not isinstance(name, str | int | float) or name == "":
        raise IKLError(f"A node's name must be text or a number, not {str(value)[:60]!r}.")
    return name


def _label(data: Mapping[Any, Any]) -> Name | None:
    given = [data[field] for field in ("name", "label") if isinstance(data.get(field), str | int | float)]
    return next((_name(label) for label in given if str(label).strip()), None)


def _linked(
    nodes: list[tuple[Name, Name | None]], links: Iterable[ListedEdge], options: GraphSettings
) -> Draft:
    """The graph of some nodes, each an id and a label, and of the links between those ids."""
    draft = Draft(options).declare(node for node, _ in nodes)
    for a, b, directed, data in links:
        if missing := [node for node in (a, b) if node not in draft.nodes]:
            raise IKLError(f"An edge joins {listing(missing)}, which is not among the nodes. List it there.")
        add_edge(draft, a, b, (TAIL, ARROW if directed else TAIL), data)
    return labelled(draft, dict(nodes))
