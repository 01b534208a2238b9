"""Channels-last pooling."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.simd import LANES, beats, fma, load, splat, store, where
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, flat
from mpicaffe.engines.operations.pooling import LOWEST


class _Pooling(operations.Pooling):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    @cached_property
    def _parts(self) -> int:
        return parts_for(self.engine, math.prod(self.spec.input_shape))

    def _starts(self, axis: int) -> ndarray:
        spec = self.spec
        return np.arange(spec.output_shape[2 + axis]) * spec.stride[axis] - spec.pad[axis]

    @cached_property
    def _windows(self) -> list[ndarray]:
        """For each axis and output position: the range of inputs, and its unclipped start."""
        tables = []
        for axis, size in enumerate(self.spec.input_shape[2:]):
            start = self._starts(axis)
            stop = np.minimum(start + self.spec.kernel[axis], size)
            tables.append(np.stack([np.maximum(start, 0), stop, start], axis=1))
        return tables


class MaxPooling(_Pooling):
    can_locate = True

    @cached_property
    def _winners(self) -> ndarray:
        """Where in its window each maximum lay, counting from 1."""
        small = math.prod(self.spec.kernel) < 256
        count = math.prod(self.spec.output_shape)
        return self.engine.zeros(count, np.uint8 if small else np.uint32)

    @cached_property
    def _offsets(self) -> ndarray:
        """For each winner: its distance in the input from its window's corner."""
        _, channels, _, width = self.spec.input_shape
        row, column = np.divmod(np.arange(-1, math.prod(self.spec.kernel)), self.spec.kernel[1])
        return (row * width + column) * channels

    def forward(self, x: ndarray, y: ndarray) -> None:
        width = self.spec.kernel[1]
        _max_forward(self._parts, flat(x), x.shape, *self._windows, width, self._winners, flat(y))

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        tables = (*self._windows, self._offsets, self._winners)
        _max_backward(self._parts, flat(dy), dx.shape, *tables, flat(dx))

    def locate(self, mask: ndarray) -> None:
        _, channels, _, width = self.spec.input_shape
        corners = (self._starts(0)[:, None] * width + self._starts(1)).ravel()
        offsets = self._offsets // channels
        _locate(self._parts, self._winners, channels, corners, offsets, flat(mask))


class AveragePooling(_Pooling):
    @cached_property
    def _covers(self) -> list[ndarray]:
        """For each axis and input position: the range of outputs whose windows hold it."""
        tables = []
        for axis, size in enumerate(self.spec.input_shape[2:]):
            start, inputs = self._starts(axis), np.arange(size)
            first = np.searchsorted(start + self.spec.kernel[axis], inputs, side="right")
            tables.append(np.stack([first, np.searchsorted(start, inputs, side="right")], axis=1))
        return tables

    @cached_property
    def _shares(self) -> ndarray:
        areas = np.outer(self.spec.extents(0), self.spec.extents(1))
        return (1 / areas).astype(self.engine.dtype)

    def forward(self, x: ndarray, y: ndarray) -> None:
        _gather_sum(self._parts, flat(x), x.shape, *self._windows, self._shares, False, flat(y))

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        _gather_sum(self._parts, flat(dy), dy.shape, *self._covers, self._shares, True, flat(dx))


@inline
def _better(leader: Any, x: ndarray, index: int, count: int, place: Any) -> Any:
    """Update the leader: each lane's largest value so far, and its place in the window."""
    value = read(x, index, count)
    wins = beats(value, leader[0])
    return where(wins, value, leader[0]), where(wins, place, leader[1])


@inline
def _keep(leader: Any, y: ndarray, winners: ndarray, index: int, count: int) -> None:
    if count > 0:
        write(y, index, leader[0], count)
        write(winners, index, leader[1], count)


@kernel
def _max_forward(
    part: int,
    parts: int,
    x: ndarray,
    shape: tuple[int, int, int, int],
    rows: ndarray,
    columns: ndarray,
    kernel_width: int,
    winners: ndarray,
    y: ndarray,
) -> None:
    images, channels, height, width = shape
    first, stop = share(images, part, parts)
    at = first * len(rows) * len(columns) * channels
    for n in range(first, stop):
        for i in range(len(rows)):
            for j in range(len(columns)):
                origin = rows[i, 2] * kernel_width + columns[j, 2] - 1
                top, bottom, left, right = rows[i, 0], rows[i, 1], columns[j, 0], columns[j, 1]
                least = -math.inf if top < bottom and left < right else LOWEST
                # Four vectors share each step of the loops, which are too short to unroll.
                for c in range(0, channels, 4 * LANES):
                    rest = channels - c
                    v0 = v1 = v2 = v3 = (splat(x, least), splat(winners, 0))
                    for row in range(top, bottom):
                        for column in range(left, right):
                            source = ((n * height + row) * width + column) * channels + c
                            place = splat(winners, row * kernel_width + column - origin)
                            v0 = _better(v0, x, source, rest, place)
                            if rest > LANES:
                                v1 = _better(v1, x, source + LANES, rest - LANES, place)
                            if rest > 2 * LANES:
                                v2 = _better(v2, x, source + 2 * LANES, rest - 2 * LANES, place)
                            if rest > 3 * LANES:
                                v3 = _better(v3, x, source + 3 * LANES, rest - 3 * LANES, place)
                    _keep(v0, y, winners, at + c, rest)
                    _keep(v1, y, winners, at + c + LANES, rest - LANES)
                    _keep(v2, y, winners, at + c + 2 * LANES, rest - 2 * LANES)
                    _keep(v3, y, winners, at + c + 3 * LANES, rest - 3 * LANES)
                at += channels


