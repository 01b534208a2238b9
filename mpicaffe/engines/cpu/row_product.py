"""One row times a matrix whose columns are contiguous, as in an InnerProduct at batch 1.

A register tile would use one of its lanes. Here each result is a dot product of two runs.
"""

from numpy import ndarray

from mpicaffe.engines.cpu.jit import kernel, share
from mpicaffe.engines.cpu.simd import LANES, fma, lane_sum, load, splat


@kernel
def multiply(
    part: int, parts: int, row: ndarray, matrix: ndarray, stride: int, out: ndarray
) -> None:
    """Four columns at a time hide the latency of their sums. Any past the last repeat that one."""
    first, stop = share(len(out), part, parts)
    for column in range(first, stop, 4):
        second, third = min(column + 1, stop - 1), min(column + 2, stop - 1)
        fourth = min(column + 3, stop - 1)
        a = b = c = d = splat(row, 0)
        for at in range(0, len(row), LANES):
            rest = len(row) - at
            value = load(row, at, rest)
            a = fma(value, load(matrix, column * stride + at, rest), a)
            b = fma(value, load(matrix, second * stride + at, rest), b)
            c = fma(value, load(matrix, third * stride + at, rest), c)
            d = fma(value, load(matrix, fourth * stride + at, rest), d)
        out[column], out[second] = lane_sum(a), lane_sum(b)
        out[third], out[fourth] = lane_sum(c), lane_sum(d)
