"""Showing how far long work has got: a bar on a terminal, and plain lines anywhere else."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from mpicaffe.log import log
from mpicaffe.tools.interrupts import raise_if_interrupted

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_BAR_WIDTH = 24
_ERASE = "\r\x1b[K"


def format_duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}"


class Meter:
    """`describe` gives the text that follows the count. It is called only when that is shown."""

    def __init__(
        self, total: int, describe: Callable[[], str], line_seconds: float, *, bar: bool = True
    ) -> None:
        self._total, self._describe = total, describe
        self._has_bar = bar and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._interval = _REDRAW_SECONDS if self._has_bar else line_seconds
        self._shown_at = time.monotonic()
        self._line = ""
        # The log scrolls above the bar.
        self._hooks = _Hook(self._erase), _Hook(self._draw)
        if self._has_bar:
            log.handlers = [self._hooks[0], *log.handlers, self._hooks[1]]

    def update(self, done: int, *, at_once: bool = False) -> None:
        now = time.monotonic()
        if not at_once and now - self._shown_at < self._interval:
            return
        self._shown_at = now
        share = min(done / max(self._total, 1), 1)
        text = f"{done}/{self._total} ({int(100 * share)}%){self._describe()}"
        if not self._has_bar:
            log.info("Progress: %s", text)
            return
        # A line that wraps cannot be erased.
        columns = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        width = min(_BAR_WIDTH, columns - len(text) - 3)
        bar = f"[{'#' * int(share * width):.<{width}}] " if width > 4 else ""
        self._line = (bar + text)[:columns]
        self._draw()

    def close(self) -> None:
        self._erase()
        self._line = ""
        log.handlers = [handler for handler in log.handlers if handler not in self._hooks]

    def _erase(self) -> None:
        if self._line:
            print(end=_ERASE, file=sys.stderr, flush=True)

    def _draw(self) -> None:
        if self._line:
            print(_ERASE + self._line, end="\r", file=sys.stderr, flush=True)


class _Hook(logging.Handler):
    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def emit(self, record: logging.LogRecord) -> None:
        self._action()


def track(items: Iterable[T], total: int, unit: str) -> Iterator[T]:
    """Pass `items` on, showing their count, their rate and the time left."""
    began, done = time.monotonic(), 0

    def describe() -> str:
        rate = done / (time.monotonic() - began)
        return f", {rate:.0f} {unit}/s, {format_duration(max(total - done, 0) / rate)} left"

    with closing(Meter(total, describe, line_seconds=10)) as meter:
        for done, item in enumerate(items, 1):
            yield item
            raise_if_interrupted()
            meter.update(done)
