"""This process's part in a job: its cores, its engine, the seed and the link to the other ranks."""

import atexit
import functools
import os
import secrets
import signal
import sys
import traceback
from typing import TYPE_CHECKING, ClassVar, cast

from mpicaffe.core.context import Context
from mpicaffe.core.peers import Peers
from mpicaffe.engines import create_engine
from mpicaffe.errors import UserError
from mpicaffe.log import log
from mpicaffe.parallel import cgroups, launch, threads
from mpicaffe.parallel.gpu_sync import GpuSync
from mpicaffe.parallel.gpu_transports import Transport, choose_transport
from mpicaffe.parallel.mpi_peers import MpiPeers
from mpicaffe.parallel.mpi_sync import MpiSync
from mpicaffe.solvers.sync import Sync
from mpicaffe.solvers.timing import TimedTrace

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine
    from mpicaffe.parallel.communicator import Communicator


class Job:
    """All ranks call `threads`, and `create_context` unless it is `alone`, together."""

    latest: ClassVar["Job | None"] = None

    def __init__(self, communicator: "Communicator | None") -> None:
        Job.latest = self
        self.communicator = communicator
        self.trace = TimedTrace()
        self._transport: Transport | None = None  # if the last context of all ranks is on GPUs
        self.sync = self.create_sync()

    def create_sync(self, *, halved: bool = False) -> Sync:
        """Each solver needs its own. `halved` sends gradients as bfloat16."""
        world = self.communicator
        if self._transport:
            if halved:
                log.warning("--exchange is ignored: GPUs send their gradients whole")
            return GpuSync(self._transport, self.trace)
        return MpiSync(world, self.trace, halved=halved) if world else Sync()

    @functools.cached_property
    def _peers(self) -> Peers:
        return MpiPeers(self.communicator, self.trace) if self.communicator else Peers()

    def create_context(
        self,
        engine: str = "tuned",
        dtype: str = "float32",
        seed: int = -1,
        *,
        keep_blobs: bool = False,
        alone: bool = False,
        device: int | None = None,
        transport: str = "auto",
    ) -> Context:
        """A negative seed is drawn from system entropy. `alone` is for a net that this rank runs
        as if there were no others. With a `device`, which all ranks then give, it uses that GPU.
        """
        sync = Sync() if alone else self.sync
        seed = sync.share(seed if seed >= 0 else secrets.randbits(63))
        name = engine if device is None else "cuda"
        created = create_engine(name, dtype, self.threads, device=device or 0)
        if self.communicator and not alone and (created.on_device or self._transport):
            self._transport = None
            if created.on_device:
                gpu = cast("CudaEngine", created)
                self._transport = choose_transport(self.communicator, gpu, transport)
            self.sync = self.create_sync()
        peers = Peers() if alone else self._peers
        return Context(created, seed, sync.rank, sync.ranks, keep_blobs, self.trace, peers=peers)

    @functools.cached_property
    def threads(self) -> int:
        """How many this rank computes with. It claims its cores when first asked."""
        cores, quotas = threads.usable_cores(), cgroups.cpu_quotas()
        if self.communicator is None:
            return threads.thread_budget(cores, [cores], threads.quota_share(quotas, [quotas]))
        host = self.communicator.host
        on_host, quota = host.gather(cores), threads.quota_share(quotas, host.gather(quotas))
        budget = threads.thread_budget(cores, on_host, quota)
        core = threads.pinned_core(on_host, host.rank)
        if budget == 1 and core is not None and hasattr(os, "sched_setaffinity"):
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


def end_job(error: BaseException, communicator: "Communicator | None") -> int:
    """Show the error once in the whole job, and end all ranks. Returns the exit status."""
    status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if communicator:
        return communicator.failures.end_job(_report(error), status, _show)
    _show(_report(error))
    return status


def _leave(communicator: "Communicator") -> None:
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


def _show(report: str) -> None:
    log.error("%s", report)
