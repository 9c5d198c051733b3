"""DOT and dagitty, which share a grammar. Each token is read once, so time is linear in the text."""

import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from ikl.core.errors import IKLError
from ikl.core.graph import ARROW, CIRCLE, TAIL
from ikl.core.names import Name
from ikl.io.graphs.draft import Draft, GraphSettings, check_edges, check_written, labelled
from ikl.io.graphs.edges import add_edge

MAX_DEPTH = 50
_SKIPPED = r"(?:\s++|//[^\n]*+|\#[^\n]*+|/\*.*?\*/)*+"
_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_SINGLE = r"'[^'\n]*+'"  # as dagitty is written inside R's double quotes
_NO_EDGES = rf"{_QUOTED}?|(?://|\#)[^\n]*+|/\*.*?(?:\*/|\Z)"  # what is never closed is passed over once
_WORD = r"-?(?:[\d.]++[eE][-+]\d++|[\w.]|[^\x00-\x7f\s])++"
_TOKEN = re.compile(
    rf"""{_SKIPPED}(?:
        (?P<edge>[<@]?--?[>@]|[<@]--?|--)
      | (?P<quoted>{_QUOTED}(?:\s*+\+\s*+{_QUOTED})*+)
      | (?P<single>{_SINGLE})
      | (?P<html><(?:[^<>]++|<[^<>]*+>)*+>)
      | (?P<word>{_WORD})
      | (?P<sign>[][{{}};,=:])
      | (?P<end>\Z)
      | (?P<other>.))""",
    re.VERBOSE | re.DOTALL,
)
START = re.compile(
    rf"{_SKIPPED}(?:strict\s+)?(digraph|graph|dag|pdag|mag|pag)\b{_SKIPPED}(?:{_QUOTED}|{_WORD})?{_SKIPPED}\{{",
    re.IGNORECASE | re.DOTALL,
)
WITHIN = re.compile(
    r"""(?m)(?:^|[(:"'`])[ \t]*+(?=(?:p?dag|[mp]ag|digraph(?: \w++)?) *+\{)"""
)  # notes or code
_MARKS = {"<": ARROW, ">": ARROW, "@": CIRCLE, "-": TAIL}
_SHAPES = {"none": TAIL, "odot": CIRCLE}
_NAMES = ("word", "quoted", "single", "html")
Attributes = dict[str, str]


class _Token(NamedTuple):
    kind: str  # a sign is its own kind
    text: str
    at: int


def from_dot(text: str, options: GraphSettings) -> Draft:
    """The edges of a DOT or dagitty text, which may stand among notes."""
    check_written(text, "->|--|<-|@-|-@", _NO_EDGES)
    inside = None if START.match(text) else WITHIN.search(text)
    parser = _Parser(text, inside.end() if inside else 0, options)
    parser.block({}, 1)
    parser.take(";")
    if re.search(r"[{}]|<-|->|@-|-@", text[parser.next.at :]):
        parser.expect("the end of the text", "end")
    if inside or parser.next.kind != "end":
        parser.draft.notes.append("Skipped the text around the graph.")
    return labelled(parser.draft, parser.labels)


def _tokens(text: str, start: int) -> Iterator[_Token]:
    for match in _TOKEN.finditer(text, start):
        kind = str(match.lastgroup)
        word = match[kind]
        if kind == "quoted":
            word = "".join(part[1:-1] for part in re.findall(_QUOTED, word, re.DOTALL))
            word = re.sub(r'\\\r?\n|\\(?=")', "", word).strip()
        elif kind in ("html", "single"):
            word = re.sub(r"<[^<>]*>", "", word[1:-1]).strip()
        yield _Token(word if kind == "sign" else kind, word, match.start(kind))


