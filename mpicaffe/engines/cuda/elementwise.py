"""ReLU, sums, dropout and the data transform."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.launcher import vector_width
from mpicaffe.engines.cuda.operation import OnDevice


class Elementwise(OnDevice):
    def each(
        self,
        kernel: str,
        settings: Sequence[object],
        inputs: Sequence[ndarray],
        out: ndarray,
        *more: ndarray | None,
    ) -> None:
        """All outputs are dense, and in one layout."""
        arrays = (*(self._like(out, array) for array in inputs), out, *more)
        width = vector_width(out.size, *arrays)
        self.kernels.each(kernel, out.size, *settings, *arrays, width=width)

    def _like(self, model: ndarray, array: ndarray) -> ndarray:
        """Unlike NumPy, CuPy gives the results of arithmetic in C order, whatever it was given."""
        axes = zip(model.shape, model.strides, array.strides, strict=True)
        if all(size == 1 or wanted == found for size, wanted, found in axes):
            return array
        reordered = self.engine.xp.empty_like(model)
        self.engine.copy(array, reordered)
        return reordered


class ReLU(Elementwise, operations.ReLU):
    def forward(self, x: ndarray, y: ndarray) -> None:
        self.each("relu_forward", (self.spec.negative_slope,), [x], y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray, copy: ndarray | None = None) -> None:
        self.each("relu_backward", (self.spec.negative_slope,), [x, dy], dx, copy)


class Sum(Elementwise, operations.Sum):
    def apply(self, a: ndarray, b: ndarray, out: ndarray) -> None:
        self.each("add", (self.spec.relu,), [a, b], out)


class Dropout(Elementwise, operations.Dropout):
    def setup(self) -> None:
        self._mask = self.engine.zeros(3, np.uint32)
        self._chosen: tuple[int, int] | None = None

    def choose(self, key: int, first: int) -> None:
        if (key, first) != self._chosen:
            self.kernels.once("choose_mask", *divmod(key, 2**32), first % 2**32, self._mask)
            self._chosen = key, first

    def apply(self, x: ndarray, y: ndarray, key: int, first: int) -> None:
        self.choose(key, first)
        self.each("dropout", (self.spec.threshold, 1 / (1 - self.spec.ratio), self._mask), [x], y)


class Transform(OnDevice, operations.Transform):
    def apply(self, crops: ndarray, placement: ndarray, mean: ndarray, y: ndarray) -> None:
        sizes = (*crops.shape[1:], *mean.shape[1:])
        arrays = map(self.engine.xp.ascontiguousarray, (crops, placement, mean))
        self.kernels.each("transform", y.size, *sizes, self.scales, *arrays, y)
