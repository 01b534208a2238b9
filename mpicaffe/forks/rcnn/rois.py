"""What the layers that pool regions of interest share. They run on the host, on every engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.engines.cpu.jit import parts_for
from mpicaffe.engines.layout import Layout
from mpicaffe.errors import UserError, require
from mpicaffe.layers.base import Blobs, Layer, Saves

_CHANNELS_LAST = (0, 2, 3, 1)


def rounded(values: np.ndarray) -> np.ndarray:
    """Halves go away from zero, as in C. NumPy's go to the even number."""
    return np.trunc(values + np.copysign(0.5, values, dtype=float)).astype(values.dtype)


def bins(edges: np.ndarray, size: int) -> np.ndarray:
    """The start and stop of the pixels between each edge and the next, within the map."""
    ends = np.stack([np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])], axis=-1)
    # Clipping would keep the NaN of a region so large that its size overflows.
    return np.fmin(np.fmax(ends, 0), size).astype(np.intp, order="C")


def refuse_bad_rois(name: str, rois: np.ndarray, images: float) -> None:
    """A row is an image's number, and the left, top, right and bottom of a box in it."""
    is_finite = np.isfinite(rois).all(axis=1)
    for row in np.flatnonzero(~(is_finite & (rois[:, 0] > -1) & (rois[:, 0] < images)))[:1]:
        if not is_finite[row]:
            cause = "is not finite; if the net has proposed it, training has diverged"
        elif np.isfinite(images):
            cause = f"must start with the number of an image, from 0 to {images - 1}"
        else:
            cause = "must start with the number of an image, from 0"
        values = ", ".join(f"{value:g}" for value in rois[row])
        raise UserError(f'RoI {row} of "{name}", ({values}), {cause}')


class RegionPooling(Layer):
    """From feature maps and RoIs to a grid of bins for each RoI. A subclass gets flat host
    arrays, with channels last.
    """

    bottoms = (2, 2)
    tops = (1, 1)
    saves = Saves()
    param: Any
    grid: tuple[int, int]  # set by `setup`

    def top_channels(self, bottom: Blobs) -> int:
        raise NotImplementedError

    def find_bins(self, starts: np.ndarray, ends: np.ndarray, count: int, size: int) -> np.ndarray:
        """Along one axis of the map: RoIs x `count` x (start, stop)."""
        raise NotImplementedError

    def pool(self, x: np.ndarray, y: np.ndarray) -> None:
        raise NotImplementedError

    def spread(self, dy: np.ndarray, dx: np.ndarray) -> None:
        """Add to `dx`."""
        raise NotImplementedError

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        maps, rois = bottom
        if len(maps.shape) != 4 or not rois.shape or rois.count != 5 * rois.shape[0]:
            raise UserError(
                "needs feature maps of four axes, and RoIs of five values each "
                f"(image, left, top, right, bottom), but {self.describe_bottoms(bottom)}"
            )
        self.shape = maps.shape
        channels = self.top_channels(bottom)
        top[0].reshape(rois.shape[0], channels, *self.grid, layout=Layout.CHANNELS_LAST)
        self.parts = parts_for(self.engine, top[0].count)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        rois = self.engine.to_host(bottom[1].values.read()).reshape(-1, 5)
        images, _, height, width = self.shape
        refuse_bad_rois(self.bottom_makers[1][0], rois, images)
        self.regions = (
            rois[:, 0].astype(np.intp),
            self.find_bins(rois[:, 2:3], rois[:, 4:5], self.grid[0], height),
            self.find_bins(rois[:, 1:2], rois[:, 3:4], self.grid[1], width),
        )
        x = self._on_host(bottom[0].values.read(Layout.CHANNELS_LAST))
        with self._filling(top[0].values.write(Layout.CHANNELS_LAST)) as y:
            self.pool(x, y.reshape(-1))

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        bottom[1].grads.clear()  # the bins do not follow a small move of the box
        if propagate_down[0]:
            dy = self._on_host(top[0].grads.read(Layout.CHANNELS_LAST))
            with self._filling(bottom[0].grads.write(Layout.CHANNELS_LAST)) as dx:
                dx[...] = 0
                self.spread(dy, dx.reshape(-1))

    @property
    def implementation(self) -> str:
        return "compiled, on the host" if self.engine.on_device else "compiled"

    def check_scale(self, scale: float) -> None:
        require(0 < scale < np.inf, f"spatial_scale must be above 0, not {scale:g}")

    def _on_host(self, array: np.ndarray) -> np.ndarray:
        return self.engine.to_host(array.transpose(_CHANNELS_LAST)).reshape(-1)

    def _filling(self, array: np.ndarray) -> Any:
        return self.engine.filling(array.transpose(_CHANNELS_LAST))
