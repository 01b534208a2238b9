"""Where the weights lie in Winograd's transformed domain, and the blocks that they are moved in.

There they are one matrix for each position in a tile, stored in the microkernel's panels.
"""

from typing import NamedTuple

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.winograd_routines import call, panel_width, pointer
from mpicaffe.engines.cpu.convolution.winograd_sweeps import Side
from mpicaffe.engines.cpu.jit import inline, kernel, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.simd import LANES, load, store

Runs = tuple[int, int, int, int]  # to fetch ahead: the first's start, a stride, a count, a length
# A routine, the rows and columns of a plane, the stride between planes, and their number.
Conversion = tuple[int, int, int, int, int]


class Block(NamedTuple):
    """Some rows of one panel, in every plane."""

    rows: int  # of the whole matrix
    columns: int
    start: int  # the block's rows
    stop: int
    panel: int  # its first column
    at: int  # its place in the transformed array
    plane: int  # the stride between planes


@inline
def convert(routine: int, filters: ndarray, packed: ndarray, block: Block, room: ndarray) -> None:
    arrays = pointer(filters, 0), pointer(packed, block.at), pointer(room, 0)
    call(routine, arrays, (*block[:5], block.plane))


@inline
def in_whole(block: Block, plane: int) -> Block:
    """The same block, where it lies among all of the transformed weights."""
    at = block.panel * block.rows + block.start * panel_width(block.columns)
    return Block(*block[:5], at, plane)


@kernel
def convert_all(
    part: int,
    parts: int,
    filters: ndarray,
    packed: ndarray,
    rooms: ndarray,
    conversion: Conversion,
) -> None:
    """The panels are dealt end to end, so that a part packs those that it will read.

    Where `packed` holds the sums of several teams, they are added to the first's before.
    """
    routine, rows, columns, plane, planes = conversion
    bands, size = -(-rows // LANES), planes * plane
    first, last = share(bands * -(-columns // PANEL), part, parts)
    for index in range(first, last):
        panel, start = index // bands * PANEL, index % bands * LANES
        band = in_whole(Block(rows, columns, start, min(start + LANES, rows), panel, 0, 0), plane)
        for team in range(size, len(packed), size):
            for at in range(band.at, band.at + size, plane):
                for i in range(at, at + (band.stop - start) * panel_width(columns), LANES):
                    store(packed, i, load(packed, i, LANES) + load(packed, team + i, LANES), LANES)
        convert(routine, filters, packed, band, rooms[part])


@inline
def count_blocks(rows: Side, columns: Side, depth: int) -> int:
    return -(-rows.channels // depth) * -(-columns.channels // PANEL)


@subroutine
def nth_block(index: int, rows: Side, columns: Side, depth: int, at: int, plane: int) -> Block:
    """The side with fewer channels changes fastest, since its tiles are read again and again."""
    if rows.channels < columns.channels:
        panel, layer = divmod(index, -(-rows.channels // depth))
    else:
        layer, panel = divmod(index, -(-columns.channels // PANEL))
    start, first = rows.skipped + layer * depth, columns.skipped + panel * PANEL
    stop = min(start + depth, rows.skipped + rows.channels)
    return Block(rows.whole, columns.whole, start, stop, first, at, plane)


@inline
def filters_of(block: Block, taps: int, is_turned: bool) -> Runs:
    rows = max(0, block.stop - block.start)
    if is_turned:
        line = block.columns * taps
        return block.start * line + block.panel * taps, line, rows, PANEL * taps
    line = block.rows * taps
    return block.panel * line + block.start * taps, line, PANEL, rows * taps
