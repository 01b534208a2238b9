"""SmoothL1Loss: quadratic for small errors, and linear for large ones."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mpicaffe.core.blob import Blob
from mpicaffe.errors import UserError, require
from mpicaffe.layers.base import Blobs, Layer, Saves
from mpicaffe.log import log


def drop_default_weight(param: Any) -> None:
    if not param.loss_weight:
        log.warning(
            'Layer "%s" trains nothing: as in its fork, %s has no loss_weight unless given one',
            *(param.name, param.type),
        )
        param.loss_weight.extend([0] * max(1, len(param.top)))


class SmoothL1Loss(Layer):
    """Its bottoms are predictions, targets, and weights of the errors and then of their losses."""

    bottoms: ClassVar[tuple[int, float]] = (2, 4)
    tops: ClassVar[tuple[int, float]] = (1, 1)
    reads: ClassVar[tuple[str, ...]] = ("smooth_l1_loss_param",)
    saves = Saves()
    is_loss = True
    is_capturable = True
    param: Any

    def __init__(self, param: Any, *place_in_net: Any) -> None:
        drop_default_weight(param)
        super().__init__(param, *place_in_net)

    @property
    def sigma(self) -> float:
        return self.param.smooth_l1_loss_param.sigma

    def divisor(self, predictions: Blob) -> float:
        return predictions.shape[0]

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(0 < abs(self.sigma) < np.inf, f"sigma must be above 0, not {self.sigma:g}")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        # Python layers give RoIs x values, and poolings RoIs x values x 1 x 1.
        axes = max(len(blob.shape) for blob in bottom)
        shapes = {(*blob.shape, *[1] * axes)[:axes] for blob in bottom}
        if len(shapes) > 1 or not bottom[0].shape:
            raise UserError(f"needs bottoms of one shape, but {self.describe_bottoms(bottom)}")
        self._divisor = max(1, self.divisor(bottom[0]))
        top[0].reshape()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, steepness = self.xp, self.sigma**2
        predictions, targets, *weights = (blob.values.read().reshape(-1) for blob in bottom)
        errors = predictions - targets
        if weights:
            errors *= weights[0]
        self._slopes = slopes = xp.clip(errors * steepness, -1, 1)
        self.losses = slopes * (errors - slopes / (2 * steepness))
        # With three bottoms, Fast R-CNN leaves the weights out of the gradient.
        if len(weights) == 2:
            self.losses *= weights[1]
            slopes *= weights[0] * weights[1]
        top[0].values.write()[...] = self.losses.sum() / self._divisor

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = top[0].grads.read() / self._divisor
        for blob, wanted, sign in zip(bottom, propagate_down, (1, -1, 0, 0), strict=False):
            if wanted and sign:
                self.xp.multiply(self._slopes, sign * weight, out=blob.grads.write().reshape(-1))
            else:
                blob.grads.clear()
