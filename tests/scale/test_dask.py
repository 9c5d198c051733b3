"""Results on a cluster of two worker processes equal those in one process."""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ikl
from ikl.backends import parallel
from ikl.backends.counts.cells import Cells
from tests.count_worlds import log_normalised, screen

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def address():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        yield cluster.scheduler_address


def spread_out(frame):
    return dd.from_pandas(frame, npartitions=3)


@pytest.mark.parametrize("kind", ["gaussian", "categorical", "nonlinear"])
def test_a_frame_on_a_cluster(chain, address, kind):
    frame = chain.frame(kind, 1200)
    expected = chain.board(chain.read(frame), kind)
    with parallel.cluster(address):
        envs = chain.read(spread_out(frame))
        assert envs.streamed
        pd.testing.assert_frame_equal(chain.board(envs, kind), expected, rtol=1e-6)
    assert parallel.client() is None


@pytest.mark.parametrize("name", ["rows.csv", "rows.csv.gz", "rows.parquet", "folder"])
def test_workers_read_a_file_in_parts(chain, address, tmp_path, name):
    frame, path = chain.frame(rows=1200).assign(batch='two\nlines, "quoted"'), tmp_path / name
    twice = pd.concat([frame, frame])
    if name == "folder":
        path.mkdir()
        for copy in "ab":
            frame.to_csv(path / f"{copy}.csv", index=False)
    elif name == "rows.parquet":
        twice.to_parquet(path, row_group_size=500)
    else:
        twice.to_csv(path, index=False)
    expected = chain.board(chain.read(frame), "gaussian")
    with parallel.cluster(address):
        envs = chain.read(path, stream=True)
        pids = envs["a"].stream.fold(lambda *_: [("pids", {os.getpid()})], set.union)["pids"]
        assert os.getpid() not in pids
        envs.without_copies()
    pd.testing.assert_frame_equal(chain.board(envs, "gaussian"), expected, rtol=1e-7)


@pytest.mark.parametrize("picked", [3, 20])
def test_a_screen_of_counts_on_a_cluster(address, tmp_path, picked):
    cells, graph = screen(1, 20, (300,) * 3, depth=0.4, level=1)
    cells = log_normalised(cells[np.random.default_rng(0).permutation(900)])
    cells.X = sparse.csr_matrix(cells.X)
    cells.write_h5ad(path := tmp_path / "cells.h5ad")
    read = partial(ikl.read_environments, path, "perturbation", columns=graph.nodes[:picked])
    with parallel.cluster(address):
        envs = read(stream=True)
        assert len(envs["control"].stream.counts) == 4
        spread = Cells(envs)
    held = Cells(read())
    np.testing.assert_array_equal(
        np.vstack([spread.counts, *spread.beside.values()]), np.vstack([held.counts, *held.beside.values()])
    )


def test_arrays_and_empty_partitions(chain):
    import anndata
    import dask.array as da

    frame = chain.frame()
    held = chain.read(frame)
    expected = chain.board(held, "gaussian")
    arrays = {name: da.from_array(held[name].to_numpy(), chunks=(300, 2)) for name in held}
    cells = anndata.AnnData(
        da.from_array(frame[["a", "b", "c", "unread"]].to_numpy(), chunks=(700, 2)),
        frame[["env"]].rename(index=str),
        pd.DataFrame(index=["a", "b", "c", "unread"]),
    )
    for envs in (
        ikl.Environments(arrays, held.targets, rename=dict(enumerate("abc"))),
        chain.read(cells),
        chain.read(dd.from_map(lambda rows: frame[rows], [slice(0), slice(900), slice(0), slice(900, None)])),
    ):
        assert envs.streamed
        pd.testing.assert_frame_equal(chain.board(envs, "gaussian"), expected, rtol=1e-7)


def test_a_worker_is_lost_part_way(chain, address, tmp_path):
    def fatal(fuse, value):
        """Ends the worker that first finds the fuse."""
        try:
            os.remove(fuse)
        except FileNotFoundError:
            return value
        os._exit(1)

    def partition(fuse, rows):
        return fatal(fuse, rows) if rows.index[0] > 1500 else rows

    frame, fuse = chain.frame(), tmp_path / "fuse"
    expected = chain.board(chain.read(frame), "gaussian")
    with parallel.cluster(address):
        envs = chain.read(spread_out(frame).map_partitions(partial(partition, fuse), meta=spread_out(frame)))
        fuse.touch()
        pd.testing.assert_frame_equal(chain.board(envs, "gaussian"), expected, rtol=1e-7)
        assert not fuse.exists()

        def work(shared, i):
            return os.getpid(), fatal(fuse, shared[i]) if i == 12 else shared[i]

        fuse.touch()
        workers, values = zip(*parallel.spread(work, np.arange(20) ** 2, range(20)))
        assert not fuse.exists() and os.getpid() not in workers
        assert values == tuple(i**2 for i in range(20))


def test_a_malformed_address():
    with pytest.raises(ikl.IKLError, match="Cannot reach"), parallel.cluster("nonsense://127.0.0.1:1"):
        pass
