"""Exported detectors, run in ONNX Runtime, against results recorded from the forks."""

import numpy as np
import onnx
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export import build_model
from tests.support import ssd_cases, yolo_cases
from tests.support.cases import inputs, layer
from tests.support.nets import make_net
from tests.support.results import assert_close, recorded
from tests.support.ssd_cases import case_text
from tests.support.ssd_checks import RECORDED

KINDS = {"permute", "normalize", "priors", "detect"}
CASES = [name for name in ssd_cases.CASES if KINDS & set(name.split("_")[:2])]
CASES = [name for name in CASES if name not in ("detect_easing", "detect_nothing")]


def export(net):
    model = build_model(net, ["y"])
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def build(text):
    return make_net(text, "reference", phase=schema.TEST)


def answer(session, net):
    given = {end.name: np.float32(net.blobs[end.name].data) for end in session.get_inputs()}
    return session.run(None, given)[0]


@pytest.mark.parametrize("case", CASES)
def test_ssds_layers_match_the_fork(case):
    net = build(case_text(case))
    parameters = {node.name: node.layer.blobs[0] for node in net.nodes if node.layer.blobs}
    ssd_cases.fill(case, net.blobs, parameters)
    session = export(net)
    ssd_cases.fill(case, net.blobs, {})  # the export has tried another batch size
    found, expected = answer(session, net), RECORDED[f"{case}/y"]
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", [name for name in yolo_cases.NAMES if "DetectionOutput" in name])
def test_yolos_layers_match_the_fork(name):
    case = yolo_cases.draw(name)
    (found,) = export(build(case.text())).run(None, case.bottoms)
    assert_close(found, recorded("yolo.npz", f"{name}/")["y"])


def detector(options, batch=1, more=""):
    text = inputs(codes=(batch, ssd_cases.PRIORS * 4), chances=(batch, ssd_cases.PRIORS * 3))
    options = f"detection_output_param {{ num_classes: 3 {options} }}"
    text += ssd_cases.priors() + layer("DetectionOutput", "codes chances priors", "y", options)
    return build(text + more)


@pytest.mark.parametrize(
    "options",
    [
        "keep_top_k: 9",  # of the code type CORNER, so many boxes end before they begin
        "confidence_threshold: 0.995",  # some images have no box
        "confidence_threshold: 2",
        "background_label_id: -1 nms_param { nms_threshold: 1.5 top_k: 1000 }",
        "code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 eta: 0.5 }",
    ],
)
def test_one_model_serves_every_batch_size(options):
    session, random = export(detector(options)), np.random.RandomState(0)
    assert session.get_outputs()[0].shape == [1, 1, "y_boxes", 7]
    for batch in (1, 2, 5):
        net = detector(options, batch)
        net.blobs["codes"].data[...] = random.normal(0, 2, net.blobs["codes"].shape)
        net.blobs["chances"].data[...] = random.uniform(size=net.blobs["chances"].shape)
        net.forward()
        assert_close(answer(session, net), net.blobs["y"].data)


@pytest.mark.parametrize(
    ("options", "more", "message"),
    [
        ("nms_param { nms_threshold: 0.7 eta: 0.8 }", "", "DetectionOutput.: has eta: 0.8"),
        ("nms_param { top_k: 0 }", "", "can never give a box"),
        ("", layer("ReLU", "y", "z"), "ReLU.: reads a blob whose size depends"),
    ],
)
def test_what_onnx_cannot_express_is_refused(options, more, message):
    with pytest.raises(UserError, match=message):
        build_model(detector(options, more=more))
