"""A factor on the loss that keeps small gradients from vanishing in 16 bits."""

from typing import TYPE_CHECKING

import numpy as np

from mpicaffe.log import log

if TYPE_CHECKING:
    from mpicaffe.engines.cuda import CudaEngine

_PATIENCE = 1000  # steps without overflow before the scale doubles
_SCALE_RANGE = 1.0, 2.0**24


class LossScale:
    """A step whose gradient overflows is skipped, and halves the factor, all on the device."""

    def __init__(self, engine: "CudaEngine", initial: float) -> None:
        self._engine, self._skipped = engine, 0
        self._state = engine.from_host(np.array([initial, 0, 0, 0], engine.dtype))
        self.factor, self.overflowed = self._state[0:1].reshape(()), self._state[1:2]

    def remove(self, gradients: np.ndarray) -> None:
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

    def log_skipped(self) -> None:
        factor, skipped = self.read()
        if skipped > self._skipped:
            log.info("Loss scale %g; %d overflowing step(s) skipped so far", factor, skipped)
        self._skipped = skipped
