"""Progress and the stop button in a notebook: python -m tests.benchmarks.notebook [WORD...]

Each job runs in a kernel of its own, with default settings, and is interrupted at several moments. The line must
reach the running cell. Afterwards no process or thread may be left, and a small score must be what it was before.
"""

import os
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from queue import Empty

import psutil
from jupyter_client import KernelManager

from ikl.backends.workers import IDLE

SETUP = "import threading, ikl; from tests.benchmarks.growth import BASE, case"
JOBS = {
    "nonlinear": "work = case('Nonlinear', **BASE | {'nodes': 200, 'rows': 3000})",
    "counts": "work = case('Counts', **BASE | {'nodes': 600, 'rows': 2000})",
    "Gaussian": "work = case('Gaussian', **BASE | {'nodes': 6000})",
    "a huge covariance": "work = case('Gaussian', **BASE | {'nodes': 5000, 'rows': 1100})",
    "VAE": "cells = ikl.latent.random_world(8, 300).data(3000)[0]\n"
    "work = lambda: ikl.latent.DiscrepancyVAE(8).fit(cells, 'perturbation', 'ctrl')",
}
SMALL = "case('Nonlinear', **BASE)()[0]['ikl'].sum()"
MOMENTS = (3, 4, 6, 9)  # seconds into the call


@contextmanager
def kernel():
    """Its manager and a client, which talk through files in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", ip=f"{folder}/kernel")
        manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        manager.start_kernel(env={k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")})
        client = manager.blocking_client()
        client.start_channels()
        try:
            client.wait_for_ready(60)
            yield manager, client
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


def cell(manager, client, code, stop_after=None):
    """A cell's outputs as (seconds, kind, content), up to its end. Seconds count from its start."""
    request, start, outputs = client.execute(code), time.monotonic(), []
    while not outputs or outputs[-1][2].get("execution_state") != "idle":
        if stop_after is not None and time.monotonic() - start > stop_after:
            manager.interrupt_kernel()
            stop_after = None
        with suppress(Empty):
            message = client.get_iopub_msg(timeout=0.02)
            if message["parent_header"].get("msg_id") == request:
                outputs.append((time.monotonic() - start, message["msg_type"], message["content"]))
    return outputs


def value(manager, client, code):
    outputs = cell(manager, client, code)
    assert not (errors := [content for _, kind, content in outputs if kind == "error"]), errors
    return [content["data"]["text/plain"] for _, kind, content in outputs if kind == "execute_result"]


def interrupted(manager, client, moment):
    """Seconds until the line shows and from the interrupt to the cell's end."""
    outputs = cell(manager, client, "work();", moment)
    assert [content["ename"] for _, kind, content in outputs if kind == "error"] == ["KeyboardInterrupt"]
    lines = [at for at, kind, content in outputs if kind == "stream" and content["text"].startswith("\r0")]
    return min(lines, default=float("nan")), outputs[-1][0] - moment


def study(job):
    with kernel() as (manager, client):
        process = psutil.Process(manager.provisioner.pid)
        before = value(manager, client, f"{SETUP}\n{job}\n{SMALL}")
        time.sleep(IDLE + 1)
        threads, rows = value(manager, client, "threading.active_count()"), []
        for moment in MOMENTS:
            line, stopped = interrupted(manager, client, moment)
            time.sleep(IDLE + 2)
            rows.append((line, stopped, len(process.children(recursive=True))))
        same = value(manager, client, "threading.active_count()") == threads
        return *map(max, zip(*rows)), same, value(manager, client, SMALL) == before


def main(words):
    print("| Seconds, at most | Line after | Stopped in | Processes left | Threads as before | Same score |")
    print("|---|---:|---:|---:|---|---|")
    for what, job in JOBS.items():
        if not words or any(word in what for word in words):
            print("| {} | {:.1f} | {:.2f} | {} | {} | {} |".format(what, *study(job)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
