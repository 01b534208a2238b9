"""Scaling channels-last arrays by one factor for each channel, or for each sample and channel."""

import math

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.channel_sums import sum_channels
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, fma, load, store, where
from mpicaffe.engines.layout import Layout, flat, layouts_coincide
from mpicaffe.engines.operations import pointwise

_BLOCK = 128  # pixels that are summed in the array's own precision, and always by one thread

# Sets of factors, blocks and pixels for each set, channels, and whether positives are left alone.
Geometry = tuple[int, int, int, int, bool]


def fits(spec: pointwise.ScalingSpec) -> bool:
    channels_last = spec.layout is Layout.CHANNELS_LAST or layouts_coincide(spec.shape)
    return (
        channels_last and spec.start < spec.stop == 2 and min(spec.shape) > 0 and spec.shape[1] > 1
    )


class Scaling(pointwise.Scaling):
    name = "compiled"

    def __init__(self, spec: pointwise.ScalingSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        self.layout = Layout.CHANNELS_LAST

    def forward(self, x: ndarray, factors: ndarray, shifts: ndarray | None, y: ndarray) -> None:
        shifts = flat(factors)[:0] if shifts is None else flat(shifts)
        parts = parts_for(self.engine, x.size)
        _scale(parts, self._geometry(), flat(x), flat(factors), shifts, flat(y))

    def backward(
        self,
        x: ndarray,
        factors: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dfactors: ndarray | None,
        dshifts: ndarray | None = None,
    ) -> None:
        sets, blocks, _, channels, _ = geometry = self._geometry()
        sums = scratch("partials", sets * blocks * 2 * channels, x.dtype)
        sums[...] = 0
        arrays = (flat(x), flat(factors), flat(dy), flat(dy)[:0] if dx is None else flat(dx), sums)
        _scale_back(parts_for(self.engine, x.size), geometry, *arrays)
        totals = sums.reshape(sets, blocks, 2, channels).sum(axis=1, dtype=np.float64)
        for index, gradient in enumerate((dfactors, dshifts)):
            if gradient is not None:
                gradient[...] = totals[:, index].reshape(gradient.shape)

    def backward_shifts(self, dy: ndarray, dshifts: ndarray) -> None:
        if self.spec.start:
            sum_channels(self.engine, flat(dy), flat(dshifts))
        else:
            super().backward_shifts(dy, dshifts)

    def _geometry(self) -> Geometry:
        shape = self.spec.shape
        sets = 1 if self.spec.start else shape[0]
        pixels = math.prod(shape) // (sets * shape[1])
        return sets, -(-pixels // _BLOCK), pixels, shape[1], self.spec.negatives_only


@inline
def _locate(block: int, geometry: Geometry) -> tuple[int, range]:
    """Where a block's factors start, and where each of its pixels does."""
    _, blocks, pixels, channels, _ = geometry
    owner, index = divmod(block, blocks)
    start, stop = index * _BLOCK, min(pixels, (index + 1) * _BLOCK)
    origin = owner * pixels * channels
    return owner * channels, range(origin + start * channels, origin + stop * channels, channels)


@kernel
def _scale(
    part: int,
    parts: int,
    geometry: Geometry,
    x: ndarray,
    factors: ndarray,
    shifts: ndarray,
    y: ndarray,
) -> None:
    sets, blocks, _, channels, negatives_only = geometry
    first, stop = share(sets * blocks, part, parts)
    for block in range(first, stop):
        own, pixels = _locate(block, geometry)
        for at in pixels:
            for c in range(0, channels, LANES):
                rest = channels - c
                value = load(x, at + c, rest)
                result = value * load(factors, own + c, rest)
                if negatives_only:
                    result = where(value > 0, value, result)
                if len(shifts):
                    result += load(shifts, own + c, rest)
                store(y, at + c, result, rest)


@kernel
def _scale_back(
    part: int,
    parts: int,
    geometry: Geometry,
    x: ndarray,
    factors: ndarray,
    dy: ndarray,
    dx: ndarray,
    sums: ndarray,
) -> None:
    sets, blocks, _, channels, negatives_only = geometry
    first, stop = share(sets * blocks, part, parts)
    for block in range(first, stop):
        own, pixels = _locate(block, geometry)
        for at in pixels:
            for c in range(0, channels, LANES):
                rest, total = channels - c, 2 * block * channels + c
                value, gradient = load(x, at + c, rest), load(dy, at + c, rest)
                result = gradient * load(factors, own + c, rest)
                if negatives_only:
                    result, value = where(value > 0, gradient, result), where(value > 0, 0, value)
                store(sums, total, fma(gradient, value, load(sums, total, rest)), rest)
                store(sums, total + channels, load(sums, total + channels, rest) + gradient, rest)
                if len(dx):
                    store(dx, at + c, result, rest)
