"""The forks' layers on the GPU engine against the reference, on the terms of gpu_checks.py."""

from pathlib import Path

import numpy as np

from mpicaffe.engines import create_engine
from tests.forks import face_text_cases, rcnn_cases
from tests.support import gpu_training, segmentation_cases, ssd_cases, yolo_cases
from tests.support.cases import inputs, layer, learned, single_layer_net
from tests.support.gpu_checks import TOLERANCES, assert_agree, build, engine, net_results


def _ssd(name, on):
    net = build(ssd_cases.case_text(name), on)
    parameters = {node.name: node.layer.blobs[0] for node in net.nodes if node.layer.blobs}
    ssd_cases.fill(name, net.blobs, parameters)
    net.forward()
    net.backward()
    return ssd_cases.results(net.blobs, parameters)


def _yolo(name, on):
    case = yolo_cases.draw(name)
    return case.results(build(case.text(), on))


def _rcnn(name, on):
    case = rcnn_cases.draw(name)
    return rcnn_cases.results(case, build(case.text(), on))


def _segmentation(name, on):
    Path("weights.txt").write_text(segmentation_cases.WEIGHTS)
    net = build(segmentation_cases.CASES[name].text(), on)
    return segmentation_cases.results(name, net, list(net.nodes[-1].layer.blobs))


def _face_or_text(name, on):
    net = build(face_text_cases.text_of(face_text_cases.CASES[name]), on)
    return face_text_cases.results(name, net, net.nodes[-1].layer.blobs)


_CLIPS = (2, 3, 5, 6, 7)
_CUBE = "kernel_shape { dim: [2, 3, 3] } stride_shape { dim: [1, 2, 2] }"
_FRAMES = "kernel_size: 3 stride: 2 kernel_depth: 2"
_VIDEO = {
    "Convolution3D": ("convolution3d_param", f"num_output: 4 {_FRAMES} temporal_pad: 1"),
    "Pooling3D": ("pooling3d_param", _FRAMES),
    "NdConvolution": ("convolution_param", f"num_output: 4 {_CUBE}"),
    "NdPooling": ("pooling_param", "pool: AVE kernel_shape { dim: [2, 3, 3] }"),
    "Gather": (),
}


def _video(kind, on):
    return net_results(single_layer_net(kind, _CLIPS, *_VIDEO[kind]), on)


_SSD = """permute normalize normalize_pixels_gains smooth_l1 priors faceboxes_priors loss loss_hard
    loss_logistic refinedet_second textboxes_loss judge""".split()  # noqa: SIM905
# For each family: what gives a case's results, and the cases that differ on a device.
FAMILIES = {
    "SSD": (_ssd, _SSD),
    "YOLO": (_yolo, [name for name in yolo_cases.NAMES if name.endswith(("-0", "-1"))]),
    "R-CNN": (_rcnn, rcnn_cases.NAMES[2 :: rcnn_cases.DRAWS]),
    "segmentation": (_segmentation, [n for n in segmentation_cases.CASES if n != "tested"]),
    "faces and text": (_face_or_text, list(face_text_cases.CASES)),
    "video": (_video, list(_VIDEO)),
}


def _reference():
    """In float32, so that a box or a bin that ends on a boundary falls on the same side."""
    return create_engine("reference", "float32")


def check_layer(family, name, precision):
    results = FAMILIES[family][0]
    found, expected = (results(name, on) for on in (engine(precision), _reference()))
    assert_agree(found, expected, TOLERANCES[precision])


def _convolution(bottom, top, outputs, options="kernel_size: 3 pad: 1"):
    return learned("Convolution", bottom, top, outputs, options)


def _after(kind, blob, options=""):
    return layer(kind, blob, blob, options, name=f"{blob}_{kind}")


def _ssd_net(random):
    def head(name, outputs):
        return (
            _convolution("unit", name, 4 * outputs)
            + layer("Permute", name, f"{name}_last", "permute_param { order: [0, 2, 3, 1] }")
            + layer("Flatten", f"{name}_last", f"{name}_flat")
        )

    sizes = f"min_size: 3 max_size: 5 aspect_ratio: 2 {ssd_cases.VARIANCES}"
    loss = "num_classes: 4 code_type: CENTER_SIZE mining_type: NONE"
    text = (
        _convolution("data", "map", 8, "kernel_size: 2 stride: 2")
        + layer("Normalize", "map", "unit", "norm_param { across_spatial: false }")
        + head("codes", 4)
        + head("scores", 4)
        + layer("PriorBox", "map data", "priors", f"prior_box_param {{ {sizes} }}")
        + layer(
            *("MultiBoxLoss", "codes_flat scores_flat priors label", "loss"),
            f"multibox_loss_param {{ {loss} }} propagate_down: [true, true, false, false]",
        )
    )
    labels = ssd_cases.draw("", "label", (1, 1, ssd_cases.ROWS, 8))
    return text, random.normal(size=(ssd_cases.BATCH, 3, 8, 10)), labels


