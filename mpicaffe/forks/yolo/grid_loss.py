"""What YOLO's two losses share.

As in Darknet, a layer defines its gradient, and the loss that it shows is that gradient's squared
length. Only objectness has a gradient in every slot, so the rest is worked out for the objects'
slots alone, on the host.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mpicaffe.engines.layout import Layout
from mpicaffe.errors import UserError, require
from mpicaffe.forks.ssd.records import source_of
from mpicaffe.forks.yolo import labels
from mpicaffe.forks.yolo.grid import FIRST_CLASS, OBJECTNESS, Grid, sigmoid
from mpicaffe.forks.yolo.iou import Pair
from mpicaffe.forks.yolo.labels import Objects
from mpicaffe.layers.base import Blobs, Layer, Saves
from mpicaffe.log import log

_BATCHES_PER_REPORT = 100


class Fit(NamedTuple):
    """How the slots that objects were given to are doing."""

    slots: np.ndarray  # each of them once
    gradients: np.ndarray  # their rows
    loss: float
    overlaps: np.ndarray  # these two have an entry for each object and slot
    class_scores: np.ndarray


def last_visits(slots: np.ndarray) -> np.ndarray:
    """For each distinct slot, in rising order, where it last occurs."""
    return len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]


class GridLoss(Layer):
    """Its bottoms are a head and labels."""

    bottoms = (2, 2)
    tops = (1, 1)
    is_loss = True
    saves = Saves()
    param: Any
    options: Any  # a subclass's `setup` sets these two
    anchors: np.ndarray
    overlap_kind = "IOU"

    def assign(self, objects: Objects, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of an object's index and an anchor that learns it, in the fork's order."""
        raise NotImplementedError

    def background(self, objectness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For slots without an object: the errors that the loss squares, and the gradient."""
        raise NotImplementedError

    def fit(self, objects: Objects, slots: np.ndarray, rows: np.ndarray) -> Fit:
        """Each object comes with a slot and its values."""
        raise NotImplementedError

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        require(self.options.thresh >= 0, "thresh must not be negative")
        if source := source_of(self, 1):  # which can name the record of a bad label
            source.highest_labels[self.param.name] = self.options.num_class
        self._sums, self._batches = np.zeros(7), 0  # only for the log

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        head, boxes = bottom
        self.grid = Grid.of(head, self.bottom_makers[0][0], self.anchors, self.options.num_class)
        if (
            boxes.shape[:1] != head.shape[:1]
            or boxes.around(0)[2] % labels.COLUMNS
            or (
                len(boxes.shape) == 4 and boxes.shape[3] == 8  # SSD's
            )
        ):
            raise UserError(
                "needs labels of five numbers for each box of each image, but "
                f"{self.describe_bottoms(bottom)}; give AnnotatedData yolo_data_type: 1"
            )
        top[0].reshape()

    def forward(self, bottom: Blobs, top: Blobs) -> None:
        engine, grid = self.engine, self.grid
        objects = labels.read_objects(engine.to_host(bottom[1].values.read()), grid.classes)
        rows = grid.rows(bottom[0])
        codes = engine.to_host(self.xp.ascontiguousarray(rows[:, :FIRST_CLASS].transpose()))
        with np.errstate(all="ignore"):  # the solver reports a loss that is not finite
            chosen, anchors = self.assign(objects, codes)
            learned = objects.pick(chosen)
            slots = grid.slots(learned.images, learned.boxes, anchors)
            fit = self.fit(
                learned, slots, engine.to_host(rows[engine.from_host(slots)]).astype(float)
            )
            objectness = sigmoid(codes[OBJECTNESS])
            is_background = ~self._near_objects(objects, codes)
            is_background[slots] = False
            errors, self._objectness_gradient = self.background(objectness * is_background)
            loss = fit.loss + np.square(errors).sum(dtype=float)
            self._fit = fit
            top[0].values.write().fill(float(loss) / grid.shape[0])
        if not self.batch_cursor.is_test:
            self._report(fit, objectness, slots)

    def allows_forced_backward(self, bottom_index: int) -> bool:
        return bottom_index == 0

    def backward(self, top: Blobs, propagate_down: Sequence[bool], bottom: Blobs) -> None:
        require(not propagate_down[1], "has no gradient for its labels")
        if propagate_down[0]:
            send, weight = self.engine.from_host, top[0].grads.read() / self.grid.shape[0]
            rows = self.grid.as_rows(bottom[0].grads.write(Layout.CHANNELS_LAST))
            rows.fill(0)
            rows[:, OBJECTNESS] = send(self._objectness_gradient) * weight
            rows[send(self._fit.slots)] = send(self._fit.gradients.astype(rows.dtype)) * weight

    def _near_objects(self, objects: Objects, codes: np.ndarray) -> np.ndarray:
        """For each slot, whether its box overlaps an object by more than `thresh`."""
        is_near, threshold = np.zeros(codes.shape[1], bool), self.options.thresh
        count = len(is_near) // self.grid.shape[0]
        for image in np.unique(objects.images):
            start = image * count
            boxes = self.grid.decode(codes[:, start : start + count], np.arange(count))
            truths = objects.boxes[:, objects.images == image]
            # To overlap that much, a box must be about as large. Few pairs are.
            areas, true_areas = boxes[2] * boxes[3], (truths[2] * truths[3])[:, None]
            is_alike = (areas > threshold * true_areas) & (threshold * areas < true_areas)
            is_alike &= 2 * abs(boxes[0] - truths[0, :, None]) < boxes[2] + truths[2, :, None]
            truth, box = np.divmod(np.flatnonzero(is_alike), count)
            overlaps = Pair(boxes[:, box], truths[:, truth]).overlap(self.overlap_kind)
            is_near[start + box[overlaps > threshold]] = True
        return is_near

    def _report(self, fit: Fit, objectness: np.ndarray, slots: np.ndarray) -> None:
        """The fork's line: means over this rank's objects since the last one."""
        overlaps = fit.overlaps
        each = objectness[slots], overlaps, fit.class_scores, overlaps > 0.5, overlaps > 0.75
        self._sums += np.array([objectness.mean(), *map(np.sum, each), len(slots)])
        self._batches += 1
        if self._batches == _BATCHES_PER_REPORT:
            anywhere, *sums, count = self._sums
            log.info(
                "%s: noobj: %.4g obj: %.4g iou: %.4g cat: %.4g recall: %.4g recall75: %.4g "
                "count: %.4g",
                self.param.name,
                anywhere / self._batches,
                *np.divide(sums, max(count, 1)),
                count / self._batches,
            )
            self._sums[:], self._batches = 0, 0
