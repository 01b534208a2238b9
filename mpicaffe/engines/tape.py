"""Noting the calls that do a step's arithmetic, to make them again without the Python around them.

Code is *taped* if it writes arrays only through compiled kernels and the functions here, and if
nothing but shapes and options decides which calls it makes, and with which numbers.
"""

import operator
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, ParamSpec

from numpy import ndarray

P = ParamSpec("P")
Calls = list[Callable[[], object]]


class _Recorder(threading.local):
    calls: Calls | None = None


recorder = _Recorder()


@contextmanager
def recording(calls: Calls | None) -> Iterator[None]:
    """This thread's calls still run, and are added to `calls`."""
    outer, recorder.calls = recorder.calls, calls
    try:
        yield
    finally:
        recorder.calls = outer


def perform(function: Callable[P, object], /, *arguments: P.args, **options: P.kwargs) -> None:
    """A call that is noted whole, and so may do anything inside."""
    calls = recorder.calls
    if calls is None:
        function(*arguments, **options)
        return
    with recording(None):
        function(*arguments, **options)
    calls.append(partial(function, *arguments, **options))


def whole(function: Callable[P, None]) -> Callable[P, None]:
    """Makes every call of the function go through `perform`."""

    @wraps(function)
    def performing(*arguments: P.args, **options: P.kwargs) -> None:
        perform(function, *arguments, **options)

    return performing


def assign(target: ndarray, values: Any) -> None:
    perform(operator.setitem, target, ..., values)  # type: ignore[arg-type]


def add(target: ndarray, values: ndarray) -> None:
    perform(operator.iadd, target, values)
