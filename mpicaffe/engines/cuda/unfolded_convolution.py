"""Convolution as im2col and cuBLAS: the fallback, and what cuDNN's results are checked against."""

import math
from collections.abc import Iterator

from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.channels import sum_channels
from mpicaffe.engines.cuda.launcher import vector_width
from mpicaffe.engines.cuda.operation import OnDevice

MOST_AXES = 3
_COLUMN_ELEMENTS = 1 << 25  # unfolded at a time, unless one image has more


class UnfoldedConvolution(OnDevice, operations.TwoPassConvolution):
    name = "im2col + cuBLAS"

    def setup(self) -> None:
        spec = self.spec
        sizes = spec.input_shape[2:], spec.output_shape[2:], spec.kernel
        axes = list(zip(*sizes, spec.stride, spec.pad, spec.dilation, strict=True))
        self._geometry = self.integers(*[(1, 1, 1, 1, 0, 1)] * (MOST_AXES - len(axes)), *axes)

    def forward(self, x: ndarray, weights: ndarray, bias: ndarray | None, y: ndarray) -> None:
        self.convolve(x, weights, y)
        if bias is not None or self.spec.relu:
            width = vector_width(self.spec.outputs, y)
            settings = self.spec.outputs // width, self.spec.relu
            self.kernels.each("add_bias", y.size, *settings, bias, y, width=width)

    def convolve(self, x: ndarray, weights: ndarray, y: ndarray) -> None:
        filters = self._filters(weights, x).swapaxes(1, 2)
        for images, columns, outputs in self._pieces(x, y):
            self._move("unfold", images, columns)
            self.engine.blas.multiply(columns, filters, outputs)

    def backward_input(self, dy: ndarray, weights: ndarray, dx: ndarray) -> None:
        filters = self._filters(weights, dy)
        for images, columns, outputs in self._pieces(dx, dy):
            self.engine.blas.multiply(outputs, filters, columns)
            self._move("fold", columns, images)

    def backward_weights(self, x: ndarray, dy: ndarray, dweights: ndarray) -> None:
        total = self._by_group(dweights)
        for number, (images, columns, outputs) in enumerate(self._pieces(x, dy)):
            self._move("unfold", images, columns)
            self.engine.blas.multiply(outputs.swapaxes(1, 2), columns, total, add=number > 0)

    def compute(self, result: str, x: ndarray, w: ndarray, y: ndarray) -> None:
        """The pass that gives the array of that name, or its gradient, from the other two."""
        if result == "y":
            UnfoldedConvolution.convolve(self, x, w, y)
        elif result == "x":
            UnfoldedConvolution.backward_input(self, y, w, x)
        else:
            UnfoldedConvolution.backward_weights(self, x, y, w)

    def backward_bias(self, dy: ndarray, dbias: ndarray) -> None:
        sum_channels(self.engine, dy, dbias)

    def _pieces(self, x: ndarray, y: ndarray) -> Iterator[tuple[ndarray, ...]]:
        """Some images; then their columns and outputs, both as groups x positions x the rest."""
        spec = self.spec
        positions = math.prod(spec.output_shape[2:])
        per_image = positions * spec.input_shape[1] * math.prod(spec.kernel)
        step = max(1, _COLUMN_ELEMENTS // per_image)
        for start in range(0, len(x), step):
            images = x[start : start + step]
            columns = self.engine.scratch("work", len(images) * per_image, x.dtype)
            outputs = y[start : start + step].transpose(0, *range(2, y.ndim), 1)
            shape = len(images) * positions, spec.groups, -1
            yield images, *(array.reshape(shape).swapaxes(0, 1) for array in (columns, outputs))

    def _move(self, kernel: str, source: ndarray, target: ndarray) -> None:
        channels = self.spec.input_shape[1]
        self.kernels.each(kernel, target.size, channels, self._geometry, source, target)

    def _filters(self, weights: ndarray, like: ndarray) -> ndarray:
        if weights.dtype != like.dtype:
            narrow = self.engine.scratch("w", weights.size, like.dtype)
            self.engine.copy(weights, narrow.reshape(weights.shape))
            weights = narrow
        return self._by_group(weights)

    def _by_group(self, weights: ndarray) -> ndarray:
        return weights.reshape(self.spec.groups, self.spec.outputs // self.spec.groups, -1)
