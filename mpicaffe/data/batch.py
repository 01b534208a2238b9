"""What the prefetch thread fills, and what it is asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.data.workers import Workers
from mpicaffe.engines.layout import Shape

Allocate = Callable[[Shape, Any], np.ndarray]


class Batch:
    """Named host arrays, whose memory serves one batch after another."""

    def __init__(self, allocate: Allocate = np.empty) -> None:
        self._allocate = allocate
        self._arrays: dict[str, np.ndarray] = {}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def array(self, name: str, shape: Shape, dtype: Any) -> np.ndarray:
        """An array whose every element the caller will set."""
        array = self._arrays.get(name)
        if array is None or array.shape != shape or array.dtype != dtype:
            array = self._arrays[name] = self._allocate(shape, dtype)
        return array


class Request(NamedTuple):
    positions: range  # in the job's endless sequence
    indices: list[int]  # of the records at those positions
    key: int  # of the layer's random numbers
    workers: Workers

    def draws(self) -> np.ndarray:
        """Four random integers for each position, which depend on nothing else but the key."""
        # Philox is counter-based: each step gives the four words of one position.
        generator = np.random.Philox(key=self.key, counter=self.positions.start)
        words = generator.random_raw(4 * len(self.positions))
        return (words.reshape(-1, 4) >> np.uint64(1)).astype(np.int64)
