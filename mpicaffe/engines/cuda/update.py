"""The update of a whole bucket in one kernel, and the loss scale that guards it in float16."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy import ndarray

from mpicaffe.engines import operations
from mpicaffe.engines.cuda.launcher import THREADS
from mpicaffe.engines.cuda.operation import OnDevice
from mpicaffe.engines.operations import Run, Table

if TYPE_CHECKING:
    from mpicaffe.engines.cuda.engine import CudaEngine

_PIECE = 8 * THREADS  # elements for one block
_PATIENCE = 1000  # steps without overflow before the scale doubles
_SCALE_RANGE = 1.0, 2.0**24


class Update(OnDevice, operations.BucketUpdate):
    def tabulate(self, runs: Sequence[Run]) -> Table:
        pieces = [
            (first, min(first + _PIECE, start + size), *multipliers)
            for start, size, *multipliers in runs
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


class LossScale:
    """A factor on the loss that keeps small gradients from vanishing in 16 bits.

    A step whose gradient overflows is skipped, and halves it. All of that happens on the device.
    """

    def __init__(self, engine: CudaEngine, initial: float) -> None:
        self._engine = engine
        self._state = engine.from_host(np.array([initial, 0, 0, 0], engine.dtype))
        self.factor, self.overflowed = self._state[0:1].reshape(()), self._state[1:2]

    def remove(self, gradients: ndarray) -> None:
        """Divide the gradients by the factor, and set `overflowed` unless all are finite."""
        self._engine.kernels.each("unscale", len(gradients), self._state, gradients)

    def adjust(self) -> None:
        self._engine.kernels.once("adjust_scale", _PATIENCE, *_SCALE_RANGE, self._state)

    def save(self) -> list[float]:
        """The factor, `overflowed`, the steps since the factor changed, and the steps skipped."""
        return [float(value) for value in self._engine.to_host(self._state)]

    def restore(self, saved: list[float]) -> None:
        self._engine.upload(np.array(saved, self._engine.dtype), self._state)

    def read(self) -> tuple[float, int]:
        """The factor, and the steps skipped so far."""
        factor, _, _, skipped = self.save()
        return factor, int(skipped)
