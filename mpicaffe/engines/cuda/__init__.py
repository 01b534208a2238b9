"""The GPU engine: CuPy's arrays, our own kernels, cuDNN and cuBLAS. See docs/gpu.md."""

from mpicaffe.engines.cuda.engine import CudaEngine

__all__ = ["CudaEngine"]
