"""Work on this machine's other cores, in forked processes.

Threads would gain nothing: a fit is thousands of short numpy calls, between which Python holds its lock. A forked
process starts in milliseconds and has the data already. Only Linux forks safely, so elsewhere the work stays here.
"""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar, cast
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
MOST = 8  # processes. Each keeps caches of its own.
WORTH = 0.1  # seconds of work, done and in sight, from which processes are started
IDLE = 2.0  # seconds without work after which they end
AHEAD = 128  # results that may wait for an earlier one

_started: "WeakSet[Workers]" = WeakSet()


def cores() -> int:
    """The processes that work may be spread over. OMP_NUM_THREADS limits them, as it does numpy's threads."""
    if sys.platform != "linux" or multiprocessing.parent_process() is not None:
        return 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return max(min(len(os.sched_getaffinity(0)), int(limit) if limit.isdigit() else MOST, MOST), 1)


class Workers:
    """Calls functions on one `shared` value: here until that has taken a while, and then in processes."""

    def __init__(self, shared: Any) -> None:
        self._shared, self._spent = shared, 0.0
        self._pool: dict[Connection, BaseProcess] = {}
        self._lock = threading.Lock()  # held by the one map that has the processes
        self._used = 0.0  # when that last ended

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._shared,)

    def map(self, function: Callable[[Any, Any], T], items: Sequence[Any]) -> Iterator[T]:
        """`function(shared, item)` for each item, in order. The results do not depend on where they are made."""
        left, took = deque(items), 0.0
        while left:
            # Even one item goes to workers that are there, since their caches are warm.
            if (self._pool or (len(left) > 1 and self._spent + took * len(left) > WORTH)) and cores() > 1:
                # If a worker fails, the rest is done here, where any error of the function has its traceback.
                with suppress(EOFError, OSError):
                    yield from self._apart(function, left)
                yield from (_alone(function, self._shared, item) for item in left)
                return
            start = time.perf_counter()
            result = _alone(function, self._shared, left.popleft())
            took = time.perf_counter() - start
            self._spent += took
            yield result

    def _apart(self, function: Callable[[Any, Any], T], left: deque[Any]) -> Iterator[T]:
        """An item leaves the queue once its result is there. An executor's threads would cost more than a small fit."""
        if not self._lock.acquire(blocking=False):
            return
        busy: dict[Connection, int] = {}
        try:
            free, ready, sent, done = list(self._pool or self._fork()), dict[int, T](), 0, 0
            while left:
                # Only a free worker is written to, so neither side can block on a full pipe.
                while free and sent - done < min(len(left), AHEAD):
                    pipe = free.pop()
                    busy[pipe] = sent
                    pipe.send((function, left[sent - done]))
                    sent += 1
                if done in ready:
                    left.popleft()
                    yield ready.pop(done)
                    done += 1
                    continue
                for pipe in cast(list[Connection], wait(list(busy))):
                    ready[busy[pipe]] = pipe.recv()
                    del busy[pipe]
                    free.append(pipe)
        finally:
            if busy:  # their results are not wanted any more
                self._stop()
            self._used = time.monotonic()
            self._lock.release()

    def _fork(self) -> dict[Connection, BaseProcess]:
        for other in list(_started):  # so that idle processes do not pile up
            other._close()
        _started.add(self)
        threading.Thread(target=self._close_when_idle, daemon=True).start()
        # Python warns of locks that other threads may hold. The workers only compute, and take none.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), one_thread():
            for _ in range(cores()):
                ours, theirs = multiprocessing.Pipe()
                process = multiprocessing.get_context("fork").Process(
                    None, _serve, args=(self._shared, theirs), daemon=True
                )
                with theirs:
                    process.start()
                self._pool[ours] = process
        return self._pool

    def _close_when_idle(self) -> None:
        while self._pool or self._lock.locked():
            time.sleep(IDLE / 4)
            if time.monotonic() - self._used > IDLE:
                self._close()

    def _close(self) -> None:
        if self._lock.acquire(blocking=False):
            self._stop()
            self._lock.release()

    def _stop(self) -> None:
        pool, self._pool, self._spent = self._pool, {}, 0.0
        for pipe, process in pool.items():
            process.kill()
            process.join()
            pipe.close()


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def one_thread() -> Iterator[None]:
    """On matrices this small, BLAS threads only get in each other's way. Workers inherit the limit."""
    with _libraries().limit(limits=1, user_api="blas"):
        yield


def _alone(function: Callable[[Any, Any], T], shared: Any, item: Any) -> T:
    with one_thread():
        return function(shared, item)


def _serve(shared: Any, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.freeze()  # or a collection would copy every page that holds one of the parent's objects
    # Once glibc has freed a block this large, it keeps smaller ones and need not map them anew.
    bytes(30 << 20)
    with suppress(Exception):
        while True:
            function, item = pipe.recv()
            pipe.send(function(shared, item))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
