"""The layers' link to the other ranks."""

import pickle
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from mpicaffe.core.peers import Peers
from mpicaffe.core.trace import Trace

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator, Requests

T = TypeVar("T")


class MpiPeers(Peers):
    def __init__(self, world: "Communicator", trace: Trace) -> None:
        self._world, self._trace = world.duplicate(), trace
        self.rank = world.rank
        self._sending: Requests = []

    def all_reduce(self, array: np.ndarray) -> None:
        with self._trace.span("wait", "exchange"):
            self._world.add_up(array)

    def begin_all_reduce(self, array: np.ndarray) -> Callable[[], None]:
        return partial(self._wait, [self._world.begin_add_up(array)])

    def all_gather(self, value: T) -> list[T]:
        with self._trace.span("wait", "exchange"):
            return self._world.gather(value)

    def broadcast(self, value: T) -> T:
        with self._trace.span("wait", "exchange"):
            return self._world.share(value)

    def send(self, value: Any, rank: int, tag: int) -> None:
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        for part in np.array([len(message)]), message:
            self._sending.append(self._world.send_to(rank, part, tag))

    def receive(self, rank: int, tag: int) -> Any:
        with self._trace.span("wait", "exchange"):
            size = np.empty(1, int)
            self._world.receive_from(rank, size, tag, patient=True)
            message = np.empty(size[0], np.uint8)
            self._world.receive_from(rank, message, tag, patient=False)
        return pickle.loads(message.data)

    def flush(self) -> None:
        self._wait(self._sending)
        self._sending = []

    def _wait(self, requests: "Requests") -> None:
        with self._trace.span("wait", "exchange"):
            self._world.wait(requests, patient=True)
