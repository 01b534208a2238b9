"""The loops of Winograd convolution, for one group of channels.

Tiles go through transform, matrix products and inverse transform a chunk at a time, in cache.
Backward is the exact transpose of forward, so both gradients share the transformed dy.
In the transformed domain there is one plane for each position in a tile. A plane of activations
is tiles x channels, and a plane of weights is stored in panels for the microkernel.
"""

import functools
from typing import Any, NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.jit import Kernel, inline, share, subroutine
from mpicaffe.engines.cpu.microkernel import ADD, PANEL, link, multiply_panel
from mpicaffe.engines.cpu.simd import LANES, load, splat, store, transpose
from mpicaffe.engines.cpu.winograd_transforms import define_transform, matrices


class Side(NamedTuple):
    """The input or the output of a convolution."""

    height: int
    width: int
    pixel: int  # channels in the array
    first: int  # this group's first channel
    channels: int  # in this group
    pad_h: int
    pad_w: int
    tile_rows: int
    tile_columns: int
    row: int  # the stride between tiles in a plane
    plane: int  # the stride between planes


class Kernels(NamedTuple):
    pack: Kernel
    pack_transposed: Kernel
    unpack: Kernel
    forward: Kernel
    backward: Kernel


@inline
def _panel_width(columns: int) -> int:
    return min(PANEL, -(-columns // LANES) * LANES)


@inline
def _in_panels(row: int, column: int, rows: int, columns: int) -> int:
    return column // PANEL * PANEL * rows + row * _panel_width(columns) + column % PANEL


@subroutine
def _mix(
    planes: int,
    source: ndarray,
    at: int,
    side: Side,
    weights: ndarray,
    weight_plane: int,
    target: ndarray,
    target_at: int,
    other: Side,
    tiles: int,
) -> None:
    """Each plane of the other side = that plane of this side x that plane of the weights."""
    for plane in range(planes):
        for column in range(0, other.channels, PANEL):
            a_at = (at + plane * side.plane, side.row, 1)
            b_at = (plane * weight_plane + column * side.channels, _panel_width(other.channels))
            c_at = (target_at + plane * other.plane + column, other.row)
            sizes = (tiles, min(PANEL, other.channels - column), side.channels, 0)
            multiply_panel(source, a_at, weights, b_at, target, c_at, target, c_at, sizes)


def _define_sweep(matrix: Any, m: int, ragged: bool, finish: str) -> Any:
    """Transform a run of tiles: out of the image with "store", and otherwise into it."""
    inward = finish == "store"
    adding = finish == "add"
    extent, n = matrix.shape[::-1] if inward else matrix.shape
    clipped = "source" if inward else "target"
    transform = define_transform(matrix, clipped=clipped, masked=ragged, finish=finish)

    def sweep(
        image: ndarray,
        side: Side,
        space: ndarray,
        at: int,
        first: int,
        stop: int,
        bias: ndarray,
        floor: float,
    ) -> None:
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
                offset, least = load(bias, side.first + c, rest), splat(bias, floor)
                if inward:
                    transform(image, pixels, space, planes, window, rest, offset, least)
                else:
                    transform(space, planes, image, pixels, window, rest, offset, least)
            j += 1
            if j == side.tile_columns:
                index, i, j = (index, i + 1, 0) if i + 1 < side.tile_rows else (index + 1, 0, 0)

    return subroutine(sweep, f"_{extent}_{n}_{m}_{ragged:d}_{finish}")


def _define_weight_kernels(matrix: Any, variant: str) -> tuple[Kernel, Kernel, Kernel]:
    """`sizes` is (outputs, inputs, plane stride). `space` has LANES x LANES filters a part."""
    n, r = matrix.shape
    taps, block = r * r, r * r * LANES * LANES
    expand, reduce = define_transform(matrix), define_transform(matrix.T)
    unclipped = (0, 0, 0, 0)

    def expand_filter(space: ndarray, at: int, packed: ndarray, to: int, plane: int) -> None:
        zero = splat(space, 0)
        expand(
            space,
            (at, r * LANES, LANES),
            packed,
            (to, n * plane, plane),
            unclipped,
            LANES,
            zero,
            zero,
        )

    spread = subroutine(expand_filter, variant)

    def pack(
        part: int, parts: int, weights: ndarray, packed: ndarray, space: ndarray, sizes: Any
    ) -> None:
        """Planes of inputs x outputs."""
        outputs, inputs, plane = sizes
        at, (start, stop) = part * block, share(-(-inputs // LANES), part, parts)
        for panel in range(0, outputs, PANEL):
            for c in range(start * LANES, stop * LANES, LANES):
                count = min(LANES, inputs - c)
                for k in range(panel, min(panel + PANEL, outputs), LANES):
                    for t in range(0, count * taps, LANES):
                        rows = (
                            (k * inputs + c) * taps + t,
                            inputs * taps,
                            outputs - k,
                            count * taps - t,
                        )
                        transpose(weights, rows, space, (at + t * LANES, LANES, LANES))
                    for i in range(count):
                        spread(
                            space,
                            at + i * taps * LANES,
                            packed,
                            _in_panels(c + i, k, inputs, outputs),
                            plane,
                        )

    def pack_transposed(
        part: int, parts: int, weights: ndarray, packed: ndarray, space: ndarray, sizes: Any
    ) -> None:
        """Planes of outputs x inputs."""
        outputs, inputs, plane = sizes
        at, (start, stop) = part * block, share(outputs, part, parts)
        for panel in range(0, inputs, PANEL):
            for k in range(start, stop):
                for c in range(panel, min(panel + PANEL, inputs), LANES):
                    for t in range(0, taps, LANES):
                        rows = ((k * inputs + c) * taps + t, taps, inputs - c, taps - t)
                        transpose(weights, rows, space, (at + t * LANES, LANES, LANES))
                    spread(space, at, packed, _in_panels(k, c, outputs, inputs), plane)

    def unpack(
        part: int, parts: int, packed: ndarray, weights: ndarray, space: ndarray, sizes: Any
    ) -> None:
        """The transpose of `pack`, added up over several packed arrays."""
        outputs, inputs, plane = sizes
        at, (start, stop) = part * block, share(-(-inputs // LANES), part, parts)
        zero = splat(space, 0)
        for panel in range(0, outputs, PANEL):
            for c in range(start * LANES, stop * LANES, LANES):
                count = min(LANES, inputs - c)
                for k in range(panel, min(panel + PANEL, outputs), LANES):
                    for i in range(count):
                        origin = _in_panels(c + i, k, inputs, outputs)
                        for other in range(n * n * plane, len(packed), n * n * plane):
                            for p in range(origin, origin + n * n * plane, plane):
                                store(
                                    packed,
                                    p,
                                    load(packed, p, LANES) + load(packed, other + p, LANES),
                                    LANES,
                                )
                        filters = (at + i * taps * LANES, r * LANES, LANES)
                        reduce(
                            packed,
                            (origin, n * plane, plane),
                            space,
                            filters,
                            unclipped,
                            LANES,
                            zero,
                            zero,
                        )
                    for t in range(0, count * taps, LANES):
                        rows = (at + t * LANES, LANES, count * taps - t, outputs - k)
                        place = ((k * inputs + c) * taps + t, inputs * taps, count * taps - t)
                        transpose(space, rows, weights, place)

    return Kernel(pack, variant), Kernel(pack_transposed, variant), Kernel(unpack, variant)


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
        packed: ndarray,
        bias: ndarray,
        floor: float,
        y: ndarray,
        space: ndarray,
        source: Side,
        target: Side,
        images: int,
        chunk: int,
    ) -> None:
        inputs = part * planes * (source.plane + target.plane)
        outputs = inputs + planes * source.plane
        start, stop = share(images * source.tile_rows * source.tile_columns, part, parts)
        for first in range(start, stop, chunk):
            end = min(first + chunk, stop)
            read_x(x, source, space, inputs, first, end, x, floor)
            _mix(
                planes,
                space,
                inputs,
                source,
                packed,
                len(packed) // planes,
                space,
                outputs,
                target,
                end - first,
            )
            write_y(y, target, space, outputs, first, end, bias, floor)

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
    ) -> None:
        """Skips a gradient whose array is empty. Each part has whole images, and its own sums."""
        inputs = part * planes * (source.plane + target.plane)
        outputs = inputs + planes * source.plane
        start, stop = share(images, part, parts)
        per_image = source.tile_rows * source.tile_columns
        sum_plane = len(sums) // (parts * planes)
        floor = float(chunk)  # unused, but gives the sweeps the same signature as in forward
        for first in range(start * per_image, stop * per_image, chunk):
            end = min(first + chunk, stop * per_image)
            read_dy(dy, target, space, outputs, first, end, dy, floor)
            if len(sums):
                read_x(x, source, space, inputs, first, end, x, floor)
                flags = ADD if first > start * per_image else 0
                for plane in range(planes):
                    for k in range(0, target.channels, PANEL):
                        a_at = (inputs + plane * source.plane, 1, source.row)
                        b_at = (outputs + plane * target.plane + k, target.row)
                        c_at = (
                            (part * planes + plane) * sum_plane + k * source.channels,
                            _panel_width(target.channels),
                        )
                        sizes = (
                            source.channels,
                            _panel_width(target.channels - k),
                            end - first,
                            flags,
                        )
                        multiply_panel(space, a_at, space, b_at, sums, c_at, sums, c_at, sizes)
            if len(dx):
                _mix(
                    planes,
                    space,
                    outputs,
                    target,
                    transposed,
                    len(transposed) // planes,
                    space,
                    inputs,
                    source,
                    end - first,
                )
                add_dx(dx, source, space, inputs, first, end, dx, floor)

    variant = f"_{m}_{r}_{ragged:d}"
    return Kernels(
        *_define_weight_kernels(both.weights, variant),
        Kernel(forward, variant),
        Kernel(backward, variant),
    )
