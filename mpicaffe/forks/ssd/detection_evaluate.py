"""DetectionEvaluate: says of each detection whether it has found an object."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.forks.ssd import detection_output, ground_truth
from mpicaffe.forks.ssd.boxes import overlaps
from mpicaffe.forks.ssd.ground_truth import Objects
from mpicaffe.forks.ssd.image_list import BATCH_SIZES, ImageList
from mpicaffe.forks.ssd.records import limit_labels
from mpicaffe.layers.base import Blobs, Layer, Saves

COLUMNS = 5


class DetectionEvaluate(Layer):
    """Its bottoms are detections and labels. The top begins with a row for each class: -1, the
    label, its number of objects, -1, -1. Then comes one for each detection: image, label, score,
    whether it is true, and whether it is false.
    """

    param: Any
    bottoms = (2, 2)
    tops = (1, 1)
    reads = ("detection_evaluate_param",)
    works_in_place = False
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.detection_evaluate_param
        require(options.num_classes, "num_classes is missing")
        require(options.overlap_threshold > 0, "overlap_threshold must be positive")
        self._background = ground_truth.signed(options.background_label_id)
        self._images = None
        if options.name_size_file:
            self._images = ImageList(options.name_size_file, options.resize_param)
        else:
            self.report_ignored(options, ["resize_param"], "there is no name_size_file")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        widths = [blob.shape[-1:] for blob in bottom]
        if widths != [(detection_output.COLUMNS,), (ground_truth.COLUMNS,)]:
            raise UserError(
                "needs 7 numbers for each detection and 8 for each labelled box, "
                f"but {self.describe_bottoms(bottom)}"
            )
        classes = self.options.num_classes
        top[0].reshape(1, 1, classes - (0 <= self._background < classes), COLUMNS)
        limit_labels(self, 1, self.label_limit(), self._background)

    def label_limit(self) -> int | None:
        """What a box's label must be below, if anything."""
        return self.options.num_classes

    def read_objects(self, labels: np.ndarray) -> Objects:
        return ground_truth.read_objects(labels)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        options, classes = self.options, self.options.num_classes
        detections, labels = (self.engine.to_host(blob.values.read()) for blob in bottom)
        objects = self.read_objects(labels)
        ground_truth.check_labels(objects, classes, self._background)
        counted = ~objects.difficult | options.evaluate_difficult_gt
        heading = np.full((classes, COLUMNS), -1)
        heading[:, 1] = np.arange(classes)
        heading[:, 2] = np.bincount(objects.labels[counted], minlength=classes)
        heading = heading[heading[:, 1] != self._background]
        verdicts = self._judge_batch(detections, objects, counted)
        top[0].reshape(1, 1, len(heading) + len(verdicts), COLUMNS)
        with self.engine.filling(top[0].values.write()) as rows:
            rows[0, 0] = np.concatenate([heading, verdicts])

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()

    def _judge_batch(self, blob: np.ndarray, objects: Objects, counted: np.ndarray) -> np.ndarray:
        rows = blob.reshape(-1, detection_output.COLUMNS)
        shown = max(rows[:, 0].max(initial=0), objects.images.max(initial=0)) + 1
        rows = rows[(rows[:, 0] != -1) & (rows[:, 1] != -1)]
        rows = rows[np.lexsort((-rows[:, 2], rows[:, 1], rows[:, 0]))]
        wrong = (rows[:, 1] == self._background) | (rows[:, 1] >= self.options.num_classes)
        if wrong.any():
            raise UserError(
                f"a detection has the label {rows[wrong][0, 1]:g}; give this layer the "
                "num_classes and background_label_id of the one that detects"
            )
        verdicts = np.column_stack([rows[:, :3], np.zeros(len(rows)), np.ones(len(rows))])
        if self._images:
            first = self._images.advance(self, BATCH_SIZES.get(self.batch_cursor, int(shown)))
        for image in np.unique(objects.images):
            own, theirs = rows[:, 0] == image, objects.images == image
            boxes = [rows[own, 3:].astype(np.float32), objects.boxes[theirs]]
            if self._images:
                index = (first + image) % len(self._images.names)
                boxes = [self._images.in_pixels(some, index) for some in boxes]
            table = overlaps(boxes[0][:, None], boxes[1], pixel=int(bool(self._images)))
            table[rows[own, 1, None] != objects.labels[theirs]] = 0
            verdicts[own, 3:] = _judge(table, counted[theirs], self.options.overlap_threshold)
        return verdicts


def _judge(table: np.ndarray, counted: np.ndarray, threshold: float) -> np.ndarray:
    """True and false for each row of overlaps. The first detection of an object is true, and a
    later one false. That of an object that is not counted is neither.
    """
    nearest, hits = table.argmax(axis=1), table.max(axis=1) >= threshold
    ignored = hits & ~counted[nearest]
    claims = np.flatnonzero(hits & ~ignored)
    true = np.zeros(len(table), bool)
    true[claims[np.unique(nearest[claims], return_index=True)[1]]] = True
    return np.column_stack([true, ~true & ~ignored])
