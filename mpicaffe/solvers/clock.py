"""Requests that come from the time of day: snapshots, reports, and the end of the wall time."""

import math
import re
import time
from dataclasses import dataclass

from mpicaffe.log import log
from mpicaffe.parallel.signals import Action
from mpicaffe.solvers.solver import Solver

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_START_AND_EXIT_SECONDS = 2.0
_SAFETY_FACTOR = 2


def parse_duration(text: str) -> float | None:
    """Seconds, from 90, 90s, 30m, 1.5h, 2d, or a scheduler's MM:SS, HH:MM:SS and D-HH:MM:SS."""
    text = text.strip().lower()
    if match := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([smhd]?)", text):
        return float(match[1]) * _UNITS[match[2] or "s"]
    if match := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)", text):
        return sum(int(match[i] or 0) * _UNITS[unit] for i, unit in enumerate("dhms", 1))
    return None


@dataclass(frozen=True)
class Timetable:
    """In seconds of `time.monotonic`."""

    deadline: float = math.inf
    snapshot_interval: float = math.inf
    report_interval: float = math.inf


class Clock:
    """A source of requests for rank 0, which knows how long its snapshots take."""

    def __init__(self, solver: Solver, timetable: Timetable) -> None:
        self._solver, self._timetable = solver, timetable
        self._first = solver.iter
        self._longest_gap = 0.0
        self._asked = self._reported = self._began = time.monotonic()

    def is_near_deadline(self, next_chance: float) -> bool:
        """Whether to stop now, and not in `next_chance` seconds. Never before any progress."""
        if self._timetable.deadline == math.inf or self._solver.iter == self._first:
            return False
        needed = _SAFETY_FACTOR * (next_chance + self._solver.snapshots.seconds_to_save)
        return time.monotonic() + needed + _START_AND_EXIT_SECONDS > self._timetable.deadline

    def leave_out_pause(self) -> None:
        """The time that a script has spent on its own says nothing of the next iteration's."""
        self._asked = time.monotonic()

    def take(self) -> Action:
        now, timetable, snapshots = time.monotonic(), self._timetable, self._solver.snapshots
        gap, self._asked = now - self._asked, now
        if self._solver.iter == self._first:
            return Action.NONE  # every run makes progress, and its warm-up predicts nothing
        self._longest_gap = max(self._longest_gap, gap)
        if self.is_near_deadline(self._longest_gap):
            log.info("The time limit is near: stopping")
            return Action.STOP
        if now - self._reported > timetable.report_interval:
            self._reported = now
            return Action.REPORT
        if now - max(snapshots.saved_at, self._began) > timetable.snapshot_interval:
            # While the disk is behind, another snapshot would only make training wait.
            return Action.NONE if snapshots.writer.is_busy else Action.SNAPSHOT
        return Action.NONE
