"""Interp, from DeepLab and PSPNet: bilinear resizing that maps corners to corners."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.shapes import Rearrangement

_FACTORS = ("shrink_factor", "zoom_factor")
_SIZES = ("height", "width")
_BAND = 8  # about as many inputs as one product should read

# The part of a banded matrix that is not zero: its outputs, its inputs, and its values.
Bands = list[tuple[slice, slice, np.ndarray]]


@register_layer("Interp")
class Interp(Rearrangement):
    """Each axis is a product with a banded matrix. A second bottom gives only its size."""

    bottoms = (1, 2)
    reads = ("interp_param",)
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.interp_param
        require(options.pad_beg <= 0 and options.pad_end <= 0, "pad_beg and pad_end can only crop")
        factors = sum(map(options.HasField, _FACTORS))
        # As in PSPNet, a size yields to one factor, but not to both.
        self._by_size = all(map(options.HasField, _SIZES)) and factors != 1
        if len(bottom) == 2:
            self.report_ignored(options, _FACTORS + _SIZES, "the second bottom gives the size")
        elif self._by_size:
            self.report_ignored(options, _FACTORS, "height and width give the size")
        else:
            require(factors, "give height and width, zoom_factor, shrink_factor or a second bottom")
            require(
                min(options.shrink_factor, options.zoom_factor) >= 1,
                "zoom_factor and shrink_factor must be at least 1",
            )
            self.report_ignored(options, _SIZES, "a factor gives the size")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options, found = self.param.interp_param, self.describe_bottoms(bottom)
        require(all(len(blob.shape) == 4 for blob in bottom), f"needs four axes, but {found}")
        kept = [size + options.pad_beg + options.pad_end for size in bottom[0].shape[2:]]
        require(min(kept) > 0, f"pad_beg and pad_end leave nothing: {found}")
        sizes: Shape = (options.height, options.width)
        if len(bottom) == 2:
            sizes = bottom[1].shape[2:]
        elif not self._by_size:
            sizes = tuple((n - 1) // options.shrink_factor * options.zoom_factor + 1 for n in kept)
        require(min(sizes) > 0, f"cannot resize to {format_shape(sizes)}")
        matrices = list(map(self._weights, bottom[0].shape[2:], kept, sizes))
        self._onward = [self._bands(matrix) for matrix in matrices]
        self._back = [self._bands(matrix.T) for matrix in matrices]
        self._layout = bottom[0].layout
        top[0].reshape(*bottom[0].shape[:2], *sizes, layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].values.read(self._layout), top[0].values.write(self._layout)
        between = self._between(bottom, top)
        self._multiply(self._onward[1], x, 3, between)
        self._multiply(self._onward[0], between, 2, y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()
        if propagate_down[0]:
            dy, dx = top[0].grads.read(self._layout), bottom[0].grads.write(self._layout)
            between = self._between(bottom, top)
            self._multiply(self._back[0], dy, 2, between)
            self._multiply(self._back[1], between, 3, dx)

    def _weights(self, inputs: int, kept: int, outputs: int) -> np.ndarray:
        """outputs x inputs"""
        places = np.linspace(0, kept - 1, outputs) - self.param.interp_param.pad_beg
        return np.maximum(0, 1 - abs(places[:, None] - np.arange(inputs)))

    def _bands(self, matrix: np.ndarray) -> Bands:
        outputs, inputs = matrix.shape
        step, bands = max(2, _BAND * outputs // inputs), []
        for rows in (slice(start, start + step) for start in range(0, outputs, step)):
            used = np.flatnonzero(matrix[rows].any(axis=0))
            columns = slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, 1)
            values = matrix[rows, columns].astype(self.engine.dtype, order="C")
            bands.append((rows, columns, self.engine.from_host(values)))
        return bands

    def _between(self, bottom: Blobs, top: Blobs) -> np.ndarray:
        """For images with the bottom's height and the top's width."""
        shape = (*bottom[0].shape[:3], top[0].shape[3])
        return self._layout.view(self.xp.empty(math.prod(shape), self.engine.dtype), shape)

    def _multiply(self, bands: Bands, x: np.ndarray, axis: int, y: np.ndarray) -> None:
        if self._layout is Layout.CHANNELS_LAST:
            x, y, axis = x.transpose(0, 2, 3, 1), y.transpose(0, 2, 3, 1), axis - 1
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        x, y = (array.reshape(outer, array.shape[axis], inner) for array in (x, y))
        for rows, columns, values in bands:
            if inner == 1:
                y[:, rows, 0] = x[:, columns, 0] @ values.T
            else:
                self.xp.matmul(values, x[:, columns], out=y[:, rows])
