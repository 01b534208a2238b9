"""One solver's part in a script that is a batch job."""

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, cast

from mpicaffe.formats.contents import Snapshot
from mpicaffe.log import log
from mpicaffe.parallel.signals import Action
from mpicaffe.pycaffe.resuming import Resumption
from mpicaffe.pycaffe.sharing import SharedBlobs
from mpicaffe.solvers import Solver
from mpicaffe.solvers.clock import Clock
from mpicaffe.solvers.observer import Observer
from mpicaffe.solvers.snapshots import folder
from mpicaffe.tools.monitor import recorders

if TYPE_CHECKING:
    from mpicaffe.pycaffe.batch import BatchJob


class SolverJob(Observer):
    """The solver owns it, and is not kept alive by it."""

    def __init__(
        self,
        job: "BatchJob",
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
        self._cursor = cursor = [net.cursor for net in (solver.net, *solver.test_nets)]
        self._count_batches = lambda: [each.batches for each in cursor]
        solver.observers.append(self)

    @property
    def is_mid_iteration(self) -> bool:
        """Between the script's own forward pass and its `apply_update`."""
        return self._is_by_hand and self._cursor[0].batches != self._first_unused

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
            self._is_by_hand, self._first_unused = call == "apply_update", self._cursor[0].batches
            if solver.iter != before:
                self.is_unsaved = not solver.snapshots.is_up_to_date
            job.calls, job.left_at = job.calls - 1, time.monotonic()
        if self._request:
            job.save_together()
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
