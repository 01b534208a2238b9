"""The thread that ends a job which has stopped making progress, and says who holds it up.

Nothing is sent while the job runs. A rank that has been idle for too long asks for news: rank 0
asks all the others, and they ask rank 0. Time is counted in the thread's own ticks, so that a job
which the scheduler suspends as a whole is not taken for a stalled one.
"""

import faulthandler
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from mpicaffe.log import log
from mpicaffe.parallel import sentinel

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

_LONGEST_TICK, _ANSWER_SECONDS = 0.5, 3.0
_SENTINEL_SECONDS = 4 * _ANSWER_SECONDS  # after the limit: any rank that still runs speaks first
_WAITS_IN, _COMPILES_IN = "mpicaffe.parallel.communicator", "mpicaffe.engines.cpu.code_cache"
_MOST_NAMED = 8  # ranks


@dataclass(frozen=True)
class Status:
    idle: float  # seconds without progress
    is_waiting: bool  # for other ranks
    stacks: str = ""


def verdict(statuses: Mapping[int, Status], places: Sequence[str], limit: float) -> str | None:
    """Why the job is stalled, from the ranks that have answered. None if it is only slow."""
    hung = [rank for rank, s in statuses.items() if s.idle >= limit and not s.is_waiting]
    silent = [rank for rank in range(len(places)) if rank not in statuses]
    if silent:
        return (
            f"no answer from {_name(silent, places)}: "
            "the process is frozen, or its host or the network is down"
        )
    if hung:
        return f"{_name(hung, places)} hangs, here:\n{statuses[min(hung)].stacks}"
    if all(status.idle >= limit for status in statuses.values()):
        return f"every rank waits for another, so a link may be down:\n{statuses[0].stacks}"
    return None


