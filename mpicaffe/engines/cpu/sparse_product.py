"""Matrix products that skip the zeros of the left operand, such as a ReLU or dropout leaves.

All rows of a block meet one panel of the right operand while that is in the level 1 cache. Zeros
that meet a value that is not finite are not skipped, so only the rounding differs from a dense
product's.
"""

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.jit import inline, kernel, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.packing import Matrix, Place, pack_panels, turn
from mpicaffe.engines.cpu.product_parts import BY_DEPTH, even_blocks, own_spans
from mpicaffe.engines.cpu.register_tiles import ADD, RELU
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES, falls_short, load, prefetch, splat
from mpicaffe.engines.cpu.sparse_rows import DEPTH, NARROW, WIDTH, multiply_row, nonzeros

_ROWS, _COLUMNS = 512, 8 * WIDTH  # of a block of the result
_UNIT = WIDTH - NARROW  # any multiple, from NARROW on, is made of whole panels
_LINE = 16  # elements
_SAMPLES, _SAMPLE_LENGTH = 64, 8
_ROW_COST, _NONZERO_COST = 5, 1.2  # in steps of a dense product, with AVX2 and with AVX-512
_MASK = np.dtype(np.intp)

# Runs of memory that are yet to be fetched: where the current one starts, how far it has got, how
# many are left, their length, and the stride between them.
Runs = tuple[int, int, int, int, int]


