"""ReLU, sums, dropout and the data transform."""

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.launcher import vector_width
from mpicaffe.engines.cuda.operation import OnDevice


class _Elementwise(OnDevice):
    def each(self, kernel: str, settings: tuple[object, ...], *arrays: ndarray | None) -> None:
        assert arrays[0] is not None
        count = arrays[0].size
        self.kernels.each(kernel, count, *settings, *arrays, width=vector_width(count, *arrays))


class ReLU(_Elementwise, operations.ReLU):
    def forward(self, x: ndarray, y: ndarray) -> None:
        self.each("relu_forward", (self.spec.negative_slope,), x, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray, copy: ndarray | None = None) -> None:
        self.each("relu_backward", (self.spec.negative_slope,), x, dy, dx, copy)


class Sum(_Elementwise, operations.Sum):
    def apply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        self.each("add", (self.spec.relu,), a, b, out)


class Dropout(_Elementwise, operations.Dropout):
    def setup(self) -> None:
        self._mask = self.engine.zeros(3, np.uint32)
        self._chosen: tuple[int, int] | None = None

    def choose(self, key: int, first: int) -> None:
        if (key, first) != self._chosen:
            self.kernels.once("choose_mask", *divmod(key, 2**32), first % 2**32, self._mask)
            self._chosen = key, first

    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        self.choose(key, first)
        self.each("dropout", (self.spec.threshold, 1 / (1 - self.spec.ratio), self._mask), x, y)


class Transform(OnDevice, operations.Transform):
    def apply(self, crops: ndarray, placement: ndarray, mean: ndarray, y: ndarray) -> None:
        sizes = (*crops.shape[1:], *mean.shape[1:])
        arrays = map(self.engine.xp.ascontiguousarray, (crops, placement, mean))
        self.kernels.each("transform", y.size, *sizes, self.spec.scale, *arrays, y)
