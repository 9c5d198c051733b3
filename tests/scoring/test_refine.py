"""Mending graphs, against the true graph and exact scores."""

import json
from functools import partial
from itertools import pairwise, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ikl
from ikl.cli import main
from ikl.scoring.edge_evidence import EdgeTests, evidence_against, ruled_out
from tests.benchmarks import nonlinear_worlds
from tests.benchmarks.refine import standardised_world
from tests.worlds import categorical_world, edited, gaussian_world

CHAIN = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0}), "Z": ikl.Linear({"Y": 1.0})})
CONTROLS = ikl.Environments.from_model(CHAIN, {"obs": []})
SHIFTED = ikl.Environments.from_model(CHAIN, {"obs": [], "e": [ikl.shift("X", 2.0)]})


def world(seed, nodes=10):
    truth, exact = gaussian_world(rng := np.random.default_rng(seed), nodes, nodes // 2)
    return truth.graph, exact, edited(rng, truth.graph, 5)


def equivalent(first, second, envs):
    return ikl.cpdag(first, envs.targets) == ikl.cpdag(second, envs.targets)


def replayed(found):
    """The start, and the graph after each step."""
    edges = set(found.start.edges)
    yield found.start
    for edit in found.edits.sort_values("step").itertuples():
        edge = edit.cause, edit.effect
        edges ^= {edge, edge[::-1]} if edit.edit == "reverse" else {edge}
        assert (edge in edges) == (edit.edit != "remove")
        yield ikl.Graph(edges, found.graph.nodes, cyclic=False)


@pytest.mark.parametrize("seed", range(3))
def test_edits_restore_the_truth_and_their_savings_match_the_exact_ones(seed):
    truth, exact, broken = world(seed)
    for envs in (exact, exact.sample(2000, seed)):
        found = ikl.refine(envs, broken)
        *_, last = graphs = list(replayed(found))
        assert last == found.graph and equivalent(last, truth, exact)
        right = [a - b for a, b in pairwise(ikl.score(exact, graph).value for graph in graphs)]
        edits = found.edits.sort_values("step")
        assert (np.abs(edits["saving"] - right) <= 4 * edits["stderr"] + 1e-8).all()
        assert found.edits["saving"].is_monotonic_decreasing
        assert found.saving == pytest.approx(edits["saving"].sum())


def test_savings_come_from_rows_that_the_search_did_not_see():
    _, exact, broken = world(0)
    envs = exact.sample(400)
    found, unseen = ikl.refine(envs, broken, "gaussian"), envs.split(0.75)[1]
    board = ikl.compare(unseen, {"old": broken, "new": found.graph}, estimator="gaussian")
    assert found.saving == pytest.approx(board["old"].value - board["new"].value)
    assert "optimistic" in ikl.refine(envs, broken, held_out=0).notes[0]


def test_a_true_graph_is_left_alone_and_found_from_nothing():
    for seed in range(4):
        truth, exact, _ = world(seed)
        envs = exact.sample(1000, seed)
        alone = ikl.refine(envs, truth)
        assert alone.graph == truth and alone.edits.empty and "no edit" in alone.summary()
        assert equivalent(ikl.refine(envs).graph, truth, envs)


@pytest.mark.parametrize("estimator", ["categorical", "nonlinear"])
def test_other_estimators_restore_a_graph(estimator):
    rng = np.random.default_rng(0)
    if estimator == "categorical":
        model, exact = categorical_world(rng, 8, 4)
        truth, envs = model.graph, exact.sample(4000)
    else:
        curved = nonlinear_worlds.world("additive", 0, 6)
        truth, envs = curved.graph(), curved.environments(800, 0)
    found = ikl.refine(envs, edited(rng, truth, 3))
    assert estimator in found.method and equivalent(found.graph, truth, envs)


def test_counts_are_refined_as_counts():
    rng, hit = np.random.default_rng(0), np.arange(3000) >= 1500
    a = rng.poisson(np.where(hit, 1.0, 6.0))
    frame = pd.DataFrame({"a": a, "b": rng.poisson(1 + 2.0 * a), "c": rng.poisson(5.0, 3000)})
    envs = ikl.Environments.from_frame(frame.assign(env=hit), "env", {False: [], True: ["a"]}, depth=False)
    assert ikl.refine(envs, estimator="counts").graph.edges == (("a", "b"),)


def test_open_directions_are_marked_and_are_no_edits():
    backwards = [("Z", "Y"), ("Y", "X")]
    found = ikl.refine(CONTROLS.sample(1000), backwards)
    assert found.edits.empty and set(found.open) == set(backwards) and len(found.essential.undirected) == 2
    assert ikl.refine(SHIFTED.sample(1000), backwards).essential == CHAIN.graph
    for known in ({"required": [("X", "Y")]}, {"forbidden": [("Y", "X")]}):
        assert ikl.refine(CONTROLS.sample(1000), backwards, **known).essential == CHAIN.graph


@pytest.mark.parametrize("seed", range(6))
def test_required_and_forbidden_edges_and_the_limit_hold(seed):
    truth, exact, broken = world(seed, 8)
    envs, required, forbidden = exact.sample(300, seed), [truth.edges[0][::-1]], list(truth.edges[1:3])
    for limit in (None, 8):
        found = ikl.refine(envs, broken, "gaussian", required=required, forbidden=forbidden, max_edits=limit)
        assert list(replayed(found))[-1] == found.graph and len(found.edits) <= (limit or 99)
        assert set(required) <= set(found.graph.edges) and set(forbidden).isdisjoint(found.graph.edges)


def test_a_limit_of_one_makes_the_best_edit():
    truth, exact, _ = world(1)
    less = ikl.Graph(truth.edges[3:], truth.nodes)
    best = min(
        truth.edges[:3], key=lambda edge: ikl.score(exact, ikl.Graph([*less.edges, edge], truth.nodes)).value
    )
    assert set(ikl.refine(exact, less, max_edits=1).graph.edges) == {*less.edges, best}
    assert ikl.refine(exact, less, max_edits=0).graph == less


@pytest.mark.parametrize("off_targets", [False, True])
def test_unknown_targets_are_found_with_the_graph(off_targets):
    truth, exact = gaussian_world(np.random.default_rng(2), 8, 4, kinds=("shift",))
    rows = exact.sample(5000)
    targets = {name: [ikl.unknown()] * len(hit) for name, hit in rows.targets.items()}
    if off_targets:  # the last experiment's target is given wrongly
        targets = {**rows.targets, "e3": rows.targets["e0"]}
    found = ikl.refine(ikl.Environments(rows.sources, targets), off_targets=off_targets)
    assert equivalent(found.graph, truth.graph, exact)
    assert all(set(hit) <= set(found.targets[name]) for name, hit in rows.targets.items())
    assert sum(map(len, found.targets.values())) == 4 + off_targets


@pytest.mark.parametrize("start", ["dag { X -> Y -> Z -> X }", "dag { X -- Y -- Z }", "dag { X <-> Y -> Z }"])
def test_any_kind_of_graph_is_a_start(start):
    found = ikl.refine(SHIFTED.sample(1000), start)
    assert found.graph == CHAIN.graph and found.start.is_dag and any("no DAG" in n for n in found.notes)


def test_a_small_environment_is_only_searched_on():
    found = ikl.refine(SHIFTED.sample({"obs": 500, "e": 10}))
    assert len(found.graph.edges) == 2 and any("Too small to split" in note for note in found.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("X", "Y"), ("Y", "X")]}, "required edges.*cycle"),
        ({"required": [("X", "Y")], "forbidden": [("X", "Y")]}, "both required and forbidden"),
        ({"forbidden": [("X", "W")]}, "forbidden edges.*W"),
        ({"required": [("X", "Y"), ("X", "Z")], "max_edits": 1}, "take 2 edits or more"),
        ({"max_edits": -1}, "max_edits"),
        ({"held_out": 1}, "held_out"),
        ({"held_out": 0.001}, "held_out=0"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ikl.IKLError, match=message):
        ikl.refine(SHIFTED.sample(100), **options)


