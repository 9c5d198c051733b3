import random
from itertools import combinations, pairwise

import pytest

from ikl.core.errors import IKLError
from ikl.core.graph import Graph
from ikl.graphs.classes import cpdag
from ikl.graphs.cuts import cutting_sets
from ikl.graphs.design import suggest
from ikl.graphs.verification import verify
from tests.graphs import brute


def check(graph, truths, family, exclude=(), known=()):
    """The plan leaves each truth no more rivals than all allowed experiments do, and no shorter plan does."""
    allowed = [node for node in graph.nodes if node not in exclude]
    rivals = {dag: brute.interventional_class(dag, family, known) for dag in truths}
    splitters = [
        {a for edge in dag - other for a in edge} & set(allowed) for dag in truths for other in rivals[dag]
    ]
    plan = suggest(graph, family, exclude=exclude, known=known)
    assert ([] in plan) == all(family)
    nodes = [node for targets in plan for node in targets]
    assert set(nodes) <= set(allowed) and all(len(targets) <= 1 for targets in plan)
    fewest = next(s for s in brute.subsets(allowed) if all(s & split for split in splitters if split))
    assert len(nodes) == len(fewest)
    stay = set()
    for dag in truths:
        left = brute.interventional_class(dag, [*family, *plan], known)
        assert left == brute.interventional_class(dag, [*family, *([node] for node in allowed)], known)
        stay |= set(map(frozenset, dag - frozenset.intersection(*left)))
    assert set(map(frozenset, plan.open)) == stay


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_small_dags_get_the_fewest_experiments(n):
    for dag, family in brute.small_cases(n):
        check(brute.graph(dag, n), [dag], family)


def test_random_dags_get_the_fewest_experiments():
    rng = random.Random(0)
    for dag, n, family in brute.random_cases(0, 150):
        exclude, known = (
            rng.sample(range(n), rng.randint(1, n)),
            [e for e in sorted(dag) if rng.random() < 0.2],
        )
        for options in [((), ()), (exclude, ()), ((), known), (exclude, known)]:
            check(brute.graph(dag, n), [dag], family, *options)


def test_a_class_gets_the_fewest_that_serve_every_member():
    rng = random.Random(1)
    for dag, n, family in brute.random_cases(1, 80, sizes=[4, 5]):
        exclude, known = (
            rng.sample(range(n), rng.randrange(3)),
            [e for e in sorted(dag) if rng.random() < 0.2],
        )
        check(cpdag(brute.graph(dag, n)), brute.interventional_class(dag, [], known), family, exclude, known)


def test_larger_sets_decide_as_much_with_no_more_experiments():
    rng = random.Random(2)
    for dag, n, family in brute.random_cases(2, 150):
        size, exclude = rng.randint(2, 5), rng.sample(range(n), rng.randrange(3))
        for graph in [brute.graph(dag, n), cpdag(brute.graph(dag, n))]:
            single, plan = suggest(graph, family, exclude=exclude), suggest(graph, family, size, exclude)
            assert len(plan) <= len(single) and plan.open == single.open
            assert all(len(targets) <= size and not set(targets) & set(exclude) for targets in plan)
            assert (verify(graph, family + plan).edges["status"] == "open").sum() == len(plan.open)


def test_larger_sets_reach_known_minima():
    complete = Graph(combinations(range(16), 2))
    assert [len(suggest(complete, [[]], size)) for size in (1, 2, 4, 8)] == [8, 4, 2, 1]
    assert len(suggest(cpdag(complete), [[]], 8)) == 4  # each node needs a binary code of its own


def test_a_cover_is_smallest_where_the_edges_are_not_chordal():
    assert len(cutting_sets(pairwise([*range(7), 0]), 1, set())) == 4


def test_a_suggestion_is_a_list_that_explains_itself():
    plan = suggest(Graph([("a", "b")]), [["a", "b"]], exclude="A")
    assert plan == [[], ["b"]] and plan.to_dict() == {"experiments": [[], ["b"]], "open": []}
    assert "1 edge stays open" in suggest(Graph([("a", "b")]), [[]], exclude=["a", "b"]).summary()
    with pytest.raises(IKLError, match="max_targets"):
        suggest(Graph([("a", "b")]), [[]], max_targets=0)
