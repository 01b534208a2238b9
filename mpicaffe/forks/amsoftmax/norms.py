"""Normalize and ChannelScale: taking each pixel's norm out of its channels, and putting it back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.core.storage import Storage
from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Layer, Saves

EPS = 1e-6


class _OverChannels(Layer):
    """It sees its blobs as images x channels x pixels."""

    param: Any
    is_capturable = True
    shape: tuple[int, int, int]

    def read(self, storage: Storage) -> np.ndarray:
        return storage.read().reshape(self.shape)

    def write(self, storage: Storage) -> np.ndarray:
        return storage.write().reshape(self.shape)

    def per_pixel(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(self.shape[0], 1, self.shape[2])


class Normalize(_OverChannels):
    """Its second top is the norms."""

    bottoms = (1, 1)
    tops = (1, 2)
    reads = ("normalize_param",)
    saves = Saves(bottoms=1)
    eps = EPS

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = self.param.normalize_param
        kind = self.options.normalize_type
        require(kind in ("L1", "L2"), f'normalize_type must be "L1" or "L2", not "{kind}"')
        self._is_l1 = kind == "L1"

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        x = bottom[0]
        self.shape = x.num, x.channels, x.height * x.width
        for blob, channels in zip(top, (x.channels, 1), strict=False):
            blob.reshape(x.num, channels, x.height, x.width)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, x = self.xp, self.read(bottom[0].values)
        sums = (xp.abs(x) if self._is_l1 else x * x).sum(axis=1, keepdims=True) + self.eps
        self._norms = sums if self._is_l1 else xp.sqrt(sums)
        xp.divide(x, self._norms, out=self.write(top[0].values))
        for blob in top[1:]:
            self.per_pixel(blob.values.write())[...] = self._norms

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        y, dy = self.read(bottom[0].values) / self._norms, self.read(top[0].grads)
        slope = self.xp.sign(y) if self._is_l1 else y  # of the norm
        dx = self.write(bottom[0].grads)
        self.xp.subtract(dy, slope * (y * dy).sum(axis=1, keepdims=True), out=dx)
        if not self.options.fix_gradient:
            dx /= self._norms
        if self.options.bp_norm and len(top) > 1:
            dx += slope * self.per_pixel(top[1].grads.read())


class ChannelScale(_OverChannels):
    """Multiplies all channels of a pixel by that pixel's value in the second bottom."""

    bottoms = (2, 2)
    tops = (1, 1)
    reads = ()
    saves = Saves(bottoms=2)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.shape = images, _, pixels = bottom[0].around(1)
        require(
            bottom[1].count == images * pixels,
            f"needs one factor for each pixel of each image, but {self.describe_bottoms(bottom)}",
        )
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        factors = self.per_pixel(bottom[1].values.read())
        self.xp.multiply(self.read(bottom[0].values), factors, out=self.write(top[0].values))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        dy = self.read(top[0].grads)
        if propagate_down[0]:
            factors = self.per_pixel(bottom[1].values.read())
            self.xp.multiply(dy, factors, out=self.write(bottom[0].grads))
        if propagate_down[1]:
            sums = (dy * self.read(bottom[0].values)).sum(axis=1, keepdims=True)
            self.per_pixel(bottom[1].grads.write())[...] = sums
