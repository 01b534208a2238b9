"""BatchNorm with Scale and ReLU folded in: two passes over memory in each direction."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.channel_sums import BLOCK_ROWS, flush, row_width, widen
from mpicaffe.engines.cpu.jit import inline, kernel
from mpicaffe.engines.cpu.simd import LANES, fma, load, store, where
from mpicaffe.engines.layout import Layout, flat

_PIVOT_PIXELS = 32


class BatchNorm(operations.BatchNorm):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    @cached_property
    def _normalized(self) -> ndarray:
        return self.engine.zeros(math.prod(self.spec.shape))

    @cached_property
    def _width(self) -> int:
        return row_width(math.prod(self.spec.shape), self.spec.shape[1])

    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
    ) -> None:
        x = flat(x)
        if self.spec.batch_statistics:
            self._measure(x, mean, variance)
        inverse = 1 / np.sqrt(variance + self.spec.eps)
        self._slope = gain * inverse
        rows = widen([mean, inverse, gain, shift], self._width, x.dtype)
        self._affine = rows[2:]
        _normalize(x, *rows, self.spec.relu, self._normalized, flat(y))

    def backward(self, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        spec, dy = self.spec, flat(dy)
        dgain, dshift = np.zeros((2, spec.shape[1]))
        _gradient_sums(dy, self._normalized, *self._affine, spec.relu, dgain, dshift)
        share = -self._slope * (spec.shape[1] / len(dy) if spec.batch_statistics else 0)
        rows = widen([self._slope, share * dgain, share * dshift], self._width, dy.dtype)
        apart = not np.may_share_memory(dy, dx)
        _input_gradient(dy, self._normalized, *self._affine, spec.relu, *rows, apart, flat(dx))
        return dgain, dshift

    def _measure(self, x: ndarray, mean: ndarray, variance: ndarray) -> None:
        # Sums are taken around a rough mean, so that one pass loses nothing to cancellation.
        pixels = x.reshape(-1, len(mean))
        sample = pixels[:: len(pixels) // _PIVOT_PIXELS | 1]
        pivot = sample.sum(axis=0) / len(sample)
        sums, squares = np.zeros((2, len(mean)))
        _moments(x, widen([pivot], self._width, x.dtype)[0], sums, squares)
        offset = sums / len(pixels)
        mean[...] = pivot + offset
        variance[...] = np.maximum(squares / len(pixels) - offset**2, 0)


@kernel
def _moments(x: ndarray, pivot: ndarray, sums: ndarray, squares: ndarray) -> None:
    width = len(pivot)
    linear, quadratic = np.zeros(width, x.dtype), np.zeros(width, x.dtype)
    for block in range(0, len(x), BLOCK_ROWS * width):
        for at in range(block, min(block + BLOCK_ROWS * width, len(x)), width):
            for c in range(0, width, LANES):
                rest = width - c
                value = load(x, at + c, rest) - load(pivot, c, rest)
                store(linear, c, load(linear, c, rest) + value, rest)
                store(quadratic, c, fma(value, value, load(quadratic, c, rest)), rest)
        flush(linear, sums)
        flush(quadratic, squares)


@kernel
def _normalize(
    x: ndarray,
    mean: ndarray,
    inverse: ndarray,
    gain: ndarray,
    shift: ndarray,
    relu: bool,
    normalized: ndarray,
    y: ndarray,
) -> None:
    width = len(mean)
    for at in range(0, len(x), width):
        for c in range(0, width, LANES):
            rest = width - c
            unit = (load(x, at + c, rest) - load(mean, c, rest)) * load(inverse, c, rest)
            store(normalized, at + c, unit, rest)
            value = fma(unit, load(gain, c, rest), load(shift, c, rest))
            store(y, at + c, where(value < 0, 0, value) if relu else value, rest)


@inline
def _through_relu(
    gradient: Any, unit: Any, gain: ndarray, shift: ndarray, c: int, rest: int
) -> Any:
    return where(fma(unit, load(gain, c, rest), load(shift, c, rest)) > 0, gradient, 0)


@kernel
def _gradient_sums(
    dy: ndarray,
    normalized: ndarray,
    gain: ndarray,
    shift: ndarray,
    relu: bool,
    dgain: ndarray,
    dshift: ndarray,
) -> None:
    width = len(gain)
    weighted, plain = np.zeros(width, dy.dtype), np.zeros(width, dy.dtype)
    for block in range(0, len(dy), BLOCK_ROWS * width):
        for at in range(block, min(block + BLOCK_ROWS * width, len(dy)), width):
            for c in range(0, width, LANES):
                rest = width - c
                gradient, unit = load(dy, at + c, rest), load(normalized, at + c, rest)
                if relu:
                    gradient = _through_relu(gradient, unit, gain, shift, c, rest)
                store(weighted, c, fma(gradient, unit, load(weighted, c, rest)), rest)
                store(plain, c, load(plain, c, rest) + gradient, rest)
        flush(weighted, dgain)
        flush(plain, dshift)


@kernel
def _input_gradient(
    dy: ndarray,
    normalized: ndarray,
    gain: ndarray,
    shift: ndarray,
    relu: bool,
    slope: ndarray,
    tilt: ndarray,
    offset: ndarray,
    rewrite_dy: bool,
    dx: ndarray,
) -> None:
    width = len(gain)
    for at in range(0, len(dy), width):
        for c in range(0, width, LANES):
            rest = width - c
            gradient, unit = load(dy, at + c, rest), load(normalized, at + c, rest)
            if relu:
                gradient = _through_relu(gradient, unit, gain, shift, c, rest)
            if rewrite_dy:
                store(dy, at + c, gradient * load(gain, c, rest), rest)
            correction = fma(unit, load(tilt, c, rest), load(offset, c, rest))
            store(dx, at + c, fma(gradient, load(slope, c, rest), correction), rest)
