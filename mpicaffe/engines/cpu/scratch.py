"""Working memory that all operations on a thread share, since only one runs at a time."""

import math
import threading

import numpy as np

from mpicaffe.engines.layout import Shape, aligned_zeros

_MOST_VIEWS = 4096  # a net whose shapes keep changing would add to them for ever


class _Memory(threading.local):
    def __init__(self) -> None:
        self.buffers: dict[str, np.ndarray] = {}
        self.views: dict[tuple[str, int | Shape, np.dtype], np.ndarray] = {}


_memory = _Memory()


def scratch(slot: str, shape: int | Shape, dtype: np.dtype) -> np.ndarray:
    """An array with any content, valid until the next request for the same slot."""
    views, key = _memory.views, (slot, shape, dtype)
    view = views.get(key)
    if view is None:
        if len(views) >= _MOST_VIEWS:
            views.clear()
        size = math.prod(np.atleast_1d(shape).tolist()) * dtype.itemsize
        view = views[key] = _buffer(slot, size)[:size].view(dtype).reshape(shape)
    return view


def _buffer(slot: str, size: int) -> np.ndarray:
    buffers = _memory.buffers
    if slot not in buffers or len(buffers[slot]) < size:
        _memory.views.clear()  # they would keep the outgrown buffer alive
        buffers[slot] = aligned_zeros(size, np.dtype(np.uint8))
    return buffers[slot]
