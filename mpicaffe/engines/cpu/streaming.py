"""Loads and stores for arrays that a kernel runs through once, from front to back.

A processor's own prefetcher stops at every page, which costs one core a quarter of its bandwidth.
"""

from typing import Any

from numpy import ndarray

from mpicaffe.engines.cpu.jit import inline
from mpicaffe.engines.cpu.simd import load, prefetch, store

AHEAD = 512  # elements


@inline
def read(array: ndarray, index: int, count: int) -> Any:
    prefetch(array, index + AHEAD)
    return load(array, index, count)


@inline
def write(array: ndarray, index: int, value: Any, count: int) -> None:
    prefetch(array, index + AHEAD)
    store(array, index, value, count)
