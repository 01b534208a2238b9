"""The thread that keeps batches ready."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from queue import Empty, SimpleQueue

from mpicaffe.core.trace import Trace
from mpicaffe.data.batch import Batch
from mpicaffe.data.workers import Workers

Fill = Callable[[Batch, int], None]  # fills a batch with the content of a batch number


class Prefetcher:
    """The batches go round: free queue, thread, full queue, consumer."""

    def __init__(
        self, fill: Fill, batches: Sequence[Batch], workers: Workers, trace: Trace
    ) -> None:
        self._trace = trace
        self._workers = workers
        self._has_begun = False
        self._free: SimpleQueue[Batch | None] = SimpleQueue()
        self._full: SimpleQueue[Batch | BaseException] = SimpleQueue()
        for batch in batches:
            self._free.put(batch)
        # The thread holds no reference to this object, so dropping the object ends it.
        arguments = (fill, workers, trace, self._free, self._full)
        thread = threading.Thread(target=_work, args=arguments, name="prefetch", daemon=True)
        self.close = weakref.finalize(self, _stop, self._free, thread)
        thread.start()

    @contextmanager
    def next_batch(self) -> Iterator[Batch]:
        """Lend out the next batch, or raise whatever kept the thread from filling it."""
        self._workers.is_late = self._has_begun and self._full.empty()
        self._has_begun = True
        with self._trace.span("wait", "data"):
            batch = self._full.get()
        if isinstance(batch, BaseException):
            self._full.put(batch)
            raise batch
        try:
            yield batch
        finally:
            batch.release()
            self._free.put(batch)


def _work(
    fill: Fill,
    workers: Workers,
    trace: Trace,
    free: "SimpleQueue[Batch | None]",
    full: "SimpleQueue[Batch | BaseException]",
) -> None:
    try:
        with closing(workers):
            for number, batch in zip(itertools.count(), iter(free.get, None)):
                with trace.span("data", "read"):
                    fill(batch, number)
                    batch.send()
                full.put(batch)
    except BaseException as error:
        full.put(error)


def _stop(free: "SimpleQueue[Batch | None]", thread: threading.Thread) -> None:
    with suppress(Empty):  # batches that nobody will use need not be filled
        while True:
            free.get_nowait()
    free.put(None)
    if thread is not threading.current_thread():
        thread.join(timeout=5)  # a read from a dead file server must not hold up the exit
