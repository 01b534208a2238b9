"""pycaffe's solvers."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import ClassVar

from mpicaffe import solvers as core
from mpicaffe.core.fixed import FixedList, SetOnce
from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.optim.user_rules import UserSolver
from mpicaffe.pycaffe import settings
from mpicaffe.pycaffe.batch import BatchJob, SolverJob
from mpicaffe.pycaffe.containers import EDIT_PROTOTXT
from mpicaffe.pycaffe.nccl import NCCL
from mpicaffe.pycaffe.net import FileName, Net
from mpicaffe.pycaffe.passes import publish
from mpicaffe.pycaffe.ranks import DataParallel
from mpicaffe.pycaffe.sharing import SharedBlobs
from mpicaffe.solvers.evaluators import Evaluation
from mpicaffe.solvers.observer import Observer

Callback = Callable[[], object]


@UserSolver.register
class ScriptSolver:
    """A solver that a script drives. Under mpirun, all ranks make the same calls, but for
    `snapshot`. See docs/pycaffe.md.
    """

    _type: ClassVar[str] = ""  # overrides the file's
    net = SetOnce[Net]()
    test_nets = SetOnce[list[Net]]()

    def __init__(self, filename: FileName) -> None:
        path = os.fspath(filename)
        self._start(prototxt.read_solver(path), path)

    @property
    def param(self) -> SolverParameter:
        """`base_lr` may be changed. Any other change is refused at the solver's next call."""
        return self._core.param

    @property
    def iter(self) -> int:
        if self._resumption:
            self._resumption.note_iter_read()
        return self._core.iter

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        return self._core.optimizer.schedule.rate(self._core.iter)

    def step(self, iters: int) -> None:
        with self._together(f"step({iters})"), self._script.running():
            if iters := self._allow(iters):
                with self._training("step"):
                    self._core.step(iters)

    def solve(self, resume_file: FileName | None = None) -> None:
        """Train up to `max_iter`."""
        if resume_file is not None:
            self.restore(resume_file)
        with self._together("solve()"), self._script.running():
            if self._resumption:
                self._resumption.begin_solving()
            with self._training("solve"):
                self._core.solve()

    def apply_update(self) -> None:
        """Make one update from the diffs of `net.params`, averaged over the ranks."""
        with self._together("apply_update()"):
            if self._allow(1):
                with self._training("apply_update"):
                    self._core.apply_update()
            if self._resumption:
                self._resumption.hold_statistics()

    def restore(self, filename: FileName, *, edited: bool = False) -> None:
        """`edited` says that the snapshot's weights file has been changed on purpose."""
        with self._together("restore()"):
            if self._resumption and self._resumption.outranks_restore:
                log.info("restore(%s) is ignored: it says where a first run starts", filename)
                return
            self._core.snapshots.restore(os.fspath(filename), is_edited=edited)
            if self._job:
                self._job.rewind_records()

    def snapshot(self) -> None:
        """Only rank 0 writes, and the other ranks need not call this."""
        self._script.require_same_param()
        if self._resumption and self._resumption.outranks_restore:
            return  # it has been resumed from this very snapshot
        with self._shared.in_own_storage():
            self._core.snapshots.save()

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def add_callback(
        self, on_start: Callback | NCCL, on_gradients_ready: Callback | None = None
    ) -> None:
        """Call one before each iteration's forward pass, and the other before its update."""
        if isinstance(on_start, NCCL):
            return
        if not (callable(on_start) and callable(on_gradients_ready)):
            raise TypeError("add_callback takes two functions: on_start and on_gradients_ready")
        self._script.callbacks.append((on_start, on_gradients_ready))

    def _start(self, param: SolverParameter, path: str) -> None:
        if dialect := settings.dialect():
            param.dialect = dialect
        if self._type and param.type != self._type:
            if param.HasField("type"):
                log.warning('%s: type "%s" is ignored by %sSolver', path, param.type, self._type)
            param.type = self._type
        if not param.HasField("snapshot_format"):
            param.snapshot_format = SolverParameter.BINARYPROTO  # scripts expect these file names
        context = settings.create_context(alone=False, seed=param.random_seed)
        on_gpu = param.solver_mode == SolverParameter.GPU
        if param.HasField("solver_mode") and on_gpu != settings.wants_gpu():
            log.warning("%s: solver_mode is ignored: a script calls set_mode_gpu() or not", path)
        if param.HasField("device_id") or param.device_ids:
            log.warning("%s: device_id is ignored: a script calls set_device()", path)
        self._job: SolverJob | None = None  # under `mpicaffe run`
        if batch := BatchJob.current():
            self._core, shared, self._job = batch.create(param, context, path)
            weakref.finalize(self, setattr, self._job, "is_dropped", True)
        else:
            self._core = core.Solver(param, context, origin=path)
            shared = SharedBlobs(self._core.net, self._core.test_nets)
        self._shared, self._resumption = shared, self._job.resumption if self._job else None
        self.net = Net._around(self._core.net, shared)
        self.test_nets = FixedList(
            (Net._around(net, shared) for net in self._core.test_nets),
            f"solver.test_nets cannot be changed; {EDIT_PROTOTXT}",
        )
        for net in (self.net, *self.test_nets):
            net._resumption = self._resumption
        self._script = _Script(self._core, [self.net, *self.test_nets], self._job)
        self._core.observers.append(self._script)

    def _allow(self, iterations: int) -> int:
        if not self._resumption or iterations <= 0:
            return iterations
        return self._resumption.allow(iterations, has_callbacks=bool(self._script.callbacks))

    def _training(self, call: str) -> AbstractContextManager[None]:
        return self._job.training(call) if self._job else nullcontext()

    @contextmanager
    def _together(self, call: str) -> Iterator[None]:
        script = self._script
        if self._job:
            self._job.require_running()
        script.check()
        with self._shared.in_own_storage():
            if script.ranks:
                script.ranks.begin(call, self.param.base_lr, has_callbacks=bool(script.callbacks))
            try:
                yield
            finally:
                publish(self.net._parameters())


