"""Narrow groups with several times as many outputs as inputs, such as a depthwise convolution with
a channel multiplier. On an input that repeats each group, they are groups of the same width.
"""

import math
from dataclasses import replace

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Engine
from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.cpu.shuffle import gather_channels
from mpicaffe.engines.cpu.simd import LANES
from mpicaffe.engines.operations import ConvolutionSpec


def has_multiplier(spec: ConvolutionSpec) -> bool:
    """Where a group's outputs fill a vector, a direct convolution wastes nothing."""
    inputs, outputs = spec.weight_shape[1], spec.outputs // spec.groups
    return spec.groups > 1 and inputs < outputs < LANES and LANES % inputs == 0 == outputs % inputs


class MultiplierConvolution(ChannelsLastConvolution):
    name = "narrow groups, repeated"

    def __init__(self, spec: ConvolutionSpec, engine: Engine) -> None:
        super().__init__(spec, engine)
        (images, channels, *image), width = spec.input_shape, spec.weight_shape[1]
        shape, times = (images, spec.outputs, *image), spec.outputs // channels
        self._inner = engine.prepare(replace(spec, input_shape=shape, groups=spec.groups * times))
        originals = np.arange(channels).reshape(-1, 1, width)
        self._originals = originals.repeat(times, axis=1).reshape(1, -1)
        copies = np.arange(spec.outputs).reshape(-1, times, width)
        self._copies = copies.swapaxes(0, 1).reshape(times, -1)

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        wide = self._wide("repeated")
        gather_channels(self.engine, x, self._originals, wide)
        self._inner.forward(wide, weights, bias, y)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        wide, changes = self._wide("repeated"), self._wide("repeated gradient")
        if dweights is not None:
            gather_channels(self.engine, x, self._originals, wide)
        self._inner.backward(wide, weights, dy, None if dx is None else changes, dweights)
        if dx is not None:
            gather_channels(self.engine, changes, self._copies, dx)

    def _wide(self, slot: str) -> ndarray:
        shape = self._inner.spec.input_shape
        return self.layout.view(scratch(slot, math.prod(shape), self.engine.dtype), shape)
