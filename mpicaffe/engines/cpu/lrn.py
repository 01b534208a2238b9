"""Local response normalisation across channels, for the usual beta of 0.75."""

from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.channel_sums import own_rows
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for
from mpicaffe.engines.cpu.simd import LANES, fma, load, sqrt, store
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, flat

Settings = tuple[int, int, float, float]  # channels, window size, alpha / size, k


class LRN(operations.LRN):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    def forward(self, x: ndarray, y: ndarray) -> None:
        _forward(*self._arguments(x), flat(y))

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        _backward(*self._arguments(x), flat(dy), flat(dx))

    def _arguments(self, x: ndarray) -> tuple[int, ndarray, Settings, ndarray]:
        spec, parts = self.spec, parts_for(self.engine, x.size)
        padded_pixels = np.zeros((parts, 2, spec.shape[1] + spec.size + LANES), x.dtype)
        settings = (spec.shape[1], spec.size, spec.alpha / spec.size, spec.k)
        return parts, padded_pixels, settings, flat(x)


@inline
def _window_sum(padded: ndarray, c: int, size: int) -> Any:
    total = load(padded, c, LANES)
    for offset in range(1, size):
        total += load(padded, c + offset, LANES)
    return total


@inline
def _square_pixel(x: ndarray, at: int, channels: int, size: int, padded: ndarray) -> None:
    for c in range(0, channels, LANES):
        value = read(x, at + c, channels - c)
        store(padded, size // 2 + c, value * value, LANES)


@kernel
def _forward(
    part: int, parts: int, space: ndarray, settings: Settings, x: ndarray, y: ndarray
) -> None:
    channels, size, weight, k = settings
    squares = space[part, 0]
    for at in own_rows(len(x), channels, part, parts):
        _square_pixel(x, at, channels, size, squares)
        for c in range(0, channels, LANES):
            root = sqrt(fma(_window_sum(squares, c, size), weight, k))
            write(y, at + c, load(x, at + c, channels - c) / (root * sqrt(root)), channels - c)


@kernel
def _backward(
    part: int, parts: int, space: ndarray, settings: Settings, x: ndarray, dy: ndarray, dx: ndarray
) -> None:
    channels, size, weight, k = settings
    squares, ratios = space[part, 0], space[part, 1]
    for at in own_rows(len(x), channels, part, parts):
        _square_pixel(x, at, channels, size, squares)
        for c in range(0, channels, LANES):
            rest = channels - c
            base = fma(_window_sum(squares, c, size), weight, k)
            root = sqrt(base)
            ratio = read(dy, at + c, rest) / (base * root * sqrt(root))
            store(ratios, size // 2 + c, ratio * load(x, at + c, rest), rest)
            write(dx, at + c, ratio * base, rest)
        for c in range(0, channels, LANES):
            rest = channels - c
            cross = load(x, at + c, rest) * _window_sum(ratios, c, size)
            store(dx, at + c, fma(cross, -1.5 * weight, load(dx, at + c, rest)), rest)
