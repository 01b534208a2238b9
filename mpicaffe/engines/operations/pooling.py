"""Max and average pooling."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy import ndarray

from mpicaffe.engines.base import Operation, Spec
from mpicaffe.engines.layout import Shape
from mpicaffe.engines.operations.windows import Index, interior, taps

LOWEST = float(np.finfo(np.float32).min)  # the maximum of a window that holds no input


@dataclass(frozen=True)
class PoolingSpec(Spec["Pooling"]):
    """Windows may hang over the padded edge. MAX takes the first of equal values, or a NaN."""

    input_shape: Shape
    output_shape: Shape
    method: Literal["max", "average"]
    kernel: Shape
    stride: Shape
    pad: Shape

    def extents(self, axis: int) -> list[int]:
        """The averaging length of each window on one axis: with padding, without overhang."""
        padded = self.input_shape[2 + axis] + 2 * self.pad[axis]
        starts = (i * self.stride[axis] for i in range(self.output_shape[2 + axis]))
        return [max(1, min(self.kernel[axis], padded - start)) for start in starts]


class Pooling(Operation[PoolingSpec]):
    can_locate = False

    def locate(self, mask: ndarray) -> None:
        """Where in its channel each of the last forward's maxima lay, or -1. If `can_locate`."""
        raise NotImplementedError

    def forward(self, x: ndarray, y: ndarray) -> None:
        spec, xp = self.spec, self.engine.xp
        padded = self._padded(-np.inf if spec.method == "max" else 0)
        padded[interior(x.shape, spec.pad)] = x
        if spec.method == "average":
            y[...] = sum(padded[tap] for tap in self._taps()) / self._areas()
            return
        y[...] = -np.inf
        self._winners = xp.full(y.shape, -1, np.int32)
        for position, tap in enumerate(self._taps()):
            better = (padded[tap] > y) | xp.isnan(padded[tap])
            self._winners[better] = position
            y[...] = xp.where(better, padded[tap], y)
        # Only the last windows can hold no input, since the padding is less than the kernel.
        axes = zip(x.shape[2:], spec.pad, spec.stride, strict=True)
        rows, columns = (-(-(size + pad) // stride) for size, pad, stride in axes)
        y[:, :, rows:] = y[:, :, :, columns:] = LOWEST

    def backward(self, dy: ndarray, dx: ndarray) -> None:
        padded = self._padded(0)
        for position, tap in enumerate(self._taps()):
            if self.spec.method == "average":
                padded[tap] += dy / self._areas()
            else:
                padded[tap] += self.engine.xp.where(self._winners == position, dy, 0)
        dx[...] = padded[interior(dx.shape, self.spec.pad)]

    def _taps(self) -> list[Index]:
        return list(taps(self.spec.kernel, self.spec.stride, (1, 1), self.spec.output_shape[2:]))

    def _areas(self) -> ndarray:
        areas = np.outer(self.spec.extents(0), self.spec.extents(1))
        return self.engine.xp.asarray(areas, self.engine.dtype)

    def _padded(self, value: float) -> ndarray:
        spec = self.spec
        # One stride more than the padding leaves room for a window that hangs over.
        axes = zip(spec.input_shape[2:], spec.pad, spec.stride, strict=True)
        sizes = (size + 2 * pad + stride for size, pad, stride in axes)
        return self.engine.xp.full((*spec.input_shape[:2], *sizes), value, self.engine.dtype)


PoolingSpec.register("reference", Pooling)
