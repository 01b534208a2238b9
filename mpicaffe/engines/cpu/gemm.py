"""Matrix products for float32, shaped for training: skinny, transposed, with bias and ReLU.

Unlike BLAS it does not pack a row-major left operand, which in a net is usually the large one.
Strassen's algorithm is ruled out: it mixes rows, so one sample's NaN would reach others, and a dead
unit's gradient would not be exactly 0.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu import row_product, sparse_product
from mpicaffe.engines.cpu.jit import inline, kernel
from mpicaffe.engines.cpu.microkernel import (
    NARROW_ROWS,
    PANEL,
    ROWS,
    ByteRange,
    link,
    multiply_panel,
    piece_of,
    run_of,
)
from mpicaffe.engines.cpu.packing import (
    TILE_GAP,
    Matrix,
    as_matrix,
    kept_panels,
    pack_panels,
    pack_tiles,
)
from mpicaffe.engines.cpu.product_parts import BY_COLUMNS, BY_DEPTH, BY_ROWS, even_blocks, own_spans
from mpicaffe.engines.cpu.register_tiles import ADD, RELU
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.simd import LANES

_BLOCK = 64 * 1024  # packed elements of the right operand: a part of the level 2 cache
_DEPTH, _LEAST_DEPTH = 256, 96
_STRIP = 48  # rows that meet all panels of a block before the next rows do
_FEW_ROWS = 32  # below this, memory is the limit: read the right operand in long runs
_THIN = 96  # an operand that meets no more rows or columns is not worth packing,
_SHORT_STRIDE = 768  # unless its steps lie so far apart that they crowd each other out of cache
_MANY_ROWS = 1024  # beside so many, packing the right operand costs nothing
_SHALLOW_STRIP = 4096  # elements of the result
_LEAST_PER_THREAD = 1 << 20  # multiplications
_LEAST_SPARSE = 1 << 23  # multiplications; for fewer, looking for zeros costs too much
_WORTH_SKIPPING = 0.9  # of the dense product's time


def matmul(
    threads: int, left: ndarray, right: ndarray, out: ndarray, addend: ndarray | None, relu: bool
) -> None:
    """Each operand has contiguous rows or columns, and `out` contiguous rows.

    `right` may also be what `pack_whole` made.
    """
    (m, k), n = left.shape, out.shape[1]
    plain = addend is None and not relu
    a, b, c = as_matrix(left), as_matrix(right), as_matrix(out)
    parts = max(1, min(threads, m * n * k // _LEAST_PER_THREAD))
    if (addend is None or addend.ndim == 1) and m <= _FEW_ROWS < n and b.column > 1:
        # Turn the product round, so that the large matrix need not be transposed.
        turned = scratch("turned", m * n, out.dtype).reshape(n, m)
        if m == 1 == a.column:
            row_product.multiply(parts, a.memory, b.memory, b.column, turned.ravel())
        else:
            matmul(threads, right.T, left.T, turned, None, False)
        out[...] = turned.T if addend is None else turned.T + addend
        if relu:
            out -= np.minimum(out, 0)  # as the kernels do, it keeps NaN
        return

    by_depth = parts > 1 and plain and k > 4 * max(m, n)
    if by_depth:
        c = Matrix(scratch("sums", parts * m * n, out.dtype), n, 1)
    bias = addend if addend is not None and addend.ndim == 1 else c.memory[:0]
    multiply, is_turned = _choose(a, b, (m, n, k), can_turn=plain and b.column != 0)
    rows, columns = (n, m) if is_turned else (m, n)
    if is_turned:
        a, b, c = b.transposed, a.transposed, c.transposed
    elif _FEW_ROWS < m <= _MANY_ROWS and b.column:
        b = kept_panels(threads, right) or b  # the sums keep their order
    split = BY_DEPTH if by_depth else BY_ROWS if rows >= columns else BY_COLUMNS
    flags = ADD * (addend is not None) + RELU * relu
    multiply(parts, a, b, bias, c, (rows, columns, k, split, flags))
    if by_depth:
        c.memory.reshape(parts, m, n).sum(axis=0, out=out)


def _choose(
    a: Matrix, b: Matrix, sizes: tuple[int, int, int], *, can_turn: bool
) -> tuple[Callable[..., None], bool]:
    """The algorithm, and whether to turn the product round so as to skip the zeros of `b`."""
    m, n, k = sizes
    if m * n * k < _LEAST_SPARSE:
        return _dense, False
    as_given, turned = sparse_product.relative_cost(a, b, sizes, False), 1.0
    if can_turn:
        turned = sparse_product.relative_cost(b.transposed, a.transposed, (n, m, k), True)
    if min(as_given, turned) < _WORTH_SKIPPING:
        return sparse_product.multiply, turned < as_given
    return _dense, False


def _dense(
    parts: int, a: Matrix, b: Matrix, bias: ndarray, c: Matrix, settings: tuple[int, ...]
) -> None:
    depth, columns, _, _ = blocks = _blocks(*settings[:3], a.column, b.row, b.column)
    space = scratch("packed", parts * (depth * columns + (depth + TILE_GAP) * _STRIP), bias.dtype)
    strides = (a.row, a.column, b.row, b.column, c.row)
    link()
    _multiply(parts, a.memory, b.memory, bias, c.memory, space, settings, strides, blocks)


@functools.lru_cache(maxsize=1024)
def _blocks(m: int, n: int, k: int, a_column: int, b_row: int, b_column: int) -> tuple[int, ...]:
    """A block's depth and columns, and for each operand whether it is used too little to pack."""
    thin_a = n <= _THIN and a_column <= _SHORT_STRIDE
    thin_b = m <= _THIN and b_row <= _SHORT_STRIDE and b_column == 1 and a_column != 1
    depth = _FEW_ROWS if m <= _FEW_ROWS < n and b_column and not thin_b else _DEPTH
    if a_column == 1:
        depth = max(depth, _BLOCK // (-(-n // LANES) * LANES))
    elif m + n <= _BLOCK // _LEAST_DEPTH:  # leave room to fetch the next block of both
        depth = min(depth, _BLOCK // (m + n))
    depth = even_blocks(k, depth)
    columns = even_blocks(n, _BLOCK // depth, PANEL)
    if not b_column and m <= _STRIP and a_column == 1:
        columns = PANEL  # each packed panel is used once, so read them from front to back
    return depth, columns, int(thin_a), int(thin_b)


@inline
def _next_rows(matrix: ndarray, index: int, rows: int, columns: int, stride: int) -> ByteRange:
    """Those that follow the `rows` at `index`, if they are one run in memory."""
    return run_of(matrix, index + rows * stride, rows * stride if columns == stride else 0)


@kernel
def _multiply(
    part: int,
    parts: int,
    a: ndarray,
    b: ndarray,
    bias: ndarray,
    c: ndarray,
    space: ndarray,
    settings: tuple[int, ...],
    strides: tuple[int, ...],
    blocks: tuple[int, ...],
) -> None:
    m, n, k, split, flags = settings
    a_row, a_column, b_row, b_column, c_row = strides
    depth, columns, thin_a, thin_b = blocks
    (m0, m1), (n0, n1), (k0, k1) = own_spans((m, n, k), split, PANEL, part, parts)
    c_start = part * m * n if split == BY_DEPTH else 0
    packed_b = part * (len(space) // parts)
    packed_a = packed_b + depth * columns
    width = min(PANEL, -(-n // LANES) * LANES)
    height = ROWS if width > LANES else NARROW_ROWS
    fetched = depth if depth * (m + n) <= _BLOCK else 0  # rows of both, if there is room
    # A shallow product is bound by writing its result, which goes fastest in few, long runs.
    few = min(max(_SHALLOW_STRIP // (n * height), 1) * height, _STRIP)
    strip = few if k <= _FEW_ROWS else _STRIP
    for left in range(n0, n1, columns):
        block = min(columns, n1 - left)
        for p in range(k0, k1, depth):
            deep = min(depth, k1 - p)
            has_margin = p + deep + LANES <= k  # for reading past the end of a row
            packs_a = a_column != 1 and not (thin_a and has_margin)
            panels, b_start, pitch, stride = b, left * k + p * width, k, width
            if thin_b and has_margin:
                b_start, pitch, stride = p * b_row + left, 1, b_row
            elif b_column:
                place = (p * b_row + left * b_column, b_row, b_column)
                pack_panels(b, place, deep, block, space, packed_b, width)
                panels, b_start, pitch = space, packed_b, deep
            wanted = (flags & ADD if p == k0 else ADD) | (flags & RELU if p + deep == k1 else 0)
            biased = p == k0 and len(bias) > 0
            addend = bias if biased else c
            for top in range(m0, m1, strip):
                rows = min(strip, m1 - top)
                source, a_at = a, (top * a_row + p * a_column, a_row, a_column)
                if packs_a:
                    pack_tiles(a, a_at, rows, deep, space, packed_a, height)
                    source, a_at = space, (packed_a, deep + TILE_GAP, height)
                if a_column == 1:
                    first = _next_rows(a, top * a_row, strip, deep, a_row)
                    second = _next_rows(c, c_start + top * c_row, strip, block, c_row)
                else:
                    turn = ((top - m0) // strip, -(-(m1 - m0) // strip))
                    first = piece_of(_next_rows(a, p * a_column, fetched, m, a_column), turn)
                    second = piece_of(_next_rows(b, p * b_row, fetched, n, b_row), turn)
                for j in range(0, block, PANEL):
                    turn = (j // PANEL, -(-block // PANEL))
                    ahead = piece_of(first, turn) + piece_of(second, turn)
                    b_at = (b_start + j * pitch, stride)
                    if not b_column and top == m0:  # nothing has brought the panels into cache
                        following = deep * width if columns == PANEL else k * width
                        run = run_of(b, b_at[0] + following, deep * width)
                        ahead = piece_of(run, (0, 2)) + piece_of(run, (1, 2))
                    wide = min(PANEL, block - j)
                    # A narrow last panel would take more rows at once than a packed tile has.
                    step = height if packs_a and wide <= LANES < width else rows
                    for row in range(0, rows, step):
                        tiles = (a_at[0] + row * a_at[1], a_at[1], a_at[2])
                        c_at = (c_start + (top + row) * c_row + left + j, c_row)
                        addend_at = (left + j, 0) if biased else c_at
                        sizes = (min(step, rows - row), wide, deep, wanted)
                        multiply_panel(
                            source, tiles, panels, b_at, addend, addend_at, c, c_at, sizes, ahead
                        )
