"""How a Winograd convolution's pass is cut into chunks and blocks, and shared among threads."""

import math
from typing import NamedTuple

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.convolution.winograd_choice import (
    TRANSFORM_COST,
    WEIGHT_COST,
    grid_of,
    works_in_blocks,
)
from mpicaffe.engines.cpu.convolution.winograd_kernels import Schedule
from mpicaffe.engines.cpu.convolution.winograd_routines import Routines, routines
from mpicaffe.engines.cpu.convolution.winograd_sweeps import Side
from mpicaffe.engines.cpu.convolution.winograd_transforms import Tiling
from mpicaffe.engines.cpu.convolution.winograd_weights import Conversion
from mpicaffe.engines.cpu.jit import parts_for
from mpicaffe.engines.cpu.microkernel import PANEL, ROWS, link
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import ConvolutionSpec

_CHUNK_ELEMENTS = 96 * 1024
_FEWEST_TILES = 64  # each chunk reads all the weights once
_MOST_SUM_ELEMENTS = 1 << 26  # bounds the teams' separate weight gradients
_BLOCK_ROWS = 96  # a multiple of LANES and of the microkernel's rows
_WORTH_KEEPING = 8  # tiles; with fewer, reading transformed weights takes as long as making them


class Pass(NamedTuple):
    parts: int
    groups: list[tuple[Side, Side, Schedule, Routines]]  # the kernel's last arguments
    packers: int  # the parts that transform all weights at once
    pack: Conversion
    unpack: Conversion
    is_worth_keeping: bool  # whether to keep the transformed weights, if they stand still
    # Elements of working memory.
    tiles: int
    weights: int  # transformed
    sums: int
    blocks: int  # 0 if the weights are transformed all at once
    rooms: Shape  # for each part's filters on their way


def plan_pass(spec: ConvolutionSpec, tiling: Tiling, engine: Engine, *, is_forward: bool) -> Pass:
    images, inputs, outputs = spec.input_shape[0], spec.weight_shape[1], spec.outputs // spec.groups
    grid, planes = grid_of(spec, tiling), tiling.planes
    tiles, transformed = images * math.prod(grid), planes * inputs * outputs
    rows, columns = (inputs, outputs) if is_forward else (outputs, inputs)
    threads, packers = (parts_for(engine, n) for n in (math.prod(spec.output_shape), transformed))
    panels = max(1, columns // PANEL)
    if works_in_blocks(spec, tiling):
        depth, chunks, teams, slices = _BLOCK_ROWS, 1, 1, min(max(threads, packers), panels)
    else:
        fitting = _CHUNK_ELEMENTS // (planes * (_round_up(inputs) + _round_up(outputs)))
        depth, chunks = 0, max(1, tiles // max(fitting, _FEWEST_TILES))
        # Each team goes through all the weights, and each slice transforms all of its tiles.
        slices = 1 if TRANSFORM_COST * tiles > WEIGHT_COST * columns else math.gcd(threads, panels)
        most = tiles if is_forward else min(images, max(1, _MOST_SUM_ELEMENTS // transformed))
        teams = min(threads // slices, most)
    chunk, parts = _round_up(math.ceil(tiles / chunks), ROWS), teams * slices

    def side(shape: Shape, pad: Shape, group: int) -> Side:
        channels = shape[1] // spec.groups
        row = _round_up(channels)
        row = _odd_vectors(row) if row > PANEL else row
        image = (*shape[2:], shape[1], group * channels, channels, *pad, *grid)
        return Side._make((*image, row, _odd_vectors(row * chunk), 0, channels))

    link()
    code = routines(tiling, (inputs % LANES > 0, outputs % LANES > 0), is_forward=is_forward)
    plane, block_plane = _plane_size(inputs, outputs), _plane_size(depth, PANEL)
    schedule = Schedule(images, planes, chunk, slices, depth, block_plane, plane)
    groups = [
        (side(spec.input_shape, spec.pad, g), side(spec.output_shape, (0, 0), g), schedule, code)
        for g in range(spec.groups)
    ]
    return Pass(
        parts=parts,
        groups=groups,
        packers=packers,
        pack=(code.pack, rows, columns, _plane_size(rows, columns), planes),
        unpack=(code.unpack, inputs, outputs, plane, planes),
        is_worth_keeping=not depth or tiles >= _WORTH_KEEPING,
        tiles=parts * planes * (groups[0][0].plane + groups[0][1].plane),
        weights=planes * _plane_size(rows, columns),
        sums=teams * planes * plane,
        blocks=parts * planes * block_plane if depth else 0,
        rooms=(max(parts, packers), math.prod(spec.kernel) * LANES**2),
    )


def _plane_size(rows: int, columns: int) -> int:
    return _odd_vectors(rows * _round_up(columns, PANEL if columns > PANEL else LANES))


def _round_up(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def _odd_vectors(count: int) -> int:
    """A stride of an odd number of cache lines spreads over all cache sets."""
    return count | 16
