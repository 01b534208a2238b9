"""ContinuationIndicator and LabelsequenceAccuracy, and what the latter shares with CtcLoss."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.ctc.alignments import without_blanks
from mpicaffe.layers.base import Blobs, Saves
from mpicaffe.layers.inputs import SourceLayer
from mpicaffe.layers.labels import LabelledLayer, as_indices


class ContinuationIndicator(SourceLayer):
    """A recurrent layer's markers, for sequences that all begin with the batch."""

    param: Any
    tops = (1, 1)
    reads = ("continuation_indicator_param",)
    is_capturable = True

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        options = self.param.continuation_indicator_param
        require(
            options.time_step and options.batch_size,
            "continuation_indicator_param needs a time_step and a batch_size above 0",
        )
        top[0].reshape(options.time_step, options.batch_size)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        markers = top[0].values.write()
        markers[:1], markers[1:] = 0, 1


class SequenceScorer(LabelledLayer):
    """From scores, and a row of labels for each sample that blanks fill up, to one number."""

    tops = (1, 1)
    axes: ClassVar[tuple[str, str, str]]  # of the scores
    options: Any  # with a blank_label; set by `setup`

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        scores, labels = bottom
        self.shape = scores.shape[:3]
        require(
            len(self.shape) == 3
            and 0 < scores.count == np.prod(self.shape)
            and labels.count
            and labels.shape[:1] == (self.shape[self.axes.index("samples")],),
            f"needs scores of {' x '.join(self.axes)}, and a row of labels for each sample, "
            f"but {self.describe_bottoms(bottom)}",
        )
        require(
            0 <= self.options.blank_label < self.shape[2],
            f"blank_label must be one of the symbols, from 0 to {self.shape[2] - 1}",
        )
        top[0].reshape()

    def host_labels(self, bottom: Blobs) -> np.ndarray:
        labels = bottom[1].values.read().reshape(bottom[1].shape[0], -1)
        labels = as_indices(self, labels, self.shape[2], "label", f'"{self.param.bottom[0]}"')
        # A device reports a label that is out of range only later.
        return self.engine.to_host(labels).clip(0, self.shape[2] - 1)

    @property
    def implementation(self) -> str:
        return "array code, on the host" if self.engine.on_device else "array code"


class LabelsequenceAccuracy(SequenceScorer):
    """The share of samples whose best symbols, without repeats and blanks, are their labels."""

    param: Any
    reads = ("labelsequence_accuracy_param",)
    saves = Saves()
    axes = ("samples", "steps", "symbols")

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = self.param.labelsequence_accuracy_param

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        blank, labels = self.options.blank_label, self.host_labels(bottom)
        best = self.engine.to_host(bottom[0].values.read().reshape(self.shape).argmax(axis=2))
        best = np.where(np.diff(best, prepend=blank) == 0, blank, best)
        width = min(best.shape[1], labels.shape[1])
        read, wanted = (without_blanks(each, blank)[:, :width] for each in (best, labels))
        is_as_long = (best != blank).sum(axis=1) == (labels != blank).sum(axis=1)
        top[0].values.write()[...] = float((is_as_long & (read == wanted).all(axis=1)).mean())

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        """A step function: the gradient is zero."""
        for blob in bottom:
            blob.grads.clear()
