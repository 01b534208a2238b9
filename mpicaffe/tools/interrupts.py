"""Turning the signals that end a tool into one KeyboardInterrupt that cannot get lost."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_dropped = threading.Event()


@contextmanager
def interruptible() -> Iterator[None]:
    """Have a scheduler's SIGTERM or a closed terminal's SIGHUP clean up, as Ctrl-C does.

    Python drops an exception that strikes a finaliser or a hook of `fork`. Such an interrupt is
    kept for `raise_if_interrupted`.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def keep_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        if issubclass(unraisable.exc_type, KeyboardInterrupt):
            _dropped.set()
        elif not _dropped.is_set():  # else it follows from the hook that was cut short
            report(unraisable)

    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    report, sys.unraisablehook = sys.unraisablehook, keep_interrupt
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        sys.unraisablehook = report
        _dropped.clear()


def raise_if_interrupted() -> None:
    if _dropped.is_set():
        raise KeyboardInterrupt
