"""Direct convolution, for the few results that Winograd's algorithm cannot be trusted with.

It mixes all of a tile's inputs into every output, and counts on most of them to cancel. Rounding
leaves noise where the true result is 0, as beside a black margin, and that would open a ReLU. A NaN
or an infinity spoils the whole tile. So a result that does not stand out from the noise is redone.
"""

import math
from typing import Any

from numpy import ndarray, uintp

from mpicaffe.engines.cpu.jit import inline, subroutine
from mpicaffe.engines.cpu.simd import LANES, fma, lane_sum, load, magnitude, splat, store, where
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
    """In the order of a filter's weights."""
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
        transform(space, planes, space, (free + LANES, m * LANES, LANES), None)
        scale = load(bias, target.first + c, target.channels - c) * 0
        for i in range(n):
            for j in range(n):
                product = load(space, planes[0] + i * planes[1] + j * planes[2], LANES)
                scale = fma(magnitude(product), reach[i] * reach[j], scale)
        # Where the inputs' terms happen to cancel, the products understate the noise: the other
        # channels tell it better.
        count = min(LANES, target.channels - c)
        store(space, free, scale, LANES)
        usual = splat(space, lane_sum(load(space, free, count)) / count)
        most = scale * _MOST_CANCELLED
        scale = where(scale < usual, where(most < usual, most, usual), scale)
        store(space, free, scale * NOISE, LANES)
        noise, results = space[free:], space[free + LANES :]
        patch = results[m * m * LANES :][: source.channels * r * r]
        (image, top, left), (rows, columns) = corner, _inside((*corner, m), target)
        for row in rows:
            for column in columns:
                window = (image, row - source.pad_h, column - source.pad_w, r)
                at, size, is_gathered = ((row - top) * m + column - left) * LANES, -1.0, False
                for lane in range(count):
                    if abs(results[at + lane]) - noise[lane] >= 0:
                        continue
                    if size < 0:
                        size = _sum_of_magnitudes(x, source, window)
                    if math.isnan(size) or (size == 0 and math.isfinite(noise[lane])):
                        value = size
                    else:
                        if not is_gathered:
                            _gather(x, source, window, patch)
                            is_gathered = True
                        value = _dot(patch, weights, (target.skipped + c + lane) * len(patch))
                    value += bias[target.first + c + lane]
                    value = value - value if value < floor else value
                    y[_pixel(target, image, row, column) + c + lane] = value

    return subroutine(repair, f"_{m}_{r}")
