"""The flags that make `train` or `run` a batch job. See docs/cluster.md."""

import math
import signal
import time

from mpicaffe.cli.flags import Arguments, Flag, Integer, Number, Switch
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


class _Duration(Flag):
    """In seconds."""

    def convert(self, text: str, name: str) -> float:
        seconds = parse_duration(text)
        if seconds is None:
            raise UserError(
                f'--{name} must be a time such as 90s, 30m, 1.5h or 1-12:00:00, not "{text}"'
            )
        return seconds


class _TimeLimit(_Duration):
    def convert(self, text: str, name: str) -> float:
        # Schedulers print "UNLIMITED" for a job without a limit.
        return math.inf if text.upper() in ("", "UNLIMITED") else super().convert(text, name)


BATCH_FLAGS = {
    "resume": Switch("go on from the newest whole snapshot, if there is one"),
    "snapshot_keep": Integer("how many of this job's snapshots to keep; 0: all", "0", least=0),
    "snapshot_minutes": Number("the longest time between snapshots; 0: no limit", "0", least=0),
    "time_limit": _TimeLimit("end within this time, with a snapshot: 90s, 30m, 12h, [D-]HH:MM:SS"),
    "stall_timeout": _Duration("end a job that makes no progress for this time; 0: never", "30m"),
    **{
        name: Flag(f"what {number.name} does", _DEFAULT_EFFECTS[number], tuple(EFFECTS))
        for number, name in _EFFECT_FLAGS.items()
    },
    "metrics": Flag("a file for the losses and outputs, as JSON Lines"),
    "tensorboard": Flag("a folder for TensorBoard event files"),
}


def read_batch_options(arguments: Arguments) -> BatchOptions:
    timetable = Timetable(
        time.monotonic() + arguments.time_limit,
        60 * arguments.snapshot_minutes or math.inf,
        60 * getattr(arguments, "report_minutes", 0) or math.inf,
    )
    return BatchOptions(
        arguments.resume,
        arguments.snapshot_keep,
        arguments.stall_timeout,
        timetable,
        {number: EFFECTS[getattr(arguments, name)] for number, name in _EFFECT_FLAGS.items()},
        arguments.metrics,
        arguments.tensorboard,
    )
