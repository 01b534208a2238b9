"""Direct convolution, for the few results that Winograd's algorithm cannot be trusted with.

It mixes all of a tile's inputs into every output, and counts on most of them to cancel. Rounding
leaves noise where the true result is 0, as beside a black margin, and that would open a ReLU. A NaN
or an infinity spoils the whole tile. So a result that does not stand out from the noise is redone.
"""

import math
from typing import Any

from numpy import ndarray, uintp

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
from mpicaffe.engines.cpu.winograd_transforms import NOISE, define_transform, matrices

_MOST_CANCELLED = 1024  # a channel that is smaller still has small weights

Window = tuple[int, int, int, int]  # an image's index, the first row and column, and the size


@inline
def _inside(window: Window, side: Any) -> tuple[range, range]:
    _, top, left, size = window
    rows = range(max(top, 0), min(top + size, side.height))
    return rows, range(max(left, 0), min(left + size, side.width))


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
    (image, top, left, r), (rows, columns) = window, _inside(window, side)
    for at in range(0, len(patch), LANES):
        store(patch, at, splat(x, 0), len(patch) - at)
    for row in rows:
        for column in columns:
            at, tap = _pixel(side, image, row, column), (row - top) * r + column - left
            for c in range(side.channels):
                patch[uintp(c * r * r + tap)] = x[uintp(at + c)]


@subroutine
def _dot(patch: ndarray, weights: ndarray, start: int) -> float:
    total = splat(patch, 0)
    for at in range(0, len(patch), LANES):
        rest = len(patch) - at
        total = fma(load(patch, at, rest), load(weights, start + at, rest), total)
    return lane_sum(total)


def define_repair(m: int, r: int) -> Any:
    """For F(m, r): redo what is in doubt in one tile of y, for the vector of channels from `c`.

    `planes` is the place of the tile's products in `space`, and `corner` its image, row and column.
    The transformed inputs have been used by then, so their room is free.
    """
    matrix, n = matrices(m, r).outputs.T, m + r - 1
    transform, reach = define_transform(matrix), tuple(abs(matrix).max(axis=0).tolist())

    def repair(
        y: ndarray,
        target: Any,
        corner: tuple[int, int, int],
        c: int,
        space: ndarray,
        planes: tuple[int, int, int],
        activation: Any,
    ) -> None:
        bias, floor, x, weights, (free, source) = activation
        count = min(LANES, target.channels - c)
        shift = load(bias, target.first + c, count)
        scale = shift - shift
        for i in range(n):
            for j in range(n):
                product = load(space, planes[0] + i * planes[1] + j * planes[2], count)
                scale = fma(magnitude(product), reach[i] * reach[j], scale)
        # Where the inputs' terms happen to cancel, the products understate the noise: the other
        # channels tell it better.
        usual, most = splat(space, lane_sum(scale) / count), scale * _MOST_CANCELLED
        noise = where(scale < usual, where(most < usual, most, usual), scale) * NOISE
        transform(space, planes, space, (free + LANES, m * LANES, LANES), None)
        patch = space[free + (1 + m * m) * LANES :][: source.channels * r * r]
        (image, top, left), (rows, columns) = corner, _inside((*corner, m), target)
        for row in rows:
            for column in columns:
                at = free + (1 + (row - top) * m + column - left) * LANES
                margin = magnitude(load(space, at, count)) - noise
                if not falls_short(margin):
                    continue
                window = (image, row - source.pad_h, column - source.pad_w, r)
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

    return subroutine(repair, f"_{m}_{r}")
