"""The categorical estimator's backend, against plain counting and closed forms."""

import pickle
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import psi

from ikl.backends.categorical import sampled
from ikl.backends.categorical.counts import Counts
from ikl.backends.categorical.lone_rows import pooled_tail, tail
from ikl.backends.categorical.model import CategoricalModel, Table
from ikl.backends.categorical.sampled import SampledCategorical
from ikl.backends.categorical.tally import TableCounter
from ikl.backends.rows import Rows
from ikl.core.environments import Environments
from ikl.core.errors import IKLError
from tests.oracle import cell_losses

TARGETS = {"e0": [], "e1": ["a"], "e2": ["b"]}
FAMILIES = [(0, ()), (1, (0,)), (2, (1,)), (2, (0, 1)), (0, (1, 2)), (1, (2,))]


def chain(rng, n, target=()):
    """a -> b -> c, each with three states. Every cell is likely."""
    a = rng.choice(3, n, p=[0.6, 0.2, 0.2] if "a" in target else [0.2, 0.3, 0.5])
    b = (a + rng.choice(3, n, p=[0.2, 0.2, 0.6] if "b" in target else [0.5, 0.3, 0.2])) % 3
    return pd.DataFrame({"a": a, "b": b, "c": (b + rng.choice(3, n, p=[0.6, 0.2, 0.2])) % 3})


def chains(seed, sizes=(700, 300, 1500)):
    rng = np.random.default_rng(seed)
    return {name: chain(rng, n, TARGETS[name]) for name, n in zip(TARGETS, sizes)}


def backend(tables, targets=None, kind=Rows, **settings):
    envs = Environments(tables, targets or {name: TARGETS.get(name, []) for name in tables}, **settings)
    columns = envs.variables + envs.covariates
    envs.cached(("rows", frozenset(columns)), lambda: kind(envs, columns))
    return SampledCategorical(envs)


def entropy(*p):
    return stats.entropy(p)


