"""Memory that blobs hand on to each other within an iteration."""

import numpy as np

from mpicaffe.engines.base import Engine

_WORST_FIT = 4  # a buffer serves requests down to this fraction of its size


class Pool:
    """Reaches its final size within a few iterations, and then allocates nothing."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._free: dict[int, list[np.ndarray]] = {}

    def take(self, count: int) -> np.ndarray:
        """At least `count` elements: the smallest buffer that fits, and of those the warmest."""
        size = count
        if size not in self._free:
            size = min((size for size in self._free if size > count), default=0)
            if not count <= size <= _WORST_FIT * count or not size:
                return self._engine.zeros(count)
        memory = self._free[size].pop()
        if not self._free[size]:
            del self._free[size]
        return memory

    def give(self, memory: np.ndarray) -> None:
        self._free.setdefault(len(memory), []).append(memory)
