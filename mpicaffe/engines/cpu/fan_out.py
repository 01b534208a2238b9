"""The numba intrinsic that hands a kernel's parts to OpenMP's threads.

Numba's own `prange` would compile every kernel a second time, and much more slowly.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_POINTER = ir.IntType(8).as_pointer()
_I32 = ir.IntType(32)
_WORKER = ir.FunctionType(ir.VoidType(), [_POINTER])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_WORKER.as_pointer(), _POINTER, _I32, _I32])


@intrinsic
def fan_out(typing: Any, launcher: Any, parts: Any, arguments: Any) -> Any:
    """Within `entry(launcher, part, parts, arguments)`: call `entry(0, part, ...)` for each part.

    `launcher` is the address of GOMP_parallel.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, count, packed = values
        fields = cgutils.make_anonymous_struct(builder, [count.type(0), count, packed])
        job = cgutils.alloca_once_value(builder, fields)
        worker = _define_worker(context, builder.function, arguments, job.type)
        launch = builder.inttoptr(address, _GOMP_PARALLEL.as_pointer())
        threads = builder.trunc(count, _I32)
        builder.call(launch, [worker, builder.bitcast(job, _POINTER), threads, _I32(0)])

    return types.none(types.intp, types.intp, arguments), emit


def _define_worker(context: Any, entry: Any, arguments: Any, job_type: Any) -> Any:
    """Each thread claims parts until none is left, so a short team still does them all."""
    worker = ir.Function(entry.module, _WORKER, entry.module.get_unique_name("worker"))
    worker.linkage = "internal"
    start, claim, work, done = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(start)
    job = builder.bitcast(worker.args[0], job_type)
    counter, *fields = (cgutils.gep_inbounds(builder, job, 0, index) for index in range(3))
    parts, packed = map(builder.load, fields)
    builder.branch(claim)

    builder.position_at_end(claim)
    part = builder.atomic_rmw("add", counter, parts.type(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", part, parts), work, done)

    builder.position_at_end(work)
    kinds, values = (*[types.intp] * 3, arguments), (parts.type(0), part, parts, packed)
    context.call_conv.call_function(builder, entry, types.none, kinds, values, attrs=("noinline",))
    builder.branch(claim)

    builder.position_at_end(done)
    builder.ret_void()
    return worker
