"""CtcLoss."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ctc.alignments import ctc
from mpicaffe.forks.ctc.sequences import SequenceScorer
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.labels import refuse_gradient
from mpicaffe.log import log


class CtcLoss(SequenceScorer):
    """As in the fork, the loss is the batch's mean, but the gradient is that of its sum."""

    param: Any
    reads = ("ctc_loss_param",)
    saves = Saves()
    is_loss = True
    axes = ("steps", "samples", "symbols")
    _has_warned = False

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = self.param.ctc_loss_param
        for field in ("alphabet_size", "time_step"):
            require(getattr(self.options, field), f"ctc_loss_param.{field} is missing")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        (steps, _, symbols), options = self.shape, self.options
        require(
            symbols == options.alphabet_size and steps >= options.time_step,
            f"has time_step {options.time_step} and alphabet_size {options.alphabet_size}, "
            f"but {self.describe_bottoms(bottom)}",
        )

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options = self.options
        scores = self.engine.to_host(bottom[0].values.read()).reshape(self.shape)
        labels = self.host_labels(bottom)
        losses, self._gradient = ctc(scores[: options.time_step], labels, options.blank_label)
        is_too_long = losses == np.inf
        if is_too_long.any() and not self._has_warned:
            self._has_warned = True
            log.warning(
                'Layer "%s" leaves out label sequences that need more than its %d steps, like %s',
                *(self.param.name, options.time_step, labels[is_too_long.argmax()].tolist()),
            )
        top[0].values.write()[...] = float(losses[~is_too_long].sum()) / len(losses)

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        refuse_gradient(self, propagate_down, 1)
        if propagate_down[0]:
            dx, steps = bottom[0].grads.write().reshape(self.shape), self.options.time_step
            gradient = self.engine.from_host(self._gradient)
            self.xp.multiply(gradient, top[0].grads.read(), out=dx[:steps])
            dx[steps:] = 0
