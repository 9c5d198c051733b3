"""Headers of unknown words, matrices whose names give their layout, and forms that only look like edges."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.io.graphs import formats

CHAIN = ikl.Graph([("a", "b"), ("b", "c")])
MATRIX = pd.DataFrame({"node": ["a", "b", "c"], "a": 0, "b": [1, 0, 0], "c": [0, 1, 0]})


def screen(*names):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, len(names))), columns=names)
    return ikl.Environments.from_frame(frame.assign(env=["ctrl", "a"] * 30))


def test_the_data_tell_a_header_of_unknown_words_from_an_edge():
    text, envs = "foo,bar\na,b\nb,c", screen(*"abc")
    for graph in (text, ikl.as_graph(text), ikl.as_graph(ikl.as_graph(text), rename={"a": "A"})):
        score = ikl.score(envs, graph)
        assert score.value == ikl.score(envs, CHAIN).value
        assert "Took 'foo', 'bar' for a header" in " ".join(score.notes)
    assert ("foo", "bar") in ikl.score(screen(*"abc", "foo", "bar", "d"), text).graph.edges
    with pytest.raises(ikl.IKLError, match="'bar' is not in the data"):
        ikl.score(screen(*"abc", "foo"), text)


@pytest.mark.parametrize("titles", ["outcome,exposure", "Dependent,Independent", "regulated,by"])
def test_an_effect_column_that_comes_first_is_never_read_as_the_cause(titles):
    assert ikl.as_graph(f"{titles},pval\nb,a,0\nc,b,0.1") == CHAIN
    with pytest.raises(ikl.IKLError, match="header or an edge"):
        ikl.as_graph(f"{titles}\nb,a\nc,b")


def test_the_same_words_can_be_nodes():
    assert len(ikl.as_graph("age,treatment\ntreatment,outcome\nage,outcome").edges) == 3


@pytest.mark.parametrize("corner", ["node", ""])
def test_a_matrix_is_read_by_its_names_in_any_order_of_columns(corner):
    frame = MATRIX.assign(remarks=["seen twice", "", "new"]).rename(columns={"node": corner})
    for order in permutations(frame):
        for table in (frame[list(order)], frame[list(order)].drop(columns="remarks")):
            assert ikl.as_graph(table.to_csv(index=False), "cause") == CHAIN, order
            assert ikl.as_graph(table, "cause") == CHAIN, order
    assert ikl.as_graph(frame, "cause").notes == ("Not part of the matrix: 'remarks'.",)


def test_a_column_of_numbers_without_a_row_is_not_dropped():
    with pytest.raises(ikl.IKLError, match="no row for the column 'd'"):
        ikl.as_graph(MATRIX.assign(d=[0, 0, 1]).to_csv(index=False), "cause")


def test_endpoint_codes_on_the_diagonal_show_columns_out_of_order():
    with pytest.raises(ikl.IKLError, match="diagonal"):
        ikl.as_graph("b,a,c,d\n2,0,0,0\n0,3,2,0\n3,0,0,0\n0,0,0,0", "endpoints")


def test_full_width_letters_match_the_data():
    envs = screen(*"abc")
    assert ikl.score(envs, "from,to\nａ,b\nb,Ｃ").value == ikl.score(envs, CHAIN).value
    with pytest.raises(ikl.IKLError, match="both match"):
        ikl.score(envs, "from,to\na,ｂ\nb,c")


def test_signs_between_numbered_nodes_are_no_nodes():
    assert ikl.as_graph("101\t1\t205\n205\t-1\t330").edges == (("101", "205"), ("205", "330"))


def test_a_gml_weight_needs_no_decimal_point():
    nodes = 'node [ id 0 label "a" ] node [ id 1 label "1e5" ] node [ id 2 label "c" ]'
    edges = "edge [ source 0 target 1 weight 2e+1 ] edge [ source 1 target 2 weight -7e-05 ]"
    assert ikl.as_graph(f"graph [ directed 1 {nodes} {edges} ]", threshold=3).edges == (("a", "1e5"),)


def test_records_are_edges():
    records = [
        {"to": b, "from": a, "weight": w} for a, b, w in [("a", "b", 1), ("b", "c", 1), ("a", "c", 0.1)]
    ]
    assert ikl.as_graph(records, threshold=0.5) == CHAIN


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.tgf", "1 a\n2 b\n#\n1 2"),
        ("g.yaml", "edges:\n - a\n - b"),
        ("g.lgl", "# a\nb 1\n# b\nc 2"),
        ("g.net", "*Vertices 2\n*Arcs\n1 2"),
    ],
)
def test_other_forms_are_not_taken_for_edge_lists(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(ikl.IKLError, match="not opened"):
        ikl.read_graph(tmp_path / name)


@pytest.mark.parametrize("top", ["", "from,to\n", "My network\n# by hand\nfrom,to\n"])
def test_a_list_past_the_limit_is_refused_before_it_is_parsed(monkeypatch, top):
    for module in ("formats", "draft"):
        monkeypatch.setattr(f"ikl.io.graphs.{module}.MAX_EDGES", 300)
    text = top + "".join(f"hub,g{i}\n" for i in range(300))
    assert len(ikl.as_graph(text).edges) == 300
    monkeypatch.delattr(formats, "from_cells")
    with pytest.raises(ikl.IKLError, match="more than 300 edges"):
        ikl.as_graph(text + "hub,last\n")


@pytest.mark.parametrize(
    ("whole", "node", "edge", "parser"),
    [
        ('digraph {{ /* -> */ "h" [label="->"]; {} }}', "", "h -> g{}; // --\n", "dot._Parser"),
        (
            'graph [ directed 1 node [ id -1 x "edge [" ] {} ]',
            "node [ id {} ]",
            "edge [ source -1 target {} ]",
            "markup._linked",
        ),
        (
            '<graphml><graph><!-- <edge /> --><node id="h"/>{}</graph></graphml>',
            '<node id="{}"/>',
            '<edge source="h" target="{}"/>',
            "markup.parse_xml",
        ),
    ],
)
def test_slow_forms_past_the_limit_are_counted_and_not_parsed(monkeypatch, whole, node, edge, parser):
    monkeypatch.setattr("ikl.io.graphs.draft.MAX_EDGES", 30)
    at_limit, past = (
        whole.format("".join(node.format(i) + edge.format(i) for i in range(n))) for n in (30, 31)
    )
    assert len(ikl.as_graph(at_limit).edges) == 30
    monkeypatch.delattr(f"ikl.io.graphs.{parser}")
    with pytest.raises(ikl.IKLError, match="more than 30 edges"):
        ikl.as_graph(past)


def test_the_bare_dag_of_pyagrum_keeps_its_names():
    assert ikl.as_graph(pytest.importorskip("pyagrum").fastBN("a->b->c").dag()) == CHAIN


@pytest.mark.parametrize(("rare", "usual"), [("0,1000", "0,9000"), ("1.0E-4", "1,000"), ("0", "1")])
def test_bootstrap_figures_are_numbers_in_any_spelling(rare, usual):
    edges = f"1. a --> b [a --> b]:{rare};\n2. b --> c [b --> c]:{usual};"
    assert ikl.as_graph(f"Graph Nodes:\na;b;c\nGraph Edges:\n{edges}", threshold=0.5).edges == (("b", "c"),)


def test_a_matrix_of_p_values_does_not_keep_its_largest():
    with pytest.raises(ikl.IKLError, match="0 is no edge"):
        ikl.as_graph(np.array([[0, 0.001, 0.9], [0, 0, 0], [0, 0, 0]]), "cause", threshold=0.05, weight="-p")
