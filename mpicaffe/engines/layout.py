"""How an array lies in memory. Its shape is Caffe's (N, C, H, W) in every layout."""

import enum
import functools
import math
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]
ALIGNMENT = 64  # bytes: a cache line, and the widest vector
# Holds bfloat16 or float16. Only the GPU engine's own operations can compute with it.
NARROW_BITS = np.dtype(np.uint16)


class Layout(enum.Enum):
    C_ORDER = 0
    CHANNELS_LAST = 1

    __hash__ = object.__hash__  # Enum's own is written in Python, and storages ask for it often

    def view(self, flat: np.ndarray, shape: Shape) -> np.ndarray:
        """The start of `flat`, seen as an array of `shape` in this layout."""
        count, stored, axes = _arrangement(self, shape)
        return flat[:count].reshape(stored).transpose(axes)

    def axes(self, count: int) -> Shape:
        """That many of Caffe's axes, from the slowest in memory to the fastest."""
        if self is Layout.C_ORDER or count < 3:
            return tuple(range(count))
        return (0, *range(2, count), 1)

    def as_stored(self, array: np.ndarray) -> np.ndarray:
        """A C-order view of an array in this layout. CuPy reads any other out of order."""
        return array.transpose(self.axes(array.ndim)) if array.ndim > 2 else array


class Format(NamedTuple):
    """The arguments of a storage's `read` and `write`."""

    layout: Layout = Layout.C_ORDER
    dtype: np.dtype | None = None  # None: the engine's


@functools.lru_cache(maxsize=1024)
def _arrangement(layout: Layout, shape: Shape) -> tuple[int, Shape, Shape]:
    """The element count, the shape in memory, and where each of Caffe's axes is in that."""
    last = len(shape) - 1
    if layout is Layout.C_ORDER or layouts_coincide(shape):
        return math.prod(shape), shape, tuple(range(len(shape)))
    return math.prod(shape), (shape[0], *shape[2:], shape[1]), (0, last, *range(1, last))


def layouts_coincide(shape: Shape) -> bool:
    return len(shape) < 3 or shape[1] == 1 or math.prod(shape[2:]) == 1


def aligned_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """A flat array. The system backs its pages only once they are written."""
    size = count * dtype.itemsize
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].view(dtype)


def flat(array: np.ndarray) -> np.ndarray:
    """A one-axis view, in memory order, of an array in either layout."""
    return array.ravel("K")
