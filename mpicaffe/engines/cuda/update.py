"""The update of a whole bucket in one kernel, and its moving average in another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.launcher import THREADS, vector_width
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.operations import Segment, Table

_PIECE = 8 * THREADS  # elements for one block


class Update(OnDevice, operations.BucketUpdate):
    def tabulate(self, segments: Sequence[Segment]) -> Table:
        pieces = [
            (first, min(first + _PIECE, start + size), *multipliers)
            for start, size, *multipliers in segments
            for first in range(start, start + size, _PIECE)
        ]
        table = np.array(pieces, np.float64).reshape(-1, 4)
        bounds, multipliers = table[:, :2].astype(np.int64), table[:, 2:].astype(self.engine.dtype)
        return self.engine.from_host(bounds), self.engine.from_host(multipliers)

    def apply_table(
        self,
        table: Table,
        weights: ndarray,
        gradient: ndarray,
        history: Sequence[ndarray],
        scale: float,
        decay: float,
        rate: float,
        overflowed: ndarray | None = None,
        addend: ndarray | None = None,
    ) -> None:
        assert addend is None, "a GPU gets its gradients summed"
        spec, blocks = self.spec, len(table[0])
        rule = get_args(operations.UpdateRule).index(spec.rule), spec.l1, spec.keep_step
        numbers = spec.momentum, spec.square_decay, spec.delta, scale, decay, rate
        arrays = overflowed, weights, gradient, history[0], history[-1]
        if blocks:
            self.kernels.launch("update", (blocks,), (THREADS,), *rule, *numbers, *table, *arrays)


class Average(OnDevice, operations.Average):
    def apply(self, average: ndarray, values: ndarray) -> None:
        weight, width = 1 - self.spec.decay, vector_width(len(values), values, average)
        self.kernels.each("moving_average", len(values), weight, values, average, width=width)
