"""Ending the whole job when any rank fails, with one message."""

import faulthandler
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, Protocol

from mpi4py import MPI

from mpicaffe.core.communicator import describe_rank
from mpicaffe.errors import UserError

_ROOT_PATIENCE, _PEER_PATIENCE, _ABORT_PATIENCE = 1.0, 5.0, 3.0  # seconds
_LONGEST_REPORT = 8000  # characters


class PeerFailure(UserError):
    """Raised with another rank's report, which is ready to be shown."""


class Abortable(Protocol):
    def abort(self) -> None: ...


class Failures:
    def __init__(self, world: MPI.Intracomm) -> None:
        self._channel, self._farewells = world.Dup(), world.Dup()
        self._rank, self._ranks = world.Get_rank(), world.Get_size()
        self._place = self._culprit = describe_rank(self._rank)
        self._departed: dict[str, list[int]] = {}  # by place: the steps that it took part in
        self._process = os.getpid()  # a forked child exits through the same code, but is no rank
        self.is_failing = False
        self.steps = 0  # the collectives begun, of those that every rank makes
        # One thread at a time is inside MPI, which is all that some libraries allow.
        self.lock = threading.Lock()
        # Their collectives wait on a device, for good if a rank has failed before its part.
        self.device_groups: weakref.WeakSet[Abortable] = weakref.WeakSet()

    def check(self) -> None:
        """Called with the lock, by every wait."""
        if self.is_failing:
            raise SystemExit  # ends a thread that is still exchanging
        if self._rank <= 1 and self._channel.iprobe():
            place, news = self._channel.recv()
            if isinstance(news, str):
                self._culprit = place
                raise PeerFailure(news)
            self._departed.setdefault(place, []).append(news)
        for place, steps in self._departed.items():
            if steps[0] < self.steps:
                self._culprit = place
                raise PeerFailure(f"{place} exited while the others still needed it")

    def leave(self) -> None:
        """Wait until all ranks exit. Those that wait for this one elsewhere end the job."""
        if os.getpid() != self._process:
            return
        with self.lock:
            if self.is_failing:
                return
            sending = self._channel.isend((self._place, self.steps), dest=int(self._rank == 0))
            requests = [sending, self._farewells.Ibarrier()]
        expected = {0: self._ranks - 1, 1: 1}.get(self._rank, 0)
        while True:
            with self.lock:
                self.check()
                if MPI.Request.Testall(requests) and len(self._departed) == expected:
                    # A process may run one job after another.
                    self._departed = {key: s[1:] for key, s in self._departed.items() if s[1:]}
                    return
            time.sleep(0.005)

    def end_job(self, report: str, status: int, show: Callable[[str], None]) -> int:
        """`show` is called once in the whole job. Returns only if all ranks have failed.

        Most mistakes stop every rank at one place, and then they exit together. Otherwise
        rank 0 shows the first report and aborts; if it stays busy, the failed rank does.
        """
        if os.getpid() != self._process:
            show(report)
            return status
        with self.lock:
            self.is_failing = True
        if self._rank:
            if len(report) > _LONGEST_REPORT:
                report = f"{report[: _LONGEST_REPORT // 2]} ... {report[-_LONGEST_REPORT // 2 :]}"
            self._sending = self._channel.isend((self._culprit, report), dest=0)
        meeting = self._channel.Ibarrier()
        deadline = time.monotonic() + (_PEER_PATIENCE if self._rank else _ROOT_PATIENCE)
        while not meeting.Test():
            if time.monotonic() > deadline:
                headline, colon, details = report.partition(":\n")
                where = "" if self._culprit in headline else f" (on {self._culprit})"
                show(headline + where + colon + details)
                self.abort(status)
            time.sleep(0.005)
        if self._rank == 0:
            show(report)
        self._abort_device_groups()
        return status

    def _abort_device_groups(self) -> None:
        """Freeing a device's memory waits for its collectives, and so does exit."""
        for group in list(self.device_groups):
            with open(os.devnull, "w") as nowhere:
                # Aborting can hang too. The launcher then ends the other ranks.
                faulthandler.dump_traceback_later(_PEER_PATIENCE, file=nowhere, exit=True)
                try:
                    group.abort()
                finally:
                    faulthandler.cancel_dump_traceback_later()

    @staticmethod
    def abort(status: int) -> NoReturn:
        with suppress(OSError, AttributeError):  # it is full, or closed
            sys.stderr.flush()
        time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 2)  # MPI's own notice
        # Without its network or its launcher, MPI may never finish aborting.
        faulthandler.dump_traceback_later(_ABORT_PATIENCE, file=nowhere, exit=True)
        MPI.COMM_WORLD.Abort(status)
