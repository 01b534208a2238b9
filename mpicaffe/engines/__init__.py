"""Arithmetic on arrays. Engines know nothing of protobuf, blobs or layers."""

import numpy as np

from mpicaffe.engines.base import Engine

ENGINE_NAMES = ("tuned", "portable", "reference")  # on the CPU
CPU_PRECISIONS = ("float32", "float64")
GPU_PRECISIONS = (*CPU_PRECISIONS, "tf32", "bfloat16", "float16")


def create_engine(
    name: str = "tuned", dtype: str = "float32", threads: int = 1, *, device: int = 0
) -> Engine:
    """`portable` is another name for `tuned`, and `cuda` runs on the GPU `device`.

    Each is imported on first use.
    """
    if name == "cuda":
        if dtype not in GPU_PRECISIONS:
            raise ValueError(f"unknown precision {dtype!r}")
        from mpicaffe.engines.cuda import CudaEngine

        return CudaEngine(dtype, threads, device)
    if name not in ENGINE_NAMES:
        raise ValueError(f"unknown engine {name!r}")
    if name == "reference":
        return Engine(np.dtype(dtype), threads)
    from mpicaffe.engines.cpu import CpuEngine

    return CpuEngine(np.dtype(dtype), threads)