class Streamed(Rows):
    """Rows that arrive in small blocks, through a summary that has been pickled."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.streamed, self.passes = True, 0

    def reduce(self, summarise, merge):
        self.passes += 1
        summarise = pickle.loads(pickle.dumps(summarise))
        return [
            reduce(merge, [summarise(env, self.block(env, slice(at, at + 97))) for at in range(0, n, 97)])
            for env, n in enumerate(self.sizes)
        ]


@given(st.lists(st.sampled_from([1, 2, 3, 7, 40]), min_size=1, max_size=4), st.integers(0, 99))
def test_tables_equal_plain_counting(arities, seed):
    rng = np.random.default_rng(seed)
    tables = {
        f"e{e}": pd.DataFrame(rng.integers(0, arities, (n, len(arities)))) for e, n in enumerate([64, 3, 131])
    }
    rows = backend(tables, {name: [] for name in tables}).rows
    sets = [some for k in range(1, 4) for some in combinations(range(len(arities)), k)]
    wanted = [tuple(rng.permutation(some).tolist()) for some in sets]
    for columns, table in zip(wanted, Counts(rows).tables(wanted), strict=True):
        expected = np.zeros([*(len(rows.states[column]) for column in columns), 3], int)
        for env in range(3):
            np.add.at(expected, (*rows.block(env)[list(columns)], env), 1)
        assert np.array_equal(table, expected)


def test_counts_do_not_overflow():
    rows = backend({"e0": pd.DataFrame({"a": np.arange(140_000) // 139_999, "b": 0})}).rows
    assert next(Counts(rows).tables([(0, 1)])).ravel().tolist() == [139_999, 1]


def test_a_filled_table_scores_digamma_differences():
    table = chains(0)["e0"]
    cell, config = (table.groupby(by)["c"].transform("size") for by in (["b", "c"], ["b"]))
    assert backend({"e0": table}).losses([(2, (1,))], "pooled") == pytest.approx(
        (psi(config) - psi(cell)).mean()
    )


@pytest.mark.parametrize("fit", ["pooled", "observational"])
@pytest.mark.parametrize("sizes", [(700, 300, 1500), (9, 4, 30)])
def test_losses_cells_and_rows_agree(fit, sizes):
    found = backend(chains(1, sizes))
    cells = cell_losses(found, FAMILIES, fit)
    assert found.losses(FAMILIES, fit) == pytest.approx(cells.mean(1), abs=1e-12)
    everywhere = np.ones(cells.shape, bool)
    for env, chunk in found.log_densities(FAMILIES, fit, everywhere):
        assert -chunk.mean(1) == pytest.approx(found.entropies(FAMILIES, everywhere)[:, env])
    if fit == "pooled":
        for env, chunk in found.log_densities(FAMILIES, fit, found.layout.targeted(FAMILIES)):
            assert -chunk.mean(1) == pytest.approx(cells[:, env], abs=0.02)


@pytest.mark.parametrize("fit", ["pooled", "observational"])
def test_a_needless_parent_costs_nothing_on_average(fit):
    # The plug-in's bias here is about -0.02 in the smallest environment.
    found = [
        backend(chains(seed, (400, 150, 900))).cross_entropies(FAMILIES[2:4], fit) for seed in range(150)
    ]
    extra = np.diff(found, axis=1)[:, 0]
    assert (np.abs(extra.mean(0)) < 3.5 * stats.sem(extra)).all()
    assert np.mean(found) == pytest.approx(entropy(0.6, 0.2, 0.2), abs=0.006)


def test_environments_weigh_the_same_whatever_their_size():
    tables = {"e0": pd.DataFrame({"a": [0] * 9000 + [1] * 1000}), "f": pd.DataFrame({"a": [0, 1] * 250})}
    found = backend(tables)
    assert found.losses([(0, ())], "pooled") == pytest.approx(entropy(0.7, 0.3), abs=1e-3)
    model = found.project([(0, ())], found.layout.weights("pooled") > 0)
    assert model.mechanisms["a"].probabilities == pytest.approx([0.7, 0.3])


@pytest.mark.parametrize("rows", [6, 40, 400])
@pytest.mark.parametrize("chance", [0.02, 0.5])
def test_sparse_tables_are_not_optimistic(rows, chance):
    rng, families = np.random.default_rng(0), [(0, tuple(range(1, k))) for k in (1, 3, 5, 9)]
    found = []
    for _ in range(40):
        table = pd.DataFrame(rng.random((rows, 9)) < [chance, *[0.5] * 8])
        found.append(backend({"e0": table}).losses(families, "pooled"))
    extra = np.array(found)[:, 1:] - np.array(found)[:, :1]
    assert (extra.mean(0) > -0.004 - 2 * stats.sem(extra)).all()


@pytest.mark.parametrize("sizes", [(400, 400), (600, 200)])
def test_needless_parents_cost_little_where_cells_hold_a_few_rows(sizes):
    # 320 cells hold about 2.5 rows each. Without the refund to pairs, the loss is 0.06 too high.
    rng, extra = np.random.default_rng(0), []
    for _ in range(60):
        chances = rng.dirichlet(np.full(5, 3.0))
        tables = {
            name: pd.DataFrame(
                {0: rng.choice(5, n, p=chances)} | dict(enumerate(rng.integers(0, 4, (3, n)), 1))
            )
            for name, n in zip("xy", sizes)
        }
        extra.append(np.diff(backend(tables)._all.summaries([(0, ()), (0, (1, 2, 3))])[0]))
    assert -0.01 < np.mean(extra) < 0.035


def test_more_configurations_than_rows_keeps_the_parents_that_matter():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 20, (5000, 15)), columns=list("abcdefghijklmno"))
    table["a"] = (table["d"] + rng.integers(0, 2, 5000)) % 20
    found = backend({"e0": table}).losses(
        [(0, (1, 2, 3, 4, 5)), (0, tuple(range(1, 15))), (0, (1, 2))], "pooled"
    )
    assert found == pytest.approx(np.log([2, 2, 20]), abs=0.02)


def test_an_interaction_that_no_single_parent_shows_is_kept():
    table = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (2000, 9)))
    table[0] = table.iloc[:, 1:].sum(axis=1) % 2
    assert backend({"e0": table}).losses([(0, tuple(range(1, 9)))], "pooled") < 0.01


def test_constant_and_copied_columns():
    tables = {name: table.assign(d=7, e=table["b"]) for name, table in chains(2).items()}
    found = backend(tables).losses([(3, ()), (3, (0,)), (4, (1,)), (2, (1,)), (2, (1, 3, 4))], "pooled")
    assert found[:3] == pytest.approx(0, abs=1e-12)
    assert found[3] == pytest.approx(found[4])


@pytest.mark.parametrize("fit", ["pooled", "observational"])
def test_a_state_in_one_environment_only(fit):
    tables = chains(3)
    tables["e1"]["a"] = 9
    found = backend(tables)
    assert np.isfinite(found.losses(FAMILIES, fit)).all()
    assert found.entropies([(0, (1, 2))], np.ones((1, 3), bool))[0, 1] == pytest.approx(0, abs=1e-12)


def test_order_of_rows_and_states_is_irrelevant():
    tables = chains(4, (60, 25, 90))
    backwards = pd.CategoricalDtype([2, 1, 0])
    other = {name: table.iloc[::-1, ::-1].astype(backwards) for name, table in tables.items()}
    for fit in ("pooled", "observational"):
        assert backend(other).losses(FAMILIES, fit) == pytest.approx(backend(tables).losses(FAMILIES, fit))
    assert backend(other).changes(FAMILIES) == pytest.approx(backend(tables).changes(FAMILIES), nan_ok=True)


def test_streamed_rows_give_the_same_values_in_one_pass(monkeypatch):
    monkeypatch.setattr(sampled, "WHOLE", 256)
    monkeypatch.setattr(sampled, "SKETCH", 256)
    held, streamed = backend(chains(5)), backend(chains(5), kind=Streamed)
    assert np.array_equal(streamed.approximate_losses(FAMILIES), held.approximate_losses(FAMILIES))
    assert streamed.rows.passes == 0
    assert np.array_equal(streamed.losses(FAMILIES, "pooled"), held.losses(FAMILIES, "pooled"))
    assert np.array_equal(streamed.changes(FAMILIES), held.changes(FAMILIES), equal_nan=True)
    assert streamed.rows.passes == 1


def test_covariates_are_further_parents():
    tables = {"e0": chains(6)["e0"]}
    given_a = backend(tables, covariates=["a"]).losses([(1, (0,))], "pooled")
    assert given_a == pytest.approx(backend(tables).losses([(2, (0, 1))], "pooled"))


def test_repeated_rows_in_groups_count_once():
    table = chains(7)["e0"].head(200)
    repeated = pd.concat([table.assign(g=range(200))] * 5)
    expected = backend({"e0": table}).losses(FAMILIES, "pooled")
    assert backend({"e0": repeated}, groups="g").losses(FAMILIES, "pooled") == pytest.approx(
        expected, abs=3e-3
    )


def test_measurements_are_refused():
    envs = Environments({"e0": pd.DataFrame({"a": [0, 1], "b": [0.5, 0.7]})}, {"e0": []}, categorical=["a"])
    with pytest.raises(IKLError, match="'b' has 2 distinct values"):
        SampledCategorical(envs)


def test_changes_match_the_likelihood_ratio_test_on_a_filled_table():
    tables = chains(8, (4000, 3000, 5000))
    counts = [[t["c"][t["b"] == b].value_counts().sort_index() for t in tables.values()] for b in range(3)]
    statistic = sum(stats.chi2_contingency(c[:2], lambda_="log-likelihood").statistic for c in counts)
    found = backend(tables).changes([(2, (1,)), (1, (0,))])
    assert found[0, 1] == pytest.approx(stats.chi2.sf(statistic, 6), rel=0.02)
    assert np.isnan(found[:, 0]).all() and found[1, 2] < 1e-50


def test_changes_are_calibrated_on_sparse_tables():
    rng, found = np.random.default_rng(0), []
    for _ in range(40):
        draws = [rng.choice(3, (n, 40), p=[0.8, 0.17, 0.03]) for n in (300, 40)]
        tables = {"e0": pd.DataFrame(draws[0]), "f": pd.DataFrame(draws[1])}
        found.append(backend(tables).changes([(i, (0, 1)) for i in range(2, 40)])[:, 1])
    assert 0.03 < np.mean(np.array(found) < 0.05) < 0.07
    assert np.mean(np.array(found) < 0.005) < 0.012


def test_associations_are_mutual_information():
    found = backend({"e0": chains(9, (20_000,))["e0"]})
    alone, given_b = found.losses([(2, ()), (2, (1,))], "pooled")
    assert found.associations()[[1, 2], [2, 1]] == pytest.approx(alone - given_b, abs=1e-4)


def test_joint_entropy_only_where_the_table_is_filled():
    exact = entropy(0.2, 0.3, 0.5) * 2 + entropy(0.6, 0.2, 0.2)
    found = backend(chains(10, (20_000,) * 3))
    assert found.joint().entropies[0] == pytest.approx(exact, abs=0.015)
    assert [-row.mean() for row in found.joint().log_densities()] == pytest.approx(
        found.joint().entropies, abs=0.04
    )
    assert backend(chains(10, (20_000, 40, 20_000))).joint() is None


@pytest.mark.parametrize("fit", ["pooled", "observational"])
def test_null_cumulants_give_the_spread_of_the_true_graph(fit):
    values = []
    for seed in range(200):
        found = backend(chains(seed, (3000, 1500, 6000)))
        values.append(found.losses(FAMILIES[:3], fit).sum() - found.joint().entropies.mean())
    constant, parts = found.joint().null_cumulants(FAMILIES[:3], fit)
    assert abs(np.mean(values)) < 3 * stats.sem(values)
    assert np.std(values) == pytest.approx(np.sqrt(constant[1] + parts[:, 1].sum()), rel=0.15)


def test_a_model_is_matched_by_state_names():
    tables = {"e0": pd.DataFrame({"a": list("xxyyy"), "b": list("uvuuv")})}
    b = Table(["v", "w", "u"], [[0.2, 0.1, 0.7], [0.5, 0.4, 0.1]], {"a": ["y", "x"]})
    model = CategoricalModel({"a": Table(["y", "x"], [0.9, 0.1]), "b": b})
    expected = -np.log([[0.1, 0.1, 0.9, 0.9, 0.9], [0.1, 0.5, 0.7, 0.7, 0.2]]).mean(1)
    assert backend(tables).model_cross_entropies(model)[:, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("b", "named"),
    [
        (Table(["u", "v"], [[0.5, 0.5], [1, 0]], {"a": ["x", "y"]}), "b = v given a = y"),
        (Table(["u", "w"], [0.5, 0.5]), "b = v, a state that the model lacks"),
    ],
)
def test_a_state_that_a_model_rules_out_is_named(b, named):
    table = pd.DataFrame({"a": list("xxyyy"), "b": list("uvuuv")})
    found = backend({"e0": table, "f": table[table["b"] == "u"]})
    model = CategoricalModel({"a": Table(["x", "y"], [0.5, 0.5]), "b": b})
    assert np.isinf(found.model_cross_entropies(model)).tolist() == [[False, False], [True, False]]
    assert named in found.impossible(found.layout.families(model.graph)[1], model, 0)


@pytest.mark.parametrize("slip", [0.001, 0.005, 0.02])
def test_rare_exceptions_to_a_rule_do_not_make_more_parents_pay(slip):
    rng, found = np.random.default_rng(0), []
    for _ in range(30):
        table = pd.DataFrame(rng.integers(0, 2, (5000, 9)))
        table[0] = table[1] ^ (rng.random(5000) < slip)
        found.append(backend({"e0": table}).losses([(0, (1,)), (0, tuple(range(1, 9)))], "pooled"))
    assert np.diff(found).mean() > -0.002


@pytest.mark.parametrize("rows", [1, 2, 10, 300])
@pytest.mark.parametrize("chance", [0.002, 0.1, 0.7])
def test_the_charge_for_a_lone_row_is_its_series(rows, chance):
    steps = np.arange(1, 20_000)
    series = ((1 - chance) ** steps / (rows - 1 + steps)).sum()
    assert tail(-np.log([chance]), np.array([rows])) == pytest.approx(series, rel=0.03)


def test_an_edge_between_columns_of_many_states_is_counted_or_refused():
    copied = np.arange(9000) // 3
    found = backend({"e0": pd.DataFrame({"a": copied, "b": copied})}, categorical=True)
    assert found.losses([(1, (0,))], "pooled") == pytest.approx(0, abs=1e-12)
    with pytest.raises(IKLError, match="81,000,000 combinations"):
        backend({"e0": pd.DataFrame({"a": range(9000), "b": range(9000)})}, categorical=True)


@pytest.mark.parametrize("rows", [1, 2, 5, 50, 500])
def test_a_lone_row_pays_what_the_other_environments_rows_would_add(rows):
    for others, alike in [
        (1, 0),
        (2, 1),
        (3, 0),
        (7, 0),
        (10, 3),
        (30, 1),
        (100, 10),
        (1000, 0),
        (1000, 30),
        (10_000, 30),
    ]:
        differ = np.cumprod(1 - alike / (others - np.arange(others - alike)))
        exact = (differ / (rows + np.arange(len(differ)))).sum()
        assert pooled_tail(rows, others, alike) == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("fit", ["pooled", "observational"])
@pytest.mark.parametrize("sizes", [(150, 150), (300, 60, 120, 90)])
def test_terms_of_an_unchanged_sparse_table_are_zero_on_average(fit, sizes):
    rng, terms = np.random.default_rng(0), []
    chances = rng.dirichlet(np.full(8, 0.4), 30).ravel() / 30
    for _ in range(100):
        cells = {f"e{e}": rng.choice(len(chances), n, p=chances) for e, n in enumerate(sizes)}
        tables = {name: pd.DataFrame({"a": cell // 8, "b": cell % 8}) for name, cell in cells.items()}
        found = backend(tables, {name: [] if name == "e0" else ["a"] for name in tables})
        (_, batch), *_ = found._all.batches([(1, (0,))])
        terms.append((batch.cross_entropies(fit) - batch.own[0]).mean())
    assert abs(np.mean(terms)) < 3 * stats.sem(terms)


def test_tables_counted_together_equal_plain_counting():
    rng = np.random.default_rng(0)
    arities = [6, 5, 4, 3, 2, 3, 4, 1]
    blocks = [rng.integers(0, arities, (n, 8)).T.astype(np.uint8) for n in (9000, 70, 20_000)]
    wanted = [(0, 1, 2, extra) for extra in range(3, 8)] + [(0, 1, 2, 3, 4, 5, 6)]
    for columns, table in zip(wanted, TableCounter(blocks, arities)(wanted), strict=True):
        expected = np.zeros([*(arities[column] for column in columns), 3], int)
        for env, block in enumerate(blocks):
            np.add.at(expected, (*block[list(columns)], env), 1)
        assert np.array_equal(table, expected)
