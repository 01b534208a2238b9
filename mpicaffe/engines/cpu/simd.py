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
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = config.CPU_FEATURES
_FEATURES = codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
LANES = 16 if HAS_AVX512 else 8

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _vector_of(array: Any) -> Vector:
    return Vector(array.dtype if isinstance(array.dtype, types.Float) else types.float32)


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, LANES), None))


def _as_vectors(context: Any, builder: Any, values: Any, given: Any, vector: Vector) -> list[Any]:
    return [
        value
        if isinstance(kind, Vector)
        else _broadcast(builder, context.cast(builder, value, kind, vector.element))
        for value, kind in zip(values, given, strict=True)
    ]


def _first_vector(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _call(builder: Any, name: str, result: Any, arguments: list[Any], vector: Any) -> Any:
    element = vector.element.intrinsic_name
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = name.format(f"v{LANES}{element}")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    vector = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
    return builder.bitcast(element, vector.as_pointer()), vector


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))
    count = builder.select(
        builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES)
    )
    return builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(count, _I32)))


@intrinsic
def load(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """array[index : index + min(count, LANES)], and zeros in the other lanes."""
    result = _vector_of(array)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer, stored = _address(context, builder, array, *arguments[:2])
        slot = cgutils.alloca_once(builder, stored)
        whole = builder.icmp_signed(">=", arguments[2], arguments[2].type(LANES))
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(builder.load(pointer, align=1, typ=stored), slot)
            with otherwise:
                mask, zeros = _first_lanes(builder, arguments[2]), ir.Constant(stored, None)
                operands = [pointer, _I32(1), mask, zeros]
                builder.store(
                    _call(builder, "llvm.masked.load.{}.p0", stored, operands, stored), slot
                )
        value = builder.load(slot)
        if isinstance(array.dtype, types.Float):
            return value
        return builder.uitofp(value, context.get_value_type(result))

    return result(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any, count: Any) -> Any:
    """Write the first min(count, LANES) lanes at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, stored = _address(context, builder, array, *arguments[:2])
        lanes = arguments[2]
        if not isinstance(array.dtype, types.Float):
            lanes = builder.fptoui(lanes, stored)
        whole = builder.icmp_signed(">=", arguments[3], arguments[3].type(LANES))
        with builder.if_else(whole, likely=True) as (then, otherwise):
            with then:
                builder.store(lanes, pointer, align=1)
            with otherwise:
                operands = [lanes, pointer, _I32(1), _first_lanes(builder, arguments[3])]
                _call(builder, "llvm.masked.store.{}.p0", ir.VoidType(), operands, stored)

    if value != _vector_of(array):
        return None
    return types.none(array, types.intp, value, types.intp), emit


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
        return _call(builder, "llvm.fmuladd.{}", operands[0].type, operands, operands[0].type)

    return result(a, b, c), emit


@intrinsic
def sqrt(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        return _call(builder, "llvm.sqrt.{}", kind, list(arguments), kind)

    return vector(vector), emit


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
        overload(function)(choose)


_define_operator([operator.add, operator.iadd], ir.IRBuilder.fadd, compares=False)
_define_operator([operator.sub, operator.isub], ir.IRBuilder.fsub, compares=False)
_define_operator([operator.mul, operator.imul], ir.IRBuilder.fmul, compares=False)
_define_operator([operator.truediv], ir.IRBuilder.fdiv, compares=False)
_define_operator([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), compares=True)
_define_operator([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), compares=True)
_define_operator([operator.eq], lambda b, x, y: b.fcmp_ordered("==", x, y), compares=True)
