"""The estimator for counts, from users' data to scores."""

import json
import os
import pickle
from itertools import pairwise
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import logsumexp
from typer.testing import CliRunner

import ikl
from ikl.backends.choose import choose
from ikl.backends.counts import cells as cells_module
from ikl.backends.counts import imputation, runs
from ikl.backends.counts.cells import Cells
from ikl.backends.counts.depth import depths_of
from ikl.backends.counts.marginal import Marginal
from ikl.backends.counts.sample import Sample
from ikl.cli import app
from tests.count_worlds import log_normalised, screen, tabulated, with_true_depth
from tests.worlds import edited


def read(cells, **options):
    return ikl.Environments.from_frame(cells, "perturbation", **options)


def backend_of(cells, **options):
    return choose(read(cells, **options), "auto", 0)[0]


def terms(backend, families, fit="pooled"):
    """Family by environment, times the environment's rows; NaN at targets."""
    targeted = backend.layout.targeted(families)
    found = backend.cross_entropies(families, fit) - backend.entropies(families, ~targeted)
    return np.where(targeted, np.nan, found * backend.rows.sizes)


def with_needless_parents(genes, count=3):
    return [(i, tuple(sorted((i + 1 + np.arange(count)) % genes))) for i in range(genes)]


@pytest.mark.parametrize(("genes", "bystanders"), [(12, 100), (12, 0), (40, 0)])
def test_depth_is_no_dependence(genes, bystanders):
    cells, graph = screen(5, genes, parents=0, depth=0.5, level=1, bystanders=bystanders)
    given, ignored = (ikl.score(read(cells, columns=graph.nodes, depth=d), graph) for d in (None, False))
    assert given.estimator == "counts" and abs(given.value) < 0.05 and ignored.value > 1
    assert any("Conditioned on sequencing depth" in note for note in given.data_notes)


@pytest.mark.parametrize(
    "world",
    [
        {"seen": 0.7, "depth": 0.5},
        {"genes": 18, "level": 2, "depth": 0.5},
        {"seen": 0.7, "depth": 0.25},
    ],
)
def test_an_imputed_depth_gives_the_scores_of_the_true_one(world):
    """The totals of these genes are no measure of depth, and given them the true graphs score up to 0.4."""
    cells, graph = screen(42, **world)
    graphs = {"true": graph, "some": ikl.Graph(list(graph.edges)[::2], graph.nodes)}
    graphs["reversed"] = ikl.Graph([edge[::-1] for edge in graph.edges], graph.nodes)
    imputed, known = (
        ikl.compare(envs, graphs).table for envs in (read(cells), read(with_true_depth(cells), depth="depth"))
    )
    assert imputed.ikl["true"] < 0.01 and imputed.p_value.drop("true").max() < 0.001
    np.testing.assert_allclose(imputed.ikl, known.ikl[imputed.index], rtol=0.25, atol=0.02)


@pytest.mark.parametrize("seed", [0, 4])
def test_the_depth_takes_up_no_edge_among_ten_deep_genes(seed):
    """EM alone stops short in these worlds, at depths given which the true graph scores 0.06 and 0.2."""
    cells, graph = screen(seed, depth=0.5, level=2, relative=True)
    score = ikl.score(read(cells), graph)
    assert abs(score.value) < 0.005 and score.p_value > 0.05


@pytest.mark.parametrize(("genes", "scored"), [(3, 3), (5, 5), (5, 3)])
def test_a_few_independent_genes_show_their_depth(genes, scored):
    cells, graph = screen(genes, genes, (600,) * 3, parents=0, depth=0.5, level=1)
    score = ikl.score(read(cells, columns=graph.nodes[:scored]), ikl.Graph(nodes=graph.nodes[:scored]))
    assert abs(score.value) < 0.01 and any("passes for depth" in note for note in score.data_notes)


def test_a_factor_that_follows_the_interventions_is_no_depth():
    rng, labels = np.random.default_rng(0), np.repeat(["control", "G0", "G1", "G2"], 1000)
    logs = [0]
    for name in "G0", "G1", "G2":
        logs.append(0.8 * logs[-1] + rng.normal(0, 0.6, len(labels)) - 1.5 * (labels == name))
    table = pd.DataFrame(rng.poisson(10 * np.exp(logs[1:])).T).add_prefix("G").assign(perturbation=labels)
    depths, note = depths_of(Cells(read(table)), None)
    assert depths is None and "depth or a shared response" in note


