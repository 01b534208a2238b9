"""Losses that compare two blobs element by element."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from mpicaffe.engines.operations.pointwise import ActivationSpec
from mpicaffe.errors import require
from mpicaffe.formats.schema import LossParameter
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves, register_layer
from mpicaffe.layers.labels import refuse_gradient
from mpicaffe.layers.losses import divisor, fixed_divisor, refuse_smoothing
from mpicaffe.layers.needs import Needs

_LEAST_DISTANCE = 1e-4  # what Caffe adds before it divides by a distance


class _PairedLoss(Layer):
    bottoms: ClassVar[tuple[int, float]] = (2, 2)
    tops = (1, 1)
    is_loss = True
    is_capturable = True

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        first, second = bottom[:2]
        require(
            first.shape and first.shape[:1] == second.shape[:1] and first.count == second.count,
            f"the bottoms must match in batch and size, but {self.describe_bottoms(bottom)}",
        )
        self._shape = first.around(0)[1:]
        self._batch = max(1, first.shape[0])
        top[0].reshape()

    def pair(self, bottom: Blobs) -> list[np.ndarray]:
        """With one row for each sample."""
        return [blob.values.read().reshape(self._shape) for blob in bottom[:2]]


@register_layer("EuclideanLoss")
class EuclideanLoss(_PairedLoss):
    reads: ClassVar[tuple[str, ...]] = ()
    saves = Saves()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._difference = self.xp.subtract(*self.pair(bottom))
        top[0].values.write()[...] = self._costs(bottom).sum() / (2 * self._batch)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        weight = self._pulls() * top[0].grads.read() / self._batch
        for blob, wanted, sign in zip(bottom, propagate_down, (1, -1), strict=False):
            if wanted:
                dx = blob.grads.write().reshape(self._shape)
                self.xp.multiply(self._difference, sign * weight, out=dx)

    def _costs(self, bottom: Blobs) -> np.ndarray:
        return self._difference**2

    def _pulls(self) -> np.ndarray | int:
        """How strongly each sample's difference is drawn to zero."""
        return 1


@register_layer("ContrastiveLoss")
class ContrastiveLoss(EuclideanLoss):
    """Draws together the pairs that its third bottom marks, and pushes the others apart."""

    bottoms = (3, 3)
    reads = ("contrastive_loss_param",)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        require(
            bottom[2].count == self._shape[0],
            f"needs one similarity for each pair, but {self.describe_bottoms(bottom)}",
        )

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index < 2

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        bottom[2].grads.clear()
        super().backward(top, propagate_down, bottom)

    def _costs(self, bottom: Blobs) -> np.ndarray:
        xp, options = self.xp, self.param.contrastive_loss_param
        self._similar = abs(bottom[2].values.read().reshape(-1, 1)) >= 1
        squares = (self._difference**2).sum(axis=1, keepdims=True)
        self._distance = squares if options.legacy_version else xp.sqrt(squares)
        self._shortfall = xp.maximum(options.margin - self._distance, 0)
        penalty = self._shortfall if options.legacy_version else self._shortfall**2
        return xp.where(self._similar, squares, penalty)

    def _pulls(self) -> np.ndarray:
        if self.param.contrastive_loss_param.legacy_version:
            push = self.xp.sign(self._shortfall)
        else:
            push = self._shortfall / (self._distance + _LEAST_DISTANCE)
        return self.xp.where(self._similar, 1, -push)


@register_layer("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_PairedLoss):
    reads: ClassVar[tuple[str, ...]] = ("loss_param",)
    saves = Saves(bottoms=MANY)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        refuse_smoothing(self)
        self._softplus = self.engine.prepare(ActivationSpec("softplus"))
        self._sigmoid = self.engine.prepare(ActivationSpec("sigmoid"))

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def needs_of_ranks(self) -> Needs:
        fixed = fixed_divisor(self.param.loss_param, 1, 1, LossParameter.BATCH_SIZE)
        return Needs.NOTHING if fixed else Needs.LABEL_COUNTS

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, options, (x, targets) = self.xp, self.param.loss_param, self.pair(bottom)
        costs = xp.empty_like(x)
        self._softplus.forward(x, costs)
        costs -= x * targets
        self._weights: np.ndarray | None = None  # of the gradients, unless they are all 1
        counted = targets
        if options.HasField("ignore_label"):
            self._weights = counted = xp.trunc(targets) != options.ignore_label
            costs *= counted
        fixed = fixed_divisor(options, len(x), x.size, LossParameter.BATCH_SIZE)
        self._divisor = divisor(self, fixed, counted)
        top[0].values.write()[...] = costs.sum() / self._divisor

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 1)
        if propagate_down[0]:
            x, targets = self.pair(bottom)
            dx = bottom[0].grads.write().reshape(self._shape)
            self._sigmoid.forward(x, dx)
            dx -= targets
            if self._weights is not None:
                dx *= self._weights
            dx *= top[0].grads.read() / self._divisor
