"""Seeded cases for MobileNet-YOLO's layers. fixtures/yolo.npz has the fork's results for them."""

import zlib
from dataclasses import dataclass

import numpy as np

from tests.support.cases import inputs, layer

ANCHORS = "biases: [10, 14, 23, 27, 37, 58, 50, 45, 81, 82, 135, 100] "
CELL_ANCHORS = "biases: [0.5, 0.7, 1.1, 1.2, 1.4, 2.4, 2.6, 1.5, 3.3, 3.1] "
FIELDS = {
    "Yolov3": "yolov3_param",
    "RegionLoss": "region_loss_param",
    "Yolov3DetectionOutput": "yolov3_detection_output_param",
    "YoloDetectionOutput": "yolo_detection_output_param",
    "Upsample": "upsample_param",
    "Reorg": "reorg_param",
    "ReLU6": "relu6_param",
}
OPTIONS = {
    "Yolov3": [
        "mask: [3, 4, 5] thresh: 0.6 coord_scale: 1",
        "mask: [0, 1, 2] anchors_scale: 16 class_scale: 0.7",
        "mask: [1, 2, 3] use_logic_gradient: true object_scale: 5 iou_thresh: 0.3",
        "mask: [2, 3, 4] use_focal_loss: true thresh: 0.4",
        "mask: [4, 2, 3] iou_thresh: 1 label_smooth_eps: 0",
        "mask: [1, 2, 3] iou_loss: IOU iou_thresh: 0.2",
        "mask: [1, 2, 3] iou_loss: GIOU iou_thresh: 0.2 thresh: 0.3",
        "mask: [0, 1, 2] iou_loss: GIOU accumulate: false max_delta: 0.5",
        "mask: [3, 4, 5] iou_loss: DIOU iou_normalizer: 0.07 iou_thresh: 0.1",
        "mask: [0, 1, 2] iou_loss: DIOU",
        "mask: [0, 1, 2] iou_loss: CIOU iou_thresh: 0.213",
        "mask: [2, 3, 4] iou_loss: CIOU thresh: 0.5 iou_normalizer: 1",
    ],
    "RegionLoss": [
        "object_scale: 5 noobject_scale: 1 coord_scale: 1 thresh: 0.6",
        "rescore: 0 class_scale: 2",
        "bias_match: 0 thresh: 0.4",
    ],
    "Yolov3DetectionOutput": [
        "",
        "confidence_threshold: 0.4 nms_threshold: 0.2",
        "confidence_threshold: 1",
    ],
    "YoloDetectionOutput": ["", "confidence_threshold: 0.3 nms_threshold: 0.3"],
    "Upsample": ["scale: 2", "scale: 3", ""],
    "Reorg": ["stride: 2", "stride: 2 reverse: true"],
    "ReLU6": ["", "negative_slope: 0.1"],
}
NAMES = [f"{kind}-{index}" for kind, options in OPTIONS.items() for index in range(len(options))]


@dataclass
class Case:
    kind: str
    options: str
    bottoms: dict

    @property
    def is_loss(self):
        return "label" in self.bottoms

    def text(self, options=None):
        options = options or f"{FIELDS[self.kind]} {{ {self.options} }}"
        shapes = {name: array.shape for name, array in self.bottoms.items()}
        options += " loss_weight: 0.5" * self.is_loss
        return (
            "force_backward: true "
            + inputs(**shapes)
            + layer(self.kind, " ".join(shapes), "y", options)
        )

    def results(self, net):
        """Of our net or the fork's. The fork's Reorg passes no gradient."""
        for name, array in self.bottoms.items():
            net.blobs[name].data[...] = array
        net.forward()
        found = {"y": net.blobs["y"].data.copy()}
        if "Detection" in self.kind or self.kind == "Reorg":
            return found
        if not self.is_loss:
            net.blobs["y"].diff[...] = np.random.RandomState(0).normal(size=found["y"].shape)
        net.backward()
        return {**found, "x": net.blobs["x"].diff.copy()}


def labels(random, counts):
    """Some objects share a cell and nearly a size, and so a slot."""
    table = np.zeros((len(counts), 1, 300, 5))
    for rows, count in zip(table[:, 0], counts):  # noqa: B905, as the fork's Python may be old
        rows[:count, 0] = random.randint(4, size=count)
        rows[:count, 1:3] = random.uniform(0.05, 0.95, (count, 2))
        rows[:count, 3:] = np.exp(random.uniform(-3, -0.2, (count, 1)))
        twins = count // 3
        rows[count - twins : count, 1:] = rows[:twins, 1:]
        rows[:count, 3:] *= random.uniform(0.8, 1.2, (count, 2))
    return table


def draw(name):
    kind, index = name.split("-")
    options, random = OPTIONS[kind][int(index)], np.random.RandomState(zlib.crc32(name.encode()))
    if kind == "Yolov3":
        options += " num_class: 4 num: 3 " + ANCHORS
        bottoms = {"x": random.normal(size=(3, 27, 4, 5)), "label": labels(random, [12, 0, 7])}
    elif kind == "RegionLoss":
        options += " num_class: 4 " + CELL_ANCHORS
        bottoms = {"x": random.normal(size=(3, 45, 4, 4)), "label": labels(random, [12, 0, 7])}
    elif kind == "Yolov3DetectionOutput":
        options += " num_classes: 4 mask: [3, 4, 5, 0, 1, 2] anchors_scale: [32, 16] " + ANCHORS
        bottoms = {
            "x": random.normal(size=(1, 27, 3, 4)),
            "fine": random.normal(size=(1, 27, 6, 8)),
        }
    elif kind == "YoloDetectionOutput":
        options += " num_classes: 4 " + CELL_ANCHORS
        bottoms = {"x": random.normal(size=(1, 45, 4, 4))}
        if int(index):
            bottoms["fine"] = random.normal(size=(1, 45, 6, 6))
    else:
        bottoms = {"x": 5 * random.normal(size=(2, 8, 2, 4))}
    return Case(kind, options, {key: array.astype(np.float32) for key, array in bottoms.items()})
