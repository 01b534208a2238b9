"""The host's pool: a first-fit allocator over a few large regions of bytes."""

import bisect
import math

import numpy as np

from mpicaffe.core.pool import Pool, Taken
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import ALIGNMENT, Layout, Shape

_LEAST_REGION = 1 << 24  # bytes
_MOST_VIEWS = 4096  # a net whose shapes keep changing would add to them for ever

Extent = tuple[int, int, int]  # a region's index, and a start and a stop in it, in bytes


class Arena(Pool):
    """A pool of whole buffers fits later blobs so badly that a third of a ResNet's would lie idle.

    Taking the first free extent that fits leaves the ends of the regions untouched, and the
    system backs only pages that have been written.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._regions: list[np.ndarray] = []
        self._free_extents: list[Extent] = []  # in order
        self._views: dict[tuple[int, int, int, np.dtype], np.ndarray] = {}  # each pass reuses them
        self._arrays: dict[tuple[int, Layout, Shape], Taken] = {}  # by the id of such a view
        self._lent: dict[int, tuple[np.ndarray, Extent]] = {}

    def take(self, count: int, dtype: np.dtype) -> np.ndarray:
        used, free = count * dtype.itemsize, self._free_extents
        size = (used // ALIGNMENT + 1) * ALIGNMENT
        index = 0
        for _, start, stop in free:
            if stop - start >= size:
                break
            index += 1
        else:
            length = max(size, _LEAST_REGION, 3 * sum(map(len, self._regions)) // 2)
            free.append((len(self._regions), 0, length))
            self._regions.append(self._engine.zeros(length, np.uint8))
        region, start, stop = free[index]
        if start + size < stop:
            free[index] = region, start + size, stop
        else:
            del free[index]
        if (memory := self._views.get(key := (region, start, used, dtype))) is None:
            if len(self._views) >= _MOST_VIEWS:
                self._views.clear()
            memory = self._views[key] = self._regions[region][start : start + used].view(dtype)
        self._lent[id(memory)] = memory, (region, start, start + size)
        return memory

    def take_array(self, shape: Shape, form: tuple[Layout, np.dtype]) -> Taken:
        memory = self.take(math.prod(shape), form[1])
        if (taken := self._arrays.get(key := (id(memory), form[0], shape))) is None:
            if len(self._arrays) >= _MOST_VIEWS:
                self._arrays.clear()
            taken = self._arrays[key] = memory, form[0].view(memory, shape)
        return taken

    def give(self, memory: np.ndarray) -> None:
        """Memory from elsewhere is dropped."""
        if id(memory) not in self._lent:
            return
        (region, start, stop), free = self._lent.pop(id(memory))[1], self._free_extents
        first = last = bisect.bisect(free, (region, start, stop))
        if last < len(free) and free[last][:2] == (region, stop):
            stop, last = free[last][2], last + 1
        if first and free[first - 1][::2] == (region, start):
            first -= 1
            start = free[first][1]
        free[first:last] = [(region, start, stop)]

    def shrink(self) -> None:
        """Return the memory to the system, unless some is in use."""
        if not self._lent:
            self._regions, self._free_extents, self._views, self._arrays = [], [], {}, {}


def create_pool(engine: Engine) -> Pool:
    """A GPU backs untouched memory too, and CUDA graphs hold on to whole buffers."""
    return Pool(engine) if engine.on_device else Arena(engine)
