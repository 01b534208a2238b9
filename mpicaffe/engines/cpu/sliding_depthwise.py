"""Depthwise filters three wide, at stride 1: four pixels at a time, which share their loads."""

from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.depthwise_convolution import BLOCK_PIXELS, DepthwiseConvolution, flush
from mpicaffe.engines.cpu.jit import Kernel, inline, kernel, share
from mpicaffe.engines.cpu.simd import LANES, fma, load, prefetch, rectify, splat, store
from mpicaffe.engines.cpu.streaming import AHEAD
from mpicaffe.engines.operations import ConvolutionSpec

_PIXELS = 4


def can_slide(spec: ConvolutionSpec) -> bool:
    return spec.kernel[1] == 3 and spec.stride == (1, 1) and spec.outputs % LANES == 0


class SlidingDepthwise(DepthwiseConvolution):
    def kernels(self) -> tuple[Kernel, Kernel]:
        return _forward, _backward


@inline
def _pixel(image: ndarray, line: int, column: int, width: int, channels: int) -> Any:
    inside = np.uintp(column) < np.uintp(width)
    return load(image, line + column * channels, LANES) if inside else splat(image, 0)


@inline
def _four(image: ndarray, line: int, left: int, width: int, channels: int) -> Any:
    return (
        _pixel(image, line, left, width, channels),
        _pixel(image, line, left + 1, width, channels),
        _pixel(image, line, left + 2, width, channels),
        _pixel(image, line, left + 3, width, channels),
    )


@inline
def _windows(image: ndarray, line: int, left: int, width: int, channels: int) -> Any:
    """Four pixels from `left` on, from the next on, and from the one after."""
    a, b, c, d = _four(image, line, left, width, channels)
    e = _pixel(image, line, left + 4, width, channels)
    f = _pixel(image, line, left + 5, width, channels)
    return (a, b, c, d), (b, c, d, e), (c, d, e, f)


@inline
def _add_scaled(totals: Any, values: Any, weight: Any) -> Any:
    return (
        fma(values[0], weight, totals[0]),
        fma(values[1], weight, totals[1]),
        fma(values[2], weight, totals[2]),
        fma(values[3], weight, totals[3]),
    )


@inline
def _add_products(sums: ndarray, at: int, a: Any, b: Any) -> None:
    total = fma(a[1], b[1], fma(a[0], b[0], load(sums, at, LANES)))
    store(sums, at, fma(a[3], b[3], fma(a[2], b[2], total)), LANES)


@inline
def _store_four(image: ndarray, at: int, values: Any, count: int, step: int) -> None:
    if count > 0:
        store(image, at, values[0], LANES)
    if count > 1:
        store(image, at + step, values[1], LANES)
    if count > 2:
        store(image, at + 2 * step, values[2], LANES)
    if count > 3:
        store(image, at + 3 * step, values[3], LANES)


@inline
def _fetch_next(image: ndarray, at: int, c: int, channels: int) -> None:
    """Over all `c`, the pixels that follow the four at `at`, in memory order."""
    for vector in range(_PIXELS):
        prefetch(image, at + max(_PIXELS * channels, AHEAD) + _PIXELS * c + vector * LANES)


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
    images, channels, height, width, out_height, out_width, kernel_h = geometry[:7]
    pad_h, pad_w = geometry[10:]
    start, stop = share(images * out_height, part, parts)
    for line in range(start, stop):
        n, i = divmod(line, out_height)
        above, below = max(0, pad_h - i), min(kernel_h, height + pad_h - i)
        top = (n * height + i - pad_h) * width
        for j in range(0, out_width, _PIXELS):
            at = (line * out_width + j) * channels
            for c in range(0, channels, LANES):
                _fetch_next(x, (top + (below - 1) * width + j) * channels, c, channels)
                _fetch_next(y, at, c, channels)
                offset = load(bias, c, LANES)
                totals = (offset, offset, offset, offset)
                for row in range(above, below):
                    source, tap = (top + row * width) * channels + c, 3 * row * channels + c
                    left, middle, right = _windows(x, source, j - pad_w, width, channels)
                    totals = _add_scaled(totals, left, load(weights, tap, LANES))
                    totals = _add_scaled(totals, middle, load(weights, tap + channels, LANES))
                    totals = _add_scaled(totals, right, load(weights, tap + 2 * channels, LANES))
                if relu:
                    first, second, third, fourth = totals
                    totals = rectify(first), rectify(second), rectify(third), rectify(fourth)
                _store_four(y, at + c, totals, out_width - j, channels)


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
    pad_w, zero = geometry[11], splat(x, 0)
    sums, totals, block = all_sums[part], all_totals[part], max(1, BLOCK_PIXELS // width)
    start, stop = share(images * height, part, parts)
    for line in range(start, stop):
        n, i = divmod(line, height)
        last = (n * out_height + readers[i, 0]) * out_width
        first_tap, rows = readers[i, 1], readers[i, 2]
        for j in range(0, width, _PIXELS):
            at = (line * width + j) * channels
            for c in range(0, channels, LANES):
                _fetch_next(x, at, c, channels)
                _fetch_next(dy, (last + j) * channels, c, channels)
                _fetch_next(dx if len(dx) else x, at, c, channels)
                values = _four(x, line * width * channels + c, j, width, channels)
                changes = (zero, zero, zero, zero)
                for row in range(rows):
                    source = (last - row * out_width) * channels + c
                    tap = 3 * (first_tap + row) * channels + c
                    right, middle, left = _windows(dy, source, j + pad_w - 2, out_width, channels)
                    changes = _add_scaled(changes, left, load(weights, tap, LANES))
                    changes = _add_scaled(changes, middle, load(weights, tap + channels, LANES))
                    changes = _add_scaled(changes, right, load(weights, tap + 2 * channels, LANES))
                    _add_products(sums, tap, left, values)
                    _add_products(sums, tap + channels, middle, values)
                    _add_products(sums, tap + 2 * channels, right, values)
                _store_four(dx, at + c, changes, width - j if len(dx) else 0, channels)
        if (stop - 1 - line) % block == 0:
            flush(sums, totals)
