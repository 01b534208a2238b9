"""A strided convolution as a plain one, with each phase of the stride as channels of its own.

With a stride of s, each block of s x s pixels becomes one pixel (space to depth), and each block of
the filter one tap. A filter that is not made of whole blocks is filled up with zeros.
A Deconvolution is the same run backward: a small plain filter, and then depth to space.
"""

import functools
import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.im2col import Im2colConvolution
from mpicaffe.engines.cpu.convolution.rearranging import (
    NOWHERE,
    Offsets,
    Rearrangement,
    offsets,
    room,
)
from mpicaffe.engines.cpu.derived import derived
from mpicaffe.engines.cpu.scratch import scratch
from mpicaffe.engines.layout import Shape, flat
from mpicaffe.engines.operations import Convolution, ConvolutionSpec


class _Taps(NamedTuple):
    """Indices in one output's filter."""

    sources: ndarray  # of the plain filter's weights, in the strided one
    places: ndarray  # the reverse
    zeros: ndarray  # those that were added to the plain one


def phase_spec(spec: ConvolutionSpec) -> ConvolutionSpec | None:
    """The plain convolution of the phases, if `spec` has a stride that skips no pixel."""
    images, channels = spec.input_shape[:2]
    axes = list(zip(spec.kernel, spec.stride, strict=True))
    if max(spec.stride) == 1 or max(spec.dilation) > 1 or any(k < s for k, s in axes):
        return None
    kernel = tuple(-(-k // s) for k, s in axes)
    sizes = (size + k - 1 for size, k in zip(spec.output_shape[2:], kernel, strict=True))
    shape = (images, channels * math.prod(spec.stride), *sizes)
    return replace(spec, input_shape=shape, kernel=kernel, stride=(1, 1), pad=(0, 0))


class PhaseConvolution(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self._plain.name} by phase"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        if not self.spec.transposed and self._would_spread(x):
            return Im2colConvolution(self.spec, self.engine).forward(x, weights, bias, y)
        phases = self._room("x")
        self._to_depth(x, phases)
        self._plain.forward(phases, self._filters(weights), bias, y)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        if self.spec.transposed and dx is not None and self._would_spread(dy):
            return Im2colConvolution(self.spec, self.engine).backward(x, weights, dy, dx, dweights)
        phases, shape = self._room("x"), self._plain.spec.weight_shape
        dfilters = None if dweights is None else scratch("phase dweights", shape, x.dtype)
        gradient = None if dx is None else self._room("dx")
        if dweights is not None:
            self._to_depth(x, phases)
        # Only dx reads the weights.
        filters = scratch("phase weights", shape, x.dtype) if dx is None else self._filters(weights)
        self._plain.backward(phases, filters, dy, gradient, dfilters)
        if dx is not None and gradient is not None:
            self._to_space(gradient, dx)
        if dweights is not None and dfilters is not None:
            _take(dfilters, self._taps.places, dweights)

    def _would_spread(self, values: ndarray) -> bool:
        """Whether the filter's added zeros would take a NaN or an infinity beyond its windows."""
        return len(self._taps.zeros) > 0 and not math.isfinite(np.einsum("i->", flat(values)))

    @cached_property
    def _plain(self) -> Convolution:
        spec = phase_spec(self.spec)
        assert spec is not None
        return self.engine.prepare(spec)

    def _room(self, slot: str) -> ndarray:
        return room(slot, self._plain.spec.input_shape, self.engine.dtype)

    @cached_property
    def _taps(self) -> _Taps:
        return _tap_tables(self.spec.weight_shape[1:], self.spec.stride)

    def _filters(self, weights: ndarray) -> ndarray:
        def fill(filters: ndarray) -> None:
            _take(weights, self._taps.sources, filters)
            filters.reshape(len(filters), -1)[:, self._taps.zeros] = 0

        how, shape = ("phases", self.spec.stride), self._plain.spec.weight_shape
        return derived(weights, how, shape, fill, "phase weights")

    @cached_property
    def _to_depth(self) -> Rearrangement:
        return Rearrangement(self.engine, self._axes(), self.spec.weight_shape[1])

    @cached_property
    def _to_space(self) -> Rearrangement:
        axes = [pair[::-1] for pair in self._axes()]
        return Rearrangement(self.engine, axes, self.spec.weight_shape[1])

    def _axes(self) -> list[Offsets]:
        """Where each pixel's groups lie in the image, and among the phases.

        A pixel of those holds groups x rows of the block x its columns x the group's channels.
        """
        spec, (images, channels, height, width) = self.spec, self.spec.input_shape
        _, deep, rows, columns = self._plain.spec.input_shape
        span, image, group = spec.weight_shape[1], np.arange(images), np.arange(spec.groups)
        down = self._axis(0, width * channels, columns * deep, spec.stride[1] * span)
        across = self._axis(1, channels, deep, span)
        by_group = (group * span, group * (deep // spec.groups))
        in_space, in_depth = (
            np.add.outer(*pair).ravel() for pair in zip(across, by_group, strict=True)
        )
        whole = (image * height * width * channels, image * rows * columns * deep)
        return [whole, down, (in_space, in_depth)]

    def _axis(self, axis: int, pixel_step: int, block_step: int, phase_step: int) -> Offsets:
        size, blocks = self.spec.input_shape[2 + axis], self._plain.spec.input_shape[2 + axis]
        stride, pad = self.spec.stride[axis], self.spec.pad[axis]
        padded = np.arange(max(blocks * stride, pad + size))
        block, phase = np.divmod(padded, stride)
        in_depth = np.where(block < blocks, block * block_step + phase * phase_step, NOWHERE)
        return offsets(padded - pad, size, pixel_step), in_depth


@functools.lru_cache(maxsize=64)
def _tap_tables(shape: Shape, stride: Shape) -> _Taps:
    (channels, height, width), (down, across) = shape, stride
    indices = np.arange(math.prod(shape)).reshape(shape)
    whole = np.pad(indices, [(0, 0), (0, -height % down), (0, -width % across)], constant_values=-1)
    blocks = whole.reshape(channels, -1, down, whole.shape[2] // across, across)
    sources = blocks.transpose(2, 4, 0, 1, 3).ravel()
    return _Taps(sources, np.argsort(sources)[-indices.size :], np.flatnonzero(sources < 0))


def _take(source: ndarray, table: ndarray, target: ndarray) -> None:
    """Any mode but the default spares NumPy a copy of the result."""
    count = len(source)
    source.reshape(count, -1).take(table, axis=1, out=target.reshape(count, -1), mode="clip")
