"""More threads for decoding, once the prefetch thread alone has kept the net waiting."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait


class Workers:
    # Quicker records are mostly Python's work, which more threads would only slow down.
    MIN_SECONDS_PER_RECORD = 50e-6
    MAX_THREADS = 32

    def __init__(self, threads: int = 1) -> None:
        self.is_late = False  # set by the consumer
        self._threads = min(threads, self.MAX_THREADS)
        self._pool: ThreadPoolExecutor | None = None

    def run(self, work: Callable[[range], None], items: range) -> None:
        """Call `work` on pieces of `items`. The error raised is that of the earliest piece."""
        if self._pool is None:
            start = time.perf_counter()
            work(items)
            is_slow = time.perf_counter() - start > self.MIN_SECONDS_PER_RECORD * len(items)
            if self.is_late and is_slow and self._threads > 1:
                self._pool = ThreadPoolExecutor(self._threads, "decode")
            return
        size = max(1, len(items) // (2 * self._threads))
        pieces = [self._pool.submit(work, items[i : i + size]) for i in range(0, len(items), size)]
        wait(pieces)
        for piece in pieces:
            piece.result()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
