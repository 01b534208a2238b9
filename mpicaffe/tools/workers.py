"""Working through a long stream on several cores, in order and with flat memory."""

import fcntl
import itertools
import multiprocessing
import statistics
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import ForkProcess
from typing import TypeVar

from mpicaffe.errors import UserError
from mpicaffe.parallel.threads import usable_cpus

T = TypeVar("T")
R = TypeVar("R")
ChunkWork = Callable[[Iterable[T]], Iterable[R]]

_PROBES = 9  # items that are timed before any worker starts
_THREAD_SECONDS = 500e-6  # on quicker items, threads mostly fight over the GIL
_CHUNK_SECONDS = 10e-3
_LARGEST_CHUNK = 64
_PIPE_BYTES = 1 << 20  # workers go on while their results wait


def map_in_order(work: Callable[[T], R], items: Iterable[T], workers: int = 0) -> Iterator[R]:
    return map_chunks_in_order(lambda chunk: map(work, chunk), items, workers)


def map_chunks_in_order(work: ChunkWork[T, R], items: Iterable[T], workers: int = 0) -> Iterator[R]:
    """0 workers means one for each core. The first few items show which kind pays: threads for
    slow items, and for quick ones processes, if `items` is a sequence.
    """
    remaining, times = iter(items), [1e-6]
    for item in itertools.islice(remaining, _PROBES):
        began = time.perf_counter()
        results = list(work([item]))
        times.append(time.perf_counter() - began)
        yield from results
    seconds, workers = statistics.median(times), workers or usable_cpus()
    size = min(1 + int(_CHUNK_SECONDS / seconds), _LARGEST_CHUNK)
    chunks = (itertools.chain([item], itertools.islice(remaining, size - 1)) for item in remaining)
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if workers > 1 and seconds > _THREAD_SECONDS:
        yield from _on_threads(work, chunks, workers)
    elif workers > 1 and can_fork and isinstance(items, Sequence) and len(items) > 4 * size:
        yield from _in_processes(work, items[_PROBES:], workers, size)
    else:
        yield from itertools.chain.from_iterable(map(work, chunks))


def _on_threads(work: ChunkWork[T, R], chunks: Iterator[Iterable[T]], count: int) -> Iterator[R]:
    pending: deque[Future[list[R]]] = deque()
    pool = ThreadPoolExecutor(count)
    try:
        for chunk in chunks:
            pending.append(pool.submit(lambda items: list(work(items)), list(chunk)))
            if len(pending) > 2 * count:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _in_processes(work: ChunkWork[T, R], items: Sequence[T], count: int, size: int) -> Iterator[R]:
    """The workers take the chunks in turn, and each has a pipe of its own. A full pipe holds its
    worker back, and a closed one ends it, however this process dies. The standard pools share one
    pipe, and hang if a worker is killed while it writes.
    """
    starts = range(0, len(items), size)
    readers: list[Connection] = []

    def serve(turn: int, writer: Connection) -> None:
        with suppress(KeyboardInterrupt, BrokenPipeError):  # the parent reports these
            for reader in readers:
                reader.close()
            for start in starts[turn::count]:
                try:
                    writer.send(list(work(items[start : start + size])))
                except Exception as error:
                    writer.send(error)

    with ExitStack() as stack:
        for turn in range(min(count, len(starts))):
            reader, writer = multiprocessing.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            with suppress(OSError):  # beyond the user's allowance for pipes
                fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            worker = ForkProcess(target=serve, args=(turn, writer), daemon=True)
            with writer, warnings.catch_warnings(action="ignore"):  # workers need no MPI thread
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        for reader in itertools.islice(itertools.cycle(readers), len(starts)):
            try:
                results = reader.recv()
            except (EOFError, OSError):
                raise UserError("a worker process has died; try --workers=1") from None
            if isinstance(results, Exception):
                raise results
            yield from results
