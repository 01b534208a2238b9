"""The small nets whose results in SSD's Caffe and its variants are kept in fixtures/ssd.npz.

fixtures/record_ssd.py imports this under the fork's own Python.
"""

import zlib
from pathlib import Path

import numpy as np

from tests.support.cases import inputs, layer

BATCH, CLASSES, ROWS = 4, 4, 14
EMPTY_IMAGE = 2
CELLS = (4, 5)
VARIANCES = "variance: [0.1, 0.12, 0.2, 0.25]"
PRIORS = 4 * CELLS[0] * CELLS[1]
AP_VERSIONS = ("11point", "MaxIntegral", "Integral")


def learned(name, *shape):
    """An input that gets a gradient. It is copied, as the fork's layers may exchange its diff."""
    options = f"parameter_param {{ shape {{ dim: {list(shape)} }} }}"
    text = layer("Parameter", "", f"{name}_source", options, name=name)
    return text + layer("Power", f"{name}_source", name, name=f"{name}_copy")


def priors(options=f"min_size: 14 max_size: 26 aspect_ratio: 2 {VARIANCES}", top="priors"):
    maps = inputs(map=(1, 1, *CELLS), image=(1, 1, 48, 62))
    return maps + layer("PriorBox", "map image", top, f"prior_box_param {{ {options} }}")


def given(name, *shape):
    return layer("Input", "", name, f"input_param {{ shape {{ dim: {list(shape)} }} }}")


def unary(kind, options, shape, result=None):
    text = learned("x", *shape) + layer(kind, "x", "y", options) + given("dy", *(result or shape))
    return text + layer(
        "Eltwise", "y dy", "loss", "eltwise_param { operation: PROD } loss_weight: 1"
    )


def permute(order, shape, result):
    return unary("Permute", f"permute_param {{ order: {order} }}", shape, result)


def normalize(options, shape=(2, 5, 3, 4)):
    return unary("Normalize", f"norm_param {{ {options} }}", shape)


def _head(options, classes, batch, make, stage):
    boxes = classes if "share_location: false" in options else 1
    text = make("codes", batch, PRIORS * boxes * 4) + make("scores", batch, PRIORS * classes)
    text += priors() + given("label", 1, 1, ROWS, 8)
    for name, each in zip(stage.split(), (2, 4)):  # noqa: B905
        text += given(name, batch, PRIORS * each)
    code = "" if "code_type" in options else "code_type: CENTER_SIZE"
    return text, f"num_classes: {classes} {code} {options}"


def loss(options="", more="", classes=CLASSES, stage="", batch=BATCH, down=(True, True)):
    text, options = _head(options, classes, batch, learned, stage)
    down = str([*down, False, False, *[False] * len(stage.split())]).lower()
    more += f" multibox_loss_param {{ {options} }} propagate_down: {down}"
    return text + layer("MultiBoxLoss", f"codes scores priors label {stage}", "y", more)


def detect(options, stage="", judge=None):
    text, options = _head(options, CLASSES, BATCH, given, stage)
    text = text.replace('"scores"', '"chances"')
    options = f"detection_output_param {{ {options} }}"
    text += layer("DetectionOutput", f"codes chances priors {stage}", "y", options)
    if judge is not None:
        options = f"detection_evaluate_param {{ num_classes: {CLASSES} {judge} }}"
        text += layer("DetectionEvaluate", "y label", "verdicts", options)
    return text


def saving(kind, more=""):
    return (
        f'{USUAL} save_output_param {{ output_directory: "results" output_name_prefix: "found_" '
        f'output_format: "{kind}" label_map_file: "labels.txt" {SIZES} {more} }}'
    )


USUAL = "confidence_threshold: 0.05 keep_top_k: 30 nms_param { nms_threshold: 0.45 top_k: 20 }"
SIZES = 'name_size_file: "sizes.txt"'
PADDED = "resize_param { resize_mode: FIT_LARGE_SIZE_AND_PAD height: 48 width: 62 }"
SCALED = (
    "resize_param { resize_mode: FIT_SMALL_SIZE height: 9 width: 9 "
    "height_scale: 300 width_scale: 420 }"
)
NO_MINING, HARD = "mining_type: NONE", "mining_type: HARD_EXAMPLE sample_size: 12"
APART = "nms_param { nms_threshold: 0.1 top_k: 40 }"
OBJECTNESS = "objectness_score: 0.3"
LOOSE = "overlap_threshold: 0.3"

