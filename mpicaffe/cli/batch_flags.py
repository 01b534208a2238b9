"""The flags that make `train` a batch job. See docs/cluster.md."""

import math
import signal
import time
from dataclasses import dataclass

from mpicaffe.cli.flags import Arguments, Flag
from mpicaffe.errors import UserError
from mpicaffe.parallel.signals import EFFECTS
from mpicaffe.solvers.clock import Timetable, parse_duration
from mpicaffe.solvers.requests import Request

_DEFAULT_EFFECTS = {
    signal.SIGINT: "stop",
    signal.SIGHUP: "snapshot",
    signal.SIGTERM: "stop",
    signal.SIGUSR1: "stop",
}
_EFFECT_FLAGS = {number: f"{number.name.lower()}_effect" for number in _DEFAULT_EFFECTS}

BATCH_FLAGS = {
    "resume": Flag("go on from the newest whole snapshot, if there is one", is_switch=True),
    "snapshot_keep": Flag("how many of this job's snapshots to keep; 0: all", "0"),
    "snapshot_minutes": Flag("the longest time between snapshots; 0: no limit", "0"),
    "time_limit": Flag("end within this time, with a snapshot: 90s, 30m, 12h or [D-]HH:MM:SS"),
    "stall_timeout": Flag("end a job that makes no progress for this time; 0: never", "30m"),
    "report_minutes": Flag("the time between reports of each rank's time; 0: at the end", "30"),
    **{
        name: Flag(f"what {number.name} does", _DEFAULT_EFFECTS[number], tuple(EFFECTS))
        for number, name in _EFFECT_FLAGS.items()
    },
}


@dataclass(frozen=True)
class BatchOptions:
    resume: bool
    keep: int
    stall_timeout: float
    timetable: Timetable
    effects: dict[signal.Signals, Request]

    @classmethod
    def read(cls, arguments: Arguments) -> "BatchOptions":
        # Schedulers print this for a job without a limit.
        is_limited = arguments.text("time_limit").upper() not in ("", "UNLIMITED")
        timetable = Timetable(
            time.monotonic() + (_duration(arguments, "time_limit") if is_limited else math.inf),
            60 * arguments.number("snapshot_minutes", least=0) or math.inf,
            60 * arguments.number("report_minutes", least=0) or math.inf,
        )
        return cls(
            arguments.switch("resume"),
            arguments.integer("snapshot_keep", least=0),
            _duration(arguments, "stall_timeout"),
            timetable,
            {number: EFFECTS[arguments.text(name)] for number, name in _EFFECT_FLAGS.items()},
        )

    @property
    def needs_snapshots(self) -> bool:
        times = self.timetable.deadline, self.timetable.snapshot_interval
        return self.resume or any(map(math.isfinite, times))


def _duration(arguments: Arguments, name: str) -> float:
    seconds = parse_duration(arguments.text(name))
    if seconds is None:
        raise UserError(
            f"--{name} must be a time such as 90s, 30m, 1.5h or 1-12:00:00, "
            f'not "{arguments.text(name)}"'
        )
    return seconds
