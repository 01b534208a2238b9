"""Memory that all ranks on a host share.

An anonymous file, unlike MPI's shared windows, needs no room in /dev/shm, which containers keep
small, and leaves nothing behind when the job is killed.
"""

import mmap
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import MpiCommunicator

_OVERCOMMIT, _NEVER = Path("/proc/sys/vm/overcommit_memory"), "2"


def share_zeros(
    host: "MpiCommunicator", sizes: list[int], dtype: np.dtype
) -> list[np.ndarray] | None:
    """Page-aligned arrays of these sizes, or None on a rank that cannot reach them."""
    page = mmap.PAGESIZE // dtype.itemsize
    starts = np.cumsum([0] + [(size // page + 1) * page for size in sizes]).tolist()
    address, memory = None, None
    with ExitStack() as stack:
        if host.rank == 0:
            with suppress(OSError, AttributeError):
                file = os.memfd_create("mpicaffe")
                stack.callback(os.close, file)
                _resize(file, starts[-1] * dtype.itemsize)
                address = f"/proc/{os.getpid()}/fd/{file}", os.fstat(file)
        address = host.broadcast(address)
        with suppress(OSError):
            # In another container the same path may be another file.
            if address and os.path.samestat(os.stat(address[0]), address[1]):
                with open(address[0], "r+b") as opened:
                    memory = np.frombuffer(mmap.mmap(opened.fileno(), 0), dtype)
        host.barrier()
    if memory is None:
        return None
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def _resize(file: int, size: int) -> None:
    """Pages are best left to the rank that first touches them, near whose core they then lie. But
    if the kernel does not overcommit, a page that it denied then would be a SIGBUS.
    """
    os.ftruncate(file, size)
    with suppress(FileNotFoundError):
        if _OVERCOMMIT.read_text().strip() == _NEVER:
            os.posix_fallocate(file, 0, size)
