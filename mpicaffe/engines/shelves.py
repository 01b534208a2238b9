"""Keeping what is derived from weights (packed, transformed, folded) while they stand still.

Whoever knows that an array will not change holds a `Shelf` for it, and drops that before it does.
A shelf is found by address, so it serves every view of the array, in operations at any depth.
"""

import bisect
import weakref
from collections.abc import Callable, Hashable
from operator import itemgetter

import numpy as np
from numpy import ndarray

from mpicaffe.engines.layout import Shape, aligned_zeros

MOST_BYTES = 768 << 20  # on all shelves of a host
LARGEST_BYTES = 160 << 20  # of one array

Fill = Callable[[ndarray], object]

_shelves: list[tuple[int, int, "weakref.ref[Shelf]"]] = []  # by start, with their stops
_start = itemgetter(0)


class Shelf:
    """For as long as it lives, the contiguous `array` must not change."""

    used_bytes = 0  # on all shelves of this process
    processes = 1  # that share the host's allowance

    def __init__(self, array: ndarray, *, is_derived: bool = False) -> None:
        self.array, self.is_derived = array, is_derived
        # For each derivation: its version, and its result if it was asked for more than once.
        self.items: dict[Hashable, tuple[Hashable, Shelf | None]] = {}
        start = array.ctypes.data
        self._entry = start, start + array.nbytes, weakref.ref(self)
        bisect.insort(_shelves, self._entry, key=_start)
        Shelf.used_bytes += is_derived * array.nbytes

    def __del__(self, shelves: list[tuple[int, int, "weakref.ref[Shelf]"]] = _shelves) -> None:
        type(self).used_bytes -= self.is_derived * self.array.nbytes
        shelves.remove(self._entry)


def kept(
    weights: ndarray, how: Hashable, shape: int | Shape, fill: Fill, version: Hashable = None
) -> ndarray | None:
    """An array that `fill` has set, now or earlier, or None if it cannot be kept. Only read it,
    and ask again in each pass.

    `how` names the derivation, with all that it depends on besides the values, shape and strides of
    `weights`, and its own `shape`. A new `version` replaces the result of the last one.
    Nothing is kept at the first request, which spares a single pass the memory.
    """
    if not _shelves:  # as in most training, where even asking for the address would count
        return None
    address = weights.ctypes.data
    place = bisect.bisect(_shelves, address, key=_start)
    for start, stop, reference in _shelves[place - 1 : place]:
        if start <= address < stop and (shelf := reference()):
            key = how, shape, address, weights.shape, weights.strides
            return _fetch(shelf, key, version, shape, fill)
    return None


def _fetch(
    shelf: Shelf, key: Hashable, version: Hashable, shape: int | Shape, fill: Fill
) -> ndarray | None:
    found = shelf.items.get(key)
    is_repeated = found is not None and found[0] == version
    if found and found[1] and is_repeated:
        return found[1].array
    shelf.items[key] = version, None
    del found  # an outdated result gives up its room
    count, dtype = int(np.prod(shape)), shelf.array.dtype
    room = MOST_BYTES // Shelf.processes - Shelf.used_bytes
    fits = 0 < count * dtype.itemsize <= min(LARGEST_BYTES, room)
    if not (fits and (is_repeated or shelf.is_derived)):
        return None
    result = aligned_zeros(count, dtype).reshape(shape)
    fill(result)
    shelf.items[key] = version, Shelf(result, is_derived=True)
    return result
