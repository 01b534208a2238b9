"""Cosines as class scores, and the additive margin on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.sphereface.pass_count import PassCount
from mpicaffe.forks.sphereface.unit_weights import unit_weights
from mpicaffe.formats import schema
from mpicaffe.layers import inner_product
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.labels import LabelledLayer
from mpicaffe.layers.needs import Needs

_ANNEALING = ("bias_gamma", "bias_power", "bias_min", "bias_max", "iteration")


class InnerProduct(inner_product.InnerProduct):
    """As in the fork, the weights' gradient does not go through their scaling."""

    param: Any
    saves = Saves(bottoms=1)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.inner_product_param
        require(not (options.normalize and options.transpose), "normalize cannot have transpose")
        self._scales = options.normalize
        super().setup(bottom, top)

    def needs_of_ranks(self) -> Needs:
        return Needs.OWN_WEIGHTS if self._scales else Needs.NOTHING

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        self._current = unit_weights(self) if self._scales else super()._weights()
        super().forward(bottom, top)

    def _weights(self) -> np.ndarray:
        return self._current


class LabelSpecificAdd(LabelledLayer):
    """In training, adds a bias to the labelled class's score, if that leaves it above 0. Its
    second top is the bias.
    """

    param: Any
    tops = (1, 2)
    reads = ("label_specific_add_param",)
    works_in_place = True
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.label_specific_add_param
        self.report_ignored(options, ["transform_test"], "the fork never adds the bias in a test")
        self._passes = None
        if options.HasField("bias_base"):
            self.report_ignored(options, ["bias"], "bias_base comes first")
            self._passes = PassCount(self.batch_cursor, options.iteration)
        else:
            self.report_ignored(options, _ANNEALING, "it needs a bias_base")

    def create_state(self) -> PassCount | None:
        return self._passes

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.match_labels(bottom, None)
        if top[0] is not bottom[0]:
            top[0].reshape(*bottom[0].shape)
        for blob in top[1:]:
            blob.reshape(1)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        if top[0] is not bottom[0]:
            top[0].values.write()[...] = bottom[0].values.read()
        bias = 0.0
        if self.phase == schema.TRAIN:
            bias, (picks, _) = self._bias(), self.read_labels(bottom)
            y = top[0].values.modify().reshape(self.score_shape)
            scores = y[picks]
            y[picks] = self.xp.where(scores > -bias, scores + bias, scores)
        for blob in top[1:]:
            blob.values.write()[...] = bias

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        bottom[1].grads.clear()
        if propagate_down[0] and top[0] is not bottom[0]:
            bottom[0].grads.write()[...] = top[0].grads.read()

    def _bias(self) -> float:
        options = self.options
        if self._passes is None:
            return options.bias
        growth = 1 + options.bias_gamma * self._passes.done
        if not options.bias_power.is_integer():  # where the fork would take a negative's root
            growth = max(growth, 0)
        with np.errstate(divide="ignore", over="ignore"):
            bias = options.bias_base + float(np.float64(growth) ** options.bias_power) - 1
        return min(max(bias, options.bias_min), options.bias_max)
