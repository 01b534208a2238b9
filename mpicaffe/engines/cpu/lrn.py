"""Local response normalisation across channels, for the usual beta of 0.75."""

from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.jit import inline, kernel
from mpicaffe.engines.cpu.simd import LANES, fma, load, sqrt, store
from mpicaffe.engines.layout import Layout, flat


class LRN(operations.LRN):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    def forward(self, x: ndarray, y: ndarray) -> None:
        spec = self.spec
        _forward(flat(x), spec.shape[1], spec.size, spec.alpha / spec.size, spec.k, flat(y))

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        spec = self.spec
        weight = spec.alpha / spec.size
        _backward(flat(x), flat(dy), spec.shape[1], spec.size, weight, spec.k, flat(dx))


@inline
def _window_sum(padded: ndarray, c: int, size: int) -> Any:
    total = load(padded, c, LANES)
    for offset in range(1, size):
        total += load(padded, c + offset, LANES)
    return total


@inline
def _square_pixel(x: ndarray, at: int, channels: int, size: int, padded: ndarray) -> None:
    for c in range(0, channels, LANES):
        value = load(x, at + c, channels - c)
        store(padded, size // 2 + c, value * value, LANES)


@kernel
def _forward(x: ndarray, channels: int, size: int, weight: float, k: float, y: ndarray) -> None:
    squares = np.zeros(channels + size + LANES, x.dtype)
    for at in range(0, len(x), channels):
        _square_pixel(x, at, channels, size, squares)
        for c in range(0, channels, LANES):
            root = sqrt(fma(_window_sum(squares, c, size), weight, k))
            store(y, at + c, load(x, at + c, channels - c) / (root * sqrt(root)), channels - c)


@kernel
def _backward(
    x: ndarray, dy: ndarray, channels: int, size: int, weight: float, k: float, dx: ndarray
) -> None:
    squares = np.zeros(channels + size + LANES, x.dtype)
    ratios = np.zeros(channels + size + LANES, x.dtype)
    for at in range(0, len(x), channels):
        _square_pixel(x, at, channels, size, squares)
        for c in range(0, channels, LANES):
            rest = channels - c
            base = fma(_window_sum(squares, c, size), weight, k)
            root = sqrt(base)
            ratio = load(dy, at + c, rest) / (base * root * sqrt(root))
            store(ratios, size // 2 + c, ratio * load(x, at + c, rest), rest)
            store(dx, at + c, ratio * base, rest)
        for c in range(0, channels, LANES):
            rest = channels - c
            cross = load(x, at + c, rest) * _window_sum(ratios, c, size)
            store(dx, at + c, fma(cross, -1.5 * weight, load(dx, at + c, rest)), rest)
