"""What SSD's layers do where the fork fails or is wrong, and at sizes that no fixture has."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.forks.ssd import boxes, matching, mining, nms
from mpicaffe.forks.ssd.ground_truth import Objects
from mpicaffe.formats import schema
from tests.support import ssd_cases
from tests.support.cases import inputs, layer
from tests.support.nets import engine, make_net, make_solver
from tests.support.ssd_cases import CASES, SIZES, USUAL, detect, loss, priors, saving


@pytest.fixture(autouse=True)
def _lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ssd_cases.write_lists()


def filled(text, **options):
    net = make_net(text, **options)
    parameters = {node.name: node.layer.blobs[0] for node in net.nodes if node.layer.blobs}
    ssd_cases.fill("any", net.blobs, parameters)
    return net


def on_a_grid(rng, *shape):
    """So coarse that many overlaps are equal."""
    near = rng.integers(0, 6, (*shape, 2))
    return np.concatenate([near, near + rng.integers(1, 4, near.shape)], -1).astype(np.float32) / 8


@pytest.mark.parametrize("threads", [1, 3])
def test_matching_is_greedy_over_the_whole_table_of_overlaps(threads):
    rng = np.random.default_rng(0)
    batch, count = 30, 60
    candidates, ignored = on_a_grid(rng, batch, count), rng.random((batch, count)) < 0.2
    images = np.sort(rng.integers(1, batch, 1700))  # about as many as there are priors
    objects = Objects(images, images, on_a_grid(rng, len(images)), images)
    found = matching.match(engine(threads=threads), candidates, objects, batch, 0.3, ignored)
    assert (found.objects[0] < 0).all()
    for image in range(1, batch):
        own = np.flatnonzero(images == image)
        table = boxes.overlaps(candidates[image, :, None], objects.boxes[own])
        expected = np.where(table.max(axis=1) >= 0.3, own[table.argmax(axis=1)], -1)
        expected[ignored[image]], table[ignored[image]] = -2, 0
        while table.any():
            prior, which = np.unravel_index(table.argmax(), table.shape)
            expected[prior], table[prior], table[:, which] = own[which], 0, 0
        np.testing.assert_array_equal(found.objects[image], expected)


def test_mining_takes_the_first_of_equal_losses():
    losses = np.array([[1, 2, 2, 2, 3]] * 3, float)
    eligible = np.array([[1, 0, 1, 1, 1]] * 3, bool)
    chosen = mining.hardest(losses, eligible, np.array([2, 0, 9]))
    assert chosen.astype(int).tolist() == [[0, 0, 1, 0, 1], [0] * 5, [1, 0, 1, 1, 1]]


def test_a_suppressed_box_suppresses_no_other():
    chain = np.array([[0, 0, 4, 1], [1, 0, 5, 1], [2, 0, 6, 1], [0, 0, 4, 1]])
    assert nms.suppress(chain, 0.5).tolist() == [0, 2]
    assert nms.suppress(chain, 0.5, np.array([0, 0, 0, 1])).tolist() == [0, 2, 3]
    assert nms.suppress(chain[:0], 0.5).tolist() == []


@pytest.mark.parametrize(
    ("text", "column", "value", "message"),
    [
        (loss(), 1, 4, "image 0 of the batch has the label 4, but num_classes is 4"),
        (loss(), 1, 0, "label 0, which is the background's"),
        (loss(), 1, -3, "label -3, which is negative"),
        (loss(), 0, 4, "names an image that the batch lacks: 4 "),
        (loss(), 5, -1, "has a box that ends before it begins"),
        (loss(), 4, np.nan, "is not all finite numbers"),
        (CASES["judge"], 1, 7, "has the label 7, but num_classes is 4"),
    ],
    ids=range(7),
)
def test_a_bad_label_is_named(text, column, value, message):
    net = filled(text)
    net.blobs["label"].data[0, 0, 0, column] = value
    with pytest.raises(UserError, match=message):
        net.forward()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (loss("share_location: false"), "needs mining_type: NONE"),
        (loss("do_neg_mining: true mining_type: NONE"), "disagree"),
        (loss("background_label_id: 4"), "is not among the 4 classes"),
        (loss("map_object_to_agnostic: true"), "needs num_classes: 2"),
        (loss().replace("num_classes: 4", "num_classes: 3"), "does it count the background"),
        (loss().replace("aspect_ratio: 2", ""), "40 priors need 160 box coordinates.*--dialect"),
        (priors("min_size: 9 max_size: 9"), "greater than its min_size"),
        (priors("min_size: 9 step_h: 2"), "step_w must be given"),
        (priors("min_size: 9 variance: [1, 2]"), "once, or four times"),
        (priors("min_size: 0.2"), "is in pixels"),
        (ssd_cases.permute([0, 0], (2, 2), (2, 2)), "each axis at most once"),
        (ssd_cases.permute([2], (2, 2), (2, 2)), "each axis at most once"),
        (detect(saving("voc")), "must be one of VOC, COCO, ILSVRC"),
        (detect(saving("VOC", "num_test_image: 5")), "sizes.txt names only 4 images"),
        (detect(saving("VOC") + " background_label_id: -1").replace("labels.", "few."), "label 1"),
        (detect(USUAL, judge='name_size_file: "few.txt"'), "few.txt:1: expected a name, a height"),
    ],
    ids=range(16),
)
def test_a_bad_option_is_named(text, message):
    Path("few.txt").write_text('item { name: "one" label: 0 }')
    with pytest.raises(UserError, match=message):
        make_net(text)


@pytest.mark.parametrize(
    ("solver", "net", "message"),
    [
        ('eval_type: "detecton"', "judge", 'unknown eval_type "detecton" .did you mean'),
        ('ap_version: "11"', "judge", 'unknown ap_version "11"'),
        ('eval_type: "detection"', "detect", "no output .* is from a DetectionEvaluate"),
    ],
)
def test_a_bad_evaluation_is_refused_before_training(solver, net, message):
    with pytest.raises(UserError, match=message):
        make_solver(ssd_cases.SOLVER.replace('eval_type: "detection"', solver), CASES[net])


@pytest.mark.parametrize("options", ["", ssd_cases.HARD, "conf_loss_type: LOGISTIC"])
def test_a_batch_without_objects_has_no_loss_and_forgets_the_last(options):
    net = filled(loss(options))
    assert net.forward() > 0
    net.blobs["label"].data[...] = -1
    assert net.forward() == 0
    net.backward()
    assert not net.blobs["codes"].diff.any() and not net.blobs["scores"].diff.any()


def test_logistic_targets_are_in_place_in_every_image():
    options, total = (
        "mining_type: NONE conf_loss_type: LOGISTIC",
        "loss_param { normalization: NONE }",
    )
    whole, single = filled(loss(options, total)), filled(loss(options, total, batch=1))
    summed, labels = whole.forward(), whole.blobs["label"].data[0, 0]
    for image in range(ssd_cases.BATCH):
        for node, name in zip(single.nodes[:4:2], ("codes", "scores"), strict=True):
            node.layer.blobs[0].data[0] = whole.blobs[name].data[image]
        single.blobs["label"].data[0, 0] = labels
        single.blobs["label"].data[0, 0, :, 0] = np.where(labels[:, 0] == image, 0, -1)
        summed -= single.forward()
    assert summed == pytest.approx(0, abs=1e-2)


def test_an_image_without_detections_keeps_its_line_of_sizes():
    Path("sizes.txt").write_text("a 500 500\nb 2 2\nc 500 500\nd 2 2\n")
    net = filled(detect("confidence_threshold: 0.5", judge=SIZES))
    net.blobs["codes"].data[...] = net.blobs["chances"].data[...] = 0
    net.blobs["chances"].data[1, 4 * 48 + 1] = 1
    net.blobs["label"].data[...] = -1
    # It barely touches the detection, but among 2 x 2 pixels the two are much the same.
    net.blobs["label"].data[0, 0, 0] = 1, 1, 0, 0.5, 0.5, 0.7, 0.8, 0
    net.forward()
    assert net.blobs["verdicts"].data[0, 0, -1].tolist() == [1, 1, 1, 1, 0]
    Path("sizes.txt").write_text("a 2 2\nb 500 500\nc 2 2\nd 2 2\n")
    other = make_net(detect("confidence_threshold: 0.5", judge=SIZES))
    for name in ("chances", "label"):
        other.blobs[name].data[...] = net.blobs[name].data
    other.forward()
    assert other.blobs["verdicts"].data[0, 0, -1].tolist() == [1, 1, 1, 0, 1]


def test_priors_follow_a_new_image_size():
    net = make_net(priors("min_size: 10"))
    net.forward()
    before = net.blobs["priors"].data[0, 0].copy()
    net.blobs["image"].reshape(1, 1, 96, 124)
    net.forward()
    sizes = [boxes.areas(p.reshape(-1, 4)) for p in (before, net.blobs["priors"].data[0, 0])]
    np.testing.assert_allclose(sizes[0], 4 * sizes[1], rtol=1e-4)


def test_saving_without_its_lists_is_reported(logged):
    make_net(detect(saving("VOC").replace(SIZES, "")))
    assert "save_output_param is ignored: it has no name_size_file" in logged.text


@pytest.mark.parametrize(
    ("sizes", "boxes_in_a_cell", "dialect"),
    [("[32, 64, 128]", 3, "ssd"), ("[32, 64, 128]", 21, "faceboxes"), ("30", 2, "textboxes")],
)
def test_a_variant_is_known_by_the_boxes_that_its_net_predicts(sizes, boxes_in_a_cell, dialect):
    text = inputs(x=(1, 2, 3, 3))
    for name, each in ("codes", 4), ("scores", 2):
        options = f"convolution_param {{ num_output: {each * boxes_in_a_cell} kernel_size: 1 }}"
        text += layer("Convolution", "x", name, options)
        text += layer("Permute", name, f"{name}_last", "permute_param { order: [0, 2, 3] }")
        text += layer("Flatten", f"{name}_last", f"{name}_flat")
    text += layer("PriorBox", "x x", "priors", f"prior_box_param {{ min_size: {sizes} }}")
    options = "detection_output_param { num_classes: 2 }"
    text += layer("DetectionOutput", "codes_flat scores_flat priors", "y", options)
    net = make_net(text, phase=schema.TEST)
    assert [n.layer.param.dialect for n in net.nodes if n.name == "priors"] == [dialect]
    assert net.blobs["priors"].shape == (1, 2, 9 * boxes_in_a_cell * 4)


def test_refinedet_is_known_by_its_bottoms():
    net = make_net(loss(stage="objectness moves"))
    assert net.nodes[-1].layer.param.dialect == "refinedet"
