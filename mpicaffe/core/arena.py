"""A pool for the host, which cuts buffers to size and joins them again."""

import bisect

import numpy as np

from mpicaffe.core.pool import Pool
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import ALIGNMENT

_LEAST_REGION = 1 << 22  # elements

Run = tuple[int, int, int]  # a region's index, and a start and a stop in it


class Arena(Pool):
    """Whole buffers fit later blobs so badly that a third of a ResNet's pool would lie idle.

    Taking the first run that fits leaves the ends of the regions untouched, and the system backs
    only what has been written.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._line = ALIGNMENT // engine.dtype.itemsize
        self._regions: list[np.ndarray] = []
        self._runs: list[Run] = []  # the free ones, in order
        self._lent: dict[int, tuple[np.ndarray, Run]] = {}

    def take(self, count: int, dtype: np.dtype) -> np.ndarray:
        size, runs = (count // self._line + 1) * self._line, self._runs
        index = 0
        for _, start, stop in runs:
            if stop - start >= size:
                break
            index += 1
        else:
            length = max(size, _LEAST_REGION, 3 * sum(map(len, self._regions)) // 2)
            runs.append((len(self._regions), 0, length))
            self._regions.append(self._engine.zeros(length))
        region, start, stop = runs[index]
        if start + size < stop:
            runs[index] = region, start + size, stop
        else:
            del runs[index]
        memory = self._regions[region][start : start + count]
        self._lent[id(memory)] = memory, (region, start, start + size)
        return memory

    def give(self, memory: np.ndarray) -> None:
        """Memory from elsewhere is dropped."""
        if id(memory) not in self._lent:
            return
        (region, start, stop), runs = self._lent.pop(id(memory))[1], self._runs
        first = last = bisect.bisect(runs, (region, start, stop))
        if last < len(runs) and runs[last][:2] == (region, stop):
            stop, last = runs[last][2], last + 1
        if first and runs[first - 1][::2] == (region, start):
            first -= 1
            start = runs[first][1]
        runs[first:last] = [(region, start, stop)]


def create_pool(engine: Engine) -> Pool:
    """A device's memory is all backed, and its recorded graphs rely on whole buffers."""
    return Pool(engine) if engine.on_device else Arena(engine)
