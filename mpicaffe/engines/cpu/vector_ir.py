"""LLVM instructions on vectors, for the intrinsics in this package."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _FEATURES
HAS_AVX2 = "+avx2" in _FEATURES and "+fma" in _FEATURES
LANES = 16 if HAS_AVX512 else 8

I32 = ir.IntType(32)


def vector_type(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def data_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def step(builder: Any, pointer: Any, stride: Any, count: int) -> Any:
    return builder.gep(pointer, [builder.mul(stride, stride.type(count))])


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), None))


def call(builder: Any, name: str, result: Any, arguments: list[Any], vector: Any) -> Any:
    """An LLVM intrinsic, with the vector's type in place of {} in its name."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    name = name.format(f"v{LANES}{vector.element.intrinsic_name}")
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, "llvm.fmuladd.{}", a.type, [a, b, c], a.type)


def at_least(builder: Any, value: Any, floor: Any) -> Any:
    """A maximum that lets NaN through."""
    return builder.select(builder.fcmp_ordered("<", value, floor), floor, value)


def rectify(builder: Any, value: Any) -> Any:
    """A ReLU. As in Caffe, NaN stays and -inf becomes NaN."""
    return builder.fsub(value, smaller(builder, value, ir.Constant(value.type, None)))


def smaller(builder: Any, a: Any, b: Any) -> Any:
    """`b` if either is NaN."""
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def magnitude(builder: Any, value: Any) -> Any:
    return call(builder, "llvm.fabs.{}", value.type, [value], value.type)


def falls_short(builder: Any, value: Any, mask: Any = None) -> Any:
    """Whether any lane is negative or NaN."""
    lanes = builder.fcmp_unordered("<", value, ir.Constant(value.type, None))
    lanes = lanes if mask is None else builder.and_(lanes, mask)
    return cgutils.is_not_null(builder, builder.bitcast(lanes, ir.IntType(LANES)))


def prefetch(builder: Any, pointer: Any, level: int = 1) -> None:
    """Into that level of cache."""
    pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [pointer, I32(0), I32(4 - level), I32(1)])


@contextmanager
def rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Yields the index. Unrolled, a loop that needs all the registers would spill some."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        last = builder.basic_block
    hint = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    identity = ir.MDValue(builder.module, [], name=str(len(builder.module.metadata)))
    identity.operands = (identity, hint)
    last.terminator.set_metadata("llvm.loop", identity)


def opaque(builder: Any, value: Any) -> Any:
    """The same value, at no cost, but the optimiser no longer knows where it came from."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], False)


def first_lanes(builder: Any, count: Any) -> Any:
    """The mask of lanes below `count`."""
    count = builder.select(_is_whole(builder, count), count.type(LANES), count)
    lanes = ir.Constant(vector_type(I32), list(range(LANES)))
    return builder.icmp_signed("<", lanes, broadcast(builder, builder.trunc(count, I32)))


def load(builder: Any, pointer: Any, mask: Any = None) -> Any:
    vector = vector_type(pointer.type.pointee)
    pointer = builder.bitcast(pointer, vector.as_pointer())
    if mask is None:
        return builder.load(pointer, align=1)
    operands = [pointer, I32(1), mask, ir.Constant(vector, None)]
    return call(builder, "llvm.masked.load.{}.p0", vector, operands, vector)


def store(builder: Any, pointer: Any, value: Any, mask: Any = None) -> None:
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    if mask is None:
        builder.store(value, pointer, align=1)
    else:
        operands = [value, pointer, I32(1), mask]
        call(builder, "llvm.masked.store.{}.p0", ir.VoidType(), operands, value.type)


# Masks are slow without AVX-512, so whole vectors branch around them.
def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    slot = cgutils.alloca_once(builder, vector_type(pointer.type.pointee))
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            builder.store(load(builder, pointer), slot)
        with partial:
            builder.store(load(builder, pointer, first_lanes(builder, count)), slot)
    return builder.load(slot)


def store_first(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    with builder.if_else(_is_whole(builder, count), likely=True) as (whole, partial):
        with whole:
            store(builder, pointer, value)
        with partial:
            store(builder, pointer, value, first_lanes(builder, count))


def _is_whole(builder: Any, count: Any) -> Any:
    return builder.icmp_signed(">=", count, count.type(LANES))
