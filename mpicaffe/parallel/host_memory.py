"""Memory that all ranks on a host share.

An anonymous file, unlike MPI's shared windows, needs no room in /dev/shm, which containers keep
small, and leaves nothing behind when the job is killed.
"""

import mmap
import os
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from mpicaffe.parallel.communicator import Communicator


def share_zeros(host: "Communicator", sizes: list[int], dtype: np.dtype) -> list[np.ndarray] | None:
    """Page-aligned arrays of these sizes, or None on a rank that cannot reach them."""
    page = mmap.PAGESIZE // dtype.itemsize
    starts = np.cumsum([0] + [(size // page + 1) * page for size in sizes]).tolist()
    address, memory = None, None
    with ExitStack() as stack:
        if host.rank == 0:
            with suppress(OSError, AttributeError):
                file = os.memfd_create("mpicaffe")
                stack.callback(os.close, file)
                os.ftruncate(file, starts[-1] * dtype.itemsize)
                address = f"/proc/{os.getpid()}/fd/{file}", os.fstat(file)
        address = host.share(address)
        with suppress(OSError):
            # In another container the same path may be another file.
            if address and os.path.samestat(os.stat(address[0]), address[1]):
                with open(address[0], "r+b") as opened:
                    memory = np.frombuffer(mmap.mmap(opened.fileno(), 0), dtype)
        host.barrier()
    if memory is None:
        return None
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