class _Parser:
    def __init__(self, text: str, at: int, options: GraphSettings) -> None:
        if (start := START.match(text, at)) is None:
            raise IKLError(f"DOT and dagitty start with 'digraph {{' or 'dag {{', not {text.strip()[:30]!r}.")
        self.is_dot = start[1].lower().endswith("graph")
        # dagitty has a symbol for an undirected edge, but networkx writes one to DOT as two arcs.
        self.draft = Draft(options, None if self.is_dot else "cycle")
        self.labels: dict[Name, str] = {}
        self.text, self.tokens, self.listed = text, _tokens(text, start.end()), 0
        self.next = next(self.tokens)

    def take(self, *kinds: str) -> _Token | None:
        """The next token, if it is of one of these kinds."""
        if (token := self.next).kind not in kinds:
            return None
        self.next = next(self.tokens, token)
        return token

    def expect(self, what: str, *kinds: str) -> _Token:
        if token := self.take(*kinds):
            return token
        line = self.text.count("\n", 0, self.next.at) + 1
        found = "the end of the text" if self.next.kind == "end" else repr(self.next.text[:40])
        raise IKLError(f"Line {line} has {found} where {what} should be. Quote names that hold other signs.")

    def block(self, defaults: Attributes, depth: int) -> dict[str, None]:
        """Read up to the closing brace and return the nodes inside."""
        if depth > MAX_DEPTH:
            raise IKLError(f"The braces are nested more than {MAX_DEPTH} deep, which is the limit.")
        inside: dict[str, None] = {}
        defaults = dict(defaults)
        while not self.take("}"):
            if not self.take(";", ","):
                self.statement(inside, defaults, depth)
        return inside

    def statement(self, inside: dict[str, None], defaults: Attributes, depth: int) -> None:
        if self.keyword("edge"):
            defaults.update(self.attributes())
        elif self.keyword("node") or self.keyword("graph"):
            self.attributes()
        else:
            groups, symbols = [self.group(defaults, depth)], []
            while edge := self.take("edge"):
                symbols.append(edge.text)
                groups.append(self.group(defaults, depth))
            attributes = self.attributes()
            for group in groups:
                inside.update(group)
            if not symbols and (label := attributes.get("name") or attributes.get("label", r"\N")) != r"\N":
                self.labels.update(dict.fromkeys(groups[0], label))
            if not symbols and attributes.keys() & {"latent", "unobserved"}:
                self.draft.latent += groups[0]
            for left, symbol, right in zip(groups, symbols, groups[1:]):
                self.join(left, symbol, right, defaults | attributes)

    def keyword(self, word: str) -> bool:
        return self.is_dot and self.next.text.lower() == word and bool(self.take("word"))

    def group(self, defaults: Attributes, depth: int) -> dict[str, None]:
        """The nodes at one end of an edge: names, or all those in braces."""
        # In dagitty, a name that touches a brace is the subgraph's.
        touches = self.next.kind == "word" and self.text.startswith("{", self.next.at + len(self.next.text))
        if self.keyword("subgraph") or (touches and not self.is_dot):
            self.take(*_NAMES)
            self.expect("'{'", "{")
            return self.block(defaults, depth + 1)
        if self.take("{"):
            return self.block(defaults, depth + 1)
        nodes: dict[str, None] = {}
        while not nodes or (self.is_dot and self.take(",") and self.next.kind in _NAMES):
            name = self.expect("a name", *_NAMES).text
            if self.take("="):  # an attribute of the whole graph
                self.expect("a value", *_NAMES)
                break
            while self.take(":"):
                self.expect("a port", *_NAMES)
            nodes[name] = self.draft.nodes[name] = None
        return nodes

    def attributes(self) -> Attributes:
        """The attributes in brackets."""
        found = {}
        while self.take("["):
            while not self.take("]"):
                name = self.expect("an attribute or ']'", *_NAMES).text
                found[name] = self.expect("a value", *_NAMES).text if self.take("=") else ""
                self.take(",", ";")
        return found

    def join(
        self, left: dict[str, None], symbol: str, right: dict[str, None], attributes: Attributes
    ) -> None:
        self.listed += len(left) * len(right)
        check_edges(self.listed)
        if "invis" not in attributes.get("style", ""):  # an invisible edge only steers the layout
            ends = _ends(symbol, attributes)
            for a, b in product(left, right):
                add_edge(self.draft, a, b, ends, attributes)


def _ends(symbol: str, attributes: Attributes) -> tuple[str, str]:
    """The marks that Graphviz draws at an edge's two ends."""
    at_tail, at_head = _MARKS[symbol[0]], _MARKS[symbol[-1]]
    if (direction := attributes.get("dir", "").lower()) in ("forward", "back", "both", "none"):
        at_tail = ARROW if direction in ("back", "both") else TAIL
        at_head = ARROW if direction in ("forward", "both") else TAIL
    tail, head = (attributes.get(end, "").lower() for end in ("arrowtail", "arrowhead"))
    return _SHAPES.get(tail, at_tail), _SHAPES.get(head, at_head)
