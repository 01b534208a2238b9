"""Working through a long stream on several threads, in order and with flat memory."""

import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from mpicaffe.parallel.threads import usable_cores

T = TypeVar("T")
R = TypeVar("R")

_PROBES = 9
_LEAST_SECONDS = 150e-6  # on quicker items, threads only fight over Python's lock
_CHUNK_SECONDS = 10e-3
_LARGEST_CHUNK = 16


def map_in_order(work: Callable[[T], R], items: Iterable[T], threads: int = 0) -> Iterator[R]:
    """0 threads means one for each core, if the first few items show that they would pay."""
    remaining, times = iter(items), [0.0]
    for item in itertools.islice(remaining, _PROBES):
        began = time.perf_counter()
        result = work(item)
        times.append(time.perf_counter() - began)
        yield result
    seconds = statistics.median(times)
    threads = threads or (len(usable_cores()) if seconds > _LEAST_SECONDS else 1)
    if threads == 1:
        yield from map(work, remaining)
        return
    size = min(1 + int(_CHUNK_SECONDS / max(seconds, _LEAST_SECONDS)), _LARGEST_CHUNK)
    pending: deque[Future[list[R]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        while chunk := list(itertools.islice(remaining, size)):
            pending.append(pool.submit(list, map(work, chunk)))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
