"""MVN: mean and variance normalisation of each sample, or of each of its channels."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.operations import pointwise
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer


@register_layer("MVN")
class MVN(Layer):
    """Every pass over the data is a scaling with one factor for each sample and channel."""

    bottoms = tops = (1, 1)
    reads = ("mvn_param",)
    works_in_place = True
    is_capturable = True
    op: pointwise.Scaling

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        require(bottom[0].shape, f"needs a batch, but {self.describe_bottoms(bottom)}")
        shape = bottom[0].shape + (1,) * (4 - len(bottom[0].shape))  # Caffe's top has four axes
        self._layout = bottom[0].layout
        self.op = self.engine.prepare(pointwise.ScalingSpec(shape, self._layout, 0, 2))
        top[0].reshape(*bottom[0].shape if bottom[0] is top[0] else shape, layout=self._layout)

    @property
    def saves(self) -> Saves:
        return Saves(tops=self.param.mvn_param.normalize_variance)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.mvn_param, self.op.spec.shape
        x = bottom[0].values.read(self._layout).reshape(shape)
        y = top[0].values.write(self._layout).reshape(shape)
        self._gains = self.xp.ones(shape[:2], self.engine.dtype)
        self.op.forward(x, self._gains, -self._means(x, x)[1], y)
        if options.normalize_variance:
            self._gains /= self.xp.sqrt(self._means(y, y)[0]) + options.eps
            self.op.forward(y, self._gains, None, y)
            self._y = y

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        dy = top[0].grads.read(self._layout).reshape(self.op.spec.shape)
        dx = bottom[0].grads.write(self._layout).reshape(dy.shape)
        normalizes = self.param.mvn_param.normalize_variance
        along_y, mean = self._means(self._y if normalizes else dy, dy)
        self.op.forward(dy, self._gains, -mean * self._gains, dx)
        if normalizes:
            part = self.xp.empty_like(dx)
            self.op.forward(self._y, along_y * self._gains, None, part)
            dx -= part

    def _means(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Of a * b and of b, for each sample and channel: the sums of a scaling's backward."""
        sums = self.xp.empty((2, *a.shape[:2]), self.engine.dtype)
        self.op.backward(a, self._gains, b, None, sums[0], sums[1])
        if self.param.mvn_param.across_channels:
            sums[...] = sums.sum(axis=2, keepdims=True) / a.shape[1]
        return sums / math.prod(a.shape[2:])
