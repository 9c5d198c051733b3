"""Spreading work over a Dask cluster, if one is in use."""

import pickle
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from ikl.core.errors import IKLError

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")


def client() -> "Client | None":
    """The active `distributed.Client`, or None. Dask is not imported to find out."""
    if "distributed" not in sys.modules:
        return None
    try:
        active: Client = sys.modules["distributed"].default_client()
    except ValueError:
        return None
    return active if active.status == "running" else None  # one that failed to connect stays the default


def spread(function: Callable[[Any, Any], T], shared: Any, items: Iterable[Any]) -> Iterator[T]:
    """`function(shared, item)` for each item, in order: on the cluster if there is one, and else here.

    >>> list(spread(pow, 2, [1, 2, 3]))
    [2, 4, 8]
    """
    active = client()
    if active is None:
        yield from (function(shared, item) for item in items)
        return
    import cloudpickle

    with warnings.catch_warnings():
        # A task, unlike scattered data, is run again when the worker that holds its result is lost.
        warnings.filterwarnings("ignore", "Sending large graph")
        job = active.submit(pickle.loads, cloudpickle.dumps((function, shared)), pure=False)
    ahead = 4 * max(sum(active.nthreads().values()), 1)  # bounds the results that wait on the workers
    running: deque[Any] = deque()
    for item in items:
        running.append(active.submit(_call, job, cloudpickle.dumps(item), pure=False))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _call(job: tuple[Callable[[Any, Any], T], Any], item: bytes) -> T:
    function, shared = job
    return function(shared, pickle.loads(item))  # pickled by `spread`, so that Dask does not look inside


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Use the Dask scheduler at `address` inside the block. With None, nothing changes."""
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise IKLError(
            'A scheduler needs the extra "dask". In a clone of ikl, run: pip install ".[dask]"'
        ) from None
    try:
        connected = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise IKLError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from error
    with connected:
        yield
