"""A storage's values as they were at one moment."""

import math
from typing import TYPE_CHECKING

import numpy as np

from mpicaffe.core.pool import Pool

if TYPE_CHECKING:
    from mpicaffe.core.storage import Storage


class Memento:
    """Until its storage calls `detach`, which it does before any change, it costs no copy."""

    def __init__(self, storage: "Storage", pool: Pool) -> None:
        self.shape, self._pool = storage.shape, pool
        self._storage: Storage | None = storage
        self._memory: np.ndarray | None = None

    def __del__(self) -> None:
        if self._memory is not None:
            self._pool.give(self._memory)

    def detach(self) -> None:
        assert self._storage is not None
        storage, self._storage = self._storage, None
        if not storage.is_cleared:
            self._format = storage.formats[0]
            values = storage.read(*self._format)
            self._memory = self._pool.take(math.prod(self.shape), values.dtype)
            self._format.layout.view(self._memory, self.shape)[...] = values

    def lend(self, target: "Storage") -> None:
        """Have a storage of their shape show C-order values, which nobody may change there."""
        memory = self._storage.read().reshape(-1) if self._storage else self._memory
        if memory is not None:
            target.live_in(memory)

    def restore(self, target: "Storage") -> None:
        """Copy the values to a storage of their shape."""
        if self._storage:
            target.write()[...] = self._storage.read()
        elif self._memory is None:
            target.clear()
        else:
            target.write(*self._format)[...] = self._format.layout.view(self._memory, self.shape)
