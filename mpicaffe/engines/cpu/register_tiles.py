"""The instructions of the microkernel: a panel's product, a tile of registers at a time.

Two hyperthreads share a core's decoder, so every instruction besides the loads and multiplications
costs time. Hence the loop is unrolled, and its addresses are constants added to few registers.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.vector_ir import LANES

ADD, RELU = 1, 2  # flags for the result
STEPS_PER_FETCH = 2
_UNROLLED = 4


class Panel(NamedTuple):
    """LLVM values. Strides count elements."""

    a: Any
    a_row: Any
    a_column: Any
    b: Any
    b_row: Any
    addend: Any
    addend_row: Any
    c: Any
    c_row: Any
    height: Any
    width: Any
    depth: Any
    flags: Any


def emit_tiles(
    builder: Any, panel: Panel, heights: tuple[int, ...], vectors: int, fetches: list[Any]
) -> None:
    """The product of a panel that is `vectors` wide. A second, smaller height takes the last rows
    of a row-major A, where one or two such tiles waste less.

    `fetches` is, for each of two runs, an address and the bytes from a fetch to the next.
    """
    integer, (rows, *fewer) = panel.height.type, heights
    slots = [cgutils.alloca_once_value(builder, value) for value in fetches]
    stop = panel.height
    if fewer:
        last = builder.urem(panel.height, integer(rows))
        two = builder.add(last, integer(rows))
        rest = builder.select(builder.icmp_signed("<=", last, integer(*fewer)), last, integer(0))
        takes_two = builder.and_(
            builder.icmp_signed("<=", two, builder.add(integer(*fewer), integer(*fewer))),
            builder.and_(cgutils.is_not_null(builder, last), builder.icmp_signed(">", stop, last)),
        )
        by_row = builder.icmp_signed("==", panel.a_column, integer(1))
        rest = builder.select(by_row, builder.select(takes_two, two, rest), integer(0))
        stop = builder.sub(stop, rest)
    _Tiles(builder, panel, rows, vectors).emit(integer(0), stop, slots)
    if fewer:
        row_major = panel._replace(a_column=integer(1))
        _Tiles(builder, row_major, fewer[0], vectors).emit(stop, panel.height, slots)


class _Tiles:
    def __init__(self, builder: Any, panel: Panel, rows: int, vectors: int) -> None:
        self._builder, self._panel, self._rows, self._vectors = builder, panel, rows, vectors
        self._integer = panel.height.type
        self._zero = ir.Constant(vector_ir.vector_type(panel.c.type.pointee), None)
        self._sums = [cgutils.alloca_once(builder, self._zero.type) for _ in range(rows * vectors)]

    def emit(self, start: Any, stop: Any, slots: list[Any]) -> None:
        builder, panel, integer = self._builder, self._panel, self._integer
        self._address, self._advance = slots[:2]
        edges = start, stop, integer(self._rows)
        with cgutils.for_range_slice(builder, *edges) as (top, _):
            left = builder.sub(panel.height, top)
            self._multiply(top, left)
            self._finish(top, left)
            # Tiles take turns at the two runs, for want of registers.
            values = [builder.load(slot) for slot in slots]
            for slot, value in zip(slots, values[2:] + values[:2], strict=True):
                builder.store(value, slot)

    def _multiply(self, top: Any, left: Any) -> None:
        builder, panel, one = self._builder, self._panel, self._integer(1)
        for total in self._sums:
            builder.store(self._zero, total)
        for row in self._rows_of(panel.c, panel.c_row, top, left):
            for index in range(self._vectors):
                vector_ir.prefetch(builder, self._vector(row, index))
        a = builder.gep(panel.a, [builder.mul(top, panel.a_row)])
        with builder.if_else(builder.icmp_signed("==", panel.a_column, one)) as (by_row, by_column):
            with by_row:
                self._accumulate(a, self._offsets(panel.a_row, left), one)
            with by_column:
                self._accumulate(a, self._offsets(one, None), panel.a_column)

    def _accumulate(self, a: Any, offsets: list[Any], a_column: Any) -> None:
        builder, panel = self._builder, self._panel
        places = [cgutils.alloca_once_value(builder, start) for start in (a, panel.b)]
        for divide, steps in ((builder.udiv, _UNROLLED), (builder.urem, 1)):
            with vector_ir.rolled_loop(builder, divide(panel.depth, self._integer(_UNROLLED))):
                # Or else LLVM gives each row a pointer of its own to advance.
                a, b = (vector_ir.opaque(builder, builder.load(place)) for place in places)
                for step in range(steps):
                    if (step + 1) % STEPS_PER_FETCH == 0:
                        self._fetch()
                    line = vector_ir.step(builder, b, panel.b_row, step)
                    column = vector_ir.step(builder, a, a_column, step)
                    self._add_outer_product(column, offsets, line)
                builder.store(vector_ir.step(builder, a, a_column, steps), places[0])
                builder.store(vector_ir.step(builder, b, panel.b_row, steps), places[1])

    def _add_outer_product(self, column: Any, offsets: list[Any], line: Any) -> None:
        builder, totals = self._builder, iter(self._sums)
        right = [vector_ir.load(builder, self._vector(line, v)) for v in range(self._vectors)]
        for offset in offsets:
            left = vector_ir.broadcast(builder, builder.load(builder.gep(column, [offset])))
            for vector, total in zip(right, totals, strict=False):
                product = vector_ir.multiply_add(builder, left, vector, builder.load(total))
                builder.store(product, total)

    def _fetch(self) -> None:
        builder, address = self._builder, self._builder.load(self._address)
        vector_ir.prefetch(builder, builder.inttoptr(address, self._panel.b.type), level=2)
        following = builder.add(address, builder.load(self._advance))
        builder.store(vector_ir.opaque(builder, following), self._address)

    def _finish(self, top: Any, left: Any) -> None:
        builder, panel, sums = self._builder, self._panel, self._sums
        with self._if_flag(ADD):
            cells = self._cells(panel.addend, panel.addend_row, top, left)
            for total, cell in zip(sums, cells, strict=True):
                extra = vector_ir.load_first(builder, *cell)
                builder.store(builder.fadd(builder.load(total), extra), total)
        with self._if_flag(RELU):
            for total in sums:
                builder.store(vector_ir.rectify(builder, builder.load(total)), total)
        # Backwards, so that the last real row overwrites those that do not exist.
        cells = self._cells(panel.c, panel.c_row, top, left)
        for total, (pointer, count) in zip(sums[::-1], cells[::-1], strict=True):
            vector_ir.store_first(builder, pointer, builder.load(total), count)

    def _cells(self, matrix: Any, stride: Any, top: Any, left: Any) -> list[tuple[Any, Any]]:
        """The address and lane count of each vector."""
        last = self._builder.sub(self._panel.width, self._integer((self._vectors - 1) * LANES))
        counts = [self._integer(LANES)] * (self._vectors - 1) + [last]
        return [
            (self._vector(row, index), count)
            for row in self._rows_of(matrix, stride, top, left)
            for index, count in enumerate(counts)
        ]

    def _rows_of(self, matrix: Any, stride: Any, top: Any, left: Any) -> list[Any]:
        builder = self._builder
        first = builder.gep(matrix, [builder.mul(top, stride)])
        return [builder.gep(first, [offset]) for offset in self._offsets(stride, left)]

    def _offsets(self, stride: Any, left: Any) -> list[Any]:
        """Of each row from the first. Rows past the `left` ones are the last one again."""
        builder, offsets = self._builder, [self._integer(0)]
        for row in range(1, self._rows):
            step = stride
            if left is not None:
                exists = builder.icmp_signed("<", self._integer(row), left)
                step = builder.select(exists, stride, self._integer(0))
            offsets.append(builder.add(offsets[-1], step))
        return offsets

    def _vector(self, row: Any, index: int) -> Any:
        return self._builder.gep(row, [self._integer(index * LANES)])

    def _if_flag(self, flag: int) -> Any:
        builder = self._builder
        return builder.if_then(
            cgutils.is_not_null(builder, builder.and_(self._panel.flags, self._integer(flag)))
        )
