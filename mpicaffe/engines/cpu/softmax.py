"""Softmax in float32, where classes are adjacent: in rows, or in channels-last images."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.exponentials import exp_of_negative
from mpicaffe.engines.cpu.jit import inline, kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, prefetch, splat, store, where
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import softmax

_BLOCK = 2048  # scores that go through all three passes while they are in cache


def has_adjacent_classes(spec: softmax.SoftmaxSpec) -> bool:
    axes = spec.layout.axes(len(spec.shape))
    return all(spec.shape[axis] == 1 for axis in axes[axes.index(spec.axis) + 1 :])


class Softmax(softmax.Softmax):
    name = "compiled"

    def __init__(self, spec: softmax.SoftmaxSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        self.layout = spec.layout

    def forward(self, x: ndarray, y: ndarray) -> None:
        classes, parts = self.spec.shape[self.spec.axis], parts_for(self.engine, x.size)
        space = scratch("exponentials", (parts, max(_BLOCK, classes) + LANES), x.dtype)
        _softmax(parts, classes, flat(x), flat(y), space)


@kernel
def _softmax(part: int, parts: int, classes: int, x: ndarray, y: ndarray, space: ndarray) -> None:
    """Masked stores are slow, so a row's last vector runs over into the next row's place."""
    first, stop = share(len(x) // classes, part, parts)
    terms, block = space[part], max(1, _BLOCK // classes) * classes
    last = (classes - 1) // LANES * LANES
    store(terms, 0, splat(x, 1), LANES)
    is_own = load(terms, 0, classes - last) > 0  # the lanes of a row's last vector
    for start in range(first * classes, stop * classes, block):
        count = min(block, stop * classes - start)
        for row in range(0, count, classes):
            tail = load(x, start + row + last, count - row - last)
            top = where(is_own, tail, -math.inf)
            for c in range(0, last, LANES):
                top = _larger(top, load(x, start + row + c, LANES))
            top = _largest_lane(top)
            for c in range(0, last, LANES):
                store(terms, row + c, load(x, start + row + c, LANES) - top, LANES)
            store(terms, row + last, tail - top, LANES)
        for at in range(0, count, LANES):
            prefetch(x, start + count + at)
            prefetch(y, start + at)
            store(terms, at, exp_of_negative(load(terms, at, LANES)), LANES)
        for row in range(0, count, classes):
            total = where(is_own, load(terms, row + last, LANES), 0)
            for c in range(0, last, LANES):
                total += load(terms, row + c, LANES)
            factor = 1 / _sum_of_lanes(total)
            for at in range(row, row + classes, LANES):
                store(y, start + at, load(terms, at, LANES) * factor, count - at)


@inline
def _larger(one: Any, other: Any) -> Any:
    """A NaN may be lost here. It comes back through the sum."""
    return where(one > other, one, other)


def _across_lanes(combine: Any) -> Any:
    """A function that combines a vector's lanes, and gives the result in all of them."""

    def typer(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,) = arguments
            for bit in range(LANES.bit_length() - 1):
                order = [lane ^ (1 << bit) for lane in range(LANES)]
                partners = ir.Constant(vector_ir.vector_type(vector_ir.I32), order)
                value = combine(builder, value, builder.shuffle_vector(value, value, partners))
            return value

        return vector(vector), emit

    return intrinsic(typer)


_largest_lane = _across_lanes(vector_ir.at_least)
_sum_of_lanes = _across_lanes(ir.IRBuilder.fadd)