def test_the_plot_shows_each_kind_of_edit():
    ax = ikl.refine(SHIFTED, [("Y", "X"), ("X", "Z")]).plot()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["added", "reversed", "removed"]


def test_the_command_gives_the_graph_its_edits_and_a_plot(tmp_path, capsys):
    SHIFTED.sample(500).to_frame("env").to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "targets.csv").write_text("environment,target\nobs,\ne,X\n")
    (tmp_path / "start.csv").write_text("cause,effect\nY,X\n")
    files = {"--targets": "targets.csv", "--save-graph": "graph.csv", "--plot": "plot.png"}
    options = [part for flag, name in files.items() for part in (flag, str(tmp_path / name))]
    with pytest.raises(SystemExit, match="0"):
        main(
            [
                "refine",
                str(tmp_path / "rows.csv"),
                str(tmp_path / "start.csv"),
                "--env",
                "env",
                "--json",
                *options,
            ]
        )
    assert [edit["edit"] for edit in json.loads(capsys.readouterr().out)["edits"]] == ["add", "reverse"]
    assert ikl.read_graph(tmp_path / "graph.csv") == CHAIN.graph and (tmp_path / "plot.png").stat().st_size


def test_on_sachs_a_graph_as_sparse_as_the_published_ones_beats_them_on_other_rows(data):
    folder = data / "sachs"
    envs = ikl.read_environments(folder / "log_levels.csv", "condition", folder / "targets.csv")
    train, test = envs.split(seed=3)
    graphs = {path.stem: path for path in (folder / "graphs").glob("*.csv")}
    table = ikl.compare(test, graphs | {"refined": ikl.refine(train).graph}).table
    assert (
        table["ikl"].idxmin() == "refined"
        and table.at["refined", "edges"] <= table["edges"].drop("refined").max()
    )


