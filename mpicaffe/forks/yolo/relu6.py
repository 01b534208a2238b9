"""ReLU6: a ReLU that stops at 6."""

from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.neurons import Neuron


class ReLU6(Neuron):
    reads = ("relu6_param",)
    is_capturable = True
    slope_from = "output"
    saves = Saves(tops=1)
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self._leak = self.param.relu6_param.negative_slope
        require(0 <= self._leak <= 1, f"negative_slope must be from 0 to 1, not {self._leak:g}")

    def apply(self, x: np.ndarray, y: np.ndarray) -> None:
        if self._leak:
            self.xp.minimum(self.xp.maximum(x, x * self._leak), 6, out=y)
        else:
            self.xp.clip(x, 0, 6, out=y)

    def slope(self, known: np.ndarray) -> np.ndarray:
        passes = (known > 0) & (known < 6)
        return self.xp.where(known > 0, passes, self._leak) if self._leak else passes
