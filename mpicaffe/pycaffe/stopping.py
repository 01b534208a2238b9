"""Stopping a script, in a solver's call or in its own code. See docs/pycaffe.md."""

import os
import signal
import threading
import time
from collections.abc import Mapping
from typing import NoReturn, Protocol

from mpicaffe.log import log
from mpicaffe.parallel.signals import TOGETHER, Action, SignalRequests

_GRACE_SECONDS = 5.0  # for the script to reach a solver's call, where all ranks stop together
_TICK = 0.2  # seconds


class Stopped(BaseException):
    """Ends the script. Like SystemExit, it passes `except Exception`."""


class Interrupted(Stopped, KeyboardInterrupt):
    """The stop that Ctrl-C asks for, which a script may catch."""


class SolverActivity(Protocol):
    """What the script's solvers have done."""

    calls: int  # how many calls of a solver are under way

    @property
    def is_unsaved(self) -> bool: ...

    @property
    def is_mid_iteration(self) -> bool: ...

    @property
    def is_out_of_time(self) -> bool: ...


class ScriptSignals(SignalRequests):
    """Leaves a stop to the solver's vote if it can, and otherwise raises in the main thread.

    A handler that the script installs replaces this one.
    """

    def __init__(
        self, effects: Mapping[signal.Signals, Action], work: SolverActivity, rank: int, ranks: int
    ) -> None:
        if effects[signal.SIGINT] is Action.STOP:
            effects = {**effects, signal.SIGINT: Action.STOP | Action.INTERRUPT}
        super().__init__(effects)
        self.stop: Stopped | None = None  # the last that was raised
        self.is_agreed = False  # whether all ranks have raised it
        self.has_ended = False  # once the script has, nothing is left to stop
        self._work, self._rank, self._is_alone = work, rank, ranks == 1
        self._received: dict[int, float] = {}  # when each signal to stop first came
        self._is_due = False
        self._raised_at = -TOGETHER
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="stopping", daemon=True)

    def __enter__(self) -> "ScriptSignals":
        super().__enter__()
        if self._rank == 0:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        if self._thread.is_alive():
            self._thread.join()
        self._is_stopping |= self.stop is not None
        super().__exit__()

    def leave_to_worker(self, *, wholly: bool) -> None:
        """Restore a forked child's handlers: all, or only SIGINT's if it may be loading data."""
        for number, handler in self._replaced.items():
            if (wholly or number == signal.SIGINT) and signal.getsignal(number) == self._receive:
                signal.signal(number, handler or signal.SIG_DFL)

    def require_running(self) -> None:
        """A bare `except` does not cancel a stop. Catching KeyboardInterrupt does."""
        if isinstance(self.stop, Interrupted):
            self.stop, self.is_agreed = None, False
        elif self.stop:
            raise self.stop

    def obey(self, request: Action) -> NoReturn:
        """Stop the script. All ranks call this after the solver has stopped."""
        if threading.current_thread() is not threading.main_thread():
            self._wake_main_thread()
        self._raise(is_interrupt=Action.INTERRUPT in request, is_agreed=True)

    @property
    def _is_ending(self) -> bool:
        return self.has_ended or not isinstance(self.stop, Interrupted | None)

    def _receive(self, number: int, frame: object) -> None:
        if self._is_due:
            self._is_due = False
            if not (self._work.calls or self.has_ended):
                self._raise(is_interrupt=signal.SIGINT in self._received, is_agreed=self.is_agreed)
            return
        now, work = time.monotonic(), self._work
        is_interrupt = number == signal.SIGINT
        if os.getpid() != self._process or Action.STOP not in self._effects[signal.Signals(number)]:
            super()._receive(number, frame)
            return
        if now - self._raised_at < TOGETHER:  # the same one again, by way of the launcher
            return
        super()._receive(number, frame)
        if now - self._received.setdefault(number, now) > TOGETHER:
            self._insist(number)
        elif self._is_ending:
            return
        elif not (work.calls or work.is_unsaved):
            self._raise(is_interrupt=is_interrupt)
        elif is_interrupt and self._is_alone and not (work.calls or work.is_mid_iteration):
            self._raise(is_interrupt=True)

    def _insist(self, number: int) -> None:
        """A second Ctrl-C or TERM does what it does to any Python program."""
        if number == signal.SIGINT:
            self._forget()
            raise KeyboardInterrupt
        if number == signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _raise(self, *, is_interrupt: bool, is_agreed: bool = False) -> NoReturn:
        self.take()  # for its lines in the log
        if is_interrupt:
            self._forget()
        self.stop, self.is_agreed = Interrupted() if is_interrupt else Stopped(), is_agreed
        self._raised_at = time.monotonic() if not self._is_alone else -TOGETHER
        raise self.stop

    def _forget(self) -> None:
        """The script may catch the interrupt, and go on."""
        self.take()
        self._received.pop(signal.SIGINT, None)
        self._is_stopping = False

    def _watch(self) -> None:
        work = self._work
        while not self._done.wait(_TICK):
            if self._is_ending or work.calls or work.is_mid_iteration:
                continue
            since = min(self._received.copy().values(), default=None)
            if since is not None and time.monotonic() - since > _GRACE_SECONDS:
                self._wake_main_thread()
            elif work.is_out_of_time:
                log.info("The time limit is near: stopping")
                self._wake_main_thread()

    def _wake_main_thread(self) -> None:
        """Send the main thread a signal, which also ends a sleep or a read."""
        ours = [number for number in self._effects if signal.getsignal(number) == self._receive]
        if ours and (main := threading.main_thread().ident):
            self._is_due = True
            signal.pthread_kill(main, ours[-1])
