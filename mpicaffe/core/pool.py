"""Memory that blobs hand on to each other within an iteration."""

import math
from collections import defaultdict

import numpy as np

from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Layout, Shape

_WORST_FIT = 4  # a buffer serves requests down to this fraction of its size

Taken = tuple[np.ndarray, np.ndarray]  # flat memory, and the array that lies in it


class Pool:
    """Reaches its final size within a few iterations, and then allocates nothing.

    If shapes vary, a new buffer replaces a smaller one, or else every new largest image would add
    a whole set of buffers.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.shapes_vary = False  # a storage sets it
        # All that were ever given back, by id. A CUDA graph must hold them, as `take` may drop one.
        self.buffers: dict[int, np.ndarray] = {}
        self._free: dict[np.dtype, dict[int, list[np.ndarray]]] = defaultdict(dict)

    def take(self, count: int, dtype: np.dtype) -> np.ndarray:
        """At least `count` elements: the smallest buffer that fits, and of those the last used."""
        size, free = count, self._free[dtype]
        if size not in free:
            size = min((size for size in free if size > count), default=0)
            if not count <= size <= _WORST_FIT * count or not size:
                if self.shapes_vary and (outgrown := [size for size in free if size < count]):
                    del self.buffers[id(_pop(free, max(outgrown)))]
                return self._engine.zeros(count, dtype)
        return _pop(free, size)

    def take_array(self, shape: Shape, form: tuple[Layout, np.dtype]) -> Taken:
        memory = self.take(math.prod(shape), form[1])
        return memory, form[0].view(memory, shape)

    def give(self, memory: np.ndarray) -> None:
        self._free[memory.dtype].setdefault(len(memory), []).append(memory)
        self.buffers[id(memory)] = memory


def _pop(free: dict[int, list[np.ndarray]], size: int) -> np.ndarray:
    memory = free[size].pop()
    if not free[size]:
        del free[size]
    return memory
