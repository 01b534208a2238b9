"""The innermost loop of every matrix product: a few rows of one panel, held in registers.

A matrix is a flat array and a place in it:

    A: (index, row stride, column stride), read one element at a time, so any order will do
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
from mpicaffe.engines.cpu.simd import LANES, indices

# The sums, one row of B and one element of A must fit in 32 vector registers, or in 16.
_VECTORS = 4 if vector_ir.HAS_AVX512 else 2
ROWS = 6
_NARROW_ROWS = 8
PANEL = _VECTORS * LANES  # columns
ADD, RELU = 1, 2  # flags for the result
_LINE = 64  # bytes

# It is compiled once and called by this name, rather than compiled into each of its callers.
_SYMBOL = "mpicaffe_multiply_panel"
_MATRIX = (types.CPointer(types.float32), types.intp)
_SIGNATURE = types.void(*_MATRIX, types.intp, *_MATRIX * 3, *[types.intp] * 8)

Run = tuple[int, int]  # an address, and a length in bytes


@jit.inline
def run_of(array: ndarray, index: int, count: int) -> Run:
    """As much of array[index : index + count] as exists."""
    index = min(index, len(array) - 1)
    return intp(array.ctypes.data) + 4 * index, 4 * min(count, len(array) - index)


@jit.inline
def piece_of(run: Run, turn: tuple[int, int]) -> Run:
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
    """Returns the compiled code, which the cache keeps alive."""
    compiled = jit.compile_function(_panel, "microkernel", _SIGNATURE)
    binding.add_symbol(_SYMBOL, compiled.address)
    return compiled


@jit.inline
def _step(size: int, steps: int) -> int:
    return min(intp(size / max(steps, 1) + 0.99), _LINE)


def _panel(a, a_row, a_column, b, b_row, d, d_row, c, c_row, m, n, k, flags, p, p_size, q, q_size):  # type: ignore[no-untyped-def]
    tiles = -(-m // ROWS) if n > LANES else -(-m // _NARROW_ROWS)
    fetches = (p, _step(p_size, (tiles + 1) // 2 * k), q, _step(q_size, tiles // 2 * k))
    _emit_panel((a, a_row, a_column, b, b_row, d, d_row, c, c_row, m, n, k, flags), fetches)


@intrinsic
def _emit_panel(typing: Any, arguments: Any, fetches: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        flat = cgutils.unpack_tuple(builder, values[0])
        a, b, addend, c, (height, width, *others) = (
            flat[:3],
            flat[3:5],
            flat[5:7],
            flat[7:9],
            flat[9:],
        )
        integer, both = height.type, cgutils.unpack_tuple(builder, values[1])
        needed = builder.sdiv(builder.add(width, integer(LANES - 1)), integer(LANES))
        for vectors in range(1, _VECTORS + 1):
            rows = ROWS if vectors > 1 else _NARROW_ROWS
            with (
                builder.if_then(builder.icmp_signed("==", needed, integer(vectors))),
                cgutils.for_range_slice(builder, integer(0), height, integer(rows)) as (row, tile),
            ):
                left, extra, out = (
                    [builder.gep(matrix[0], [builder.mul(row, matrix[1])]), *matrix[1:]]
                    for matrix in (a, addend, c)
                )
                sizes = [builder.sub(height, row), width, *others]
                # Tiles take turns at the two runs, for want of registers.
                is_odd = builder.trunc(tile, ir.IntType(1))
                start, step = (builder.select(is_odd, both[2 + i], both[i]) for i in range(2))
                done = builder.mul(builder.lshr(tile, integer(1)), others[0])
                fetch = (builder.add(start, builder.mul(done, step)), step)
                _TileEmitter(builder, rows, vectors, sizes, fetch).emit(left, b, extra, out)

    return types.none(arguments, fetches), emit


class _TileEmitter:
    def __init__(self, builder: Any, rows: int, vectors: int, sizes: list[Any], fetch: Any) -> None:
        """`fetch` is the first address to fetch, and the bytes from each to the next."""
        self._fetch = fetch
        self._builder, self._rows, self._vectors = builder, rows, vectors
        self._height, self._width, self._depth, self._flags = sizes
        self._integer = self._height.type

    def emit(self, a: Any, b: Any, addend: Any, c: Any) -> None:
        builder = self._builder
        zero = ir.Constant(vector_ir.vector_type(c[0].type.pointee), None)
        targets = self._cells(c)
        sums = [cgutils.alloca_once_value(builder, zero) for _ in targets]
        for pointer, _ in targets:
            vector_ir.prefetch(builder, pointer)
        self._accumulate(a, b, sums)
        with self._if_flag(ADD):
            for total, cell in zip(sums, self._cells(addend), strict=True):
                extra = vector_ir.load_first(builder, *cell)
                builder.store(builder.fadd(builder.load(total), extra), total)
        with self._if_flag(RELU):
            for total in sums:
                builder.store(vector_ir.at_least(builder, builder.load(total), zero), total)
        for total, (pointer, count) in zip(sums, targets, strict=True):
            vector_ir.store_first(builder, pointer, builder.load(total), count)

    def _accumulate(self, a: Any, b: Any, sums: list[Any]) -> None:
        builder, rows = self._builder, self._row_pointers(a)
        address, step = self._fetch
        with vector_ir.rolled_loop(builder, self._depth) as index:
            wanted = builder.add(address, builder.mul(index, step))
            vector_ir.prefetch(builder, builder.inttoptr(wanted, b[0].type), level=2)
            line = builder.gep(b[0], [builder.mul(index, b[1])])
            right = [vector_ir.load(builder, self._vector(line, v)) for v in range(self._vectors)]
            column, totals = builder.mul(index, a[2]), iter(sums)
            for row in rows:
                left = vector_ir.broadcast(builder, builder.load(builder.gep(row, [column])))
                for vector, total in zip(right, totals, strict=False):
                    product = vector_ir.multiply_add(builder, left, vector, builder.load(total))
                    builder.store(product, total)

    def _row_pointers(self, matrix: Any) -> list[Any]:
        """Rows past the end repeat the last one, and store the same result over it."""
        builder, pointers = self._builder, [matrix[0]]
        for row in range(1, self._rows):
            exists = builder.icmp_signed("<", self._integer(row), self._height)
            stride = builder.select(exists, matrix[1], self._integer(0))
            pointers.append(builder.gep(pointers[-1], [stride]))
        return pointers

    def _cells(self, matrix: Any) -> list[tuple[Any, Any]]:
        """The address and lane count of each vector."""
        last = self._builder.sub(self._width, self._integer((self._vectors - 1) * LANES))
        counts = [self._integer(LANES)] * (self._vectors - 1) + [last]
        return [
            (self._vector(row, index), count)
            for row in self._row_pointers(matrix)
            for index, count in enumerate(counts)
        ]

    def _vector(self, row: Any, index: int) -> Any:
        return self._builder.gep(row, [self._integer(index * LANES)])

    def _if_flag(self, flag: int) -> Any:
        is_set = cgutils.is_not_null(
            self._builder, self._builder.and_(self._flags, self._integer(flag))
        )
        return self._builder.if_then(is_set)
