"""What the prefetch thread fills, and what it is asked for."""

from typing import Any, NamedTuple

import numpy as np

from mpicaffe.core.cursor import random_key
from mpicaffe.data.workers import Workers
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Shape


class Batch:
    """Named arrays, whose memory serves one batch after another."""

    def __init__(self, engine: Engine) -> None:
        self._allocate = engine.host_array
        self._uploader = engine.uploader()
        self._sent: dict[str, np.ndarray] = {}
        self._arrays: dict[str, np.ndarray] = {}
        self.indices: list[int] = []  # of its records
        self.corners: np.ndarray | None = None  # of random crops: a row and a column for each

    def __getitem__(self, name: str) -> np.ndarray:
        """As an array of the engine, between `send` and `release`."""
        return self._sent[name]

    def array(self, name: str, shape: Shape, dtype: Any) -> np.ndarray:
        """A NumPy array whose every element the caller will set."""
        array = self._arrays.get(name)
        if array is None or array.shape != shape or array.dtype != dtype:
            array = self._arrays[name] = self._allocate(shape, dtype)
        return array

    def filled(self, name: str) -> np.ndarray:
        """The NumPy array that `array` gave last."""
        return self._arrays[name]

    def send(self) -> None:
        sent = self._uploader.send(*self._arrays.values())
        self._sent = dict(zip(self._arrays, sent, strict=True))

    def release(self) -> None:
        self._uploader.release()


class BatchRequest(NamedTuple):
    positions: range  # in the job's endless sequence
    indices: list[int]  # of the records at those positions
    key: int  # of the layer's random numbers
    workers: Workers
    finite_tops: frozenset[int] = frozenset()  # in these, NaN and infinity are errors

    def draws(self) -> np.ndarray:
        """Four random integers for each position, which depend on nothing else but the key."""
        # Philox is counter-based: each step gives the four words of one position.
        generator = np.random.Philox(key=self.key, counter=self.positions.start)
        words = generator.random_raw(4 * len(self.positions))
        return (words.reshape(-1, 4) >> np.uint64(1)).astype(np.int64)

    def uniforms(self, purpose: str, count: int) -> np.ndarray:
        """`count` numbers in [0, 1) for each position. Each `purpose` has its own."""
        steps, key = -(-count // 4), random_key(self.key, purpose)
        generator = np.random.Philox(key=key, counter=steps * self.positions.start)
        words = generator.random_raw((len(self.positions), 4 * steps))
        return (words[:, :count] >> np.uint64(11)) * 2.0**-53
