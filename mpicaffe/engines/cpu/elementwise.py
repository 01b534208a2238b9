"""ReLU and dropout."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.jit import inline, kernel
from mpicaffe.engines.cpu.simd import LANES, load, store, where
from mpicaffe.engines.layout import flat
from mpicaffe.engines.reference.elementwise import DROPOUT_MULTIPLIERS


class ReLU(operations.ReLU):
    name = "compiled"

    def forward(self, x: ndarray, y: ndarray) -> None:
        values = flat(x)
        _gate(values, values, self.spec.negative_slope, flat(y))

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        _gate(flat(x), flat(dy), self.spec.negative_slope, flat(dx))


class Dropout(operations.Dropout):
    name = "compiled"

    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        high, low = divmod(key, 2**32)
        gain = y.dtype.type(1 / (1 - self.spec.ratio))
        _drop(flat(x), flat(y), high, low, first % 2**32, self.spec.threshold, gain)


@kernel
def _gate(signs: ndarray, values: ndarray, slope: float, out: ndarray) -> None:
    for i in range(0, len(out), LANES):
        rest = len(out) - i
        value = load(values, i, rest)
        store(out, i, where(load(signs, i, rest) > 0, value, value * slope), rest)


@inline
def _mix(bits: np.uint32, half: int, multiplier: int) -> np.uint32:
    # Numba widens every result to 64 bits; narrowing again keeps the vector lanes at 32.
    bits = np.uint32(bits + np.uint32(half))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(multiplier))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(multiplier))


@kernel
def _drop(
    x: ndarray, y: ndarray, high: int, low: int, first: int, threshold: int, gain: float
) -> None:
    for i in range(len(y)):
        bits = _mix(np.uint32(first + i), high, DROPOUT_MULTIPLIERS[0])
        bits = _mix(bits, low, DROPOUT_MULTIPLIERS[1])
        y[i] = x[i] * (gain * y.dtype.type(bits >= np.uint32(threshold)))
