"""Permute."""

from collections.abc import Sequence
from typing import Any

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.shapes import Rearrangement


class Permute(Rearrangement):
    """SSD's order, 0 2 3 1, is how a channels-last bottom already lies: that is a plain copy."""

    param: Any
    reads = ("permute_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        given, shape = list(self.param.permute_param.order), bottom[0].shape
        self.order = [*given, *(axis for axis in range(len(shape)) if axis not in given)]
        require(
            len(self.order) == len(shape),
            f"order {given} must name each axis at most once, but {self.describe_bottoms(bottom)}",
        )
        top[0].reshape(*(shape[axis] for axis in self.order))

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read(bottom[0].layout)
        top[0].values.write()[...] = x.transpose(self.order)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grads.write(bottom[0].layout)
            dx.transpose(self.order)[...] = top[0].grads.read()
