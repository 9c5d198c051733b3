"""Work on this machine's other cores, in forked processes.

Threads would gain nothing: a fit is thousands of short numpy calls, between which Python holds its lock. A forked
process starts in milliseconds and has the data already. Only Linux forks safely, so elsewhere the work stays here.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
MOST = 8  # processes. Each keeps caches of its own.
WORTH = 0.1  # seconds of work, done and in sight, from which processes are started
IDLE = 2.0  # seconds without work after which they end

_shared: Any = None  # in a worker: what it was forked with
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
        self._shared, self._spent, self._users = shared, 0.0, 0
        self._pool: ProcessPoolExecutor | None = None
        self._lock, self._idle = threading.Lock(), threading.Timer(IDLE, self._close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self._shared,)

    def map(self, function: Callable[[Any, Any], T], items: Sequence[Any]) -> Iterator[T]:
        """`function(shared, item)` for each item, in order. The results do not depend on where they are made."""
        left, took = deque(items), 0.0
        while left:
            # Even one item goes to workers that are there, since their caches are warm.
            if (self._pool or (len(left) > 1 and self._spent + took * len(left) > WORTH)) and cores() > 1:
                with suppress(BrokenProcessPool, OSError):  # short of memory, say: the rest is done here
                    yield from self._apart(function, left)
                yield from (_alone(function, self._shared, item) for item in left)
                return
            start = time.perf_counter()
            result = _alone(function, self._shared, left.popleft())
            took = time.perf_counter() - start
            self._spent += took
            yield result

    def _apart(self, function: Callable[[Any, Any], T], left: deque[Any]) -> Iterator[T]:
        """An item leaves the queue once its result is there."""
        running: deque[Future[T]] = deque()
        for other in [] if self._pool else list(_started):  # so that idle processes do not pile up
            other._close()
        _started.add(self)
        with self._lock:
            self._idle.cancel()
            pool = self._pool = self._pool or _forked(self._shared)
            self._users += 1
        try:
            while left:
                while len(running) < min(len(left), 16 * MOST):  # which bounds the results that wait
                    running.append(pool.submit(_call, function, left[len(running)]))
                result = running.popleft().result()
                left.popleft()
                yield result
        finally:
            for future in running:
                future.cancel()
            with self._lock:
                self._users -= 1
                self._idle = threading.Timer(IDLE, self._close)
                self._idle.daemon = True
                self._idle.start()

    def _close(self) -> None:
        with self._lock:
            if self._pool and not self._users:
                self._pool.shutdown(cancel_futures=True)
                self._pool, self._spent = None, 0.0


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


def _forked(shared: Any) -> ProcessPoolExecutor:
    pool = ProcessPoolExecutor(cores(), multiprocessing.get_context("fork"), _start, (shared,))
    # Python warns of locks that other threads may hold. The workers only compute, and take none.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), one_thread():
        pool.submit(int)  # the first task starts them all
    return pool


def _start(shared: Any) -> None:
    global _shared
    _shared = shared
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then cancels what is left
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _call(function: Callable[[Any, Any], T], item: Any) -> T:
    return function(_shared, item)
