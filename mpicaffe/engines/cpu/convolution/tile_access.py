"""The instructions that load and store a tile of vectors, for the Winograd transforms.

A tile has more streams than a processor's own prefetcher follows, so these fetch ahead too.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from mpicaffe.engines.cpu import vector_ir


class Tile:
    """All of it exists. With each access it fetches what lies `ahead` elements on, if any."""

    def __init__(self, builder: Any, origin: Any, strides: Any, ahead: int) -> None:
        self._builder, self._strides, self._ahead, self._mask = builder, strides, ahead, None
        # Or else LLVM sets up a pointer for each element, and advances them all.
        self._origin = vector_ir.opaque(builder, origin)

    def load(self, row: int, column: int) -> Any:
        return vector_ir.load(self._builder, self._address(row, column), self._mask)

    def store(self, row: int, column: int, value: Any) -> None:
        vector_ir.store(self._builder, self._address(row, column), value, self._mask)

    def _address(self, row: int, column: int) -> Any:
        builder = self._builder
        line = vector_ir.step(builder, self._origin, self._strides[0], row)
        address = vector_ir.step(builder, line, self._strides[1], column)
        if self._ahead:
            vector_ir.prefetch(builder, builder.gep(address, [vector_ir.I32(self._ahead)]))
        return address


class ImageTile(Tile):
    """It exists only in a window and a mask of lanes. The next one lies `ahead` columns on."""

    def __init__(
        self, builder: Any, origin: Any, strides: Any, ahead: int, size: Any, window: Any, mask: Any
    ) -> None:
        super().__init__(builder, origin, strides, ahead)
        (self._rows, self._columns), self._mask = size, mask
        self._table = self._tabulate(window)

    def _address(self, row: int, column: int) -> Any:
        builder = self._builder
        element = vector_ir.I32(row * self._columns + column)
        address = builder.load(builder.gep(self._table, [element]))
        if column >= self._columns - self._ahead:  # the next tile shares the others with this one
            following = vector_ir.step(builder, address, self._strides[1], self._ahead)
            vector_ir.prefetch(builder, following)
        return address

    def _tabulate(self, window: Any) -> Any:
        """The address of each element. Those outside the window lead to zeros on the stack.

        Vector instructions work them out, several at a time and without a branch.
        """
        builder, pointer, integer = self._builder, self._origin.type, self._strides[0].type
        kind = ir.VectorType(integer, vector_ir.LANES // 2)
        pieces = -(-self._rows * self._columns // kind.count)
        table = cgutils.alloca_once(builder, kind, pieces)
        zeros = ir.Constant(vector_ir.vector_type(pointer.pointee), None)
        in_bytes = [builder.gep(pointer(None), [stride]) for stride in self._strides]
        origin, nowhere, line, pixel = (
            vector_ir.broadcast(builder, builder.ptrtoint(address, integer), kind.count)
            for address in (self._origin, cgutils.alloca_once_value(builder, zeros), *in_bytes)
        )
        inside = vector_ir.broadcast(builder, self._bits_inside(window), kind.count)
        for piece in range(pieces):
            elements = np.arange(kind.count) + piece * kind.count
            rows, columns = (kind(each.tolist()) for each in np.divmod(elements, self._columns))
            offsets = builder.add(builder.mul(rows, line), builder.mul(columns, pixel))
            signs = builder.shl(inside, kind((63 - elements).tolist()))
            exists = builder.icmp_signed("<", signs, kind(None))
            addresses = builder.select(exists, builder.add(origin, offsets), nowhere)
            builder.store(addresses, builder.gep(table, [integer(piece)]))
        return vector_ir.opaque(builder, builder.bitcast(table, pointer.as_pointer()))

    def _bits_inside(self, window: Any) -> Any:
        """One bit for each element, row by row."""
        builder, rows, columns = self._builder, self._rows, self._columns
        top, bottom, left, right = cgutils.unpack_tuple(builder, window)
        integer, one_in_each_row = top.type, sum(1 << columns * row for row in range(rows))
        axes = (
            (top, bottom, rows, (1 << columns) - 1, columns),
            (left, right, columns, one_in_each_row, 1),
        )
        masks = []
        for first, end, size, pattern, shift in axes:
            mask, count = integer(0), builder.sub(end, first)
            for i in range(size):
                exists = builder.icmp_unsigned("<", builder.sub(integer(i), first), count)
                bits = builder.select(exists, integer(pattern << shift * i), integer(0))
                mask = builder.or_(mask, bits)
            masks.append(mask)
        return builder.and_(*masks)
