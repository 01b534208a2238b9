"""This process's part in a job: its cores, its engine, the seed and the link to the other ranks."""

import atexit
import functools
import os
import secrets
import signal
import sys
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, cast

from mpicaffe.core.communicator import Communicator
from mpicaffe.core.context import Context
from mpicaffe.core.trace import Trace
from mpicaffe.engines import create_engine
from mpicaffe.engines.shelves import Shelf
from mpicaffe.errors import UserError
from mpicaffe.log import log
from mpicaffe.parallel import cgroups, launch, threads
from mpicaffe.parallel.gpu_transports import Nccl, choose_transport

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine
    from mpicaffe.parallel.communicator import MpiCommunicator


class Job:
    """All ranks call `threads`, and `create_context` unless it is `alone`, together."""

    latest: ClassVar["Job | None"] = None

    def __init__(self, mpi: "MpiCommunicator | None") -> None:
        """A job of one process has no `mpi`."""
        Job.latest = self
        self.mpi, self.communicator = mpi, mpi or Communicator()
        self.trace = Trace()
        if mpi:
            mpi.trace = self.trace

    def create_context(
        self,
        engine: str = "tuned",
        dtype: str = "float32",
        seed: int = -1,
        *,
        alone: bool = False,
        device: int | None = None,
        transport: str = "auto",
    ) -> Context:
        """A negative seed is drawn from system entropy. `alone` is for a net that this rank runs
        as if there were no others. With a `device`, which all ranks then give, it uses that GPU.
        """
        world = Communicator() if alone else self.communicator
        seed = world.broadcast(seed if seed >= 0 else secrets.randbits(63))
        name = engine if device is None else "cuda"
        created = create_engine(name, dtype, self.threads, device=device or 0)
        context = Context(
            created, seed, world.rank, world.ranks, trace=self.trace, communicator=world
        )
        if self.mpi and created.on_device and not alone:
            chosen = choose_transport(self.mpi, cast("CudaEngine", created), transport)
            if isinstance(chosen, Nccl):
                self.mpi.failures.device_groups.add(chosen)
            return replace(context, transport=chosen)
        return context

    @functools.cached_property
    def threads(self) -> int:
        """How many this rank computes with. When first asked, it claims its share of the host."""
        cores, quotas = threads.usable_cores(), cgroups.cpu_quotas()
        host = self.communicator.host
        Shelf.processes = host.ranks
        on_host = host.all_gather(cores)
        quota = threads.quota_share(quotas, host.all_gather(quotas))
        budget = threads.thread_budget(cores, on_host, quota)
        core = threads.pinned_core(on_host, host.rank)
        if self.mpi and budget == 1 and core is not None and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, {core})
        return budget


# A forked child is no rank, and makes a job of its own if it needs one.
os.register_at_fork(after_in_child=lambda: setattr(Job, "latest", None))


def script_job() -> Job:
    """The job that a user's code is part of: the running command's, or else one of its own, in
    which a rank that raises, or exits too soon, ends all ranks.
    """
    if Job.latest:
        return Job.latest
    communicator = launch.connect()
    job = Job(communicator)
    _ = job.threads  # now, because a script may go on to build a net on one rank only
    if communicator:
        sys.excepthook = lambda _, error, __: end_job(error, communicator)
        atexit.register(_leave, communicator)
    return job


def end_job(error: BaseException, communicator: "MpiCommunicator | None") -> int:
    """Show the error once in the whole job, and end all ranks. Returns the exit status."""
    status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if communicator:
        return communicator.failures.end_job(_report(error), status, log.error)
    log.error("%s", _report(error))
    return status


def _leave(communicator: "MpiCommunicator") -> None:
    try:
        communicator.failures.leave()
    except UserError as error:
        end_job(error, communicator)


def _report(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return f"unexpected failure:\n{''.join(traceback.format_exception(error)).rstrip()}"
