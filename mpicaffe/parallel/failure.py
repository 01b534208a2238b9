"""Ending the whole job when any rank fails, with one message."""

import os
import sys
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from mpi4py import MPI

from mpicaffe.errors import UserError

_ROOT_PATIENCE, _PEER_PATIENCE = 1.0, 5.0  # seconds
_LONGEST_REPORT = 8000  # characters


class PeerFailure(UserError):
    """Raised on rank 0 with another rank's report, which is ready to be shown."""


class Failures:
    def __init__(self, world: MPI.Intracomm) -> None:
        self._channel = world.Dup()
        self._is_root = world.Get_rank() == 0
        self._failing = False
        # One thread at a time is inside MPI, which is all that some libraries allow.
        self.lock = threading.Lock()

    def check(self) -> None:
        """Called with the lock, by every wait."""
        if self._failing:
            raise SystemExit  # ends a thread that is still exchanging
        if self._is_root and self._channel.iprobe():
            raise PeerFailure(self._channel.recv())

    def end_job(self, report: str, status: int, show: Callable[[str], None]) -> int:
        """`show` is called once in the whole job. Returns only if all ranks have failed.

        Most mistakes stop every rank at one place, and then they exit together. Otherwise
        rank 0 shows the first report and aborts; if it stays busy, the failed rank does.
        """
        with self.lock:
            self._failing = True
        if not self._is_root:
            self._sending = self._channel.isend(report[-_LONGEST_REPORT:], dest=0)
        meeting = self._channel.Ibarrier()
        deadline = time.monotonic() + (_ROOT_PATIENCE if self._is_root else _PEER_PATIENCE)
        while not meeting.Test():
            if time.monotonic() > deadline:
                show(report)
                _abort(status)
            time.sleep(0.005)
        if self._is_root:
            show(report)
        return status


def _abort(status: int) -> NoReturn:
    sys.stderr.flush()
    time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # MPI's own notice
    MPI.COMM_WORLD.Abort(status)