@pytest.mark.skipif("IKL_TEST_DATA" not in os.environ, reason="needs the public data")
def test_the_response_to_interferon_is_not_taken_for_depth():
    """Knock-outs lower all four genes, and leave the total of the others as it is."""
    cells = anndata.read_h5ad(Path(os.environ["IKL_TEST_DATA"], "single_cell/papalexi_299genes.h5ad"))
    genes = ["IFNGR2", "JAK2", "STAT1", "PSMB9"]
    cells = cells[cells.obs.perturbation.isin(["non-targeting", *genes[:3]])][::2]
    others = np.random.default_rng(1).choice(cells.var_names.drop(genes), 100, replace=False)
    found = Cells(read(cells[:, [*genes, *others]].copy(), columns=genes))
    logs = pd.Series(np.log(depths_of(found, None)[0]))
    assert np.ptp(logs.groupby(found.sample.envs).mean()) < logs.std() / 2


def test_cells_beyond_those_that_the_model_saw_get_true_draws(monkeypatch):
    """A draw and the true depth are alike in their spread and in how they go with each gene."""
    monkeypatch.setattr(imputation, "CELLS", 2000)
    monkeypatch.setattr(imputation, "VALUES", 0)
    cells, _ = screen(1, 18, (8000,), depth=0.5)
    sample = Sample(cells.X.T, np.zeros((0, 8000)), np.array([8000]), np.zeros((18, 1), bool))
    drawn, true = (
        np.corrcoef(np.log(depths), np.log1p(sample.counts))[0, 1:]
        for depths in (imputation.Imputation(sample).depths(), cells.obsm["depth"].ravel())
    )
    np.testing.assert_allclose(drawn, true, atol=0.05)


def test_the_marginal_likelihood_is_the_integral_and_its_score_the_slope():
    cells, _ = screen(0, 4, (150,) * 3, depth=0.5, level=1.5, seen=0.8)
    sample = Cells(read(cells)).sample
    chain = runs.settled(runs.started(sample, np.log1p(sample.counts).sum(0)), rounds=1).chain
    marginal, grid = Marginal(chain), np.linspace(3, 11, 81)
    densities = [chain.posterior(np.full(450, log)).log_density for log in grid]
    integral = logsumexp(densities, 0, 0.1 / np.sqrt(2 * np.pi)).sum()
    at = np.r_[chain.network.parameters, chain.means]
    assert marginal.loss() == pytest.approx(chain.network.penalty - integral, abs=1)
    step = np.random.default_rng(0).normal(0, 0.02, len(at))
    ends = [marginal._at(at + k * step) for k in (1, 2, 3)]
    assert (ends[0].loss - ends[2].loss) / 2 == pytest.approx(ends[1].score @ step, rel=0.05)


def test_a_program_of_the_scored_genes_is_not_taken_for_depth():
    rng, labels = np.random.default_rng(0), np.repeat(["control", "G0"], 1000)
    depth, program = rng.normal(0, [[0.4], [0.9]], (2, len(labels)))
    rates = np.exp(
        np.c_[np.tile(2 + program[:, None], 4), np.full((len(labels), 100), -0.7)] + depth[:, None]
    )
    table = pd.DataFrame(rng.poisson(rates)).add_prefix("G").assign(perturbation=labels)
    cells = Cells(read(table, columns=["G0", "G1", "G2", "G3"]))
    with_depth, with_program = np.corrcoef([np.log(depths_of(cells, True)[0]), depth, program])[0, 1:]
    assert with_depth > 0.8 and abs(with_program) < 0.25


def test_the_order_of_the_cells_decides_no_depth():
    cells, _ = screen(3, 18, (200,) * 3, depth=0.5)
    given, turned = (depths_of(Cells(read(some)), True)[0] for some in (cells, cells[::-1].copy()))
    np.testing.assert_allclose(turned.reshape(3, -1)[:, ::-1].ravel(), given, rtol=1e-4)


def test_a_column_of_size_factors_serves_as_the_depth():
    cells, graph = screen(5, 4, parents=0, depth=0.5, level=1, bystanders=100)
    table = (
        cells.to_df()
        .iloc[:, :4]
        .assign(size=cells.X[:, 4:].sum(1) / 300, perturbation=cells.obs.perturbation)
    )
    assert abs(ikl.score(read(table, depth="size"), graph).value) < 0.02
    with pytest.raises(ikl.IKLError, match="not their logs"):
        ikl.score(read(table.assign(size=np.log(table["size"])), depth="size"), graph)


def test_a_total_of_regulated_genes_is_not_taken_for_depth():
    scores = []
    for seed in range(6):
        cells, graph = screen(seed, 10, seen=0.7, level=1)
        scores.append(ikl.score(read(np.log1p(cells.to_df()).join(cells.obs)), graph))
    assert all(any("Not conditioned" in note for note in score.data_notes) for score in scores)
    assert all(score.estimator == "counts" and score.p_value > 0.01 for score in scores)


