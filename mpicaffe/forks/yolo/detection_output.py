"""From YOLO's heads to a list of boxes, in the columns of SSD's DetectionOutput."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from mpicaffe.errors import UserError, require
from mpicaffe.forks.ssd.detection_output import COLUMNS
from mpicaffe.forks.ssd.image_list import BATCH_SIZES
from mpicaffe.forks.ssd.nms import suppress
from mpicaffe.forks.yolo.grid import FIRST_CLASS, OBJECTNESS, Grid, read_anchors, sigmoid, softmax
from mpicaffe.layers.base import MANY, Blobs, Layer, Saves


class _GridDetections(Layer):
    """Its rows are in the order of image and falling score. Labels begin at 1.

    Boxes suppress each other whatever their classes. So of a slot's classes, which share one box,
    only the best can be kept.
    """

    bottoms: ClassVar[tuple[int, float]] = (1, MANY)
    tops = (1, 1)
    saves = Saves()
    param: Any
    options: Any  # a subclass's `setup` sets these two
    anchors: list[np.ndarray]  # for each bottom

    def best_scores(self, logits: np.ndarray) -> np.ndarray:
        """The probability of each row's best class."""
        raise NotImplementedError

    def is_confident(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.options.HasField("num_classes"), "num_classes is missing")
        require(0 < self.options.nms_threshold <= 1, "nms_threshold must be above 0, and at most 1")

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        self.grids = [
            Grid.of(blob, name, anchors, self.options.num_classes)
            for blob, (name, _), anchors in zip(
                bottom, self.bottom_makers, self.anchors, strict=True
            )
        ]
        if len({grid.shape[0] for grid in self.grids}) > 1:
            raise UserError(f"needs one batch size, but {self.describe_bottoms(bottom)}")
        BATCH_SIZES[self.batch_cursor] = bottom[0].shape[0]
        top[0].reshape(1, 1, 1, COLUMNS)

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        pairs = zip(self.grids, bottom, strict=True)
        found = np.concatenate([self._candidates(grid, grid.rows(blob)) for grid, blob in pairs])
        found = found[np.lexsort((-found[:, 2], found[:, 0]))]
        # Unlike in SSD, an overlap of just the threshold suppresses.
        threshold = float(np.nextafter(np.float32(self.options.nms_threshold), np.float32(0)))
        found = found[suppress(found[:, 3:], threshold, labels=found[:, 0].astype(np.intp))]
        if not len(found):
            found = np.full((bottom[0].shape[0], COLUMNS), -1.0)
            found[:, 0] = range(len(found))
        top[0].reshape(1, 1, *found.shape)
        with self.engine.filling(top[0].values.write()) as rows:
            rows[0, 0] = found

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return False

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        for blob in bottom:
            blob.grads.clear()

    @np.errstate(all="ignore")
    def _candidates(self, grid: Grid, values: np.ndarray) -> np.ndarray:
        engine = self.engine
        objectness = sigmoid(engine.to_host(values[:, OBJECTNESS].copy()))
        slots = np.flatnonzero(self.is_confident(objectness))
        rows = engine.to_host(values[engine.from_host(slots)])
        labels = rows[:, FIRST_CLASS:].argmax(axis=1) + 1
        scores = objectness[slots] * self.best_scores(rows[:, FIRST_CLASS:])
        centres, sizes = np.split(grid.decode(rows[:, :4].T, slots), 2)
        images = np.unravel_index(slots, grid.shape)[0]
        found = np.vstack([images, labels, scores, centres - sizes / 2, centres + sizes / 2])
        return found.T[self.is_confident(scores)]


class Yolov3DetectionOutput(_GridDetections):
    reads = ("yolov3_detection_output_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.yolov3_detection_output_param
        count, boxes = len(bottom), options.num_box
        require(
            options.mask_group_num == count == len(options.anchors_scale),
            f"it has {count} bottoms, so it needs that mask_group_num and as many anchors_scale, "
            f"not {options.mask_group_num} and {len(options.anchors_scale)}",
        )
        require(
            len(options.mask) == count * boxes,
            f"mask needs num_box = {boxes} anchors for each bottom, not {len(options.mask)} in all",
        )
        self.anchors = [
            read_anchors(options.biases, options.mask[index * boxes :][:boxes], cell)
            for index, cell in enumerate(options.anchors_scale)
        ]
        super().setup(bottom, top)

    def best_scores(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits.max(axis=1))

    def is_confident(self, scores: np.ndarray) -> np.ndarray:
        return scores > self.options.confidence_threshold


class YoloDetectionOutput(_GridDetections):
    """YOLOv2's. Its anchors are in cells, and the same for each bottom."""

    bottoms = (1, 2)
    reads = ("yolo_detection_output_param",)

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.yolo_detection_output_param
        require(options.coords == 4, "coords must be 4")
        self.anchors = [read_anchors(options.biases, range(options.num_box))] * len(bottom)
        reason = "it has no effect in MobileNet-YOLO either"
        self.report_ignored(options, ["side", "label_map_file"], reason)
        super().setup(bottom, top)

    def best_scores(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits).max(axis=1)

    def is_confident(self, scores: np.ndarray) -> np.ndarray:
        return scores >= self.options.confidence_threshold
