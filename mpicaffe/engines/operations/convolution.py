"""Convolution over any number of spatial axes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.windows import Index, interior, taps


@dataclass(frozen=True)
class ConvolutionSpec(Spec["Convolution"]):
    input_shape: Shape  # images, channels, then any number of spatial axes
    outputs: int
    groups: int
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    bias: bool
    c_order_only: bool = False  # the arrays are reshaped views, which no other layout allows
    relu: bool = False  # applied in forward; its backward is the caller's
    transposed: bool = False  # for a Deconvolution, whose result is the input's gradient

    @cached_property
    def output_shape(self) -> Shape:
        axes = zip(
            self.input_shape[2:], self.kernel, self.stride, self.pad, self.dilation, strict=True
        )
        sizes = ((size + 2 * p - d * (k - 1) - 1) // s + 1 for size, k, s, p, d in axes)
        return (self.input_shape[0], self.outputs, *sizes)

    @property
    def weight_shape(self) -> Shape:
        return (self.outputs, self.input_shape[1] // self.groups, *self.kernel)

    @property
    def padded_shape(self) -> Shape:
        sizes = zip(self.input_shape[2:], self.pad, strict=True)
        return (*self.input_shape[:2], *(size + 2 * pad for size, pad in sizes))

    @cached_property
    def taps(self) -> list[Index]:
        return list(taps(self.kernel, self.stride, self.dilation, self.output_shape[2:]))


class Convolution(Operation[ConvolutionSpec], ABC):
    @abstractmethod
    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None: ...

    @abstractmethod
    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None: ...

    @abstractmethod
    def backward_bias(self, dy: ndarray, dbias: ndarray) -> None: ...


class TwoPassConvolution(Convolution):
    """For algorithms whose two gradients share no work."""

    def backward(
        self,
        x: ndarray,
        weights: ndarray,
        dy: ndarray,
        dx: ndarray | None,
        dweights: ndarray | None,
    ) -> None:
        if dweights is not None:
            self.backward_weights(x, dy, dweights)
        if dx is not None:
            self.backward_input(dy, weights, dx)

    @abstractmethod
    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None: ...

    @abstractmethod
    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None: ...


class ArrayConvolution(TwoPassConvolution):
    """Matrix products with unfolded images."""

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        y[...] = (self._grouped(weights) @ self._unfold(x)).reshape(y.shape)
        if bias is not None:
            y += bias.reshape(-1, *[1] * len(self.spec.kernel))
        if self.spec.relu:
            self.engine.rectify(y)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        columns = self._grouped(weights).swapaxes(1, 2) @ self._by_group(dy)
        columns = columns.reshape(*dx.shape[:2], -1, *dy.shape[2:])
        padded = self.engine.xp.zeros(self.spec.padded_shape, self.engine.dtype)
        for position, tap in enumerate(self.spec.taps):
            padded[tap] += columns[:, :, position]
        dx[...] = padded[interior(dx.shape, self.spec.pad)]

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        total = self._grouped(dweights)
        total[...] = 0
        for gradient, columns in zip(self._by_group(dy), self._unfold(x), strict=True):
            total += gradient @ columns.swapaxes(1, 2)

    def backward_bias(self, dy: ndarray, dbias: ndarray) -> None:
        dbias[...] = dy.sum(axis=(0, *range(2, dy.ndim)))

    def _unfold(self, x: ndarray) -> ndarray:
        """(images, groups, channels of the group x kernel positions, output positions)"""
        padded = self.engine.xp.zeros(self.spec.padded_shape, self.engine.dtype)
        padded[interior(x.shape, self.spec.pad)] = x
        return self._by_group(self.engine.xp.stack([padded[tap] for tap in self.spec.taps], axis=2))

    def _by_group(self, array: ndarray) -> ndarray:
        positions = math.prod(self.spec.output_shape[2:])
        return array.reshape(len(array), self.spec.groups, -1, positions)

    def _grouped(self, weights: ndarray) -> ndarray:
        return weights.reshape(self.spec.groups, self.spec.outputs // self.spec.groups, -1)


ConvolutionSpec.register("reference", ArrayConvolution)
