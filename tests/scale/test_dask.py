"""Results on a cluster of two worker processes equal those in one process."""

import os
from functools import partial

import numpy as np
import pandas as pd
import pytest

import ikl
from ikl.backends import parallel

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