@pytest.mark.parametrize("genes", [3, 6])
def test_quick_losses_follow_the_fitted_ones_given_a_depth(genes):
    cells, _ = screen(2, genes, (600,) * 3, parents=1, depth=0.4, level=1.5)
    backend = backend_of(cells, depth=True)
    pairs = [(i, (j,)) for i in range(genes) for j in range(genes) if i != j]
    alone = backend.losses([(i, ()) for i, _ in pairs], "pooled")
    quick, fitted = alone - backend.approximate_losses(pairs), alone - backend.losses(pairs, "pooled")
    assert quick.mean() == pytest.approx(fitted.mean(), rel=0.3)
    assert np.corrcoef(quick, fitted)[0, 1] > 0.9


def test_weak_associations_are_the_correlations_that_fits_imply():
    cells, _ = screen(2, 6, (1500,) * 3, parents=0, depth=0.4, level=1, noise=0)
    backend, pairs = backend_of(cells, depth=True), [(i, (j,)) for i in range(6) for j in {*range(6)} - {i}]
    saved = backend.losses([(i, ()) for i, _ in pairs], "pooled") - backend.losses(pairs, "pooled")
    assert backend.associations().max() == pytest.approx(np.sqrt(2 * saved.max()), rel=0.25)


def test_the_copies_of_a_graph_on_few_genes_score_as_claimed():
    cells, graph = screen(2, 6, (400,) * 4, parents=1, depth=0.3, level=1.5)
    rng, names = np.random.default_rng(0), list(graph.nodes)
    copies = {i: graph.renamed(dict(zip(names, rng.permutation(names).tolist()))) for i in range(30)}
    board = ikl.compare(read(cells, depth=True), copies | {"true": graph})
    assert board["true"].copies == pytest.approx(board.table.ikl.drop("true").mean(), rel=0.25)
    assert not board["true"].chance


@pytest.mark.parametrize("exact", [False, True])
def test_a_leaderboard_can_be_pickled(exact):
    cells, graph = screen(1, 4, (200,) * 3)
    envs, graph = (
        (tabulated()[1], ikl.Graph([("c", "a"), ("a", "d")], "abcd")) if exact else (read(cells), graph)
    )
    board = ikl.compare(envs, {"one": graph, "other": ikl.Graph(list(graph.edges)[:1], graph.nodes)})
    copy = pickle.loads(pickle.dumps(board))
    pd.testing.assert_frame_equal(copy["other"].terms, board["other"].terms)
    assert copy.to_dict() == board.to_dict()


def test_every_form_and_every_reader_gives_one_result(tmp_path):
    cells, graph = screen(2, 6, (300,) * 4, depth=0.4, bystanders=200)
    graphs = {"true": graph} | {f"edited {i}": edited(np.random.default_rng(i), graph, 2) for i in range(3)}
    logs = log_normalised(cells)
    logs.X = sparse.csr_matrix(logs.X)
    logs.write_h5ad(tmp_path / "logs.h5ad")
    logs.to_df().round(5).join(logs.obs).to_csv(tmp_path / "logs.csv")
    expected = ikl.compare(read(cells, columns=graph.nodes), graphs).table
    assert expected.index[0] == "true"
    for data, options in [
        (cells, {"transform": "log1p"}),
        (logs, {}),
        (tmp_path / "logs.h5ad", {"stream": True}),
        (tmp_path / "logs.csv", {"stream": True}),
    ]:
        found = ikl.compare(read(data, columns=graph.nodes, **options), graphs).table
        pd.testing.assert_frame_equal(found[["ikl", "stderr"]], expected[["ikl", "stderr"]], atol=1e-5)


@pytest.mark.parametrize(("level", "seen"), [(-3, 1), (0, 1), (1.5, 0.6)])
def test_few_cells_bias_no_term_and_show_no_change(level, seen):
    """Plain fits would gain about 5 nats in each environment, and 3 for each family's needless parents."""
    backend = backend_of(screen(7, 40, (400, *[25] * 8), 0, 0.5, seen, level)[0])
    families = with_needless_parents(40)
    for fit in "pooled", "observational":
        assert abs(np.nanmean(terms(backend, families, fit))) < 0.8
    saved = backend.losses([(i, ()) for i in range(40)], "pooled") - backend.losses(families, "pooled")
    assert abs(saved.mean()) * 25 * 9 < 0.8
    p = backend.changes(families)[~backend.layout.targets]
    assert np.nanmean(p < 0.05) < 0.06 and np.nanmin(p) > 1e-4


