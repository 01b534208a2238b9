"""Showing how far long work has got: a bar on a terminal, and plain lines anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import Any, TypeVar

from mpicaffe.log import log
from mpicaffe.tools.interrupts import raise_if_interrupted

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 24


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}"


class ProgressBar:
    """`describe` gives the text that follows the count. It is called only when that is shown."""

    def __init__(
        self, total: int, describe: Callable[[], str], line_seconds: float, *, bar: bool = True
    ) -> None:
        self._total, self._describe = total, describe
        self._cleanup = ExitStack()
        has_bar = bar and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._bar = self._open_bar() if has_bar else None
        self._interval = _REDRAW_SECONDS if has_bar else line_seconds
        self._shown_at = time.monotonic()

    def update(self, done: int, *, at_once: bool = False) -> None:
        now = time.monotonic()
        if not at_once and now - self._shown_at < self._interval:
            return
        self._shown_at = now
        percent = min(100 * done // max(self._total, 1), 100)
        text = f"{done}/{self._total} ({percent}%){self._describe()}"
        if self._bar is None:
            log.info("Progress: %s", text)
            return
        columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        self._bar.ncols = min(columns - 1, len("[] ") + _BAR_WIDTH + len(text))
        self._bar.n = min(done, self._total)
        self._bar.bar_format = "[{bar}] " + text
        self._bar.refresh()

    def close(self) -> None:
        self._cleanup.close()

    def _open_bar(self) -> Any:
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm

        tqdm.set_lock(threading.RLock())  # its own lock is a semaphore in /dev/shm
        filters = [each for handler in log.handlers for each in handler.filters]
        self._cleanup.enter_context(logging_redirect_tqdm([log]))  # the log scrolls above the bar
        log.handlers[-1].filters = filters
        # A terminal may give its size as 0, and tqdm would then hide the bar.
        bar = tqdm(total=self._total, bar_format=" ", ascii=".#", leave=False, ncols=80, nrows=24)
        return self._cleanup.enter_context(bar)


def track(items: Iterable[T], total: int, unit: str) -> Iterator[T]:
    """Pass `items` on, showing their count, their rate and the time left."""
    began, done = time.monotonic(), 0

    def describe() -> str:
        rate = done / (time.monotonic() - began)
        return f", {rate:.0f} {unit}/s, {format_duration(max(total - done, 0) / rate)} left"

    with closing(ProgressBar(total, describe, line_seconds=10)) as bar:
        for done, item in enumerate(items, 1):
            yield item
            raise_if_interrupted()
            bar.update(done)
