"""Flip: mirror images."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.core.storage import Storage
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves


def flipped_axes(param: Any, axes: int) -> list[int]:
    wanted = {2: param.flip_param.flip_height, 3: param.flip_param.flip_width}
    return [axis for axis in range(axes) if wanted.get(axis)]


class Flip(Layer):
    bottoms = tops = (1, 1)
    reads = ("flip_param",)
    saves = Saves()
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        axes = len(bottom[0].shape)
        require(axes <= 4, f"takes at most four axes, but {self.describe_bottoms(bottom)}")
        flipped = flipped_axes(self.param, axes)
        self._index = tuple(slice(None, None, -1 if i in flipped else 1) for i in range(axes))
        self._layout = bottom[0].layout
        top[0].reshape(*bottom[0].shape, layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._flip(bottom[0].values, top[0].values)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            self._flip(top[0].grads, bottom[0].grads)

    def _flip(self, source: Storage, target: Storage) -> None:
        target.write(self._layout)[...] = source.read(self._layout)[self._index]
