"""The flags that make `train` or `run` a batch job. See docs/cluster.md."""

import math
import signal
import time

from mpicaffe.cli.flags import Arguments, Flag
from mpicaffe.errors import UserError
from mpicaffe.parallel.signals import EFFECTS
from mpicaffe.solvers.clock import Timetable, parse_duration
from mpicaffe.tools.batch_job import BatchOptions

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
    **{
        name: Flag(f"what {number.name} does", _DEFAULT_EFFECTS[number], tuple(EFFECTS))
        for number, name in _EFFECT_FLAGS.items()
    },
    "metrics": Flag("a file for the losses and outputs, as JSON Lines"),
    "tensorboard": Flag("a folder for TensorBoard event files"),
}


def read_batch_options(arguments: Arguments) -> BatchOptions:
    # Schedulers print this for a job without a limit.
    is_limited = arguments.text("time_limit").upper() not in ("", "UNLIMITED")
    reports = "report_minutes" in arguments.flags and arguments.number("report_minutes", least=0)
    timetable = Timetable(
        time.monotonic() + (_duration(arguments, "time_limit") if is_limited else math.inf),
        60 * arguments.number("snapshot_minutes", least=0) or math.inf,
        60 * reports or math.inf,
    )
    return BatchOptions(
        arguments.switch("resume"),
        arguments.integer("snapshot_keep", least=0),
        _duration(arguments, "stall_timeout"),
        timetable,
        {number: EFFECTS[arguments.text(name)] for number, name in _EFFECT_FLAGS.items()},
        arguments.text("metrics"),
        arguments.text("tensorboard"),
    )


def _duration(arguments: Arguments, name: str) -> float:
    seconds = parse_duration(arguments.text(name))
    if seconds is None:
        raise UserError(
            f"--{name} must be a time such as 90s, 30m, 1.5h or 1-12:00:00, "
            f'not "{arguments.text(name)}"'
        )
    return seconds
