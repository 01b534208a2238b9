"""What makes a solver a batch job, under `train` and in a script alike. See docs/cluster.md."""

import math
import os
import signal
from dataclasses import dataclass
from functools import cached_property

from mpicaffe.formats.contents import Snapshot
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.signals import Action, SignalRequests
from mpicaffe.solvers import Solver
from mpicaffe.solvers.clock import Clock, Timetable

STOPPED = os.EX_TEMPFAIL  # 75: there is a snapshot, and more to do
_TOLERATED_WRITE_FAILURES = 2  # in a row, under --resume


@dataclass(frozen=True)
class BatchOptions:
    resume: bool
    keep: int
    stall_timeout: float
    timetable: Timetable
    effects: dict[signal.Signals, Action]
    metrics: str
    tensorboard: str

    @cached_property
    def needs_snapshots(self) -> bool:
        times = self.timetable.deadline, self.timetable.snapshot_interval
        return self.resume or any(map(math.isfinite, times))

    def adapt(self, param: SolverParameter) -> None:
        if self.resume and not param.snapshot_after_train:
            log.warning("snapshot_after_train is ignored: --resume needs a last snapshot")
            param.snapshot_after_train = True

    def configure(self, solver: Solver, signals: SignalRequests) -> Clock:
        """Have the solver prune its snapshots, and obey the signals and rank 0's clock."""
        solver.snapshots.writer.keep = self.keep
        solver.snapshots.writer.patience = _TOLERATED_WRITE_FAILURES * self.resume
        clock = Clock(solver, self.timetable)
        solver.requests.sources.append(signals.take)
        if solver.communicator.rank == 0 and self.timetable != Timetable():
            solver.requests.sources.append(clock.take)
        return clock


def seed_of(param: SolverParameter, snapshot: Snapshot | None) -> int:
    """Negative if neither names one."""
    resume = snapshot.state.resume if snapshot else None
    return resume.seed if resume and param.random_seed < 0 else param.random_seed
