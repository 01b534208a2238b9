"""RegionLoss: the loss of YOLOv2."""

import numpy as np

from mpicaffe.errors import require
from mpicaffe.forks.yolo.grid import FIRST_CLASS, OBJECTNESS, read_anchors, sigmoid, softmax
from mpicaffe.forks.yolo.grid_loss import Fit, GridLoss, last_visits
from mpicaffe.forks.yolo.iou import Pair, size_overlaps
from mpicaffe.forks.yolo.labels import Objects
from mpicaffe.layers.base import Blobs, Saves


class RegionLoss(GridLoss):
    reads = ("region_loss_param",)
    saves = Saves()

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        self.options = options = self.param.region_loss_param
        require(options.coords == 4, "coords must be 4")
        self.anchors = read_anchors(options.biases, range(options.num))
        unused = ["side", "jitter", "absolute", "random", *["softmax"] * (not options.softmax)]
        self.report_ignored(options, unused, "it has no effect in MobileNet-YOLO either")
        super().setup(bottom, top)

    def assign(self, objects: Objects, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = (self.anchors / self.grid.cells)[:, None]
        if not self.options.bias_match:
            firsts = self.grid.slots(objects.images, objects.boxes, np.zeros_like(objects.images))
            sizes = sizes * np.exp(codes[2:4, firsts[:, None] + np.arange(self.options.num)])
        best = size_overlaps(sizes, objects.boxes[2:, :, None]).argmax(axis=1)
        return np.arange(len(best)), best

    def background(self, objectness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = self.options.noobject_scale * objectness * objectness * (1 - objectness)
        return errors, errors

    def fit(self, objects: Objects, slots: np.ndarray, rows: np.ndarray) -> Fit:
        options, codes, boxes = self.options, rows[:, :4].T, objects.boxes
        overlaps = Pair(self.grid.decode(codes, slots), boxes).overlap()
        scores, classes = sigmoid(rows[:, :FIRST_CLASS]), softmax(rows[:, FIRST_CLASS:])
        aim, weights = (overlaps, 1) if options.rescore else (1, 2 - boxes[2] * boxes[3])
        is_right = objects.classes[:, None] == np.arange(options.num_class)
        errors = np.column_stack(
            [
                (options.coord_scale * weights * self.grid.errors(codes, boxes, slots)).T,
                options.object_scale * (scores[:, OBJECTNESS] - aim),
                options.class_scale * (classes - is_right),
            ]
        )
        squashed = [0, 1, OBJECTNESS]
        errors[:, squashed] *= (scores * (1 - scores))[:, squashed]
        last = last_visits(slots)  # of objects that share a slot, only the last is learned
        loss = np.square(errors[last]).sum()
        return Fit(slots[last], errors[last], loss, overlaps, classes[is_right])
