import io
import threading
import time
import weakref

import numpy as np
import pytest

import ikl
from ikl.core import progress as module
from ikl.core.progress import progress, show_progress, working


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(module, "DELAY", 0.01)
    monkeypatch.setattr(module, "TICK", 0.01)


def wait_for(screen, text):
    for _ in range(2000):
        if text in screen.getvalue():
            return
        time.sleep(0.01)
    pytest.fail(f"{text!r} was never drawn")


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_the_line_names_the_work_counts_its_loops_and_is_wiped(monkeypatch, kind):
    monkeypatch.setattr("sys.stderr", screen := kind())
    threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), working("Scoring"):
        wait_for(screen, "Scoring")
        for done in progress(range(4), "Fitting"):
            if done == 3:
                wait_for(screen, "3/4")
                raise KeyboardInterrupt
    *_, last, wiped, rest = screen.getvalue().split("\r")
    assert "Fitting" in last and wiped.isspace() and len(wiped) >= len(last.rstrip()) and not rest
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize(("kind", "wanted"), [(io.StringIO, None), (Terminal, False)])
def test_a_log_gets_nothing_and_nor_does_a_user_who_says_so(monkeypatch, kind, wanted):
    monkeypatch.setattr("sys.stderr", screen := kind())
    monkeypatch.setattr(module, "DELAY", 0.2)
    with working("Training"):
        show_progress(wanted)
        with working("Encoding"):
            time.sleep(0.4)
    assert not screen.getvalue()


def test_a_log_gets_the_line_on_request(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := io.StringIO())
    with working("Training", 10, done=4) as stage:
        show_progress(True)
        stage.note = "validation 0.5"
        wait_for(screen, "4/10")
        wait_for(screen, "validation 0.5")


def test_a_public_call_shows_progress_wherever_it_is_held_up(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Terminal())

    def slow_edges():
        wait_for(screen, "Reading a graph")
        yield "a", "b"

    assert ikl.as_graph(slow_edges()).edges == (("a", "b"),)


def test_an_interrupted_call_leaves_a_notebook_a_short_traceback_and_no_arrays(monkeypatch):
    monkeypatch.setattr("sys.stderr", Notebook())
    held = weakref.WeakValueDictionary()

    def deep(depth):
        array = held[depth] = np.zeros(10)
        if not depth:
            raise KeyboardInterrupt
        return deep(depth - 1) + array

    with pytest.raises(KeyboardInterrupt) as caught:
        working("Scoring")(deep)(30)
    assert len(caught.traceback) < 6 and not held
