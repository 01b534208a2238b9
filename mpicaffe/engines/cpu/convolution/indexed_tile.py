"""A microkernel whose matrices are given by tables of offsets, so that nothing need be unfolded.

    C[row.other + j] = sum over the steps of A[row.a + step.a] * B[step.other + j]

Rows and steps are runs of one table of (a, other) pairs. B is read in whole vectors.

While it multiplies, it fetches two runs of memory that the caller will need later.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.simd import LANES, indices

# The sums, one row of B and one element of A must fit in 32 vector registers, or in 16.
_VECTORS = 4 if vector_ir.HAS_AVX512 else 2
ROWS = 6
PANEL = _VECTORS * LANES  # columns
ADD, BIAS, RELU = 1, 2, 4  # flags for the result
STEPS_PER_FETCH = 4  # the loop is unrolled that far


class _Operands(NamedTuple):
    """LLVM values."""

    a: Any
    b: Any
    c: Any
    bias: Any
    rows: Any
    steps: Any
    height: Any
    width: Any
    depth: Any
    flags: Any
    ahead: list[Any]


@intrinsic
def multiply_tile(typing: Any, arrays: Any, starts: Any, sizes: Any, ahead: Any) -> Any:
    """`arrays` is (A, B, C, bias, rows, steps), and `starts` has an index into each. `sizes` is
    (rows, of which it does up to ROWS; columns, up to PANEL; steps; flags). `ahead` is, for each
    run, an address and the bytes from a fetch to the next.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        memory, places, numbers, runs = (cgutils.unpack_tuple(builder, value) for value in values)
        pointers = [
            vector_ir.data_pointer(context, builder, *each)
            for each in zip(arrays, memory, places, strict=True)
        ]
        operands = _Operands._make((*pointers, *numbers, runs))
        integer = operands.width.type
        needed = builder.udiv(builder.add(operands.width, integer(LANES - 1)), integer(LANES))
        for vectors in range(1, _VECTORS + 1):
            with builder.if_then(builder.icmp_signed("==", needed, integer(vectors))):
                _Tile(builder, operands, vectors).emit()

    return types.none(arrays, indices(6), indices(4), indices(4)), emit


@intrinsic
def fetch(typing: Any, array: Any, index: Any) -> Any:
    """Start bringing array[index], which need not exist, into the level 2 cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector_ir.prefetch(builder, vector_ir.data_pointer(context, builder, array, *values), 2)

    return types.none(array, types.intp), emit


class _Tile:
    def __init__(self, builder: Any, operands: _Operands, vectors: int) -> None:
        self._builder, self._operands, self._vectors = builder, operands, vectors
        self._integer = operands.width.type
        zero = ir.Constant(vector_ir.vector_type(operands.c.type.pointee), None)
        self._sums = [
            [cgutils.alloca_once_value(builder, zero) for _ in range(vectors)] for _ in range(ROWS)
        ]

    def emit(self) -> None:
        builder, operands, integer = self._builder, self._operands, self._integer
        for row in self._rows_of(operands.c, 1):
            for index in range(0, self._vectors * LANES, 16):  # each cache line
                vector_ir.prefetch(builder, self._at(row, index))
        rows = [vector_ir.opaque(builder, row) for row in self._rows_of(operands.a, 0)]
        place = cgutils.alloca_once_value(builder, operands.steps)
        runs = [cgutils.alloca_once_value(builder, address) for address in operands.ahead[::2]]
        for divide, steps in ((builder.udiv, STEPS_PER_FETCH), (builder.urem, 1)):
            with vector_ir.rolled_loop(builder, divide(operands.depth, integer(STEPS_PER_FETCH))):
                if steps == STEPS_PER_FETCH:
                    for run, advance in zip(runs, operands.ahead[1::2], strict=True):
                        self._fetch(run, advance)
                pairs = builder.load(place)
                for step in range(steps):
                    self._add_outer_product(rows, self._at(pairs, 2 * step))
                builder.store(self._at(pairs, 2 * steps), place)
        self._finish()

    def _fetch(self, run: Any, advance: Any) -> None:
        builder, address = self._builder, self._builder.load(run)
        vector_ir.prefetch(builder, builder.inttoptr(address, self._operands.b.type), level=2)
        builder.store(vector_ir.opaque(builder, builder.add(address, advance)), run)

    def _add_outer_product(self, rows: list[Any], pair: Any) -> None:
        builder = self._builder
        a, b = (builder.load(self._at(pair, side)) for side in range(2))
        line = builder.gep(self._operands.b, [b])
        right = [vector_ir.load(builder, self._at(line, v * LANES)) for v in range(self._vectors)]
        for row, totals in zip(rows, self._sums, strict=True):
            left = vector_ir.broadcast(builder, builder.load(builder.gep(row, [a])))
            for vector, total in zip(right, totals, strict=True):
                product = vector_ir.multiply_add(builder, left, vector, builder.load(total))
                builder.store(product, total)

    def _finish(self) -> None:
        builder, operands = self._builder, self._operands
        rows = self._rows_of(operands.c, 1)
        for flag, addends in ((ADD, rows), (BIAS, [operands.bias] * ROWS)):
            with self._if_flag(flag):
                for total, pointer, count in self._cells(addends):
                    extra = vector_ir.load_first(builder, pointer, count)
                    builder.store(builder.fadd(builder.load(total), extra), total)
        with self._if_flag(RELU):
            for total, _, _ in self._cells(rows):
                builder.store(vector_ir.rectify(builder, builder.load(total)), total)
        for total, pointer, count in self._cells(rows):
            vector_ir.store_first(builder, pointer, builder.load(total), count)

    def _cells(self, rows: list[Any]) -> list[tuple[Any, Any, Any]]:
        """Each sum, with its address in those rows and its count of lanes."""
        last = self._builder.sub(self._operands.width, self._integer((self._vectors - 1) * LANES))
        counts = [self._integer(LANES)] * (self._vectors - 1) + [last]
        return [
            (total, self._at(row, index * LANES), counts[index])
            for row, totals in zip(rows, self._sums, strict=True)
            for index, total in enumerate(totals)
        ]

    def _rows_of(self, matrix: Any, side: int) -> list[Any]:
        """Rows that do not exist are the first one again."""
        builder, operands, integer = self._builder, self._operands, self._integer
        # Or else LLVM keeps the offsets in registers through the loop, which needs them all.
        table, rows = vector_ir.opaque(builder, self._at(operands.rows, side)), []
        for row in range(ROWS):
            exists = builder.icmp_signed("<", integer(row), operands.height)
            entry = builder.gep(table, [builder.select(exists, integer(2 * row), integer(0))])
            rows.append(builder.gep(matrix, [builder.load(entry)]))
        return rows

    def _at(self, pointer: Any, offset: int) -> Any:
        return self._builder.gep(pointer, [self._integer(offset)])

    def _if_flag(self, flag: int) -> Any:
        builder = self._builder
        is_set = builder.and_(self._operands.flags, self._integer(flag))
        return builder.if_then(cgutils.is_not_null(builder, is_set))
