"""Activation functions and the LSTM's cell, in float32."""

from typing import Any

from numpy import ndarray

from mpicaffe.engines.cpu.elementwise import own_vectors
from mpicaffe.engines.cpu.exponentials import expm1, sigmoid, softplus, tanh
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.simd import LANES, fma, load, splat, store, where
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import pointwise

FUNCTIONS = ("sigmoid", "tanh", "swish", "elu", "clip", "hard_swish", "relu6", "softplus")
_SIGMOID, _TANH, _SWISH, _ELU, _CLIP, _HARD_SWISH, _RELU6 = range(7)


class Activation(pointwise.Activation):
    name = "compiled"

    def forward(self, x: ndarray, y: ndarray) -> None:
        _activate(*self._settings(x), flat(x), flat(y))

    def backward(self, known: ndarray, dy: ndarray, dx: ndarray) -> None:
        _activate_back(*self._settings(dy), flat(known), flat(dy), flat(dx))

    def _settings(self, array: ndarray) -> tuple[int, int, float, float]:
        function = FUNCTIONS.index(self.spec.function)
        constants = float(self.spec.constant), float(self.spec.limit)
        return parts_for(self.engine, array.size), function, *constants


class LSTMCell(pointwise.LSTMCell):
    name = "compiled"

    def forward(
        self, gates: ndarray, cont: ndarray, before: ndarray, c: ndarray, h: ndarray
    ) -> None:
        arrays = map(flat, (gates, cont, before, c, h))
        _step(parts_for(self.engine, gates.size), self.spec.units, *arrays)

    def backward(
        self, gates: ndarray, before: ndarray, c: ndarray, dh: ndarray, dc: ndarray, dsums: ndarray
    ) -> None:
        arrays = map(flat, (gates, before, c, dh, dc, dsums))
        _step_back(parts_for(self.engine, gates.size), self.spec.units, *arrays)


@inline
def value_of(function: int, constant: float, limit: float, value: Any) -> Any:
    """`function` is an index into FUNCTIONS."""
    if function == _SIGMOID:
        result = sigmoid(value)
    elif function == _TANH:
        result = tanh(value)
    elif function == _SWISH:
        result = value * sigmoid(value * constant)
    elif function == _ELU:
        result = where(value > 0, value, expm1(value) * constant)
    elif function == _CLIP:
        result = where(value < constant, constant, where(value > limit, limit, value))
    elif function == _HARD_SWISH:
        result = value * where(value < -3, 0, where(value > 3, 1, fma(value, 1 / 6, 0.5)))
    elif function == _RELU6:
        leaked = (
            where(value < 0, value * constant, value) if constant else where(value < 0, 0, value)
        )
        result = where(value > 6, 6, leaked)
    else:
        result = softplus(value)
    return result


@inline
def slope_of(function: int, constant: float, limit: float, value: Any, one: Any) -> Any:
    if function == _SIGMOID:
        slope = value * (1 - value)
    elif function == _TANH:
        slope = 1 - value * value
    elif function == _SWISH:
        gate = sigmoid(value * constant)
        slope = gate * fma(value * constant, 1 - gate, 1)
    elif function == _ELU:
        slope = where(value > 0, 1, fma(expm1(value), constant, constant))
    elif function == _CLIP:
        is_number = where(value == value, one, 0)
        slope = where(value < constant, 0, where(value > limit, 0, is_number))
    elif function == _HARD_SWISH:
        slope = where(value < -3, 0, where(value > 3, 1, fma(value, 1 / 3, 0.5)))
        slope = where(value == -3, 0, where(value == 3, 1, slope))
    elif function == _RELU6:
        slope = where(value > 0, where(value < 6, one, 0), constant)
    else:
        slope = sigmoid(value)
    return slope


@kernel
def _activate(
    part: int, parts: int, function: int, constant: float, limit: float, x: ndarray, y: ndarray
) -> None:
    for i in own_vectors(len(y), part, parts):
        rest = len(y) - i
        store(y, i, value_of(function, constant, limit, load(x, i, rest)), rest)


@kernel
def _activate_back(
    part: int,
    parts: int,
    function: int,
    constant: float,
    limit: float,
    known: ndarray,
    dy: ndarray,
    dx: ndarray,
) -> None:
    for i in own_vectors(len(dx), part, parts):
        rest = len(dx) - i
        slope = slope_of(function, constant, limit, load(known, i, rest), splat(dx, 1))
        store(dx, i, load(dy, i, rest) * slope, rest)


@kernel
def _step(
    part: int,
    parts: int,
    units: int,
    gates: ndarray,
    cont: ndarray,
    before: ndarray,
    c: ndarray,
    h: ndarray,
) -> None:
    first, stop = share(len(cont), part, parts)
    for stream in range(first, stop):
        for unit in range(0, units, LANES):
            at, gate, rest = stream * units + unit, 4 * stream * units + unit, units - unit
            i = sigmoid(load(gates, gate, rest))
            f = sigmoid(load(gates, gate + units, rest)) * cont[stream]
            o = sigmoid(load(gates, gate + 2 * units, rest))
            g = tanh(load(gates, gate + 3 * units, rest))
            store(gates, gate, i, rest)
            store(gates, gate + units, f, rest)
            store(gates, gate + 2 * units, o, rest)
            store(gates, gate + 3 * units, g, rest)
            cell = fma(f, load(before, at, rest), i * g)
            store(c, at, cell, rest)
            store(h, at, o * tanh(cell), rest)


@kernel
def _step_back(
    part: int,
    parts: int,
    units: int,
    gates: ndarray,
    before: ndarray,
    c: ndarray,
    dh: ndarray,
    dc: ndarray,
    dsums: ndarray,
) -> None:
    first, stop = share(len(c) // units, part, parts)
    for stream in range(first, stop):
        for unit in range(0, units, LANES):
            at, gate, rest = stream * units + unit, 4 * stream * units + unit, units - unit
            i, f = load(gates, gate, rest), load(gates, gate + units, rest)
            o, g = load(gates, gate + 2 * units, rest), load(gates, gate + 3 * units, rest)
            squashed, through = tanh(load(c, at, rest)), load(dh, at, rest) * o
            dcell = fma(through, 1 - squashed * squashed, load(dc, at, rest))
            store(dsums, gate, dcell * g * i * (1 - i), rest)
            store(dsums, gate + units, dcell * load(before, at, rest) * f * (1 - f), rest)
            store(dsums, gate + 2 * units, through * squashed * (1 - o), rest)
            store(dsums, gate + 3 * units, dcell * i * (1 - g * g), rest)
            store(dc, at, dcell * f, rest)
