"""Work in forked processes."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

import ikl
from ikl.backends import workers
from tests.benchmarks.nonlinear_worlds import sample

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def two(monkeypatch):
    for name, value in {"cores": lambda: 2, "WORTH": -1, "IDLE": 0.2}.items():
        monkeypatch.setattr(workers, name, value)


def power(base, exponent):
    return base**exponent, os.getpid()


def dies_abroad(home, item):
    if os.getpid() != home and item == 3:
        os._exit(1)
    return item


def test_results_come_in_order_from_processes_that_then_end(two):
    before = set(multiprocessing.active_children())
    values, places = zip(*workers.Workers(2).map(power, range(300)))
    assert list(values) == [2**k for k in range(300)] and os.getpid() not in places
    deadline = time.monotonic() + 20
    while set(multiprocessing.active_children()) - before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not set(multiprocessing.active_children()) - before


def test_a_lost_worker_loses_no_result_and_an_error_is_raised(two):
    assert list(workers.Workers(os.getpid()).map(dies_abroad, range(9))) == list(range(9))
    with pytest.raises(ZeroDivisionError):
        list(workers.Workers(0).map(power, [1, -1, 2]))


def test_a_map_inside_another_or_after_an_abandoned_one_gets_its_own_results(two):
    pool = workers.Workers(2)
    outer = pool.map(power, range(50))
    assert next(outer)[0] == 1 and [value for value, _ in pool.map(power, [3, 4])] == [8, 16]
    assert next(outer)[0] == 2
    outer.close()
    values, places = zip(*pool.map(power, [5, 6, 7]))
    assert values == (32, 64, 128) and os.getpid() not in places


def repeated(times, item):
    return item * times


def test_large_items_and_results_block_no_pipe(two):
    items = [bytes([k]) * 3_000_000 for k in range(6)]
    assert list(workers.Workers(2).map(repeated, items)) == [item * 2 for item in items]


def test_one_thread_means_one_process(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(workers, "WORTH", -1)
    assert {place for _, place in workers.Workers(2).map(power, range(5))} == {os.getpid()}


def test_scores_and_findings_do_not_depend_on_the_processes(two, monkeypatch):
    def result():
        envs, graph = sample("cosine", 0, 200, nodes=4, environments=3)
        score = ikl.score(envs, list(graph.edges)[1:], estimator="nonlinear")
        return score.value, score.stderr, list(score.findings)

    apart = result()
    monkeypatch.setattr(workers, "cores", lambda: 1)
    assert result() == apart


SLOW = """
import os, time
from ikl.backends import workers
def slow(*_):
    time.sleep(0.05)
    return os.getpid()
workers.cores, workers.WORTH = lambda: 2, -1
for place in workers.Workers(None).map(slow, range(10_000)):
    print(place, flush=True)
"""


@pytest.mark.parametrize("stop", [lambda pid: os.killpg(pid, signal.SIGINT), lambda pid: os.kill(pid, 9)])
def test_ctrl_c_or_a_kill_ends_the_workers_too(stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler){SLOW}"
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as run:
        for _ in range(10):
            run.stdout.readline()
        stop(run.pid)
        errors = run.communicate(timeout=30)[1]  # the pipes close once every worker is gone
    assert run.returncode and errors.count("KeyboardInterrupt") <= 1