def _yolo_net(random):
    loss = f"mask: [0, 1, 2] num_class: 4 num: 3 {yolo_cases.ANCHORS}"
    text = (
        _convolution("data", "map", 8)
        + _after("BatchNorm", "map")
        + _after("ReLU6", "map")
        + layer("Reorg", "map", "coarse", "reorg_param { stride: 2 }")
        + layer("Upsample", "coarse", "fine", "upsample_param { scale: 2 }")
        + layer("Concat", "fine map", "both")
        + _convolution("both", "head", 27, "kernel_size: 1")
        + layer("Yolov3", "head label", "loss", f"yolov3_param {{ {loss} }} loss_weight: 0.1")
    )
    return text, random.normal(size=(3, 3, 4, 4)), yolo_cases.labels(random, [5, 0, 3])


def _segnet(random):
    weighted = "loss_param { weight_by_label_freqs: true class_weighting: [0.5, 2, 1] }"
    text = (
        'dialect: "segnet" '
        + _convolution("data", "map", 8)
        + _after("BN", "map", "bn_param { scale_filler { value: 1 } shift_filler { value: 0 } }")
        + _after("ReLU", "map")
        + layer("Pooling", "map", "small mask", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("Upsample", "small mask", "large", "upsample_param { scale: 2 }")
        + _convolution("large", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss", weighted)
    )
    images = random.normal(size=(4, 3, 8, 8))
    return text, images, images.argmax(axis=1, keepdims=True)


def _face_net(random):
    margin = 'num_output: 3 type: QUADRUPLE base: 12 gamma: 1 weight_filler { type: "xavier" }'
    margin = f"margin_inner_product_param {{ {margin} }}"
    centres = "center_loss_param { num_output: 3 } loss_weight: 0.1"
    text = (
        _convolution("data", "map", 8)
        + _after("PReLU", "map")
        + learned("InnerProduct", "map", "face", 5)
        + layer("MarginInnerProduct", "face label", "angles lambda", margin)
        + layer("SoftmaxWithLoss", "angles label", "sphere")
        + layer("Normalize", "face", "unit")
        + learned("InnerProduct", "unit", "cosines", 3, "normalize: true")
        + layer(
            "LabelSpecificAdd", "cosines label", "less", "label_specific_add_param { bias: -0.3 }"
        )
        + layer("SoftmaxWithLoss", "less label", "additive")
        + layer("CenterLoss", "face label", "centres", centres)
    )
    return text, random.normal(size=(6, 3, 4, 4)), np.arange(6) % 3


def _video_net(random):
    filters = f'num_output: 8 {_FRAMES} weight_filler {{ type: "xavier" }}'
    text = (
        layer("Convolution3D", "data", "map", f"convolution3d_param {{ {filters} }}")
        + _after("ReLU", "map")
        + layer("NdPooling", "map", "pool", "pooling_param { kernel_shape { dim: [2, 1, 2] } }")
        + learned("InnerProduct", "pool", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
    )
    return text, random.normal(size=_CLIPS), np.arange(2)


def _ctc_net(random):
    steps = "continuation_indicator_param { time_step: 6 batch_size: 4 }"
    cells = 'recurrent_param { num_output: 5 weight_filler { type: "xavier" } }'
    loss = "ctc_loss_param { alphabet_size: 3 time_step: 6 blank_label: 0 } loss_weight: 1"
    text = (
        _convolution("data", "map", 8, "kernel_size: 3")
        + layer("Permute", "map", "columns", "permute_param { order: [3, 0, 1, 2] }")
        + layer("ContinuationIndicator", "", "goes_on", steps)
        + layer("LSTM", "columns goes_on", "states", cells)
        + learned("InnerProduct", "states", "score", 3, "axis: 2")
        + layer("CtcLoss", "score label", "loss", loss)
    )
    return text, random.normal(size=(4, 1, 3, 8)), random.randint(1, 3, (4, 2))


# Each gives its layers, and one batch of `data` and `label`.
NETS = {
    "SSD": _ssd_net,
    "YOLO": _yolo_net,
    "SegNet": _segnet,
    "faces": _face_net,
    "3-D": _video_net,
    "CTC": _ctc_net,
}


def check_training(name, precision):
    """How six steps on one batch change the weights. The last steps are replayed."""
    text, data, label = NETS[name](np.random.RandomState(0))
    solver = 'base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" weight_decay: 0'
    gpu_training.write_job(inputs(data=data.shape, label=label.shape) + text, solver)

    def changes(on):
        solver = gpu_training.make_solver(on)
        solver.net.blobs["data"].data, solver.net.blobs["label"].data = data, label
        before = {key: array.copy() for key, array in gpu_training.weights(solver).items()}
        solver.step(6)
        gpu_training.assert_replayed(solver)
        return {key: array - before[key] for key, array in gpu_training.weights(solver).items()}

    assert_agree(changes(engine(precision)), changes(_reference()), 5 * TOLERANCES[precision])
