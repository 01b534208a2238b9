"""The order of an array in memory. Its shape is Caffe's (N, C, H, W) in every layout."""

import enum
import functools
import math

import numpy as np

Shape = tuple[int, ...]
ALIGNMENT = 64  # bytes: a cache line, and the widest vector
# No array library computes with these: only an engine's own operations know what they stand for.
NARROW_BITS = np.dtype(np.uint16)


class Layout(enum.Enum):
    C_ORDER = 0
    CHANNELS_LAST = 1
    NARROW = 2  # channels-last, in 16 bits; arrays of fewer than three axes stay as in C order

    __hash__ = object.__hash__  # Enum's own is written in Python, and storages ask for it often

    def dtype(self, wide: np.dtype) -> np.dtype:
        return NARROW_BITS if self is Layout.NARROW else wide

    def view(self, flat: np.ndarray, shape: Shape) -> np.ndarray:
        """The start of `flat`, seen as an array of `shape` in this layout."""
        count, stored, axes = _arrangement(self, shape)
        return flat[:count].reshape(stored).transpose(axes)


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