@kernel
def _max_backward(
    part: int,
    parts: int,
    dy: ndarray,
    shape: tuple[int, int, int, int],
    rows: ndarray,
    columns: ndarray,
    offsets: ndarray,
    winners: ndarray,
    dx: ndarray,
) -> None:
    images, channels, height, width = shape
    first, stop = share(images, part, parts)
    at, line = first * len(rows) * len(columns) * channels, width * channels
    cleared = first * height * line
    for n in range(first, stop):
        for i in range(len(rows)):
            # Clear the rows just before they are used, while they stay in cache.
            end = (n * height + (rows[i, 1] if i + 1 < len(rows) else height)) * line
            for c in range(cleared, end, LANES):
                write(dx, c, splat(dx, 0), end - c)
            cleared = end
            for j in range(len(columns)):
                corner = (n * height + rows[i, 2]) * line + columns[j, 2] * channels
                values, places = dy[at : at + channels], winners[at : at + channels]
                for c in range(len(values)):
                    if places[c]:
                        dx[np.uintp(corner + offsets[places[c]] + c)] += values[c]
                at += channels


@kernel
def _locate(
    part: int,
    parts: int,
    winners: ndarray,
    channels: int,
    corners: ndarray,
    offsets: ndarray,
    mask: ndarray,
) -> None:
    first, stop = share(len(mask) // channels, part, parts)
    for pixel in range(first, stop):
        corner, at = corners[pixel % len(corners)], pixel * channels
        places, target = winners[at : at + channels], mask[at : at + channels]
        for c in range(len(places)):
            target[c] = corner + offsets[places[c]] if places[c] else -1


@inline
def _sum_window(source: Any, window: Any, weights: Any, y: ndarray, at: int, lanes: int) -> None:
    """Four vectors share each step of the loop. The last ones overlap, since masks are slow."""
    (x, origin, width, channels), (shares, shares_follow_source, i, j) = source, weights
    (top, bottom, left, right), last, start = window, channels - lanes, 0
    while start < channels:
        c0, c1 = min(start, last), min(start + LANES, last)
        c2, c3 = min(start + 2 * LANES, last), min(start + 3 * LANES, last)
        v0 = v1 = v2 = v3 = splat(x, 0)
        row, column = top if left < right else bottom, left
        while row < bottom:  # counted loops would be unrolled, which short ones only pay for
            share_at = (row, column) if shares_follow_source else (i, j)
            weight = shares[np.uintp(share_at[0]), np.uintp(share_at[1])]
            pixel = origin + (row * width + column) * channels
            v0 = fma(read(x, pixel + c0, lanes), weight, v0)
            if lanes == LANES:
                v1 = fma(load(x, pixel + c1, lanes), weight, v1)
                v2 = fma(read(x, pixel + c2, lanes), weight, v2)
                v3 = fma(load(x, pixel + c3, lanes), weight, v3)
            row, column = (row, column + 1) if column + 1 < right else (row + 1, left)
        write(y, at + c0, v0, lanes)
        if c1 > c0:
            store(y, at + c1, v1, lanes)
            write(y, at + c2, v2, lanes)
            store(y, at + c3, v3, lanes)
        start += 4 * LANES


@kernel
def _gather_sum(
    part: int,
    parts: int,
    x: ndarray,
    shape: tuple[int, int, int, int],
    rows: ndarray,
    columns: ndarray,
    shares: ndarray,
    shares_follow_source: bool,
    y: ndarray,
) -> None:
    images, channels, height, width = shape
    first, stop = share(images * len(rows), part, parts)
    for line in range(first, stop):
        n, i = divmod(line, len(rows))
        for j in range(len(columns)):
            window = (rows[i, 0], rows[i, 1], columns[j, 0], columns[j, 1])
            source = (x, n * height * width * channels, width, channels)
            weights = (shares, shares_follow_source, i, j)
            at = (line * len(columns) + j) * channels
            if channels >= LANES:  # a constant spares the loads their tests
                _sum_window(source, window, weights, y, at, LANES)
            else:
                _sum_window(source, window, weights, y, at, channels)
