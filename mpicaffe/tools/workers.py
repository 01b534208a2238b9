"""Working through a long stream on several cores, in order and with flat memory."""

import fcntl
import itertools
import os
import pickle
import signal
import statistics
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import BinaryIO, NoReturn, TypeVar

from mpicaffe.errors import UserError
from mpicaffe.parallel.threads import usable_cpus

T = TypeVar("T")
R = TypeVar("R")
ChunkWork = Callable[[Iterable[T]], Iterable[R]]

_PROBES = 9
_THREAD_SECONDS = 500e-6  # on quicker items, threads mostly fight over Python's lock
_CHUNK_SECONDS = 10e-3
_LARGEST_CHUNK = 64
_CAN_FORK = sys.platform == "linux"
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
    if workers > 1 and seconds > _THREAD_SECONDS:
        yield from _on_threads(work, chunks, workers)
    elif workers > 1 and _CAN_FORK and isinstance(items, Sequence) and len(items) > 4 * size:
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
    """The chunks are dealt out in turn. A full pipe holds its worker back, and a closed one ends
    it, however this process dies.
    """
    starts = range(0, len(items), size)
    pipes: list[BinaryIO] = []
    with ExitStack() as stack:
        for turn in range(min(count, len(starts))):
            reading, writing = os.pipe()
            with suppress(OSError):  # beyond the user's allowance for pipes
                fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            pipes.append(stack.enter_context(open(reading, "rb")))
            with open(writing, "wb") as pipe, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about MPI's threads, which workers do not need
                if not (process := os.fork()):
                    chunks = (items[start : start + size] for start in starts[turn::count])
                    _serve(work, chunks, pipe, pipes)
            stack.callback(os.waitpid, process, 0)
            stack.callback(os.kill, process, signal.SIGKILL)
        for _, source in zip(starts, itertools.cycle(pipes), strict=False):
            try:
                results = pickle.load(source)
            except (EOFError, pickle.UnpicklingError):
                raise UserError("a worker process has died; try --workers=1") from None
            if isinstance(results, Exception):
                raise results
            yield from results


def _serve(
    work: ChunkWork[T, R], chunks: Iterable[Sequence[T]], pipe: BinaryIO, others: list[BinaryIO]
) -> NoReturn:
    try:
        for other in others:
            other.close()
        for chunk in chunks:
            try:
                results: list[R] | Exception = list(work(chunk))
            except Exception as error:
                results = error
            pickle.dump(results, pipe)
            pipe.flush()
    finally:
        os._exit(0)  # the parent's files and MPI state are not this process's to clean up
