"""MobileNet-YOLO's data layer and rate policy, and a small detector on one rank and on two."""

import re

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.optim.schedule import Schedule
from tests.support.annotated_cases import data_layer, record, write_flat_database
from tests.support.cases import layer
from tests.support.databases import write_lmdb
from tests.support.nets import make_net, write_job
from tests.support.processes import run
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")

PLAIN = "yolo_data_type: 1 yolo_data_jitter: 0"
IMAGE = np.zeros((8, 8, 3), np.uint8)


def sizes(*chances):
    return " ".join(
        f"resize_param {{ prob: {chance} height: {side} width: {side} }}"
        for side, chance in zip((16, 24, 32), chances, strict=False)
    )


def batches(net, count, blob):
    for _ in range(count):
        net.forward()
        yield net.blobs[blob].data.copy()


def test_labels_are_classes_from_0_with_centres_and_sizes():
    marked = schema.AnnotatedDatum.FromString(record(IMAGE, [(3, 0, 0.5, 0.5, 0.75)] * 2))
    marked.annotation_group[0].annotation[0].bbox.difficult = True
    write_lmdb("db", [marked.SerializeToString(), record(IMAGE, [])])
    for options, count in (PLAIN, 2), (f"{PLAIN} train_diffcult: false", 1):
        (labels,) = batches(make_net(data_layer("", options, batch=2)), 1, "label")
        expected = np.zeros((2, 1, 300, 5))
        expected[0, 0, :count] = 2, 0.25, 0.625, 0.5, 0.25
        assert np.array_equal(labels, expected)


def test_no_object_of_a_crowd_is_lost():
    write_lmdb("db", [record(IMAGE, [(1, 0, 0, 1, 1)] * 301)])
    (labels,) = batches(make_net(data_layer("", PLAIN)), 1, "label")
    assert labels[..., 3].sum() == 301


def test_a_size_is_drawn_by_its_chance_for_ten_batches():
    write_lmdb("db", [record(IMAGE, [])])
    net = make_net(data_layer(sizes(0.8, 0, 0.2)))  # whose sizes alone show the dialect
    sides = np.reshape([data.shape[2] for data in batches(net, 600, "data")], (-1, 10))
    assert (sides == sides[:, :1]).all() and set(sides[:, 0]) == {16, 32}
    assert 0.65 < np.mean(sides == 16) < 0.95


def test_the_jitter_crops_four_images_of_five_in_training_only():
    write_lmdb("db", [record(np.zeros((200, 200, 3), np.uint8), [(1, 0.45, 0.45, 0.55, 0.55)])])
    text = data_layer(sizes(1), "yolo_data_type: 1", batch=400)
    (labels,) = batches(make_net(text), 1, "label")
    kept = 0.1 / labels[:, 0, 0, 3:]  # of each side
    assert 0.69 < kept.min() < 0.72 and 0.15 < np.mean(kept > 0.999) < 0.25
    assert kept.mean() == pytest.approx(1 - 0.2 * 0.075 - 0.6 * 0.15, abs=0.015)
    (labels,) = batches(make_net(text, phase=schema.TEST), 1, "label")
    assert np.allclose(labels[:, 0, 0, 3:], 0.1)


def test_relu6_does_not_make_an_ssd_net_yolos():
    write_flat_database()
    net = make_net(data_layer(sizes(1)) + layer("ReLU6", "data", "y"))
    assert net.nodes[0].layer.param.dialect == "ssd"


@pytest.mark.parametrize(
    ("transform", "options", "cause"),
    [
        (sizes(0.5, 0.4), PLAIN, r"add up to 1, not 0.5 \+ 0.4"),
        ("", "yolo_data_jitter: 1", "below 1"),
        ("", "yolo_data_type: 2", "0 or 1"),
    ],
)
def test_bad_options_are_refused(transform, options, cause):
    write_flat_database()
    with pytest.raises(UserError, match=cause):
        make_net(data_layer(transform, options))


