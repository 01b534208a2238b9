"""The thread that keeps batches ready."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from mpicaffe.core.trace import Trace
from mpicaffe.data.transformer import Batch

Fill = Callable[[Batch, int], None]  # fills a batch with the content of a batch number


class Prefetcher:
    """`depth` batches go round: free queue, thread, full queue, consumer."""

    def __init__(self, fill: Fill, depth: int, trace: Trace) -> None:
        self._trace = trace
        self._free: SimpleQueue[Batch | None] = SimpleQueue()
        self._full: SimpleQueue[Batch | BaseException] = SimpleQueue()
        for _ in range(depth):
            self._free.put(Batch())
        # The thread holds no reference to this object, so dropping the object ends it.
        thread = threading.Thread(
            target=_work, args=(fill, trace, self._free, self._full), name="prefetch", daemon=True
        )
        self.close = weakref.finalize(self, _stop, self._free, thread)
        thread.start()

    @contextmanager
    def next_batch(self) -> Iterator[Batch]:
        """Lend out the next batch, or raise whatever kept the thread from filling it."""
        with self._trace.span("wait", "data"):
            batch = self._full.get()
        if isinstance(batch, BaseException):
            self._full.put(batch)
            raise batch
        try:
            yield batch
        finally:
            self._free.put(batch)


def _work(
    fill: Fill,
    trace: Trace,
    free: "SimpleQueue[Batch | None]",
    full: "SimpleQueue[Batch | BaseException]",
) -> None:
    try:
        for number, batch in zip(itertools.count(), iter(free.get, None)):
            with trace.span("data", "read"):
                fill(batch, number)
            full.put(batch)
    except BaseException as error:
        full.put(error)


def _stop(free: "SimpleQueue[Batch | None]", thread: threading.Thread) -> None:
    free.put(None)
    if thread is not threading.current_thread():
        thread.join(timeout=5)  # a read from a dead file server must not hold up the exit
