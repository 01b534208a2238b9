"""SegNet's loss and accuracy."""

from typing import Any

import numpy as np

from mpicaffe.layers import accuracy, losses
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.labels import Picks


class SoftmaxWithLoss(losses.SoftmaxWithLoss):
    """It divides by the count of labels, whatever their weights."""

    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        super().setup(bottom, top)
        options: Any = self.param.loss_param
        if options.weight_by_label_freqs:
            self.set_weights(options.class_weighting, "class_weighting")
        else:
            self.report_ignored(options, ["class_weighting"], "weight_by_label_freqs is false")


class Accuracy(accuracy.Accuracy):
    """The published nets give it no ignore_label, so their void pixels count as misses."""

    saves = Saves()
    is_capturable = True

    def read_labels(self, bottom: Blobs, options: Any = None) -> Picks:
        labels = self.labels(bottom)
        return self.pick(labels, ~(labels >= self.score_shape[1]))

    def total(self, counted: np.ndarray) -> np.ndarray:
        return self.xp.ones_like(counted).sum()
