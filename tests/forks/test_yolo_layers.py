"""MobileNet-YOLO's layers, against results recorded from the fork's code."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.tools.onnx_export import build_model
from tests.support import gpu_checks, yolo_cases
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net
from tests.support.results import assert_close, recorded
from tests.support.yolo_cases import NAMES, draw


def results(case):
    return case.results(make_net(case.text()))


def assert_recorded(name, found):
    expected = recorded("yolo.npz", f"{name}/")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert_close(found[key], array, 2e-5, key)


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize("name", NAMES)
def test_layers_match_the_fork(name, engine):
    case = draw(name)
    assert_recorded(name, case.results(make_net(case.text(), engine)))


@needs_compiler
@pytest.mark.parametrize(
    "name", [*(f"{kind}-1" for kind in yolo_cases.FIELDS), "Yolov3DetectionOutput-2"]
)
def test_layers_match_the_fork_on_a_device(name):
    case = draw(name)
    assert_recorded(name, case.results(gpu_checks.build(case.text(), gpu_checks.engine("float32"))))


@pytest.mark.parametrize("name", [name for name in NAMES if name[:3] in ("Ups", "Reo", "ReL")])
def test_exported_layers_match_the_fork(name):
    case = draw(name)
    model = build_model(make_net(case.text(), "reference", phase=schema.TEST))
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, case.bottoms)
    assert_close(found, recorded("yolo.npz", f"{name}/")["y"])


@pytest.mark.parametrize("name", ["Reorg-0", "Reorg-1"])
def test_reorg_sends_each_gradient_to_where_its_value_came_from(name):
    case = draw(name)
    net = make_net(case.text())
    net.blobs["y"].diff[...] = case.results(net)["y"]
    net.backward()
    assert np.array_equal(net.blobs["x"].diff, case.bottoms["x"])


@pytest.mark.parametrize("name", ["Yolov3DetectionOutput-1", "YoloDetectionOutput-1"])
def test_each_image_of_a_batch_has_its_own_detections(name):
    case = draw(name)
    twice = replace(case, bottoms={key: x.repeat(2, axis=0) for key, x in case.bottoms.items()})
    (alone,) = recorded("yolo.npz", f"{name}/")["y"][0]
    assert_close(results(twice)["y"][0, 0], np.vstack([alone, alone + np.eye(7)[0]]))


@pytest.mark.parametrize("name", ["Yolov3-0", "Yolov3-10", "RegionLoss-2"])
def test_a_batch_without_objects_only_lowers_objectness(name):
    case = draw(name)
    case.bottoms["label"][...] = 0
    gradient = results(case)["x"].reshape(3, -1, 9, *case.bottoms["x"].shape[2:])
    assert (gradient[:, :, 4] > 0).all() and not np.delete(gradient, 4, axis=2).any()


def test_a_centre_on_the_far_edge_belongs_to_the_last_cell():
    case = draw("Yolov3-0")
    case.bottoms["label"][...] = 0
    case.bottoms["label"][2, 0, 0] = [1, 1, 1, 0.5, 0.6]
    assert np.argwhere(results(case)["x"][:, ::9].any(axis=1)).tolist() == [[2, 3, 4]]


def test_the_logistic_slope_of_a_centre_is_the_sigmoids_under_an_overlap_loss():
    case = draw("Yolov3-6")
    sloped = replace(case, options=f"{case.options} use_logic_gradient: true")
    score = 1 / (1 + np.exp(-case.bottoms["x"]))
    assert_close(results(sloped)["x"][:, ::9], (results(case)["x"] * score * (1 - score))[:, ::9])


@pytest.mark.parametrize(
    ("column", "value", "cause"),
    [
        (0, 4, "class from 0 to 3"),
        (0, -1, "class from 0 to 3"),
        (1, 208, "fractions of the image"),
        (2, np.nan, "finite"),
        (4, 0, "height above 0"),
    ],
)
def test_a_bad_box_is_named(column, value, cause):
    case = draw("Yolov3-0")
    case.bottoms["label"][2, 0, 5, column] = value
    with pytest.raises(UserError, match=f'layer "y" .*box 5 of image 2 .*{cause}'):
        results(case)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("Yolov3-0", "num_class: 4", "num_class: 5", r"3 x \(5 \+ 5\) = 30 channels"),
        ("Yolov3-0", "[3, 4, 5]", "[4, 5, 6]", "only 6 pairs"),
        ("Yolov3-0", "[3, 4, 5]", "[4, 5]", "num is 3"),
        ("Yolov3-0", "[10, 14", "[0, 14", "biases must be"),
        ("Yolov3-0", "[3, 1, 300, 5]", "[1, 1, 5, 8]", "yolo_data_type: 1"),
        ("Yolov3DetectionOutput-0", "[32, 16]", "32", "as many anchors_scale"),
        ("Yolov3DetectionOutput-0", "0, 1, 2]", "0, 1]", "num_box = 3"),
        ("Reorg-0", "stride: 2", "stride: 4", "multiple of 16 channels"),
        ("Upsample-0", "scale: 2", "scale: 0", "above 0"),
    ],
)
def test_what_does_not_fit_is_refused(name, old, new, cause):
    with pytest.raises(UserError, match=cause):
        make_net(draw(name).text().replace(old, new))


def test_the_log_has_the_forks_statistics(logged):
    case = draw("RegionLoss-0")
    net = make_net(case.text())
    net.blobs["label"].data[...] = case.bottoms["label"]
    for _ in range(100):
        net.forward()
    (line,) = (line for line in logged.messages if "noobj" in line)
    assert line.startswith("y: noobj: 0.5 obj: 0.5 ") and "cat: 0.25" in line
    assert line.endswith("count: 19")
