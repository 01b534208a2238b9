"""Compiling kernels with numba, on first use, into a cache on disk."""

import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

_OPTIONS = {"nogil": True, "error_model": "numpy"}
# Numba notices an edit to a kernel's own file, but not to the vector code inlined into it.
_SIMD_VERSION = zlib.crc32(Path(__file__).with_name("simd.py").read_bytes())

inline: Callable[[Callable[..., Any]], Any] = numba.njit(inline="always", **_OPTIONS)


class Kernel:
    """A function compiled once for each combination of array types.

    Each combination gets cache files of its own: jobs that add different signatures to one
    numba cache at the same moment can leave its index pointing at each other's code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: dict[str, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = "".join([item.dtype.char for item in arguments if type(item) is np.ndarray])
        if key not in self._compiled:
            self._compiled[key] = self._compile(key)
        return self._compiled[key](*arguments)

    def _compile(self, key: str) -> Any:
        source = self._function
        copy = types.FunctionType(source.__code__, source.__globals__, source.__name__)
        copy.__qualname__ = f"{source.__name__}_{key.encode().hex()}_{_SIMD_VERSION:x}"
        try:
            return numba.njit(cache=True, **_OPTIONS)(copy)
        except RuntimeError:  # no folder to write a cache in
            return numba.njit(**_OPTIONS)(copy)


kernel = Kernel
