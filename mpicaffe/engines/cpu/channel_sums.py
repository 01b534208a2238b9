"""Per-channel arithmetic on channels-last arrays.

Several pixels are taken as one wide row, with the per-channel values repeated to match, so
that thin layers too fill their vectors and keep many sums in flight.
"""

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.jit import inline, kernel
from mpicaffe.engines.cpu.simd import LANES, load, store

_ROW_ELEMENTS = 512
BLOCK_ROWS = 64  # summed in the array's own precision before going into a float64 total


def row_width(count: int, channels: int) -> int:
    pixels = count // channels
    most = max(1, _ROW_ELEMENTS // channels)
    return channels * next(k for k in range(most, 0, -1) if pixels % k == 0)


def widen(values: list[ndarray], width: int, dtype: np.dtype) -> ndarray:
    """One wide row for each per-channel array."""
    rows = np.empty((len(values), width // len(values[0]), len(values[0])), dtype)
    for row, value in zip(rows, values, strict=True):
        row[...] = value
    return rows.reshape(len(values), width)


def sum_channels(x: ndarray, out: ndarray) -> None:
    """out[c] = the sum of channel c of the flat array x."""
    totals = np.zeros(len(out))
    _sum(x, row_width(len(x), len(out)), totals)
    out[...] = totals


@inline
def flush(partial: ndarray, totals: ndarray) -> None:
    """Move a wide row of sums into the per-channel totals."""
    for start in range(0, len(partial), len(totals)):
        part = partial[start : start + len(totals)]
        for c in range(len(totals)):
            totals[c] += part[c]
            part[c] = 0


@kernel
def _sum(x: ndarray, width: int, totals: ndarray) -> None:
    partial = np.zeros(width, x.dtype)
    for block in range(0, len(x), BLOCK_ROWS * width):
        for at in range(block, min(block + BLOCK_ROWS * width, len(x)), width):
            for c in range(0, width, LANES):
                rest = width - c
                store(partial, c, load(partial, c, rest) + load(x, at + c, rest), rest)
        flush(partial, totals)
