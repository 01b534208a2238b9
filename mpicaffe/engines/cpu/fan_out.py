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
def fan_out(
    typing: Any, body: Any, launcher: Any, first: Any, stop: Any, parts: Any, arguments: Any
) -> Any:
    """Call body(part, parts, *arguments) for each part from `first` up to `stop`.

    `launcher` is the address of GOMP_parallel, or 0 to stay on this thread.
    """
    compiled = body.dispatcher.get_compile_result(types.none(types.intp, types.intp, *arguments))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        context.add_linking_libs([compiled.library])
        address, start, end = values[1:4]
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[2:]))
        worker = _define_worker(context, builder.module, compiled, job.type)
        opaque = builder.bitcast(job, _POINTER)
        with builder.if_else(cgutils.is_null(builder, address)) as (alone, together):
            with alone:
                builder.call(worker, [opaque])
            with together:
                launch = builder.inttoptr(address, _GOMP_PARALLEL.as_pointer())
                threads = builder.trunc(builder.sub(end, start), _I32)
                builder.call(launch, [worker, opaque, threads, _I32(0)])

    return types.none(body, *[types.intp] * 4, arguments), emit


def _define_worker(context: Any, module: Any, compiled: Any, job_type: Any) -> Any:
    """Each thread claims parts until none is left, so a short team still does them all."""
    worker = ir.Function(module, _WORKER, module.get_unique_name("worker"))
    worker.linkage = "internal"
    entry, claim, work, done = (worker.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(entry)
    job = builder.bitcast(worker.args[0], job_type)
    counter, *fields = (cgutils.gep_inbounds(builder, job, 0, index) for index in range(4))
    stop, parts, packed = map(builder.load, fields)
    builder.branch(claim)

    builder.position_at_end(claim)
    part = builder.atomic_rmw("add", counter, stop.type(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", part, stop), work, done)

    builder.position_at_end(work)
    arguments = [part, parts, *cgutils.unpack_tuple(builder, packed)]
    context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)
    builder.branch(claim)

    builder.position_at_end(done)
    builder.ret_void()
    return worker
