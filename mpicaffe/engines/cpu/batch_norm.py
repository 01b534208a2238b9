"""BatchNorm with Scale and ReLU folded in: two passes over memory in each direction."""

from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.channel_sums import (
    channel_totals,
    flush_when_due,
    own_rows,
    row_width,
    widen,
)
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for
from mpicaffe.engines.cpu.simd import LANES, fma, load, store, where
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, flat

_PIVOT_PIXELS = 32
# The rows of a kernel's table: y = (x - mean) * slope + shift, and the rest of the gradient.
_MEAN, _SLOPE, _SHIFT, _GAIN, _TILT, _OFFSET = range(6)


class BatchNorm(operations.BatchNorm):
    name = "compiled"
    layout = Layout.CHANNELS_LAST
    can_add = can_repeat = True

    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
        addend: ndarray | None = None,
    ) -> None:
        x = flat(x)
        if self.spec.batch_statistics:
            self._measure(x, mean, variance)
        self._inverse = 1 / np.sqrt(variance + self.spec.eps)
        self._rows = list(np.array([mean, gain * self._inverse, shift, gain]))
        self.repeat(x, y, addend)

    def repeat(self, x: ndarray, y: ndarray, addend: ndarray | None = None) -> None:
        x, relu = flat(x), self.spec.relu or addend is not None
        table, addend = self._table(x, self._rows), x[:0] if addend is None else flat(addend)
        _normalize(parts_for(self.engine, len(x)), x, table, addend, relu, flat(y))

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        spec, x, dy, dx = self.spec, flat(x), flat(dy), flat(dx)
        channels, table = spec.shape[1], self._table(x, self._rows)
        dshift, dgain = channel_totals(
            self.engine, _gradient_sums, channels, x, dy, table, spec.relu
        )
        dgain *= self._inverse
        share = -self._rows[_SLOPE] * (channels / len(x) if spec.batch_statistics else 0)
        table = self._table(x, [*self._rows, share * dgain * self._inverse, share * dshift])
        apart = not np.may_share_memory(dy, dx)
        _input_gradient(parts_for(self.engine, len(x)), x, dy, table, spec.relu, apart, dx)
        return dgain, dshift

    def _table(self, x: ndarray, rows: list[ndarray]) -> ndarray:
        return widen(rows, row_width(len(x), self.spec.shape[1]), x.dtype)

    def _measure(self, x: ndarray, mean: ndarray, variance: ndarray) -> None:
        # Sums are taken around a rough mean, so that one pass loses nothing to cancellation.
        pixels = x.reshape(-1, len(mean))
        sample = pixels[:: len(pixels) // _PIVOT_PIXELS | 1]
        pivot = sample.sum(axis=0) / len(sample)
        totals = channel_totals(self.engine, _moments, len(mean), x, self._table(x, [pivot])[0])
        offset, square = totals / len(pixels)
        mean[...] = pivot + offset
        variance[...] = np.maximum(square - offset**2, 0)


@inline
def _entry(table: ndarray, row: int, c: int) -> Any:
    return load(table, row * table.shape[1] + c, table.shape[1] - c)


@inline
def _scaled(centred: Any, table: ndarray, c: int) -> Any:
    return fma(centred, _entry(table, _SLOPE, c), _entry(table, _SHIFT, c))


@kernel
def _moments(
    part: int, parts: int, partials: ndarray, totals: ndarray, x: ndarray, pivot: ndarray
) -> None:
    linear, quadratic, width = partials[part, 0], partials[part, 1], len(pivot)
    rows = own_rows(len(x), width, part, parts)
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            value = read(x, at + c, rest) - load(pivot, c, rest)
            store(linear, c, load(linear, c, rest) + value, rest)
            store(quadratic, c, fma(value, value, load(quadratic, c, rest)), rest)
        flush_when_due(len(rows) - done - 1, partials[part], totals[part])


@kernel
def _normalize(
    part: int, parts: int, x: ndarray, table: ndarray, addend: ndarray, relu: bool, y: ndarray
) -> None:
    width = table.shape[1]
    for at in own_rows(len(x), width, part, parts):
        for c in range(0, width, LANES):
            value = _scaled(read(x, at + c, width - c) - _entry(table, _MEAN, c), table, c)
            if len(addend):
                value += read(addend, at + c, width - c)
            write(y, at + c, where(value < 0, 0, value) if relu else value, width - c)


@kernel
def _gradient_sums(
    part: int,
    parts: int,
    partials: ndarray,
    totals: ndarray,
    x: ndarray,
    dy: ndarray,
    table: ndarray,
    relu: bool,
) -> None:
    plain, weighted, width = partials[part, 0], partials[part, 1], table.shape[1]
    rows = own_rows(len(x), width, part, parts)
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            gradient, centred = (
                read(dy, at + c, rest),
                read(x, at + c, rest) - _entry(table, _MEAN, c),
            )
            if relu:
                gradient = where(_scaled(centred, table, c) > 0, gradient, 0)
            store(plain, c, load(plain, c, rest) + gradient, rest)
            store(weighted, c, fma(gradient, centred, load(weighted, c, rest)), rest)
        flush_when_due(len(rows) - done - 1, partials[part], totals[part])


@kernel
def _input_gradient(
    part: int,
    parts: int,
    x: ndarray,
    dy: ndarray,
    table: ndarray,
    relu: bool,
    rewrite_dy: bool,
    dx: ndarray,
) -> None:
    width = table.shape[1]
    for at in own_rows(len(x), width, part, parts):
        for c in range(0, width, LANES):
            rest = width - c
            gradient, centred = (
                read(dy, at + c, rest),
                read(x, at + c, rest) - _entry(table, _MEAN, c),
            )
            if relu:
                gradient = where(_scaled(centred, table, c) > 0, gradient, 0)
            if rewrite_dy:
                store(dy, at + c, gradient * _entry(table, _GAIN, c), rest)
            correction = fma(centred, _entry(table, _TILT, c), _entry(table, _OFFSET, c))
            write(dx, at + c, fma(gradient, _entry(table, _SLOPE, c), correction), rest)
