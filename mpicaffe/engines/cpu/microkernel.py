"""The innermost loop of every matrix product: a few rows of one panel, held in registers.

A matrix is a flat array and a place in it:

    A: (index, row stride, column stride). If the column stride is not 1, the rows of a tile are
       adjacent, and the row stride only says where each tile starts. They are read in whole tiles,
       so up to 7 elements past their end must exist
    B: (index, row stride), read in whole vectors, so its rows are padded
    C and the addend: (index, row stride); a stride of 0 adds one row to all

While it multiplies, it fetches two runs of memory that the caller will need next, evenly spread.
Otherwise a core alternates between waiting for memory and leaving it idle.
"""

import functools
from typing import Any

from llvmlite import binding, ir
from numba import intp, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from mpicaffe.engines.cpu import jit, vector_ir
from mpicaffe.engines.cpu.register_tiles import STEPS_PER_FETCH, Panel, emit_tiles
from mpicaffe.engines.cpu.simd import LANES, indices

# The sums, one row of B and one element of A must fit in 32 vector registers, or in 16.
_VECTORS = 4 if vector_ir.HAS_AVX512 else 2
ROWS = 6
_FEWER_ROWS = 4  # for the last rows of a whole panel: still enough sums to hide their latency
NARROW_ROWS = 8  # of a panel that is one vector wide
PANEL = _VECTORS * LANES  # columns
_LINE = 64  # bytes

# It is compiled once and called by this name, rather than compiled into each of its callers.
_SYMBOL = "mpicaffe_multiply_panel"
_MATRIX = (types.CPointer(types.float32), types.intp)
_SIGNATURE = types.void(*_MATRIX, types.intp, *_MATRIX * 3, *[types.intp] * 8)

ByteRange = tuple[int, int]  # an address, and a length in bytes


@jit.inline
def run_of(array: ndarray, index: int, count: int) -> ByteRange:
    """As much of array[index : index + count] as exists."""
    index = min(index, len(array) - 1)
    return intp(array.ctypes.data) + 4 * index, 4 * min(count, len(array) - index)


@jit.inline
def piece_of(run: ByteRange, turn: tuple[int, int]) -> ByteRange:
    piece, pieces = turn
    size = intp(run[1] / pieces)  # dividing 64-bit integers is slower
    return run[0] + piece * size, size


@intrinsic
def multiply_panel(
    typing: Any,
    a: Any,
    a_at: Any,
    b: Any,
    b_at: Any,
    addend: Any,
    addend_at: Any,
    c: Any,
    c_at: Any,
    sizes: Any,
    ahead: Any,
) -> Any:
    """C = A B (+ addend), in float32. `sizes` is (rows, columns up to PANEL, depth, flags), and
    `ahead` is two runs, joined.

    Call `link` before running a kernel that uses it.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arguments = []
        for index, kind in enumerate((a, b, addend, c)):
            start, *strides = cgutils.unpack_tuple(builder, values[2 * index + 1])
            arguments += [
                vector_ir.data_pointer(context, builder, kind, values[2 * index], start),
                *strides,
            ]
        for numbers in values[-2:]:
            arguments += cgutils.unpack_tuple(builder, numbers)
        form = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, form, _SYMBOL), arguments)

    places = (a, indices(3), b, indices(2), addend, indices(2), c, indices(2))
    return types.none(*places, indices(4), indices(4)), emit


@functools.cache
def link() -> object:
    """Make the microkernel callable by name. Returns its code, for the cache to keep alive."""
    compiled = jit.compile_function(_panel, "microkernel", _SIGNATURE)
    binding.add_symbol(_SYMBOL, compiled.address)
    return compiled


@jit.inline
def _step(size: int, steps: int) -> int:
    return min(intp(size / max(steps, 1) + 0.99), _LINE)


def _panel(a, a_row, a_column, b, b_row, d, d_row, c, c_row, m, n, k, flags, p, p_size, q, q_size):  # type: ignore[no-untyped-def]
    tiles = -(-m // ROWS) if n > LANES else -(-m // NARROW_ROWS)
    each = k // STEPS_PER_FETCH
    fetches = (p, _step(p_size, (tiles + 1) // 2 * each), q, _step(q_size, tiles // 2 * each))
    _emit_panel((a, a_row, a_column, b, b_row, d, d_row, c, c_row, m, n, k, flags), fetches)


@intrinsic
def _emit_panel(typing: Any, arguments: Any, fetches: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        panel = Panel(*cgutils.unpack_tuple(builder, values[0]))
        integer = panel.width.type
        needed = builder.sdiv(builder.add(panel.width, integer(LANES - 1)), integer(LANES))
        for vectors in range(1, _VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", needed, integer(vectors))):
                heights = (ROWS, _FEWER_ROWS) if vectors == _VECTORS else (ROWS,)
                fetches = cgutils.unpack_tuple(builder, values[1])
                emit_tiles(
                    builder, panel, heights if vectors > 1 else (NARROW_ROWS,), vectors, fetches
                )

    return types.none(arguments, fetches), emit
