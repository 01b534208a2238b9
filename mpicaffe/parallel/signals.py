"""Turning signals into requests. The solver puts them to a vote, so all ranks act together."""

import os
import signal
import threading
from collections import deque
from collections.abc import Mapping

from mpicaffe.log import log
from mpicaffe.solvers.requests import Request

EFFECTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


class SignalRequests:
    """Enter it after MPI has started, which replaces some handlers."""

    def __init__(self, effects: Mapping[signal.Signals, Request]) -> None:
        self._effects = effects
        self._pending: deque[signal.Signals] = deque()
        self._is_stopping = False
        self._process = os.getpid()

    def __enter__(self) -> "SignalRequests":
        is_main = threading.current_thread() is threading.main_thread()
        self._replaced = {n: signal.signal(n, self._receive) for n in self._effects if is_main}
        return self

    def __exit__(self, *_: object) -> None:
        # A scheduler's signal comes twice, once by way of the launcher, and the second one must
        # not change the exit status.
        for number, handler in self._replaced.items():
            signal.signal(
                number, signal.SIG_IGN if self._is_stopping else handler or signal.SIG_DFL
            )

    def take(self) -> Request:
        request = Request.NONE
        while self._pending:
            number = self._pending.popleft()
            log.info("Received %s", number.name)
            request |= self._effects[number]
        return request

    def _receive(self, number: int, _: object) -> None:
        if os.getpid() != self._process and number == signal.SIGTERM:
            # A forked worker has inherited this handler, and its owner ends it with TERM.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        self._pending.append(signal.Signals(number))
        self._is_stopping |= self._effects[signal.Signals(number)] is Request.STOP
