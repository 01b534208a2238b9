"""CenterLoss: half the squared distance of each sample from the learned centre of its class."""

import math
from collections.abc import Sequence
from typing import Any

from mpicaffe.errors import require
from mpicaffe.forks.rcnn.smooth_l1 import drop_default_weight
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.gradients import if_learned
from mpicaffe.layers.labels import LabelledLayer, as_indices, count_labels, refuse_gradient
from mpicaffe.layers.needs import Needs


class CenterLoss(LabelledLayer):
    """The centres' "gradient" is an update rule: the sum of a centre's differences from its
    samples, over their count plus 1, whatever the loss weight.
    """

    param: Any
    tops = (1, 1)
    reads = ("center_loss_param",)
    saves = Saves()
    is_loss = True

    def __init__(self, param: Any, *place_in_net: Any) -> None:
        drop_default_weight(param)
        super().__init__(param, *place_in_net)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.center_loss_param
        require(options.num_output > 0, "num_output is missing")
        features = math.prod(bottom[0].shape[bottom[0].axis(options.axis) :])
        self.add_parameter(options.num_output, features, filler=options.center_filler)

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        samples, features = bottom[0].around(0)[1], self.blobs[0].shape[1]
        require(
            samples == bottom[1].count and bottom[0].count == samples * features > 0,
            f"needs {features} features and one label for each sample, "
            f"but {self.describe_bottoms(bottom)}",
        )
        top[0].reshape()

    def needs_of_ranks(self) -> Needs:
        return Needs.LABEL_COUNTS

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        centres, labels = self.parameter(0), bottom[1].values.read().reshape(-1)
        self._labels = labels = as_indices(self, labels, len(centres), "label", "the centres")
        self._errors = errors = bottom[0].values.read().reshape(len(labels), -1) - centres[labels]
        top[0].values.write()[...] = (errors * errors).sum() / (2 * len(labels))
        self._classmates = (labels[:, None] == labels).astype(self.engine.dtype)
        counts = self.engine.zeros(len(centres))
        counts[labels] = self._classmates.sum(axis=1)
        counts, parts = count_labels(self, counts)
        self.valid_labels = counts.sum()
        # The solver averages the parts' gradients, and these must add up.
        self._shares = (parts / (counts[labels] + 1)).astype(self.engine.dtype)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 1)
        errors, weight = self._errors, top[0].grads.read()
        if propagate_down[0]:
            dx = bottom[0].grads.write().reshape(errors.shape)
            self.xp.multiply(errors, weight / len(errors), out=dx)
        with if_learned(self, 0) as gradient:
            if gradient is not None:
                sums = self.xp.empty_like(errors)  # for each sample, over its class
                self.engine.matmul(self._classmates, errors, sums)
                gradient[...] = 0
                gradient[self._labels] = sums * (self._shares * -self._loss_scale(weight))[:, None]

    def _loss_scale(self, weight: Any) -> Any:
        """The factor on all gradients in 16 bits, which the solver takes out again."""
        if not self.engine.precision.endswith("16"):
            return 1
        own = sum(self.param.loss_weight)
        require(own, "in 16 bits it needs a loss_weight, and a top that no other layer reads")
        return weight / own