@pytest.mark.parametrize(("z", "kept"), [(3.0, True), (2.0, False)])
def test_a_given_edge_stays_if_its_own_test_shows_it(z, kept):
    """The correlation is set exactly, so that its z is known. 1% is at 2.58."""
    rows, rng = 10_000, np.random.default_rng(0)
    noise = rng.normal(size=(rows, 8))
    columns = np.linalg.qr(noise - noise.mean(0))[0] * rows**0.5
    columns[:, 1] += z / rows**0.5 * columns[:, 0]
    envs = ikl.Environments({"obs": pd.DataFrame(columns, columns=list("ABCDEFGH"))}, {"obs": []})
    options = {"estimator": "gaussian", "held_out": 0}
    assert ikl.refine(envs, [("A", "B")], **options).edits.empty == kept
    assert not ikl.refine(envs, **options).graph.edges
    assert not ikl.refine(envs, [("A", "B")], forbidden=[("A", "B")], **options).graph.edges


def test_a_limit_is_not_reported_as_a_graph_that_needs_no_edit():
    envs, backwards = SHIFTED.sample(1000), [("Z", "Y"), ("Y", "X")]
    found = ikl.refine(envs, backwards, max_edits=0)
    assert found.withheld == 2 and "2 edits beyond max_edits" in found.summary()
    assert not found.open and any("other way" in note and "Y -> X" in note for note in found.notes)
    assert ikl.refine(envs, backwards, max_edits=2).withheld == 0


def test_forced_edits_and_inferred_targets_are_shown():
    envs = SHIFTED.sample(1000)
    found = ikl.refine(envs, CHAIN.graph, forbidden=[("X", "Y"), ("Y", "X")])
    assert found.saving < 0 and "cost" in found.summary() and any("force 1 edit" in n for n in found.notes)
    assert not any("Inferred" in note for note in found.notes)
    found = ikl.refine(ikl.Environments(envs.sources, {"obs": [], "e": [ikl.unknown()]}))
    assert "Inferred targets: 'X in e'." in found.notes


@pytest.mark.parametrize("seed", [2009, 2032, 2057])
def test_a_new_parent_gets_no_discount_from_the_given_ones(seed):
    """In each world, a false parent saves more than half its table's penalty by chance, and less than all."""
    truth, exact = categorical_world(np.random.default_rng(seed), 20, 10)
    assert ikl.refine(exact.sample(2000, seed), truth.graph).edits.empty


