"""What signals and the clock ask of a job. The ranks vote, so that all act at one iteration."""

import time
from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_

from mpicaffe.core.communicator import Communicator
from mpicaffe.parallel.signals import Action

_POLL_SECONDS = 0.2
_KINDS = tuple(Action)


class Requests:
    """Either all ranks have sources, or none has."""

    def __init__(self, communicator: Communicator) -> None:
        self.sources: list[Callable[[], Action]] = []
        self._communicator = communicator
        self.begin_polling()

    def votes(self) -> list[float]:
        """1 for each action that this rank asks for. They travel in the loss's all-reduce."""
        request = self._take()
        return [float(kind in request) for kind in _KINDS] if request else [0.0] * len(_KINDS)

    @staticmethod
    def outcome(mean_votes: Sequence[float]) -> Action:
        if not any(mean_votes):
            return Action.NONE
        return _union([kind for kind, vote in zip(_KINDS, mean_votes, strict=True) if vote])

    def begin_polling(self) -> None:
        self._stride, self._calls, self._began = 1, 0, time.perf_counter()

    def poll(self) -> Action:
        """For a test, which has no all-reduce to carry votes. Only some calls make ranks meet."""
        self._calls += 1
        if self._calls < self._stride or not self.sources:
            return Action.NONE
        own = self._take(), time.perf_counter() - self._began
        requests, seconds = zip(*self._communicator.all_gather(own), strict=True)
        fitting = int(self._calls * _POLL_SECONDS / max(*seconds, 1e-6))
        self._stride = max(1, min(fitting, 2 * self._stride))
        self._calls, self._began = 0, time.perf_counter()
        return _union(requests)

    def _take(self) -> Action:
        return _union([source() for source in self.sources])


def _union(requests: Sequence[Action]) -> Action:
    return reduce(or_, filter(None, requests), Action.NONE)
