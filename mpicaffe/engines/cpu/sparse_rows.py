"""The instructions of a sparse product: finding a row's nonzeros, and multiplying by those alone.

Every multiplication loads its own vector of the panel, which the level 1 cache can just keep up
with. So the nonzeros are the bits of a mask: a list of them would take further loads.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mpicaffe.engines.cpu import vector_ir
from mpicaffe.engines.cpu.register_tiles import ADD, RELU
from mpicaffe.engines.cpu.simd import LANES, indices

# A panel has one of two widths. Fewer than 8 sums would wait for each other.
NARROW, WIDTH = 8 * LANES, 12 * LANES
DEPTH = 512 // LANES  # so that a panel takes 24 KB

_I64 = ir.IntType(64)


@intrinsic
def nonzeros(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """A bit for each of up to DEPTH elements, which is set unless that is zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = vector_ir.data_pointer(context, builder, array, *arguments[:2])
        result = cgutils.alloca_once(builder, _I64)
        is_whole = builder.icmp_signed("==", arguments[2], _I64(DEPTH))
        with builder.if_else(is_whole, likely=True) as branches:
            for branch, length in zip(branches, (_I64(DEPTH), arguments[2]), strict=True):
                with branch:
                    builder.store(_mask(builder, row, length), result)
        return builder.load(result)

    return types.intp(array, types.intp, types.intp), emit


def _mask(builder: Any, row: Any, length: Any) -> Any:
    mask = _I64(0)
    for at in map(_I64, range(0, DEPTH, LANES)):
        present = vector_ir.first_lanes(builder, builder.sub(length, at))
        vector = vector_ir.load(builder, builder.gep(row, [at]), present)
        lanes = builder.fcmp_unordered("!=", vector, vector.type(None))
        bits = builder.zext(builder.bitcast(lanes, ir.IntType(LANES)), _I64)
        mask = builder.or_(mask, builder.shl(bits, at))
    return mask


@intrinsic
def multiply_row(
    typing: Any, a: Any, panel: Any, addend: Any, c: Any, places: Any, settings: Any
) -> Any:
    """A row of C = a row of A x panel (+ addend). The panel's rows are WIDTH apart.

    `places` has an index for each array, and `settings` is (mask, columns, flags).
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        arrays = zip(
            signature.args, arguments, cgutils.unpack_tuple(builder, arguments[-2]), strict=False
        )
        row, right, extra, out = (vector_ir.data_pointer(context, builder, *at) for at in arrays)
        mask, columns, flags = cgutils.unpack_tuple(builder, arguments[-1])
        with builder.if_else(builder.icmp_signed(">", columns, _I64(NARROW))) as widths:
            for branch, width in zip(widths, (WIDTH, NARROW), strict=True):
                with branch:
                    sums = _accumulate(builder, row, right, mask, width // LANES)
                    is_whole = builder.icmp_signed("==", columns, _I64(width))
                    with builder.if_else(is_whole, likely=True) as (whole, partial):
                        with whole:
                            _finish(builder, sums, extra, out, _I64(width), flags)
                        with partial:
                            _finish(builder, sums, extra, out, columns, flags)

    return types.none(a, panel, addend, c, indices(4), indices(3)), emit


def _accumulate(builder: Any, row: Any, panel: Any, mask: Any, vectors: int) -> list[Any]:
    zero = vector_ir.vector_type(row.type.pointee)(None)
    sums = [cgutils.alloca_once(builder, zero.type) for _ in range(vectors)]
    for total in sums:
        builder.store(zero, total)
    remaining = cgutils.alloca_once_value(builder, mask)
    with vector_ir.rolled_loop(builder, builder.ctpop(mask)):
        bits = builder.load(remaining)
        builder.store(builder.and_(bits, builder.sub(bits, _I64(1))), remaining)
        step = builder.cttz(bits, cgutils.true_bit)
        factor = vector_ir.broadcast(builder, builder.load(builder.gep(row, [step])))
        # An address of two registers would cost Intel's cores a second instruction.
        line = vector_ir.opaque(builder, vector_ir.step(builder, panel, step, WIDTH))
        for index, total in enumerate(sums):
            vector = vector_ir.load(builder, builder.gep(line, [_I64(index * LANES)]))
            builder.store(
                vector_ir.multiply_add(builder, factor, vector, builder.load(total)), total
            )
    return sums


def _finish(builder: Any, sums: list[Any], addend: Any, c: Any, columns: Any, flags: Any) -> None:
    offsets = [_I64(v * LANES) for v in range(len(sums))]
    with builder.if_then(cgutils.is_not_null(builder, builder.and_(flags, _I64(ADD)))):
        for total, at in zip(sums, offsets, strict=True):
            extra = vector_ir.load_first(
                builder, builder.gep(addend, [at]), builder.sub(columns, at)
            )
            builder.store(builder.fadd(builder.load(total), extra), total)
    with builder.if_then(cgutils.is_not_null(builder, builder.and_(flags, _I64(RELU)))):
        for total in sums:
            builder.store(vector_ir.rectify(builder, builder.load(total)), total)
    for total, at in zip(sums, offsets, strict=True):
        with builder.if_then(builder.icmp_signed("<", at, columns)):
            rest = builder.sub(columns, at)
            vector_ir.store_first(builder, builder.gep(c, [at]), builder.load(total), rest)
