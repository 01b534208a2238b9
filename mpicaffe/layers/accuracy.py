"""Accuracy, overall and for each class."""

import numpy as np

from mpicaffe.errors import require
from mpicaffe.formats import schema
from mpicaffe.layers.base import Blobs, Saves, register_layer
from mpicaffe.layers.confusion import ClassCounts, ClassScorer
from mpicaffe.layers.labels import count_labels
from mpicaffe.layers.needs import Needs


@register_layer("Accuracy")
class Accuracy(ClassScorer):
    tops = (1, 2)
    reads = ("accuracy_param",)
    saves = Saves()
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.accuracy_param
        self.per_class, self.top_k = options.per_class or bool(options.class_names), options.top_k
        if self.phase == schema.TRAIN and self.param.include:  # otherwise a test has it too
            self.report_ignored(options, ["per_class", "class_names"], "it is for tests")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.accuracy_param
        self.match_labels(bottom, options.axis)
        classes = self.score_shape[1]
        require(1 <= options.top_k <= classes, f"top_k must be from 1 to {classes}, the classes")
        if options.class_names and not self.class_names:
            self.name_classes(options.class_names)
        top[0].reshape()
        if len(top) > 1:
            top[1].reshape(classes)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        xp, options = self.xp, self.param.accuracy_param
        scores = bottom[0].values.read().reshape(self.score_shape)
        picks, counted = self.read_labels(bottom, options)
        # A tie counts against the label. A NaN score gets place 0, which is no hit.
        place = (scores >= scores[picks][:, None]).sum(axis=1)
        hit = counted & (place >= 1) & (place <= options.top_k)
        hits, seen = hit.sum()[None], self.total(counted)[None]
        if len(top) > 1:
            is_class = picks[1][..., None] == xp.arange(top[1].count)
            hits = xp.concatenate([hits, (is_class & hit[..., None]).sum(axis=(0, 1))])
            seen = xp.concatenate([seen, (is_class & counted[..., None]).sum(axis=(0, 1))])
        if self.needs_of_ranks():
            (hits, seen), _ = count_labels(self, xp.stack([hits, seen]))
        self.valid_labels = seen[0]
        shares = hits / xp.maximum(seen, 1)
        top[0].values.write()[...] = shares[0]
        if len(top) > 1:
            top[1].values.write()[...] = shares[1:]
        if self.batch_cursor.is_test and self.is_counted:
            self.cells = self.find_cells(picks[1], self._guess(scores, picks, hit), counted)

    def _guess(
        self, scores: np.ndarray, picks: tuple[np.ndarray, ...], hit: np.ndarray
    ) -> np.ndarray:
        """The label where it is a hit, and elsewhere the best of the other classes."""
        xp, labels, others = self.xp, picks[1], scores.copy()
        others[picks] = -np.inf
        best = others.argmax(axis=1)
        best = xp.where(best == labels, (labels + 1) % scores.shape[1], best)  # all are -inf
        return xp.where(hit, labels, best)

    @property
    def is_counted(self) -> bool:
        return self.per_class or len(self.param.top) > 1

    def tops_from(self, counts: ClassCounts) -> dict[int, np.ndarray]:
        return {1: counts.hits / np.maximum(counts.labels, 1)} if len(self.param.top) > 1 else {}

    def total(self, counted: np.ndarray) -> np.ndarray:
        """What the first top divides the hits by."""
        return counted.sum()

    def needs_of_ranks(self) -> Needs:
        counts_vary = self.param.accuracy_param.HasField("ignore_label") or len(self.param.top) > 1
        return Needs.LABEL_COUNTS if counts_vary else Needs.NOTHING

    def backward(self, top: Blobs, propagate_down: object, bottom: Blobs) -> None:
        """A step function: the gradient is zero."""
        for blob in bottom:
            blob.grads.clear()
