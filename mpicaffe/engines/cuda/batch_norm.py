"""BatchNorm, with the Scale, the residual sum and the ReLU that follow it."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.channels import Sweep
from mpicaffe.engines.cuda.launcher import THREADS, vector_width
from mpicaffe.engines.cuda.operation import OnDevice


class BatchNorm(OnDevice, operations.BatchNorm):
    can_add = can_recompute = can_differentiate_sum = True

    def setup(self) -> None:
        self._channels = self.spec.shape[1]
        self._saved = self.engine.zeros(4 * self._channels)
        self._gradients = self.engine.zeros(self._channels), self.engine.zeros(self._channels)
        self._signs: ndarray | None = None

    def keep_signs(self) -> None:
        dtype = self.format.dtype if len(self.spec.shape) > 2 else None
        width = vector_width(self._channels, self.engine.zeros(1, dtype))
        self._signs = self.engine.zeros(math.prod(self.spec.shape) // width, np.uint8)

    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
        addend: ndarray | None = None,
    ) -> None:
        sweep = Sweep(self.engine, self._channels, x, y, addend)
        affine = self.spec.eps, mean, variance, gain, shift, self._saved
        if self.spec.batch_statistics:
            sweep.reduce(("begin_moments", x), ("finish_moments", sweep.rows, x, *affine))
        else:
            self.kernels.each("use_moments", self._channels, *affine)
        if addend is None:
            self.recompute(x, y)
        else:
            sweep.run("normalize_and_add", self._saved, x, addend, y, self._signs_for(sweep))

    def recompute(self, x: ndarray, y: ndarray) -> None:
        Sweep(self.engine, self._channels, x, y).run("normalize", self._saved, self.spec.relu, x, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        sweep = Sweep(self.engine, self._channels, x, dy, dx)
        first = "begin_gradient_sums", self._saved, self.spec.relu, x, dy
        is_in_place = dx.data.ptr == dy.data.ptr  # type: ignore[attr-defined]
        return self._backward(sweep, first, x, dy, None if is_in_place else dy, dx)

    def backward_of_sum(
        self, x: ndarray, dy: ndarray, more: ndarray | None, dx: ndarray
    ) -> tuple[ndarray, ndarray]:
        sweep = Sweep(self.engine, self._channels, x, dy, more, dx)
        first = "begin_residual_sums", self._saved, self._signs_for(sweep), x, dy, more
        return self._backward(sweep, first, x, dy, None, dx)

    def track(
        self,
        batch: Sequence[ndarray],
        running: Sequence[ndarray],
        kept: float,
        correction: float,
        averages: bool,
    ) -> None:
        settings = self._channels, kept, correction, averages
        self.kernels.launch("track_statistics", (1,), (THREADS,), *settings, *batch, *running)

    def _backward(
        self,
        sweep: Sweep,
        sums: tuple[object, ...],
        x: ndarray,
        dy: ndarray,
        *results: ndarray | None,
    ) -> tuple[ndarray, ndarray]:
        sweep.reduce(sums, ("finish_gradient_sums", self._saved, *self._gradients))
        share = self.spec.batch_statistics / sweep.rows
        operands = self._saved, self.spec.relu, x, dy
        sweep.run("normalize_backward", *operands, share, *self._gradients, *results)
        return self._gradients

    def _signs_for(self, sweep: Sweep) -> ndarray | None:
        signs = self._signs
        assert signs is None or len(signs) * sweep.width == math.prod(self.spec.shape), "unaligned"
        return signs