def relative_cost(a: Matrix, b: Matrix, sizes: tuple[int, int, int], turned: bool) -> float:
    """The time that it would take, as a fraction of a dense product's. It depends on the shape and
    on the values alone. `turned` says that the result's columns are contiguous.
    """
    m, n, k = sizes
    padding = max(NARROW, -(-n // _UNIT) * _UNIT) / n
    # Finding zeros, packing and turning, each in vectors of multiplications for an element.
    packing = LANES * (1.2 if b.column > 1 else 0.6) / min(m, _ROWS)
    passes = LANES * (1.2 / n + 2.5 * turned / k)
    overhead = packing + passes + padding * _ROW_COST / min(k, DEPTH)
    # With few rows, or little depth, a dense product too spends its time on other things.
    dense = 1 if turned or b.column != 1 else 1 + LANES * 0.6 / m + _ROW_COST / k
    if overhead > dense - 0.4:  # not worth a look
        return 1
    density = scratch("density", 1, a.memory.dtype)
    lines = (m, k, a.row) if a.column == 1 else (k, m, a.column)
    _sample(1, a.memory, lines, density)
    return (overhead + padding * _NONZERO_COST * density.item()) / dense


@kernel
def _sample(part: int, parts: int, a: ndarray, lines: tuple[int, ...], density: ndarray) -> None:
    count, length, stride = lines
    taken, found = min(_SAMPLE_LENGTH, length), 0
    for index in range(_SAMPLES):
        # Both coordinates go evenly through their range, in different orders.
        start = (2 * index + 1) * count // (2 * _SAMPLES) * stride
        start += index * 27 % _SAMPLES * (length - taken) // (_SAMPLES - 1)
        for at in range(start, start + taken):
            found += a[at] != 0
    density[0] = found / (_SAMPLES * taken)


def multiply(
    parts: int, a: Matrix, b: Matrix, bias: ndarray, c: Matrix, settings: tuple[int, ...]
) -> None:
    """`settings` is (m, n, k, split, flags). A result with contiguous columns takes no flags."""
    rows, columns = (
        even_blocks(settings[0], _ROWS, LANES),
        even_blocks(settings[1], _COLUMNS, _UNIT),
    )
    sums = rows * (columns + _LINE) if c.column != 1 else 0
    space = scratch("packed", (parts, DEPTH * (WIDTH + rows) + sums), bias.dtype)
    arrays = (a.memory, b.memory, bias, c.memory, space, scratch("masks", (parts, rows), _MASK))
    _multiply(parts, *arrays, settings, (*a[1:], *b[1:], *c[1:]), (rows, columns))


@kernel
def _multiply(
    part: int,
    parts: int,
    a: ndarray,
    b: ndarray,
    bias: ndarray,
    c: ndarray,
    space: ndarray,
    all_masks: ndarray,
    settings: tuple[int, ...],
    strides: tuple[int, ...],
    block: tuple[int, int],
) -> None:
    m, n, k, split, flags = settings
    a_row, a_column, b_row, b_column, c_row, c_column = strides
    (m0, m1), (n0, n1), (k0, k1) = own_spans((m, n, k), split, _UNIT, part, parts)
    panel, turned_a, masks = space[part], space[part, DEPTH * WIDTH :], all_masks[part]
    for top in range(m0, m1, block[0]):
        rows = min(block[0], m1 - top)
        for left in range(n0, n1, block[1]):
            right = min(left + block[1], n1)
            c_at = top * c_row + left * c_column + (part * m * n if split == BY_DEPTH else 0)
            sums, stride = c[c_at:], c_row
            if c_column != 1:  # the block is summed apart, and turned at the end
                sums, stride = turned_a[block[0] * DEPTH :], block[1] + _LINE
            for p in range(k0, k1, DEPTH):
                deep, is_last = min(DEPTH, k1 - p), p + DEPTH >= k1
                wanted = (flags & ADD if p == k0 else ADD) | (flags & RELU if is_last else 0)
                biased = p == k0 and len(bias) > 0
                addend = bias if biased else sums
                source, pitch = a[top * a_row + p * a_column :], a_row
                a_runs = (top + (p + DEPTH) * a_column, 0, 0, rows, a_column)
                if a_column != 1:
                    turn(source, (0, a_column), deep, rows, turned_a, (0, DEPTH))
                    source, pitch, a_runs = turned_a, DEPTH, (a_runs[0], 0, DEPTH, rows, a_column)
                j = left
                while j < right:
                    # Two narrow panels waste less than a wide one and a remainder.
                    wide = min(NARROW if WIDTH < right - j <= 2 * NARROW else WIDTH, right - j)
                    _pack(b, (b_row, b_column, k), (p, j), deep, wide, panel)
                    # As 0 x inf is NaN, such a panel meets every element.
                    forced = 0 if _is_finite(panel, deep, wide) else (2 << (deep - 1)) - 1
                    following = (p, j + wide) if j + wide < right else (p + DEPTH, left)
                    b_runs = _panel_runs((b_row, b_column, k), following)
                    b_rate = -(-(WIDTH + DEPTH // 2) // rows)
                    origin, at, masks[0] = 0, j - left, nonzeros(source, 0, deep)
                    for row in range(rows):
                        if j == left and row + 1 < rows:
                            masks[row + 1] = nonzeros(source, origin + pitch, deep)
                        _fetch_run(source, origin + 5 * pitch, DEPTH)
                        _fetch_run(sums, at + 2 * stride, WIDTH)
                        a_runs, b_runs = _fetch(a, a_runs, 1), _fetch(b, b_runs, b_rate)
                        places = (origin, 0, j if biased else at, at)
                        multiply_row(
                            source, panel, addend, sums, places, (masks[row] | forced, wide, wanted)
                        )
                        origin, at = origin + pitch, at + stride
                    j += wide
            if c_column != 1:
                for j in range(0, right - left, LANES):  # so as to write few rows at a time
                    place = (c_at + j * c_column, c_column)
                    turn(sums, (j, stride), rows, min(LANES, right - left - j), c, place)


@inline
def _pack(
    b: ndarray, strides: Place, corner: tuple[int, int], depth: int, columns: int, panel: ndarray
) -> None:
    """`strides` is those of the rows and the columns, and the whole depth."""
    (row, column, k), (p, j) = strides, corner
    piece = WIDTH if column else PANEL
    for first in range(0, columns, piece):
        place = (p * row + (j + first) * (column or k), row, column or 1)
        pack_panels(b, place, depth, min(piece, columns - first), panel, first, WIDTH)


@subroutine
def _is_finite(panel: ndarray, depth: int, columns: int) -> bool:
    """It may say no in error, as when a sum overflows. That changes no result."""
    total = splat(panel, 0)
    for at in range(0, depth * WIDTH, WIDTH):
        line = splat(panel, 0)
        for column in range(0, WIDTH, LANES):
            if column < NARROW or columns > NARROW:
                line += load(panel, at + column, LANES)
        total += line
    return not falls_short(total * 0)


@inline
def _panel_runs(strides: Place, corner: tuple[int, int]) -> Runs:
    (row, column, k), (p, j) = strides, corner
    if column == 1:
        return p * row + j, 0, DEPTH, WIDTH, row
    if column:
        return p + j * column, 0, WIDTH, DEPTH, column
    return p * row + j * k, 0, WIDTH // PANEL, DEPTH * row, k * PANEL


@inline
def _fetch(array: ndarray, runs: Runs, pieces: int) -> Runs:
    start, done, left, length, stride = runs
    while pieces and left:
        _fetch_run(array, start + done, DEPTH)
        pieces, done = pieces - 1, done + DEPTH
        if done >= length:
            start, done, left = start + stride, 0, left - 1
    return start, done, left, length, stride


@inline
def _fetch_run(array: ndarray, start: int, length: int) -> None:
    for at in range(0, length + 1, _LINE):
        prefetch(array, start + min(at, length - 1))
