"""Rearranging the channels of channels-last images."""

from functools import cached_property

import numpy as np
from numba import uintp
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.jit import kernel, parts_for, share
from mpicaffe.engines.cpu.simd import prefetch
from mpicaffe.engines.layout import flat
from mpicaffe.engines.operations import shuffle

_LINE = 16  # elements in a cache line


class Shuffle(shuffle.Shuffle):
    name = "compiled"

    def forward(self, x: ndarray, y: ndarray) -> None:
        gather_channels(self.engine, x, self._orders[0], y)

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        gather_channels(self.engine, dy, self._orders[1], dx)

    @cached_property
    def _orders(self) -> list[ndarray]:
        channels, groups = np.arange(self.spec.channels), self.spec.groups
        return [channels.reshape(shape).T.reshape(1, -1) for shape in ((groups, -1), (-1, groups))]


def gather_channels(engine: Engine, source: ndarray, order: ndarray, target: ndarray) -> None:
    """Each channel of the target is the sum of the source's that its column of `order` names."""
    if target.size:
        parts, order = parts_for(engine, target.size), np.ascontiguousarray(order)
        _gather(parts, flat(source), source.shape[1], order, flat(target))


@kernel
def _gather(
    part: int, parts: int, source: ndarray, channels: int, order: ndarray, target: ndarray
) -> None:
    """Two pixels share each look-up. An odd last one is done twice."""
    terms, width = order.shape
    first, stop = share(len(target) // width, part, parts)
    for pixel in range(first, stop, 2):
        other = min(pixel + 1, stop - 1)
        a, b = source[pixel * channels :], source[other * channels :]
        to_a, to_b = target[pixel * width :], target[other * width :]
        for c in range(0, 2 * channels, _LINE):
            prefetch(a, 6 * channels + c)
        for c in range(0, 2 * width, _LINE):
            prefetch(to_a, 6 * width + c)
        for c in range(width):
            at = uintp(order[0, c])
            to_a[c], to_b[c] = a[at], b[at]
        for term in range(1, terms):
            for c in range(width):
                at = uintp(order[term, c])
                to_a[c], to_b[c] = to_a[c] + a[at], to_b[c] + b[at]
