"""MPI collectives that leave the processor to others while they wait."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

from mpicaffe.parallel.failure import Failures

T = TypeVar("T")
Requests = list[MPI.Request]

_MESSAGE_ELEMENTS = 1 << 18  # bounds MPI's temporary buffers, and keeps counts below 2**31
_MESSAGES_IN_FLIGHT = 4  # so that the link stays busy while one of them waits for a reply
_SMALL_BYTES = 4096  # such messages are sent without waiting for the receiver
_YIELD_SECONDS = 200e-6  # poll eagerly for this long, then sleep between polls
_LONGEST_SLEEP = 2e-3
_LOST_SLICE = 1e-3  # a yield that takes this many seconds shows that the core is busy
_NAP_SECONDS, _NAPS = 2e-3, 16
_BUSY_POLL = 12e-6  # a poll that takes this many seconds has moved data, and more may be waiting
_IDLE_POLLS, _MOST_POLLS = 2, 64  # in a row


class Communicator:
    """All ranks of the job, or some of them."""

    def __init__(
        self,
        group: MPI.Intracomm = MPI.COMM_WORLD,
        failures: Failures | None = None,
        *,
        in_step: bool = True,
    ) -> None:
        """`in_step` says that all ranks of the job make equally many calls on their groups."""
        self._in_step = in_step
        self._group = group
        self.rank, self.ranks = group.Get_rank(), group.Get_size()
        self.failures = failures or Failures(group)
        self._lock = self.failures.lock

    @property
    def library(self) -> str:
        name, version = MPI.get_vendor()
        return f"{name} {'.'.join(map(str, version))}"

    @cached_property
    def host(self) -> "Communicator":
        """The ranks on this host. All ranks must first ask for it together."""
        return Communicator(self._call(self._group.Split_type, MPI.COMM_TYPE_SHARED), self.failures)

    @cached_property
    def counterparts(self) -> "Communicator":
        """The ranks that have this one's place on their hosts, on the same terms."""
        group = self._call(self._group.Split, self.host.rank)
        return Communicator(group, self.failures, in_step=False)

    def duplicate(self) -> "Communicator":
        """The same ranks, for collectives that are in no fixed order with this one's."""
        return Communicator(self._call(self._group.Dup), self.failures)

    def private_channel(self) -> MPI.Intracomm:
        """For messages between single ranks. Hold `failures.lock` while using it."""
        return self._call(self._group.Dup)

    def gather(self, value: T) -> list[T]:
        return self._call(self._group.allgather, value)

    def gather_to_root(self, value: T) -> list[T]:
        """Empty on all ranks but 0."""
        return self._call(self._group.gather, value) or []

    def share(self, value: T) -> T:
        return self._call(self._group.bcast, value)

    def broadcast(self, array: np.ndarray) -> None:
        self.barrier()
        self._stream(self._start(self._group.Ibcast, piece) for piece in _pieces(array))

    def add_up(self, array: np.ndarray) -> None:
        """Replace a flat array by its sum over the ranks."""
        if array.nbytes <= _SMALL_BYTES:
            self._wait([self.begin_add_up(array)], patient=True)
            return
        self.barrier()  # sleep until all ranks have come; after that, every poll moves data
        self._stream(map(self.begin_add_up, _pieces(array)))

    def begin_add_up(self, array: np.ndarray) -> MPI.Request:
        return self._start(self._group.Iallreduce, MPI.IN_PLACE, array)

    def deal_out(self, parts: np.ndarray, received: np.ndarray) -> None:
        """Send row r of `parts` to rank r. Row r of `received` comes from rank r."""
        self._run(self._group.Ialltoall, parts, received, patient=False)

    def collect(self, part: np.ndarray, received: np.ndarray) -> None:
        """Row r of `received` becomes rank r's `part`."""
        self._run(self._group.Iallgather, part, received, patient=False)

    def send(self, arrays: Sequence[np.ndarray], tag: int) -> Requests:
        """Begin to send `arrays[r]` to each other rank r."""
        return self._start_with_each(self._group.Isend, arrays, tag)

    def receive(self, arrays: Sequence[np.ndarray], tag: int) -> Requests:
        """Begin to receive `arrays[r]` from each other rank r."""
        return self._start_with_each(self._group.Irecv, arrays, tag)

    def send_to(self, rank: int, array: np.ndarray, tag: int) -> MPI.Request:
        with self._lock:
            return self._group.Isend(array, rank, tag)

    def receive_from(self, rank: int, array: np.ndarray, tag: int, *, patient: bool) -> None:
        with self._lock:
            request = self._group.Irecv(array, rank, tag)
        self._wait([request], patient=patient)

    def wait(self, requests: Requests, *, patient: bool = False) -> None:
        """`patient` is for a wait that may be long, and sleeps between polls."""
        self._wait(requests, patient=patient)

    def barrier(self) -> None:
        self._run(self._group.Ibarrier, patient=True)

    def _call(self, collective: Callable[..., Any], *arguments: Any) -> Any:
        """A blocking collective spins and hears of no failure, so it starts once all are there."""
        self.barrier()
        with self._lock:
            return collective(*arguments)

    def _run(self, start: Callable[..., MPI.Request], *arguments: Any, patient: bool) -> None:
        self._wait([self._start(start, *arguments)], patient=patient)

    def _stream(self, requests: Iterable[MPI.Request]) -> None:
        """`requests` starts each one only when it is asked for."""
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
    ) -> Requests:
        """Each rank begins with the next, so that they do not all send to the same one."""
        others = (rank % self.ranks for rank in range(self.rank + 1, self.rank + self.ranks))
        return [self._start(start, arrays[rank], rank, tag) for rank in others]

    def _wait(self, requests: Requests, *, patient: bool) -> None:
        began, naps = time.perf_counter(), 0
        while not self._poll(requests, 1 if patient else _MOST_POLLS):
            waited = time.perf_counter() - began
            if patient and waited > _YIELD_SECONDS:
                time.sleep(min(waited / 16, _LONGEST_SLEEP))
            elif naps:
                naps -= 1
                time.sleep(_NAP_SECONDS)
            else:
                os.sched_yield()
                # On a busy core a yield loses whole time slices, while a sleeper wakes on time.
                if not patient and time.perf_counter() - began - waited > _LOST_SLICE:
                    naps = _NAPS

    def _poll(self, requests: Requests, most: int) -> bool:
        """One poll moves only part of what has piled up."""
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
