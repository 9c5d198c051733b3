"""Which tables hold counts, and how each cell's total reaches the environments."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ikl
from ikl.backends.counts.cells import Cells
from ikl.core import counts, streams
from ikl.core.count_shape import shaped_like_counts
from tests.count_worlds import screen

LABELS = np.tile(["ctrl", "G0", "G1"], 200)
UNTARGETED = {label: [] for label in ("ctrl", "G0", "G1")}
GENES = [f"G{j}" for j in range(80)]
RNG = np.random.default_rng(0)
RAW = RNG.poisson(np.exp(RNG.normal(0, 1.3, 80) + RNG.normal(0, 0.5, (600, 1)))).astype(float)
SHARES = RAW / RAW.sum(1, keepdims=True)
STORED = {
    "raw": RAW,
    "log1p": np.log1p(RAW),
    "log-normalised": np.log1p(1e4 * SHARES).astype(np.float32),
    "to four decimals": np.log1p(100 * SHARES).round(4),
    "to two decimals": np.log1p(1e4 * SHARES).round(2),
    "log1p to two decimals": np.log1p(RAW).round(2),
    "log2": np.log2(1 + 1e6 * SHARES),
    "per million": 1e6 * SHARES,
}


def frame(values):
    return pd.DataFrame(values, columns=GENES[: values.shape[1]]).assign(env=LABELS)


def cells(values):
    obs = pd.DataFrame({"env": LABELS, "umis": RAW.sum(1)}, index=map(str, range(600)))
    return anndata.AnnData(values, obs, pd.DataFrame(index=GENES))


def carried(envs):
    return streams.loaded(envs.sources, "")["G1"][counts.TOTAL].to_numpy()


@pytest.mark.parametrize("name", STORED)
def test_counts_are_had_back(name):
    values = STORED[name].astype(float)
    found, exact = counts.form_of(values).counts(values), np.less(RAW, 50 if "two" in name else np.inf)
    np.testing.assert_array_equal(found[exact], RAW[exact])
    np.testing.assert_allclose(found, RAW, rtol=0.02)
    envs = ikl.Environments.from_frame(frame(values), "env")
    assert envs.counts and not envs.categorical


@pytest.mark.parametrize("columns", [None, GENES[:3]])
@pytest.mark.parametrize("values", [np.log1p(RAW), np.log1p(1e4 * SHARES)], ids=["log1p", "log-normalised"])
def test_logs_with_one_decimal_are_refused_for_that(values, columns):
    envs = ikl.Environments.from_frame(frame(values.round(1)), "env", columns=columns)
    with pytest.raises(ikl.IKLError, match="rounded so far"):
        ikl.score(envs, [("G0", "G1")])


def test_a_normalised_cell_needs_no_count_of_one():
    raw = np.random.default_rng(1).poisson(9, (300, 30)) * (np.arange(30) > 0)
    values = np.log1p(1e4 * raw / raw.sum(1, keepdims=True))
    np.testing.assert_array_equal(counts.form_of(values).counts(values), raw)


def deep(level, genes=60):
    """Counts with next to no zeros, and the logs of their shares."""
    rng = np.random.default_rng(level)
    raw = rng.poisson(np.exp(rng.normal(level, 0.7, genes) + rng.normal(0, 0.5, (600, 1))))
    return raw, np.log1p(1e4 * raw / raw.sum(1, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize("columns", [None, GENES[:3]])
@pytest.mark.parametrize("level", [4, 5])
def test_deep_counts_are_had_back(level, columns):
    raw, values = deep(level)
    found = Cells(ikl.Environments.from_frame(frame(values), "env", columns=columns))
    assert sorted(found.counts[0]) == sorted(raw[:, 0])


@pytest.mark.parametrize("columns", [None, GENES[:3]])
@pytest.mark.parametrize(("level", "decimals"), [(3, 1), (4, 2), (5, 2)])
def test_deep_counts_that_rounding_has_lost_are_refused_for_that(level, decimals, columns):
    envs = ikl.Environments.from_frame(frame(deep(level)[1].round(decimals)), "env", columns=columns)
    with pytest.raises(ikl.IKLError, match="rounded so far"):
        ikl.score(envs, [("G0", "G1")])


def test_steady_measurements_and_shares_are_not_taken_for_rounded_logs():
    rng = np.random.default_rng(0)
    assert counts.form_of(rng.normal(5, 0.2, (300, 1000)).round(1)) is None
    shares = rng.dirichlet(np.full(40, 3), 300)
    assert counts.form_of(shares.round(3)) is counts.form_of((100 * shares).round(1)) is None


NOT_COUNTS = {
    "codes": lambda rng, shape: rng.integers(0, 8, shape),
    "codes by frequency": lambda rng, shape: rng.choice(6, shape, p=[0.5, 0.2, 0.1, 0.08, 0.07, 0.05]),
    "rare flags": lambda rng, shape: 1 * (rng.random(shape) < 0.02),
    "ratings": lambda rng, shape: rng.normal(3, 2, shape).round().clip(0, 6),
    "marks out of 20": lambda rng, shape: rng.binomial(20, 0.3, shape),
    "blood pressures": lambda rng, shape: rng.normal(120, 15, shape).round(),
    "fluorescence": lambda rng, shape: rng.lognormal(4, 1, shape).round(),
    "minutes, to the nearest five": lambda rng, shape: 5 * rng.lognormal(0.5, 1, shape).round(),
    "censored": lambda rng, shape: rng.normal(0, 1, shape).clip(0),
    "censored, to one decimal": lambda rng, shape: rng.normal(0, 1, shape).clip(0).round(1),
    "whole, cut off at 0": lambda rng, shape: rng.normal(8, 9, shape).round().clip(0),
    "sums of a questionnaire": lambda rng, shape: rng.normal(3, 4.5, shape).round().clip(0, 27),
    "censored, to two decimals": lambda rng, shape: rng.normal(1, 1, shape).clip(0).round(2),
    "small, to one decimal": lambda rng, shape: rng.exponential(0.4, shape).round(1),
    "logs of shares, to two decimals": lambda rng, shape: np.log1p(
        1e4 * rng.dirichlet(np.ones(shape[1] + 5) / 4, shape[0])
    ).round(2),
    "counts and a flag": lambda rng, shape: np.c_[rng.poisson(2, shape), rng.integers(0, 2, shape[0])],
}


@pytest.mark.parametrize("name", NOT_COUNTS)
def test_other_numbers_are_no_counts(name):
    for seed in range(5):
        values = NOT_COUNTS[name](np.random.default_rng(seed), (600, 3 + 4 * seed))
        assert not ikl.Environments.from_frame(frame(values), "env").counts


@pytest.mark.parametrize(("level", "seen"), [(-1.5, 1), (0, 0.7), (2, 0.7), (1, 1)])
def test_counts_in_a_plain_table_are_counts(level, seen):
    for seed in range(4):
        assert shaped_like_counts(screen(seed, 4 + 3 * seed, level=level, seen=seen)[0].X.astype(float))
        assert shaped_like_counts(np.random.default_rng(seed).poisson(3 + level, (2000, 1 + seed)))


def test_sparse_counts_are_not_taken_for_a_rounded_normal():
    for seed in range(12):
        rng = np.random.default_rng(seed)
        assert shaped_like_counts(rng.poisson(rng.lognormal(-2, 0.7, 300), (1600, 300)))


def test_categories_that_are_asked_for_stay_categories():
    assert not ikl.Environments.from_frame(frame(RAW), "env", categorical=["G3"]).counts


@pytest.mark.parametrize("name", ["raw", "log1p", "log-normalised"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "h5ad", "frame", "csv", "dask", "tables"])
def test_the_total_is_over_all_genes_whatever_is_picked(name, kind, tmp_path):
    values, options = STORED[name], {"columns": GENES[:3], "stream": kind in ("h5ad", "csv", "dask")}
    table = frame(values).assign(cell_id=np.arange(600), mito=np.random.default_rng(0).random(600))
    if kind == "tables":
        parts = {label: rows.drop(columns="env") for label, rows in table.groupby("env")}
        envs = ikl.Environments(parts, {"ctrl": [], "G0": ["G0"], "G1": ["G1"]}, **options)
    else:
        table.to_csv(tmp_path / "csv.csv", index=False)
        cells(sparse.csr_matrix(values)).write_h5ad(tmp_path / "h5ad.h5ad")
        objects = {"dense": cells(values), "sparse": cells(sparse.csc_matrix(values)), "frame": table}
        objects["dask"] = dd.from_pandas(table, npartitions=3)
        envs = ikl.read_environments(objects.get(kind, tmp_path / f"{kind}.{kind}"), "env", **options)
    assert envs.counts and envs.variables == tuple(GENES[:3]) and not envs.categorical
    np.testing.assert_array_equal(carried(envs), RAW.sum(1)[LABELS == "G1"])
    assert list(envs.to_frame().columns) == ["environment", *GENES[:3]]


FACTS = {
    "library size": RAW.sum(1),
    "library size before genes were filtered": RNG.poisson(3 * RAW.sum(1)),
    "genes detected": (RAW > 0).sum(1),
    "well": RNG.integers(1, 385, 600),
}


@pytest.mark.parametrize(
    "facts",
    [
        {"nCount_RNA": FACTS["library size"], "well": FACTS["well"] % 12},
        *({"x": values} for values in FACTS.values()),
        {f"x{i}": values for i, values in enumerate(FACTS.values())},
    ],
    ids=["named", *FACTS, "all"],
)
def test_facts_about_a_cell_are_no_genes(facts):
    envs = ikl.Environments.from_frame(frame(RAW).assign(**facts), "env", columns=GENES[:3])
    assert envs.depth is None  # it is seen to vary
    np.testing.assert_array_equal(carried(envs), RAW.sum(1)[LABELS == "G1"])


@pytest.mark.parametrize("name", ["raw", "log-normalised"])
def test_sparse_genes_are_counts_among_other_genes(name):
    rare = [GENES[j] for j in np.flatnonzero(RAW.max(0) < 4)]
    envs = ikl.Environments.from_frame(frame(STORED[name]), "env", columns=rare, targets=UNTARGETED)
    assert len(rare) > 1 and envs.counts and not envs.categorical


def test_codes_beside_genes_stay_codes():
    codes = dict(zip("ab", np.random.default_rng(0).integers(0, 3, (2, 600))))
    table = frame(RAW).assign(**codes)
    assert not ikl.Environments.from_frame(table, "env", columns=list(codes), targets=UNTARGETED).counts


def test_a_depth_column_is_no_variable_and_needs_counts():
    envs = ikl.Environments.from_frame(cells(RAW), "env", depth="UMIs")
    assert envs.depth == envs.split()[0].depth == "umis" and envs.variables == tuple(GENES)
    with pytest.raises(ikl.IKLError, match="depth= applies to counts"):
        ikl.Environments.from_frame(frame(RAW - 0.5), "env", depth="G9")


def test_depth_is_found_beside_a_graph_and_not_in_one():
    for seed in range(10):
        with_depth, without = (screen(seed, 12, seen=0.7, level=1, depth=depth)[0].X for depth in (0.3, 0))
        assert counts.depth_varies(with_depth) and not counts.depth_varies(without)


@pytest.mark.parametrize("genes", [15, 30])
def test_one_regulator_of_all_genes_is_no_depth(genes):
    rng = np.random.default_rng(genes)
    regulator = rng.poisson(rng.lognormal(1, 1, (4000, 1)))
    rates = (1 + regulator) ** 0.7 * rng.lognormal(0, 0.3, (4000, genes))
    assert not counts.depth_varies(np.c_[regulator, rng.poisson(rates)])
    assert counts.depth_varies(np.c_[regulator, rng.poisson(rates * rng.lognormal(0, 0.3, (4000, 1)))])


def test_a_cascade_of_activations_is_no_depth():
    rng, cascade = np.random.default_rng(0), np.zeros((3000, 20))
    for gene in range(20):
        cascade[:, gene] = rng.poisson(2 * (1 + cascade[:, gene // 2]) ** 0.7)
    assert np.corrcoef(cascade.T).min() > 0 and not counts.depth_varies(cascade)


def test_rounded_readings_with_a_shared_cause_are_no_counts():
    rng = np.random.default_rng(0)
    logs = 4 + rng.normal(0, 0.5, (2000, 1)) + rng.normal(0, 0.15, (2000, 8))
    assert not shaped_like_counts((np.exp(logs) + rng.normal(0, 4, logs.shape)).round().clip(1))


def test_a_constant_column_does_not_hide_counts():
    raw = np.random.default_rng(0).negative_binomial(5, 0.6, (500, 5))
    assert shaped_like_counts(np.c_[raw, np.full(500, 3)])


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_logs_are_refused_where_one_gene_outweighs_the_rest(decimals):
    """The totals then err by nearly all that rounding allows, and so may their median."""
    raw = deep(6)[0]
    raw[:, 0] *= np.random.default_rng(0).integers(100, 500, len(raw))
    values = np.log1p(1e6 * raw / raw.sum(1, keepdims=True)).round(decimals)
    with pytest.raises(ikl.IKLError, match="rounded so far"):
        ikl.score(ikl.Environments.from_frame(frame(values), "env"), [("G0", "G1")])
