"""Pooling and local response normalisation. cuDNN's pooling rounds its sizes the other way."""

import math

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.launcher import vector_width
from mpicaffe.engines.cuda.operation import OnDevice


class Pooling(OnDevice, operations.Pooling):
    def setup(self) -> None:
        spec = self.spec
        sizes = spec.input_shape[2:], spec.output_shape[2:], spec.kernel, spec.stride, spec.pad
        self._axes = self.integers(*zip(*sizes, strict=True))
        self._winners = None
        if spec.method == "max":
            dtype = np.uint8 if math.prod(spec.kernel) < 256 else np.int32
            self._winners = self.engine.zeros(math.prod(spec.output_shape), dtype)

    def forward(self, x: ndarray, y: ndarray) -> None:
        self._run("pool_forward", x, y)

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        self._run("pool_backward", dy, dx)

    def _run(self, kernel: str, source: ndarray, target: ndarray) -> None:
        channels = self.spec.input_shape[1]
        width = vector_width(channels, source, target)
        arrays = self._axes, source, target, self._winners
        self.kernels.each(kernel, target.size, channels // width, *arrays, width=width)


class LRN(OnDevice, operations.LRN):
    def setup(self) -> None:
        spec = self.spec
        _, channels, height, width = spec.shape
        reach = (spec.size // 2, 0) if spec.across_channels else (0, spec.size // 2)
        area = spec.size if spec.across_channels else spec.size**2
        window = self.integers(channels, width, height, *reach)
        self._settings = window, spec.k, spec.alpha / area, spec.beta

    def forward(self, x: ndarray, y: ndarray) -> None:
        if x.data.ptr == y.data.ptr:  # type: ignore[attr-defined]
            x = self.layout.view(self.engine.scratch("work", y.size, y.dtype), y.shape)
            self.engine.copy(y, x)
        self.kernels.each("lrn_forward", y.size, *self._settings, x, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> None:
        ratios = self.engine.scratch("work", x.size)
        self.kernels.each("lrn_ratios", x.size, *self._settings, x, dy, ratios)
        self.kernels.each("lrn_backward", x.size, *self._settings, x, dy, ratios, dx)