def detector(classes=3):
    def phased(phase, *arguments):
        text = data_layer(*arguments, batch=2)
        return f"{text[:-1]} include {{ phase: {phase} }} }}"

    filler, anchors = 'weight_filler { type: "xavier" }', "biases: [5, 5, 12, 12] mask: [0, 1]"
    head = f"num_output: {2 * (5 + classes)} kernel_size: 8 stride: 8 {filler}"
    loss = f"{anchors} num: 2 num_class: {classes} anchors_scale: 4 iou_loss: CIOU"
    found = f"{anchors} num_box: 2 num_classes: {classes} anchors_scale: 4 mask_group_num: 1"
    train, test = "include { phase: TRAIN }", "include { phase: TEST }"
    scoring = f"detection_evaluate_param {{ num_classes: {classes + 1} overlap_threshold: 0.1 }}"
    return (
        phased("TRAIN", f"{sizes(0.3, 0.3, 0.4)} scale: 0.004 mirror: true", "yolo_data_type: 1")
        + phased("TEST", f"{sizes(1)} scale: 0.004", "")
        + layer("Convolution", "data", "coarse", f"convolution_param {{ {head} }}")
        + layer("Upsample", "coarse", "head", "upsample_param { scale: 2 }")
        + layer("Yolov3", "head label", "loss", f"yolov3_param {{ {loss} }} {train}")
        + layer(
            "Yolov3DetectionOutput",
            "head",
            "found",
            f"yolov3_detection_output_param {{ {found} }} {test}",
        )
        + layer("DetectionEvaluate", "found label", "detection_eval", f"{scoring} {test}")
    )


def test_a_label_beyond_the_classes_is_named_with_its_record():
    write_flat_database()
    with pytest.raises(UserError, match=r'db.*the label 3, but "loss" has the labels 1 to 2'):
        make_net(detector(classes=2)).forward()


@pytest.mark.slow
def test_two_ranks_and_a_resume_give_what_one_process_does():
    write_flat_database()
    write_job(
        'net: "net.prototxt" lr_policy: "multifixed" stageiter: [5, 99] stagelr: [0.002, 0.001] '
        "max_iter: 24 snapshot: 7 random_seed: 1 test_iter: 2 test_interval: 24 solver_mode: CPU",
        detector(),
    )
    one = run("train", "solver.prototxt", "--set=iter_size=2", "--set=snapshot_prefix=one")
    two = run("train", "solver.prototxt", "--set=snapshot_prefix=two", ranks=2)
    resume = "--snapshot=two_iter_7.solverstate.h5", "--set=snapshot_prefix=again"
    run("train", "solver.prototxt", *resume, ranks=2)
    expected = saved("two_iter_24.caffemodel.h5")
    assert_same_bits(saved("again_iter_24.caffemodel.h5"), expected)
    for key, array in saved("one_iter_24.caffemodel.h5").items():
        assert_close(expected[key], array, 1e-5, key)
    scores = [re.findall(r"detection_eval = (\S+)", log) for log in (one, two)]
    assert scores[0] == scores[1] and len(set(scores[0])) == 2


def test_multifixed_keeps_each_rate_to_its_last_iteration(caplog):
    stages = {"stageiter": [2, 4], "stagelr": [0.5, 0.25]}
    schedule = Schedule(schema.SolverParameter(lr_policy="multifixed", base_lr=9, **stages))
    assert [schedule.rate(iteration) for iteration in range(6)] == [0.5] * 3 + [0.25] * 3
    assert "base_lr is ignored" in caplog.text
    Schedule(schema.SolverParameter(lr_policy="fixed", **stages))
    assert "stagelr is ignored" in caplog.text
    with pytest.raises(UserError, match="for each stage, not 1 and 0"):
        Schedule(schema.SolverParameter(lr_policy="multifixed", stageiter=[1]))
