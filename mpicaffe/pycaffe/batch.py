"""A script as a batch job, under `mpicaffe run`. See docs/pycaffe.md."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, cast

from mpicaffe.core.context import Context
from mpicaffe.errors import located, require
from mpicaffe.formats.contents import Snapshot
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.parallel.job import Job
from mpicaffe.parallel.signals import Action
from mpicaffe.parallel.watchdog import Watchdog
from mpicaffe.pycaffe.resuming import Resumption
from mpicaffe.pycaffe.sharing import SharedBlobs
from mpicaffe.pycaffe.stopping import ScriptSignals
from mpicaffe.solvers import Solver
from mpicaffe.solvers.clock import Clock
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.snapshots import folder, positions, resuming
from mpicaffe.tools.batch_job import BatchOptions, seed_of
from mpicaffe.tools.monitor import recorders

_SHORT_PAUSE = 1.0  # seconds between calls, within which the time limit is left to the solver


class BatchJob:
    """A script's signals, time limit and solvers. All ranks make the same calls."""

    _running: ClassVar[BatchJob | None] = None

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

    def __enter__(self) -> BatchJob:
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
    def current(cls) -> BatchJob | None:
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
            context = resuming.with_weights_of(snapshot, context)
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


class SolverJob(Observer):
    """One solver's part in the job. The solver owns it, and is not kept alive by it."""

    def __init__(
        self,
        job: BatchJob,
        solver: Solver,
        shared: SharedBlobs,
        path: str,
        lock: ExitStack | None,
    ) -> None:
        self._job, self._shared, self._path, self._lock = job, shared, path, lock
        self._reference, self._solver = weakref.ref(solver), cast(Solver, weakref.proxy(solver))
        self._number = job.solver_count
        self.resumption: Resumption | None = None
        self.clock: Clock | None = None  # from the first iteration on
        self.is_unsaved = self.is_dropped = False
        self._recorders: list[Observer] | None = None
        self._is_recording = self._is_by_hand = False
        self._request = Action.NONE
        self._first_unused = 0  # the first batch that no update has used
        self._cursors = cursors = [net.cursor for net in (solver.net, *solver.test_nets)]
        self._count_batches = lambda: [cursor.batches for cursor in cursors]
        solver.observers.append(self)

    @property
    def is_mid_iteration(self) -> bool:
        """Between the script's own forward pass and its `apply_update`."""
        return self._is_by_hand and self._cursors[0].batches != self._first_unused

    def resume(self, snapshot: Snapshot | None, *, is_resumed: bool) -> None:
        self.resumption = Resumption(self._solver, self._shared, snapshot, is_resumed=is_resumed)
        if self._lock:
            folder.remove_partial(self._solver.param.snapshot_prefix)

    @contextmanager
    def training(self, call: str) -> Iterator[None]:
        """Around `step`, `solve` or `apply_update`, once the ranks have met there."""
        job, solver = self._job, self._solver
        self._prepare(call)
        before, self._request = solver.iter, Action.NONE
        job.calls += 1
        job.watchdog.progress = self._count_batches
        job.watchdog.resume()
        try:
            yield
        finally:
            job.watchdog.pause()
            self._is_by_hand, self._first_unused = call == "apply_update", self._cursors[0].batches
            if solver.iter != before:
                self.is_unsaved = not solver.snapshots.is_up_to_date
            job.calls, job.left_at = job.calls - 1, time.monotonic()
        if self._request:
            for each in job.solvers:
                each.save()
            if Action.STOP in self._request:
                job.signals.obey(self._request)
        elif self.resumption and self.is_unsaved and solver.iter == solver.param.max_iter:
            self.save()

    @contextmanager
    def in_callback(self) -> Iterator[None]:
        """A callback is the script's own code, which may take any time."""
        self._job.watchdog.pause()
        try:
            yield
        finally:
            self._job.watchdog.resume()

    def save(self) -> None:
        if self.is_unsaved:
            with self._saving(), self._solver.snapshots.finishing():
                self._solver.snapshots.save_in_background()

    def save_alone(self) -> None:
        if self.is_unsaved:
            with self._saving():
                self._solver.snapshots.save(with_tests=False)

    def require_running(self) -> None:
        self._job.signals.require_running()

    def rewind_records(self) -> None:
        """After `restore`: the files go on from another iteration."""
        for recorder in self._recorders or ():
            recorder.on_solved()
        self._is_recording = self.is_unsaved = False

    def close(self) -> None:
        self.rewind_records()
        if self._lock:
            self._lock.close()

    def on_request(self, request: Action) -> None:
        self._request |= request

    def on_solved(self) -> None:
        self._is_recording = False

    @contextmanager
    def _saving(self) -> Iterator[None]:
        self._job.calls += 1
        try:
            self._claim_prefix()
            with self._shared.in_own_storage():
                yield
            self.is_unsaved = False
        finally:
            self._job.calls -= 1

    def _prepare(self, call: str) -> None:
        job, solver = self._job, self._solver
        options, param = job.options, solver.param
        if self.clock is None:
            job.conclude(is_final=False)
            self.clock, job.has_trained = options.configure(solver, job.signals), True
        self.clock.leave_out_pause()
        if options.resume and self not in job.held:
            job.held[self] = cast(Solver, self._reference())
        # A script that writes no snapshots may share its prefix with other jobs.
        if (
            options.needs_snapshots
            or param.snapshot
            or param.keep_best
            or (call == "solve" and param.snapshot_after_train)
        ):
            self._claim_prefix()
        if self._recorders is None:
            self._recorders = self._create_recorders()
            solver.observers += self._recorders
            if self._recorders and call == "apply_update":
                log.warning("--metrics and --tensorboard record nothing of apply_update()")
        if call == "solve":  # which starts and ends the records itself
            for recorder in self._recorders:
                recorder.on_solved()
        elif not self._is_recording:
            self._is_recording = True
            for recorder in self._recorders:
                recorder.on_solve()

    def _claim_prefix(self) -> None:
        if self._lock is None and self._solver.communicator.rank == 0:
            self._lock = self._job.lock(self._solver.param.snapshot_prefix, self._path)
            folder.remove_partial(self._solver.param.snapshot_prefix)

    def _create_recorders(self) -> list[Observer]:
        """Each solver counts its iterations from 0, so the later ones get files of their own."""
        metrics, board = self._job.options.metrics, self._job.options.tensorboard
        if self._number > 1:
            name = f"solver{self._number}"
            metrics = metrics and str(Path(metrics).with_suffix(f".{name}{Path(metrics).suffix}"))
            board = board and os.path.join(board, name)
        return recorders(self._solver, metrics=metrics, tensorboard=board)


os.register_at_fork(after_in_child=BatchJob.after_fork)
