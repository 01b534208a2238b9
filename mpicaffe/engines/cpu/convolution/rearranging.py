"""Moving the pixels of channels-last images to other places, by a table for each axis."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.engines.layout import Layout, Shape, flat

NOWHERE = -(1 << 40)  # an offset that stays negative whatever others are added to it

Offsets = tuple[ndarray, ndarray]  # along one axis: of the source's pixels, and of their places


def room(slot: str, shape: Shape, dtype: np.dtype) -> ndarray:
    """Scratch memory for rearranged images."""
    return Layout.CHANNELS_LAST.view(scratch(f"rearranged {slot}", math.prod(shape), dtype), shape)


def offsets(indices: ndarray, size: int, stride: int) -> ndarray:
    """Those of the pixels at `indices` along an axis of `size`, or NOWHERE beyond its ends."""
    return np.where((indices >= 0) & (indices < size), indices * stride, NOWHERE)


class Rearrangement:
    """A pixel's offset is the sum of one from each axis, the images' axis included.

    What comes from NOWHERE is zero, and what goes there is dropped.
    """

    def __init__(self, engine: Engine, axes: Sequence[Offsets], channels: int) -> None:
        self._engine = engine
        *outer, columns = (np.stack(pair, axis=1) for pair in axes)
        self._rows = np.zeros((1, 2), np.intp)
        for axis in outer:
            self._rows = (self._rows[:, None] + axis[axis[:, 1] >= 0]).reshape(-1, 2)
        self._runs = _runs(columns[columns[:, 1] >= 0], channels)

    def __call__(self, source: ndarray, target: ndarray) -> None:
        parts = parts_for(self._engine, target.size)
        _move(parts, flat(source), flat(target), self._rows, self._runs)


def _runs(pixels: ndarray, channels: int) -> ndarray:
    """Join the pixels that are neighbours on both sides, into rows of (source, target, length)."""
    is_first = np.ones(len(pixels), bool)
    is_first[1:] = (np.diff(pixels, axis=0) != channels).any(axis=1)
    starts = np.flatnonzero(is_first)
    return np.column_stack([pixels[starts], np.diff(starts, append=len(pixels)) * channels])


@kernel
def _move(
    part: int, parts: int, source: ndarray, target: ndarray, rows: ndarray, runs: ndarray
) -> None:
    start, stop = share(len(rows), part, parts)
    for row in range(start, stop):
        for run in range(len(runs)):
            origin, at = rows[row, 0] + runs[run, 0], rows[row, 1] + runs[run, 1]
            length = runs[run, 2]
            if origin < 0:
                for c in range(0, length, LANES):
                    store(target, at + c, splat(source, 0), length - c)
            else:
                for c in range(0, length, LANES):
                    store(target, at + c, load(source, origin + c, length - c), length - c)
