"""BatchNorm with any activation in its passes. Backward works out the activation's input again."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.activations import FUNCTIONS, slope_of, value_of
from mpicaffe.engines.cpu.batch_norm import BatchNorm, entry, scaled
from mpicaffe.engines.cpu.batch_norm_table import MEAN
from mpicaffe.engines.cpu.channel_sums import begin_sums, channel_totals, flush_when_due, own_rows
from mpicaffe.engines.cpu.jit import kernel, parts_for
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, fma, load, splat, store, where
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import flat

_LEAKY = -1
_EXPONENTIAL = ("swish", "elu", "softplus")


class ActivatedBatchNorm(BatchNorm, operations.ActivatedBatchNorm):
    can_add = False

    def __init__(self, spec: operations.ActivatedBatchNormSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        self._wide_slopes = engine.zeros(self._table.shape[1])
        self._function = _LEAKY, 0.0, 0.0
        if given := spec.activation:
            index = FUNCTIONS.index(given.function)
            self._function = index, float(given.constant), float(given.limit)
            self.can_recompute = given.function not in _EXPONENTIAL

    def recompute(self, x: ndarray, y: ndarray, addend: ndarray | None = None) -> None:
        if self._function[0] == _LEAKY:
            self._wide_slopes.reshape(-1, self.spec.shape[1])[...] = self.slopes
        arrays = flat(x), self._table, self._wide_slopes, flat(y)
        _activate(parts_for(self.engine, x.size), *arrays, *self._function)

    def gradient_sums(self, x: ndarray, dy: ndarray) -> ndarray:
        """It first takes dy back through the activation, in place."""
        channels, parts = self.spec.shape[1], parts_for(self.engine, len(x))
        partials = scratch("slope partials", (parts, 2, len(self._wide_slopes)), x.dtype)
        totals = scratch("slope totals", (parts, 2, channels), np.dtype(np.float64))
        arrays = x, dy, self._table, self._wide_slopes, partials, totals
        sums = channel_totals(self.engine, _gradient_sums, channels, *arrays, *self._function)
        if self.dslopes is not None:
            totals[:, 0].sum(axis=0, out=self.dslopes)
        return sums


@kernel
def _activate(
    part: int,
    parts: int,
    x: ndarray,
    table: ndarray,
    slopes: ndarray,
    y: ndarray,
    function: int,
    constant: float,
    limit: float,
) -> None:
    width = table.shape[1]
    for at in own_rows(len(x), width, part, parts):
        for c in range(0, width, LANES):
            rest = width - c
            value = scaled(read(x, at + c, rest) - entry(table, MEAN, c), table, c)
            if function == _LEAKY:
                result = where(value > 0, value, value * load(slopes, c, rest))
            else:
                result = value_of(function, constant, limit, value)
            write(y, at + c, result, rest)


@kernel
def _gradient_sums(
    part: int,
    parts: int,
    partials: ndarray,
    totals: ndarray,
    x: ndarray,
    dy: ndarray,
    table: ndarray,
    slopes: ndarray,
    slope_partials: ndarray,
    slope_totals: ndarray,
    function: int,
    constant: float,
    limit: float,
) -> None:
    plain, weighted, width = partials[part, 0], partials[part, 1], table.shape[1]
    leaked, rows = slope_partials[part, 0], own_rows(len(x), width, part, parts)
    begin_sums(partials[part], totals[part])
    begin_sums(slope_partials[part], slope_totals[part])
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            gradient = read(dy, at + c, rest)
            centred = read(x, at + c, rest) - entry(table, MEAN, c)
            value = scaled(centred, table, c)
            if function == _LEAKY:
                negative = where(value > 0, 0, value)
                store(leaked, c, fma(gradient, negative, load(leaked, c, rest)), rest)
                gradient = where(value > 0, gradient, gradient * load(slopes, c, rest))
            else:
                gradient *= slope_of(function, constant, limit, value, splat(x, 1))
            store(dy, at + c, gradient, rest)
            store(plain, c, load(plain, c, rest) + gradient, rest)
            store(weighted, c, fma(gradient, centred, load(weighted, c, rest)), rest)
        flush_when_due(len(rows) - done - 1, partials[part], totals[part])
        flush_when_due(len(rows) - done - 1, slope_partials[part], slope_totals[part])
