"""The worker processes that a script starts. They may run nets, but are no ranks."""

import ctypes
import functools
import multiprocessing
import os
import signal
import time
from contextlib import suppress

from mpicaffe.log import log
from mpicaffe.parallel import launchers

_SOFT_PAUSE = 1
_IMPORTER = os.getpid()  # a process with another id is a forked child
_WAIT_FOR_FIRST, _WAIT_FOR_OUTPUT = 5, 0.2  # seconds


@functools.cache
def prepare_for_forks() -> None:
    os.register_at_fork(before=_dismiss_openmp_threads)


def refuse_solver_in_worker() -> None:
    """Each rank's worker would train alone, and all would write the same snapshots.

    This ends the rank too. An exception would not reach it, and it may be waiting for a result.
    """
    place, parent = launchers.parent_place(), multiprocessing.parent_process()
    if not place or place.ranks == 1 or not (parent or os.getpid() != _IMPORTER):
        return
    starter = parent.pid if parent and parent.pid else _IMPORTER
    if place.rank:
        time.sleep(_WAIT_FOR_FIRST)  # if rank 0 does the same, it explains for all
    log.error(
        "rank %d of %d makes a solver in a worker process, which cannot reach the other ranks and "
        "would train alone; make it in the script's own process, where `del solver` frees its "
        "memory, or run without mpirun",
        *place,
    )
    time.sleep(_WAIT_FOR_OUTPUT)  # the launcher drops output that it has not forwarded yet
    with suppress(ProcessLookupError):
        os.kill(starter, signal.SIGKILL)
    raise SystemExit(1)


def _dismiss_openmp_threads() -> None:
    """A child inherits GNU OpenMP's record of its threads, and would wait for them for ever."""
    with suppress(OSError, AttributeError):  # it is not loaded, or too old to pause
        ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD).omp_pause_resource_all(_SOFT_PAUSE)
