"""The loops of Winograd convolution, for one group of channels.

Tiles go through transform, matrix products and inverse transform a chunk at a time, in cache.
Backward is the exact transpose of forward, so both gradients share the transformed dy.
In the transformed domain there is one plane for each position in a tile: a matrix of
tiles x channels.

Parts work in teams of `slices`. A team has its own tiles, and each member its own slice of the
result's channels, which it computes from all of the operand's.
"""

import functools
from typing import Any, NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.jit import Kernel, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL, link, multiply_panel, piece_of, run_of
from mpicaffe.engines.cpu.register_tiles import ADD
from mpicaffe.engines.cpu.simd import LANES, load, splat, store
from mpicaffe.engines.cpu.winograd_repair import define_repair
from mpicaffe.engines.cpu.winograd_transforms import define_transform, matrices
from mpicaffe.engines.cpu.winograd_weights import panel_width

_PLANE_AHEAD = 32  # elements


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


class Kernels(NamedTuple):
    forward: Kernel
    backward: Kernel


Planes = tuple[int, Side]  # where a side's first plane starts in the working space


@subroutine
def _sliced(side: Side, index: int, slices: int) -> Side:
    """A team member's channels, in whole panels. The last one also gets the remainder."""
    start, stop = share(side.whole // PANEL, index, slices)
    skipped, end = start * PANEL, side.whole if index == slices - 1 else stop * PANEL
    return Side(*side[:3], side.first + skipped, end - skipped, *side[5:-2], skipped, side.whole)


@subroutine
def _mix(
    space: ndarray, source: Planes, weights: ndarray, target: Planes, planes: int, tiles: int
) -> None:
    """Each plane of the target = that plane of the source x that plane of the weights."""
    (at, side), (target_at, other) = source, target
    weight_plane = len(weights) // planes
    step, panels = side.channels * panel_width(other.channels), -(-other.channels // PANEL)
    for plane in range(planes):
        for column in range(0, other.channels, PANEL):
            a_at = (at + plane * side.plane, side.row, 1)
            panel = plane * weight_plane + (other.skipped + column) * side.channels
            b_at = (panel, panel_width(other.channels))
            c_at = (target_at + plane * other.plane + column, other.row)
            sizes = (tiles, min(PANEL, other.channels - column), side.channels, 0)
            following = run_of(space, a_at[0] + side.plane, side.plane)
            turn = (column // PANEL, panels)
            ahead = run_of(weights, b_at[0] + step, step) + piece_of(following, turn)
            multiply_panel(space, a_at, weights, b_at, space, c_at, space, c_at, sizes, ahead)


@subroutine
def _correlate(
    space: ndarray, x: Planes, dy: Planes, sums: ndarray, planes: int, tiles: int, flags: int
) -> None:
    """Each plane of the sums (+)= that plane of x, transposed, x that plane of dy."""
    (x_at, source), (dy_at, target) = x, dy
    sum_plane = len(sums) // planes
    width, panels = panel_width(target.channels), -(-target.channels // PANEL)
    for plane in range(planes):
        for k in range(0, target.channels, PANEL):
            a_at = (x_at + plane * source.plane, 1, source.row)
            b_at = (dy_at + plane * target.plane + k, target.row)
            c_at = (plane * sum_plane + k * source.whole + source.skipped * width, width)
            sizes = (source.channels, panel_width(target.channels - k), tiles, flags)
            following = run_of(space, dy_at + (plane + 1) * target.plane, target.plane)
            next_panel = run_of(sums, c_at[0] + source.whole * width, source.channels * width)
            ahead = next_panel + piece_of(following, (k // PANEL, panels))
            multiply_panel(space, a_at, space, b_at, sums, c_at, sums, c_at, sizes, ahead)


def _define_sweep(matrix: Any, m: int, ragged: bool, finish: str) -> Any:
    """Transform a run of tiles: out of the image with "store", and otherwise into it.

    `activation` starts with (bias, floor). Only "activate" uses it, and needs x, the plain weights
    and the inputs' Planes after those.
    """
    inward = finish == "store"
    adding, activating = finish == "add", finish == "activate"
    extent, n = matrix.shape[::-1] if inward else matrix.shape
    clipped = "source" if inward else "target"
    ahead = (m, _PLANE_AHEAD) if inward else (_PLANE_AHEAD, m)
    transform = define_transform(matrix, clipped=clipped, masked=ragged, finish=finish, ahead=ahead)
    repair: Any = define_repair(m, n - m + 1) if activating else None

    def sweep(
        image: ndarray, space: ndarray, place: Planes, first: int, stop: int, activation: Any
    ) -> None:
        (at, side), (bias, floor) = place, activation[:2]
        line = side.width * side.pixel
        index, i = divmod(first // side.tile_columns, side.tile_rows)
        j = first % side.tile_columns
        for tile in range(stop - first):
            top, left = i * m - side.pad_h, j * m - side.pad_w
            if adding and j == 0:  # clear the rows that no earlier tile has reached
                fresh = max(0, top + extent - m) if i else 0
                for pixel in range(fresh * side.width, min(top + extent, side.height) * side.width):
                    start = index * side.height * line + pixel * side.pixel + side.first
                    for c in range(0, side.channels, LANES):
                        store(image, start + c, splat(image, 0), side.channels - c)
            origin = (index * side.height + top) * line + left * side.pixel + side.first
            window = (-top, side.height - top, -left, side.width - left)
            for c in range(0, side.channels, LANES):
                rest = side.channels - c
                pixels = (origin + c, line, side.pixel)
                planes = (at + tile * side.row + c, n * side.plane, side.plane)
                edge = (window, rest, load(bias, side.first + c, rest), splat(bias, floor))
                if inward:
                    transform(image, pixels, space, planes, edge)
                elif transform(space, planes, image, pixels, edge) and activating:
                    repair(image, side, (index, top, left), c, space, planes, activation)
            j += 1
            if j == side.tile_columns:
                index, i, j = (index, i + 1, 0) if i + 1 < side.tile_rows else (index + 1, 0, 0)

    return subroutine(sweep, f"_{extent}_{n}_{m}_{ragged:d}_{finish}")


@functools.cache
def kernels(m: int, r: int, ragged: bool) -> Kernels:
    """For F(m, r). `ragged` says that a channel count is no multiple of LANES."""
    link()
    both, planes = matrices(m, r), (m + r - 1) ** 2
    read_x = _define_sweep(both.inputs, m, ragged, "store")
    read_dy = _define_sweep(both.outputs, m, ragged, "store")
    write_y = _define_sweep(both.outputs.T, m, ragged, "activate")
    add_dx = _define_sweep(both.inputs.T, m, ragged, "add")

    def forward(
        part: int,
        parts: int,
        x: ndarray,
        weights: ndarray,
        packed: ndarray,
        bias: ndarray,
        floor: float,
        y: ndarray,
        space: ndarray,
        source: Side,
        target: Side,
        images: int,
        chunk: int,
        slices: int,
    ) -> None:
        inputs = (part * planes * (source.plane + target.plane), source)
        outputs = (inputs[0] + planes * source.plane, _sliced(target, part % slices, slices))
        tiles = images * source.tile_rows * source.tile_columns
        start, stop = share(tiles, part // slices, parts // slices)
        for first in range(start, stop, chunk):
            end = min(first + chunk, stop)
            read_x(x, space, inputs, first, end, (x, 0.0))
            _mix(space, inputs, packed, outputs, planes, end - first)
            write_y(y, space, outputs, first, end, (bias, floor, x, weights, inputs))

    def backward(
        part: int,
        parts: int,
        x: ndarray,
        dy: ndarray,
        transposed: ndarray,
        dx: ndarray,
        sums: ndarray,
        space: ndarray,
        source: Side,
        target: Side,
        images: int,
        chunk: int,
        slices: int,
    ) -> None:
        """Skips a gradient whose array is empty. Each team has whole images, and its own sums."""
        team, teams = part // slices, parts // slices
        at = part * planes * (source.plane + target.plane)
        inputs = (at, _sliced(source, part % slices, slices))
        outputs = (at + planes * source.plane, target)
        start, stop = share(images, team, teams)
        per_image = source.tile_rows * source.tile_columns
        own_sums = sums[len(sums) // teams * team :][: len(sums) // teams]
        for first in range(start * per_image, stop * per_image, chunk):
            end = min(first + chunk, stop * per_image)
            read_dy(dy, space, outputs, first, end, (dy, 0.0))
            if len(sums):
                read_x(x, space, inputs, first, end, (x, 0.0))
                flags = ADD if first > start * per_image else 0
                _correlate(space, inputs, outputs, own_sums, planes, end - first, flags)
            if len(dx):
                _mix(space, outputs, transposed, inputs, planes, end - first)
                add_dx(dx, space, inputs, first, end, (dx, 0.0))

    variant = f"_{m}_{r}_{ragged:d}"
    return Kernels(Kernel(forward, variant), Kernel(backward, variant))
