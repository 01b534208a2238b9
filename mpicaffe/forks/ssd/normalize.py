"""Normalize: to an L2 norm of 1, times a learned gain."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mpicaffe.engines.layout import Layout
from mpicaffe.errors import require
from mpicaffe.formats.schema import FillerParameter
from mpicaffe.layers.base import Blobs, Layer, Saves
from mpicaffe.layers.gradients import if_learned

_SLAB = 1 << 15  # values that are worked on at a time, to stay in a core's cache


class Normalize(Layer):
    """It sees its blobs as groups x pixels x channels, with one norm for each group."""

    param: Any
    bottoms = (1, 1)
    tops = (1, 1)
    reads = ("norm_param",)
    works_in_place = False
    saves = Saves(bottoms=1, rereads=True)
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.norm_param
        filler = FillerParameter(value=1)
        if options.HasField("scale_filler"):
            filler = options.scale_filler
        channels = bottom[0].around(1)[1]
        self.add_parameter(*(() if options.channel_shared else (channels,)), filler=filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        images, channels, pixels = bottom[0].around(1)
        require(
            self.options.channel_shared or channels == self.blobs[0].count,
            f"has gains for {self.blobs[0].count} channels, but {self.describe_bottoms(bottom)}",
        )
        groups = (images, pixels) if self.options.across_spatial else (images * pixels, 1)
        self._shape = (*groups, channels)
        self._inverse_norms = self.engine.zeros(groups[0])
        top[0].reshape(*bottom[0].shape, layout=Layout.CHANNELS_LAST)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, gains, last = self.xp, self.parameter(0), Layout.CHANNELS_LAST
        for inverse, x, y in self._slabs(bottom[0].values.read(last), top[0].values.write(last)):
            inverse[...] = 1 / xp.sqrt(self._dots(x, x) + self.options.eps)
            xp.multiply(x, inverse, out=y)
            y *= gains

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        xp, gains, last = self.xp, self.parameter(0), Layout.CHANNELS_LAST
        arrays = [bottom[0].values.read(last), top[0].grads.read(last)]
        if propagate_down[0]:
            arrays.append(bottom[0].grads.write(last))
        sums = xp.zeros(self._shape[2], np.float64)
        for inverse, x, dy, *wanted in self._slabs(*arrays):
            scaled = dy * inverse
            if self.param_propagate_down[0]:
                sums += self._products(x, scaled, kept="c")
            for dx in wanted:
                # The fork applies the gains last, not first. That is the true gradient only
                # where they are equal, but the published recipes were tuned with it.
                xp.multiply(x, self._dots(x, scaled) * inverse * inverse, out=dx)
                xp.subtract(scaled, dx, out=dx)
                dx *= gains
        with if_learned(self, 0) as gradient:
            if gradient is not None:
                gradient[...] = sums.sum() if self.options.channel_shared else sums

    def _dots(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._products(first, second, kept="gp").sum(axis=1)[:, None, None]

    def _products(self, first: np.ndarray, second: np.ndarray, kept: str) -> np.ndarray:
        """Summed over the axes that are not `kept`. NumPy can do that in one pass."""
        if self.xp is np:
            return np.einsum(f"gpc,gpc->{kept}", first, second)
        return (first * second).sum(axis=2 if kept == "gp" else (0, 1))

    def _slabs(self, *arrays: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Some groups at a time: their inverse norms, and their part of each array."""
        views = [self.xp.moveaxis(array, 1, -1).reshape(self._shape) for array in arrays]
        groups, size = self._shape[0], max(1, math.prod(self._shape[1:]))
        step = max(1, groups if self.engine.on_device else _SLAB // size)
        for start in range(0, groups, step):
            yield [v[start : start + step] for v in (self._inverse_norms[:, None, None], *views)]
