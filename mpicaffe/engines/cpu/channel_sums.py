"""Per-channel arithmetic on channels-last arrays.

Several pixels are taken as one wide row, with the per-channel values repeated to match, so
that thin layers too fill their vectors and keep many sums in flight.
"""

import functools
from typing import Any

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import Kernel, inline, kernel, parts_for, share, subroutine
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, store
from mpicaffe.engines.cpu.streaming import read

_ROW_ELEMENTS = 256
_BLOCK_ROWS = 128  # summed in the array's own precision before going into a float64 total
_TOTAL = np.dtype(np.float64)


@functools.lru_cache(maxsize=1024)
def row_width(count: int, channels: int) -> int:
    pixels = count // channels
    most = max(1, _ROW_ELEMENTS // channels)
    return channels * next(k for k in range(most, 0, -1) if pixels % k == 0)


def channel_totals(engine: Engine, summing: Kernel, channels: int, *arguments: Any) -> ndarray:
    """Run a kernel that keeps two sums for each channel of its first argument.

    Returns each part's, for `total`, valid until the next call.
    """
    x = arguments[0]
    parts = parts_for(engine, len(x))
    partials = scratch("partials", (parts, 2, row_width(len(x), channels)), x.dtype)
    totals = scratch("totals", (parts, 2, channels), _TOTAL)
    summing(parts, partials, totals, *arguments)
    return totals


def sum_channels(engine: Engine, x: ndarray, out: ndarray) -> None:
    _collect(1, channel_totals(engine, _sum, len(out), x), out)


@inline
def total(totals: ndarray, index: int, channel: int) -> float:
    result = 0.0
    for part in range(len(totals)):
        result += totals[part, index, channel]
    return result


@subroutine
def begin_sums(partials: ndarray, totals: ndarray) -> None:
    for index in range(2):
        for c in range(partials.shape[1]):
            partials[index, c] = 0
        for c in range(totals.shape[1]):
            totals[index, c] = 0


@inline
def own_rows(count: int, width: int, part: int, parts: int) -> range:
    """Where each of this part's wide rows starts."""
    start, stop = share(count // width, part, parts)
    return range(start * width, stop * width, width)


@subroutine
def flush_when_due(rows: int, partials: ndarray, totals: ndarray) -> None:
    """Move the wide rows of sums into the totals, if `rows` to go is a whole number of blocks."""
    if rows % _BLOCK_ROWS:
        return
    channels = totals.shape[1]
    for index in range(2):
        wanted = totals[index]
        for start in range(0, partials.shape[1], channels):
            piece = partials[index, start : start + channels]
            for c in range(channels):
                wanted[c] += piece[c]
                piece[c] = 0


@kernel
def _sum(part: int, parts: int, partials: ndarray, totals: ndarray, x: ndarray) -> None:
    partial, width = partials[part, 0], partials.shape[2]
    rows = own_rows(len(x), width, part, parts)
    begin_sums(partials[part], totals[part])
    for done, at in enumerate(rows):
        for c in range(0, width, LANES):
            rest = width - c
            store(partial, c, load(partial, c, rest) + read(x, at + c, rest), rest)
        flush_when_due(len(rows) - done - 1, partials[part], totals[part])


@kernel
def _collect(part: int, parts: int, totals: ndarray, out: ndarray) -> None:
    for c in range(len(out)):
        out[c] = total(totals, 0, c)
