"""Explicit vectors for numba kernels.

LLVM's auto-vectoriser leaves short loops scalar, and a channels-last inner loop is as short
as the channel count. These intrinsics work on LANES elements at a time, with a masked tail:

    for c in range(0, channels, LANES):
        rest = channels - c
        store(y, at + c, load(x, at + c, rest) * 2, rest)

Arrays are flat and unchecked. Scalars take the type of the vector that they meet, and integer
arrays load as float32.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from mpicaffe.engines.cpu import vector_ir

LANES = vector_ir.LANES


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, vector_ir.vector_type(element))


def _vector_of(array: Any) -> Vector:
    return Vector(array.dtype if isinstance(array.dtype, types.Float) else types.float32)


def _as_vectors(context: Any, builder: Any, values: Any, given: Any, vector: Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, Vector)
        else vector_ir.broadcast(builder, context.cast(builder, value, kind, vector.element))
        for value, kind in zip(values, given, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


@intrinsic
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """array[index : index + min(count, LANES)], and zeros in the other lanes."""
    result = _vector_of(array)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = vector_ir.data_pointer(context, builder, array, *arguments[:2])
        value = vector_ir.load_first(builder, pointer, arguments[2])
        if isinstance(array.dtype, types.Float):
            return value
        return builder.uitofp(value, context.get_value_type(result))

    return result(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    """Write the first min(count, LANES) lanes at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = vector_ir.data_pointer(context, builder, array, *arguments[:2])
        lanes = arguments[2]
        if not isinstance(array.dtype, types.Float):
            lanes = builder.fptoui(lanes, vector_ir.vector_type(pointer.type.pointee))
        vector_ir.store_first(builder, pointer, lanes, arguments[3])

    if value != _vector_of(array):
        return None
    return types.none(array, types.intp, value, types.intp), emit


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start fetching array[index], which need not exist."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_ir.prefetch(builder, vector_ir.data_pointer(context, builder, array, *arguments))

    return types.none(array, types.intp), emit


@intrinsic
def transpose(typing: Any, source: Any, block: Any, target: Any, place: Any) -> Any:
    """Copy up to LANES x LANES elements, turning rows into columns.

    `block` is (index, row stride, rows, columns) in the source, and `place` is (index, row stride,
    columns) in the target. Target columns beyond the source's rows repeat its last row.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, stride, rows, columns = cgutils.unpack_tuple(builder, arguments[1])
        at, target_stride, width = cgutils.unpack_tuple(builder, arguments[3])
        pointer = vector_ir.data_pointer(context, builder, source, arguments[0], start)
        mask, lines = vector_ir.first_lanes(builder, columns), []
        for row in range(LANES):
            lines.append(vector_ir.load(builder, pointer, mask))
            more = builder.icmp_signed("<", rows.type(row + 1), rows)
            pointer = builder.gep(pointer, [builder.select(more, stride, stride.type(0))])
        # Interleaving the two halves of the rows log2(LANES) times is a transposition.
        half = LANES // 2
        orders = [[s + i // 2 + i % 2 * LANES for i in range(LANES)] for s in (0, half)]
        shuffles = [ir.Constant(vector_ir.vector_type(vector_ir.I32), order) for order in orders]
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in shuffles]
        pointer = vector_ir.data_pointer(context, builder, target, arguments[2], at)
        for row, line in enumerate(lines):
            with builder.if_then(builder.icmp_signed("<", columns.type(row), columns), likely=True):
                address = vector_ir.step(builder, pointer, target_stride, row)
                vector_ir.store_first(builder, address, line, width)

    return types.none(source, indices(4), target, indices(3)), emit


def indices(count: int) -> Any:
    return types.UniTuple(types.intp, count)


@intrinsic
def splat(typing: Any, array: Any, scalar: Any) -> Any:
    """`scalar` in every lane, in the type that `array` loads as."""
    result = _vector_of(array)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _as_vectors(context, builder, arguments[1:], [scalar], result)[0]

    return result(array, scalar), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    result = _first_vector(a, b, c)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = _as_vectors(context, builder, arguments, (a, b, c), result)
        return vector_ir.multiply_add(builder, *operands)

    return result(a, b, c), emit


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        return vector_ir.call(builder, "llvm.sqrt.{}", kind, list(arguments), kind)

    return vector(vector), emit


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: vector_ir.magnitude(builder, *values)


@intrinsic
def rectify(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: vector_ir.rectify(builder, *values)


@intrinsic
def falls_short(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return vector_ir.falls_short(builder, *arguments)

    return types.boolean(vector), emit


@intrinsic
def lane_sum(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        operands = [kind.element(0), *arguments]
        return vector_ir.call(builder, "llvm.vector.reduce.fadd.{}", kind.element, operands, kind)

    return vector.element(vector), emit


@intrinsic
def beats(typing: Any, value: Any, leader: Any) -> Any:
    """Where `value` is greater, or NaN: a running maximum that keeps a NaN."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_nan = builder.fcmp_unordered("uno", arguments[0], arguments[0])
        return builder.or_(builder.fcmp_ordered(">", *arguments), is_nan)

    return Vector(types.boolean)(value, leader), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    result = _first_vector(chosen, otherwise)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        options = _as_vectors(context, builder, arguments[1:], (chosen, otherwise), result)
        return builder.select(arguments[0], *options)

    return result(mask, chosen, otherwise), emit


def _define_operator(functions: list[Any], instruction: Callable[..., Any], compares: bool) -> None:
    @intrinsic
    def lanewise(typing: Any, left: Any, right: Any) -> Any:
        vector = _first_vector(left, right)

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            operands = _as_vectors(context, builder, arguments, (left, right), vector)
            return instruction(builder, *operands)

        return (Vector(types.boolean) if compares else vector)(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        return (lambda left, right: lanewise(left, right)) if _first_vector(left, right) else None

    for function in functions:
        overload(function, jit_options={"forceinline": True})(choose)


_define_operator([operator.add, operator.iadd], ir.IRBuilder.fadd, compares=False)
_define_operator([operator.sub, operator.isub], ir.IRBuilder.fsub, compares=False)
_define_operator([operator.mul, operator.imul], ir.IRBuilder.fmul, compares=False)
_define_operator([operator.truediv], ir.IRBuilder.fdiv, compares=False)
_define_operator([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_define_operator([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), compares=True)
_define_operator([operator.eq], lambda b, x, y: b.fcmp_ordered("==", x, y), compares=True)
