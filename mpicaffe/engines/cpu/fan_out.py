"""The numba intrinsic that hands a kernel's parts to OpenMP's threads.

Numba's own `prange` would compile every kernel a second time, and much more slowly.
"""

import ctypes
import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_POINTER = ir.IntType(8).as_pointer()
_I32 = ir.IntType(32)
_WORKER = ir.FunctionType(ir.VoidType(), [_POINTER])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_WORKER.as_pointer(), _POINTER, _I32, _I32])
_QUERY = ir.FunctionType(_I32, [])
_FUNCTIONS = {
    "GOMP_parallel": _GOMP_PARALLEL,
    "omp_get_thread_num": _QUERY,
    "omp_get_num_threads": _QUERY,
}
_TABLE = ir.LiteralStructType([kind.as_pointer() for kind in _FUNCTIONS.values()])
_addresses = (ctypes.c_void_p * len(_FUNCTIONS))()


@functools.cache
def openmp_launcher() -> int:
    """For `fan_out`, or 0 without OpenMP."""
    for name in ("libgomp.so.1", "libomp.so", "libomp.dylib"):
        try:
            library = ctypes.CDLL(name)
            _addresses[:] = [ctypes.cast(library[each], ctypes.c_void_p) for each in _FUNCTIONS]
        except (OSError, AttributeError):
            continue
        return ctypes.addressof(_addresses)
    return 0


@intrinsic
def fan_out(typing: Any, launcher: Any, parts: Any, arguments: Any) -> Any:
    """In `entry(launcher, part, parts, arguments)`: call `entry(0, part, ...)` for each part."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, count, packed = values
        table = builder.load(builder.inttoptr(address, _TABLE.as_pointer()))
        launch, *queries = cgutils.unpack_tuple(builder, table, len(_FUNCTIONS))
        fields = cgutils.make_anonymous_struct(builder, [*queries, count, packed])
        job = cgutils.alloca_once_value(builder, fields)
        worker = _define_worker(context, builder.function, arguments, job.type)
        threads = builder.trunc(count, _I32)
        builder.call(launch, [worker, builder.bitcast(job, _POINTER), threads, _I32(0)])

    return types.none(types.intp, types.intp, arguments), emit


def _define_worker(context: Any, entry: Any, arguments: Any, job_type: Any) -> Any:
    """Thread t always does part t, and so finds that part's data in its own cache.

    A team that is short of threads goes round again.
    """
    worker = ir.Function(entry.module, _WORKER, entry.module.get_unique_name("worker"))
    worker.linkage = "internal"
    builder = ir.IRBuilder(worker.append_basic_block())
    job = builder.load(builder.bitcast(worker.args[0], job_type))
    *queries, parts, packed = cgutils.unpack_tuple(builder, job, len(job.type))
    thread, team = (builder.zext(builder.call(query, []), parts.type) for query in queries)
    kinds = (*[types.intp] * 3, arguments)
    with cgutils.for_range_slice(builder, thread, parts, team) as (part, _):
        values = parts.type(0), part, parts, packed
        context.call_conv.call_function(
            builder, entry, types.none, kinds, values, attrs=("noinline",)
        )
    builder.ret_void()
    return worker
