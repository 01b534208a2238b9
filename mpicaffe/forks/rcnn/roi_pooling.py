"""ROIPooling: the maximum of each bin of each region."""

import math
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.jit import inline, kernel, share
from mpicaffe.engines.cpu.simd import LANES, beats, load, splat, store, where
from mpicaffe.errors import require
from mpicaffe.forks.rcnn.rois import RegionPooling, bins, rounded
from mpicaffe.layers.base import Blobs

_MOST_PIXELS = 1 << 24  # their numbers pass through lanes of float32


class ROIPooling(RegionPooling):
    reads = ("roi_pooling_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.roi_pooling_param
        self.grid = options.pooled_h, options.pooled_w
        require(all(self.grid), "roi_pooling_param needs a pooled_h and a pooled_w above 0")
        self.check_scale(options.spatial_scale)
        self._winners = np.empty(0, np.uint32)  # the pixel of each maximum, counting from 1

    def top_channels(self, bottom: Blobs) -> int:
        pixels = math.prod(self.shape[2:])
        require(pixels < _MOST_PIXELS, f"a map of {pixels} pixels is past the limit of 2^24")
        return self.shape[1]

    def find_bins(self, starts: ndarray, ends: ndarray, count: int, size: int) -> ndarray:
        scale = self.param.roi_pooling_param.spatial_scale
        starts, ends = rounded(starts * scale), rounded(ends * scale)
        # In the net's precision, whose rounding decides the pixels at a bin's border.
        step = np.maximum(ends - starts + 1, 1) / count
        return bins(np.arange(count + 1, dtype=step.dtype) * step + starts.astype(float), size)

    def pool(self, x: ndarray, y: ndarray) -> None:
        if len(self._winners) < len(y):
            self._winners = np.empty(len(y), np.uint32)
        _forward(self.parts, x, self.shape, *self.regions, self._winners, y)

    def spread(self, dy: ndarray, dx: ndarray) -> None:
        count = math.prod(self.grid)
        _backward(self.parts, dy, self.shape, self.regions[0], count, self._winners, dx)


@inline
def _challenge(leader: Any, x: ndarray, index: int, count: int, pixel: Any) -> Any:
    """A leader is each lane's largest value so far, and its pixel."""
    value = load(x, index, count)
    wins = beats(value, leader[0])
    return where(wins, value, leader[0]), where(wins, pixel, leader[1])


@kernel
def _forward(
    part: int,
    parts: int,
    x: ndarray,
    shape: tuple[int, int, int, int],
    images: ndarray,
    rows: ndarray,
    columns: ndarray,
    winners: ndarray,
    y: ndarray,
) -> None:
    _, channels, height, width = shape
    first, stop = share(len(images), part, parts)
    at = first * rows.shape[1] * columns.shape[1] * channels
    for roi in range(first, stop):
        origin = images[roi] * height * width * channels
        for i in range(rows.shape[1]):
            for j in range(columns.shape[1]):
                top, bottom = rows[roi, i, 0], rows[roi, i, 1]
                left, right = columns[roi, j, 0], columns[roi, j, 1]
                least = -math.inf if top < bottom and left < right else 0.0
                # Two vectors share each step of the loops, which are too short to unroll.
                for c in range(0, channels, 2 * LANES):
                    rest = channels - c
                    low = high = (splat(x, least), splat(winners, 0))
                    for row in range(top, bottom):
                        for pixel in range(row * width + left, row * width + right):
                            source, place = origin + pixel * channels + c, splat(winners, pixel + 1)
                            low = _challenge(low, x, source, rest, place)
                            if rest > LANES:
                                high = _challenge(high, x, source + LANES, rest - LANES, place)
                    store(y, at + c, low[0], rest)
                    store(winners, at + c, low[1], rest)
                    if rest > LANES:
                        store(y, at + c + LANES, high[0], rest - LANES)
                        store(winners, at + c + LANES, high[1], rest - LANES)
                at += channels


@kernel
def _backward(
    part: int,
    parts: int,
    dy: ndarray,
    shape: tuple[int, int, int, int],
    images: ndarray,
    bins_of_roi: int,
    winners: ndarray,
    dx: ndarray,
) -> None:
    """Regions overlap, so the parts share out the channels."""
    _, channels, height, width = shape
    first, stop = share(channels, part, parts)
    for place in range(len(images) * bins_of_roi):
        origin = (images[place // bins_of_roi] * height * width - 1) * channels + first
        values = dy[place * channels + first : place * channels + stop]
        pixels = winners[place * channels + first : place * channels + stop]
        for c in range(len(values)):
            if pixels[c]:
                dx[np.uintp(origin + pixels[c] * channels + c)] += values[c]
