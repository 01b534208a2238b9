"""One array's values, in whichever layouts they have been asked for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mpicaffe.core.pool import Pool
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Layout, Shape, layouts_coincide


class Storage:
    """Allocates on first use, and converts only when a reader's layout is not the writer's."""

    def __init__(self, engine: Engine) -> None:
        self.shape: Shape = (0,)
        self.exposed = False  # whether a user may be holding the C-order array
        self.pool: Pool | None = None  # set if nothing reads the values after their last use
        self._engine = engine
        self._one_layout = True
        self._memory: dict[Layout, np.ndarray] = {}
        self._arrays: dict[Layout, np.ndarray] = {}
        self._current: list[Layout] = []  # the layouts that hold the values; none: all zero
        self._addend: np.ndarray | None = None

    @property
    def is_cleared(self) -> bool:
        return not self._current

    @property
    def is_disposable(self) -> bool:
        return self.pool is not None and not self.exposed

    def resize(self, shape: Shape) -> None:
        """As in Caffe, the values stay in C order as long as their memory is large enough."""
        if shape == self.shape:
            return
        count = math.prod(shape)
        if self._current and count <= math.prod(self.shape):
            self.modify()
        else:
            self.clear()
        self._memory = {key: kept for key, kept in self._memory.items() if len(kept) >= count}
        self.shape, self._one_layout = shape, layouts_coincide(shape)
        self._arrays, self._addend = {}, None

    def live_in(self, memory: np.ndarray) -> None:
        """Take what `memory` holds as the values, in C order."""
        self._memory, self._arrays = {Layout.C_ORDER: memory}, {}
        self._current = [Layout.C_ORDER]

    def clear(self) -> None:
        """Make the values zero, without the pass over memory if they are overwritten next."""
        self._current = []

    def release(self) -> None:
        """Return the memory to the pool, if the values are disposable."""
        if self.pool and not self.exposed:
            for memory in self._memory.values():
                self.pool.give(memory)
            self._memory, self._arrays, self._current = {}, {}, []

    def take_over(self, source: "Storage", layout: Layout) -> None:
        """Get the values of a storage of the same shape, which may lose them. Seldom copies."""
        if self.exposed or source.exposed:
            self.write(layout)[...] = source.read(layout)
            return
        self._memory, source._memory = source._memory, self._memory
        self._arrays, source._arrays = source._arrays, self._arrays
        self._current, source._current = source._current, []

    def read(self, layout: Layout = Layout.C_ORDER) -> np.ndarray:
        if self._one_layout:
            layout = Layout.C_ORDER
        array = self._array(layout)
        if layout not in self._current:
            array[...] = self._array(self._current[0]) if self._current else 0
            self._current.append(layout)
        return array

    def write(self, layout: Layout = Layout.C_ORDER) -> np.ndarray:
        """An array whose every element the caller will set."""
        if self._one_layout:
            layout = Layout.C_ORDER
        self._current = [layout]
        return self._array(layout)

    def modify(self, layout: Layout = Layout.C_ORDER) -> np.ndarray:
        self.read(layout)
        return self.write(layout)

    @contextmanager
    def adding(self) -> Iterator[np.ndarray]:
        """Yield a C-order array to fill, which is then added to the values."""
        if self.is_cleared:
            yield self.write()
            return
        if self._addend is None:
            self._addend = self._engine.zeros(math.prod(self.shape)).reshape(self.shape)
        yield self._addend
        self.modify()[...] += self._addend

    def expose(self) -> np.ndarray:
        self.exposed = True
        return self.modify()

    def publish(self) -> None:
        """Bring a user's array up to date, and take what they write to it as the values."""
        if self.exposed:
            self.modify()

    def _array(self, layout: Layout) -> np.ndarray:
        if layout not in self._arrays:
            if layout not in self._memory:
                allocate = self.pool.take if self.pool else self._engine.zeros
                self._memory[layout] = allocate(math.prod(self.shape))
            self._arrays[layout] = layout.view(self._memory[layout], self.shape)
        return self._arrays[layout]
