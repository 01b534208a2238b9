"""Batch normalisation whose batch is that of all ranks."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from mpicaffe.core.context import Context
from mpicaffe.engines import operations


class BatchNormOverRanks(operations.BatchNorm):
    """Built from two of the engine's own: one measures, and one applies given statistics."""

    def __init__(self, spec: operations.BatchNormSpec, context: Context) -> None:
        super().__init__(spec, context.engine)
        self._context = context
        self._measure = self.engine.prepare(spec)
        self._apply = self.engine.prepare(replace(spec, batch_statistics=False))
        self.name, self.layout = f"{self._apply.name}, over all ranks", self._apply.layout

    def forward(
        self,
        x: ndarray,
        mean: ndarray,
        variance: ndarray,
        gain: ndarray,
        shift: ndarray,
        y: ndarray,
    ) -> None:
        xp = self.engine.xp
        scratch = xp.empty_like(y) if xp.may_share_memory(x, y) else y
        self._measure.forward(x, mean, variance, gain, shift, scratch)
        own = mean.astype(np.float64)
        first, second = self._mean_over_ranks(own, variance + own**2)
        mean[...], variance[...] = first, xp.maximum(second - first**2, 0)
        self._mean, self._gain = mean.copy(), gain.copy()
        self._inverse = 1 / xp.sqrt(variance + self.spec.eps)
        self._apply.forward(x, mean, variance, gain, shift, y)

    def backward(self, x: ndarray, dy: ndarray, dx: ndarray) -> tuple[ndarray, ndarray]:
        dgain, dshift = self._apply.backward(x, dy, dx)
        samples = x.size // len(dgain)
        tilt, offset = self._mean_over_ranks(dgain * self._inverse, dshift) * (
            self._gain * self._inverse / samples
        )
        mean, tilt, offset = (
            row.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 2))
            for row in (self._mean, tilt, offset)
        )
        dx -= (x - mean) * tilt + offset
        return dgain, dshift

    def _mean_over_ranks(self, *rows: ndarray) -> ndarray:
        total = np.array([self.engine.to_host(row) for row in rows], np.float64)
        self._context.communicator.all_reduce(total.reshape(-1))
        return self.engine.from_host(total / self._context.ranks)
