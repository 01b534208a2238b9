"""The layers of SegNet, PSPNet, DeepLab and HED, mostly against the forks' recorded results."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.io import loadmat

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.net.weights import import_weights
from mpicaffe.tools.onnx_export import build_model
from tests.support import gpu_checks
from tests.support.cases import inputs, layer
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net
from tests.support.results import assert_close, recorded
from tests.support.segmentation_cases import CASES, IMAGES, WEIGHTS, fill, results

pytestmark = pytest.mark.usefixtures("folder")

X = inputs(x=IMAGES)


def phase(name):
    return schema.TEST if CASES[name].is_test else schema.TRAIN


def compare(name, build):
    Path("weights.txt").write_text(WEIGHTS)
    net = build(CASES[name].text())
    found = results(name, net, list(net.nodes[-1].layer.blobs))
    expected = recorded("segmentation.npz", f"{name}/")
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert_close(found[key], array, 2e-5, key)


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("name", CASES)
def test_layers_match_the_forks(name, engine):
    compare(name, lambda text: make_net(text, engine, phase=phase(name)))


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name != "tested"])
def test_layers_match_the_forks_on_a_device(name):
    compare(name, lambda text: gpu_checks.build(text, gpu_checks.engine("float32")))


@pytest.mark.parametrize(
    "name", ["learn", "inference", "frozen", "tested", "unpool_odd", "unpool_overlap", "pad", "cut"]
)
def test_exported_layers_match_the_forks(name):
    net = make_net(CASES[name]._replace(tops="y").text(), "reference", phase=schema.TEST)
    fill(name, net.blobs, net.nodes[-1].layer.blobs)
    x = net.blobs["x"].data.copy()
    session = onnxruntime.InferenceSession(build_model(net).SerializeToString())
    (found,) = session.run(None, {"x": x})
    assert_close(found, recorded("segmentation.npz", f"{name}/")["y"], 2e-5)


@pytest.mark.parametrize("options", ["scale_filler { value: 2 }", "slope_filler { value: 2 }"])
def test_either_bn_is_fused_with_its_relu(options):
    text = (
        X + layer("BN", "x", "y", f"bn_param {{ {options} }}") + layer("ReLU", "y", "y", name="r")
    )
    net = make_net(text, visible=())
    assert [len(step.nodes) for step in net.steps][-1] == 2
    x = net.blobs["x"].data
    x[...] = np.random.default_rng(0).normal(size=IMAGES)
    centred = x - x.mean(axis=(0, 2, 3), keepdims=True)
    expected = np.maximum(2 * centred / x.std(axis=(0, 2, 3), keepdims=True), 0)
    net.forward()
    assert_close(net.blobs["y"].data, expected, 1e-4)


def test_a_bare_bn_is_refused_with_both_dialects():
    with pytest.raises(UserError, match="--dialect pspnet or --dialect segnet"):
        make_net(X + layer("BN", "x", "y"))


def test_weights_of_another_shape_load_only_where_the_forks_allow_it():
    def load(text, *shapes):
        net = make_net(X + text)
        blobs = {i: np.full(shape, i + 1.0) for i, shape in enumerate(shapes)}
        import_weights(net.nodes, Weights("", [LayerWeights("y", blobs)]))
        return [blob.data.mean() for blob in net.nodes[-1].layer.blobs]

    assert load(layer("BN", "x", "y", "bn_param { frozen: true }"), *[(1, 3)] * 4) == [1, 2, 3, 4]
    options, dense = "convolution_param { num_output: 2 kernel_size: 2 }", [(1, 1, 2, 12), (2,)]
    assert load(layer("Convolution", "x", "y", f"{options} strict_dim: false"), *dense) == [1, 2]
    with pytest.raises(UserError, match="the saved one is 1x1x2x12"):
        load(layer("Convolution", "x", "y", f"{options} strict_dim: true"), *dense)


def test_sample_weights_test_draws_a_new_mask_for_each_pass():
    text = X + layer("Dropout", "x", "y", "dropout_param { sample_weights_test: true }")
    net, samples = make_net(text, phase=schema.TEST), []
    net.blobs["x"].data[...] = 1
    for _ in range(2):
        net.forward()
        samples.append(net.blobs["y"].data.copy())
    assert set(np.unique(samples)) == {0, 2} and not np.array_equal(*samples)
    with pytest.raises(UserError, match="sample_weights_test"):
        build_model(net)


def test_segnets_accuracy_counts_void_pixels_as_misses():
    text = inputs(x=(1, 2, 1, 4), label=(1, 1, 1, 4))
    net = make_net(text + layer("Accuracy", "x label", "all each", 'dialect: "segnet"'))
    net.blobs["x"].data[0, 0] = 1
    net.blobs["label"].data[...] = 0, 0, 1, 255
    net.forward()
    assert net.blobs["all"].data == 0.5 and net.blobs["each"].data.tolist() == [1, 0]


def test_deeplabs_older_layers_are_upgraded():
    net = make_net(
        """input: "x" input_dim: [1, 1, 9, 9]
        layers { name: "c" type: CONVOLUTION bottom: "x" top: "c"
                 convolution_param { num_output: 1 kernel_size: 3 hole_h: 2 hole_w: 3 } }
        layers { name: "i" type: INTERP bottom: "c" top: "i" interp_param { zoom_factor: 2 } }
        layers { name: "y" type: PADDING bottom: "i" top: "y" padding_param { pad_end: 1 } }"""
    )
    assert [net.blobs[name].shape[2:] for name in "ciy"] == [(5, 3), (9, 5), (10, 6)]


def test_mat_write_names_a_file_for_each_batch():
    Path("ids.txt").write_text("a.jpg\nb.jpg more\n")
    options = 'mat_write_param { prefix: "out_" source: "ids.txt" strip: 4 }'
    net = make_net(X + layer("MatWrite", "x", "", options, name="write"), phase=schema.TEST)
    for name in "ab":
        net.blobs["x"].data[...] = np.random.default_rng(ord(name)).normal(size=IMAGES)
        net.forward()
        assert np.array_equal(loadmat(f"out_{name}_blob_0.mat")["data"].T, net.blobs["x"].data)
    with pytest.raises(UserError, match=r"ids\.txt: has 2 names, but this is batch 3"):
        net.forward()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CASES["unpool_odd"]._replace(options="upsample_h: 4").text(), "both upsample_h and"),
        (CASES["unpool_odd"]._replace(options="scale: 3 pad_out_h: true").text(), "scale of 2"),
        (CASES["unpool_odd"]._replace(options="scale: 1").text(), "is outside the top of 3x4"),
        (CASES["weighted"].text().replace(", 0.25", ""), "has 2 weights for 3 classes"),
        (CASES["weighted"].text().replace("0.25", "-1"), "at least 0"),
        (CASES["weighted_mean"].text(), r"weights\.txt:2: expected numbers"),
        (CASES["pad"]._replace(options="pad_beg: 1 pad_end: -1").text(), "both pad, or both crop"),
    ],
    ids=lambda value: "" if "layer {" in value else value,
)
def test_mistakes_are_refused(text, cause):
    Path("weights.txt").write_text("1\n2,5\n3")
    with pytest.raises(UserError, match=cause):
        make_net(text).forward()
