"""What users pass to the design functions, and what they do with the results."""

import pickle

import networkx as nx
import pytest

import ikl

CHAIN = ikl.Graph(["AB", "BC"])


def test_interventions_stand_for_their_targets():
    changes = {"ctrl": [], "c": [ikl.replace("C", ikl.Linear({"B": 2.0}))], "a": ikl.do("A", 1.0)}
    assert ikl.verify(CHAIN, changes).targets == {"ctrl": (), "c": ("C",), "a": ("A",)}


def test_known_edges_as_a_networkx_graph():
    assert ikl.verify(CHAIN, [[]], known=nx.DiGraph([("A", "B")])).identifiable
    for undirected in (nx.Graph([("A", "B")]), [{"A", "B"}]):
        with pytest.raises(ikl.IKLError, match="cause, effect"):
            ikl.verify(CHAIN, [[]], known=undirected)


def test_results_can_be_pickled():
    found, plan = ikl.verify(CHAIN, [[], ["C"]]), ikl.suggest(CHAIN, exclude=["A", "B"])
    for result in (found, plan):
        assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()


def test_a_printed_plan_shows_its_open_edges():
    assert repr(ikl.suggest(CHAIN)) == "[['A']]"
    assert repr(ikl.suggest(CHAIN, exclude=CHAIN.nodes)) == "[]  # leaves open: 'A -- B', 'B -- C'"


def test_a_path_along_an_undirected_edge_is_not_denied():
    graph = ikl.Graph(["BC"], ["D"], undirected=["AB"])
    assert ikl.unblocked_path(graph, ["B"], "C") == ["B", "C"]
    assert ikl.unblocked_path(graph, ["A"], "C", given=["B"]) is ikl.unblocked_path(graph, ["A"], "D") is None
    with pytest.raises(ikl.IKLError, match="undirected edge"):
        ikl.unblocked_path(graph, ["A"], "C")
    with pytest.raises(ikl.IKLError, match="one node"):
        ikl.unblocked_path(CHAIN, ["A"], ["C"])


@pytest.mark.parametrize("function", [ikl.count_members, ikl.members, ikl.cpdag])
def test_targets_that_cut_an_undirected_edge_are_not_ignored(function):
    with pytest.raises(ikl.IKLError, match="decide A -- B"):
        function(ikl.cpdag(CHAIN), [[], ["A"]])
    assert ikl.count_members(ikl.cpdag(CHAIN, [["C"]]), [["C"]]) == 2
