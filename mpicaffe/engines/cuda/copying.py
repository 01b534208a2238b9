"""Copies between layouts and between types, in one kernel."""

import functools
from typing import Any

from mpicaffe.engines.cuda.launcher import Launcher, vector_width
from mpicaffe.engines.layout import Shape

_AXES = 4

Axis = tuple[int, int, int]  # its size, and its strides in source and target


def strided_copy(kernels: Launcher, source: Any, target: Any) -> bool:
    """Returns False, and does nothing, if the arrays have too many axes."""
    if not target.size:
        return True
    strides = (tuple(s // array.itemsize for s in array.strides) for array in (source, target))
    *outer, inner = _merged_axes(target.shape, *strides)
    if len(outer) >= _AXES:
        return False
    width = vector_width(inner[0], source, target) if inner[1:] == (1, 1) else 1
    if any(stride % width for axis in outer for stride in axis[1:]):
        width = 1
    axes = [(size, a // width, b // width) for size, a, b in outer]
    axes = [(1, 0, 0)] * (_AXES - 1 - len(axes)) + axes + [(inner[0] // width, *inner[1:])]
    sizes, reading, writing = zip(*axes, strict=True)
    arguments = (*sizes[1:], *reading, *writing, source, target)
    kernels.each("strided_copy", target.size, *arguments, width=width)
    return True


@functools.lru_cache(maxsize=4096)
def _merged_axes(shape: Shape, source: Shape, target: Shape) -> tuple[Axis, ...]:
    """In the target's memory order, with neighbours that are dense in both arrays made one."""
    axes = [axis for axis in zip(shape, source, target, strict=True) if axis[0] != 1]
    merged: list[Axis] = []
    for size, reading, writing in sorted(axes, key=lambda axis: -abs(axis[2])):
        if merged and merged[-1][1:] == (size * reading, size * writing):
            size *= merged.pop()[0]
        merged.append((size, reading, writing))
    return tuple(merged) or ((1, 1, 1),)
