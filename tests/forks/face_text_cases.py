"""Small cases for the face and text layers. `faces_text.npz` has the forks' results."""

import zlib
from typing import NamedTuple

import numpy as np

from tests.support.cases import inputs, layer

PASSES = 3  # the last one's results count, so that annealing shows


class Case(NamedTuple):
    kind: str
    field: str
    options: str
    bottoms: dict  # names and shapes
    tops: str = "y"
    weights: tuple = ()  # shapes
    loss_weight: float = 0


FEATURES, MAPS = {"x": (24, 3), "label": (24,)}, {"x": (2, 5, 3, 4)}
ANNEALED = "num_output: 3 base: 10 gamma: 0.5 power: 2 iteration: 1"
CASES = {
    **{
        f"margin {kind}": Case(
            *("MarginInnerProduct", "margin_inner_product_param"),
            *(f"{ANNEALED} type: {kind} lambda_min: {least}", FEATURES, "y lambda", ((3, 3),)),
        )
        for kind, least in (("SINGLE", 0), ("DOUBLE", 0), ("TRIPLE", 5), ("QUADRUPLE", 0))
    },
    "centres": Case(
        *("CenterLoss", "center_loss_param", "num_output: 4"),
        *({"x": (7, 3, 2), "label": (7,)}, "y", ((4, 6),), 0.25),
    ),
    "normalize": Case("Normalize", "normalize_param", "", {"x": (3, 6)}),
    "norms": Case("Normalize", "normalize_param", "", MAPS, "y norms"),
    **{
        f"norms {kind}": Case(
            *("Normalize", "normalize_param", f'normalize_type: "{kind}" bp_norm: true'),
            *(MAPS, "y norms"),
        )
        for kind in ("L1", "L2")
    },
    "cosines": Case(
        *("InnerProduct", "inner_product_param", "num_output: 4 normalize: true"),
        *({"x": (3, 6, 1, 1)}, "y", ((4, 6), (4,))),
    ),
    "bias": Case("LabelSpecificAdd", "label_specific_add_param", "bias: -0.35", FEATURES),
    "annealed bias": Case(
        *("LabelSpecificAdd", "label_specific_add_param"),
        *("bias_base: 0 bias_gamma: -0.03 bias_power: 2 bias_min: -0.4 iteration: 1", FEATURES),
        "y bias",
    ),
    "channel scale": Case("ChannelScale", "", "", {**MAPS, "factors": (2, 1, 3, 4)}),
    "flip": Case("Flip", "flip_param", "", MAPS),
    "flip both": Case("Flip", "flip_param", "flip_height: true", MAPS),
    **{
        f"ctc {blank}": Case(
            *("CtcLoss", "ctc_loss_param", f"alphabet_size: 3 time_step: 9 blank_label: {blank}"),
            {"x": (9, 16, 3), "label": (16, 4)},
            loss_weight=0.5,
        )
        for blank in (0, 2)
    },
    "indicator": Case(
        "ContinuationIndicator", "continuation_indicator_param", "time_step: 3 batch_size: 2", {}
    ),
    "sequence accuracy": Case(
        *("LabelsequenceAccuracy", "labelsequence_accuracy_param", "blank_label: 1"),
        {"x": (200, 3, 3), "label": (200, 2)},
    ),
}


def draw(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).randn(*shape)


def results(name, net, weights):
    """Of a net, ours or Caffe's, whose blobs have the case's names."""
    case = CASES[name]
    for blob, shape in case.bottoms.items():
        values = draw(blob, shape)
        net.blobs[blob].data[...] = abs(values * 99) // 1 % 3 if blob == "label" else values
    for index, blob in enumerate(weights):
        blob.data[...] = draw(f"weights {index}", case.weights[index])
    for _ in range(PASSES):
        net.forward()
    found = {top: net.blobs[top].data.copy() for top in case.tops.split()}
    if name in ("indicator", "sequence accuracy"):
        return found
    for top in () if case.loss_weight else case.tops.split():
        net.blobs[top].diff[...] = draw(top, found[top].shape)
    net.backward()
    found |= {blob: net.blobs[blob].diff.copy() for blob in case.bottoms if blob != "label"}
    for index, blob in enumerate(weights):
        found |= {f"weights {index}": blob.data.copy(), f"gradient {index}": blob.diff.copy()}
    return found


def text_of(case):
    options = f"{case.field} {{ {case.options} }}" if case.field else ""
    options += f" loss_weight: {case.loss_weight}" if case.loss_weight else ""
    text = 'dialect: "amsoftmax" force_backward: true\n'
    text += inputs(**case.bottoms) if case.bottoms else ""
    return text + layer(case.kind, " ".join(case.bottoms), case.tops, options)
