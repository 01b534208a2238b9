"""Exponential functions on float32 vectors, good to about 2e-7. NaN passes through them all."""

import math
from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.jit import inline
from mpicaffe.engines.cpu.simd import fma, where

# Beyond this the functions are flat. Far smaller results would soon be denormal, which is slow.
_LIMIT = 30
_LEAST_NORMAL = -87.336  # the logarithm of the least such float
# Adding this rounds to a whole number, and leaves it in the low bits as a float's exponent.
_ROUNDER = 1.5 * 2**23 + 127
_LOG_2 = math.log(2)
_LOG_2_HIGH = 355 / 512  # has so few bits that its multiples are exact
# The best polynomial for exp(-r) - 1, where r is within half of log(2) from 0.
_DECAY = (-0.999999707, 0.499991483, -0.166676376, 0.0418980987, -0.00829028375)


@intrinsic
def _low_bits_as_exponent(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = vector_ir.vector_type(vector_ir.I32)
        bits = builder.shl(builder.bitcast(arguments[0], integers), ir.Constant(integers, 23))
        return builder.bitcast(bits, arguments[0].type)

    return vector(vector), emit


@inline
def _factors(x: Any) -> tuple[Any, Any]:
    """exp(r) - 1 and 2**n, where exp(x) = 2**n * exp(r), and r is small enough for a series."""
    rounded = fma(x, 1 / _LOG_2, _ROUNDER)
    n, power = rounded - _ROUNDER, _low_bits_as_exponent(rounded)
    r = fma(n, _LOG_2_HIGH - _LOG_2, fma(n, -_LOG_2_HIGH, x))
    series = fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24)
    return fma(fma(fma(series, r, 1 / 6), r, 1 / 2), r * r, r), power


@inline
def expm1(x: Any) -> Any:
    series, power = _factors(where(x > _LIMIT, _LIMIT, where(x < -_LIMIT, -_LIMIT, x)))
    return fma(series, power, power - 1)


@inline
def exp_of_negative(x: Any) -> Any:
    """exp(x) for x up to 0, and 0 where that would be denormal."""
    series, power = _factors(where(x < _LEAST_NORMAL, 0, x))
    return where(x < _LEAST_NORMAL, 0, (series + 1) * power)


@inline
def sigmoid(x: Any) -> Any:
    """It is bound by the latency of one step after another, so it takes fewer than `expm1`."""
    near = where(x < -_LIMIT, -_LIMIT, x)
    near = where(near > _LIMIT, _LIMIT, near)
    rounded = fma(near, -1 / _LOG_2, _ROUNDER)
    r = fma(rounded - _ROUNDER, _LOG_2, near)
    square, (first, second, third, fourth, fifth) = r * r, _DECAY
    series = fma(fma(r, fifth, fourth), square, fma(r, third, second))
    series = fma(series, square, fma(r, first, 1))
    return where(x < -_LIMIT, 0, 1 / fma(series, _low_bits_as_exponent(rounded), 1))


@inline
def tanh(x: Any) -> Any:
    grown = expm1(x + x)
    return grown / (grown + 2)


@inline
def softplus(x: Any) -> Any:
    """max(x, 0) + log(1 + exp(-|x|)), where that logarithm is 2 * artanh(s)."""
    s = 1 / fma(expm1(where(x < 0, 0 - x, x)), 2, 3)
    square = s * s
    series = fma(fma(fma(square, 2 / 13, 2 / 11), square, 2 / 9), square, 2 / 7)
    series = fma(fma(fma(series, square, 2 / 5), square, 2 / 3), square, 2)
    return where(x < -_LIMIT, 0, fma(series, s, where(x < 0, 0, x)))
