"""Taking an image's tiles into Winograd's transformed domain, and back out.

There each position in a tile has a plane: a matrix of tiles x channels.
"""

from typing import Any, NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.winograd_repair import repair
from mpicaffe.engines.cpu.convolution.winograd_routines import Routines, Sweep, call, pointer
from mpicaffe.engines.cpu.jit import inline, subroutine
from mpicaffe.engines.cpu.simd import LANES


class Side(NamedTuple):
    """The input or the output of a convolution."""

    height: int
    width: int
    pixel: int  # channels in the array
    first: int  # the first channel in use
    channels: int  # in use: a group, or a slice of one
    pad_h: int
    pad_w: int
    tile_rows: int
    tile_columns: int
    row: int  # the stride between tiles in a plane
    plane: int  # the stride between planes
    skipped: int  # channels of the group in front of this slice of it
    whole: int  # channels in the group


Planes = tuple[int, Side]  # where a side's first plane starts in the working space


@subroutine
def sweep(
    routine: Sweep, image: ndarray, space: ndarray, place: Planes, first: int, stop: int
) -> None:
    """Transform a run of tiles, out of the image or adding into it."""
    at, side = place
    for index in range(2):
        start, count = _piece(side, index)
        if count:
            arrays = pointer(image, side.first + start), pointer(space, at + start), 0
            call(routine[index], arrays, _arguments(side, count, first, stop, 0, 0))


@subroutine
def sweep_results(
    code: Routines,
    y: ndarray,
    space: ndarray,
    place: Planes,
    first: int,
    stop: int,
    activation: Any,
) -> None:
    """`activation` is the bias, whether a ReLU follows, x, the weights and the inputs' Planes."""
    (at, side), bias, relu = place, activation[0], activation[1]
    for index in range(2):
        start, count = _piece(side, index)
        c, resume = side.first + start, 0
        arrays = pointer(y, c), pointer(space, at + start), pointer(bias, c)
        while count:
            numbers = _arguments(side, count, first, stop, relu, resume)
            doubt = call(code.write[index], arrays, numbers)
            if doubt < 0:
                break
            tile, channel = divmod(start + doubt, side.row)
            line, j = divmod(first + tile, side.tile_columns)
            corner = (line // side.tile_rows, line % side.tile_rows * code.m_h, j * code.m_w)
            repair(code, y, side, corner, channel, space, at + start + doubt, activation)
            resume = doubt + LANES


@inline
def _piece(side: Side, index: int) -> tuple[int, int]:
    """The start and count of the channels in whole vectors, and then of the others."""
    whole = side.channels // LANES * LANES
    return (whole, side.channels - whole) if index else (0, whole)


@inline
def _arguments(
    side: Side, channels: int, first: int, stop: int, relu: int, start: int
) -> tuple[int, ...]:
    height, width, pixel, _, _, pad_h, pad_w, rows, columns, row, plane, _, _ = side
    image = (height, width, pixel, pad_h, pad_w, rows, columns)
    return (*image, row, plane, channels, first, stop, relu, start)
