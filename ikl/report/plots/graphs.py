"""Plots of graphs: plain, coloured by the IKL, with the verifier's answer, and over latents."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyBboxPatch, Patch, PathPatch, Polygon
from matplotlib.path import Path

from ikl.core.errors import IKLError
from ikl.core.graph import ARROW, CIRCLE, TAIL, Edge, Graph, Marked
from ikl.core.names import Name
from ikl.core.progress import working
from ikl.core.text import rounded
from ikl.graphs.design import suggest
from ikl.graphs.verification import Verification
from ikl.report.plots import style as shared
from ikl.report.plots.layers import Layers, lay_out
from ikl.report.plots.style import BLUE, FONT, GREY, INK, LITERAL, ORANGE, RAMP, RED, label, room, widest
from ikl.scoring.results.score import Score

MAX_NODES, MAX_EDGES = 500, 2000
HEAD = 0.075  # an arrowhead's length in inches
Style = Mapping[str, Any]
PLAIN: Style = {"color": "#555555", "lw": 0.8}
HIDDEN: Style = {**PLAIN, "ls": (0, (3, 2))}  # a bidirected edge
TARGETED: Style = {"fc": "#CFE6F5", "ec": BLUE}


def drawable(graph: Graph) -> bool:
    """Whether a picture of the graph could be read."""
    return len(graph.nodes) <= MAX_NODES and len(graph.marked) <= MAX_EDGES


@working("Drawing")
def plot_graph(
    graph: Graph,
    ax: Axes | None = None,
    texts: Mapping[Name, str] = {},
    boxes: Mapping[Name, Style] = {},
    lines: Mapping[Edge, Style] = {},
    margins: tuple[float, float] = (0, 0),
    least: tuple[float, float] = (2, 0.8),
) -> Axes:
    """The graph in layers, leaving `margins` inches for a colour bar and a legend."""
    if not drawable(graph):
        raise IKLError(
            f"A plot takes at most {MAX_NODES} nodes and {MAX_EDGES:,} edges. Plot a part of the graph."
        )
    texts = {node: texts.get(node) or label(node) for node in graph.nodes}
    sizes = {n: (max(widest([t]), 0.14) + 0.16, 0.1 + 0.135 * (t.count("\n") + 1)) for n, t in texts.items()}
    layers = lay_out(graph, sizes)
    width, height = max(layers.width, least[0]), max(layers.height, least[1])
    given, ax = ax is not None, shared.axes(ax, width + margins[0] + 0.1, height + margins[1] + 0.1)
    scale = 1.0
    if given:
        left = np.maximum(np.subtract(room(ax), margins), np.divide(room(ax), 2))
        scale = min(1, *left / (layers.width, layers.height))
        width, height = left / scale
    ax.set_xlim((layers.width - width) / 2, (layers.width + width) / 2)
    ax.set_ylim((layers.height + height) / 2, (layers.height - height) / 2)
    ax.set_axis_off()
    ports = _ports(layers, sizes)
    for edge, route in layers.routes.items():
        ends = sorted((ports[edge, node], mark) for node, mark in zip(edge[:2], edge[2:]))
        _edge(ax, route, ends, HIDDEN if edge[2] == edge[3] == ARROW else lines.get(edge[:2], PLAIN), scale)
    for node in (a for a, b in graph.edges if a == b):
        (x, y), (w, h) = layers.centres[node], sizes[node]
        ax.add_artist(Circle((x + w / 2, y - h / 2), HEAD * 0.7, fill=False, in_layout=False, **PLAIN))
    for node, (x, y) in layers.centres.items():
        (w, h), style = sizes[node], {"fc": "white", "ec": INK, "lw": 0.7 * scale, **boxes.get(node, {})}
        ax.add_artist(
            FancyBboxPatch((x - w / 2, y - h / 2), w, h, "round,pad=0,rounding_size=0.05", zorder=3, **style)
        )
        ink = INK if np.dot(to_rgb(style["fc"]), (0.3, 0.59, 0.11)) > 0.5 else "white"
        ax.text(
            x,
            y,
            texts[node],
            ha="center",
            va="center",
            fontsize=FONT * scale,
            color=ink,
            zorder=4,
            in_layout=False,
            **LITERAL,
        )
    return ax


def _ports(
    layers: Layers, sizes: Mapping[Name, tuple[float, float]]
) -> dict[tuple[Marked, Name], tuple[float, float]]:
    """Where each edge meets each of its nodes: spread along the side, in the order that they arrive."""
    sides = defaultdict(list)
    for edge, route in layers.routes.items():
        left, right = sorted(edge[:2], key=lambda node: layers.centres[node][0])
        sides[left, 1].append((route[1][1], edge))
        sides[right, -1].append((route[-2][1], edge))
    ports = {}
    for (node, side), arriving in sides.items():
        (x, y), (w, h) = layers.centres[node], sizes[node]
        for at, (_, edge) in enumerate(sorted(arriving, key=lambda pair: pair[0])):
            ports[edge, node] = x + side * w / 2, y + h * 0.9 * ((at + 0.5) / len(arriving) - 0.5)
    return ports


def _edge(
    ax: Axes,
    route: Sequence[tuple[float, float, float]],
    ends: Sequence[tuple[tuple[float, float], str]],
    style: Style,
    scale: float,
) -> None:
    """Level through each column and curved between columns. Each end is a point and its mark, left first."""
    (left, at_left), (right, at_right) = ends
    route = [(route[0][0], left[1], route[0][2]), *route[1:-1], (route[-1][0], right[1], route[-1][2])]
    lead = HEAD * (at_left != TAIL)  # the line runs level under a mark
    points, codes = [(left[0] + lead / 2, left[1])], [Path.MOVETO]
    for (x0, y0, half0), (x1, y1, half1) in pairwise(route):
        start, stop = x0 + half0 + lead, x1 - half1 - HEAD
        points += [(start, y0), ((start + stop) / 2, y0), ((start + stop) / 2, y1), (stop, y1)]
        codes += [Path.LINETO, *[Path.CURVE4] * 3]
    points.append((right[0] - HEAD / 2 * (at_right != TAIL), right[1]))
    look = {**style, "lw": style["lw"] * scale}
    ax.add_artist(PathPatch(Path(points, [*codes, Path.LINETO]), fill=False, in_layout=False, **look))
    for ((x, y), mark), back in zip(ends, (HEAD, -HEAD)):
        if mark == ARROW:
            corners = [(x, y), (x + back, y - HEAD / 3), (x + back, y + HEAD / 3)]
            ax.add_artist(Polygon(corners, fc=style["color"], lw=0, zorder=2, in_layout=False))
        elif mark == CIRCLE:
            ring = {"fc": "white", "ec": style["color"], "lw": look["lw"]}
            ax.add_artist(Circle((x + back / 2, y), HEAD * 0.4, zorder=2, in_layout=False, **ring))


def plot_shares(score: Score, ax: Axes | None = None) -> Axes:
    """A scored graph, with each node coloured by its terms' share of the IKL."""
    shares, residual = score.worst_nodes()["share"], score.residual.mean()
    # Scaled to no less than the noise, so that a graph that fits does not look alarming.
    noise = max(5 * np.nan_to_num(score.stderr), 1e-3)
    top = max(shares[np.isfinite(shares)].to_numpy().max(initial=0), noise)
    colours = ScalarMappable(Normalize(0, top), RAMP)
    boxes = {node: {"fc": colours.to_rgba(np.minimum(share, top))} for node, share in shares.items()}
    ax = plot_graph(score.given or score.graph, ax, boxes=boxes, margins=(0.9, 0.4), least=(2.6, 1.7))
    if residual > noise / 2:
        text = f"A further {rounded(residual, score.stderr)} nats lie in left-out dependences."
        ax.set_title(shared.caption(ax, text), loc="left", fontsize=FONT)
    shared.colour_bar(ax, colours, "share of the IKL (nats)")
    return ax