class _Script(Observer):
    """Carries changes between a script and its solver, at each call and around each callback."""

    def __init__(self, solver: core.Solver, nets: list[Net], job: SolverJob | None) -> None:
        self._unwatched = job.in_callback if job else nullcontext
        self.callbacks: list[tuple[Callback, Callback]] = []
        self._nets, self._net, self._shared = nets, nets[0], nets[0]._shared
        self._param, self._fixed = solver.param, SolverParameter()
        self._fixed.CopyFrom(solver.param)
        self._count = solver.communicator.ranks
        self.ranks = None
        if self._count > 1:
            self.ranks = self._net._ranks = DataParallel(solver.net, solver.reducer, self._shared)

    def require_same_param(self) -> None:
        param, fixed = self._param, self._fixed
        if param.HasField("base_lr"):
            fixed.base_lr = param.base_lr
        if param == fixed:
            return
        new, old = ({f.name: value for f, value in each.ListFields()} for each in (param, fixed))
        changed = ", ".join(name for name in new | old if new.get(name) != old.get(name))
        param.CopyFrom(fixed)
        raise UserError(
            f"of solver.param only base_lr can be changed, not {changed}; {EDIT_PROTOTXT}"
        )

    def check(self) -> None:
        self.require_same_param()
        for net in self._nets:
            net._passes.check_shapes()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Around the solver's own passes."""
        self._take_loss_weights()
        try:
            yield
        finally:
            self._show_loss_weights()

    def on_start(self) -> None:
        self.needs_gradients = bool(self.callbacks)
        for callback, _ in self.callbacks:
            self._call(callback)
        if self.ranks:
            self.ranks.after_on_start(self._param.base_lr)

    def on_gradients_ready(self) -> None:
        """The solver holds the sum over the ranks, and pycaffe shows the mean."""
        self._scale_gradients(1 / self._count)
        for _, callback in self.callbacks:
            self._call(callback)
        self._scale_gradients(self._count)

    def on_test(self, net_index: int, evaluation: Evaluation) -> None:
        self._shared.reset_test_nets()

    def on_end(self) -> None:
        if self.ranks:
            self.ranks.compare_batches()

    def _call(self, callback: Callback) -> None:
        publish(self._net._parameters())
        self._show_loss_weights()
        with self._shared.in_borrowed_storage(), self._unwatched():
            callback()
            self.check()
        self._take_loss_weights()

    def _take_loss_weights(self) -> None:
        for net in self._nets:
            net._passes.take_loss_weights()

    def _show_loss_weights(self) -> None:
        for net in self._nets:
            net._passes.show_loss_weights()

    def _scale_gradients(self, factor: float) -> None:
        for parameter in self._net._core.space.parameters:
            if parameter.has_gradient:
                gradient = parameter.blob.grads.modify()  # with what a callback wrote to it
                if factor != 1:
                    gradient *= factor


class SGDSolver(ScriptSolver):
    _type = "SGD"


class NesterovSolver(SGDSolver):
    _type = "Nesterov"


class AdaGradSolver(SGDSolver):
    _type = "AdaGrad"


class RMSPropSolver(SGDSolver):
    _type = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    _type = "AdaDelta"


class AdamSolver(SGDSolver):
    _type = "Adam"


_CLASSES: dict[str, type[ScriptSolver]] = {kind._type: kind for kind in SGDSolver.__subclasses__()}
_CLASSES["SGD"] = SGDSolver


def get_solver(filename: FileName) -> ScriptSolver:
    """The solver of the file's `type`, which may be a registered one."""
    path = os.fspath(filename)
    param = prototxt.read_solver(path)
    solver = object.__new__(_CLASSES.get(param.type, ScriptSolver))
    solver._start(param, path)
    return solver