def test_a_large_change_has_its_exact_size():
    rng, labels = np.random.default_rng(0), np.repeat(["ctrl", "drug"], 20_000)
    table = pd.DataFrame({"x": rng.poisson(np.where(labels == "drug", 5, 0.5)), "perturbation": labels})
    backend = choose(read(table, targets={"ctrl": [], "drug": []}), "counts", 0)[0]
    found = terms(backend, [(0, ())], np.array([[True, False]]))[0] / 20_000
    assert found[0] == pytest.approx(0, abs=0.01)
    assert found[1] == pytest.approx(5 * np.log(10) - 4.5, rel=0.15)


def batches(seed, count, crossed):
    """Independent genes, each with a random effect of every batch."""
    rng, env = np.random.default_rng(seed), np.repeat(np.arange(4), 40 * count)
    batch = np.arange(len(env)) // 40 % (count if crossed else len(env))
    counts = rng.poisson(np.exp(0.5 + rng.normal(0, 0.4, (batch.max() + 1, 30))[batch]))
    table = pd.DataFrame(counts).add_prefix("g").assign(batch=[f"b{b}" for b in batch], perturbation=env)
    return table, dict.fromkeys(range(4), ())


def test_a_batch_as_a_covariate_is_no_dependence():
    table, targets = batches(0, 4, crossed=True)
    empty = ikl.Graph(nodes=list(table.columns[:30]))
    assert ikl.score(read(table, targets=targets, covariates=["batch"]), empty).value < 0.05
    assert ikl.score(read(table.drop(columns="batch"), targets=targets), empty).value > 0.5


@pytest.mark.parametrize("crossed", [False, True])
def test_groups_keep_their_effects_out_of_terms_and_tests(crossed):
    table, targets = batches(1, 8, crossed)
    families = [(i, ()) for i in range(30)]
    grouped = backend_of(table, targets=targets, groups="batch")
    assert abs(terms(grouped, families).mean()) < 1 and (grouped.changes(families) < 0.05).mean() < 0.1
    if not crossed:
        plain = backend_of(table.drop(columns="batch"), targets=targets)
        assert terms(plain, families).mean() > 2 and (plain.changes(families) < 0.05).mean() > 0.3


def test_silent_and_silenced_genes_are_scored():
    cells, graph = screen(3, 6, (200,) * 3)
    cells.X[:, 5] = 0
    cells.X[(cells.obs.perturbation == "G0").to_numpy(), 0] = 0
    score = ikl.score(read(cells), graph, fit="observational")
    assert np.isfinite([score.value, score.stderr]).all() and np.abs(score.terms["G5"]).max() < 0.01
    assert "unchanged target" not in set(score.findings.table.kind[score.findings.table.node == "G0"])


@pytest.mark.parametrize(
    "cells_hit", [slice(None), slice(300, 600)], ids=["everywhere", "in one environment"]
)
def test_silent_genes_tell_nothing_of_each_other(cells_hit):
    cells, graph = screen(3, 6, (300,) * 3, parents=0, depth=0.5)
    cells.X[cells_hit, 3:] = 0
    targets = {"control": [], "G0": ["G0", "G3", "G4", "G5"], "G1": ["G1"]}
    assert abs(ikl.score(read(with_true_depth(cells), depth="depth", targets=targets), graph).value) < 0.02


def test_held_out_experiments_and_inferred_targets():
    cells, graph = screen(4, 5, (400,) * 4, depth=0.4, level=1, bystanders=60)
    graphs = {"true": graph, "empty": ikl.Graph(nodes=graph.nodes)}
    train, test = read(log_normalised(cells), columns=graph.nodes).split(hold_out=["G1"])
    board = ikl.compare(test, graphs, train=train)
    assert board.best == "true" and board["true"].value < 3 * board["true"].stderr
    assert board.table.nll["true"] < board.table.nll["empty"]
    cells.X[(cells.obs.perturbation == "G0").to_numpy(), 4] *= 4
    found = ikl.score(read(cells, columns=graph.nodes), graph, off_targets=True).targets
    assert set(found["G0"]) == {"G0", "G4"} and set(found["G1"]) == {"G1"}


def test_many_cells_are_thinned_with_a_note(monkeypatch):
    monkeypatch.setattr(cells_module, "ROWS", 1000)
    cells, graph = screen(0, 5)
    assert (
        "The counts estimator used a random 1,000 of the 2,500 rows."
        in ikl.score(read(cells), graph).data_notes
    )


