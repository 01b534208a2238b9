"""PSROIPooling: the mean of each bin of each region, over channels that are that bin's own."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.jit import kernel, share
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.errors import require
from mpicaffe.forks.rcnn.rois import RegionPooling, bins, rounded
from mpicaffe.layers.base import Blobs

LEAST_EXTENT = 0.1  # of a region, in the map's pixels


class PSROIPooling(RegionPooling):
    """A bin's channels lie far apart. Gathered side by side, they fill vectors and the cache."""

    reads = ("psroi_pooling_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.psroi_pooling_param
        require(
            min(options.output_dim, options.group_size) > 0,
            "psroi_pooling_param needs an output_dim and a group_size above 0",
        )
        self.check_scale(options.spatial_scale)
        self.grid = options.group_size, options.group_size
        self._depth = options.output_dim

    def top_channels(self, bottom: Blobs) -> int:
        wanted = self._depth * self.grid[0] ** 2
        require(
            self.shape[1] == wanted,
            f"needs output_dim x group_size x group_size = {wanted} channels, "
            f"but {self.describe_bottoms(bottom)}",
        )
        return self._depth

    def find_bins(self, starts: ndarray, ends: ndarray, count: int, size: int) -> ndarray:
        scale = self.param.psroi_pooling_param.spatial_scale
        starts, ends = rounded(starts) * scale, (rounded(ends) + 1) * scale
        # In the net's precision, whose rounding decides the pixels at a bin's border.
        step = np.maximum(ends - starts, LEAST_EXTENT) / count
        return bins(np.arange(count + 1, dtype=step.dtype) * step + starts, size)

    def pool(self, x: ndarray, y: ndarray) -> None:
        by_bin = np.empty_like(x)
        _regroup(self.parts, x, self.grid[0] ** 2, self._depth, False, by_bin)
        _visit_bins(self.parts, by_bin, self.shape, *self.regions, False, y)

    def spread(self, dy: ndarray, dx: ndarray) -> None:
        by_bin = np.zeros_like(dx)
        _visit_bins(self.parts, by_bin, self.shape, *self.regions, True, dy)
        _regroup(self.parts, dx, self.grid[0] ** 2, self._depth, True, by_bin)


@kernel
def _regroup(
    part: int, parts: int, maps: ndarray, count: int, depth: int, back: bool, by_bin: ndarray
) -> None:
    """From pixels x depth x bins to bins x pixels x depth, or `back`."""
    pixels = len(maps) // (count * depth)
    first, stop = share(pixels, part, parts)
    for pixel in range(first, stop):
        for place in range(count):
            apart, together = pixel * depth * count + place, (place * pixels + pixel) * depth
            for c in range(depth):
                if back:
                    maps[np.uintp(apart + c * count)] = by_bin[np.uintp(together + c)]
                else:
                    by_bin[np.uintp(together + c)] = maps[np.uintp(apart + c * count)]


@kernel
def _visit_bins(
    part: int,
    parts: int,
    by_bin: ndarray,
    shape: tuple[int, int, int, int],
    images: ndarray,
    rows: ndarray,
    columns: ndarray,
    back: bool,
    pooled: ndarray,
) -> None:
    """Write each bin's mean to `pooled`, or go `back` and share out what is there."""
    batch, channels, height, width = shape
    side = rows.shape[1]
    depth = channels // (side * side)
    first, stop = share(side * side, part, parts)
    for place in range(first, stop):
        i, j = divmod(place, side)
        for roi in range(len(images)):
            top, bottom = rows[roi, i, 0], rows[roi, i, 1]
            left, right = columns[roi, j, 0], columns[roi, j, 1]
            fraction = splat(pooled, 1 / max(1, (bottom - top) * (right - left)))
            origin = (place * batch + images[roi]) * height * width
            for c in range(0, depth, LANES):
                at, rest = (roi * side * side + place) * depth + c, depth - c
                value = load(pooled, at, rest) * fraction if back else splat(pooled, 0)
                for row in range(top, bottom):
                    for column in range(left, right):
                        index = (origin + row * width + column) * depth + c
                        total = value + load(by_bin, index, rest)
                        if back:
                            store(by_bin, index, total, rest)
                        else:
                            value = total
                if not back:
                    store(pooled, at, value * fraction, rest)
