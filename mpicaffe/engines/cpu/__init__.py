"""The tuned CPU engine: channels-last arrays, compiled kernels, and oneDNN where it exists."""

from mpicaffe.engines.cpu.engine import CpuEngine

__all__ = ["CpuEngine"]
