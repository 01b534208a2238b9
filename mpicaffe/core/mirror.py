"""A storage on a device, whose user gets a NumPy copy of the values."""

import numpy as np

from mpicaffe.core.loan import Loan
from mpicaffe.core.storage import Storage
from mpicaffe.engines.layout import Layout, Shape


class MirroredStorage(Storage):
    """Keeps a mirror on the host for as long as the user holds it, or it has the newer values."""

    _mirror: "_Mirror | None" = None

    @property
    def is_mirrored(self) -> bool:
        return self._mirror is not None

    def resize(self, shape: Shape) -> None:
        if shape != self.shape:
            super().resize(shape)
            self._mirror = None

    def live_in(self, memory: np.ndarray) -> None:
        super().live_in(memory)
        self._mirror = None

    def clear(self) -> None:
        super().clear()
        self._outdate_mirror()

    def read(self, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None) -> np.ndarray:
        if self._mirror and self._mirror.is_current:
            # The user may write to the array at any time, so it is uploaded for every reader.
            self._engine.upload(self._mirror.array, super().write())
            if not self._mirror.is_held:
                self._mirror = None
        return super().read(layout, dtype)

    def write(self, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None) -> np.ndarray:
        self._outdate_mirror()
        return super().write(layout, dtype)

    def expose(self) -> np.ndarray:
        self.exposed = self._engine.is_mirrored = True
        self._mirror = self._mirror or _Mirror(self.shape, self._engine.dtype)
        self._refresh(self._mirror)
        return self._mirror.lend(self._mirror.array)

    def publish(self) -> None:
        if self._mirror and self._mirror.is_held:
            self._refresh(self._mirror)

    def _refresh(self, mirror: "_Mirror") -> None:
        if not mirror.is_current:
            self._engine.activate()
            mirror.array[...] = self._engine.to_host(self.read())
            mirror.is_current = True

    def _outdate_mirror(self) -> None:
        if self._mirror:
            self._mirror.is_current = False
            if not self._mirror.is_held:
                self._mirror = None


class _Mirror(Loan):
    def __init__(self, shape: Shape, dtype: np.dtype) -> None:
        super().__init__()
        self.array = np.empty(shape, dtype)
        self.is_current = False  # it holds the values, maybe with changes that the device lacks
