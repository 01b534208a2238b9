"""A timeline of what each of a rank's threads did, in Chrome's trace format."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

_NOTHING = nullcontext()


class _Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0
        self.around: AbstractContextManager[None]

    def __enter__(self) -> None:
        self.around.__enter__()
        self._began = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._began
        self.around.__exit__(None, None, None)


class Trace:
    """Records nothing until it is started. Its stopwatches run all the same."""

    LIMIT = 200_000  # events on one rank

    def __init__(self) -> None:
        self._origin: float | None = None
        self._events: list[tuple[str, str, str, float, float]] = []
        self._stopwatches: dict[tuple[str, str], _Stopwatch] = {}

    def start(self) -> None:
        self._origin = time.perf_counter()

    @property
    def is_full(self) -> bool:
        return len(self._events) >= self.LIMIT

    def watch(self, category: str, names: Iterable[str]) -> _Stopwatch:
        """Add up the time in these spans, which must be the main thread's."""
        stopwatch = _Stopwatch()
        self._stopwatches |= {(category, name): stopwatch for name in names}
        return stopwatch

    def span(self, category: str, name: str) -> AbstractContextManager[None]:
        origin = self._origin
        span = _NOTHING if origin is None or self.is_full else self._record(category, name, origin)
        stopwatch = self._stopwatches.get((category, name))
        if stopwatch is None:
            return span
        stopwatch.around = span
        return stopwatch

    def events(self, rank: int) -> list[dict[str, Any]]:
        recorded = list(self._events)  # the prefetch thread may still be adding
        threads = dict.fromkeys(thread for thread, *_ in recorded)
        numbers = {thread: number for number, thread in enumerate(threads)}
        label = {"ph": "M", "pid": rank}
        return [
            label | {"name": "process_name", "args": {"name": f"rank {rank}"}},
            *(
                label | {"name": "thread_name", "tid": numbers[t], "args": {"name": t}}
                for t in threads
            ),
            *(
                {"ph": "X", "pid": rank, "tid": numbers[thread], "cat": category, "name": name}
                | {"ts": round(start * 1e6, 1), "dur": round((end - start) * 1e6, 1)}
                for thread, category, name, start, end in recorded
            ),
        ]

    @contextmanager
    def _record(self, category: str, name: str, origin: float) -> Iterator[None]:
        start = time.perf_counter() - origin
        yield
        thread = threading.current_thread().name
        self._events.append((thread, category, name, start, time.perf_counter() - origin))
