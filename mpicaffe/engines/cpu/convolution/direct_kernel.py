"""The one kernel of the direct convolution's three passes.

It goes through the target a chunk of lines at a time. For each combination of the axes' pieces it
lists the offsets of their pixels, and of their taps and channels. Those are the rows and the steps
of a matrix product, or for the weights' gradient the steps and the rows.
"""

from typing import NamedTuple

from numba import intp
from numpy import ndarray

from mpicaffe.engines.cpu.convolution.direct_pieces import (
    COUNT,
    FIRST,
    SOURCE,
    SOURCE_STEP,
    STEP,
    TAP,
    TAP_SOURCE_STEP,
    TAP_STEP,
    TAPS,
)
from mpicaffe.engines.cpu.convolution.direct_weights import Panels, place_of
from mpicaffe.engines.cpu.convolution.indexed_tile import (
    ADD,
    BIAS,
    PANEL,
    RELU,
    ROWS,
    STEPS_PER_FETCH,
    fetch,
    multiply_tile,
)
from mpicaffe.engines.cpu.jit import inline, kernel, share
from mpicaffe.engines.cpu.simd import LANES, load, rectify, splat, store

# Flags, beside the tile's own.
OVERLAP = 8  # a pixel of the target is in several pieces
LEARN = 16  # the weights are the result, of which each team sums its own copy
PACK = 32  # and each chunk of the target is first copied into panels

_DEPTH = 288  # steps whose rows of B stay in the level 1 cache
_STRIP = 24 * ROWS  # rows that meet all panels before the next rows do
_CACHED = 48 * 1024  # weights that stay in the level 2 cache
_LINE = 16  # elements in a cache line


class Grid(NamedTuple):
    """The sizes of channels-last images of three axes. A line runs along the last one."""

    depth: int
    height: int
    width: int
    channels: int


class Work(NamedTuple):
    lines: int  # of the target, in all images
    chunk: int  # the most lines at a time
    slices: int  # parts that share out the panels; the teams of those share out the lines
    kernel_h: int
    kernel_w: int
    fetches: int  # about how many the tiles make for each line and panel


class _Product(NamedTuple):
    pixels: int
    taps: int  # times channels
    room: int  # for pixels, in the table and in each panel of a packed chunk
    weights: int  # where the team's own start
    flags: int


Span = tuple[int, int]  # a start and a stop
Runs = tuple[int, ...]  # the two that the tiles fetch


