"""Memory that blobs hand on to each other within an iteration."""

from collections import defaultdict

import numpy as np

from mpicaffe.engines.base import Engine

_WORST_FIT = 4  # a buffer serves requests down to this fraction of its size


class Pool:
    """Reaches its final size within a few iterations, and then allocates nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._free: dict[np.dtype, dict[int, list[np.ndarray]]] = defaultdict(dict)

    def take(self, count: int, dtype: np.dtype) -> np.ndarray:
        """At least `count` elements: the smallest buffer that fits, and of those the warmest."""
        size, free = count, self._free[dtype]
        if size not in free:
            size = min((size for size in free if size > count), default=0)
            if not count <= size <= _WORST_FIT * count or not size:
                return self._engine.zeros(count, dtype)
        memory = free[size].pop()
        if not free[size]:
            del free[size]
        return memory

    def give(self, memory: np.ndarray) -> None:
        self._free[memory.dtype].setdefault(len(memory), []).append(memory)