def test_a_given_edge_too_weak_to_show_stays_with_a_note():
    truth, exact = categorical_world(np.random.default_rng(3035), 20, 10)
    found = ikl.refine(exact.sample(2000, 3035), truth.graph)
    assert found.edits.empty and any("neither show nor rule out" in note for note in found.notes)


def test_the_bayes_factor_is_the_ratio_of_the_statistics_densities():
    doubtful = EdgeTests(np.array([0.5, 3.0, 9.0]), np.array([1, 2, 6]))
    for order, strengths in enumerate([[2.0, 30, 400, 1568], [400.0, 450, 550, 600]]):
        others = EdgeTests(np.array(strengths) + 1, np.ones(4))
        for statistic, dof, found in zip(*doubtful, evidence_against(doubtful, others)):
            prior = stats.gamma(shape := dof / 2 + order, scale=500 / shape)
            under_edge = prior.expect(partial(stats.ncx2.pdf, statistic, dof), ub=300)
            assert found == pytest.approx(np.log(stats.chi2.pdf(statistic, dof) / under_edge), abs=1e-3)


def test_each_wrong_edge_lowers_the_evidence_that_the_next_one_needs():
    evidence = np.log([20.0, 2.0])
    assert ruled_out(evidence, 30, 0).tolist() == [False, False]
    assert ruled_out(evidence, 30, 1).tolist() == [True, False]
    assert ruled_out(np.log([20.0, 40.0]), 30, 0).all()


@pytest.mark.parametrize("seed", [3046, 3065, 3079, 5029])
def test_a_reversal_into_a_target_is_undone_and_an_overfilled_table_buys_no_parent(seed):
    truth, exact = categorical_world(rng := np.random.default_rng(seed), 20, 10)
    found = ikl.refine(exact.sample(2000, seed), edited(rng, truth.graph, 5))
    assert set(found.graph.edges) <= set(truth.graph.edges)


def test_a_gaussian_world_of_fifty_variables_is_found_from_nothing():
    truth, envs = standardised_world(50, 100)
    assert equivalent(ikl.refine(envs, estimator="gaussian").graph, truth, envs)


def test_an_edge_between_two_targets_of_one_experiment_keeps_its_direction():
    changes = [ikl.shift("X", 1.0), ikl.replace("Y", ikl.Linear({"X": -1.0}))]
    envs = ikl.Environments.from_model(CHAIN, {"obs": [], "both": changes}).sample(1000)
    for graph in (CHAIN.graph, [("Y", "X"), ("Y", "Z")]):
        assert ikl.refine(envs, graph).edits.empty


def chain(nodes):
    names = "ABCDEFGHIJKL"[:nodes]
    return ikl.GaussianModel({"A": ikl.Linear(), **{b: ikl.Linear({a: 1.0}) for a, b in pairwise(names)}})


@pytest.mark.parametrize("nodes", [4, 12])
@pytest.mark.parametrize("rows", [None, 1000])
def test_a_constraint_turns_a_chain_and_invents_no_edge(nodes, rows):
    truth = chain(nodes)
    envs, backwards = ikl.Environments.from_model(truth, {"obs": []}), {e[::-1] for e in truth.graph.edges}
    envs, last = envs.sample(rows) if rows else envs, max(truth.graph.edges)
    for known in ({"required": [last[::-1]]}, {"forbidden": [last]}):
        assert set(ikl.refine(envs, truth.graph, **known).graph.edges) == backwards
        assert set(ikl.refine(envs, ikl.cpdag(truth.graph), max_edits=0, **known).graph.edges) == backwards


def test_a_new_collider_turns_a_chain_and_invents_no_edge():
    below = {a: ikl.Linear({b: 1.0}) for a, b in pairwise("CDEF")}
    truth = ikl.GaussianModel(
        {**below, "F": ikl.Linear({"X": 1.0, "Y": 1.0}), "X": ikl.Linear(), "Y": ikl.Linear()}
    )
    envs = ikl.Environments.from_model(truth, {"obs": []}).sample(2000)
    assert ikl.refine(envs, list(pairwise("CDEF"))).graph == truth.graph


