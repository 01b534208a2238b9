"""Yolov3: the loss of one scale of YOLOv3."""

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.yolo.grid import FIRST_CLASS, OBJECTNESS, read_anchors, sigmoid
from mpicaffe.forks.yolo.grid_loss import Fit, GridLoss, last_visits
from mpicaffe.forks.yolo.iou import Pair, size_overlaps
from mpicaffe.forks.yolo.labels import Objects
from mpicaffe.layers.base import Blobs, Saves

_FOCAL_ALPHA = 0.5


class Yolov3(GridLoss):
    reads = ("yolov3_param",)
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.yolov3_param
        mask, biases, cell = list(options.mask), options.biases, options.anchors_scale
        require(
            len(set(mask)) == len(mask) == options.num,
            f"num is {options.num}, so mask must name that many different anchors, not {mask}",
        )
        require(options.max_delta >= 0, "max_delta must not be negative")
        require(0 <= options.label_smooth_eps <= 1, "label_smooth_eps must be from 0 to 1")
        self.anchors = read_anchors(biases, mask, cell)
        # An object goes to the best anchor of all scales, which may be another layer's.
        self._all_anchors = read_anchors(biases, range(len(biases) // 2), cell)
        self._place_in_mask = np.full(len(biases) // 2, -1)
        self._place_in_mask[mask] = range(len(mask))
        self.overlap_kind = options.IOU_LOSS.Name(options.iou_loss)
        self._is_mse = self.overlap_kind == "MSE"
        unused = ["side", "noobject_scale", *["object_scale"] * (not options.use_logic_gradient)]
        unused += ["iou_normalizer", "max_delta", "accumulate"] if self._is_mse else ["coord_scale"]
        self.report_ignored(options, unused, "it has no effect here in MobileNet-YOLO either")
        super().setup(bottom, top)

    def assign(self, objects: Objects, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        places, threshold = self._place_in_mask, self.options.iou_thresh
        sizes = (self._all_anchors / self.grid.cells)[:, None]
        overlaps = size_overlaps(sizes, objects.boxes[2:, :, None], self.overlap_kind)
        best = overlaps.argmax(axis=1)
        first = np.where(overlaps.max(axis=1) > 0, places[best], -1)
        # The fork means to skip the best anchor here, but takes its place in the mask for its
        # number. So unless the mask begins at 0, the best one counts twice.
        is_extra = (overlaps > threshold) & (np.arange(len(places)) != first[:, None])
        table = np.column_stack([first, np.where(is_extra & (threshold < 1), places, -1)])
        return np.nonzero(table >= 0)[0], table[table >= 0]

    def background(self, objectness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.options.use_logic_gradient:
            return objectness, objectness * objectness * (1 - objectness)
        return objectness, objectness

    def fit(self, objects: Objects, slots: np.ndarray, rows: np.ndarray) -> Fit:
        options, codes, scores = self.options, rows[:, :4].T, sigmoid(rows)
        distinct, first, owners = np.unique(slots, return_index=True, return_inverse=True)
        last, pair = last_visits(slots), Pair(self.grid.decode(codes, slots), objects.boxes)
        errors = np.zeros((len(distinct), rows.shape[1]))
        errors[:, OBJECTNESS] = scores[first, OBJECTNESS] - 1
        if options.use_logic_gradient:
            errors[:, OBJECTNESS] *= options.object_scale
        classes = scores[first, FIRST_CLASS:]
        errors[:, FIRST_CLASS:] = self._class_errors(classes, objects.classes, first, owners)
        if self._is_mse:
            weights = options.coord_scale * (2 - objects.boxes[2] * objects.boxes[3])
            errors[:, :4] = (weights * self.grid.errors(codes, objects.boxes, slots)).T[last]
            overlaps, loss = pair.overlap(), np.square(errors).sum()
        else:
            overlaps = pair.overlap("DIOU" if self.overlap_kind == "IOU" else self.overlap_kind)
            loss = np.square(errors).sum()
            loss += options.iou_normalizer * (1 - overlaps).sum() / max(len(slots), 1)
            counted = slice(None) if options.accumulate else last
            np.subtract.at(errors[:, :4], owners[counted], self._ascent(pair, codes).T[counted])
        if options.use_logic_gradient:
            slopes = scores[first] * (1 - scores[first])
            slopes[:, 2:4] = 1  # sizes have no sigmoid
            errors *= slopes
        return Fit(distinct, errors, loss, overlaps, classes[owners, objects.classes])

    def _class_errors(
        self, scores: np.ndarray, labels: np.ndarray, first: np.ndarray, owners: np.ndarray
    ) -> np.ndarray:
        """A slot's first object sets all its classes, and each later one only its own class."""
        options, margin = self.options, self.options.label_smooth_eps / 2
        right = np.arange(len(scores)), labels[first]
        is_right = np.zeros_like(scores)
        is_right[right] = 1
        if options.use_focal_loss:
            score = scores[right][:, None] + 1e-15
            weight = _FOCAL_ALPHA * (score - 1) * (2 * score * np.log(score) + score - 1)
            errors = weight * (scores - is_right)
        else:
            errors = scores - np.where(is_right, 1 - margin, margin)
        is_later = first[owners] != np.arange(len(owners))
        later = owners[is_later], labels[is_later]
        errors[later] = scores[later] - (1 - margin)
        return options.class_scale * errors

    def _ascent(self, pair: Pair, codes: np.ndarray) -> np.ndarray:
        steps = self.options.iou_normalizer * pair.ascent(self.overlap_kind)
        steps[2:] *= np.exp(codes[2:])
        limit = self.options.max_delta
        return np.where(np.isfinite(steps), steps, 0).clip(-limit, limit)
