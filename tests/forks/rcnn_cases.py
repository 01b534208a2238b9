"""Seeded cases for the layers of R-CNN and R-FCN, whose results fixtures/rcnn.npz records."""

import zlib
from dataclasses import dataclass, field

import numpy as np

from tests.support.cases import inputs, layer

DRAWS = 4


@dataclass
class Case:
    kind: str
    bottoms: dict[str, np.ndarray]
    tops: str = "y"
    message: str = ""
    options: dict[str, object] = field(default_factory=dict)
    differentiated: int = 1  # so many of the first bottoms get a gradient
    loss_weight: float = 0

    def text(self):
        options = " ".join(f"{name}: {value}" for name, value in self.options.items())
        options = f"{self.message} {{ {options} }}" if options else ""
        if self.loss_weight:
            options += f" loss_weight: {[self.loss_weight] + [0] * self.tops.count(' ')}"
        shapes = {name: array.shape for name, array in self.bottoms.items()}
        tested = layer(self.kind, " ".join(shapes), self.tops, options)
        return "force_backward: true " + inputs(**shapes) + tested


def top_gradient(shape):
    return np.random.RandomState(0).normal(size=shape).astype("f4")


def rois(random, count, images, size):
    """Some overhang the image, or lie halfway between two pixels."""
    corners = random.uniform(-0.2, 0.9, (count, 2)) * size
    boxes = np.hstack([corners, corners + random.uniform(0, 0.8, (count, 2)) * size])
    boxes[::2] = np.round(boxes[::2] * 2) / 2
    return np.hstack([random.randint(images, size=(count, 1)), boxes])


def _pooled(random, draw, channels):
    images, height, width = 1 + draw % 2, *random.randint(5, 12, 2)
    scale = (0.0625, 1, 0.5, 0.3)[draw]
    boxes = rois(random, 6, images, np.array([width, height]) / scale)
    maps = random.normal(size=(images, channels, height, width))
    return {"maps": maps, "rois": boxes.reshape(-1, 5, *[1] * (draw // 2 * 2))}, scale


def _roi_pooling(random, draw):
    bottoms, scale = _pooled(random, draw, (3, 1, 19, 37)[draw])
    bottoms["maps"] = np.maximum(bottoms["maps"], 0 if draw == 2 else -9)  # ties, as after a ReLU
    height, width = ((7, 7), (6, 3), (2, 3), (1, 2))[draw]
    options = {"pooled_h": height, "pooled_w": width, "spatial_scale": scale}
    return Case("ROIPooling", bottoms, "y", "roi_pooling_param", options)


def _psroi_pooling(random, draw):
    depth, side = ((1, 7), (2, 3), (19, 2), (8, 1))[draw]
    bottoms, scale = _pooled(random, draw, depth * side**2)
    bottoms["rois"][-1, 3:] = bottoms["rois"][-1, 1:3] - 2
    options = {"output_dim": depth, "group_size": side, "spatial_scale": scale}
    return Case("PSROIPooling", bottoms, "y", "psroi_pooling_param", options)


def _regression(random, draw, count):
    shape = ((5, 8), (1, 8, 3, 4), (6, 4, 1, 1), (2, 4, 3))[draw]
    arrays = [random.normal(size=shape), random.normal(size=shape)]
    arrays += [random.uniform(-0.5, 2, shape).clip(0) for _ in range(count - 2)]
    return dict(zip(("boxes", "targets", "inside", "outside"), arrays, strict=False))


def _fast_smooth_l1(random, draw):
    return Case("SmoothL1Loss", _regression(random, draw, 3), differentiated=2, loss_weight=1.5)


def _faster_smooth_l1(random, draw):
    bottoms, options = _regression(random, draw, 4 if draw else 2), {"sigma": (2, 3, 1, 0.5)[draw]}
    return Case("SmoothL1Loss", bottoms, "y", "smooth_l1_loss_param", options, 2, 1.5)


def _smooth_l1_ohem(random, draw):
    options = (
        {"normalization": "PRE_FIXED", "pre_fixed_normalizer": 128},
        {},
        {"normalization": "NONE"},
        {"normalize": "false"},
    )[draw]
    bottoms = _regression(random, draw, 2 if draw == 2 else 3)
    return Case("SmoothL1LossOHEM", bottoms, "y each", "loss_param", options, 2, 0.5)


def _softmax_ohem(random, draw):
    shape = ((7, 4), (7, 4, 1, 1), (2, 3, 2, 3), (2, 3, 4))[draw]
    options = (
        {},
        {"ignore_label": -1},
        {"ignore_label": -1, "normalization": "FULL"},
        {"normalization": "BATCH_SIZE"},
    )[draw]
    labels = random.randint(options.get("ignore_label", 0), 3, (shape[0], 1, *shape[2:]))
    bottoms = {"scores": random.normal(size=shape), "labels": labels}
    return Case("SoftmaxWithLossOHEM", bottoms, "y prob each", "loss_param", options, 1, 2)


def _box_annotator(random, draw):
    count, ones = 12, [1] * (draw % 2 * 2)
    bottoms = {
        "rois": rois(random, count, 1 + draw, 50).reshape(count, 5, *ones),
        "losses": random.uniform(size=(count, 1, 1, 1)),
        "labels": random.randint(4, size=(count, *ones)),
        "weights": random.uniform(size=(count, 8, *ones)),
    }
    options = {"roi_per_img": (5, 20, 3, 1)[draw], "ignore_label": (-1, 9)[draw // 2]}
    return Case("BoxAnnotatorOHEM", bottoms, "y kept", "box_annotator_ohem_param", options, 0)


_DRAWERS = {
    "roi_pooling": _roi_pooling,
    "psroi_pooling": _psroi_pooling,
    "fast_smooth_l1": _fast_smooth_l1,
    "faster_smooth_l1": _faster_smooth_l1,
    "smooth_l1_ohem": _smooth_l1_ohem,
    "softmax_ohem": _softmax_ohem,
    "box_annotator": _box_annotator,
}
NAMES = [f"{kind}-{draw}" for kind in _DRAWERS for draw in range(DRAWS)]


def draw(name):
    """Numbers past DRAWS give further values for the same options."""
    kind, number = name.split("-")
    case = _DRAWERS[kind](np.random.RandomState(zlib.crc32(name.encode())), int(number) % DRAWS)
    case.bottoms = {key: array.astype("f4") for key, array in case.bottoms.items()}
    return case


def results(case, net):
    for name, array in case.bottoms.items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.forward()
    found = {name: net.blobs[name].data.copy() for name in case.tops.split()}
    if not case.loss_weight:
        net.blobs["y"].diff[...] = top_gradient(found["y"].shape)
    net.backward()
    return found | {name: net.blobs[name].diff for name in [*case.bottoms][: case.differentiated]}
