"""The one kernel of the direct convolution's three passes.

It goes through the target a chunk of lines at a time. For each combination of the axes' pieces it
lists the offsets of their pixels, and of their taps and channels. Those are the rows and the steps
of a matrix product, or for the weights' gradient the steps and the rows.
"""

from typing import NamedTuple

from numba import intp
from numpy import ndarray

from mpicaffe.engines.cpu.direct_pieces import (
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
from mpicaffe.engines.cpu.direct_weights import Panels, place_of
from mpicaffe.engines.cpu.indexed_tile import (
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
    overlaps: int  # whether a pixel is in several pieces
    learns: int  # whether the weights are the result, of which each team sums its own copy
    packs: int  # whether it learns from a copy of the target, in panels
    fetches: int  # about how many the tiles make for each line and panel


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
    pieces. Each part has a table, and if it learns a space for a chunk of the target's panels.
    """
    team, own = divmod(part, work.slices)
    start, stop = share(work.lines, team, parts // work.slices)
    mine = share(panels.count, own, work.slices)
    table, space, room = tables[part], spaces[part], work.chunk * made.width
    copy = work.learns * team * panels.count * panels.size
    if work.learns:
        for at in range(copy + mine[0] * panels.size, copy + mine[1] * panels.size, LANES):
            store(weights, at, splat(weights, 0), LANES)
    b, c = (space if work.packs else target, weights) if work.learns else (weights, target)
    arrays = (source, b, c, bias, table, table)
    chunks = -((start - stop) // work.chunk)
    for chunk in range(chunks):
        first, last = share(stop - start, chunk, chunks)
        lines = (start + first, start + last)
        pixels = (lines[0] * made.width, lines[1] * made.width)
        fetches = work.fetches * (mine[1] - mine[0])
        ahead = _next_lines(source, lines, work, fetches) + _next_lines(
            target, lines, work, fetches
        )
        if work.packs:
            _pack_target(target, pixels, made.channels, panels, mine, space, room)
        elif work.overlaps and not work.learns:
            _begin(target, pixels, made.channels, _channels_of(panels, mine), bias, flags)
        # Where a pixel is in the target, or in the packed chunk of it.
        pixel, origin = (PANEL, -pixels[0] * PANEL) if work.packs else (made.channels, 0)
        for z in range(len(planes)):
            for y in range(len(rows)):
                for x in range(len(columns)):
                    piece = (planes[z], rows[y], columns[x])
                    count = _list_pixels(table, piece, lines, seen, made, pixel, origin)
                    if not count:
                        break
                    taps = _list_taps(table, 2 * room, piece, seen, panels, work)
                    wanted = ADD if work.overlaps or work.learns else flags
                    sizes = (count, taps, room, copy)
                    ahead = _multiply(arrays, sizes, panels, mine, work, wanted, ahead)
        if work.overlaps and flags & RELU:
            _rectify(target, pixels, made.channels, _channels_of(panels, mine))


@inline
def _next_lines(
    array: ndarray, lines: tuple[int, int], work: Work, fetches: int
) -> tuple[int, int]:
    """The share of an array that goes with the lines after these, as a run to fetch."""
    size = 4 * len(array) / work.lines
    return intp(array.ctypes.data) + intp(size * lines[1]), min(intp(size / fetches) + 1, 4 * _LINE)


@inline
def _multiply(
    arrays: tuple[ndarray, ...],
    sizes: tuple[int, ...],
    panels: Panels,
    mine: tuple[int, int],
    work: Work,
    flags: int,
    ahead: tuple[int, ...],
) -> tuple[int, ...]:
    """Returns how far the fetching has got."""
    (pixels, taps, room, copy), (p, p_step, q, q_step) = sizes, ahead
    is_cached = work.learns or panels.count * panels.size <= _CACHED
    height, depth = (taps, pixels) if work.learns else (pixels, taps)
    rows_at, steps_at = (2 * room, 0) if work.learns else (0, 2 * room)
    blocks, b, table = max(1, -(-depth // _DEPTH)), arrays[1], arrays[4]
    for block in range(blocks):
        first, stop = share(depth, block, blocks)
        steps = steps_at + 2 * first
        wanted = (ADD if block else flags & ~RELU) | (flags & RELU if block == blocks - 1 else 0)
        for strip in range(0, height, _STRIP):
            end = min(strip + _STRIP, height)
            each = 0 if is_cached or strip else -((first - stop) * ROWS // end)
            for panel in range(*mine):
                group, column, width = place_of(panels, panel)
                channel, packed = group * panels.targets + column, copy + panel * panels.size
                b_at, c_at = packed, channel
                if work.learns:
                    b_at, c_at = (panel - mine[0]) * room * PANEL if work.packs else channel, packed
                    width = -(-width // LANES) * LANES
                # After the last panel, the first one's next rows are most likely due.
                following = packed + panels.size
                if panel + 1 == mine[1]:
                    following = mine[0] * panels.size + (stop - first) * PANEL
                fetched = 0
                for top in range(strip, end, ROWS):
                    for step in range(fetched, min(fetched + each, stop - first)):
                        for line in range(0, PANEL, _LINE):
                            fetch(b, following + table[steps + 2 * step + 1] + line)
                    fetched += each
                    starts = (group * panels.sources, b_at, c_at, channel, rows_at + 2 * top, steps)
                    shape = (end - top, width, stop - first, wanted)
                    multiply_tile(arrays, starts, shape, (p, p_step, q, q_step))
                    turns = (stop - first) // STEPS_PER_FETCH
                    p, q = p + turns * p_step, q + turns * q_step
    return p, p_step, q, q_step


@inline
def _list_pixels(
    table: ndarray,
    piece: tuple[ndarray, ...],
    lines: tuple[int, int],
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
def _channels_of(panels: Panels, mine: tuple[int, int]) -> tuple[int, int]:
    group, column, _ = place_of(panels, mine[0])
    next_group, next_column, _ = place_of(panels, mine[1])
    return group * panels.targets + column, next_group * panels.targets + next_column


@inline
def _begin(
    target: ndarray,
    pixels: tuple[int, int],
    stride: int,
    channels: tuple[int, int],
    bias: ndarray,
    flags: int,
) -> None:
    for pixel in range(*pixels):
        for c in range(channels[0], channels[1], LANES):
            value = load(bias, c, channels[1] - c) if flags & BIAS else splat(target, 0)
            store(target, pixel * stride + c, value, channels[1] - c)


@inline
def _rectify(
    target: ndarray, pixels: tuple[int, int], stride: int, channels: tuple[int, int]
) -> None:
    for pixel in range(*pixels):
        for c in range(channels[0], channels[1], LANES):
            at, rest = pixel * stride + c, channels[1] - c
            store(target, at, rectify(load(target, at, rest)), rest)


@inline
def _pack_target(
    target: ndarray,
    pixels: tuple[int, int],
    stride: int,
    panels: Panels,
    mine: tuple[int, int],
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
