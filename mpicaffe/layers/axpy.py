"""Axpy, from SENet: a * x + y, with one a for each sample and channel."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.engines import operations
from mpicaffe.errors import require
from mpicaffe.layers.arrays import long_sum
from mpicaffe.layers.base import Blobs, Layer, register_layer


@register_layer("Axpy")
class Axpy(Layer):
    bottoms = (3, 3)
    tops = (1, 1)
    reads = ()
    works_in_place = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._sum = self.engine.prepare(operations.SumSpec())

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        a, x, y = bottom
        require(
            len(x.shape) >= 2
            and x.shape == y.shape
            and a.shape == x.shape[:2] + (1,) * (len(a.shape) - 2),
            "needs one factor for each sample and channel, then two blobs of one shape, "
            f"but {self.describe_bottoms(bottom)}",
        )
        self._layout = x.layout
        top[0].reshape_like(x)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = (blob.values.read(self._layout) for blob in bottom[1:])
        out = self.xp.multiply(x, self._factors(bottom), out=top[0].values.write(self._layout))
        self._sum.apply(out, y, out)

    def backward_reads(self, bottom: Blobs, top: Blobs) -> Blobs:
        return bottom[:2]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        (a, x, y), layout = bottom, self._layout
        dy = top[0].grads.read(layout)
        if propagate_down[0]:
            terms = x.grads.write(layout) if propagate_down[1] else None  # free until below
            terms = self.xp.multiply(dy, x.values.read(layout), out=terms)
            a.grads.write()[...] = long_sum(terms, tuple(range(2, dy.ndim))).reshape(a.shape)
        if propagate_down[1]:
            self.xp.multiply(dy, self._factors(bottom), out=x.grads.write(layout))
        if propagate_down[2] and top[0].grads.is_disposable:
            y.grads.take_over(top[0].grads, layout)
        elif propagate_down[2]:
            y.grads.write(layout)[...] = dy

    def _factors(self, bottom: Blobs) -> np.ndarray:
        shape = bottom[1].shape
        return bottom[0].values.read().reshape(shape[:2] + (1,) * (len(shape) - 2))
