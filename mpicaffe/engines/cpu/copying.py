"""Strided matrices as flat arrays, and copying between them."""

import functools
from itertools import pairwise

from numpy import ndarray
from numpy.lib.stride_tricks import as_strided

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.elementwise import own_vectors
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.cpu.simd import LANES, load, prefetch, splat, store
from mpicaffe.engines.cpu.streaming import AHEAD, write
from mpicaffe.engines.layout import Shape


def flatten(matrix: ndarray) -> tuple[ndarray, tuple[int, int]]:
    """The memory that a matrix spans, and its strides in elements."""
    # NumPy gives an axis of length 1 an arbitrary stride.
    (rows, columns), size = matrix.shape, matrix.itemsize
    strides = (matrix.strides[0] // size, matrix.strides[1] // size if columns > 1 else 1)
    if rows == 1 and strides[1] != 1:
        strides = (1, strides[1])
    if matrix.flags.forc:
        return matrix.ravel("K"), strides
    span = (rows - 1) * strides[0] + (columns - 1) * strides[1] + 1
    return as_strided(matrix, (span,), (size,)), strides


def copy_channels(engine: Engine, source: ndarray, target: ndarray) -> bool:
    """Copy, if both are runs of channels in channels-last arrays. Returns whether they are."""
    steps = [_pixel_step(array.shape, array.strides, array.itemsize) for array in (source, target)]
    if not all(steps):
        return False
    # The kernel reads on past the first pixel, which is much quicker to get than a view of all.
    first: tuple[int | slice, ...] = (0, slice(None), *[0] * (source.ndim - 2))
    channels = source.shape[1]
    arrays = source[first], steps[0], target[first], steps[1]
    _copy(parts_for(engine, source.size), *arrays, source.size // channels, channels)
    return True


@functools.lru_cache(maxsize=1024)
def _pixel_step(shape: Shape, strides: Shape, itemsize: int) -> int:
    """In elements, or 0 unless evenly spaced pixels each have their channels in a run."""
    if len(shape) < 3 or strides[1] != itemsize or 0 in shape:
        return 0
    # NumPy gives an axis of length 1 an arbitrary stride.
    axes = [axis for axis in (0, *range(2, len(shape))) if shape[axis] > 1] or [1]
    is_even = all(
        strides[outer] == strides[inner] * shape[inner] for outer, inner in pairwise(axes)
    )
    return strides[axes[-1]] // itemsize * is_even


def clear(engine: Engine, array: ndarray) -> None:
    _clear(parts_for(engine, len(array)), array)


@kernel
def _clear(part: int, parts: int, array: ndarray) -> None:
    for i in own_vectors(len(array), part, parts):
        write(array, i, splat(array, 0), len(array) - i)


@kernel
def _copy(
    part: int,
    parts: int,
    source: ndarray,
    source_stride: int,
    target: ndarray,
    target_stride: int,
    rows: int,
    columns: int,
) -> None:
    first, stop = share(rows, part, parts)
    ahead = -(-AHEAD // columns)  # whole rows, so as not to fetch what lies between them
    for row in range(first, stop):
        for c in range(0, columns, LANES):
            prefetch(source, (row + ahead) * source_stride + c)
            prefetch(target, (row + ahead) * target_stride + c)
            value = load(source, row * source_stride + c, columns - c)
            store(target, row * target_stride + c, value, columns - c)
