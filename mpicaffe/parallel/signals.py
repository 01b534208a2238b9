"""Turning signals into requests. The solver puts them to a vote, so all ranks act together."""

import signal
from collections import deque

from mpicaffe.solvers.solver import Request

EFFECTS = {"stop": Request.STOP, "snapshot": Request.SNAPSHOT, "none": Request.NONE}


class SignalRequests:
    """Create it after MPI has started, which replaces some handlers."""

    def __init__(self, effects: dict[signal.Signals, Request]) -> None:
        self._pending: deque[Request] = deque()
        for number, effect in effects.items():
            signal.signal(number, lambda *_, effect=effect: self._pending.append(effect))  # type: ignore[misc]

    def take(self) -> Request:
        request = Request.NONE
        while self._pending:
            request |= self._pending.popleft()
        return request
