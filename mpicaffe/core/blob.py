"""An array and its gradient."""

import math

import numpy as np

from mpicaffe.core.mirror import MirroredStorage
from mpicaffe.core.storage import Storage
from mpicaffe.engines.base import Engine
from mpicaffe.engines.layout import Format, Layout, Shape
from mpicaffe.errors import UserError, format_shape, require
from mpicaffe.log import log


class Blob:
    """Public: `data`, `diff`, `shape`, `count`, `reshape`, `num`, `channels`, `height`, `width`.

    The built-in layers go through `values` and `grads` instead, and pay for no C-order copy.
    """

    shape: Shape = (0,)
    lacks_gradient = ""  # after a script's backward pass that skipped this blob: why

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        storage = MirroredStorage if engine.on_device else Storage
        self.values, self.grads = storage(engine), storage(engine)
        self.layout = Layout.C_ORDER  # its producer's, which layers with no preference adopt
        self.format = Format()  # with the producer's dtype too: see Operation.format

    def __setattr__(self, name: str, value: object) -> None:
        if name == "shape":  # a property would slow its many readers
            raise AttributeError("a blob's shape cannot be assigned; call blob.reshape(*shape)")
        super().__setattr__(name, value)

    @property
    def data(self) -> np.ndarray:
        """The values: writable, C-contiguous, and valid until the shape changes."""
        return self.values.expose().reshape(self.shape)

    @data.setter
    def data(self, values: np.ndarray) -> None:
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        """The gradient, on the same terms as `data`."""
        if self.lacks_gradient:
            # Not an error, since scripts print the diffs of all blobs to debug a net.
            log.warning("%s", self.lacks_gradient)
        return self.grads.expose().reshape(self.shape)

    @diff.setter
    def diff(self, values: np.ndarray) -> None:
        self.lacks_gradient = ""
        self.diff[...] = values

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._image_axis(0)

    @property
    def channels(self) -> int:
        return self._image_axis(1)

    @property
    def height(self) -> int:
        return self._image_axis(2)

    @property
    def width(self) -> int:
        return self._image_axis(3)

    def reshape(
        self, *shape: int, layout: Layout = Layout.C_ORDER, dtype: np.dtype | None = None
    ) -> None:
        super().__setattr__("shape", tuple(map(int, shape)))
        self.layout, self.format = layout, Format(layout, dtype)
        if min(self.shape, default=0) < 0:
            raise UserError(f"the shape {format_shape(shape)} has a negative size")
        self.values.resize(self.shape)
        self.grads.resize(self.shape)

    def reshape_like(self, other: "Blob") -> None:
        self.reshape(*other.shape, layout=other.layout, dtype=other.format.dtype)

    def axis(self, index: int) -> int:
        """`index` counted from the front."""
        if not -len(self.shape) <= index < len(self.shape):
            raise UserError(
                f"there is no axis {index} in a blob of shape {format_shape(self.shape)}"
            )
        return index % len(self.shape)

    def around(self, axis: int) -> tuple[int, int, int]:
        """The element counts before, along and after an axis."""
        axis = self.axis(axis)
        return math.prod(self.shape[:axis]), self.shape[axis], math.prod(self.shape[axis + 1 :])

    def _image_axis(self, index: int) -> int:
        require(
            len(self.shape) <= 4,
            f"a blob of shape {format_shape(self.shape)} has no num, channels, height or width",
        )
        return (*self.shape, 1, 1, 1, 1)[index]
