"""What the benchmarks share."""

import time


def timed(work, *arguments, repeats=1):
    """The least wall time of some runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result
