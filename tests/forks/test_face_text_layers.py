"""The layers of SphereFace, caffe-face, AMSoftmax and warpctc-caffe."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.forks.ctc.alignments import ctc
from mpicaffe.formats import schema
from mpicaffe.net import read_model
from mpicaffe.tools.onnx_export import build_model
from tests.forks.face_text_cases import CASES, draw, results, text_of
from tests.support import gpu_checks
from tests.support.cases import inputs, layer
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net
from tests.support.results import assert_close, recorded


def assert_recorded(name, net):
    found = results(name, net, net.nodes[-1].layer.blobs)
    expected = recorded("faces_text.npz", f"{name}/")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert_close(found[key], array, what=key)


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize("name", CASES)
def test_layers_match_the_forks(name, engine):
    assert_recorded(name, make_net(text_of(CASES[name]), engine))


@needs_compiler
@pytest.mark.parametrize("name", CASES)
def test_layers_match_the_forks_on_a_device(name):
    assert_recorded(name, gpu_checks.build(text_of(CASES[name]), gpu_checks.engine("float32")))


@pytest.mark.parametrize(
    "name", ["normalize", "norms", "norms L1", "cosines", "channel scale", "flip both", "indicator"]
)
def test_exports_match_the_forks(name):
    case = CASES[name]
    net = make_net(text_of(case), "reference", phase=schema.TEST)
    for index, blob in enumerate(net.nodes[-1].layer.blobs):
        blob.data[...] = draw(f"weights {index}", blob.shape)
    model = build_model(net)
    onnx.checker.check_model(model, full_check=True)
    given = {blob: draw(blob, shape).astype("f4") for blob, shape in case.bottoms.items()}
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(case.tops.split(), given)
    for top, array in zip(case.tops.split(), found, strict=True):
        assert_close(array, recorded("faces_text.npz", f"{name}/")[top])


def test_a_bare_normalize_needs_a_sign_of_its_fork():
    bare = inputs(x=(2, 3), label=(2,)) + layer("Normalize", "x", "y")
    with pytest.raises(UserError, match="one thing in AMSoftmax and another in SSD"):
        make_net(bare, "reference")
    for sign, gains in (
        (layer("LabelSpecificAdd", "y label", "z"), 0),
        (
            layer(
                "InnerProduct", "y", "z", "inner_product_param { num_output: 1 normalize: true }"
            ),
            0,
        ),
        (layer("Permute", "y", "z"), 1),
    ):
        assert len(make_net(bare + sign, "reference").nodes[1].layer.blobs) == gains


def test_weights_without_a_gain_are_amsoftmaxs(tmp_path):
    net, weights = tmp_path / "net", tmp_path / "w.caffemodel"
    net.write_text(inputs(x=(2, 3)) + layer("Normalize", "x", "y"))
    stored = schema.NetParameter(layer=[{"name": "y", "type": "Normalize"}])
    stored.layer.add(name="other").blobs.add(data=[1], shape={"dim": [1]})
    weights.write_bytes(stored.SerializeToString())
    assert read_model(str(net), "", [str(weights)]).layer[1].dialect == "amsoftmax"


@needs_compiler
def test_the_centres_take_the_loss_scale():
    net = gpu_checks.build(text_of(CASES["centres"]), gpu_checks.engine("float16"))
    net.loss_scale = 8
    found = results("centres", net, net.nodes[-1].layer.blobs)
    for key in ("x", "gradient 0"):
        assert_close(found[key], 8 * recorded("faces_text.npz", "centres/")[key], 1e-2)


def test_fix_gradient_leaves_the_norm_out():
    case = CASES["norms"]._replace(options="fix_gradient: true")
    found, plain = (
        results("norms", make_net(text_of(case)), []),
        recorded("faces_text.npz", "norms/"),
    )
    assert_close(found["x"], plain["x"] * plain["norms"])


def test_a_test_adds_no_bias_and_leaves_the_weights_alone():
    text = text_of(CASES["cosines"]) + inputs(label=(3,))
    text += layer("LabelSpecificAdd", "y label", "y", "label_specific_add_param { bias: 1 }", "add")
    net = make_net(text, phase=schema.TEST)
    found = results("cosines", net, net.nodes[1].layer.blobs)
    assert_close(found["y"], recorded("faces_text.npz", "cosines/")["y"])
    assert_close(found["weights 0"], draw("weights 0", (4, 6)))


def test_features_of_zero_have_a_finite_margin():
    net = make_net(text_of(CASES["margin QUADRUPLE"]))
    net.forward()
    net.blobs["y"].diff[...] = 1
    net.backward()
    assert np.isfinite(net.blobs["y"].data).all() and np.isfinite(net.blobs["x"].diff).all()


def test_ctc_sums_over_all_paths():
    """With no labels, repeated ones, blanks among them, and more than fit."""
    labels = np.array([[0, 0, 0], [1, 1, 0], [2, 0, 1], [1, 2, 2], [1, 1, 1]])
    scores = 30 * draw("x", (4, len(labels), 3))
    chances = np.exp(scores) / np.exp(scores).sum(axis=2, keepdims=True)
    losses, gradient = ctc(scores, labels, 0)
    for sample, row in enumerate(labels[:-1]):
        used = np.zeros((4, 3))
        for path in itertools.product(range(3), repeat=4):
            if [each for each, _ in itertools.groupby(path) if each] == list(row[row > 0]):
                used[range(4), path] += chances[range(4), sample, path].prod()
        assert losses[sample] == pytest.approx(-np.log(used[0].sum()), abs=1e-9)
        assert_close(gradient[:, sample], chances[:, sample] - used / used[0].sum())
    assert losses[-1] == np.inf and not gradient[:, -1].any()


def test_ctc_reads_only_its_steps_and_names_a_sequence_that_needs_more(caplog):
    case = CASES["ctc 0"]._replace(options="alphabet_size: 3 time_step: 3")
    found = results("ctc 0", make_net(text_of(case)), [])
    assert np.isfinite(found["y"]) and found["x"][:3].any() and not found["x"][3:].any()
    assert caplog.text.count("need more than its 3 steps") == 1


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("margin DOUBLE", {"options": ""}, "num_output is missing"),
        ("margin DOUBLE", {"options": "num_output: 2 type: DOUBLE"}, "label 2 is outside"),
        ("margin DOUBLE", {"bottoms": {"x": (2, 3), "label": (3,)}}, "3 inputs for each label"),
        ("centres", {"options": "num_output: 2"}, "label 2 is outside the range 0 to 1"),
        ("centres", {"bottoms": {"x": (2, 3), "label": (2, 2)}}, "one label for each sample"),
        ("norms", {"options": 'normalize_type: "l2"'}, 'must be "L1" or "L2"'),
        ("cosines", {"options": "num_output: 1 normalize: true transpose: true"}, "transpose"),
        ("channel scale", {"bottoms": {"x": (2, 3), "factors": (3,)}}, "one factor for each pixel"),
        ("ctc 0", {"options": "alphabet_size: 4 time_step: 9"}, "alphabet_size 4, but"),
        ("ctc 0", {"options": "alphabet_size: 3 time_step: 9 blank_label: 3"}, "from 0 to 2"),
        ("ctc 0", {"bottoms": {"x": (16, 9, 3), "label": (16, 4)}}, "steps x samples x symbols"),
        ("indicator", {"options": "time_step: 1"}, "needs a time_step and a batch_size"),
    ],
)
def test_mistakes_are_named(name, change, message):
    with pytest.raises(UserError, match=message):
        results(name, make_net(text_of(CASES[name]._replace(**change)), "reference"), [])
