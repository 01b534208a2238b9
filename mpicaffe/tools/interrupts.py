"""Turning the signals that end a tool into a KeyboardInterrupt that cannot get lost."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_received: list[int] = []


@contextmanager
def interruptible() -> Iterator[None]:
    """Have a scheduler's SIGTERM or a closed terminal's SIGHUP clean up, as Ctrl-C does.

    The exception vanishes if it strikes a finaliser, a hook of `fork`, or a library's bare
    `except`. So the signal is also kept for `raise_if_interrupted`.
    """
    defaults = (signal.SIG_DFL, signal.default_int_handler)
    numbers = [number for number in _ENDING if signal.getsignal(number) in defaults]
    if not numbers or threading.current_thread() is not threading.main_thread():
        yield
        return
    report = sys.unraisablehook
    sys.unraisablehook = lambda unraisable: None if _received else report(unraisable)
    replaced = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
        sys.unraisablehook = report
        _received.clear()


def raise_if_interrupted() -> None:
    if _received:
        raise KeyboardInterrupt


def _interrupt(number: int, frame: object) -> NoReturn:
    _received.append(number)
    raise KeyboardInterrupt