def test_what_is_no_count_is_refused_by_name():
    cells, graph = screen(0, 4)
    with pytest.raises(ikl.IKLError, match="needs counts"):
        ikl.score(read((cells.to_df() - 0.5).join(cells.obs)), graph, estimator="counts")
    with pytest.raises(ikl.IKLError, match="'G2' holds labels"):
        ikl.score(read(cells.to_df().assign(G2=["a", "b"] * 1250).join(cells.obs)), graph, estimator="counts")
    with pytest.raises(ikl.IKLError, match='estimator="gaussian"'):
        ikl.score(read(cells), ikl.GaussianModel(dict.fromkeys(graph.nodes, ikl.Linear())))


def test_the_command_line_takes_a_depth(tmp_path):
    cells, _ = screen(0, 3, (300,) * 3, parents=0, depth=0.6, level=1, bystanders=50)
    cells.obs["umis"] = cells.X.sum(1)
    cells.write_h5ad(tmp_path / "cells.h5ad")
    (tmp_path / "none.dot").write_text("digraph { G0; G1; G2 }")
    command = [
        "score",
        str(tmp_path / "cells.h5ad"),
        str(tmp_path / "none.dot"),
        "--columns",
        "G0,G1,G2",
        "--json",
    ]
    default, named, none = (
        json.loads(CliRunner().invoke(app, command + more).stdout)["candidates"][0]["ikl"]
        for more in ([], ["--depth", "umis"], ["--depth", "none"])
    )
    assert max(default, named) < 0.03 and none > 0.2


@pytest.mark.skipif("IKL_TEST_DATA" not in os.environ, reason="needs the public data")
def test_shuffled_labels_change_no_mechanism():
    cells = anndata.read_h5ad(Path(os.environ["IKL_TEST_DATA"], "single_cell/papalexi_299genes.h5ad"))
    cells.obs["perturbation"] = np.random.default_rng(11).permutation(cells.obs.perturbation.to_numpy())
    genes = list(
        dict.fromkeys([*cells.var_names[::6], *cells.var_names.intersection(cells.obs.perturbation)])
    )
    backend = backend_of(log_normalised(cells), columns=genes)
    families = with_needless_parents(len(genes), 1)
    sums = np.nansum(terms(backend, families) / backend.rows.sizes, 0)
    assert abs(sums.mean()) < 3 * sums.std() / len(sums) ** 0.5
    p = backend.changes(families)
    assert np.nanmin(p) > 0.05 / p.size


@pytest.mark.parametrize("total", [1e4, 1e6])
def test_a_file_with_two_decimals_gives_the_result_of_the_counts(total, tmp_path):
    cells, graph = screen(11, 6, (300,) * 4, depth=0.4, level=0.5, bystanders=200)
    log_normalised(cells, total).to_df().round(2).join(cells.obs).to_csv(tmp_path / "logs.csv")
    graph = ikl.Graph(list(graph.edges)[:4], graph.nodes)
    raw, saved = (
        ikl.score(read(data, columns=graph.nodes), graph) for data in (cells, tmp_path / "logs.csv")
    )
    assert saved.estimator == "counts" and saved.value == pytest.approx(raw.value, abs=1e-3)


def test_normalised_cells_cut_down_to_a_few_genes_are_refused():
    cells, graph = screen(11, 6, (300,) * 4, depth=0.4, level=0.5, bystanders=60)
    logs = log_normalised(cells)
    with pytest.raises(ikl.IKLError, match="too few genes to have its counts back"):
        ikl.score(read(logs[:, list(graph.nodes)].copy()), graph)
    raw, picked = (ikl.score(read(form, columns=graph.nodes), graph).value for form in (cells, logs))
    assert picked == pytest.approx(raw, abs=1e-6)


@pytest.mark.parametrize(("constant", "controls"), [(False, 8), (True, 1)])
def test_depth_is_found_along_a_strong_chain_and_beside_a_constant(constant, controls):
    rng, genes, tables = np.random.default_rng(1), [f"g{i}" for i in range(6)], {}
    for target in *range(controls), "g0", "g1":
        depth, table, effect = rng.lognormal(0, 0.6, 300), {}, 1
        for gene in genes:
            mean = 30 * depth * effect * (0.3 if gene == target else 1)
            table[gene] = rng.poisson(mean * rng.gamma(10, 0.1, 300))
            effect = ((1 + table[gene]) / 31) ** 0.7
        tables[target] = pd.DataFrame(table | ({"spike": 3} if constant else {}))
    envs = ikl.Environments(tables, {name: [name] if name in genes else [] for name in tables})
    score = ikl.score(envs, list(pairwise(genes)), estimator="counts")
    assert score.value < 0.02 and score.p_value > 0.01
