"""One filter for each channel, directly. Backward makes both gradients in one pass."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.convolution import ChannelsLastConvolution
from mpicaffe.engines.cpu.jit import Kernel, inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, fma, load, prefetch, rectify, splat, store
from mpicaffe.engines.cpu.streaming import AHEAD
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import ConvolutionSpec

BLOCK_PIXELS = 512  # summed in the array's own precision before going into a float64 total

# The first element of a window, and the steps to its next row and column.
Walk = tuple[int, int, int]


def is_depthwise(spec: ConvolutionSpec) -> bool:
    return 1 < spec.groups == spec.outputs == spec.input_shape[1] and spec.dilation == (1, 1)


class DepthwiseConvolution(ChannelsLastConvolution):
    name = "depthwise"

    def kernels(self) -> tuple[Kernel, Kernel]:
        return _forward, _backward

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        bias = np.zeros(len(weights), x.dtype) if bias is None else bias
        relu, parts = self.spec.relu, parts_for(self.engine, y.size)
        forward, _ = self.kernels()
        forward(parts, flat(x), _by_tap(weights), bias, relu, flat(y), self._geometry)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        parts = parts_for(self.engine, x.size)
        sums = scratch("sums", parts * weights.size, x.dtype).reshape(parts, -1)
        totals = scratch("totals", sums.shape, np.dtype(np.float64))
        sums[...] = 0
        totals[...] = 0
        x, dx = flat(x), np.empty(0, x.dtype) if dx is None else flat(dx)
        _, backward = self.kernels()
        backward(
            parts, x, _by_tap(weights), flat(dy), dx, sums, totals, self._readers, self._geometry
        )
        if dweights is not None:
            by_tap = totals.reshape(parts, -1, len(weights))
            for part in by_tap[1:]:
                by_tap[0] += part
            dweights.reshape(len(weights), -1).T[...] = by_tap[0]

    @cached_property
    def _readers(self) -> ndarray:
        """For each input row, then each column: the last output that reads it, its tap there, and
        the number that do.
        """
        spec, tables = self.spec, []
        for axis, (size, stride) in enumerate(zip(spec.kernel, spec.stride, strict=True)):
            padded = np.arange(spec.input_shape[2 + axis]) + spec.pad[axis]
            last = np.minimum(padded // stride, spec.output_shape[2 + axis] - 1)
            first = np.maximum(0, (padded - size) // stride + 1)
            tables.append(np.stack([last, padded - last * stride, last + 1 - first], axis=1))
        return np.concatenate(tables)

    @cached_property
    def _geometry(self) -> tuple[int, ...]:
        spec = self.spec
        return (*spec.input_shape, *spec.output_shape[2:], *spec.kernel, *spec.stride, *spec.pad)


def _by_tap(weights: ndarray) -> ndarray:
    table = scratch("weights", weights.size, weights.dtype)
    table.reshape(-1, len(weights))[...] = weights.reshape(len(weights), -1).T
    return table


@inline
def _filter_pixel(
    arrays: Any, window: Walk, taps: Walk, rows: int, columns: int, at: int, lanes: int
) -> None:
    """`lanes` is LANES if the channels fill whole vectors, which spares a test in every load."""
    x, weights, bias, relu, y = arrays
    for c in range(0, len(bias), LANES):
        rest = lanes or len(bias) - c
        total = load(bias, c, rest)
        prefetch(x, _at(window, rows - 1, columns - 1) + c + AHEAD)
        prefetch(y, at + c + AHEAD)
        for row in range(rows):
            for column in range(columns):
                value = load(x, _at(window, row, column) + c, rest)
                total = fma(value, load(weights, _at(taps, row, column) + c, rest), total)
        store(y, at + c, rectify(total) if relu else total, rest)


@inline
def _at(walk: Walk, row: int, column: int) -> int:
    return walk[0] + row * walk[1] + column * walk[2]


@kernel
def _forward(
    part: int,
    parts: int,
    x: ndarray,
    weights: ndarray,
    bias: ndarray,
    relu: bool,
    y: ndarray,
    geometry: tuple[int, ...],
) -> None:
    images, channels, height, width, out_height, out_width = geometry[:6]
    kernel_h, kernel_w, stride_h, stride_w, pad_h, pad_w = geometry[6:]
    arrays, whole = (x, weights, bias, relu, y), channels % LANES == 0
    start, stop = share(images * out_height, part, parts)
    for line in range(start, stop):
        n, i = divmod(line, out_height)
        top = i * stride_h - pad_h
        above, rows = max(0, -top), min(kernel_h, height - top) - max(0, -top)
        for j in range(out_width):
            left, at = j * stride_w - pad_w, (line * out_width + j) * channels
            before, columns = max(0, -left), min(kernel_w, width - left) - max(0, -left)
            first = ((n * height + top + above) * width + left + before) * channels
            window = (first, width * channels, channels)
            taps = ((above * kernel_w + before) * channels, kernel_w * channels, channels)
            if whole and rows == 3 and columns == 3:  # constant counts get their loops unrolled
                _filter_pixel(arrays, window, taps, 3, 3, at, LANES)
            else:
                _filter_pixel(arrays, window, taps, rows, columns, at, 0)


@inline
def _differentiate_pixel(
    arrays: Any, window: Walk, taps: Walk, rows: int, columns: int, at: int, lanes: int
) -> None:
    x, weights, dy, dx, sums = arrays
    channels = -window[2]
    for c in range(0, channels, LANES):
        rest = lanes or channels - c
        value, total = load(x, at + c, rest), splat(x, 0)
        prefetch(x, at + c + AHEAD)
        prefetch(dx, at + c + AHEAD)
        for row in range(rows):
            for column in range(columns):
                gradient = load(dy, _at(window, row, column) + c, rest)
                tap = _at(taps, row, column) + c
                total = fma(gradient, load(weights, tap, rest), total)
                store(sums, tap, fma(gradient, value, load(sums, tap, rest)), rest)
        if len(dx):
            store(dx, at + c, total, rest)


@kernel
def _backward(
    part: int,
    parts: int,
    x: ndarray,
    weights: ndarray,
    dy: ndarray,
    dx: ndarray,
    all_sums: ndarray,
    all_totals: ndarray,
    readers: ndarray,
    geometry: tuple[int, ...],
) -> None:
    images, channels, height, width, out_height, out_width = geometry[:6]
    kernel_w, stride_h, stride_w = geometry[7:10]
    sums, totals, across = all_sums[part], all_totals[part], readers[height:]
    arrays, block = (x, weights, dy, dx, sums), max(1, BLOCK_PIXELS // width)
    start, stop = share(images * height, part, parts)
    for line in range(start, stop):
        n, i = divmod(line, height)
        out_row, tap_row, rows = readers[i, 0], readers[i, 1], readers[i, 2]
        for j in range(width):
            out_column, tap_column, columns = across[j, 0], across[j, 1], across[j, 2]
            first = ((n * out_height + out_row) * out_width + out_column) * channels
            window, at = (first, -out_width * channels, -channels), (line * width + j) * channels
            tap = (tap_row * kernel_w + tap_column) * channels
            taps = (tap, stride_h * kernel_w * channels, stride_w * channels)
            if channels % LANES:
                _differentiate_pixel(arrays, window, taps, rows, columns, at, 0)
            elif rows == 3 and columns == 3:
                _differentiate_pixel(arrays, window, taps, 3, 3, at, LANES)
            elif columns == 2:
                _differentiate_pixel(arrays, window, taps, rows, 2, at, LANES)
            elif columns == 1:
                _differentiate_pixel(arrays, window, taps, rows, 1, at, LANES)
            else:
                _differentiate_pixel(arrays, window, taps, rows, columns, at, LANES)
        if (stop - 1 - line) % block == 0:
            flush(sums, totals)


@inline
def flush(sums: ndarray, totals: ndarray) -> None:
    for index in range(len(sums)):
        totals[index] += sums[index]
        sums[index] = 0
