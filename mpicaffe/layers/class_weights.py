"""A softmax loss in which classes count unequally."""

import math
from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.layers.base import Blobs
from mpicaffe.layers.losses import SoftmaxWithLoss


class WeightedSoftmaxLoss(SoftmaxWithLoss):
    """A label's loss and gradient are multiplied by its class's weight, once there are weights."""

    _weights: np.ndarray | None = None

    def set_weights(self, weights: Sequence[float], origin: str) -> None:
        """`origin` is the field or the file that has them."""
        require(
            all(0 <= weight < math.inf for weight in weights),
            f"{origin}: each weight must be finite, and at least 0",
        )
        self._weights = self.engine.from_host(np.array(weights, self.engine.dtype))
        self._origin = origin

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        if self._weights is not None:
            count, classes = len(self._weights), self.score_shape[1]
            require(count == classes, f"{self._origin}: has {count} weights for {classes} classes")

    def weigh(self, classes: np.ndarray, counted: np.ndarray) -> np.ndarray:
        return counted if self._weights is None else self._weights[classes] * counted
