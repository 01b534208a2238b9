"""What every command sets up: the engine, the seed and the link to the other ranks."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from mpicaffe.cli.flags import Arguments
from mpicaffe.core.context import Context
from mpicaffe.core.trace import Trace
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
from mpicaffe.formats.files import replacing
from mpicaffe.log import log
from mpicaffe.net import Net
from mpicaffe.parallel import threads
from mpicaffe.parallel.mpi_sync import MpiSync
from mpicaffe.solvers.sync import Sync

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator


class Job:
    def __init__(self, arguments: Arguments, communicator: "Communicator | None") -> None:
        self._arguments = arguments
        self._communicator = communicator
        self._trace = Trace()
        self.sync = MpiSync(communicator, self._trace) if communicator else Sync()

    def context(self, seed: int = -1) -> Context:
        """A negative seed is drawn from system entropy."""
        name, dtype = self._arguments.text("engine"), self._arguments.text("dtype")
        engine = create_engine(name, dtype, self._claim_cores())
        seed = self.sync.share(seed if seed >= 0 else secrets.randbits(63))
        log.info("Use CPU.")
        log.info(
            "%d rank(s) of %d thread(s), %s engine, %s",
            *(self.sync.ranks, engine.threads, engine.name, dtype),
        )
        log.info("Random seed: %d", seed)
        return Context(
            engine, seed, self.sync.rank, self.sync.ranks, keep_blobs=False, trace=self._trace
        )

    def _claim_cores(self) -> int:
        """Returns the number of threads."""
        cores = threads.usable_cores()
        if self._communicator is None:
            return threads.thread_budget(cores, [cores])
        host = self._communicator.host
        on_host = host.gather(cores)
        budget, core = (
            threads.thread_budget(cores, on_host),
            threads.pinned_core(on_host, host.rank),
        )
        if budget == 1 and core is not None and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {core})
        return budget

    @contextmanager
    def tracing(self, path: str) -> Iterator[None]:
        """Record all ranks while the body runs, and have rank 0 write their events to `path`."""
        with ExitStack() as stack:
            if self.sync.rank == 0:
                file = stack.enter_context(open(stack.enter_context(replacing(path)), "w"))
            self.sync.gather(None)  # lines the ranks' clocks up
            self._trace.start()
            yield
            if self._trace.is_full:
                log.warning("The trace ends early, after %d events on each rank", Trace.LIMIT)
            ranks = self.sync.gather(self._trace.events(self.sync.rank))
            if self.sync.rank == 0:
                json.dump({"traceEvents": [event for events in ranks for event in events]}, file)

    def apply_state_flags(self, state: schema.NetState) -> None:
        if "level" in self._arguments.given:
            state.level = self._arguments.integer("level")
        state.stage.extend(self._arguments.items("stage"))

    def load_model(self, phase: schema.Phase, round_size: int | None = None) -> Net:
        path = self._arguments.required("model")
        param = prototxt.read_net(path)
        param.state.phase = phase
        self.apply_state_flags(param.state)
        context, scoring = self.context(), round_size is not None
        return Net(param, context, origin=path, round_size=round_size, forward_only=scoring)
