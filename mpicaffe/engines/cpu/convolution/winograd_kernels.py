"""The loops of Winograd convolution, for one group of channels.

Tiles go through transform, matrix products and inverse transform a chunk at a time, in cache.
Backward is the exact transpose of forward, so both gradients share the transformed dy.

With many tiles, all weights are transformed before that, and their gradient is taken back
after it. With few, moving the transformed weights through memory would take longer than using
them. So all tiles form one chunk, and the weights pass through the cache a block at a time.

Parts work in teams of `slices`. A team has its own tiles, and each member its own slice of the
result's channels, which it computes from all of the operand's.
"""

from typing import NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.winograd_products import (
    correlate,
    correlate_block,
    mix,
    mix_block,
)
from mpicaffe.engines.cpu.convolution.winograd_routines import Routines, panel_width
from mpicaffe.engines.cpu.convolution.winograd_sweeps import Side, sweep, sweep_results
from mpicaffe.engines.cpu.convolution.winograd_weights import (
    convert,
    count_blocks,
    filters_of,
    in_whole,
    nth_block,
)
from mpicaffe.engines.cpu.jit import kernel, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.register_tiles import ADD


class Schedule(NamedTuple):
    images: int
    planes: int
    chunk: int  # tiles
    slices: int
    depth: int  # the rows in a block of weights, or 0 for no blocks
    block_plane: int  # the stride between a block's planes
    plane: int  # the stride between transformed weights, each a matrix of inputs x outputs


@subroutine
def _sliced(side: Side, index: int, slices: int) -> Side:
    """A team member's channels, in whole panels. The last one also gets the remainder."""
    start, stop = share(side.whole // PANEL, index, slices)
    skipped, end = start * PANEL, side.whole if index == slices - 1 else stop * PANEL
    return Side(*side[:3], side.first + skipped, end - skipped, *side[5:-2], skipped, side.whole)


@kernel
def forward(
    part: int,
    parts: int,
    packed: ndarray,
    is_packed: bool,
    weights: ndarray,
    x: ndarray,
    bias: ndarray,
    relu: int,
    y: ndarray,
    space: ndarray,
    rooms: ndarray,
    source: Side,
    target: Side,
    plan: Schedule,
    code: Routines,
) -> None:
    """Unless the weights are packed, `packed` is room for each part's block."""
    planes, slices, taps = plan.planes, plan.slices, code.r_h * code.r_w
    target = _sliced(target, part % slices, slices)
    inputs = (part * planes * (source.plane + target.plane), source)
    outputs = (inputs[0] + planes * source.plane, target)
    blocks = (source, target, plan.depth, part * planes * plan.block_plane, plan.block_plane)
    tiles = plan.images * source.tile_rows * source.tile_columns
    start, stop = share(tiles, part // slices, parts // slices)
    for first in range(start, stop, plan.chunk):
        end = min(first + plan.chunk, stop)
        sweep(code.read_x, x, space, inputs, first, end)
        if plan.depth:
            for i in range(count_blocks(*blocks[:3])):
                block = nth_block(i, *blocks)
                if is_packed:  # block by block all the same, so that the sums round alike
                    block = in_whole(block, plan.plane)
                    size = (block.stop - block.start) * panel_width(block.columns)
                    ahead = packed, (block.at + plan.plane, plan.plane, planes, size)
                else:
                    convert(code.pack, weights, packed, block, rooms[part])
                    ahead = weights, filters_of(nth_block(i + 1, *blocks), taps, False)
                mix_block(space, inputs, packed, block, outputs, planes, end - first, ahead)
        else:
            mix(space, inputs, packed, outputs, planes, end - first)
        activation = (bias, relu, x, weights, inputs)
        sweep_results(code, y, space, outputs, first, end, activation)


@kernel
def backward(
    part: int,
    parts: int,
    packed: ndarray,
    weights: ndarray,
    x: ndarray,
    dy: ndarray,
    dx: ndarray,
    sums: ndarray,
    space: ndarray,
    rooms: ndarray,
    source: Side,
    target: Side,
    plan: Schedule,
    code: Routines,
) -> None:
    """Skips a gradient whose array is empty. Each team has whole images, and its own sums.

    With blocks, `packed` is room for each part's, and `sums` is the weights' gradient itself.
    """
    planes, slices, taps = plan.planes, plan.slices, code.r_h * code.r_w
    team, teams = part // slices, parts // slices
    source = _sliced(source, part % slices, slices)
    inputs = (part * planes * (source.plane + target.plane), source)
    outputs = (inputs[0] + planes * source.plane, target)
    place = (plan.depth, part * planes * plan.block_plane, plan.block_plane)
    start, stop = share(plan.images, team, teams)
    per_image = source.tile_rows * source.tile_columns
    own_sums = sums[len(sums) // teams * team :][: len(sums) // teams]
    for first in range(start * per_image, stop * per_image, plan.chunk):
        end = min(first + plan.chunk, stop * per_image)
        sweep(code.read_dy, dy, space, outputs, first, end)
        if len(sums):
            sweep(code.read_x, x, space, inputs, first, end)
            if plan.depth:
                for i in range(count_blocks(source, target, plan.depth)):
                    block = nth_block(i, source, target, *place)
                    ahead = sums, filters_of(block, taps, False)
                    correlate_block(
                        space, inputs, outputs, packed, block, planes, end - first, ahead
                    )
                    convert(code.unpack, sums, packed, block, rooms[part])
            else:
                flags = ADD if first > start * per_image else 0
                correlate(space, inputs, outputs, own_sums, planes, end - first, flags)
        if len(dx):
            if plan.depth:
                for i in range(count_blocks(target, source, plan.depth)):
                    block = nth_block(i, target, source, *place)
                    convert(code.pack, weights, packed, block, rooms[part])
                    ahead = (
                        weights,
                        filters_of(nth_block(i + 1, target, source, *place), taps, True),
                    )
                    mix_block(space, outputs, packed, block, inputs, planes, end - first, ahead)
            else:
                mix(space, outputs, packed, inputs, planes, end - first)
            sweep(code.write, dx, space, inputs, first, end)
