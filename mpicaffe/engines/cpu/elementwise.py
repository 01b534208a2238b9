"""ReLU, sums and dropout."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, rectify, where
from mpicaffe.engines.cpu.streaming import read, write
from mpicaffe.engines.layout import Layout, flat
from mpicaffe.engines.operations.elementwise import DROPOUT_MULTIPLIERS

_DROPOUT_BLOCK = 1024  # elements


class ReLU(operations.ReLU):
    name = "compiled"

    def forward(self, x: ndarray, y: ndarray) -> None:
        self.backward(x, x, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray, copy: ndarray | None = None) -> None:
        second = flat(dx)[:0] if copy is None else flat(copy)
        parts = parts_for(self.engine, x.size)
        _gate(parts, flat(x), flat(dy), self.spec.negative_slope, flat(dx), second)


class Sum(operations.Sum):
    name = "compiled"

    def apply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        _add(parts_for(self.engine, a.size), flat(a), flat(b), self.spec.relu, flat(out))


class Dropout(operations.Dropout):
    name = "compiled"
    layout = Layout.CHANNELS_LAST

    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        hashing = (*divmod(key, 2**32), first % 2**32, self.spec.threshold)
        gain = y.dtype.type(1 / (1 - self.spec.ratio))
        parts = parts_for(self.engine, x.size)
        gains = scratch("partials", (parts, _DROPOUT_BLOCK), y.dtype)
        _drop(parts, flat(x), flat(y), hashing, gain, gains)


@inline
def own_vectors(count: int, part: int, parts: int) -> range:
    """Where each of this part's vectors starts."""
    start, stop = share(-(-count // LANES), part, parts)
    return range(start * LANES, stop * LANES, LANES)


@kernel
def _gate(
    part: int,
    parts: int,
    signs: ndarray,
    values: ndarray,
    slope: float,
    out: ndarray,
    copy: ndarray,
) -> None:
    for i in own_vectors(len(out), part, parts):
        rest = len(out) - i
        value = read(values, i, rest)
        value = where(read(signs, i, rest) > 0, value, value * slope)
        write(out, i, value, rest)
        if len(copy):
            write(copy, i, value, rest)


@kernel
def _add(part: int, parts: int, a: ndarray, b: ndarray, relu: bool, out: ndarray) -> None:
    for i in own_vectors(len(out), part, parts):
        rest = len(out) - i
        total = read(a, i, rest) + read(b, i, rest)
        write(out, i, rectify(total) if relu else total, rest)


@inline
def _mix(bits: np.uint32, half: int, multiplier: int) -> np.uint32:
    # Numba widens every result to 64 bits; narrowing again keeps the vector lanes at 32.
    bits = np.uint32(bits + np.uint32(half))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(multiplier))
    return np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(multiplier))


@kernel
def _drop(
    part: int,
    parts: int,
    x: ndarray,
    y: ndarray,
    hashing: tuple[int, ...],
    gain: float,
    gains: ndarray,
) -> None:
    high, low, first, threshold = hashing
    start, stop = share(len(y), part, parts)
    own = gains[part]
    # The gains get a loop of their own: LLVM would not vectorise one that works in place.
    for block in range(start, stop, len(own)):
        count = min(len(own), stop - block)
        for i in range(count):
            bits = _mix(np.uint32(first + block + i), high, DROPOUT_MULTIPLIERS[0])
            bits = _mix(bits, low, DROPOUT_MULTIPLIERS[1])
            own[i] = gain if bits >= np.uint32(threshold) else y.dtype.type(0)
        for i in range(0, count, LANES):
            rest = count - i
            write(y, block + i, read(x, block + i, rest) * load(own, i, rest), rest)
