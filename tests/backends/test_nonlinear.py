"""The nonlinear estimator against known densities, and on awkward data."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ikl
from ikl.backends.nonlinear import backend as module
from ikl.backends.nonlinear import corrections
from ikl.backends.nonlinear.backend import Nonlinear
from ikl.backends.nonlinear.noise import Noise, blend
from ikl.backends.nonlinear.smoother import LINES, Smoother
from ikl.backends.workers import Workers
from ikl.scoring.linear_term import _Residuals
from tests.benchmarks.nonlinear_worlds import KINDS, world

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
N = 3000


def backend(tables, targets=None, **settings):
    tables = {name: pd.DataFrame(table) for name, table in tables.items()}
    envs = ikl.Environments(tables, {name: [] for name in tables} | (targets or {}), **settings)
    return Nonlinear(envs)


def loss(y, *parents, **settings):
    """The held-out loss of y given the parents, in one environment."""
    made = backend({"obs": {"a": y} | {f"p{i:02}": x for i, x in enumerate(parents)}}, **settings)
    return made.losses([(0, tuple(range(1, len(parents) + 1)))], "pooled")[0]


def test_held_out_predictions_equal_refits():
    rng = np.random.default_rng(0)
    x, weights, bounds = rng.normal(3, 2, (3, 60)), rng.random(60), np.array([0, 25, 25, 40, 60])
    y = x[0] - x[1] + x[2] + rng.normal(size=60)
    smoother = Smoother(weights, bounds, 60)
    smoother.add({LINES: x[1:]})
    smoother.add({("a",): x[:1]})
    fit = smoother.fit(y, smoother.blocks)
    variances = np.cov(x, aweights=weights, ddof=0).diagonal()
    ridge = np.diag([0, *variances * [fit.penalties[name] for name in (("a",), LINES, LINES)]])
    design = np.vstack([np.ones(60), x])
    for start, stop in pairwise(bounds):
        others = weights * ((np.arange(60) < start) | (np.arange(60) >= stop))
        slopes = np.linalg.solve(design * others @ design.T + ridge, design * others @ y)
        np.testing.assert_allclose(fit.held_out[start:stop], (slopes @ design)[start:stop], atol=1e-6)


def test_noise_density_integrates_to_one():
    # The grid is one fold with no weight, so it is scored by the density of the other.
    grid = np.sinh(np.linspace(-14, 14, 200_001))
    sample = np.random.default_rng(0).exponential(size=500)
    weights = np.r_[np.ones(500), np.zeros(len(grid))]
    noise = Noise(np.r_[sample, grid], weights, np.array([0, 250, 500, len(weights)]))
    assert np.trapezoid(np.exp(noise.log_density[500:]), grid) == pytest.approx(1, abs=1e-3)


def test_blend_finds_the_mixture():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000) + 3 * (rng.random(4000) < 0.2)
    parts = [stats.norm.logpdf(x, mean) for mean in (9, 0, 3)]
    exact = np.logaddexp(np.log(0.8) + parts[1], np.log(0.2) + parts[2])
    assert blend(parts, np.ones(4000)).mean() == pytest.approx(exact.mean(), abs=1e-3)


MECHANISMS = {
    "sine": lambda a, b, c: stats.norm(np.sin(3 * a) + b * b, 0.3),
    "product": lambda a, b, c: stats.norm(a * b, 0.5),
    "triple": lambda a, b, c: stats.norm(a * b * c, 0.5),
    "index": lambda a, b, c: stats.norm(3 * np.tanh(a + b - c), 0.5),
    "even index": lambda a, b, c: stats.norm(2 * np.cos(1.5 * a - b + c), 0.5),
    "spread": lambda a, b, c: stats.norm(a, np.exp(b)),
    "lognormal": lambda a, b, c: stats.lognorm(0.7, scale=np.exp(a - b)),
    "uniform": lambda a, b, c: stats.uniform(np.abs(a), 2),
    "cauchy": lambda a, b, c: stats.cauchy(2 * np.tanh(a), 0.5),
    "precise": lambda a, b, c: stats.norm(1e9 + a - b, 1e-3),
    "poisson": lambda a, b, c: stats.poisson(np.exp(1 + np.sin(2 * a) + b / 2)),
    "rare counts": lambda a, b, c: stats.poisson(np.exp(a - 1)),
    "binary": lambda a, b, c: stats.bernoulli(stats.logistic.cdf(3 * a * b)),
}


@pytest.mark.parametrize("name", MECHANISMS)
def test_loss_is_near_the_true_one_and_not_below(name):
    rng = np.random.default_rng(1)
    parents = rng.normal(size=(3, N))
    law = MECHANISMS[name](*parents)
    y = law.rvs(random_state=rng)
    exact = -(law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)).mean()
    assert -0.005 < loss(y, *parents, categorical=name == "binary" and ["a"]) - exact < 0.08


@pytest.mark.parametrize("curve", [np.square, np.tanh, lambda x: np.sin(3 * x)])
def test_a_reversed_edge_costs_nothing_in_one_environment(curve):
    x, noise = np.random.default_rng(2).normal(size=(2, N))
    y = 2 * curve(x) + 0.4 * noise
    assert loss(y) + loss(x, y) == pytest.approx(loss(x) + loss(y, x), abs=0.02)


def test_needless_parents_gain_little():
    # Terms are chosen on all rows, which flatters eight such parents by under two nats in all.
    rng = np.random.default_rng(3)
    gains = [loss(x[0]) - loss(*x) for x in rng.normal(size=(20, 9, 150))]
    assert abs(150 * np.mean(gains)) < 2


@pytest.mark.parametrize(("rows", "slope"), [(150, 0.5), (3000, 0.12)])
def test_a_weak_line_is_kept(rows, slope):
    x, noise = np.random.default_rng(14).normal(size=(2, rows))
    y = slope * x + noise
    saved = -np.log1p(-(np.corrcoef(x, y)[0, 1] ** 2)) / 2
    smoother = Smoother(np.ones(rows), np.array([0, rows // 2, rows]), rows)
    smoother.add({("x",): x[None]})
    assert smoother.fit(y, smoother.blocks).penalties
    assert saved / 2 < loss(y) - loss(y, x) < saved * 1.2  # held out, it pays for its parameter


def test_zero_inflation_has_no_spike():
    rng = np.random.default_rng(4)
    x = rng.normal(size=N)
    chance, law = stats.logistic.cdf(2 * x), stats.lognorm(0.5, scale=np.exp(x / 2))
    on, level = rng.random(N) < chance, law.rvs(random_state=rng)
    exact = -np.where(on, np.log(chance) + law.logpdf(level), np.log1p(-chance)).mean()
    assert loss(on * level, x) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_limit_of_detection_costs_a_parent_none_of_its_worth(sign):
    x, noise = np.random.default_rng(21).normal(size=(2, 2 * N))
    y, limit = x / 2 + noise, -2.0  # 4% of the rows lie below it

    def exact(law):
        return -np.where(y > limit, law.logpdf(y), law.logcdf(limit)).mean()

    seen = sign * np.maximum(y, limit)
    worth = exact(stats.norm(0, 1.25**0.5)) - exact(stats.norm(x / 2))
    assert loss(seen) - loss(seen, x) == pytest.approx(worth, abs=0.01)


def test_rounding_changes_little():
    x, noise = np.random.default_rng(5).normal(size=(2, N))
    assert loss((x * x + noise).round(1), x) == pytest.approx(loss(x * x + noise, x), abs=0.01)


def test_categories_as_parents_and_children():
    rng = np.random.default_rng(6)
    x, state = rng.normal(size=N), rng.integers(3, size=N)
    law = stats.norm(np.array([1, -1, 0])[state] * x + (state == 2), 0.5 + state / 2)
    y, labels = law.rvs(random_state=rng), np.array(["low", "mid", "high"])[state]
    assert loss(y, x, labels) == pytest.approx(-law.logpdf(y).mean(), abs=0.02)
    chances = np.array([np.exp(x), np.exp(-x), np.exp(1 - x * x)])
    chances /= chances.sum(0)
    state = (rng.random(N) > chances.cumsum(0)).sum(0)
    exact = -np.log(chances[state, np.arange(N)]).mean()
    assert loss(np.array(["low", "mid", "high"])[state], x) == pytest.approx(exact, abs=0.02)


def test_covariates_are_parents_of_every_family():
    depth, noise = np.random.default_rng(7).normal(size=(2, N))
    made = backend({"obs": {"a": depth**2 + noise, "depth": depth}}, covariates=["depth"])
    assert made.losses([(0, ())], "pooled")[0] == pytest.approx(-stats.norm.logpdf(noise).mean(), abs=0.02)


def test_groups_stay_within_folds():
    # Each row has four near copies, which would predict it if they were in other folds.
    rng = np.random.default_rng(8)
    table = pd.DataFrame(rng.normal(size=(2, 60)).repeat(5, 1).T + rng.normal(0, 0.01, (300, 2)))
    made = backend(
        {"one": table.assign(cell=np.arange(300) // 5), "two": table.assign(cell=99)}, groups="cell"
    )
    folds = [made._table.fold[places] for places in made._table.places]
    assert not np.ptp(folds[0].reshape(60, 5), axis=1).any() and np.ptp(folds[0]) and np.ptp(folds[1])
    assert made.entropies([(0, (1,))], np.array([[True, False]]))[0, 0] > 1.2


def test_constants():
    rng = np.random.default_rng(9)
    tables = {e: {"a": rng.normal(size=300), "b": rng.normal(size=300)} for e in ("do", "obs", "off")}
    tables["do"]["a"], tables["off"]["b"] = np.full(300, 1.5), np.zeros(300)
    made, families = backend(tables, {"do": ["a"]}), [(0, (1,)), (1, (0,))]
    entropies = made.entropies(families, np.ones((2, 3), bool))
    assert entropies[0, 0] == 0 and entropies[1, 2] == pytest.approx(0, abs=0.01)
    assert made.cross_entropies([(1, ())], "pooled")[0, 2] == pytest.approx(np.log(3), abs=0.1)
    assert (made.changes(families)[[0, 1], [0, 2]] < 1e-6).all()


def test_do_on_the_child_orients_an_edge():
    truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    envs = ikl.Environments.from_model(truth, {"obs": [], "do": [ikl.do("Y", 2.0)]}).sample(2000)
    board = ikl.compare(envs, {"right": [("X", "Y")], "wrong": [("Y", "X")]}, estimator="nonlinear").table
    assert board.index[0] == "right" and board.loc["wrong", "p_value"] < 0.05


@pytest.mark.parametrize("seed", range(24))
def test_awkward_tables_give_finite_answers(seed):
    rng = np.random.default_rng(seed)

    def table(n):
        x = rng.normal(size=n)
        return {
            "plain": x,
            "copy": 2 * x,
            "constant": np.full(n, 0.5),
            "tails": np.exp(8 * rng.normal(size=n)),
            "huge": 1e30 * (x + rng.normal(size=n)),
            "small": 1e-30 * rng.normal(size=n),
            "sparse": (rng.random(n) < 0.03) * rng.random(n),
            "counts": rng.poisson(np.exp(x)) * 0.5,
            "label": rng.choice(list("abcdefghijklmnopqrstuvwxyz"), n),
            "sign": x > 0,
            "outlier": np.r_[1e8, rng.normal(size=n - 1)],
        }

    sizes = rng.choice([2, 3, 7, 15, 60, 400], rng.integers(1, 4))
    targets = {e: [str(rng.choice(list(table(2))))] for e in range(1, len(sizes))}
    made = backend(dict(enumerate(map(table, sizes))), targets)
    nodes = range(len(made.layout.variables))
    families = [(i, tuple(j for j in nodes if j != i and rng.random() < 0.25)) for i in nodes]
    everywhere = np.ones((len(nodes), len(sizes)), bool)
    for values in (
        made.losses(families, "observational"),
        made.entropies(families, everywhere),
        made.approximate_losses(families),
        made.associations(),
        made.min_difference_variances(families, [(i, ()) for i in nodes]),
    ):
        assert np.isfinite(values).all()
    p_values = made.changes(families)
    assert (np.isnan(p_values) | (p_values >= 0) & (p_values <= 1)).all()


def test_log_densities_average_to_the_losses():
    made = Nonlinear(world("products", 0, nodes=3, targets=2).environments(300, 0))
    families, own = [(0, ()), (2, (0, 1)), (2, (0, 1))], np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0]], bool)
    expected = np.where(own, made.entropies(families, own), made.cross_entropies(families, "pooled"))
    for env, chunk in made.log_densities(families, "pooled", own):
        np.testing.assert_allclose(-chunk.mean(1), expected[:, env], atol=1e-6)


def test_order_of_rows_columns_and_environments_is_nothing():
    envs = world("additive", 1, nodes=3, targets=2).environments(300, 0)
    turned = envs.derived({name: envs[name].sort_values("x1").iloc[:, ::-1] for name in envs.names[::-1]})
    first, second = (Nonlinear(e) for e in (envs, turned))
    families = [(0, (1, 2)), (1, (0,))]
    assert (first.losses(families, "pooled") == second.losses(families, "pooled")).all()
    assert (first.approximate_losses(families) == second.approximate_losses(families)).all()


def test_thinning_and_errors_do_not_depend_on_the_order_of_rows(monkeypatch):
    monkeypatch.setattr(module, "ROWS", 900)
    monkeypatch.setattr("ikl.backends.rows.SUBSAMPLE", 300)
    made = world("additive", 1, nodes=3, targets=2)
    envs = made.environments(1000, 0, ikl.Environments)
    turned = envs.derived({name: envs[name].sort_values("x1") for name in envs.names})
    first, second = (ikl.score(e, [("x1", "x0")], estimator="nonlinear") for e in (envs, turned))
    assert (first.value, first.stderr) == pytest.approx((second.value, second.stderr), rel=1e-5)


def test_thinning_keeps_the_share_of_equal_rows(monkeypatch):
    monkeypatch.setattr(module, "ROWS", 1000)
    values = np.random.default_rng(0).choice([0.5, 1.5, 2.5], 20_000, p=[0.6, 0.3, 0.1])
    kept = backend({"obs": {"a": values}}).rows.block(0)[0]
    assert np.unique(kept, return_counts=True)[1] == pytest.approx([600, 300, 100], abs=45)


CHANGES = {
    "level": lambda x: stats.norm(np.sin(2 * x) + 1, 0.5),
    "curve": lambda x: stats.norm(x * x / 2, 0.5),
    "spread": lambda x: stats.norm(np.sin(2 * x), np.exp(x / 2)),
    "shape": lambda x: stats.gumbel_r(np.sin(2 * x), 0.5),
}


def test_quick_own_conditionals_are_near_the_true_ones():
    rng, tables, exact = np.random.default_rng(15), {}, {}
    laws = CHANGES | {f"same {i}": lambda x: stats.norm(np.sin(2 * x), 0.5) for i in range(6)}
    for name, mechanism in laws.items():
        law = mechanism(x := rng.normal(size=rng.integers(600, 2000)))
        tables[name] = {"x": x, "y": (y := law.rvs(random_state=rng))}
        exact[name] = -law.logpdf(y).mean()
    made = backend(tables)
    for fits, most in ((made.quick, 0.05), (made, 0.025)):
        found = fits.entropies([(1, (0,))], np.ones((1, len(laws)), bool))[0]
        excess = found - [exact[name] for name in made.layout.environments]
        assert excess.min() > -0.005 and excess.max() < most


def test_own_conditionals_do_not_beat_the_true_density():
    # By Markov's inequality, an honest density gains five nats on the true one less than once in a hundred times.
    gains = []
    for seed in range(25):
        x, noise = np.random.default_rng(seed).normal(size=(2, 3, 400))
        level = np.array([[0], [0], [1]])
        made = backend({e: {"x": x[e], "y": x[e] + level[e] + noise[e]} for e in range(3)})
        found = made.quick.entropies([(1, (0,))], np.ones((1, 3), bool))[0]
        gains += list(-stats.norm.logpdf(noise).sum(1) - 400 * found)
    assert max(gains) < 5


def test_quick_own_chances_are_near_the_true_ones():
    rng, tables, exact = np.random.default_rng(16), {}, []
    for name, slope, level in [("a", 2, 0), ("b", 2, 0), ("c", 2, 2), ("d", -1, 0)]:
        law = stats.bernoulli(stats.logistic.cdf(level + slope * (x := rng.normal(size=1500))))
        tables[name] = {"x": x, "y": (y := law.rvs(random_state=rng)) > 0}
        exact.append(-law.logpmf(y).mean())
    assert backend(tables).quick.entropies([(1, (0,))], np.ones((1, 4), bool))[0] == pytest.approx(
        exact, abs=0.015
    )


def test_parents_that_nearly_coincide_are_told_apart():
    x, gap, noise = np.random.default_rng(17).normal(size=(3, N))
    assert loss(3 * gap + noise, x, x + 1e-4 * gap) == pytest.approx(
        -stats.norm.logpdf(noise).mean(), abs=0.03
    )


def test_findings_see_a_dependence_too_weak_for_the_rough_fits():
    x, other, noise = np.random.default_rng(18).normal(size=(3, 40_000))
    table = pd.DataFrame({"x": x, "z": other, "y": x * x + 0.045 * other + noise})
    findings = ikl.score(ikl.Environments({"obs": table}, {"obs": []}), [("x", "y")]).findings
    assert ["dependence" in text or "depends" in text for text in findings] == [True]


def test_a_worker_copy_and_a_small_cache_give_the_same_fits(monkeypatch):
    envs = world("relu", 0, nodes=3, targets=2).environments(200, 0)
    families, everywhere = [(0, (1,)), (1, (0, 2)), (2, ())], np.ones((3, 3), bool)
    expected = Nonlinear(envs).entropies(families, everywhere)
    monkeypatch.setattr(
        Workers, "map", lambda self, f, items: (f(pickle.loads(pickle.dumps(self._shared)), i) for i in items)
    )
    made = Nonlinear(envs)
    made._fits._fits.size = made._fits._densities.size = made._fits._own.size = 1
    assert (made.entropies(families, everywhere) == expected).all()


def test_many_rows_are_thinned_with_a_note(monkeypatch):
    monkeypatch.setattr(module, "ROWS", 600)
    made = Nonlinear(world("relu", 0, nodes=3, targets=2).environments(500, 0))
    assert made.rows.sizes.tolist() == [200] * 3 and "600 of the 1,500 rows" in made.notes[0]


def test_changes_are_found_and_shifted_parents_are_none():
    p_values = []
    for seed in range(30):
        rng, tables = np.random.default_rng(seed), {}
        for name, centre, level, spread in [
            ("a", 0, 0, 1),
            ("b", 2, 0, 1),
            ("c", 0, 0.7, 1),
            ("d", 0, 0, 1.8),
        ]:
            x = rng.normal(centre, size=300)
            tables[name] = {"x": x, "y": np.sin(2 * x) + level + spread * rng.normal(size=300)}
        p_values.append(backend(tables, {"b": ["x"], "c": ["y"], "d": ["x"]}).changes([(1, (0,))])[0])
    p_values = np.array(p_values)
    assert np.isnan(p_values[:, 0]).all() and (p_values[:, 2:] < 0.001).all()
    assert (p_values[:, 1] < 0.05).sum() <= 4


@pytest.mark.parametrize("grouped", [False, True])
def test_controls_that_lack_the_rare_rows_show_no_change(grouped):
    p_values = []
    for seed in range(40):
        rng, tables = np.random.default_rng(seed), {}
        for name, size, rate in [("a", 40, 0.08), ("b", 1000, 0.08), ("c", 1000, 0.6)]:
            tables[name] = {"y": (rng.random(size) < rate) * rng.lognormal(size=size), "z": rng.random(size)}
            tables[name] |= {"pair": [f"{name}{row // 2}" for row in range(size)]} if grouped else {}
        made = backend(tables, {"b": ["z"], "c": ["y"]}, groups="pair" if grouped else None)
        p_values.append(made.changes([(0, ())])[0])
    same, raised = np.array(p_values)[:, 1:].T
    assert (same < 0.05).sum() <= 5 and same.min() > 0.001
    assert (raised < 0.001).all()


@pytest.mark.parametrize("kind", KINDS)
def test_default_scores_match_monte_carlo(kind):
    made = world(kind, 1, nodes=4, targets=2)
    envs, edits = made.environments(2000, 0, ikl.Environments), dict(made.neighbours())
    truth = ikl.score(envs, made.graph())
    assert truth.estimator == "nonlinear" and abs(truth.value) < 0.02 and truth.p_value > 0.05
    assert abs(ikl.score(envs, made.graph(edits["zero"])).value) < 0.03
    for edit, share in [("deletion", 0.1), ("reversal", 0.2)]:
        found = ikl.score(envs, made.graph(edits[edit]))
        assert (
            found.value == pytest.approx(made.ikl(edits[edit]), rel=share, abs=0.02) and found.p_value < 0.01
        )


def test_the_observational_fit_is_not_refuted_where_it_has_no_rows():
    made = world("additive", 2, targets=4)
    assert (
        ikl.score(made.environments(1000, 0, ikl.Environments), made.graph(), fit="observational").p_value
        > 0.05
    )


def test_the_observational_fit_matches_the_gaussian_value():
    truth = ikl.GaussianModel({"X": ikl.Linear(), "Y": ikl.Linear({"X": 1.0})})
    envs = ikl.Environments.from_model(
        truth, {"obs": [], "up": [ikl.shift("X", 1.0)], "on": [ikl.shift("Y", 1.0)]}
    )
    exact = ikl.score(envs, [("Y", "X")], fit="observational").value
    found = ikl.score(envs.sample(5000), [("Y", "X")], fit="observational", estimator="nonlinear")
    assert found.value == pytest.approx(exact, rel=0.15)


def test_a_spread_is_not_extrapolated_into_a_change():
    # The noise shrinks with x among the controls, and is back to its usual size far beyond them.
    rng = np.random.default_rng(11)
    near, far = rng.normal(size=1500), rng.normal(8, size=1500)
    tables = {
        "obs": {"x": near, "y": near + np.exp(-near.clip(-1, 3)) * rng.normal(size=1500)},
        "far": {"x": far, "y": far + 1 + rng.normal(size=1500)},
    }
    made, controls = backend(tables, {"far": ["x"]}), np.array([[False, True]])
    term = made.cross_entropies([(1, (0,))], controls) - made.entropies([(1, (0,))], ~controls)
    assert 0.1 < term[0, 0] < 1.3  # least squares gives 0.3


def test_a_change_far_from_the_controls_has_its_size():
    rng, tables = np.random.default_rng(12), {}
    for name, centre, level in [("obs", 0, 0), ("far", 4, 2)]:
        x = rng.normal(centre, size=3000)
        tables[name] = {"x": np.exp(x), "y": np.exp(x + level + rng.normal(size=3000))}
    made, far = backend(tables, {"far": ["x"]}), np.array([[True, False]])
    term = made.cross_entropies([(1, (0,))], "observational") - made.entropies([(1, (0,))], far)
    assert term[0, 0] == pytest.approx(2**2 / 2, rel=0.2)


def test_shuffled_labels_give_terms_of_zero():
    made = world("additive", 5, nodes=10, targets=7)
    envs = made.environments(120, 0)
    rows = pd.concat([envs[name] for name in envs.names]).sample(frac=1, random_state=0)
    shuffled = envs.derived({name: rows.iloc[e :: len(envs)] for e, name in enumerate(envs.names)})
    fits = Nonlinear(shuffled)
    families, alone = fits.layout.families(made.graph()), ~fits.layout.targets
    for fit in ("pooled", "observational"):
        terms = (fits.cross_entropies(families, fit) - fits.entropies(families, alone))[alone]
        assert abs(terms.mean()) <= 2.5 * terms.std() / np.sqrt(len(terms)) < 0.003


def test_graphs_of_equal_ikl_are_tied():
    rivals = {"forth": [("x", "y")], "back": [("y", "x")]}
    for seed in range(5):
        x, noise = np.random.default_rng(seed).normal(size=(2, 2000))
        envs = ikl.Environments({"obs": pd.DataFrame({"x": x, "y": 2 * np.tanh(x) + noise / 2})}, {"obs": []})
        assert ikl.compare(envs, rivals).table["tied"].all()


def test_errors_are_the_rows_spread_and_no_more():
    # Dropping the edge costs each row (e² - z²) / 2 and a constant, which has the variance ρ² = 0.8.
    x, noise = np.random.default_rng(13).normal(size=(2, N))
    envs = ikl.Environments({"obs": pd.DataFrame({"x": x, "y": x + noise / 2})}, {"obs": []})
    board = ikl.compare(envs, {"edge": [("x", "y")], "none": []}, estimator="nonlinear")
    assert board.table.loc["none", "diff_stderr"] == pytest.approx((0.8 / N) ** 0.5, rel=0.1)


@pytest.mark.parametrize("rows", [100, 20_000])
def test_only_few_rows_are_called_too_few(rows):
    x, noise = np.random.default_rng(19).laplace(size=(2, rows))
    envs = ikl.Environments({"obs": pd.DataFrame({"x": x, "y": x + noise})}, {"obs": []})
    notes = ikl.score(envs, [("x", "y")], estimator="nonlinear").notes
    assert any("Too few rows" in note for note in notes) == (rows == 100)


def test_noise_in_many_small_environments_gives_the_reference_no_gain():
    rng = np.random.default_rng(20)
    made = backend({e: rng.normal(size=(20, 6)) for e in range(800)})
    sample = _Residuals(made.rows, rng.normal(size=(6, 16_000)).astype(np.float32))
    gain = sample.own_slopes(sample.shared_slopes())
    assert abs(gain.nats.mean()) < 2.5 * sample.variance(gain.rows, sample.sizes) ** 0.5 < 0.04


def test_projection_points_to_the_gaussian_estimator():
    with pytest.raises(ikl.IKLError, match='estimator="gaussian"'):
        backend({"obs": {"a": [0.1, 0.2]}}).project([(0, ())], np.ones((1, 1)))


def test_sachs_findings_name_untargeted_changes(data):
    folder = data / "sachs"
    envs = ikl.read_environments(folder / "log_levels.csv", env="condition", targets=folder / "targets.csv")
    score = ikl.score(envs, ikl.read_graph(folder / "graphs/bnlearn.csv"))
    assert score.estimator == "nonlinear" and 0 < score.value < score.empty and not score.chance
    assert any("mechanism of Erk changes in u0126" in text for text in score.findings)


def test_names_of_states_are_nothing():
    rng = np.random.default_rng(10)
    state, x = rng.choice(4, 500, p=[0.4, 0.3, 0.2, 0.1]), rng.normal(size=500)
    y = state % 2 * x + rng.normal(size=500)
    one, other = (np.array(list(names))[state] for names in ("abcd", "zmay"))
    assert (loss(y, one, x), loss(one, y, x)) == (loss(y, other, x), loss(other, y, x))


SLIGHT = {
    "mean": lambda x, noise: x + noise + 0.25,
    "slope": lambda x, noise: 1.25 * x + noise,
    "curve": lambda x, noise: x + noise + 0.2 * (x * x - 1),
    "spread": lambda x, noise: x + noise * np.exp(0.2 * x),
    "skew": lambda x, noise: x + (np.exp(0.4 * noise) - 1.083) / 0.451,
    "modes": lambda x, noise: x + 0.95 * np.sign(noise) + 0.3 * np.roll(noise, 1),
}


@pytest.mark.parametrize("kind", SLIGHT)
def test_large_environments_skip_only_corrections_that_gain_nothing(kind, monkeypatch):
    x, noise = np.random.default_rng(0).normal(size=(2, 10, 1500))
    y = np.vstack([x[:9] + noise[:9], SLIGHT[kind](x[9], noise[9])])

    def terms():
        made, family = backend({e: {"x": x[e], "y": y[e]} for e in range(10)}).quick, [(1, (0,))]
        return (made.cross_entropies(family, "pooled") - made.entropies(family, np.ones((1, 10), bool)))[0]

    screened = terms()
    monkeypatch.setattr(corrections, "SCREENED", np.inf)
    assert screened[9] > 0.01
    np.testing.assert_allclose(screened, terms(), atol=0.003)


def test_rough_fits_seldom_favour_a_needless_parent():
    made = backend({"obs": np.random.default_rng(0).normal(size=(20_000, 12))})
    pairs = [(i, j) for i in range(12) for j in range(12) if i != j]
    without = made.approximate_losses([(i, ()) for i, _ in pairs])
    assert np.mean(made.approximate_losses([(i, (j,)) for i, j in pairs]) < without) < 0.05


def test_a_change_is_no_surer_than_its_split_of_the_rows():
    made = backend(
        {"obs": {"x": [0.0, 0.01, -0.01, 0.02]}, "far": {"x": [5.0, 5.01, 4.99, 5.02]}}, {"far": ["x"]}
    )
    assert np.nanmin(made.changes([(0, ())])) >= 1 / 70


def test_tiny_environments_together_find_the_log_scale():
    x, noise = np.random.default_rng(0).normal(size=(2, 300, 3))
    made = backend({e: {"x": np.exp(x[e]), "y": np.exp(2 * x[e] + noise[e] / 2)} for e in range(300)})
    exact = stats.norm(0, 0.5).entropy() + np.mean(2 * x + noise / 2)
    assert made.losses([(1, (0,))], "pooled")[0] == pytest.approx(exact, abs=0.05)
