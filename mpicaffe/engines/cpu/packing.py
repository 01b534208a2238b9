"""Copying the operands of a product into the order in which the microkernel reads them."""

from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.copying import flatten
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.jit import kernel, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.simd import LANES, indices, load, prefetch, splat, store, transpose
from mpicaffe.engines.shelves import kept

Place = tuple[int, int, int]  # an index, a row stride and a column stride

TILE_GAP = 3  # steps after each tile of a left operand: room for the end of a whole vector
_ROWS_AHEAD = 8


class Matrix(NamedTuple):
    """Strides count elements. A column stride of 0 stands for the panels of `pack_whole`."""

    memory: ndarray
    row: int
    column: int

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.memory, self.column, self.row)


def as_matrix(array: ndarray) -> Matrix:
    if array.ndim == 3:
        return Matrix(array.ravel(), array.shape[2], 0)
    if array.flags.c_contiguous:  # the usual case, sooner
        return Matrix(array.ravel(), array.shape[1], 1)
    memory, strides = flatten(array)
    return Matrix(memory, *strides)


def pack_whole(threads: int, right: ndarray) -> ndarray:
    """A right operand as panels x depth x columns of a panel."""
    shape, fill = _packed_shape(*right.shape), partial(_fill, threads, right)
    return derived(right, "panels", shape, fill, "whole operand")


def kept_panels(threads: int, right: ndarray) -> Matrix | None:
    """The same, if it is made of weights that stand still."""
    packed = kept(right, "panels", _packed_shape(*right.shape), partial(_fill, threads, right))
    return None if packed is None else as_matrix(packed)


def _packed_shape(k: int, n: int) -> tuple[int, int, int]:
    return -(-n // PANEL), k, min(PANEL, -(-n // LANES) * LANES)


def _fill(parts: int, right: ndarray, packed: ndarray) -> None:
    source, strides = flatten(right)
    _pack_whole(parts, source, packed.ravel(), (*right.shape, *strides, packed.shape[2]))


@kernel
def _pack_whole(
    part: int, parts: int, source: ndarray, target: ndarray, settings: tuple[int, ...]
) -> None:
    k, n, row_stride, column_stride, width = settings
    first, stop = share(-(-n // PANEL), part, parts)
    for left in range(first * PANEL, stop * PANEL, 8 * PANEL):
        columns = min(left + 8 * PANEL, stop * PANEL, n) - left
        place = (left * column_stride, row_stride, column_stride)
        pack_panels(source, place, k, columns, target, left * k, width)


@subroutine
def pack_panels(
    source: ndarray, place: Place, rows: int, columns: int, target: ndarray, at: int, width: int
) -> None:
    """Copy a block into panels of `rows` x `width`."""
    start, row_stride, column_stride = place
    if column_stride == 1:
        for row in range(rows):
            for first in range(0, columns, width):
                origin = start + row * row_stride + first
                line = at + first * rows + row * width
                for column in range(0, min(width, columns - first), LANES):
                    prefetch(source, origin + column + 4 * row_stride)
                    value = load(source, origin + column, columns - first - column)
                    store(target, line + column, value, LANES)
        return
    for first in range(0, columns, width):
        corner = (start + first * column_stride, column_stride)
        count, panel = min(width, columns - first), at + first * rows
        if count % LANES:  # the lanes past the last column might hold denormals, which are slow
            for row in range(rows):
                store(target, panel + row * width + count - count % LANES, splat(target, 0), LANES)
        turn(source, corner, count, rows, target, (panel, width))


@subroutine
def turn(
    source: ndarray,
    origin: tuple[int, int],
    rows: int,
    columns: int,
    target: ndarray,
    place: tuple[int, int],
) -> None:
    """Copy a block, transposed. `origin` and `place` are each an index and a row stride."""
    (start, stride), (at, target_stride) = origin, place
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            here, there = start + row * stride + column, at + column * target_stride + row
            if row + LANES <= rows and column + LANES <= columns:
                _turn_square(source, target, (here, stride, there, target_stride))
            else:
                block = (here, stride, rows - row, columns - column)
                transpose(source, block, target, (there, target_stride, rows - row))


@intrinsic
def _turn_square(typing: Any, source: Any, target: Any, places: Any) -> Any:
    """LANES x LANES. Loads of four elements do the part that would cross a register's quarters or
    halves, which leaves only cheap shuffles.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stride, at, target_stride = cgutils.unpack_tuple(builder, arguments[2])
        origin = vector_ir.data_pointer(context, builder, source, arguments[0], start)
        place = vector_ir.data_pointer(context, builder, target, arguments[1], at)
        four = ir.VectorType(origin.type.pointee, 4).as_pointer()

        def shuffle(one: Any, other: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(
                one, other, ir.VectorType(vector_ir.I32, len(order))(order)
            )

        def joined(pieces: list[Any]) -> Any:
            if len(pieces) == 1:
                return pieces[0]
            halves = joined(pieces[: len(pieces) // 2]), joined(pieces[len(pieces) // 2 :])
            return shuffle(*halves, list(range(4 * len(pieces))))

        orders = [
            [i // 4 * 4 + half + i % 4 // 2 + i % 2 * LANES for i in range(LANES)]
            for half in (0, 2)
        ]
        for column in range(0, LANES, 4):
            first = builder.gep(origin, [stride.type(column)])
            rows = [vector_ir.step(builder, first, stride, row) for row in range(LANES)]
            pieces = [builder.load(builder.bitcast(row, four), align=1) for row in rows]
            lines = [joined(pieces[row::4]) for row in range(4)]
            for _ in range(2):
                lines = [shuffle(lines[i], lines[i + 2], order) for i in (0, 1) for order in orders]
            for row, line in enumerate(lines, column):
                vector_ir.store(builder, vector_ir.step(builder, place, target_stride, row), line)

    return types.none(source, target, indices(4)), emit


@subroutine
def pack_tiles(
    source: ndarray, place: Place, rows: int, depth: int, target: ndarray, at: int, height: int
) -> None:
    """Copy a block whose columns are contiguous into tiles of (`depth` + TILE_GAP) x `height`."""
    start, _, stride = place
    for step in range(depth):
        origin, line = start + step * stride, at + step * height
        for row in range(0, rows, height):
            prefetch(source, origin + row + _ROWS_AHEAD * stride)
            store(target, line, load(source, origin + row, rows - row), LANES)
            line += (depth + TILE_GAP) * height
