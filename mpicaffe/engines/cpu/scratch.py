"""Working memory that all operations on a thread share, since only one runs at a time."""

import threading

import numpy as np

from mpicaffe.engines.layout import aligned_zeros

_local = threading.local()


def scratch(slot: str, count: int, dtype: np.dtype) -> np.ndarray:
    """`count` elements with any content, valid until the next request for the same slot."""
    buffers = _local.__dict__
    size = count * dtype.itemsize
    if slot not in buffers or len(buffers[slot]) < size:
        buffers[slot] = aligned_zeros(size, np.dtype(np.uint8))
    return buffers[slot][:size].view(dtype)
