"""Turning signals into requests. The solver puts them to a vote, so all ranks act together."""

import enum
import mmap
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Mapping

from mpicaffe.log import log


class Action(enum.Flag):
    """What a signal or the clock asks of a job."""

    NONE = 0
    SNAPSHOT = enum.auto()
    STOP = enum.auto()
    REPORT = enum.auto()
    INTERRUPT = enum.auto()  # with STOP: Ctrl-C has asked for it


EFFECTS = {"stop": Action.STOP, "snapshot": Action.SNAPSHOT, "none": Action.NONE}
TOGETHER = 1.0  # seconds, within which one signal to a whole job reaches all its processes


class SignalRequests:
    """Enter it after MPI has started, which replaces some handlers."""

    def __init__(self, effects: Mapping[signal.Signals, Action]) -> None:
        self._effects = effects
        self._pending: deque[signal.Signals] = deque()
        self._is_stopping = False
        self._process = os.getpid()
        # The time of this process's last TERM, in memory that forked workers share.
        self._terminated = memoryview(mmap.mmap(-1, 8)).cast("d")

    def __enter__(self) -> "SignalRequests":
        is_main = threading.current_thread() is threading.main_thread()
        self._replaced = {n: signal.signal(n, self._receive) for n in self._effects if is_main}
        return self

    def __exit__(self, *_: object) -> None:
        self._terminated[0] = 0
        # A scheduler's signal comes twice, once by way of the launcher, and the second one must
        # not change the exit status.
        for number, handler in self._replaced.items():
            signal.signal(
                number, signal.SIG_IGN if self._is_stopping else handler or signal.SIG_DFL
            )

    def take(self) -> Action:
        request = Action.NONE
        while self._pending:
            number = self._pending.popleft()
            log.info("Received %s", number.name)
            request |= self._effects[number]
        return request

    def _receive(self, number: int, _: object) -> None:
        if number == signal.SIGTERM and os.getpid() == self._process:
            self._terminated[0] = time.monotonic()
        self._pending.append(signal.Signals(number))
        self._is_stopping |= Action.STOP in self._effects[signal.Signals(number)]

    def _end_worker(self, wakeups: int) -> None:
        """A forked worker inherits the handler. A TERM for it alone must end it, but after one for
        the whole job the rank still needs its data, until it has stopped.
        """
        for number in iter(lambda: os.read(wakeups, 1), b""):
            if number[0] == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == self._receive:
                break
        else:
            return  # the worker has closed the pipe
        received = time.monotonic()
        time.sleep(TOGETHER)
        while self._terminated[0] > received - TOGETHER and os.getppid() == self._process:
            time.sleep(0.05)
        os._exit(128 + signal.SIGTERM)


def _listen_in_worker() -> None:
    """Python's handlers wait for the main thread, which in a Pool's worker may be stuck on a lock
    for good. So a thread hears of signals through a pipe.
    """
    requests = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if isinstance(requests, SignalRequests):
        reader, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        threading.Thread(target=requests._end_worker, args=(reader,), daemon=True).start()


os.register_at_fork(after_in_child=_listen_in_worker)