def test_constraints_choose_where_a_loop_is_cut():
    loop = [("X", "Y"), ("Y", "Z"), ("Z", "X")]
    for edge in loop:
        assert edge in ikl.refine(SHIFTED, loop, required=[edge], max_edits=0).graph.edges
        assert edge not in ikl.refine(SHIFTED, loop, forbidden=[edge], max_edits=0).graph.edges


@pytest.mark.parametrize("seed", range(12))
def test_a_limit_is_refused_only_if_no_dag_within_it_meets_the_constraints(seed):
    rng = np.random.default_rng(seed)
    truth, exact = gaussian_world(rng, 5, 3)
    start = edited(rng, truth.graph, 4)
    pairs = [(a, b) for a, b in permutations(start.nodes, 2) if start.order.index(a) > start.order.index(b)]
    required, forbidden = {pairs[at] for at in rng.choice(len(pairs), 2)}, {start.edges[0]}

    def edits_for(order):
        ahead = {(a, b) for at, a in enumerate(order) for b in order[at + 1 :]}
        edges = {*start.edges} & ahead - forbidden | required
        return len(set(map(frozenset, edges ^ {*start.edges}))) if required <= ahead else np.inf

    least, known = (
        min(map(edits_for, permutations(start.nodes))),
        {"required": required, "forbidden": forbidden},
    )
    found = ikl.refine(exact, start, max_edits=least, **known)
    assert len(found.edits) == least and list(replayed(found))[-1] == found.graph
    assert required <= set(found.graph.edges) and forbidden.isdisjoint(found.graph.edges)
    with pytest.raises(ikl.IKLError, match=f"take {least} edit"):
        ikl.refine(exact, start, max_edits=least - 1, **known)


@pytest.mark.parametrize("seed", range(3))
def test_tiny_experiments_hide_no_edge_that_the_controls_prove(seed):
    def skeleton(graph):
        return set(map(frozenset, graph.edges))

    truth, exact = gaussian_world(np.random.default_rng(seed), 10, 4, kinds=("shift",))
    envs = exact.sample({name: 5000 if name == "obs" else 8 for name in exact.names}, seed)
    for start in (None, truth.graph):
        missed = skeleton(truth.graph) - skeleton(ikl.refine(envs, start).graph)
        assert len(missed) <= 1  # where two paths nearly cancel, a sparser graph fits as well


def test_small_experiments_still_direct_edges_and_show_their_own():
    changes = [ikl.shift("X", 3.0), ikl.replace("Z", ikl.Linear({"X": 2.0, "Y": 1.0}))]
    envs = ikl.Environments.from_model(CHAIN, {"obs": [], "x": changes[:1], "z": changes[1:]})
    found = ikl.refine(envs.sample({"obs": 5000, "x": 60, "z": 60}), [("Z", "Y"), ("Y", "X")])
    assert set(found.graph.edges) == {("X", "Y"), ("Y", "Z"), ("X", "Z")}


def test_a_wrong_constraint_is_not_blamed_on_the_data():
    truth = chain(4)
    envs = ikl.Environments.from_model(truth, {"obs": [], **{v: [ikl.shift(v, 2.0)] for v in "ABCD"}})
    found = ikl.refine(envs.sample(1000), truth.graph, required=[("D", "C"), ("C", "B"), ("B", "A")])
    assert not any("nothing was targeted" in note for note in found.notes)


@pytest.mark.parametrize("seed", range(8))
def test_a_required_reversal_in_a_tree_keeps_its_class(seed):
    rng = np.random.default_rng(seed)
    below = {
        i: ikl.Linear({f"v{rng.integers(max(i - 3, 0), i)}": rng.uniform(0.5, 1.2)}) for i in range(1, 15)
    }
    truth = ikl.GaussianModel({"v0": ikl.Linear(), **{f"v{i}": line for i, line in below.items()}})
    envs, edge = ikl.Environments.from_model(truth, {"obs": []}), truth.graph.edges[rng.integers(14)]
    assert equivalent(ikl.refine(envs, truth.graph, required=[edge[::-1]]).graph, truth.graph, envs)