# A name that begins with a variant's is that variant's.
CASES = {
    "permute": permute([0, 2, 3, 1], (2, 3, 4, 5), (2, 4, 5, 3)),
    "permute_partly": permute([2], (2, 3, 4), (4, 2, 3)),
    "permute_nothing": permute([0, 1], (2, 3, 4), (2, 3, 4)),
    "normalize": normalize(""),
    "normalize_pixels": normalize("across_spatial: false eps: 0.5"),
    "normalize_gains": normalize("channel_shared: false"),
    "normalize_pixels_gains": normalize("across_spatial: false channel_shared: false"),
    "normalize_flat": normalize("across_spatial: false channel_shared: false", (3, 7)),
    "smooth_l1": learned("a", 3, 8) + learned("b", 3, 8) + layer("SmoothL1Loss", "a b", "y"),
    "priors": priors("min_size: 10", "y"),
    "priors_fractions": priors("min_size: [7.9, 12.5] max_size: [11.7, 20] variance: 0.3", "y"),
    "priors_ratios": priors("min_size: 21 aspect_ratio: [2, 1, 0.5, 3] clip: true", "y"),
    "priors_steps": priors("min_size: 9 aspect_ratio: 3 flip: false step: 7.5 offset: 0.3", "y"),
    "priors_sizes": priors("min_size: 9 step_h: 8 step_w: 6 img_h: 33 img_w: 31", "y"),
    "priors_square": priors(f"min_size: 9 img_size: 37 {VARIANCES}", "y"),
    "faceboxes_priors": priors(f"min_size: [32, 64, 128] step: 32 {VARIANCES}", "y"),
    "faceboxes_priors_plain": priors("min_size: 20 max_size: 30 aspect_ratio: 2", "y"),
    "textboxes_priors": priors("min_size: 10.5 max_size: 20.5 aspect_ratio: [2, 7]", "y"),
    "textboxes_priors_whole": priors("min_size: 30 clip: false", "y"),
    "loss": loss(),
    "loss_weighted": loss("loc_weight: 0.4 neg_pos_ratio: 1.7 neg_overlap: 0.2", "loss_weight: 3"),
    "loss_corners": loss("code_type: CORNER loc_loss_type: L2"),
    "loss_corner_sizes": loss(f"code_type: CORNER_SIZE {LOOSE}"),
    "loss_bipartite": loss("match_type: BIPARTITE use_difficult_gt: false"),
    "loss_few_negatives": loss(f"{LOOSE} neg_pos_ratio: 50 neg_overlap: 0.1"),
    "loss_by_predictions": loss(f"use_prior_for_matching: false {LOOSE}"),
    "loss_variances": loss("encode_variance_in_target: true"),
    "loss_variances_corners": loss("encode_variance_in_target: true code_type: CORNER_SIZE"),
    "loss_inside": loss(f"ignore_cross_boundary_bbox: true {LOOSE}"),
    "loss_edges": loss(f"bp_inside: true {LOOSE}"),
    "loss_predicted_edges": loss(f"bp_inside: true use_prior_for_matching: false {LOOSE}"),
    "loss_other_background": loss("background_label_id: 4", classes=5),
    "loss_logistic": loss("conf_loss_type: LOGISTIC"),
    "loss_all": loss(NO_MINING),
    "loss_all_logistic": loss(f"{NO_MINING} conf_loss_type: LOGISTIC", batch=1),
    "loss_all_agnostic": loss(f"{NO_MINING} map_object_to_agnostic: true", classes=2),
    "loss_own_boxes": loss(f"{NO_MINING} share_location: false"),
    "loss_own_predictions": loss(
        f"{NO_MINING} share_location: false use_prior_for_matching: false {LOOSE}"
    ),
    "loss_hard": loss(f"{HARD} {LOOSE}"),
    "loss_hard_logistic": loss(f"{HARD} conf_loss_type: LOGISTIC loc_loss_type: L2"),
    "loss_hard_inside": loss(f"{HARD} ignore_cross_boundary_bbox: true"),
    "loss_hard_apart": loss(f"{HARD} {APART}"),
    "loss_apart": loss(f"{APART} use_prior_for_nms: true"),
    "loss_full": loss("", "loss_param { normalization: FULL }"),
    "loss_by_batch": loss("", "loss_param { normalize: false }"),
    "loss_sum": loss("", "loss_param { normalization: NONE }"),
    "loss_boxes_only": loss(down=(True, False)),
    "loss_classes_only": loss(down=(False, True)),
    "refinedet_first": loss(OBJECTNESS, classes=2),
    "refinedet_sifted": loss(OBJECTNESS, stage="objectness"),
    "refinedet_second": loss(f"{OBJECTNESS} bp_inside: true", stage="objectness moves"),
    "refinedet_hard": loss(f"{OBJECTNESS} {HARD}", stage="objectness moves"),
    "textboxes_loss": loss("do_neg_mining: true"),
    "textboxes_logistic": loss("do_neg_mining: true conf_loss_type: LOGISTIC"),
    "textboxes_all": loss("do_neg_mining: false"),
    "detect": detect(USUAL),
    "detect_all": detect("code_type: CORNER"),
    "detect_few": detect("keep_top_k: 5 nms_param { nms_threshold: 0 top_k: 2 }"),
    "detect_easing": detect("keep_top_k: 70 nms_param { nms_threshold: 0.7 eta: 0.8 }"),
    "detect_own_boxes": detect(f"{USUAL} share_location: false code_type: CORNER_SIZE"),
    "detect_variances": detect(f"{USUAL} variance_encoded_in_target: true background_label_id: 2"),
    "detect_nothing": detect("confidence_threshold: 1", judge=""),
    "refinedet_detect": detect(f"{USUAL} {OBJECTNESS}", "objectness moves"),
    "refinedet_detect_sifted": detect(f"{USUAL} {OBJECTNESS}", "objectness"),
    "textboxes_detect": detect(USUAL),
    "judge": detect(USUAL, judge=LOOSE),
    "judge_easy": detect(USUAL, judge=f"{LOOSE} evaluate_difficult_gt: false"),
    "judge_pixels": detect(USUAL, judge=f"{LOOSE} {SIZES}"),
    "judge_padded": detect(USUAL, judge=f"{LOOSE} {SIZES} {PADDED}"),
    "save_voc": detect(saving("VOC")),
    "save_coco": detect(saving("COCO", SCALED)),
    "save_ilsvrc": detect(saving("ILSVRC", PADDED)),
}
SOLVER = """net: "net.prototxt" test_iter: 1 test_interval: 1 base_lr: 0 lr_policy: "fixed"
eval_type: "detection" show_per_class_result: true solver_mode: CPU """


