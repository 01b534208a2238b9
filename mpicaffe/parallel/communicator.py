"""MPI collectives that leave the processor to others while they wait."""

import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.trace import Trace
from mpicaffe.parallel.failure import Failures

T = TypeVar("T")
Pending = list[MPI.Request]

_MESSAGE_ELEMENTS = 1 << 18  # bounds MPI's temporary buffers, and keeps counts below 2**31
_MESSAGES_IN_FLIGHT = 4  # so that the link stays busy while one of them waits for a reply
_SMALL_BYTES = 4096  # such messages are sent without waiting for the receiver
_YIELD_SECONDS = 200e-6  # poll eagerly for this long, then sleep between polls
_LONGEST_SLEEP = 2e-3
_LOST_SLICE = 1e-3  # a yield that takes this many seconds shows that the core is busy
_NAP_SECONDS, _NAPS = 2e-3, 16
_BUSY_POLL = 12e-6  # a poll that takes this many seconds has moved data, and more may be waiting
_IDLE_POLLS, _MOST_POLLS = 2, 64  # in a row


class MpiCommunicator(Communicator):
    """All ranks of the job, or some of them."""

    def __init__(
        self,
        group: MPI.Intracomm | None = None,
        failures: Failures | None = None,
        *,
        in_step: bool = True,
    ) -> None:
        """`in_step` says that all ranks of the job make equally many calls on their groups."""
        group = group or MPI.COMM_WORLD.Dup()  # users' code may have its own use for the original
        self._group, self._in_step = group, in_step
        self.rank, self.ranks = group.Get_rank(), group.Get_size()
        self.failures = failures or Failures(group)
        self._lock = self.failures.lock
        self.trace = Trace()  # of its waits
        self._sending: Pending = []

    @property
    def library(self) -> str:
        name, version = MPI.get_vendor()
        return f"{name} {'.'.join(map(str, version))}"

    @cached_property
    def host(self) -> "MpiCommunicator":
        group = self._call(self._group.Split_type, MPI.COMM_TYPE_SHARED)
        return MpiCommunicator(group, self.failures)

    @cached_property
    def counterparts(self) -> "MpiCommunicator":
        """The ranks that have this one's place on their hosts. All must first ask together."""
        group = self._call(self._group.Split, self.host.rank)
        return MpiCommunicator(group, self.failures, in_step=False)

    @cached_property
    def background(self) -> "MpiCommunicator":
        return MpiCommunicator(self.private_channel(), self.failures)

    def private_channel(self) -> MPI.Intracomm:
        """A duplicate of MPI's own object. Hold `failures.lock` while using it."""
        return self._call(self._group.Dup)

    def broadcast(self, value: T) -> T:
        return self._call(self._group.bcast, value)

    def broadcast_array(self, array: np.ndarray) -> None:
        self.barrier()
        self._stream(self._start(self._group.Ibcast, piece) for piece in _pieces(array))

    def gather(self, value: T) -> list[T]:
        return self._call(self._group.gather, value) or []

    def all_gather(self, value: T) -> list[T]:
        return self._call(self._group.allgather, value)

    def all_gather_array(self, part: np.ndarray, received: np.ndarray) -> None:
        """Row r of `received` becomes rank r's `part`."""
        self.wait([self._start(self._group.Iallgather, part, received)])

    def all_to_all(self, parts: np.ndarray, received: np.ndarray) -> None:
        """Send row r of `parts` to rank r. Row r of `received` comes from rank r."""
        self.wait([self._start(self._group.Ialltoall, parts, received)])

    def all_reduce(self, array: np.ndarray) -> None:
        if array.nbytes <= _SMALL_BYTES:
            self.begin_all_reduce(array)()
            return
        self.barrier()  # sleep until all ranks have come; after that, every poll moves data
        self._stream(self._start(self._group.Iallreduce, MPI.IN_PLACE, p) for p in _pieces(array))

    def begin_all_reduce(self, array: np.ndarray) -> Callable[[], None]:
        request = self._start(self._group.Iallreduce, MPI.IN_PLACE, array)
        return partial(self.wait, [request], patient=True)

    def send(self, value: Any, rank: int, tag: int) -> None:
        message = np.frombuffer(pickle.dumps(value), np.uint8)
        with self._lock:
            for part in np.array([len(message)]), message:
                self._sending.append(self._group.Isend(part, rank, tag))

    def receive(self, rank: int, tag: int) -> Any:
        size = self._receive_into(np.empty(1, int), rank, tag, patient=True)[0]
        return pickle.loads(self._receive_into(np.empty(size, np.uint8), rank, tag).data)

    def flush(self) -> None:
        self.wait(self._sending, patient=True)
        self._sending = []

    def send_to_each(self, arrays: Sequence[np.ndarray], tag: int) -> Pending:
        """Begin to send `arrays[r]` to each other rank r."""
        return self._start_with_each(self._group.Isend, arrays, tag)

    def receive_from_each(self, arrays: Sequence[np.ndarray], tag: int) -> Pending:
        """Begin to receive `arrays[r]` from each other rank r."""
        return self._start_with_each(self._group.Irecv, arrays, tag)

    def wait(self, requests: Pending, *, patient: bool = False) -> None:
        """`patient` is for a wait that may be long, and sleeps between polls."""
        began, naps = time.perf_counter(), 0
        with self.trace.span("wait", "exchange"):
            while not self._poll(requests, 1 if patient else _MOST_POLLS):
                waited = time.perf_counter() - began
                if patient and waited > _YIELD_SECONDS:
                    time.sleep(min(waited / 16, _LONGEST_SLEEP))
                elif naps:
                    naps -= 1
                    time.sleep(_NAP_SECONDS)
                else:
                    os.sched_yield()
                    # On a busy core a yield loses whole time slices; a sleeper wakes on time.
                    if not patient and time.perf_counter() - began - waited > _LOST_SLICE:
                        naps = _NAPS

    def barrier(self) -> None:
        self.wait([self._start(self._group.Ibarrier)], patient=True)

    def _call(self, collective: Callable[..., Any], *arguments: Any) -> Any:
        """A blocking collective spins and hears of no failure, so it starts once all are there."""
        self.barrier()
        with self._lock:
            return collective(*arguments)

    def _receive_into(
        self, array: np.ndarray, rank: int, tag: int, *, patient: bool = False
    ) -> np.ndarray:
        with self._lock:
            request = self._group.Irecv(array, rank, tag)
        self.wait([request], patient=patient)
        return array

    def _stream(self, requests: Iterable[MPI.Request]) -> None:
        """Keep a few messages under way. `requests` must be lazy, and start each on demand."""
        flying: deque[MPI.Request] = deque()
        for request in requests:
            flying.append(request)
            if len(flying) == _MESSAGES_IN_FLIGHT:
                self.wait([flying.popleft()])
        self.wait(list(flying))

    def _start(self, start: Callable[..., MPI.Request], *arguments: Any) -> MPI.Request:
        with self._lock:
            self.failures.steps += self._in_step
            return start(*arguments)

    def _start_with_each(
        self, start: Callable[..., MPI.Request], arrays: Sequence[np.ndarray], tag: int
    ) -> Pending:
        """Each rank begins with the next, so that they do not all send to the same one."""
        others = (rank % self.ranks for rank in range(self.rank + 1, self.rank + self.ranks))
        return [self._start(start, arrays[rank], rank, tag) for rank in others]

    def _poll(self, requests: Pending, most: int) -> bool:
        """Whether all are done. MPI moves only some data in one call, so it gets up to `most`."""
        with self._lock:
            self.failures.check()
            idle = 0
            for _ in range(most):
                began = time.perf_counter()
                if MPI.Request.Testall(requests):
                    return True
                idle = 0 if time.perf_counter() - began > _BUSY_POLL else idle + 1
                if idle == _IDLE_POLLS:
                    break
            return False


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(array), _MESSAGE_ELEMENTS):
        yield array[start : start + _MESSAGE_ELEMENTS]