def plot_verification(result: Verification, ax: Axes | None = None) -> Axes:
    """Settled and open edges, the variables that were intervened on, and those to intervene on next."""
    kinds: dict[str, Style] = {
        "settled without experiments": {"color": GREY, "lw": 0.8},
        "settled by the experiments": {"color": BLUE, "lw": 1.6},
        "open": {"color": RED, "lw": 1.6, "ls": (0, (3, 1.5)), "zorder": 2},
        "reversed by the data": {"color": RED, "lw": 1.6},
    }
    free, earned, unsettled, against = kinds
    meaning = {"fixed": free, "known": free, "passes": earned, "implied": earned, "open": unsettled}
    meaning |= {"weak": unsettled, "reversed": against}
    edges = list(zip(result.edges["cause"], result.edges["effect"]))
    found = [meaning[status] for status in result.edges["status"]]
    lines = {pair: kinds[kind] for edge, kind in zip(edges, found) for pair in (edge, edge[::-1])}
    counted = () if "weak" in set(result.edges["status"]) else result.targets
    plan = suggest(result.graph, counted, known=result.essential.edges)
    nodes: dict[str, tuple[Sequence[Sequence[Name]], Style]] = {
        "intervened on": (list(result.targets.values()), TARGETED),
        "intervene on next": (plan, {"fc": ORANGE, "ec": INK, "lw": 1.8}),
    }
    boxes = {node: style for sets, style in nodes.values() for chosen in sets for node in chosen}
    ax = plot_graph(result.graph, ax, boxes=boxes, lines=lines, margins=(0, 0.6), least=(4.2, 0.8))
    handles: list[Any] = [
        Line2D([], [], label=kind, **style) for kind, style in kinds.items() if kind in found
    ]
    handles += [Patch(label=text, **style) for text, (sets, style) in nodes.items() if any(sets)]
    if handles:
        shared.legend(ax, handles, 2)
    return ax


def plot_latent_graph(
    graph: Graph,
    targets: Mapping[Name, Sequence[Name]],
    genes: Mapping[Name, Sequence[Name]],
    ax: Axes | None = None,
) -> Axes:
    """The latent DAG, with the labels that target each latent and the genes that load on it."""
    labels = defaultdict(list)
    for name, latents in targets.items():
        for latent in latents:
            labels[latent].append(name)

    def text(node: Name) -> str:
        lines = [label(node)]
        for title, names in (("labels", labels.get(node, [])), ("genes", genes.get(node, []))):
            if len(names):
                more = f" +{len(names) - 3}" * (len(names) > 3)
                lines.append(f"{title}: {', '.join(label(name, 12) for name in names[:3])}{more}")
        return "\n".join(lines)

    texts = {node: text(node) for node in graph.nodes}
    ax = plot_graph(graph, ax, texts, dict.fromkeys(labels, TARGETED), margins=(0, 0.3), least=(3, 0.8))
    shared.legend(ax, [Patch(label="targeted by a label", **TARGETED)])
    return ax
