"""What every command sets up: the engine, the seed and the link to the other ranks."""

import secrets
from typing import TYPE_CHECKING

from mpicaffe.cli.flags import Arguments
from mpicaffe.core.context import Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import prototxt, schema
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
        self.sync = MpiSync(communicator) if communicator else Sync()

    def context(self, seed: int = -1) -> Context:
        """A negative seed is drawn from system entropy."""
        cores, communicator = threads.usable_cores(), self._communicator
        on_host = communicator.host.gather(cores) if communicator else [cores]
        name, dtype = self._arguments.text("engine"), self._arguments.text("dtype")
        engine = create_engine(name, dtype, threads.thread_budget(cores, on_host))
        seed = self.sync.share(seed if seed >= 0 else secrets.randbits(63))
        log.info("Use CPU.")
        log.info(
            "%d rank(s) of %d thread(s), %s engine, %s",
            *(self.sync.ranks, engine.threads, engine.name, dtype),
        )
        log.info("Random seed: %d", seed)
        return Context(engine, seed, self.sync.rank, self.sync.ranks, keep_blobs=False)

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
