"""BatchNorm with Scale and ReLU folded in: two passes over memory in each direction."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import uintp
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu import batch_norm_table
from mpicaffe.engines.cpu.batch_norm_table import GAIN, MEAN, OFFSET, SHIFT, SLOPE, TILT
from mpicaffe.engines.cpu.channel_sums import (
    begin_sums,
    channel_totals,
    flush_when_due,
    own_rows,
    row_width,
)
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for
from mpicaffe.engines.cpu.sign_bits import BITS, to_bits, to_mask
from mpicaffe.engines.cpu.simd import LANES, fma, load, rectify, store, where
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, flat

_NO_MOMENTS = np.empty((0, 0, 0))
_NO_SIGNS = np.empty((0, 0), BITS)


class BatchNorm(operations.BatchNorm):
    name = "compiled"
    layout = Layout.CHANNELS_LAST
    can_add = can_recompute = can_differentiate_sum = True

    def __init__(self, spec: operations.BatchNormSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        count, channels = math.prod(spec.shape), spec.shape[1]
        width = row_width(count, channels)
        self._table = engine.zeros(batch_norm_table.ROWS * width).reshape(-1, width)
        self._samples = count // channels if spec.batch_statistics else 0
        self._gradients = np.zeros((2, channels))
        self._signs = _NO_SIGNS  # by wide row and vector
        self.can_activate = engine.dtype == np.float32

    def keep_signs(self) -> None:
        width = self._table.shape[1]
        self._signs = np.empty((math.prod(self.spec.shape) // width, -(-width // LANES)), BITS)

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
        x, table, moments = flat(x), self._table, _NO_MOMENTS
        if self._samples:
            batch_norm_table.estimate_mean(1, x, len(mean), table)
            moments = channel_totals(self.engine, _moments, len(mean), x, table)
        rows = (mean, variance, gain, shift)
        batch_norm_table.prepare_forward(1, moments, self._samples, *rows, self.spec.eps, table)
        self.recompute(x, y, addend)

    def recompute(self, x: ndarray, y: ndarray, addend: ndarray | None = None) -> None:
        x, relu = flat(x), self.spec.relu or addend is not None
        addend = x[:0] if addend is None else flat(addend)
        parts = parts_for(self.engine, len(x))
        _normalize(parts, x, self._table, addend, relu, flat(y), self._signs)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        spec, table, x, dy, dx = self.spec, self._table, flat(x), flat(dy), flat(dx)
        batch_norm_table.prepare_backward(
            1, self.gradient_sums(x, dy), self._samples, table, self._gradients
        )
        apart = not np.may_share_memory(dy, dx)
        _input_gradient(parts_for(self.engine, len(x)), x, dy, table, spec.relu, apart, dx)
        return self._gradients[0], self._gradients[1]

    def backward_of_sum(
        self, x: ndarray, dy: ndarray, more: ndarray | None, dx: ndarray
    ) -> tuple[ndarray, ndarray]:
        table, x, dy, dx = self._table, flat(x), flat(dy), flat(dx)
        arrays = x, dy, table, False, dy[:0] if more is None else flat(more), self._signs
        sums = channel_totals(self.engine, _gradient_sums, self.spec.shape[1], *arrays)
        batch_norm_table.prepare_backward(1, sums, self._samples, table, self._gradients)
        _input_gradient(parts_for(self.engine, len(x)), x, dy, table, False, False, dx)
        return self._gradients[0], self._gradients[1]

    def gradient_sums(self, x: ndarray, dy: ndarray) -> ndarray:
        """Of dy, and of its products with the centred x. Both are flat."""
        arrays = x, dy, self._table, self.spec.relu, dy[:0], _NO_SIGNS
        return channel_totals(self.engine, _gradient_sums, self.spec.shape[1], *arrays)

    def track(
        self,
        batch: Sequence[ndarray],
        running: Sequence[ndarray],
        kept: float,
        correction: float,
        averages: bool,
    ) -> None:
        if averages:
            super().track(batch, running, kept, correction, averages)
        else:
            batch_norm_table.track(1, *batch, *running, kept, correction)


@inline
def entry(table: ndarray, row: int, c: int) -> Any:
    return load(table, row * table.shape[1] + c, table.shape[1] - c)


@inline
def scaled(centred: Any, table: ndarray, c: int) -> Any:
    return fma(centred, entry(table, SLOPE, c), entry(table, SHIFT, c))


@kernel
def _moments(
    part: int, parts: int, partials: ndarray, totals: ndarray, x: ndarray, table: ndarray
) -> None:
    linear, quadratic, width = partials[part, 0], partials[part, 1], table.shape[1]
    rows = own_rows(len(x), width, part, parts)
    begin_sums(partials[part], totals[part])
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            value = read(x, at + c, rest) - entry(table, MEAN, c)
            store(linear, c, load(linear, c, rest) + value, rest)
            store(quadratic, c, fma(value, value, load(quadratic, c, rest)), rest)
        flush_when_due(len(rows) - done - 1, partials[part], totals[part])


@kernel
def _normalize(
    part: int,
    parts: int,
    x: ndarray,
    table: ndarray,
    addend: ndarray,
    relu: bool,
    y: ndarray,
    signs: ndarray,
) -> None:
    width = table.shape[1]
    rows = own_rows(len(x), width, part, parts)
    for row, at in enumerate(rows, rows.start // width):
        for c in range(0, width, LANES):
            value = scaled(read(x, at + c, width - c) - entry(table, MEAN, c), table, c)
            if len(addend):
                value += read(addend, at + c, width - c)
                if len(signs):
                    signs[uintp(row), uintp(c // LANES)] = to_bits(value > 0)
            write(y, at + c, rectify(value) if relu else value, width - c)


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
    more: ndarray,
    signs: ndarray,
) -> None:
    """With `signs`, dy first becomes its sum with any `more`, where those are set."""
    plain, weighted, width = partials[part, 0], partials[part, 1], table.shape[1]
    rows = own_rows(len(x), width, part, parts)
    begin_sums(partials[part], totals[part])
    first = rows.start // width
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            gradient, centred = (
                read(dy, at + c, rest),
                read(x, at + c, rest) - entry(table, MEAN, c),
            )
            if relu:
                gradient = where(scaled(centred, table, c) > 0, gradient, gradient * 0)
            elif len(signs):
                if len(more):
                    gradient += read(more, at + c, rest)
                active = to_mask(signs[uintp(first + done), uintp(c // LANES)])
                gradient = where(active, gradient, gradient * 0)
                store(dy, at + c, gradient, rest)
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
                read(x, at + c, rest) - entry(table, MEAN, c),
            )
            if relu:
                gradient = where(scaled(centred, table, c) > 0, gradient, gradient * 0)
            if rewrite_dy:
                store(dy, at + c, gradient * entry(table, GAIN, c), rest)
            correction = fma(centred, entry(table, TILT, c), entry(table, OFFSET, c))
            write(dx, at + c, fma(gradient, entry(table, SLOPE, c), correction), rest)
