"""Finding out whether this process is one of several ranks."""

import functools
import os
import time
from typing import TYPE_CHECKING

from mpicaffe.errors import UserError

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator

# The size and rank variables of each launcher. Slurm's are also inherited by an mpirun's ranks.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_WAIT_FOR_FIRST = 5  # seconds


@functools.cache
def connect() -> "Communicator | None":
    """The job's communicator, or None for a job of one process, which needs no MPI."""
    try:
        from mpicaffe.parallel.communicator import Communicator
    except (ImportError, RuntimeError):
        _refuse_separate_jobs(
            "no MPI library can be loaded; load your cluster's MPI module, "
            "or install one with: pip install mpich"
        )
        return None
    communicator = Communicator()
    if communicator.ranks > 1:
        return communicator
    _refuse_separate_jobs(
        f"each would train alone, because the launcher does not belong to {communicator.library}; "
        "use that library's mpirun, or name the launcher's library in MPI4PY_LIBMPI"
    )
    return None


def _refuse_separate_jobs(cause: str) -> None:
    size, rank = next((names for names in _LAUNCHERS if names[0] in os.environ), ("", ""))
    count = os.environ.get(size, "1")
    if count == "1":
        return
    if os.environ.get(rank, "0") != "0":
        time.sleep(_WAIT_FOR_FIRST)  # an early exit could end the first before it has explained
        raise SystemExit(1)
    raise UserError(f"{count} processes were started, but {cause}")