@kernel
def convolve(
    part: int,
    parts: int,
    source: ndarray,
    target: ndarray,
    weights: ndarray,
    bias: ndarray,
    spaces: ndarray,
    tables: ndarray,
    planes: ndarray,
    rows: ndarray,
    columns: ndarray,
    seen: Grid,
    made: Grid,
    panels: Panels,
    work: Work,
    flags: int,
) -> None:
    """`seen` describes the source and `made` the target. `planes`, `rows` and `columns` are the
    pieces. Each part has a table, and a space for a packed chunk.
    """
    team, own = divmod(part, work.slices)
    start, stop = share(work.lines, team, parts // work.slices)
    mine = share(panels.number, own, work.slices)
    table, space, room = tables[part], spaces[part], work.chunk * made.width
    b, c, copy = weights, target, 0
    if flags & LEARN:
        b, c, copy = space if flags & PACK else target, weights, team * panels.number * panels.size
        for at in range(copy + mine[0] * panels.size, copy + mine[1] * panels.size, LANES):
            store(weights, at, splat(weights, 0), LANES)
    arrays = (source, b, c, bias, table, table)
    wanted = flags & (LEARN | PACK) | ADD if flags & (LEARN | OVERLAP) else flags
    fetches, chunks = max(1, work.fetches * (mine[1] - mine[0])), -((start - stop) // work.chunk)
    for chunk in range(chunks):
        first, last = share(stop - start, chunk, chunks)
        lines = (start + first, start + last)
        pixels = (lines[0] * made.width, lines[1] * made.width)
        ahead = _after(source, lines, work, fetches) + _after(target, lines, work, fetches)
        pixel, origin = made.channels, 0  # where a pixel is, in the target or its packed chunk
        if flags & PACK:
            _pack_target(target, pixels, made.channels, panels, mine, space, room)
            pixel, origin = PANEL, -pixels[0] * PANEL
        if flags & OVERLAP:
            _begin(target, pixels, made.channels, _channels_of(panels, mine), bias, flags)
        for z in range(len(planes)):
            for y in range(len(rows)):
                for x in range(len(columns)):
                    piece = (planes[z], rows[y], columns[x])
                    count = _list_pixels(table, piece, lines, seen, made, pixel, origin)
                    if not count:
                        break
                    taps = _list_taps(table, 2 * room, piece, seen, panels, work)
                    product = _Product(count, taps, room, copy, wanted)
                    ahead = _multiply(arrays, product, panels, mine, ahead)
        if flags & OVERLAP and flags & RELU:
            _rectify(target, pixels, made.channels, _channels_of(panels, mine))


@inline
def _after(array: ndarray, lines: Span, work: Work, fetches: int) -> Runs:
    """The share of an array that goes with the lines after these, as a run to fetch."""
    size = 4 * len(array) / work.lines
    return intp(array.ctypes.data) + intp(size * lines[1]), min(intp(size / fetches) + 1, 4 * _LINE)


@inline
def _multiply(
    arrays: tuple[ndarray, ...], product: _Product, panels: Panels, mine: Span, ahead: Runs
) -> Runs:
    """Returns how far the fetching has got."""
    flags, (p, p_step, q, q_step) = product.flags, ahead
    height, rows_at, depth, steps_at = product.pixels, 0, product.taps, 2 * product.room
    if flags & LEARN:
        height, rows_at, depth, steps_at = depth, steps_at, height, rows_at
    is_cached = flags & LEARN or panels.number * panels.size <= _CACHED
    blocks = max(1, -(-depth // _DEPTH))
    for block in range(blocks):
        first, stop = share(depth, block, blocks)
        steps, deep = steps_at + 2 * first, stop - first
        wanted = (ADD if block else flags & ~RELU) | (flags & RELU if stop == depth else 0)
        for strip in range(0, height, _STRIP):
            end = min(strip + _STRIP, height)
            each = 0 if is_cached or strip else -(-deep * ROWS // end)  # rows of weights to fetch
            for panel in range(*mine):
                a_at, b_at, c_at, width = _operands(product, panels, mine, panel)
                # After the last panel, the first one's next rows are most likely due.
                following = b_at + panels.size
                if panel + 1 == mine[1]:
                    following = mine[0] * panels.size + deep * PANEL
                for tile, top in enumerate(range(strip, end, ROWS)):
                    for step in range(tile * each, min((tile + 1) * each, deep)):
                        for line in range(0, PANEL, _LINE):
                            fetch(arrays[1], following + arrays[5][steps + 2 * step + 1] + line)
                    starts = (a_at, b_at, c_at, c_at, rows_at + 2 * top, steps)
                    sizes = (end - top, width, deep, wanted)
                    multiply_tile(arrays, starts, sizes, (p, p_step, q, q_step))
                    p += deep // STEPS_PER_FETCH * p_step
                    q += deep // STEPS_PER_FETCH * q_step
    return p, p_step, q, q_step


@inline
def _operands(product: _Product, panels: Panels, mine: Span, panel: int) -> tuple[int, ...]:
    """Where A, B and C start for a panel, and its width."""
    group, column, width = place_of(panels, panel)
    source, target = group * panels.sources, group * panels.targets + column
    weights = product.weights + panel * panels.size
    if not product.flags & LEARN:
        return source, weights, target, width
    if product.flags & PACK:
        target = (panel - mine[0]) * product.room * PANEL
    return source, target, weights, -(-width // LANES) * LANES


@inline
def _list_pixels(
    table: ndarray,
    piece: tuple[ndarray, ...],
    lines: Span,
    seen: Grid,
    made: Grid,
    pixel: int,
    origin: int,
) -> int:
    """Those of the piece's that are in `lines`: where each one's first tap reads, and where it is
    itself. Returns their count.
    """
    (z, y, x), count = piece, 0
    for plane in range(lines[0] // made.height, -(-lines[1] // made.height)):
        image, position = divmod(plane, made.depth)
        k, off_step = divmod(position - z[FIRST], z[STEP])
        if off_step or not 0 <= k < z[COUNT]:
            continue
        top = plane * made.height + y[FIRST]
        source_top = (image * seen.depth + z[SOURCE] + k * z[SOURCE_STEP]) * seen.height + y[SOURCE]
        first, stop = -((top - lines[0]) // y[STEP]), -((top - lines[1]) // y[STEP])
        for i in range(max(first, 0), min(stop, y[COUNT])):
            read = (source_top + i * y[SOURCE_STEP]) * seen.width + x[SOURCE]
            table[2 * count] = read * seen.channels
            table[2 * count + 1] = origin + ((top + i * y[STEP]) * made.width + x[FIRST]) * pixel
            count += 1
    return _spread(table, 0, count, x[COUNT], x[SOURCE_STEP] * seen.channels, x[STEP] * pixel)


@inline
def _list_taps(
    table: ndarray, at: int, piece: tuple[ndarray, ...], seen: Grid, panels: Panels, work: Work
) -> int:
    """For each tap and channel: how far from the first it reads, and its row in a panel."""
    read = (seen.height * seen.width * seen.channels, seen.width * seen.channels, seen.channels)
    row = (work.kernel_h * work.kernel_w * panels.tap, work.kernel_w * panels.tap, panels.tap)
    table[at] = 0
    table[at + 1] = piece[0][TAP] * row[0] + piece[1][TAP] * row[1] + piece[2][TAP] * row[2]
    count = 1
    for axis in range(3):
        run = piece[axis]
        steps = (run[TAP_SOURCE_STEP] * read[axis], run[TAP_STEP] * row[axis])
        count = _spread(table, at, count, run[TAPS], steps[0], steps[1])
    return _spread(table, at, count, panels.sources, 1, PANEL)


@inline
def _spread(table: ndarray, at: int, count: int, times: int, a_step: int, other_step: int) -> int:
    """Replace each of `count` pairs by a run of that many, which starts with it."""
    for entry in range(count - 1, -1, -1):
        a, other = table[at + 2 * entry], table[at + 2 * entry + 1]
        run = table[at + 2 * entry * times :]
        for i in range(times):
            run[2 * i], run[2 * i + 1] = a + i * a_step, other + i * other_step
    return count * times


@inline
def _channels_of(panels: Panels, mine: Span) -> Span:
    group, column, _ = place_of(panels, mine[0])
    next_group, next_column, _ = place_of(panels, mine[1])
    return group * panels.targets + column, next_group * panels.targets + next_column


@inline
def _begin(
    target: ndarray,
    pixels: Span,
    stride: int,
    channels: Span,
    bias: ndarray,
    flags: int,
) -> None:
    for pixel in range(*pixels):
        for c in range(channels[0], channels[1], LANES):
            value = load(bias, c, channels[1] - c) if flags & BIAS else splat(target, 0)
            store(target, pixel * stride + c, value, channels[1] - c)


@inline
def _rectify(target: ndarray, pixels: Span, stride: int, channels: Span) -> None:
    for pixel in range(*pixels):
        for c in range(channels[0], channels[1], LANES):
            at, rest = pixel * stride + c, channels[1] - c
            store(target, at, rectify(load(target, at, rest)), rest)


@inline
def _pack_target(
    target: ndarray,
    pixels: Span,
    stride: int,
    panels: Panels,
    mine: Span,
    space: ndarray,
    room: int,
) -> None:
    for first in range(pixels[0], pixels[1], 16):
        for panel in range(*mine):
            group, column, width = place_of(panels, panel)
            for pixel in range(first, min(first + 16, pixels[1])):
                at = pixel * stride + group * panels.targets + column
                row = ((panel - mine[0]) * room + pixel - pixels[0]) * PANEL
                for c in range(0, width, LANES):
                    fetch(target, at + c + 16 * stride)
                    store(space, row + c, load(target, at + c, width - c), LANES)
