"""Direct convolution, for the few results that Winograd's algorithm cannot be trusted with.

It mixes all of a tile's inputs into every output, and counts on most of them to cancel. Rounding
leaves noise where the true result is 0, as beside a black margin, and that would open a ReLU. A NaN
or an infinity spoils the whole tile. So a result that does not stand out from the noise is redone.
"""

import math
from typing import Any

from numpy import ndarray, uintp

from mpicaffe.engines.cpu.convolution.winograd_routines import Routines, call, pointer
from mpicaffe.engines.cpu.convolution.winograd_transforms import NOISE
from mpicaffe.engines.cpu.jit import inline, subroutine
from mpicaffe.engines.cpu.simd import (
    LANES,
    falls_short,
    fma,
    lane_sum,
    load,
    magnitude,
    splat,
    store,
    where,
)

_MOST_CANCELLED = 1024  # a channel that is smaller still has small weights

Window = tuple[int, int, int, int, int]  # an image's index, first row and column, height and width


@inline
def _inside(window: Window, side: Any) -> tuple[range, range]:
    _, top, left, height, width = window
    rows = range(max(top, 0), min(top + height, side.height))
    return rows, range(max(left, 0), min(left + width, side.width))


@inline
def _pixel(side: Any, image: int, row: int, column: int) -> int:
    return ((image * side.height + row) * side.width + column) * side.pixel + side.first


@subroutine
def _sum_of_magnitudes(x: ndarray, side: Any, window: Window) -> float:
    total, (rows, columns) = splat(x, 0), _inside(window, side)
    for row in rows:
        for column in columns:
            at = _pixel(side, window[0], row, column)
            for c in range(0, side.channels, LANES):
                total += magnitude(load(x, at + c, side.channels - c))
    return lane_sum(total)


@subroutine
def _gather(x: ndarray, side: Any, window: Window, patch: ndarray) -> None:
    """Copy one output's inputs, in the order of a filter's weights."""
    (image, top, left, height, width), (rows, columns) = window, _inside(window, side)
    for at in range(0, len(patch), LANES):
        store(patch, at, splat(x, 0), len(patch) - at)
    for row in rows:
        for column in columns:
            at, tap = _pixel(side, image, row, column), (row - top) * width + column - left
            for c in range(side.channels):
                patch[uintp(c * height * width + tap)] = x[uintp(at + c)]


@subroutine
def _dot(patch: ndarray, weights: ndarray, start: int) -> float:
    total = splat(patch, 0)
    for at in range(0, len(patch), LANES):
        rest = len(patch) - at
        total = fma(load(patch, at, rest), load(weights, start + at, rest), total)
    return lane_sum(total)


@subroutine
def repair(
    code: Routines,
    y: ndarray,
    target: Any,
    corner: tuple[int, int, int],
    c: int,
    space: ndarray,
    products: int,
    activation: Any,
) -> None:
    """Redo what is in doubt in one tile of y, for the vector of channels from `c`.

    `products` is that vector's place in `space`, and `corner` the tile's image, row and column.
    The transformed inputs have been used by then, so their room is free.
    """
    (m_h, m_w, r_h, r_w), (bias, relu, x, weights, (free, source)) = code[:4], activation
    count, floor = min(LANES, target.channels - c), 0.0 if relu else -math.inf
    arrays = pointer(space, products), pointer(space, free + LANES), pointer(space, free)
    call(code.assess, arrays, (target.plane,))
    shift = load(bias, target.first + c, count)
    scale = shift - shift + load(space, free, count)
    # Where the inputs' terms happen to cancel, the products understate the noise: the other
    # channels tell it better.
    usual, most = splat(space, lane_sum(scale) / count), scale * _MOST_CANCELLED
    noise = where(scale < usual, where(most < usual, most, usual), scale) * NOISE
    patch = space[free + (1 + m_h * m_w) * LANES :][: source.channels * r_h * r_w]
    (image, top, left), (rows, columns) = corner, _inside((*corner, m_h, m_w), target)
    for row in rows:
        for column in columns:
            at = free + (1 + (row - top) * m_w + column - left) * LANES
            margin = magnitude(load(space, at, count)) - noise
            if not falls_short(margin):
                continue
            window = (image, row - source.pad_h, column - source.pad_w, r_h, r_w)
            size = _sum_of_magnitudes(x, source, window)
            if math.isnan(size) or (size == 0 and not falls_short(noise - noise)):
                store(space, at, splat(space, size), LANES)
            else:
                _gather(x, source, window, patch)
                store(space, free, margin, LANES)
                for lane in range(count):
                    if not space[free + lane] >= 0:
                        start = (target.skipped + c + lane) * len(patch)
                        space[at + lane] = _dot(patch, weights, start)
            value = load(space, at, count) + shift
            value = where(value < floor, value - value, value)
            store(y, _pixel(target, image, row, column) + c, value, count)
