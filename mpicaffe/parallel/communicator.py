"""MPI collectives that leave the processor to others while they wait, and a way to fail."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

import numpy as np
from mpi4py import MPI

from mpicaffe.errors import UserError

T = TypeVar("T")

_MESSAGE_ELEMENTS = 1 << 20  # bounds MPI's temporary buffers, and keeps counts below 2**31
_YIELD_SECONDS = 200e-6  # poll eagerly for this long, then sleep between polls
_LONGEST_SLEEP = 2e-3
_ROOT_PATIENCE, _PEER_PATIENCE = 1.0, 5.0  # seconds: see `fail`


class PeerFailure(UserError):
    """Raised on rank 0 with another rank's report, which is ready to be shown."""


class Communicator:
    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD
        self.rank, self.ranks = self._world.Get_rank(), self._world.Get_size()
        self.library = "{} {}".format(MPI.get_vendor()[0], ".".join(map(str, MPI.get_vendor()[1])))
        self._failures = self._world.Dup()
        self._host = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        # One thread at a time is inside MPI, which is all that some libraries allow.
        self._lock = threading.Lock()
        self._failing = False

    def gather_on_host(self, value: T) -> list[T]:
        self.barrier()
        with self._lock:
            return self._host.allgather(value)

    def gather(self, value: T) -> list[T]:
        self.barrier()
        with self._lock:
            return self._world.allgather(value)

    def share(self, value: T) -> T:
        self.barrier()
        with self._lock:
            return self._world.bcast(value)

    def broadcast(self, array: np.ndarray) -> None:
        self.barrier()
        for piece in _pieces(array):
            self._run(self._world.Ibcast, piece, patient=False)

    def add_up(self, array: np.ndarray) -> None:
        """Replace a flat array by its sum over the ranks."""
        # Sleep until all ranks have come; after that, every poll moves data.
        self.barrier()
        for piece in _pieces(array):
            self._run(self._world.Iallreduce, MPI.IN_PLACE, piece, patient=False)

    def barrier(self) -> None:
        self._run(self._world.Ibarrier, patient=True)

    def fail(self, report: str, status: int, show: Callable[[str], None]) -> int:
        """End the job, with `show` called once in all of it. Returns only if all ranks failed.

        Most mistakes stop every rank at one place, and then they exit together. Otherwise
        rank 0 shows the first report and aborts; if it stays busy, the failed rank does.
        """
        with self._lock:
            self._failing = True
            sent = self._failures.isend(report[-8000:], dest=0) if self.rank else None
            meeting = self._failures.Ibarrier()
        deadline = time.monotonic() + (_PEER_PATIENCE if self.rank else _ROOT_PATIENCE)
        while not meeting.Test():
            if time.monotonic() > deadline:
                show(report)
                self._abort(status)
            time.sleep(0.005)
        if self.rank == 0:
            show(report)
            sys.stderr.flush()
        del sent
        return status

    def _abort(self, status: int) -> NoReturn:
        sys.stderr.flush()
        time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # MPI's own notice
        self._world.Abort(status)

    def _run(self, start: Callable[..., Any], *arguments: Any, patient: bool) -> None:
        with self._lock:
            request = start(*arguments)
        began = time.perf_counter()
        while not self._poll(request):
            waited = time.perf_counter() - began
            if patient and waited > _YIELD_SECONDS:
                time.sleep(min(waited / 16, _LONGEST_SLEEP))
            else:
                os.sched_yield()

    def _poll(self, request: MPI.Request) -> bool:
        with self._lock:
            if self._failing:
                raise SystemExit  # ends a thread that is still exchanging
            if request.Test():
                return True
            if self.rank == 0 and self._failures.iprobe():
                raise PeerFailure(self._failures.recv())
            return False


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(array), _MESSAGE_ELEMENTS):
        yield array[start : start + _MESSAGE_ELEMENTS]
