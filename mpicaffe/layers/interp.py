"""Interp, from DeepLab and PSPNet: bilinear resizing that maps corners to corners."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.engines.layout import Layout, Shape
from mpicaffe.errors import format_shape, require
from mpicaffe.layers.base import Blobs, register_layer
from mpicaffe.layers.shapes import Rearrangement

_FACTORS = ("shrink_factor", "zoom_factor")
_SIZES = ("height", "width")


@register_layer("Interp")
class Interp(Rearrangement):
    """Each axis is one matrix product. A second bottom gives only its height and width."""

    bottoms = (1, 2)
    reads = ("interp_param",)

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
        self._rows, self._columns = map(self._weights, bottom[0].shape[2:], kept, sizes)
        self._layout = bottom[0].layout
        top[0].reshape(*bottom[0].shape[:2], *sizes, layout=self._layout)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        x, y = bottom[0].values.read(self._layout), top[0].values.write(self._layout)
        self._resize(x, self._rows, self._columns, y)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()
        if propagate_down[0]:
            dy, dx = top[0].grads.read(self._layout), bottom[0].grads.write(self._layout)
            self._resize(dy, self._rows.T, self._columns.T, dx)

    def _weights(self, inputs: int, kept: int, outputs: int) -> np.ndarray:
        """outputs x inputs"""
        places = np.linspace(0, kept - 1, outputs) - self.param.interp_param.pad_beg
        weights = np.maximum(0, 1 - abs(places[:, None] - np.arange(inputs)))
        return self.engine.from_host(weights.astype(self.engine.dtype))

    def _resize(self, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, y: np.ndarray) -> None:
        xp, (images, channels, height, _) = self.xp, x.shape
        if self._layout is Layout.C_ORDER or channels == 1:
            xp.matmul(rows, x @ columns.T, out=y)
            return
        line = len(columns) * channels
        wide = (columns @ x.transpose(0, 2, 3, 1)).reshape(images, height, line)
        xp.matmul(rows, wide, out=y.transpose(0, 2, 3, 1).reshape(images, len(rows), line))