class Watchdog:
    """All ranks enter it together. With a `limit` of 0 it only watches the launcher."""

    def __init__(
        self, world: "MpiCommunicator | None", places: Sequence[str], limit: float
    ) -> None:
        self.progress: Callable[[], object] = lambda: None  # changes while this rank works
        self._world, self._places, self._limit = world, places, limit
        self._rank = world.rank if world else 0
        self._channel = world.private_channel() if world else None
        self._tick = min(_LONGEST_TICK, limit / 4) if limit else _LONGEST_TICK
        self._idle = 0.0
        self._since_asking: float | None = None
        self._answers: dict[int, Status] = {}
        self._unsent: list[tuple[int, Status | None]] = []
        self._sending: list[Any] = []
        self._launcher = os.getppid()
        self._sentinel: subprocess.Popen[bytes] | None = None
        self._is_paused = self._is_armed = False
        self._arming = threading.Lock()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)

    def __enter__(self) -> "Watchdog":
        if self._limit:
            self._show_life()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        faulthandler.cancel_dump_traceback_later()
        if self._sentinel:
            with self._sentinel:
                self._sentinel.kill()

    def pause(self) -> None:
        """Until `resume`, this rank may take any time, even while holding the GIL."""
        with self._arming:
            self._is_paused = True
            self._disarm()

    def resume(self) -> None:
        self._is_paused = False

    def _watch(self) -> None:
        seen = None
        while not self._done.wait(self._tick):
            if self._world and os.getppid() != self._launcher:
                os._exit(1)  # ranks that outlived their launcher would keep the prefix locked
            if not self._limit:
                continue
            self._show_life()
            # At the start, importing a library from a slow file server is progress too.
            now = self.progress(), len(sys.modules), self._world and self._world.failures.steps
            if now != seen or self._is_paused or _any_thread_in(_COMPILES_IN):
                seen, self._idle, self._since_asking = now, 0.0, None
            else:
                self._idle += self._tick
            self._converse()
            if self._since_asking is not None:
                self._since_asking += self._tick
                self._judge(self._since_asking)

    def _start_sentinel(self) -> None:
        message = self._explain(f"{self._places[self._rank]} hangs in native code, and is killed")
        arguments = map(str, (os.getpid(), self._limit + _SENTINEL_SECONDS, message))
        self._sentinel = subprocess.Popen(
            [sys.executable, "-I", "-S", sentinel.__file__, *arguments],
            stdin=subprocess.PIPE,
            bufsize=0,
        )

    def _show_life(self) -> None:
        """If native code hangs while holding the GIL, this thread cannot report it. Then
        the stacks are dumped, and the sentinel ends the process.
        """
        with self._arming:
            if self._is_paused:
                self._disarm()
                return
            self._is_armed = True
            if not self._sentinel:
                self._start_sentinel()
            if sys.__stderr__:
                faulthandler.dump_traceback_later(self._limit + 1, file=sys.__stderr__)
            self._tell_sentinel(sentinel.BEAT)

    def _disarm(self) -> None:
        if self._is_armed:
            self._is_armed = False
            faulthandler.cancel_dump_traceback_later()
            self._tell_sentinel(sentinel.PAUSE)

    def _tell_sentinel(self, word: bytes) -> None:
        assert self._sentinel and self._sentinel.stdin
        with suppress(OSError):
            self._sentinel.stdin.write(word)

    def _converse(self) -> None:
        """Exchange statuses with the other ranks' watchdogs. The message None asks for one."""
        outgoing = self._unsent
        if self._idle >= self._limit and self._since_asking is None:
            self._since_asking, self._answers = 0.0, {}
            others = [0] if self._rank else range(1, len(self._places))
            outgoing += [(rank, None) for rank in others]
        if not (self._world and self._channel and self._world.failures.lock.acquire(timeout=0.1)):
            return
        try:
            while self._channel.iprobe():
                rank, status = self._channel.recv()
                if status:
                    self._answers[rank] = status
                else:
                    outgoing.append((rank, self._status()))
            self._sending = [request for request in self._sending if not request.Test()]
            self._sending += [self._channel.isend((self._rank, what), to) for to, what in outgoing]
            outgoing.clear()
        finally:
            self._world.failures.lock.release()

    def _judge(self, waited: float) -> None:
        if self._rank == 0:
            if len(self._answers) + 1 < len(self._places) and waited < _ANSWER_SECONDS:
                return
            cause = verdict(self._answers | {0: self._status()}, self._places, self._limit)
        elif self._answers:
            cause = None  # rank 0 is alive, and is the judge
        elif waited < _ANSWER_SECONDS * (2 if self._rank == 1 else 3):
            return
        else:
            cause = verdict({}, self._places[:1], self._limit)
        if cause:
            self._end(cause)
        self._since_asking = None

    def _status(self) -> Status:
        stacks = _stacks() if self._idle >= self._limit else ""
        return Status(self._idle, _any_thread_in(_WAITS_IN), stacks)

    def _explain(self, cause: str) -> str:
        return f"No progress for {self._limit:g} s (--stall_timeout): {cause}"

    def _end(self, cause: str) -> NoReturn:
        log.error("%s", self._explain(cause))
        if self._world:
            self._world.failures.abort(1)
        os._exit(1)


def _name(ranks: Sequence[int], places: Sequence[str]) -> str:
    more = f" and {len(ranks) - _MOST_NAMED} more" if ranks[_MOST_NAMED:] else ""
    return "; ".join(places[rank] for rank in sorted(ranks)[:_MOST_NAMED]) + more


def _any_thread_in(module: str) -> bool:
    """Whether a thread's stack is in the module. Looking does not slow that thread."""
    return any(
        frame.f_globals.get("__name__") == module
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    )


def _stacks() -> str:
    frames = sys._current_frames()
    return "".join(
        f'Thread "{thread.name}":\n{"".join(traceback.format_stack(frames[thread.ident], 12))}'
        for thread in threading.enumerate()
        if thread.ident in frames and thread is not threading.current_thread()
    ).rstrip()
