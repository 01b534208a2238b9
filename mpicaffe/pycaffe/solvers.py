"""pycaffe's solvers."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

from mpicaffe import solvers as core
from mpicaffe.errors import require
from mpicaffe.formats import prototxt
from mpicaffe.formats.schema import SolverParameter
from mpicaffe.log import log
from mpicaffe.pycaffe import settings
from mpicaffe.pycaffe.nccl import NCCL
from mpicaffe.pycaffe.net import FileName, Net
from mpicaffe.pycaffe.passes import publish
from mpicaffe.pycaffe.sharing import Loans
from mpicaffe.solvers.observer import Observer

Callback = Callable[[], object]


@core.Solver.register
class ScriptSolver:
    """A solver that a script drives. Under mpirun, all ranks make the same calls, but for
    `snapshot`. See docs/pycaffe.md.
    """

    _type: ClassVar[str] = ""  # overrides the file's

    def __init__(self, filename: FileName) -> None:
        path = os.fspath(filename)
        self._start(prototxt.read_solver(path), path)

    @property
    def param(self) -> SolverParameter:
        """`base_lr` may be changed."""
        return self._core.param

    @property
    def iter(self) -> int:
        return self._core.iter

    @property
    def lr(self) -> float:
        """The rate of the next update."""
        return self._core.schedule.rate(self.iter)

    def step(self, iters: int) -> None:
        with self._together(f"step({iters})"):
            self._core.step(iters)

    def solve(self, resume_file: FileName | None = None) -> None:
        """Train up to `max_iter`."""
        if resume_file is not None:
            self.restore(resume_file)
        with self._together("solve()"):
            self._core.solve()

    def apply_update(self) -> None:
        """Make one update from the diffs of `net.params`, averaged over the ranks."""
        with self._together("apply_update()"):
            self._core.apply_update()

    def restore(self, filename: FileName) -> None:
        with self._together("restore()"):
            self._core.snapshots.restore(os.fspath(filename))

    def snapshot(self) -> None:
        """Only rank 0 writes, and the other ranks need not call this."""
        with self._loans.at_home():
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
        self._callbacks.pairs.append((on_start, on_gradients_ready))

    def _start(self, param: SolverParameter, path: str) -> None:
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
        if param.HasField("device_id"):
            log.warning("%s: device_id is ignored: a script calls set_device()", path)
        self._core = core.create_solver(param, context, settings.job().create_sync(), origin=path)
        self.net = Net._around(self._core.net)
        self.test_nets = [Net._around(net) for net in self._core.test_nets]
        self._nets = [self.net, *self.test_nets]
        self.net._loans = self._loans = Loans([net._core for net in self._nets])
        self._callbacks = _Callbacks(self._core, self.net)
        self._core.observers.append(self._callbacks)

    @contextmanager
    def _together(self, call: str) -> Iterator[None]:
        for net in self._nets:
            net._passes.check_shapes()
        with self._loans.at_home():
            self._meet(call)
            try:
                yield
            finally:
                publish(self.net._parameters())

    def _meet(self, call: str) -> None:
        """Check that all ranks make this call. Weights that a script may have set are rank 0's."""
        sync, parameters = self._core.sync, self._core.net.space.parameters
        if sync.ranks == 1:
            return
        everything = call == "bcast()" or any(net._loaded for net in self._nets)
        touched = {
            index
            for index, parameter in enumerate(parameters)
            if (everything or parameter.blob.values.exposed)
            # Each rank's forward pass has just added to these, and the update averages them.
            and not (parameter.is_statistic and call == "apply_update()")
        }
        calls, changes = zip(*sync.gather((call, touched)), strict=True)
        for rank, other in enumerate(calls):
            require(
                other == calls[0],
                f"all ranks must drive a solver alike, but rank 0 calls {calls[0]} "
                f"and rank {rank} calls {other}",
            )
        for index in sorted(set().union(*changes)):
            sync.broadcast(parameters[index].blob.values.modify().reshape(-1))
        for net in self._nets:
            net._loaded = net._loans.has_borrowed


class _Callbacks(Observer):
    def __init__(self, solver: core.Solver, net: Net) -> None:
        self.pairs: list[tuple[Callback, Callback]] = []
        self._ranks, self._net = solver.sync.ranks, net

    def on_start(self) -> None:
        self.needs_gradients = bool(self.pairs)
        for callback, _ in self.pairs:
            self._call(callback)

    def on_gradients_ready(self) -> None:
        """The solver holds the sum over the ranks, and pycaffe shows the mean."""
        self._scale_gradients(1 / self._ranks)
        for _, callback in self.pairs:
            self._call(callback)
        self._scale_gradients(self._ranks)

    def _call(self, callback: Callback) -> None:
        publish(self._net._parameters())
        callback()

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
