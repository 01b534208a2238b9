"""Padding: a border of zeros, or a crop."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.shapes import Rearrangement


class Padding(Rearrangement):
    reads = ("padding_param",)
    saves = Saves()
    is_capturable = True
    param: Any

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape, found = bottom[0].shape, self.describe_bottoms(bottom)
        require(len(shape) == 4, f"needs a bottom with four axes, but {found}")
        before, after = self.param.padding_param.pad_beg, self.param.padding_param.pad_end
        require(before * after >= 0, "pad_beg and pad_end must both pad, or both crop")
        sizes = [size + before + after for size in shape[2:]]
        require(min(sizes) > 0, f"pad_beg and pad_end leave nothing: {found}")
        height, width = map(min, sizes, shape[2:])
        self._source, self._target = (
            (..., slice(start, start + height), slice(start, start + width))
            for start in (max(-before, 0), max(before, 0))
        )
        self._layout = bottom[0].layout
        top[0].reshape(*shape[:2], *sizes, layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(self._layout)
        top[0].values.clear()
        top[0].values.modify(self._layout)[self._target] = x[self._source]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = top[0].grads.read(self._layout)
            bottom[0].grads.clear()
            bottom[0].grads.modify(self._layout)[self._source] = dy[self._target]
