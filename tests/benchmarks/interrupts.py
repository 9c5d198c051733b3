"""Progress and Ctrl-C: python -m tests.benchmarks.interrupts [WORD...], for the jobs whose names hold a word.

Each large job of `interfaces`, and a few on far larger inputs, runs over and over under a pseudo-terminal, with
the line's delay cut short unless it is a command. It gets SIGINT once the line shows. A second, whole run finds the
longest stretch in which Python could not have answered a signal.
Arrow's CSV parser counts as deaf, but answers SIGINT itself. `tests.benchmarks.notebook` does the same in a kernel.
"""

import json
import os
import pty
import select
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import ikl
from ikl.core import progress
from tests.benchmarks import growth, interfaces
from tests.benchmarks.__main__ import DATA

PATIENCE = 4  # seconds to wait for the line, and for the end


def huge(folder):
    import anndata

    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400_000, 100)).round(3).astype(np.float32)).add_prefix("v")
    labels = pd.DataFrame({"env": rng.choice(["ctrl", "v0", "v1"], len(frame))})
    pd.concat([frame, labels], axis=1).to_parquet(folder / "huge.parquet")
    text = pd.concat([frame, labels], axis=1).head(20_000).to_csv(index=False)
    (folder / "huge.csv").write_text(text + text.partition("\n")[2] * 19)
    anndata.AnnData(frame.rename(index=str), labels.rename(index=str)).write_h5ad(folder / "huge.h5ad")
    links = [{"source": f"a{i % 1000}", "target": f"b{i // 1000}"} for i in range(500_000)]
    (folder / "huge.json").write_text(json.dumps({"links": links}))
    (model,) = growth.models("Gaussian", rng, growth.sparse_dag(rng, 100), {"obs": []}).values()
    found = {
        f"read 40 million values, {ending}": lambda path=folder / f"huge.{ending}": ikl.read_environments(
            path, "env"
        )
        for ending in ("csv", "parquet", "h5ad")
    }
    return found | {
        "read 500,000 edges": lambda: ikl.read_graph(folder / "huge.json"),
        "sample 100 million values": lambda: model.sample(1_000_000),
        "exact, 20,000 nodes": growth.case("Exact Gaussian", **growth.BASE | {"nodes": 20_000}),
        "a covariance of 4,000 columns": growth.case(
            "Gaussian", **growth.BASE | {"nodes": 4000, "rows": 1700}
        ),
    }


def under_terminal(job):
    """Seconds until the line shows, and from SIGINT to the end. None if the job is too quick to show one."""
    pid, terminal = pty.fork()
    if not pid:
        try:
            sys.stderr, progress.DELAY = sys.__stderr__, 0.05
            if hasattr(job, "line"):
                os.execv(job.line[0], job.line)
            while True:
                job()
        finally:
            os._exit(0)
    start = time.perf_counter()
    try:
        drawn = select.select([terminal], [], [], PATIENCE)[0] and os.read(terminal, 999).startswith(b"\r0")
    except OSError:
        drawn = False
    sent = time.perf_counter()
    os.kill(pid, signal.SIGINT)
    with suppress(OSError):  # which is how a terminal says that its process has ended
        while time.perf_counter() - sent < PATIENCE:
            if select.select([terminal], [], [], 0.01)[0] and not os.read(terminal, 9999):
                break
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    os.close(terminal)
    return (sent - start, time.perf_counter() - sent) if drawn else None


def deafest(job):
    """The CPU seconds of a job, and the most between two answers to a timer."""
    times = [time.process_time()]
    signal.signal(signal.SIGALRM, lambda *_: times.append(time.process_time()))
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    job()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return time.process_time() - times[0], np.diff([*times, time.process_time()]).max()


def main(words):
    print("| Seconds | Work | Deaf at most | Line after | Stopped in |\n|---|---:|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        for what, job in (interfaces.jobs(Path(name), DATA, interfaces.LARGE) | huge(Path(name))).items():
            if words and not any(word in what for word in words):
                continue
            whole = (np.nan, np.nan) if hasattr(job, "line") else deafest(job)
            if not whole[0] < 0.2:
                cells = (f"{value:.2f}" for value in (*whole, *(under_terminal(job) or (np.nan, np.nan))))
                print(f"| {what} | {' | '.join(cells).replace('nan', '-')} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
