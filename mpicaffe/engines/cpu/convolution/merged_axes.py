"""Convolutions that are 2-D ones on the same memory, such as 1-D, 1x3x3 and 3x1x1."""

from dataclasses import replace
from functools import cached_property

from numpy import ndarray

from mpicaffe.engines.cpu.convolution.base import ChannelsLastConvolution
from mpicaffe.engines.layout import Layout, Shape, flat
from mpicaffe.engines.operations import Convolution, ConvolutionSpec

_IDLE = (1, 1, 0)  # the kernel, stride and pad of an axis whose positions do not meet


def as_two_axes(spec: ConvolutionSpec) -> ConvolutionSpec | None:
    """Idle axes merge with each other, and leading ones with the images. None if more remain."""
    images, channels, *sizes = spec.input_shape
    axes: list[Shape] = []
    for axis in zip(sizes, spec.kernel, spec.stride, spec.pad, spec.dilation, strict=True):
        if axis[1:4] != _IDLE:
            axes.append(axis)
        elif not axes:
            images *= axis[0]
        elif axis[0] > 1:
            before = axes.pop()[0] if axes[-1][1:4] == _IDLE else 1
            axes.append((before * axis[0], *_IDLE, 1))
    if len(axes) > 2:
        return None
    image, kernel, stride, pad, dilation = zip(
        *[(1, *_IDLE, 1)] * (2 - len(axes)), *axes, strict=True
    )
    shape = (images, channels, *image)
    return replace(
        spec, input_shape=shape, kernel=kernel, stride=stride, pad=pad, dilation=dilation
    )


class MergedAxes(ChannelsLastConvolution):
    @property
    def name(self) -> str:  # type: ignore[override]
        return self._inner.name

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        spec = self._inner.spec
        x, y = _seen_as(x, spec.input_shape), _seen_as(y, spec.output_shape)
        self._inner.forward(x, weights.reshape(spec.weight_shape), bias, y)

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        spec = self._inner.spec
        self._inner.backward(
            _seen_as(x, spec.input_shape),
            weights.reshape(spec.weight_shape),
            _seen_as(dy, spec.output_shape),
            None if dx is None else _seen_as(dx, spec.input_shape),
            None if dweights is None else dweights.reshape(spec.weight_shape),
        )

    @cached_property
    def _inner(self) -> Convolution:
        spec = as_two_axes(self.spec)
        assert spec is not None
        return self.engine.prepare(spec)


def _seen_as(array: ndarray, shape: Shape) -> ndarray:
    return Layout.CHANNELS_LAST.view(flat(array), shape)
