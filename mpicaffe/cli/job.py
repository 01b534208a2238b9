"""The job of a command, as its flags describe it."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from mpicaffe.cli import gpus
from mpicaffe.cli.flags import SIZE_FLAGS, Arguments
from mpicaffe.core.context import Context
from mpicaffe.core.trace import Trace
from mpicaffe.errors import require
from mpicaffe.formats import prototxt, schema
from mpicaffe.formats.files import replacing
from mpicaffe.log import log
from mpicaffe.net import Net, read_model
from mpicaffe.net.precision import wanted_precision
from mpicaffe.parallel import job
from mpicaffe.solvers.nets import definitions

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator


class Job(job.Job):
    def __init__(self, arguments: Arguments, mpi: "MpiCommunicator | None") -> None:
        super().__init__(mpi)
        self._arguments = arguments

    def context(
        self,
        seed: int = -1,
        *,
        solver: schema.SolverParameter | None = None,
        net: schema.NetParameter | None = None,
    ) -> Context:
        """A negative seed is drawn from system entropy. The solver may ask for a GPU, and on one
        the net for a precision.
        """
        arguments = self._arguments
        device = gpus.choose_gpu(arguments, self, solver)
        dtype = gpus.flagged_precision(arguments, on_gpu=device is not None)
        if device is not None and not dtype:
            if solver:
                net = definitions(solver, arguments.solver)[0].read()[0]
            dtype = wanted_precision(net) if net else None
        dtype, transport = dtype or "float32", getattr(arguments, "transport", "auto")
        if transport != "auto" and (device is None or self.communicator.ranks == 1):
            log.warning("--transport is ignored: it is for several ranks on GPUs")
        context = self.create_context(
            arguments.engine, dtype, seed, device=device, transport=transport
        )
        if device is None:
            log.info("Use CPU.")
        else:
            gpus.log_devices(self.communicator, device)
        log.info(
            "%d rank(s) of %d thread(s), %s engine, %s",
            *(context.ranks, context.engine.threads, context.engine.name, dtype),
        )
        log.info("Random seed: %d", context.seed)
        return replace(context, visible=())

    @contextmanager
    def tracing(self, path: str) -> Iterator[None]:
        """Record all ranks while the body runs, and have rank 0 write their events to `path`."""
        with ExitStack() as stack:
            if self.communicator.rank == 0:
                file = stack.enter_context(open(stack.enter_context(replacing(path)), "w"))
            self.communicator.barrier()  # lines the ranks' clocks up
            self.trace.start()
            yield
            if self.trace.is_full:
                log.warning("The trace ends early, after %d events on each rank", Trace.LIMIT)
            own = self.trace.events(self.communicator.rank)
            ranks = self.communicator.gather(own)
            if self.communicator.rank == 0:
                json.dump({"traceEvents": [event for events in ranks for event in events]}, file)

    def read_solver(self) -> schema.SolverParameter:
        """--solver, with the flags that override its fields."""
        arguments = self._arguments
        given = {name: getattr(arguments, name) for name in SIZE_FLAGS if name in arguments.given}
        overrides = [f"{name}={value}" for name, value in given.items()]
        param = prototxt.read_solver(arguments.solver, [*overrides, *arguments.set])
        for name, value in given.items():
            require(getattr(param, name) == value, f"a --set would undo --{name}; give only one")
        self._apply_state_flags(param.train_state)
        if arguments.weights:
            param.weights[:] = arguments.weights
        if arguments.dialect:
            param.dialect = arguments.dialect
        return param

    def read_model(self) -> schema.NetParameter:
        """--model, likewise."""
        arguments = self._arguments
        weights = [arguments.weights] if isinstance(arguments.weights, str) else arguments.weights
        param = read_model(arguments.model, arguments.dialect, weights)
        self._apply_state_flags(param.state)
        return param

    def _apply_state_flags(self, state: schema.NetState) -> None:
        if self._arguments.level is not None:
            state.level = self._arguments.level
        state.stage.extend(self._arguments.stage)

    def load_model(self, phase: schema.Phase, round_size: int | None = None) -> Net:
        path, param = self._arguments.model, self.read_model()
        param.state.phase = phase
        context, scoring = self.context(net=param), round_size is not None
        return Net(param, context, origin=path, round_size=round_size, forward_only=scoring)
