"""DeepLab's loss and accuracy, which can ignore several labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.data.lists import numbered_lines
from mpicaffe.errors import UserError
from mpicaffe.layers import losses
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.confusion import ClassCounts, ClassScorer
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


class SoftmaxWithLoss(losses.SoftmaxWithLoss):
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


def _three_scores(xp: Any, counts: ClassCounts) -> np.ndarray:
    """As in the fork, a class that neither labels nor guesses have gets an IoU of 1."""
    hits, labels, unions = counts.hits, counts.labels, counts.unions
    accuracy = hits.sum() / xp.maximum(labels.sum(), 1)
    recall = (hits / xp.maximum(labels, 1)).sum() / xp.maximum((labels > 0).sum(), 1)
    return xp.stack([accuracy, recall, (hits / xp.maximum(unions, 1) + (unions == 0)).mean()])


class SegAccuracy(ClassScorer):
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
        self.cells = self.find_cells(picks[1], guesses, counted)
        tally = xp.zeros(classes**2 + 1, np.float64)
        xp.add.at(tally, self.cells.ravel(), 1.0)
        matrix, _ = count_labels(self, tally[:-1].reshape(classes, classes))
        counts = ClassCounts(matrix.reshape(-1)[:: classes + 1], matrix.sum(1), matrix.sum(0))
        self.valid_labels = counts.labels.sum()
        top[0].values.write().reshape(3)[...] = _three_scores(xp, counts)

    @property
    def is_counted(self) -> bool:
        return True

    def tops_from(self, counts: ClassCounts) -> dict[int, np.ndarray]:
        return {0: _three_scores(np, counts)}

    def backward(self, top: Blobs, propagate_down: object, bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()
