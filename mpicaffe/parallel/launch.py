"""Starting MPI, if this process is one of several ranks."""

import atexit
import functools
import math
import os
import shutil
import signal
import sys
import time
from typing import TYPE_CHECKING, NoReturn

from mpicaffe.errors import UserError
from mpicaffe.log import log
from mpicaffe.parallel import launchers
from mpicaffe.parallel.launchers import Place

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

_WAIT_FOR_FIRST = 5  # seconds
_SHARED_FOLDER = "/dev/shm"
# What MPICH takes there for each rank: in any case, and with room for its UCX transport's buffers.
_LEAST_MEGABYTES, _AMPLE_MEGABYTES = 1.1, 8


def connect() -> "MpiCommunicator | None":
    """The job's communicator, or None for a job of one process, which needs no MPI."""
    if launchers.parent_place() or launchers.is_interactive():
        return None
    return _start_mpi()


@functools.cache
def _start_mpi() -> "MpiCommunicator | None":
    place = launchers.announced() or Place(0, 1)
    if "mpi4py.MPI" not in sys.modules:
        if not _fit_shared_folder():
            return None
        import mpi4py

        mpi4py.rc.finalize = False
        atexit.register(_finalize, os.getpid())
    try:
        from mpicaffe.parallel.communicator import MpiCommunicator
    except (ImportError, RuntimeError):
        if place.ranks == 1:
            return None
        _refuse(
            place,
            "no MPI library can be loaded; load your cluster's MPI module, "
            "or install one with: pip install mpich",
        )
    world = MpiCommunicator()
    if world.ranks == 1 and place.ranks > 1:
        _refuse(
            place,
            f"each would train alone, because the launcher does not belong to {world.library}; "
            "use that library's mpirun, or name the launcher's library in MPI4PY_LIBMPI",
        )
    if world.ranks > 1 or launchers.announced():
        launchers.disconnect(Place(world.rank, world.ranks), os.getpid())
    else:
        launchers.drop_connection()
    return world if world.ranks > 1 else None


def _fit_shared_folder() -> bool:
    """MPICH crashes if /dev/shm runs full, and containers keep that small. Open MPI checks for
    itself. False if there is no room, and no need for MPI either.
    """
    is_alone = launchers.announced() is None
    local = Place(0, 1) if is_alone else launchers.place_on_host()
    if local is None or not os.path.isdir(_SHARED_FOLDER):
        return True
    usage = shutil.disk_usage(_SHARED_FOLDER)
    free = usage.free / 2**20 if usage.total else math.inf  # 0 is a tmpfs without a limit
    if free >= _AMPLE_MEGABYTES * local.ranks:
        return True
    os.environ.setdefault("UCX_TLS", "^posix")  # UCX then uses System V memory instead
    if free >= _LEAST_MEGABYTES * local.ranks:
        return True
    if is_alone:
        return False
    time.sleep(_WAIT_FOR_FIRST if local.rank else 0)
    log.error(
        "%s on host %s has %.1f MB free, and MPI needs %.1f MB for %d rank(s); "
        "empty it, or enlarge it (docker run --shm-size)",
        *(_SHARED_FOLDER, os.uname().nodename, free, _LEAST_MEGABYTES * local.ranks, local.ranks),
    )
    time.sleep(0.2)  # the launcher drops output that it has not forwarded yet
    signal.raise_signal(signal.SIGKILL)  # after a mere exit, other hosts would wait for this one
    return False


def _finalize(process: int) -> None:
    """mpi4py would also do it when a forked child exits, which takes the rank out of the job."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and os.getpid() == process and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.Finalize()


def _refuse(place: Place, cause: str) -> NoReturn:
    """One process explains: the first that can tell that there are several."""
    size = launchers.announced_size()
    if place.rank > (0 if size > 1 else 1):
        time.sleep(_WAIT_FOR_FIRST)  # an early exit could end the first before it has explained
        raise SystemExit(1)
    raise UserError(f"{size if size > 1 else 'several'} processes were started, but {cause}")
