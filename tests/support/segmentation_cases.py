"""Single layers of the segmentation forks, whose results are in fixtures/segmentation.npz.

The recording ran them in the forks' own code, through the same `results`.
"""

import zlib
from typing import NamedTuple

import numpy as np

from tests.support.cases import inputs, layer

IMAGES, LABELS = (2, 3, 5, 7), (2, 1, 5, 7)
WEIGHTS = "0.5 2\n0.25\n"  # the file weights.txt
MASK = layer("Pooling", "x", "small mask", "pooling_param { pool: MAX kernel_size: %d stride: 2 }")


class Case(NamedTuple):
    dialect: str
    kind: str
    field: str = ""
    options: str = ""
    bottoms: str = "x"
    tops: str = "y"
    before: str = ""  # layers
    labels: tuple = (0, 1, 2)
    is_test: bool = False

    def head(self):
        label = LABELS if self.dialect != "hed" else IMAGES
        shapes = {"x": IMAGES} | ({"label": label} if "label" in self.bottoms else {})
        return "force_backward: true " + inputs(**shapes) + self.before

    def text(self):
        options = f"{self.field} {{ {self.options} }}" if self.field else ""
        options += f' dialect: "{self.dialect}"'
        return self.head() + layer(self.kind, self.bottoms, self.tops, options)


def _unpooling(options, kernel=2):
    return Case("segnet", "Upsample", "upsample_param", options, "small mask", before=MASK % kernel)


def _scoring(dialect, kind, field, options, labels):
    return Case(dialect, kind, field, options, "x label", labels=labels)


_CLASS_WEIGHTS = "weight_by_label_freqs: true class_weighting: [0.5, 2, 0.25] ignore_label: 3"
_IGNORED, _VOID = "ignore_label: [255, 7]", (0, 1, 2, 7, 255)
CASES = {
    "learn": Case("segnet", "BN", tops="y mean variance", is_test=True),
    "inference": Case("segnet", "BN", "bn_param", "bn_mode: INFERENCE", is_test=True),
    "moving": Case("pspnet", "BN", "bn_param", "momentum: 0.75 eps: 0.01"),
    "frozen": Case("pspnet", "BN", "bn_param", "frozen: true"),
    "tested": Case("pspnet", "BN", is_test=True),
    "unpool_odd": _unpooling("pad_out_h: true pad_out_w: true"),
    "unpool_overlap": _unpooling("upsample_h: 5 upsample_w: 7", kernel=3),
    "weighted": _scoring("segnet", "SoftmaxWithLoss", "loss_param", _CLASS_WEIGHTS, (0, 1, 2, 3)),
    "weighted_by_batch": _scoring(
        "segnet", "SoftmaxWithLoss", "loss_param", f"{_CLASS_WEIGHTS} normalize: false", (0, 2, 3)
    ),
    "ignoring": _scoring("deeplab", "SoftmaxWithLoss", "softmaxloss_param", _IGNORED, _VOID),
    "weighted_mean": _scoring(
        "deeplab",
        "SoftmaxWithLoss",
        "softmaxloss_param",
        f'{_IGNORED} weight_source: "weights.txt"',
        _VOID,
    ),
    "seg_accuracy": _scoring("deeplab", "SegAccuracy", "seg_accuracy_param", _IGNORED, (0, 2, 255)),
    "pad": Case("deeplab", "Padding", "padding_param", "pad_beg: 1 pad_end: 2"),
    "cut": Case("deeplab", "Padding", "padding_param", "pad_beg: -2 pad_end: -1"),
    "balanced": _scoring("hed", "SigmoidCrossEntropyLoss", "", "", (0, 0, 0, 1)),
    "balanced_with_others": _scoring("hed", "SigmoidCrossEntropyLoss", "", "", (0, 0, 1, 0.5)),
}
# The forks have no backward pass for these.
FORWARD_ONLY = ("tested", "seg_accuracy")


def fill(name, blobs, parameters):
    random = np.random.RandomState(zlib.crc32(name.encode()))
    blobs["x"].data[...] = random.normal(0.5, 2, IMAGES)
    if "label" in blobs:
        blobs["label"].data[...] = random.choice(CASES[name].labels, blobs["label"].data.shape)
    for blob in parameters:
        blob.data[...] = random.uniform(0.5, 2, blob.data.shape)
    return random


def results(name, net, parameters):
    random = fill(name, net.blobs, parameters)
    net.forward()
    found = {top: net.blobs[top].data.copy() for top in CASES[name].tops.split()}
    if name in FORWARD_ONLY:
        return found
    if "Loss" not in CASES[name].kind:
        net.blobs["y"].diff[...] = random.normal(size=found["y"].shape)
    net.backward()
    found["dx"] = net.blobs["x"].diff.copy()
    for index, blob in enumerate(parameters if name != "frozen" else ()):
        found[f"blob{index}"] = (blob.diff if index < 2 else blob.data).copy()
    return found
