"""The modules of CuPy, with no name that the real ones lack: test_libraries.py checks that."""

from types import ModuleType

import numpy as np

from tests.support.fake_gpu import arrays, kernels, nccl, timeline
from tests.support.fake_gpu.timeline import CUDARuntimeError, local, machine

_RUNTIME_VERSION = 13000


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


def _device_count():
    if machine.driver < _RUNTIME_VERSION:
        raise CUDARuntimeError(35)
    if not machine.visible():
        raise CUDARuntimeError(100)
    return len(machine.visible())


def _set_device(device):
    if not 0 <= device < _device_count():
        raise CUDARuntimeError(101)
    local.device = device


def _free(ptr):
    if machine.visible()[local.device] in machine.busy:
        raise CUDARuntimeError(46)


def _properties(device):
    return {
        "name": b"Stand-in",
        "uuid": bytes([machine.visible()[device]] * 16),
        "major": machine.major,
        "minor": 0,
        "totalGlobalMem": 1 << 33,
        "sharedMemPerBlock": 49152,
        "regsPerBlock": 65536,
        "warpSize": 32,
        "maxThreadsPerBlock": 1024,
        "maxThreadsDim": (1024, 1024, 64),
        "maxGridSize": (2**31 - 1, 65535, 65535),
        "clockRate": 1000000,
        "totalConstMem": 65536,
        "textureAlignment": 512,
        "deviceOverlap": 1,
        "multiProcessorCount": 1,
        "kernelExecTimeoutEnabled": 0,
    }


_runtime = _module(
    "cupy.cuda.runtime",
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=_device_count,
    driverGetVersion=lambda: machine.driver,
    setDevice=_set_device,
    free=_free,
    memGetInfo=lambda: ((1 << 33) - timeline.MemoryPool().total_bytes(), 1 << 33),
    getDeviceProperties=_properties,
    cudaDevAttrMaxPitch=11,
    deviceGetAttribute=lambda attrib, device: {11: 2**31 - 1}[attrib],
    deviceGetPCIBusId=lambda device: f"0000:{machine.visible()[device]:02X}:00.0",
)
_driver = _module(
    "cupy.cuda.driver",
    occupancyMaxActiveBlocksPerMultiprocessor=lambda func, blockSize, dynamicSMemSize: 3,
)
_cuda = _module(
    "cupy.cuda",
    driver=_driver,
    get_elapsed_time=lambda start_event, end_event: end_event._time - start_event._time,
    runtime=_runtime,
    Stream=timeline.Stream,
    Event=timeline.Event,
    Graph=timeline.Graph,
    MemoryPool=timeline.MemoryPool,
    set_allocator=lambda allocator: None,  # each array has guards of its own anyway
    using_allocator=timeline.using_allocator,
    get_current_stream=timeline.current_stream,
    alloc_pinned_memory=lambda size: bytearray(size + -size % 512),
)
_cupy = _module(
    "cupy",
    cuda=_cuda,
    ndarray=arrays.ndarray,
    asarray=arrays.asarray,
    RawModule=kernels.RawModule,
    get_default_memory_pool=timeline.MemoryPool,
    **{name: arrays.function(name) for name in arrays.FUNCTIONS},
    **{name: arrays.Ufunc(name) for name in arrays.UFUNCS},
    **{name: getattr(np, name) for name in ("float32", "float64", "int32", "int64", "inf")},
)
MODULES = {"cupy": _cupy, "cupy.cuda": _cuda, "cupy.cuda.runtime": _runtime, "cupy.cuda.nccl": nccl}
