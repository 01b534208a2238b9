"""The layers that bring feature maps of two scales to one: Upsample and Reorg."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.errors import UserError, require
from mpicaffe.layers.base import Blobs, Layer, Saves


class _Resampling(Layer):
    bottoms = tops = (1, 1)
    is_capturable = True
    saves = Saves()
    param: Any

    def image_shape(self, bottom: Blobs) -> Shape:
        if len(bottom[0].shape) != 4:
            raise UserError(f"needs a bottom of four axes, but {self.describe_bottoms(bottom)}")
        return bottom[0].shape


def upsampling_scale(param: Any) -> int:
    return param.upsample_param.scale if param.upsample_param.HasField("scale") else 1


class Upsample(_Resampling):
    """Repeats each pixel across and down."""

    reads = ("upsample_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._scale = upsampling_scale(self.param)
        require(self._scale, "scale must be above 0")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        images, channels, height, width = self.image_shape(bottom)
        scale = self._scale
        self._blocks = images, height, scale, width, scale, channels
        top[0].reshape(images, channels, height * scale, width * scale, layout=Layout.CHANNELS_LAST)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = _as_stored(bottom[0].values.read(Layout.CHANNELS_LAST))
        y = _as_stored(top[0].values.write(Layout.CHANNELS_LAST))
        y.reshape(self._blocks)[...] = x[:, :, None, :, None]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dy = _as_stored(top[0].grads.read(Layout.CHANNELS_LAST))
            dx = _as_stored(bottom[0].grads.write(Layout.CHANNELS_LAST))
            self.xp.sum(dy.reshape(self._blocks), axis=(2, 4), out=dx)


def _as_stored(array: np.ndarray) -> np.ndarray:
    return array.transpose(0, 2, 3, 1)


def reorg_move(options: Any, shape: Sequence[int]) -> tuple[Shape, Shape]:
    """The shape to see the bottom in, and the order of those axes in the top.

    Darknet mixed up the two shapes, so this is not space-to-depth. Its weights depend on that.
    """
    (images, channels, height, width), stride = shape, options.stride
    groups = channels // stride**2
    if options.reverse:
        return (images, stride, stride, groups, height, width), (0, 3, 4, 1, 5, 2)
    return (images, groups, height, stride, width, stride), (0, 3, 5, 1, 2, 4)


class Reorg(_Resampling):
    """Trades pixels for channels, or the reverse."""

    reads = ("reorg_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, stride = self.param.reorg_param, self.param.reorg_param.stride
        require(stride, "needs a stride above 0")
        images, channels, height, width = shape = self.image_shape(bottom)
        if channels % stride**2 or (not options.reverse and (height % stride or width % stride)):
            sides = "" if options.reverse else f", and sides of a multiple of {stride}"
            raise UserError(
                f"needs a multiple of {stride**2} channels{sides}, "
                f"but {self.describe_bottoms(bottom)}"
            )
        self._view, self._order = reorg_move(options, shape)
        if options.reverse:
            top[0].reshape(images, channels // stride**2, height * stride, width * stride)
        else:
            top[0].reshape(images, channels * stride**2, height // stride, width // stride)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0].values.read().reshape(self._view).transpose(self._order)
        top[0].values.write().reshape(x.shape)[...] = x

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if propagate_down[0]:
            dx = bottom[0].grads.write().reshape(self._view).transpose(self._order)
            dx[...] = top[0].grads.read().reshape(dx.shape)
