"""Exported models, run in ONNX Runtime, against our own outputs."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import binaryproto, schema, snapshot_files
from mpicaffe.layers.base import LAYERS
from mpicaffe.net.weights import export_weights, import_weights
from mpicaffe.tools.onnx_export.graph import CONVERTERS
from tests.support import cases, layer_draws
from tests.support.cases import inputs, layer
from tests.support.nets import make_net
from tests.support.paths import CORPUS, FIXTURES
from tests.support.results import assert_close
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
NOT_FOR_INFERENCE = ("Loss", "Accuracy", "Data", "HDF5Output", "Python", "Filter")
IMAGE = cases.IMAGE


def drawn_net(name):
    case = layer_draws.draw(name)
    tops = f"{case.weighed} {case.others}"
    if case.kind == "Pooling":
        tops = tops.split()[0]
    return inputs(**case.bottoms) + layer(case.kind, " ".join(case.bottoms), tops, case.options)


def unary(kind, options, shape=IMAGE):
    return inputs(x=shape) + layer(kind, "x", "y", options)


MORE = {
    "swish": unary("Swish", "swish_param { beta: 0.7 }"),
    "hard_swish": unary("Power", "power_param { scale: 3 }") + layer("HardSwish", "y", "z"),
    "pad": unary("Pad", "pad_param { top: 1 bottom: 2 right: 3 value: -1 }"),
    "clip": unary("Clip", "clip_param { min: -0.5 max: 0.25 }"),
    "floor": cases.pooling_net(
        (1, 2, 8, 6), "pool: AVE kernel_size: 3 stride: 2 round_mode: FLOOR"
    ),
    "no_ceil": cases.pooling_net((1, 2, 8, 6), "kernel_size: 3 stride: 2 pad: 1 ceil_mode: false"),
    "empty_window": cases.pooling_net((1, 2, 4, 4), "kernel_size: 1 stride: 2"),
    "stochastic": unary("ReLU", "")
    + layer("Pooling", "y", "z", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"),
    "ties": unary("Threshold", "") + layer("ArgMax", "y", "z", "argmax_param { axis: 1 top_k: 2 }"),
    "no_alpha": unary("LRN", "lrn_param { alpha: 0 k: 2 }"),
    "scale_bias": unary("BatchNorm", "batch_norm_param { scale_bias: true }"),
    "measured": unary("BatchNorm", "batch_norm_param { bias_term: true use_global_stats: false }"),
    "gain alone": unary("BatchNorm", "batch_norm_param { bias_term: false }"),
    "one_axis": unary("BatchNorm", "", (5,)),
    "depthwise": unary("ConvolutionDepthwise", "convolution_param { kernel_size: 3 stride: 2 }"),
    "doubled": unary("DepthwiseConvolution", "convolution_param { kernel_size: 3 num_output: 6 }"),
    "no_spatial_axis": cases.convolution_net((2, 5), "num_output: 3 kernel_size: 1"),
    "axpy": inputs(a=(2, 3, 1, 1), x=IMAGE, b=IMAGE) + layer("Axpy", "a x b", "y"),
    "shuffle": unary("ShuffleChannel", "shuffle_channel_param { group: 2 }", (2, 6, 3, 2)),
    "zoom": unary("Interp", "interp_param { zoom_factor: 3 pad_beg: -1 pad_end: -1 }"),
    "shrink": unary("Interp", "interp_param { shrink_factor: 2 }"),
    "to_a_line": unary("Interp", "interp_param { height: 1 width: 13 }"),
    "like": inputs(x=IMAGE, b=(2, 1, 9, 4)) + layer("Interp", "x b", "y"),
    "parameter": inputs(x=IMAGE)
    + layer("Parameter", "", "p", "parameter_param { shape { dim: 3 } }")
    + layer("Bias", "x p", "y")
    + layer("Silence", "p", "", name="quiet"),
}
KINDS = [kind for kind in layer_draws.DRAWERS if kind.split()[0] in CONVERTERS]
NETS = {
    name: text
    for name, text in cases.LAYER_CASES.items()
    if "Loss" not in text and "Accuracy" not in text and "loss_weight" not in text
} | MORE


def session(path="net.onnx"):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def draw_values(name, shape, random):
    draw = layer_draws.CONSTANTS.get(name.partition("_")[0])
    if "marker" in name:
        draw = layer_draws.CONSTANTS["mark"]
    least = 0.2 if name.startswith("positive") else -1.5
    return np.asarray(draw(random, shape) if draw else random.uniform(least, 1.5, shape), "f4")


def randomize(net, random):
    """Keeps the size of the values about the same through a deep net."""
    for node in net.nodes:
        factors = {"BatchNorm": (1, 2, 3), "Scale": (0,)}.get(node.layer.param.type, ())
        for index, blob in enumerate(node.layer.blobs):
            if len(blob.shape) > 1:
                spread = (len(blob.data) / blob.count) ** 0.5
                blob.data[...] = random.standard_normal(blob.shape) * spread
            else:
                limits = (0.8, 1.2) if index in factors else (-0.05, 0.05)
                blob.data[...] = random.uniform(*limits, blob.shape)


def compare(text, weights=None, engine="reference", deep=False):
    """Runs the net at its own batch size, and at three times that if it is free. Returns that."""
    random, net = np.random.RandomState(0), make_net(text, engine, phase=schema.TEST)
    if weights:
        import_weights(net.nodes, snapshot_files.read_weights(str(weights)))
    else:
        randomize(net, random)
        binaryproto.write_weights(weights := "net.caffemodel", export_weights("", net.nodes))
    Path("net.prototxt").write_text(text)
    call(
        "export_onnx",
        "--model=net.prototxt",
        "--weights",
        weights,
        "--output=net.onnx",
        "--overwrite",
    )
    model = session()
    given = {end.name: net.blobs[end.name].shape for end in model.get_inputs()}
    is_free = any("batch" in end.shape for end in model.get_inputs())
    for factor in (1, 3)[: 1 + is_free]:
        feed = {}
        for end in model.get_inputs():
            sizes = zip(given[end.name], end.shape, strict=True)
            shape = [size * factor if isinstance(free, str) else size for size, free in sizes]
            net.blobs[end.name].reshape(*shape)
            feed[end.name] = draw_values(end.name, shape, random)
            if (
                deep and end.name == "data"
            ):  # a tint for each image, which pooling cannot average out
                feed["data"] += np.float32(random.normal(0, 3, (*shape[:2], 1, 1)))
            net.blobs[end.name].data[...] = feed[end.name]
        net.forward()
        outputs = dict(
            zip((end.name for end in model.get_outputs()), model.run(None, feed), strict=True)
        )
        assert outputs.keys() == net.outputs.keys() - given.keys()
        for name, array in outputs.items():
            assert_close(array, net.blobs[name].data, 1e-4, f"{name} of {text[:900]}")
    if deep:  # the input still shows in the output, far above the tolerance
        for array in outputs.values():
            assert np.ptp(array, axis=0).max() > 0.01 * np.abs(array).max()
    return is_free


@pytest.mark.parametrize("kind", ["HardSwish", "Pad"])
def test_a_plugins_layer_is_not_exported_as_its_built_in_namesake(kind, monkeypatch):
    monkeypatch.setattr(LAYERS, "_entries", dict(LAYERS._entries))
    LAYERS.register(kind)(type("Mine", (LAYERS["TanH"],), {"__module__": "plugin"}))
    Path("net.prototxt").write_text(unary(kind, ""))
    with pytest.raises(UserError, match="is a plugin's layer"):
        call("export_onnx", "net.prototxt", "--output=net.onnx")


def test_every_inference_layer_is_covered_and_tested():
    wanted = {name for name in LAYERS if not name.endswith(NOT_FOR_INFERENCE)} - {"Input"}
    built_in = {name for name in wanted if LAYERS[name].__module__.startswith("mpicaffe.")}
    assert built_in <= CONVERTERS.keys()
    tried = "".join([*NETS.values(), *(drawn_net(f"{kind}/0") for kind in KINDS)])
    assert [name for name in CONVERTERS if f'type: "{name}"' not in tried] == []


@pytest.mark.parametrize("name", NETS)
def test_layers_and_chains(name):
    assert compare(NETS[name]) or name in ("dummy_data", "scale_by_bottom")  # its bias has a batch


@pytest.mark.parametrize("kind", KINDS)
def test_random_shapes_and_options(kind):
    free = [compare(drawn_net(f"{kind}/{index}")) for index in range(16)]
    assert any(free)


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_recurrent_nets_batch_is_its_streams(kind):
    text = inputs(x=(4, 2, 3), mark=(4, 2), static=(2, 5))
    compare(text + layer(kind, "x mark static", "y", "recurrent_param { num_output: 6 }"))
    shapes = [end.shape for end in (*session().get_inputs(), *session().get_outputs())]
    assert shapes == [[4, "batch", 3], [4, "batch"], ["batch", 5], [4, "batch", 6]]


def test_a_net_that_fixes_its_batch_size_says_so(logged):
    assert not compare(unary("Reshape", "reshape_param { shape { dim: [2, 90] } }"))
    assert "works for one batch size only" in logged.text


def test_blob_names_are_kept_and_inner_blobs_can_be_outputs():
    text = unary("TanH", "").replace('"x"', '"in/é"') + layer(
        "Power", "y", "y", "power_param { shift: 1 }"
    )
    Path("net.prototxt").write_text(
        text + layer("Dropout", "y", "y/Add") + layer("Accuracy", "y y", "a")
    )
    call("export_onnx", "net.prototxt", "--output=net.onnx", "--blobs=y/Add,y")
    x = np.float32(np.random.RandomState(0).normal(size=IMAGE))
    for array in session().run(["y", "y/Add"], {"in/é": x}):
        assert_close(array, np.tanh(x) + 1)


def test_an_output_that_is_the_input_gets_another_name(logged):
    Path("net.prototxt").write_text(inputs(x=(1, 2)) + layer("ReLU", "x", "x"))
    call("export_onnx", "net.prototxt", "--output=net.onnx")
    assert session().run(["x_out"], {"x": np.float32([[-1, 2]])})[0].tolist() == [[0, 2]]
    assert 'is called "x_out"' in logged.text


def test_a_training_net_becomes_a_classifier():
    Path("net.prototxt").write_text(cases.training_net(4))
    call("export_onnx", "net.prototxt", FIXTURES / "start.caffemodel", "net.onnx")
    net = make_net(cases.training_net(4), phase=schema.TEST)
    import_weights(net.nodes, snapshot_files.read_weights(str(FIXTURES / "start.caffemodel")))
    net.forward()
    powers = np.exp(net.blobs["score"].data)
    (found,) = session().run(["prob"], {"data": net.blobs["data"].data})
    assert_close(found, powers / powers.sum(axis=1, keepdims=True))
    described = session().get_modelmeta().custom_metadata_map["input"]
    assert described.endswith("minus 128, times 0.01")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            unary("Python", "") + layer("Filter", "x y", "f") + layer("Mystery", "f", "m"),
            r'does not cover Python \("y"\), Filter \("f"\), Mystery \("m"\)',
        ),
        (unary("Dropout", "phase: TRAIN"), r'layer "y" \(Dropout\): is random'),
        (cases.convolution_net(IMAGE, "num_output: 1 kernel_size: 1"), "has no weights for y"),
        (inputs(x=IMAGE), "has no output"),
    ],
)
def test_refusals(text, message):
    Path("net.prototxt").write_text(text)
    with pytest.raises(UserError, match=message):
        call("export_onnx", "net.prototxt", "--output=net.onnx")
    assert sorted(os.listdir()) == ["net.prototxt", "train_lmdb"]


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus of published nets is absent")
@pytest.mark.parametrize(
    "name",
    [
        "mtcnn_det1",
        "mobilenet_v2",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("resnet50", "se_resnet50", "xception_depthwise", "lrcn_lstm", "pspnet")
        ),
    ],
)
def test_published_deploy_nets(name):
    text, trained = (CORPUS / f"{name}_deploy.prototxt").read_text(), CORPUS / f"{name}.caffemodel"
    is_free = compare(text, trained if trained.exists() else None, "tuned", deep=True)
    assert is_free == (name != "lrcn_lstm")  # its Reshape layers spell the batch size out
