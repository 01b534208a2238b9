"""SoftmaxWithLoss and EuclideanLoss."""

from collections.abc import Sequence

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats.schema import LossParameter
from mpicaffe.layers.base import Blobs, Layer, register_layer
from mpicaffe.layers.labels import LabelledLayer
from mpicaffe.layers.softmax import softmax

_LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


@register_layer("SoftmaxWithLoss")
class SoftmaxWithLoss(LabelledLayer):
    tops = (1, 2)  # the second is the probabilities
    reads = ("softmax_param", "loss_param")
    is_loss = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.match_labels(bottom, self.param.softmax_param.axis)
        top[0].reshape()
        if len(top) > 1:
            top[1].reshape(*bottom[0].shape)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp = self.xp
        self._probabilities = softmax(xp, bottom[0].values.read().reshape(self.score_shape))
        self._picks, self._counted = self.read_labels(bottom, self.param.loss_param)
        picked = xp.maximum(self._probabilities[self._picks], _LEAST_PROBABILITY)
        top[0].values.write()[...] = 0 - (xp.log(picked) * self._counted).sum() / self._divisor()
        if len(top) > 1:
            top[1].values.write()[...] = self._probabilities.reshape(top[1].shape)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        require(not propagate_down[1], "labels have no gradient; set propagate_down: false")
        if propagate_down[0]:
            weights = self._counted * (top[0].grads.read() / self._divisor())
            dx = bottom[0].grads.write().reshape(self.score_shape)
            dx[...] = self._probabilities
            dx[self._picks] -= 1
            dx *= weights[:, None]

    def _divisor(self) -> int:
        options, (outer, _, inner) = self.param.loss_param, self.score_shape
        mode = options.normalization
        if options.HasField("normalize") and not options.HasField("normalization"):
            mode = LossParameter.VALID if options.normalize else LossParameter.BATCH_SIZE
        if mode == LossParameter.VALID and options.HasField("ignore_label"):
            return max(1, int(self._counted.sum()))
        return {LossParameter.BATCH_SIZE: outer, LossParameter.NONE: 1}.get(mode, outer * inner)


@register_layer("EuclideanLoss")
class EuclideanLoss(Layer):
    bottoms = (2, 2)
    tops = (1, 1)
    reads = ()
    works_in_place = False
    is_loss = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        first, second = bottom
        require(
            first.shape and first.shape[:1] == second.shape[:1] and first.count == second.count,
            f"the bottoms must match in batch and size, but {self.describe_bottoms(bottom)}",
        )
        top[0].reshape()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._difference = bottom[0].values.read().ravel() - bottom[1].values.read().ravel()
        top[0].values.write()[...] = (self._difference**2).sum() / (2 * bottom[0].shape[0])

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = top[0].grads.read() / bottom[0].shape[0]
        for blob, wanted, sign in zip(bottom, propagate_down, (1, -1), strict=True):
            if wanted:
                self.xp.multiply(self._difference, sign * weight, out=blob.grads.write().ravel())
