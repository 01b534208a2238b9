"""DeepLab's loss and accuracy, which can ignore several labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import UserError
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.class_weights import WeightedSoftmaxLoss
from mpicaffe.layers.labels import LabelledLayer, Picks, count_labels
from mpicaffe.layers.needs import Needs


def _read_labels(layer: LabelledLayer, bottom: Blobs, ignored: Sequence[int]) -> Picks:
    labels = layer.labels(bottom)
    counted = layer.xp.ones(labels.shape, bool)
    for label in ignored:
        counted &= layer.xp.trunc(labels) != label
    return layer.pick(labels, counted)


def _read_weights(path: str) -> list[float]:
    weights: list[float] = []
    for number, line in numbered_lines(path):
        try:
            weights += map(float, line.split())
        except ValueError:
            raise UserError(f"{path}:{number}: expected numbers with spaces between") from None
    return weights


class SoftmaxWithLoss(WeightedSoftmaxLoss):
    """It divides by the sum of its labels' weights."""

    reads = ("softmaxloss_param",)
    saves = Saves()
    is_capturable = True
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        if path := self.param.softmaxloss_param.weight_source:
            self.set_weights(_read_weights(path), path)

    def needs_of_ranks(self) -> Needs:
        return Needs.LABEL_COUNTS

    def read_labels(self, bottom: Blobs, options: Any = None) -> Picks:
        return _read_labels(self, bottom, self.param.softmaxloss_param.ignore_label)

    def find_divisor(self, counted: np.ndarray, weights: np.ndarray) -> np.ndarray:
        total, parts = count_labels(self, weights.sum(dtype=np.float64))
        self.valid_labels = total
        return ((total + (total == 0)) / parts).astype(self.engine.dtype)


class SegAccuracy(LabelledLayer):
    """The share of pixels that are right, and the classes' mean recall and mean IoU."""

    tops = (1, 1)
    reads = ("seg_accuracy_param",)
    saves = Saves()
    param: Any

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.report_ignored(self.param.seg_accuracy_param, ["metric"], "the top has all three")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.match_labels(bottom, 1)
        top[0].reshape(1, 1, 1, 3)

    def needs_of_ranks(self) -> Needs:
        return Needs.LABEL_COUNTS

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, classes = self.xp, self.score_shape[1]
        picks, counted = _read_labels(self, bottom, self.param.seg_accuracy_param.ignore_label)
        scores = bottom[0].values.read().reshape(self.score_shape)
        guesses = classes - 1 - scores[:, ::-1].argmax(axis=1)  # of equals, the fork takes the last
        cells = xp.where(counted, picks[1] * classes + guesses, classes**2)
        tally = xp.zeros(classes**2 + 1, np.float64)  # the last cell is for ignored labels
        xp.add.at(tally, cells.ravel(), 1.0)
        confusion, _ = count_labels(self, tally[:-1].reshape(classes, classes))
        hits, truths = confusion.reshape(-1)[:: classes + 1], confusion.sum(axis=1)
        unions = truths + confusion.sum(axis=0) - hits
        self.valid_labels = truths.sum()
        y = top[0].values.write().reshape(3)
        y[0] = hits.sum() / xp.maximum(self.valid_labels, 1)
        y[1] = (hits / xp.maximum(truths, 1)).sum() / xp.maximum((truths > 0).sum(), 1)
        y[2] = (hits / xp.maximum(unions, 1) + (unions == 0)).mean()

    def backward(self, top: Blobs, propagate_down: object, bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()
