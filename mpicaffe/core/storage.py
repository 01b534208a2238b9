"""One array's values, in whichever layouts they have been asked for."""

import math
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from mpicaffe.core.mirror import Mirror
from mpicaffe.core.pool import Pool
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Layout, Shape, layouts_coincide

_NARROW = Layout.NARROW  # a global is quicker to reach than a member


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
        self._mirror: Mirror | None = None  # on a device, what the user gets instead

    @property
    def is_cleared(self) -> bool:
        return not self._current

    @property
    def is_disposable(self) -> bool:
        return self.pool is not None and not self.exposed

    @property
    def is_mirrored(self) -> bool:
        return self._mirror is not None

    @property
    def placement(self) -> Hashable:
        """Changes if a CUDA graph recorded for this storage would not find its values."""
        memory = self._memory
        return self.shape, self.exposed, tuple(self._current), *memory, *map(id, memory.values())

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """Those that hold the values. Recorded work writes them unseen, so its owner sets this."""
        return tuple(self._current)

    @layouts.setter
    def layouts(self, layouts: tuple[Layout, ...]) -> None:
        self._current = list(layouts)

    def resize(self, shape: Shape) -> None:
        """As in Caffe, the values stay in C order as long as their memory is large enough."""
        if shape == self.shape:
            return
        count = math.prod(shape)
        if self.pool:
            self.pool.shapes_vary = True
        if self._current and count <= math.prod(self.shape):
            self.modify()
        else:
            self.clear()
        for layout in [layout for layout, memory in self._memory.items() if len(memory) < count]:
            outgrown = self._memory.pop(layout)
            if self.pool and not self.exposed:
                self.pool.give(outgrown)
        self.shape, self._one_layout = shape, layouts_coincide(shape)
        self._arrays, self._addend, self._mirror = {}, None, None

    def live_in(self, memory: np.ndarray) -> None:
        """Take what `memory` holds as the values, in C order."""
        self._memory, self._arrays = {Layout.C_ORDER: memory}, {}
        self._current, self._mirror = [Layout.C_ORDER], None

    def clear(self) -> None:
        """Make the values zero, without the pass over memory if they are overwritten next."""
        self._current = []
        if self._mirror:
            self._outdate_mirror(self._mirror)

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
        if self._mirror and self._mirror.leads:
            self._follow_mirror(self._mirror)
        if self._one_layout and (layout is not _NARROW or len(self.shape) < 3):
            layout = Layout.C_ORDER
        array = self._array(layout)
        if layout not in self._current:
            if self._current:
                self._engine.convert(self._array(self._current[0]), array)
            else:
                array[...] = 0
            self._current.append(layout)
        return array

    def write(self, layout: Layout = Layout.C_ORDER) -> np.ndarray:
        """An array whose every element the caller will set."""
        if self._mirror:
            self._outdate_mirror(self._mirror)
        if self._one_layout and (layout is not _NARROW or len(self.shape) < 3):
            layout = Layout.C_ORDER
        self._current = [layout]
        return self._array(layout)

    def modify(self, layout: Layout = Layout.C_ORDER) -> np.ndarray:
        self.read(layout)
        return self.write(layout)

    def adding(self, shape: Shape) -> AbstractContextManager[np.ndarray]:
        """Yields a C-order array to fill, which is then added to the values."""
        if self._current:
            return self._adding_later(shape)
        return nullcontext(self.write().reshape(shape))

    def expose(self) -> np.ndarray:
        """The values as a NumPy array in C order, which the user may keep and write to."""
        self.exposed = True
        if not self._engine.on_device:
            return self.modify()
        self._engine.is_mirrored = True
        self._mirror = self._mirror or Mirror(self.shape, self._engine.dtype)
        self._refresh_mirror(self._mirror)
        return self._mirror.lend()

    def publish(self) -> None:
        """Bring a user's array up to date, and take what they write to it as the values."""
        if self._mirror and self._mirror.is_held:
            self._refresh_mirror(self._mirror)
        elif self.exposed and not self._engine.on_device:
            self.modify()

    @contextmanager
    def _adding_later(self, shape: Shape) -> Iterator[np.ndarray]:
        if self._addend is None:
            self._addend = self._engine.zeros(math.prod(self.shape)).reshape(self.shape)
        yield self._addend.reshape(shape)
        self.modify()[...] += self._addend

    def _refresh_mirror(self, mirror: Mirror) -> None:
        if not mirror.leads:
            self._engine.activate()
            mirror.array[...] = self._engine.to_host(self.read())
            mirror.leads = True

    def _follow_mirror(self, mirror: Mirror) -> None:
        """A held array may be written at any time, so it is uploaded for every reader."""
        self._engine.upload(mirror.array, self._array(Layout.C_ORDER))
        self._current = [Layout.C_ORDER]
        if not mirror.is_held:
            self._mirror = None

    def _outdate_mirror(self, mirror: Mirror) -> None:
        mirror.leads = False
        if not mirror.is_held:
            self._mirror = None

    def _array(self, layout: Layout) -> np.ndarray:
        if layout not in self._arrays:
            if layout not in self._memory:
                allocate = self.pool.take if self.pool and not self.exposed else self._engine.zeros
                self._memory[layout] = allocate(
                    math.prod(self.shape), layout.dtype(self._engine.dtype)
                )
            self._arrays[layout] = layout.view(self._memory[layout], self.shape)
        return self._arrays[layout]
