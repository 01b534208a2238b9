"""A dilated convolution as a plain one, on a mosaic of the image's interleaved sub-grids.

With a dilation of d, every d-th output reads only every d-th input. These sub-grids are laid side
by side, with the zeros of their padding between them, which neighbours share. So however small
they are, Winograd's tiles run on across them. The outputs that straddle two are dropped.
"""

import functools
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.cpu.convolution.rearranging import Rearrangement, offsets, room
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_X, _Y = range(2)  # the two sides of a convolution


def mosaic_spec(spec: ConvolutionSpec) -> ConvolutionSpec | None:
    """The plain convolution of the mosaic, if `spec` is dilated and has no stride."""
    if max(spec.dilation) == 1 or max(spec.stride) > 1:
        return None
    shape = (*spec.input_shape[:2], *(len(inputs) for inputs, _ in _axes(spec)))
    count = len(spec.kernel)
    return replace(spec, input_shape=shape, pad=(0,) * count, dilation=(1,) * count)


class MosaicConvolution(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self._plain.name} on sub-grids"

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        inputs, outputs = self._room("x", _X), self._room("y", _Y)
        self._spread[_X](x, inputs)
        self._plain.forward(inputs, weights, bias, outputs)
        self._collect[_Y](outputs, y)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        inputs, outputs = self._room("x", _X), self._room("y", _Y)
        if dweights is not None:
            self._spread[_X](x, inputs)
        self._spread[_Y](dy, outputs)
        gradient = None if dx is None else self._room("dx", _X)
        self._plain.backward(inputs, weights, outputs, gradient, dweights)
        if dx is not None and gradient is not None:
            self._collect[_X](gradient, dx)

    @cached_property
    def _plain(self) -> Convolution:
        spec = mosaic_spec(self.spec)
        assert spec is not None
        return self.engine.prepare(spec)

    def _room(self, slot: str, side: int) -> ndarray:
        return room(slot, _shapes(self._plain.spec)[side], self.engine.dtype)

    @cached_property
    def _spread(self) -> list[Rearrangement]:
        """For each side, into the mosaic."""
        sides = zip(_shapes(self.spec), zip(*_axes(self.spec), strict=True), strict=True)
        return [self._gather(shape, tables) for shape, tables in sides]

    @cached_property
    def _collect(self) -> list[Rearrangement]:
        """And out of it."""
        sides = zip(_shapes(self.spec), zip(*_axes(self.spec), strict=True), strict=True)
        return [
            self._gather(mosaic, tuple(map(_inverse, tables, shape[2:])))
            for mosaic, (shape, tables) in zip(_shapes(self._plain.spec), sides, strict=True)
        ]

    def _gather(self, shape: Shape, tables: tuple[ndarray, ...]) -> Rearrangement:
        """From an array of `shape`, the pixels that the tables name."""
        images, channels, *sizes = shape
        axes, source, target = [], channels, channels
        for table, size in zip(
            [*tables[::-1], np.arange(images)], [*sizes[::-1], images], strict=True
        ):
            axes.append((offsets(table, size, source), np.arange(len(table)) * target))
            source, target = source * size, target * len(table)
        return Rearrangement(self.engine, axes[::-1], channels)


def _shapes(spec: ConvolutionSpec) -> tuple[Shape, Shape]:
    return spec.input_shape, spec.output_shape


def _axes(spec: ConvolutionSpec) -> list[tuple[ndarray, ndarray]]:
    return list(map(_lay_out, spec.input_shape[2:], spec.kernel, spec.pad, spec.dilation))


@functools.lru_cache(maxsize=1024)
def _lay_out(size: int, taps: int, pad: int, dilation: int) -> tuple[ndarray, ndarray]:
    """Along one axis of the mosaic: which input lies at each place, and which output, or -1."""
    results = size + 2 * pad - dilation * (taps - 1)
    inputs: list[int] = []
    outputs: list[int] = []
    for first in range(min(dilation, results)):
        own = range(first, results, dilation)
        read = range(first - pad, own[-1] - pad + taps * dilation, dilation)
        line = [index if 0 <= index < size else -1 for index in read]
        shared = max(n for n in range(taps) if not n or inputs[-n:] == line[:n] == [-1] * n)
        outputs += [-1] * (len(inputs) - shared - len(outputs)) + list(own)
        inputs += line[shared:]
    return np.array(inputs), np.array(outputs)


def _inverse(table: ndarray, size: int) -> ndarray:
    """Where in the table each index below `size` is, or -1."""
    places = np.full(size, -1)
    places[table[table >= 0]] = np.flatnonzero(table >= 0)
    return places
