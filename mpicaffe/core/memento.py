"""A storage's values as they were at one moment."""

import weakref

import numpy as np

from mpicaffe.core.pool import Pool
from mpicaffe.core.storage import Storage

_LEAST_POOLED = 1 << 16  # bytes; a larger array from NumPy would take fresh pages from the system


class Memento:
    """Until its storage calls `detach`, which it does before any change, it costs no copy."""

    _values: np.ndarray | None = None  # once it is detached, unless they are all zero
    _memory: np.ndarray | None = None  # from the pool

    def __init__(self, storage: Storage, pool: Pool) -> None:
        self.shape, self._pool = storage.shape, pool
        self._storage: Storage | None = storage

    def __del__(self) -> None:
        if self._memory is not None:
            self._pool.give(self._memory)

    def detach(self) -> None:
        assert self._storage is not None
        storage, self._storage = self._storage, None
        if not (formats := storage.formats):
            return
        self._layout = formats[0].layout
        values = storage.read(self._layout)
        if values.nbytes < _LEAST_POOLED:
            self._values = values.copy("K")
        else:
            self._memory = self._pool.take(values.size, values.dtype)
            self._values = self._layout.view(self._memory, self.shape)
            self._values[...] = values

    def lend(self, target: Storage) -> None:
        """Have a storage of their shape show C-order values, which nobody may change there."""
        values = self._storage.read() if self._storage else self._values
        if values is not None:
            target.live_in(values.reshape(-1))

    def restore(self, target: Storage) -> None:
        """Copy the values to a storage of their shape."""
        if self._storage:
            target.write()[...] = self._storage.read()
        elif self._values is None:
            target.clear()
        else:
            target.write(self._layout)[...] = self._values


def remember(storage: Storage, pool: Pool) -> Memento:
    """The present values. A parameter that stands still is copied only if it changes."""
    memento: Memento | None = storage.memento() if storage.memento else None
    if not memento:
        memento = Memento(storage, pool)
        if storage.stands_still:
            storage.memento = weakref.ref(memento)
        else:
            memento.detach()
    return memento
