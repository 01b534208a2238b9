"""A script as a batch job, under `mpicaffe run`. See docs/pycaffe.md."""

import os
import time
import weakref
from contextlib import ExitStack
from dataclasses import replace
from typing import ClassVar

from mpicaffe.core.context import Context
from mpicaffe.errors import located, require
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.parallel.job import Job
from mpicaffe.parallel.watchdog import Watchdog
from mpicaffe.pycaffe.sharing import SharedBlobs
from mpicaffe.pycaffe.solver_job import SolverJob
from mpicaffe.pycaffe.stopping import ScriptSignals
from mpicaffe.solvers import Solver
from mpicaffe.solvers.snapshots import folder, positions, resuming
from mpicaffe.tools.batch_job import BatchOptions, seed_of

_SHORT_PAUSE = 1.0  # seconds between calls, within which the time limit is left to the solver


class BatchJob:
    """A script's signals, time limit and solvers. All ranks make the same calls."""

    _running: ClassVar["BatchJob | None"] = None

    def __init__(self, options: BatchOptions, job: Job) -> None:
        self.options, self._job, self._process = options, job, os.getpid()
        self.signals = ScriptSignals(
            options.effects, self, job.communicator.rank, job.communicator.ranks
        )
        self.calls: int = 0
        self.solver_count: int = 0
        self.has_trained = False
        self.left_at = 0.0  # when the last call ended
        self.watchdog = Watchdog(job.mpi, job.communicator.places, options.stall_timeout)
        self.watchdog.pause()  # it watches only calls of a solver
        # Trained solvers that the script may drop before their last snapshot is written.
        self.held: dict[SolverJob, Solver] = {}
        self._solvers: list[weakref.ref[SolverJob]] = []
        self._locks = weakref.WeakValueDictionary[str, ExitStack]()
        self._resumed_prefixes: set[str] = set()
        self._stack = ExitStack()

    def __enter__(self) -> "BatchJob":
        self._stack.enter_context(self.signals)
        self._stack.enter_context(self.watchdog)
        BatchJob._running = self
        return self

    def __exit__(self, *_: object) -> None:
        BatchJob._running = None
        if self.is_main_process:
            for solver in self.solvers:
                solver.close()
            self._stack.close()

    @classmethod
    def current(cls) -> "BatchJob | None":
        """For a new solver. A worker process that makes one is on its own."""
        job = cls._running
        if job and not job.is_main_process:
            job.signals.leave_to_worker(wholly=True)
            return None
        return job

    @classmethod
    def after_fork(cls) -> None:
        if cls._running and not cls._running.solver_count:
            cls._running.signals.leave_to_worker(wholly=False)

    @property
    def is_main_process(self) -> bool:
        """False in a forked child."""
        return os.getpid() == self._process

    @property
    def solvers(self) -> list[SolverJob]:
        return [solver for reference in self._solvers if (solver := reference())]

    @property
    def is_unsaved(self) -> bool:
        return any(solver.is_unsaved for solver in self.solvers)

    @property
    def is_mid_iteration(self) -> bool:
        return any(solver.is_mid_iteration for solver in self.solvers)

    @property
    def is_out_of_time(self) -> bool:
        clocks = (solver.clock for solver in self.solvers if solver.clock)
        is_away = time.monotonic() - self.left_at > _SHORT_PAUSE
        return is_away and any(clock.is_near_deadline(_SHORT_PAUSE) for clock in clocks)

    def create(
        self, param: SolverParameter, context: Context, path: str
    ) -> tuple[Solver, SharedBlobs, SolverJob]:
        self.signals.require_running()
        self.conclude(is_final=False)
        self.solver_count += 1
        self.options.adapt(param)
        communicator, lock, snapshot = context.communicator, None, None
        if self.options.resume:
            prefix = os.path.realpath(param.snapshot_prefix)
            require(
                prefix not in self._resumed_prefixes,
                f"{path}: an earlier solver of the script has the snapshot_prefix "
                f"{param.snapshot_prefix} too; under --resume each needs its own",
            )
            self._resumed_prefixes.add(prefix)
            if communicator.rank == 0:
                lock = self.lock(param.snapshot_prefix, path)
                snapshot = resuming.newest_whole(param)
        is_resumed, seed = communicator.broadcast((snapshot is not None, seed_of(param, snapshot)))
        weights = list(param.weights)
        if is_resumed:
            param.ClearField("weights")
            context = replace(context, seed=seed) if seed >= 0 else context
            positions.prepare_setup(snapshot, context)
        solver = Solver(param, context, origin=path)
        if is_resumed:
            solver.snapshots.start_test_layers(weights)
        shared = SharedBlobs(solver.net, solver.test_nets)
        job = SolverJob(self, solver, shared, path, lock)
        if self.options.resume:
            job.resume(snapshot, is_resumed=is_resumed)
        self._solvers = [*map(weakref.ref, self.solvers), weakref.ref(job)]
        return solver, shared, job

    def lock(self, prefix: str, path: str) -> ExitStack:
        """Lock the prefix until the result is dropped. One process's solvers share the lock."""
        key = os.path.realpath(prefix)
        if (lock := self._locks.get(key)) is None:
            self._locks[key] = lock = ExitStack()
            with located(path):
                lock.enter_context(folder.claiming(os.path.join(os.getcwd(), prefix)))
        return lock

    def save_together(self) -> None:
        for solver in self.solvers:
            solver.save()

    def save_alone(self) -> None:
        """Snapshot without the other ranks, which may be anywhere in the script."""
        for solver in self.solvers:
            solver.save_alone()

    def conclude(self, *, is_final: bool = True) -> None:
        """Snapshot the solvers that the script is done with, so that a rerun skips them."""
        for solver in [each for each in self.held if is_final or each.is_dropped]:
            solver.save_alone()
            if solver.resumption:
                solver.resumption.note_end()
            del self.held[solver]


os.register_at_fork(after_in_child=BatchJob.after_fork)
