"""The speed table: python -m tests.benchmarks [PART...], with IKL_TEST_DATA naming the public data sets.

Each part runs in a process of its own, so that its peak memory is its own.
"""

import importlib
import os
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

PEERS = ["gaussian", "categorical", "counts", "exact", "falsify", "real", "vae"]
TABLES = ["interfaces", "growth"]
DATA = Path(os.environ["IKL_TEST_DATA"]) if os.environ.get("IKL_TEST_DATA") else None


def peer_rows(part):
    for row in importlib.import_module(f"tests.benchmarks.{part}").rows(DATA):
        peak = ""
        if "again" in row:  # our side once more, under the allocation tracer, which would distort its time
            tracemalloc.start()
            row["again"]()
            peak = f"{tracemalloc.get_traced_memory()[1] / 1e6:,.0f} MB"
            tracemalloc.stop()
        ratio = row["peer_s"] / row["ours_s"]
        verdict = f"{row['target']}x" + (" (missed)" if ratio < row["target"] else "")
        cells = [
            row["work"],
            row["peer"],
            f"{row['ours_s']:.3g} s",
            f"{row['peer_s']:.3g} s",
            f"{ratio:,.1f}x",
        ]
        print(f"| {' | '.join(cells)} | {verdict} | {peak} |", flush=True)


def own_table(part):
    importlib.import_module(f"tests.benchmarks.{part}").main(DATA)


def main(parts):
    if set(parts) - set(TABLES):
        print(
            "| Work | Peer | ikl | Peer's time | Ratio | Goal | Our peak memory |\n|---|---|---:|---:|---:|---:|---:|"
        )
    for part in parts:
        if DATA is None and part in ("categorical", "counts", "exact", "falsify", "real"):
            print(f"{part}: skipped, since IKL_TEST_DATA is not set", flush=True)
            continue
        sys.stdout.flush()
        with ProcessPoolExecutor(1, get_context("fork")) as pool:
            try:
                pool.submit(own_table if part in TABLES else peer_rows, part).result()
            except ImportError as error:
                print(f"{part}: skipped, since {error.name} is not installed", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*PEERS, *TABLES])