def dialect(name):
    first = name.split("_")[0]
    return first if first in ("refinedet", "faceboxes", "textboxes") else "ssd"


def write_lists():
    sizes = "139 375 500\n285 48 60\nb_3 33 40\n632 300 390\n"
    Path("sizes.txt").write_text(sizes)
    names = ["none", "18", "dog", "traffic_light"]
    items = (f'item {{ name: "{n}" display_name: "{n}" label: {i} }}' for i, n in enumerate(names))
    Path("labels.txt").write_text("\n".join(items))


def draw(case, name, shape, batch=BATCH):
    """The values of an input or a parameter."""
    rng = np.random.RandomState(zlib.crc32(f"{case} {name}".encode()))
    if name == "label":
        return _labels(rng, batch).reshape(shape)
    if name in ("chances", "objectness"):
        return np.float32(rng.uniform(size=shape) ** 2)  # the same digits on every engine
    return rng.normal(size=shape) * (2 if name == "scores" else 1)


def _labels(rng, batch):
    images = np.sort(rng.choice([i for i in range(batch) if i != EMPTY_IMAGE], ROWS))
    near = rng.uniform(0, 0.6, (ROWS, 2))
    boxes = np.hstack([near, near + rng.uniform(0.1, 0.4, (ROWS, 2))])
    boxes[1] = boxes[0]  # they compete for one prior
    boxes[2, 2:] = boxes[2, :2] + 0.03  # within several priors of one size
    columns = [images, rng.randint(1, CLASSES, ROWS), np.arange(ROWS), boxes, rng.rand(ROWS) < 0.3]
    rows = np.column_stack(columns)
    rows[-1] = -1
    return rows


def fill(case, blobs, parameters):
    """Both are by name."""
    batch = blobs["codes"].data.shape[0] if "codes" in blobs else BATCH
    for name in ("dy", "label", "codes", "chances", "objectness", "moves"):
        if name in blobs:
            blobs[name].data[...] = draw(case, name, blobs[name].data.shape, batch)
    for name, blob in parameters.items():
        blob.data[...] = draw(case, name, blob.data.shape)


def results(blobs, parameters):
    """After a pass."""
    found = {name: blobs[name].data for name in ("y", "verdicts") if name in blobs}
    found.update({f"d {name}": blob.diff for name, blob in parameters.items()})
    found.update({path.name: path.read_text() for path in Path().glob("results/*")})
    return {name: np.array(value) for name, value in found.items()}


def case_text(case):
    """Only the last layer is the variant's."""
    return CASES[case].removesuffix("}\n") + f'dialect: "{dialect(case)}" }}'
