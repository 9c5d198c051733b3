"""Streamed rows give what rows in memory give, in bounded memory."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends import parallel
from ikl.backends.gaussian import moments
from ikl.backends.gaussian.design import DummyCoder
from ikl.backends.rows import Rows
from ikl.core import streams
from ikl.io.tables import loading


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_VALUES", 2000)


def saved(frame, path):
    if path.suffix == ".h5ad":
        import anndata
        from scipy.sparse import csr_matrix

        genes = frame.select_dtypes("number")
        obs = frame[["env", "batch"]].rename(index=str)
        anndata.AnnData(csr_matrix(genes.to_numpy()), obs, pd.DataFrame(index=genes.columns)).write_h5ad(path)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return path


@pytest.mark.parametrize(
    ("kind", "form", "again"),
    [("gaussian", "csv", 1000), ("gaussian", "h5ad", 150), ("whole", "parquet", 1000), ("whole", "csv", 0)],
)
def test_a_stream_loses_the_copies_that_memory_does(chain, tmp_path, small_chunks, kind, form, again):
    frame = chain.frame(rows=1000).round(0 if kind == "whole" else 9)
    path = saved(pd.concat([frame, frame[:again]], ignore_index=True), tmp_path / f"rows.{form}")
    streamed, held = (chain.read(path, stream=stream, categorical=False) for stream in (True, False))
    assert streamed.without_copies().notes == held.without_copies().notes
    assert streamed.without_copies().streamed and len(streamed.without_copies().notes) == len(
        held.notes
    ) + bool(again)
    clean = chain.board(chain.read(frame, categorical=False), "gaussian")
    pd.testing.assert_frame_equal(chain.board(streamed, "gaussian"), clean, rtol=1e-7)


def test_a_streamed_design_that_is_replicated_keeps_its_rows(tmp_path):
    design = pd.DataFrame([[(row >> bit) & 1 for bit in range(5)] for row in range(32)] * 10).add_prefix("x")
    envs = ikl.read_environments(saved(design.assign(env="ctrl"), tmp_path / "rows.csv"), "env", stream=True)
    assert envs.without_copies() is envs


@pytest.mark.parametrize(
    ("kind", "form"),
    [("gaussian", form) for form in ("csv", "parquet", "h5ad")]
    + [("categorical", "csv"), ("categorical", "parquet")],
)
def test_a_stream_scores_as_memory_does(chain, tmp_path, small_chunks, kind, form):
    frame = chain.frame(kind)
    streamed = chain.read(saved(frame, tmp_path / f"rows.{form}"), stream=True, covariates="batch")
    held = chain.read(frame, covariates="batch")
    assert streamed.streamed and not held.streamed
    assert (streamed.notes, streamed.categorical) == (held.notes, held.categorical)
    assert Rows(streamed, held.categorical).states == Rows(held, held.categorical).states
    pd.testing.assert_frame_equal(chain.board(streamed, kind), chain.board(held, kind), rtol=1e-7)


def test_only_the_moments_that_families_need(chain, small_chunks, monkeypatch):
    expected = chain.board(chain.read(chain.frame()), "gaussian")
    monkeypatch.setattr(moments, "BUDGET", 0)
    found = chain.board(chain.read(chain.frame(), stream=True), "gaussian")
    # Without whole covariances there is no joint entropy, which shifts every candidate alike.
    pd.testing.assert_series_equal(found.ikl - found.ikl["true"], expected.ikl - expected.ikl["true"])


@pytest.mark.parametrize("width", [5, 120])  # many pairs among few columns, and few among many
def test_fetched_covariances_are_numpys(monkeypatch, width):
    monkeypatch.setattr(moments, "BUDGET", 0)
    monkeypatch.setattr(streams, "CHUNK_VALUES", 40 * width)
    rng = np.random.default_rng(0)
    tables = {name: rng.normal(size=(90, width)) for name in "ab"}
    rows = Rows(ikl.Environments(tables, {"a": [], "b": [0]}, stream=True), ())
    expected = np.stack([np.cov(tables[name][:, rows.columns].T, ddof=0) for name in "ab"])
    fetched = moments.measure(rows, DummyCoder(rows))[0]
    np.testing.assert_allclose(fetched.within, expected.mean(0), atol=1e-12)
    for columns in rng.integers(width, size=(2, 50, 2)):
        blocks = expected[:, columns[:, :, None], columns[:, None, :]]
        np.testing.assert_allclose(fetched.blocks(np.ones(50, int), columns), blocks[1], atol=1e-12)
        np.testing.assert_allclose(fetched.everywhere(columns), blocks.swapaxes(0, 1), atol=1e-12)


def test_a_huge_mean_costs_no_accuracy(chain, tmp_path, small_chunks):
    frame = chain.frame()
    far = chain.read(saved(frame.assign(b=frame.b + 1e9), tmp_path / "far.csv"), stream=True)
    pd.testing.assert_frame_equal(chain.board(far), chain.board(chain.read(frame)), atol=1e-6)


def test_transforms_gaps_samples_and_groups(chain, small_chunks):
    frame = chain.frame().assign(mouse=np.arange(3000) // 100)
    frame[["a", "b", "c"]] = np.exp(frame[["a", "b", "c"]])
    frame.loc[[5, 2900, 2901], "a"] = np.nan
    streamed, held = (chain.read(frame, transform="log", missing="drop", stream=s) for s in (True, False))
    assert streamed.notes == held.notes
    for job in (lambda e: e.sample(50, seed=1)), (lambda e: e.split()[1]):
        for name in held:
            np.testing.assert_array_equal(job(streamed)[name], job(held)[name])
    boards = [
        chain.board(chain.read(frame.dropna(), groups="mouse", stream=s), "gaussian") for s in (True, False)
    ]
    pd.testing.assert_frame_equal(*boards)


def test_rows_come_back_in_the_order_asked(chain, small_chunks):
    streamed, held = (Rows(chain.read(chain.frame(), stream=s), ()) for s in (True, False))
    positions = [np.array([600, 3, 3, 200]), np.array([], int), np.arange(500)]
    for ours, expected in zip(streamed.take(positions), held.take(positions)):
        np.testing.assert_array_equal(ours, expected)
    np.testing.assert_array_equal(streamed.block(1), held.block(1))


def test_a_fault_in_the_last_rows_is_found(chain, tmp_path):
    frame = chain.frame(rows=17_000).astype({"a": object})
    for value, cause in (np.inf, "'a' has infinite"), ("oops", "'a' holds numbers, but also 'oops'"):
        frame.loc[16_999, ["a", "env"]] = value, "ctrl"
        with pytest.raises(ikl.IKLError, match=cause):
            chain.read(saved(frame, tmp_path / "rows.csv"), stream=True)


def test_a_large_file_streams_unasked_and_must_stay_as_it_is(chain, tmp_path, monkeypatch):
    path = saved(chain.frame(), tmp_path / "rows.csv")
    assert not chain.read(path).streamed
    monkeypatch.setattr(loading, "STREAM_VALUES", 5000)
    envs = chain.read(path)
    monkeypatch.setattr(streams, "MAX_LOADED", 5000)
    with pytest.raises(ikl.IKLError, match="limit"):
        envs.split()
    saved(chain.frame()[:-50], path)
    with pytest.raises(ikl.IKLError, match="changed"):
        chain.board(envs)


@pytest.mark.parametrize("kind", ["gaussian", "categorical"])
def test_ten_times_the_rows_need_no_more_memory(chain, tmp_path, kind):
    peaks = []
    for rows in 3000, 40_000, 400_000:  # the first run pays for imports
        path = saved(chain.frame(kind, rows), tmp_path / "rows.parquet")
        tracemalloc.start()
        chain.board(chain.read(path, stream=True), kind)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_scheduler_without_dask_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ikl.IKLError, match=r'pip install "\.\[dask\]"'), parallel.cluster("unused"):
        pass
