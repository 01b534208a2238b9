"""One array's values, in whichever layouts and dtypes they have been asked for."""

import math
import weakref
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from mpicaffe.core.loan import Loan
from mpicaffe.core.pool import Pool
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Format, Layout, Shape, layouts_coincide
from mpicaffe.engines.shelves import Shelf

_Key = tuple[Layout, np.dtype]  # a Format whose dtype is spelt out


class Storage:
    """Allocates on first use, and converts only when a reader's format is not the writer's.

    A `dtype` of None is the engine's. Arrays of fewer than three axes always have that one.
    """

    is_any_exposed = False  # on the host, in this process

    def __init__(self, engine: Engine) -> None:
        self.shape: Shape = (0,)
        self.exposed = False  # whether a user may be holding the C-order array
        self.pool: Pool | None = None  # set if nothing reads the values after their last use
        self.may_change = True  # without a call to `write`. Only a parameter's space denies it.
        self._shelf: Shelf | None = None
        self.stamp: object = None  # from `read_weights` on, one object while the values stand still
        self.memento: weakref.ref[Any] | None = None  # a `Memento` that has no copy yet
        self._loan: Loan | None = None  # of a parameter's array
        self._engine = engine
        self._keys = self._plain_keys()
        self._memory: dict[_Key, np.ndarray] = {}  # flat, and maybe longer than needed
        self._arrays: dict[_Key, np.ndarray] = {}  # views of that memory, in the present shape
        self._current: list[_Key] = []  # the formats that hold the values; none: all zero
        self._addend: np.ndarray | None = None

    @property
    def is_cleared(self) -> bool:
        return not self._current

    @property
    def is_disposable(self) -> bool:
        return self.pool is not None and not self.exposed

    @property
    def is_held(self) -> bool:
        """Whether a user has a parameter's array, or any view of it."""
        return self._loan is not None and self._loan.is_held

    @property
    def stands_still(self) -> bool:
        """Whether any change will be announced."""
        return not self.may_change and self._loan is not None and not self._loan.is_held

    @property
    def is_mirrored(self) -> bool:
        """See MirroredStorage."""
        return False

    @property
    def placement(self) -> Hashable:
        """Changes if a CUDA graph recorded for this storage would not find its values."""
        memory = self._memory
        return self.shape, self.exposed, tuple(self._current), *memory, *map(id, memory.values())

    @property
    def formats(self) -> tuple[Format, ...]:
        """Those that hold the values. Whoever replays a CUDA graph that writes them sets this."""
        return tuple(map(Format._make, self._current))

    @formats.setter
    def formats(self, formats: tuple[Format, ...]) -> None:
        self._current = [self._key(*each) for each in formats]

    def resize(self, shape: Shape) -> None:
        """As in Caffe, the values stay in C order as long as their memory is large enough.

        Images of another size would be scrambled, so those are not converted just for this.
        """
        if shape == self.shape:
            return
        self.forget_derived()
        count = math.prod(shape)
        if self.pool:
            self.pool.shapes_vary = True
        before, is_private = math.prod(self.shape), not self.exposed
        shrinks = count < before and len(shape) == len(self.shape)
        is_scrambled = shrinks and shape[2:] != self.shape[2:]
        in_c_order = self._keys[Layout.C_ORDER] in self._current
        if not self._current or count > before or (is_private and is_scrambled and not in_c_order):
            self.clear()
        elif not (is_private and shape[1:] == self.shape[1:]):  # samples come first in any layout
            self.modify()
        for key in [key for key, memory in self._memory.items() if len(memory) < count]:
            outgrown = self._memory.pop(key)
            if self.pool and not self.exposed:
                self.pool.give(outgrown)
        self.shape, self._arrays, self._addend, self._loan = shape, {}, None, None
        self._keys = self._plain_keys()

    def live_in(self, memory: np.ndarray) -> None:
        """Take what `memory` holds as the values, in C order."""
        self.forget_derived()
        key = Layout.C_ORDER, self._engine.dtype
        self._memory, self._arrays, self._current = {key: memory}, {}, [key]
        self._loan = Loan()

    def clear(self) -> None:
        """Make the values zero, without the pass over memory if they are overwritten next."""
        self.forget_derived()
        self._current = []

    def forget_derived(self) -> None:
        """Before the values change: drop what operations have derived from them."""
        self._shelf = self.stamp = None
        if self.memento:
            memento, self.memento = self.memento(), None
            if memento:
                memento.detach()

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Meanwhile it is a new storage of the same shape."""
        before = dict(vars(self))
        Storage.__init__(self, self._engine)
        self.resize(before["shape"])
        try:
            yield
        finally:
            vars(self).update(before)

    def leave_pool(self) -> None:
        """Go on in memory of its own, with any values that it has."""
        key = next(iter(self._current), None)
        values = key and self._array(key).copy("K")
        self.release()
        self.pool = None
        if key:
            self.write(*key)[...] = values

    def release(self) -> None:
        """Return the memory to the pool, if the values are disposable."""
        if self.pool and not self.exposed:
            for memory in self._memory.values():
                self.pool.give(memory)
            self._memory, self._arrays, self._current = {}, {}, []

    def copy_from(self, source: "Storage", layout: Layout, dtype: np.dtype | None = None) -> None:
        values = source.read(layout, dtype)
        self._engine.convert(values, self.write(layout, dtype))

    def take_over(self, source: "Storage", layout: Layout, dtype: np.dtype | None = None) -> None:
        """Get the values of a storage of the same shape, which may lose them. Seldom copies."""
        if self.exposed or source.exposed:
            self.copy_from(source, layout, dtype)
            return
        self._memory, source._memory = source._memory, self._memory
        self._arrays, source._arrays = source._arrays, self._arrays
        self._current, source._current = source._current, []

    def read(self, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None) -> np.ndarray:
        key = self._keys[layout] if dtype is None else self._key(layout, dtype)
        if key not in self._current:
            if self._current:
                self._engine.convert(self._array(self._current[0]), self._array(key))
            else:
                key[0].as_stored(self._array(key))[...] = 0
            self._current.append(key)
        return self._arrays[key] if key in self._arrays else self._array(key)

    def read_weights(self) -> np.ndarray:
        """`read` for a parameter. While it stands still, operations keep what they derive."""
        array = self.read()
        if not self._shelf and self.stands_still:
            self._shelf, self.stamp = Shelf(array), object()
        return array

    def write(self, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None) -> np.ndarray:
        """An array whose every element the caller will set."""
        key = self._keys[layout] if dtype is None else self._key(layout, dtype)
        if self._shelf or self.memento:
            self.forget_derived()
        self._current = [key]
        return self._arrays[key] if key in self._arrays else self._array(key)

    def modify(self, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None) -> np.ndarray:
        self.read(layout, dtype)
        return self.write(layout, dtype)

    def adding(self, shape: Shape) -> AbstractContextManager[np.ndarray]:
        """Yields a C-order array to fill, which is then added to the values."""
        if self._current:
            return self._adding_later(shape)
        return nullcontext(self.write().reshape(shape))

    def expose(self) -> np.ndarray:
        """The values as a NumPy array in C order, which the user may keep and write to."""
        self.exposed = Storage.is_any_exposed = True
        return self._loan.lend(self.modify()) if self._loan else self.modify()

    def publish(self) -> None:
        """Bring a user's array up to date, and take what they write to it as the values."""
        if self.exposed and not (self._shelf or self.memento):  # else the user has let go of it
            self.modify()

    @contextmanager
    def _adding_later(self, shape: Shape) -> Iterator[np.ndarray]:
        if self._addend is None:
            self._addend = self._engine.zeros(math.prod(self.shape)).reshape(self.shape)
        yield self._addend.reshape(shape)
        self.modify()[...] += self._addend

    def _key(self, layout: Layout, dtype: np.dtype | None) -> _Key:
        """Formats that mean the same bytes for this shape get one key."""
        if dtype is None or len(self.shape) < 3:
            dtype = self._engine.dtype
        return Layout.C_ORDER if layouts_coincide(self.shape) else layout, dtype

    def _plain_keys(self) -> dict[Layout, _Key]:
        """Worked out ahead, since a pass reads and writes hundreds of times."""
        c_order, channels_last = Layout.C_ORDER, Layout.CHANNELS_LAST
        return {
            c_order: (c_order, self._engine.dtype),
            channels_last: self._key(channels_last, None),
        }

    def _array(self, key: _Key) -> np.ndarray:
        if key not in self._arrays:
            layout, dtype = key
            if key not in self._memory and self.pool and not self.exposed:
                self._memory[key], self._arrays[key] = self.pool.take_array(self.shape, key)
            else:
                if key not in self._memory:
                    self._memory[key] = self._engine.zeros(math.prod(self.shape), dtype)
                self._arrays[key] = layout.view(self._memory[key], self.shape)
        return self._arrays[key]
