"""The GPUs that this process can see. Everything here is safe to call without CuPy or a driver."""

import importlib
from typing import Any

from mpicaffe.errors import UserError, require

_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # the CUDA runtime's error codes
INSTALL = 'pip install ".[cuda13]", or ".[cuda12]" with an NVIDIA driver older than 580'
# Caffe's labels, which scripts look for.
_REPORTED = {
    "Major revision number": "major",
    "Minor revision number": "minor",
    "Name": "name",
    "Total global memory": "totalGlobalMem",
    "Total shared memory per block": "sharedMemPerBlock",
    "Total registers per block": "regsPerBlock",
    "Warp size": "warpSize",
    "Maximum memory pitch": "memPitch",
    "Maximum threads per block": "maxThreadsPerBlock",
    "Maximum dimension of block": "maxThreadsDim",
    "Maximum dimension of grid": "maxGridSize",
    "Clock rate": "clockRate",
    "Total constant memory": "totalConstMem",
    "Texture alignment": "textureAlignment",
    "Concurrent copy and execution": "deviceOverlap",
    "Number of multiprocessors": "multiProcessorCount",
    "Kernel execution timeout": "kernelExecTimeoutEnabled",
}
_TENSOR_CORES = {"tf32": 8, "bfloat16": 8, "float16": 7}  # from these compute capabilities on
_YES_OR_NO = ("deviceOverlap", "kernelExecTimeoutEnabled")


def load_cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        if error.name == "cupy":
            raise UserError(f"CuPy is not installed; install mpicaffe with {INSTALL}") from None
        raise UserError(f"CuPy cannot be imported: {' '.join(str(error).split())}") from None


def device_count() -> int:
    """At least 1, or an error that says what is missing."""
    runtime = load_cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise UserError(_driver_problem(runtime)) from None
        require(error.status == _NO_DEVICE, f"CUDA cannot start: {error}")
        count = 0
    require(count, "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES")
    return count


def set_device(device: int) -> None:
    """Make a GPU this thread's, or say why it cannot be used."""
    runtime = _runtime_with(device)
    try:
        runtime.setDevice(device)
        runtime.free(0)  # creates the context, which a GPU in exclusive mode may refuse
    except runtime.CUDARuntimeError as error:
        raise UserError(f"GPU {device} cannot be used: {error}") from None


def check_device(device: int) -> bool:
    """Whether a GPU can be used. If so it becomes this thread's, and in exclusive mode stays so."""
    try:
        set_device(device)
    except UserError:
        return False
    return True


def find_device(start: int = 0) -> int:
    """The first usable GPU from `start` on, or -1."""
    try:
        count = device_count()
    except UserError:
        return -1
    return next((device for device in range(start, count) if check_device(device)), -1)


def properties(device: int) -> dict[str, Any]:
    """CUDA's `cudaDeviceProp`."""
    return _runtime_with(device).getDeviceProperties(device)


def faster_precisions(device: int) -> list[str]:
    """Those for which a GPU has tensor cores, which float32 does not use."""
    major = properties(device)["major"]
    return [name for name, least in _TENSOR_CORES.items() if major >= least]


def describe(device: int) -> list[str]:
    found, runtime = properties(device), load_cupy().cuda.runtime
    # CuPy's properties have this one only on AMD's GPUs.
    found["memPitch"] = runtime.deviceGetAttribute(runtime.cudaDevAttrMaxPitch, device)
    found["name"] = found["name"].decode()
    for key in _YES_OR_NO:
        found[key] = "Yes" if found[key] else "No"
    for key in ("maxThreadsDim", "maxGridSize"):
        found[key] = ", ".join(map(str, found[key]))
    rows = {"Device id": device} | {label: found[key] for label, key in _REPORTED.items()}
    return [f"{label + ':':<31}{value}" for label, value in rows.items()]


def _runtime_with(device: int) -> Any:
    count = device_count()
    require(0 <= device < count, f"there is no GPU {device}: this process sees {count}, from 0")
    return load_cupy().cuda.runtime


def _driver_problem(runtime: Any) -> str:
    version = runtime.driverGetVersion()
    if not version:
        return "no NVIDIA driver is loaded; install one, or pass --gpus all to the container"
    return (
        f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which is too "
        f"old for this CuPy; update the driver, or install mpicaffe with {INSTALL}"
    )
