"""Tetrad's text and bnlearn's model strings."""

import re

from ikl.core.errors import IKLError
from ikl.io.graphs.draft import Draft, GraphSettings, check_edges
from ikl.io.graphs.words import edge_symbol
from ikl.io.text import number

TETRAD = re.compile(r"^[ \t]*+Graph Nodes:", re.IGNORECASE | re.MULTILINE)
# R prints a string as `[1] "..."`. JSON's lists start with a second bracket, a brace or a quote.
MODEL_STRING = re.compile(r"""\s*+(?:(?:\[1\]\s*+)?["'])?(?=\[[^][{"\n]++\])""")
_FAMILY = re.compile(r"\s*+\[([^][|]++)(?:\|([^][|]++))?\]")
_SYMBOL = re.compile(r"\s([<o-]-[>o-])\s")
# Bootstrap figures, new and old. Java writes them with the decimal mark of its locale.
_SHARE = re.compile(r"(\[[^][]*+\]|\b(?:nil|[tac]{2})):\s?(\d(?:[.,]\d+)?(?:[eE][-+]?\d+)?)")
_NO_KIND = ("[no edge]", "[edge]", "nil")
_SECTION = re.compile(r"Graph (Node )?Attributes:|.*[Tt]riples.*:$")


def from_model_string(text: str, options: GraphSettings) -> Draft:
    """The edges of a text that `MODEL_STRING` matches, such as `[A][B][C|A:B]`."""
    start = MODEL_STRING.match(text)
    at, families = start.end() if start else 0, []
    while match := _FAMILY.match(text, at):
        families.append((match[1].strip(), match[2].split(":") if match[2] else []))
        at = match.end()
    if rest := text[at:].strip().strip("\"'"):
        raise IKLError(f"The model string has {rest[:40]!r} where a node such as [A] or [C|A:B] should be.")
    check_edges(sum(len(parents) for _, parents in families))
    draft = Draft(options, "cycle").declare(node for node, _ in families)
    if "" in draft.nodes:
        raise IKLError("The model string has a node without a name.")
    for node, parents in families:
        for parent in map(str.strip, parents):
            if parent not in draft.nodes:
                raise IKLError(
                    f"The parent {parent!r} of {node!r} has no [{parent}] in the model string. Add it."
                )
            draft.add(parent, node)
    return draft


def from_tetrad(text: str, options: GraphSettings) -> Draft:
    """The edges of a text in which `TETRAD` is found."""
    _, body, *more = TETRAD.split(text)
    parts = re.split(r"(?im)^[ \t]*+Graph Edges:", body)
    if more or len(parts) != 2:
        raise IKLError("A Tetrad file must have one 'Graph Nodes:' line and then one 'Graph Edges:' line.")
    check_edges(len(_SYMBOL.findall(parts[1])))
    separator = next((sign for sign in ";," if sign in parts[0]), r"\s")
    nodes = list(filter(None, map(str.strip, re.split(rf"[{separator}\n]", parts[0]))))
    # Tetrad puts a latent node in parentheses here, but not in the edges.
    latent = {node: node[1:-1] for node in nodes if node[0] + node[-1] == "()"}
    draft = Draft(options, "cycle", latent=[*latent.values()]).declare(map(latent.get, nodes, nodes))
    for line in filter(None, map(str.strip, parts[1].split("\n"))):
        if symbol := _SYMBOL.search(line):
            a = re.sub(r"^\d+\.\s+", "", line[: symbol.start()]).strip()
            b = _without_notes(line[symbol.end() :].strip(), draft)
            for node in (a, b):
                if node not in draft.nodes:
                    raise IKLError(
                        f"The edge {line[:80]!r} joins {node[:40]!r}, which is not under 'Graph Nodes:'."
                    )
            shares = [
                number(cell, "," in cell) or 0 for kind, cell in _SHARE.findall(line) if kind not in _NO_KIND
            ]
            weight = round(sum(shares), 9) if _SHARE.search(line) else None  # how often the two are joined
            draft.add(a, b, edge_symbol(symbol[1]) or (), weight)
        elif _SECTION.match(line[:200]):
            break
        elif not line.startswith(("#", "//")):
            raise IKLError(f"The line {line[:80]!r} is not an edge such as '1. A --> B'.")
    return draft


def _without_notes(rest: str, draft: Draft) -> str:
    """A node's name, less the bootstrap figures and edge properties that may follow it."""
    if rest in draft.nodes:
        return rest
    name = re.split(r"\s(?:[\[(]|(?:nil|[tac]{2}):)", rest, maxsplit=1)[0].strip()
    return name if name in draft.nodes else re.split(r"\s(?:dd|pd|nl|pl)\b", name, maxsplit=1)[0].strip()
