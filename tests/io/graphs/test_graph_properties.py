"""Any graph comes back from any form, and any text gives a graph or an IKLError."""

import json
import random
from itertools import combinations
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ikl

FILES = sorted((Path(__file__).parent / "files").iterdir())
WORDS = st.from_regex(r"[A-Dé郊][a-c0-9_./ +]{0,4}[a-c0-9]", fullmatch=True)
NUMBERS = st.integers(0, 12).map(str)
AWKWARD = st.text(st.sampled_from('ab1 ,;"<>{}[]-=#/&é'), min_size=1, max_size=5).map(lambda s: f"_{s}_")


@st.composite
def graphs(draw, names, kinds="  ><-"):
    """Directed edges point one way along a hidden order, so there is no cycle."""
    nodes = draw(st.lists(names, min_size=2, max_size=6, unique=True))
    kind = {pair: draw(st.sampled_from(kinds)) for pair in combinations(nodes, 2)}
    edges, lines = ([pair for pair in kind if kind[pair] in signs] for signs in ("><", "-"))
    return ikl.Graph(edges, draw(st.permutations(nodes)), lines)


def quoted(name):
    return '"' + name.replace('"', '\\"') + '"'


def to_dot(graph, start="digraph", line="-> {} [dir=none]"):
    rows = [*map(quoted, graph.nodes), *(f"{quoted(a)} -> {quoted(b)}" for a, b in graph.edges)]
    rows += [f"{quoted(a)} {line.format(quoted(b))}" for a, b in graph.undirected]
    return start + " {\n" + "\n".join(rows) + "\n}"


def to_tetrad(graph):
    edges = [f"{a} --> {b}" for a, b in graph.edges] + [f"{a} --- {b}" for a, b in graph.undirected]
    listed = "".join(f"{i}. {edge}\n" for i, edge in enumerate(edges, 1))
    return f"Graph Nodes:\n{';'.join(graph.nodes)}\n\nGraph Edges:\n{listed}"


@given(graphs(WORDS | NUMBERS | AWKWARD))
def test_quoting_forms_round_trip(graph):
    arcs = graph.to_networkx()
    assert ikl.as_graph(arcs) == graph
    assert ikl.as_graph(to_dot(graph)) == graph
    assert ikl.as_graph(to_dot(graph, "pdag", "-- {}")) == graph
    assert ikl.as_graph(json.dumps(graph.to_dict(), indent=1)) == graph
    for lines in (nx.generate_gml(arcs), nx.generate_graphml(arcs)):
        assert ikl.as_graph("\n".join(lines), both_ways="undirected") == graph


@given(graphs(WORDS | NUMBERS))
def test_tetrad_round_trip(graph):
    assert ikl.as_graph(to_tetrad(graph)) == graph


@given(graphs(WORDS | NUMBERS, " >"))
def test_model_string_round_trip(graph):
    families = (f"[{node}{'|' * bool(above)}{':'.join(above)}]" for node, above in graph.parents.items())
    assert ikl.as_graph("".join(families)) == graph


@pytest.mark.parametrize("names", [WORDS, NUMBERS, AWKWARD], ids=["words", "numbers", "awkward"])
@given(data=st.data(), sep=st.sampled_from(",;\t"), index=st.booleans())
def test_tables_round_trip(names, data, sep, index):
    graph = data.draw(graphs(names))
    arcs = graph.to_networkx()
    matrix = nx.to_pandas_adjacency(arcs, dtype=int)
    assert ikl.as_graph(matrix.to_csv(sep=sep, quoting=2), "cause") == graph
    assert ikl.as_graph(matrix.T.to_csv(sep=sep, quoting=2), "effect") == graph
    assert ikl.as_graph(matrix.to_csv(sep=sep, quoting=2, index_label="node"), "cause") == graph
    if graph.is_dag:  # two numbered nodes above `0,1` and `1,0` could be three edges
        assert ikl.as_graph(matrix.to_csv(sep=sep, quoting=2, index=False), "cause") == graph
    edges = nx.to_pandas_edgelist(arcs).to_csv(sep=sep, index=index, quoting=2)
    assert ikl.as_graph(edges, both_ways="undirected") == ikl.Graph(graph.edges, (), graph.undirected)


@given(graphs(NUMBERS, " >"), st.booleans(), st.booleans())
def test_numbered_edges_are_read_right_or_refused(graph, header, weights):
    table = pd.DataFrame(graph.edges, columns=["from", "to"]).assign(**{"w": 1} if weights else {})
    text = table.to_csv(index=False, header=header) + "\n"
    try:
        assert ikl.as_graph(text) == ikl.Graph(graph.edges)
    except ikl.IKLError:
        assert not header and len(graph.edges) < 5


def test_dot_agrees_with_pydot():
    pydot = pytest.importorskip("pydot")
    arcs = nx.gn_graph(12, seed=0)
    arcs = nx.relabel_nodes(arcs, {i: f"gene {i}" if i % 2 else f"g{i}" for i in arcs})
    text = nx.nx_pydot.to_pydot(arcs).to_string()
    edges = pydot.graph_from_dot_data(text)[0].get_edges()
    theirs = [(edge.get_source().strip('"'), edge.get_destination().strip('"')) for edge in edges]
    assert ikl.as_graph(text) == ikl.as_graph(theirs) == ikl.as_graph(arcs)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_damaged_text_gives_a_graph_or_an_ikl_error(path):
    rng, text, refused = random.Random(0), path.read_text(), 0
    for _ in range(100):
        damaged = text
        for _ in range(rng.randint(1, 4)):
            at, other = rng.randrange(len(damaged) + 1), rng.randrange(len(text))
            piece = rng.choice([text[other : other + rng.randint(0, 12)], *'{}[]"<>-,;:|#\n 0²', ""])
            damaged = damaged[:at] + piece + damaged[at + rng.choice([0, 1, 5, 40]) :]
        try:
            assert isinstance(ikl.as_graph(damaged + "\n", "cause"), ikl.Graph)
        except ikl.IKLError:
            refused += 1
    assert refused


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["a", "b", "", 0.5]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["nodes", "edges", "id", "source", "target", "weight"]), inner)
    ),
)


@given(st.text() | JSON.map(json.dumps))
def test_any_text_gives_a_graph_or_an_ikl_error(text):
    try:
        assert isinstance(ikl.as_graph(text + "\n", "cause", threshold=0.1), ikl.Graph)
    except ikl.IKLError as error:
        assert str(error)
