"""Reduction and ArgMax."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats.schema import ReductionParameter
from mpicaffe.layers.arrays import long_sum
from mpicaffe.layers.base import Blobs, Layer, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement


@register_layer("Reduction")
class Reduction(Layer):
    bottoms = tops = (1, 1)
    reads = ("reduction_param",)
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.reduction_param, bottom[0].shape
        axis = bottom[0].axis(options.axis)
        self._axes = tuple(range(axis, len(shape)))
        self._operation, self._factor = options.operation, options.coeff
        if options.operation == ReductionParameter.MEAN:
            self._operation = ReductionParameter.SUM
            self._factor /= max(1, math.prod(shape[axis:]))
        self._layout = bottom[0].layout
        top[0].reshape(*shape[:axis])

    @property
    def saves(self) -> Saves:
        return Saves(bottoms=self._operation != ReductionParameter.SUM)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        terms = bottom[0].values.read(self._layout)
        if self._operation != ReductionParameter.SUM:
            terms = abs(terms) if self._operation == ReductionParameter.ASUM else terms * terms
        top[0].values.write()[...] = long_sum(terms, self._axes) * self._factor

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        if not propagate_down[0]:
            return
        xp, dx = self.xp, bottom[0].grads.write(self._layout)
        dy = top[0].grads.read().reshape(top[0].shape + (1,) * len(self._axes)) * self._factor
        if self._operation == ReductionParameter.SUM:
            dx[...] = dy
        elif self._operation == ReductionParameter.ASUM:
            xp.sign(bottom[0].values.read(self._layout), out=dx)
            dx *= dy
        else:
            xp.multiply(bottom[0].values.read(self._layout), 2 * dy, out=dx)


@register_layer("ArgMax")
class ArgMax(Rearrangement):
    """Of equal values, the later comes first."""

    reads = ("argmax_param",)
    saves = Saves()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, shape = self.param.argmax_param, bottom[0].shape
        if options.HasField("axis"):
            axis = bottom[0].axis(options.axis)
            self._shape = bottom[0].around(axis)
            new = (*shape[:axis], options.top_k, *shape[axis + 1 :])
        else:
            _, batch, size = bottom[0].around(0)
            self._shape = (batch, size, 1)
            new = (batch, 1 + options.out_max_val, options.top_k, *[1] * (len(shape) - 3))
        require(
            1 <= options.top_k <= self._shape[1],
            f"top_k must be from 1 to {self._shape[1]}, since {self.describe_bottoms(bottom)}",
        )
        top[0].reshape(*new)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, options, (outer, size, inner) = self.xp, self.param.argmax_param, self._shape
        x = bottom[0].values.read(bottom[0].layout).reshape(self._shape)
        if options.top_k == 1:
            best = size - 1 - x[:, ::-1].argmax(axis=1, keepdims=True)
        else:
            best = xp.argsort(x, axis=1, kind="stable")[:, : -options.top_k - 1 : -1]
        self._picks = (xp.arange(outer)[:, None, None], best, xp.arange(inner))
        y = self._parts(top[0].values.write())
        y[:, 0] = best
        if options.out_max_val:
            y[:, -1] = x[self._picks]

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        bottom[0].grads.clear()
        if propagate_down[0] and self.param.argmax_param.out_max_val:
            dx = bottom[0].grads.modify().reshape(self._shape)
            dx[self._picks] = self._parts(top[0].grads.read())[:, -1]

    def _parts(self, array: np.ndarray) -> np.ndarray:
        """Axis 1 tells indices from values. With `axis`, the values take the indices' place."""
        options, (outer, _, inner) = self.param.argmax_param, self._shape
        both = options.out_max_val and not options.HasField("axis")
        return array.reshape(outer, 1 + both, options.top_k, inner)
