"""Copying the operands of a product into the order in which the microkernel reads them."""

from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.copying import flatten
from mpicaffe.engines.cpu.jit import kernel, parts_for, share, subroutine
from mpicaffe.engines.cpu.microkernel import PANEL
from mpicaffe.engines.cpu.simd import LANES, load, prefetch, store, transpose

Place = tuple[int, int, int]  # an index, a row stride and a column stride

TILE_GAP = 3  # steps after each tile of a left operand: room for the end of a whole vector
_ROWS_AHEAD = 8


def pack_whole(engine: Engine, right: ndarray, reuse: ndarray | None) -> ndarray:
    """A right operand as panels x depth x columns of a panel."""
    k, n = right.shape
    panels, width = -(-n // PANEL), min(PANEL, -(-n // LANES) * LANES)
    if reuse is None or reuse.shape != (panels, k, width):
        reuse = engine.zeros(panels * k * width).reshape(panels, k, width)
    source, strides = flatten(right)
    _pack_whole(parts_for(engine, k * n), source, reuse.ravel(), (k, n, *strides, width))
    return reuse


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
    for column in range(0, columns, LANES):
        line = at + column // width * width * rows + column % width
        for row in range(0, rows, LANES):
            origin = start + column * column_stride + row
            block = (origin, column_stride, columns - column, rows - row)
            transpose(source, block, target, (line + row * width, width, LANES))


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
