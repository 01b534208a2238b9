"""MVN: mean and variance normalisation of each sample, or of each of its channels."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.arrays import long_sum
from mpicaffe.layers.base import Blobs, Layer, register_layer


@register_layer("MVN")
class MVN(Layer):
    bottoms = tops = (1, 1)
    reads = ("mvn_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        shape = bottom[0].shape
        if bottom[0] is not top[0]:
            shape += (1,) * (4 - len(shape))  # Caffe's top always has four axes
        require(bottom[0].shape, f"needs a batch, but {self.describe_bottoms(bottom)}")
        self._axes = tuple(range(1 if self.param.mvn_param.across_channels else 2, len(shape)))
        self._size = math.prod(shape[axis] for axis in self._axes)
        self._layout = bottom[0].layout
        top[0].reshape(*shape, layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, options = self.xp, self.param.mvn_param
        x = bottom[0].values.read(self._layout).reshape(top[0].shape)
        y = xp.subtract(x, self._mean(x), out=top[0].values.write(self._layout))
        if options.normalize_variance:
            self._deviation = xp.sqrt(self._mean(y * y)) + options.eps
            y /= self._deviation
            self._y = self.retain(y, copy=self.top_is_overwritten[0])

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        reads_top = self.param.mvn_param.normalize_variance and not self.top_is_overwritten[0]
        return top if reads_top else []

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        xp, dy = self.xp, top[0].grads.read(self._layout)
        dx = bottom[0].grads.write(self._layout).reshape(dy.shape)
        xp.subtract(dy, self._mean(dy), out=dx)
        if self.param.mvn_param.normalize_variance:
            # y has no mean, so dx serves as well as dy, which it may have overwritten.
            along = dx * self._y
            dx -= xp.multiply(self._y, self._mean(along), out=along)
            dx /= self._deviation

    def _mean(self, array: np.ndarray) -> np.ndarray:
        return long_sum(array, self._axes, keepdims=True) / self._size
