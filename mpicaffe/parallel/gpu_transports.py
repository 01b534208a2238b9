"""The three ways for arrays to travel between the ranks' GPUs, and the choice among them."""

from __future__ import annotations

import ctypes
import importlib
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from mpicaffe.core.communicator import Transport
from mpicaffe.errors import require
from mpicaffe.log import log

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine
    from mpicaffe.parallel.communicator import MpiCommunicator

TRANSPORTS = ("auto", "nccl", "mpi", "host")
_PIECE = 1 << 24  # elements in one message, and in the pinned buffer
_START_PATIENCE = 30.0  # seconds for the other ranks to find that NCCL does not start


class _Transport:
    def __init__(self, world: MpiCommunicator, engine: CudaEngine) -> None:
        self.world, self.engine = world.background, engine


class Nccl(_Transport):
    description = "NCCL"

    def __init__(self, world: MpiCommunicator, engine: CudaEngine) -> None:
        super().__init__(world, engine)
        self._nccl = nccl = importlib.import_module("cupy.cuda.nccl")
        name = world.broadcast(nccl.get_unique_id() if world.rank == 0 else None)
        self._group = nccl.NcclCommunicator(world.ranks, name, world.rank)
        self._lock = threading.Lock()  # aborting frees what a call in another thread would use

    def all_reduce(self, array: Any) -> None:
        self._call(self._group.allReduce, array, self._nccl.NCCL_SUM)

    def broadcast_array(self, array: Any) -> None:
        self.world.barrier()  # a wait inside NCCL would not hear of another rank's failure
        self._call(self._group.broadcast, array, 0)

    def abort(self) -> None:
        """End the collectives that wait on the GPU. Their results are undefined."""
        with self._lock:
            self._group.abort()

    def _call(self, collective: Callable[..., None], array: Any, option: int) -> None:
        kind = self._nccl.NCCL_FLOAT64 if array.itemsize == 8 else self._nccl.NCCL_FLOAT32
        stream = self.engine.xp.cuda.get_current_stream().ptr
        if array.size:
            with self._lock:
                collective(array.data.ptr, array.data.ptr, array.size, kind, option, stream)


class CudaAwareMpi(_Transport):
    """With blocking calls: Open MPI's others do not all take device memory."""

    description = "CUDA-aware MPI"

    def __init__(self, world: MpiCommunicator, engine: CudaEngine) -> None:
        super().__init__(world, engine)
        self._group = world.private_channel()

    def all_reduce(self, array: Any) -> None:
        from mpi4py import MPI

        self._call(lambda piece: self._group.Allreduce(MPI.IN_PLACE, piece), array)

    def broadcast_array(self, array: Any) -> None:
        self._call(self._group.Bcast, array)

    def _call(self, collective: Callable[[Any], None], array: Any) -> None:
        self.engine.synchronize()  # MPI knows nothing of streams
        self.world.barrier()
        for start in range(0, len(array), _PIECE):
            with self.world.failures.lock:
                collective(array[start : start + _PIECE])


class ThroughHost(_Transport):
    description = "MPI, through pinned host memory"

    def __init__(self, world: MpiCommunicator, engine: CudaEngine) -> None:
        super().__init__(world, engine)
        self._pinned = np.empty(0, engine.dtype)

    def all_reduce(self, array: Any) -> None:
        self._call(self.world.all_reduce, array)

    def broadcast_array(self, array: Any) -> None:
        self._call(self.world.broadcast_array, array)

    def _call(self, collective: Callable[[np.ndarray], None], array: Any) -> None:
        for start in range(0, len(array), _PIECE):
            piece = array[start : start + _PIECE]
            if len(self._pinned) < len(piece):
                self._pinned = self.engine.host_array(piece.shape, piece.dtype)
            host = piece.get(out=self._pinned[: len(piece)])
            collective(host)
            self.engine.upload(host, piece)


def choose_transport(world: MpiCommunicator, engine: CudaEngine, wanted: str = "auto") -> Transport:
    """All ranks call this together, and get the same kind."""
    gpu = socket.gethostname(), engine.xp.cuda.runtime.deviceGetPCIBusId(engine.device)
    has_nccl = importlib.import_module("cupy.cuda.nccl").available
    gpus, nccl = zip(*world.all_gather((gpu, has_nccl)), strict=True)
    shared = len(set(gpus)) < len(gpus)
    if wanted in ("auto", "nccl"):
        obstacle = "ranks share a GPU" if shared else None if all(nccl) else "it is not installed"
        found = obstacle or _start_nccl(world, engine)
        if not isinstance(found, str):
            return found
        require(wanted == "auto", f"NCCL cannot be used: {found}")
        log.warning("NCCL is not used: %s", found)
    if wanted == "mpi" or (wanted == "auto" and not shared):
        aware = world.all_gather(mpi_is_cuda_aware())
        require(wanted == "auto" or False not in aware, f"{world.library} is not CUDA-aware")
        if wanted == "mpi" or all(aware):
            return CudaAwareMpi(world, engine)
    return ThroughHost(world, engine)


def mpi_is_cuda_aware() -> bool | None:
    """None if the library does not say, as Open MPI and MPICH do."""
    try:
        from mpi4py import MPI

        return bool(ctypes.CDLL(MPI.__file__).MPIX_Query_cuda_support())
    except (ImportError, RuntimeError, OSError, AttributeError):
        return None


def _start_nccl(world: MpiCommunicator, engine: CudaEngine) -> Transport | str:
    """The transport, or what went wrong on some rank."""
    try:
        started = Nccl(world, engine)
    except importlib.import_module("cupy.cuda.nccl").NcclError as error:
        problem = f"{error} on rank {world.rank}; NCCL_DEBUG=WARN says more"
        # The others may wait for this rank inside NCCL, where they hear nothing.
        timer = threading.Timer(_START_PATIENCE, _give_up, (world, problem))
        timer.start()
        try:
            return next(filter(None, world.all_gather(problem)))
        finally:
            timer.cancel()
    if failure := next(filter(None, world.all_gather("")), None):
        started.abort()
    return failure or started


def _give_up(world: MpiCommunicator, problem: str) -> None:
    log.error("NCCL does not start: %s. --transport host does without it", problem)
    world.failures.abort(1)
