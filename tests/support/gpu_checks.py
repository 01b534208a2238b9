"""The GPU engine against the reference. The tests run these on the stand-in for a GPU, and
launch/gpu-check on a real one, where there may be no pytest, LMDB or MPI.

Each check raises if it fails, and writes into the working directory.
"""

import functools
from pathlib import Path

import numpy as np
from google.protobuf import text_format

from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.engines import create_engine
from mpicaffe.formats import schema
from mpicaffe.net import Net
from mpicaffe.net.run.graphs import GraphSegment
from mpicaffe.net.run.training import TrainingPass
from tests.support import cases, gpu_layer_cases, layer_draws
from tests.support.cases import inputs, layer
from tests.support.layer_choices import MATRIX, MATRIX_FILE, Case
from tests.support.nets import benchmark_net

# Of an array's largest value.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}

RESIDUAL = layer("Eltwise", "x y", "z") + layer("ReLU", "z", "z", name="relu")
# Enough channels for vector loads and several blocks, and enough rows for several partial sums.
WIDE_CASES = {
    "batch_norm": inputs(x=(3, 264, 5, 4))
    + layer("BatchNorm", "x", "y", name="y_bn")
    + layer("Scale", "y", "y", cases.AFFINE),
    "batch_norm_of_many_rows": inputs(x=(4, 8, 31, 29)) + layer("BatchNorm", "x", "y", name="y_bn"),
    "convolution": cases.convolution_net((3, 16, 9, 8), "num_output: 24 kernel_size: 3 pad: 1"),
    "strided_groups": cases.convolution_net(
        (2, 16, 9, 8), "num_output: 8 kernel_size: [3, 2] stride: [2, 1] dilation: [1, 2] group: 2"
    ),
    "pointwise": cases.convolution_net((2, 8, 5, 4), "num_output: 16 kernel_size: 1 stride: 2"),
    "max_pooling": cases.pooling_net((2, 16, 9, 8), "pool: MAX kernel_size: 3 stride: 2 pad: 1"),
    "global_max": cases.pooling_net((2, 8, 17, 16), "pool: MAX global_pooling: true"),
    "average": cases.pooling_net((2, 16, 9, 8), "pool: AVE kernel_size: 3 stride: 2 pad: 1"),
    "dropout": inputs(x=(2, 16, 5, 4)) + layer("Dropout", "x", "y"),
    "concat": inputs(x=(2, 16, 5, 4), w=(2, 8, 5, 4))
    + layer("Pooling", "x", "y", "pooling_param { kernel_size: 1 }")
    + layer("Concat", "y w", "z"),
    "residual": inputs(x=(2, 8, 5, 4), y=(2, 8, 5, 4)) + RESIDUAL,
    "many_classes": inputs(x=(11, 100), label=(11,)) + layer("SoftmaxWithLoss", "x label", "y p"),
    "softmax": gpu_layer_cases.images((2, 21, 5, 4), scores=(3, 1000))
    + layer("Softmax", "x", "y")
    + layer("Softmax", "x", "z", "softmax_param { axis: 2 }")
    + layer("Softmax", "scores", "p"),
    **gpu_layer_cases.CASES,
}

_IMAGE, _DEPTHWISE = {"x": [2, 4, 5, 4]}, "convolution_param { kernel_size: 3 pad: 1 }"
_POSITIVE = {"positive": [2, 3, 6, 5]}
# What layer_draws.py does not draw.
_FIXED_CASES = {
    "Axpy": Case("Axpy", "", {"a": [2, 4], "z": [2, 4, 5, 4]} | _IMAGE),
    "BatchNorm": Case("BatchNorm", "", _IMAGE),
    "BatchNorm in groups": Case("BatchNorm", "batch_norm_param { stats_batch_size: 1 }", _IMAGE),
    "BatchNorm with gain": Case("BatchNorm", "batch_norm_param { scale_bias: true }", _IMAGE),
    "Clip": Case("Clip", "clip_param { min: -0.5 max: 0.75 }", _IMAGE),
    "ConvolutionDepthwise": Case("ConvolutionDepthwise", _DEPTHWISE, _IMAGE),
    "DepthwiseConvolution": Case("DepthwiseConvolution", _DEPTHWISE, _IMAGE),
    "Dropout": Case("Dropout", "", _IMAGE),
    "HardSwish": Case("HardSwish", "", _IMAGE),
    "Interp": Case("Interp", "interp_param { zoom_factor: 3 }", _IMAGE),
    "Pad": Case("Pad", "pad_param { top: 1 right: 2 }", _IMAGE),
    "Pad with a value": Case("Pad", "pad_param { left: 1 bottom: 2 value: -1.5 }", _IMAGE),
    "Parameter": Case("Parameter", "parameter_param { shape { dim: 3 } }", {}),
    "Pooling at random": Case(
        "Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }", _POSITIVE
    ),
    "ShuffleChannel": Case("ShuffleChannel", "shuffle_channel_param { group: 2 }", _IMAGE),
    "Silence": Case("Silence", "", _IMAGE, weighed=""),
    "Split": Case("Split", "", _IMAGE, weighed="y z"),
    "Swish": Case("Swish", "swish_param { beta: 0.7 }", _IMAGE),
}
KINDS = sorted([*layer_draws.DRAWERS, *_FIXED_CASES])


def drawn(kind, draws):
    """The names of some cases of one of KINDS."""
    return [f"{kind}/{number}" for number in range(1 if kind in _FIXED_CASES else draws)]


@functools.cache
def engine(precision):
    return create_engine("cuda", precision)


def reference():
    return create_engine("reference", "float64")


def build(text, on, visible=EVERYTHING):
    param = text_format.Parse(text, schema.NetParameter())
    param.state.phase = schema.TRAIN
    return Net(param, Context(on, 1, visible=visible))


def parameters(net):
    return {f"{n.name}/{i}": blob for n in net.nodes for i, blob in enumerate(n.layer.blobs)}


def assert_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for key, wanted in expected.items():
        assert np.shape(found[key]) == np.shape(wanted), key
        scale = max(np.abs(wanted).max(initial=0), 1e-2)
        error = np.abs(found[key] - wanted).max(initial=0) / scale
        assert error <= tolerance, f"{key} is off by {error:.2g} of its largest value"


def shorten(blobs):
    """To values that 16 bits hold, so that all precisions see the same ties and signs."""
    for blob in blobs:
        blob.data[...] = np.round(blob.data * 32) / 32


def _drawn_net(name, on, visible=EVERYTHING):
    matrix = schema.BlobProto(shape={"dim": [3, 3]}, data=MATRIX.ravel())
    Path(MATRIX_FILE).write_bytes(matrix.SerializeToString())
    case = _FIXED_CASES.get(name.partition("/")[0]) or layer_draws.draw(name)
    net = build(layer_draws.net_text(case), on, visible)
    layer_draws.fill(name, case, net.blobs, parameters(net))
    shorten(parameters(net).values())
    return case, net


def check_layer(kind, precision, draws):
    """One of KINDS, on random shapes and options."""
    for name in drawn(kind, draws):
        found, expected = (
            layer_draws.results(case, net.blobs, parameters(net), net.forward, net.backward)
            for case, net in (_drawn_net(name, on) for on in (engine(precision), reference()))
        )
        # The loss is a sum that may cancel, so its error goes with the size of its terms.
        terms = sum(np.abs(array).sum() for key, array in expected.items() if key[:2] != "d ")
        for results in (found, expected):
            results["loss"] = np.array([results["loss"], terms])
        try:
            assert_agree(found, expected, TOLERANCES[precision])
        except AssertionError as error:
            raise AssertionError(f"{name} in {precision}: {error}") from None


def net_results(text, on):
    net, random = build("force_backward: true\n" + text, on), np.random.default_rng(0)
    blobs = net.blobs | parameters(net)
    statistics = [
        blob for n in net.nodes if n.layer.param.type == "BatchNorm" for blob in n.layer.blobs[:3]
    ]
    for key in (*net.nodes[0].layer.param.top, *parameters(net)):
        blob = blobs[key]
        if key == "label" or blob in statistics:
            blob.data[...] = random.integers(1, 3, blob.shape)
        elif not blob.data.any():
            blob.data[...] = np.round(random.normal(size=blob.shape) * 32) / 32
    for _ in range(2):  # the second pass adds to the parameters' gradients
        net.forward()
        for blob in net.outputs.values():
            blob.diff[...] = random.normal(size=blob.shape)
        net.backward()
    return {f"{k} {side}": getattr(b, side) for k, b in blobs.items() for side in ("data", "diff")}


def check_net(text, precision):
    """Every named blob and parameter, forward and backward."""
    expected = net_results(text, reference())
    assert_agree(net_results(text, engine(precision)), expected, TOLERANCES[precision])


def check_whole_net(name):
    """One of benchmarks/nets, while its blobs share memory."""

    def gradients(on):
        net = build(benchmark_net(name), on, visible=())
        net.blobs["data"].data = np.random.default_rng(0).random(net.blobs["data"].shape)
        loss = net.forward()
        net.backward()
        return {"loss": float(loss)} | {key: blob.diff for key, blob in parameters(net).items()}

    assert_agree(gradients(engine("float64")), gradients(reference()), 1e-8)


UNCAPTURED = ("ArgMax", "Filter", "Interp", "Pooling at random")


def check_replay(kind, draws):
    """A layer type gives the same with graphs as without, while its inputs change."""

    def run(name, replayed):
        _, net = _drawn_net(name, engine("float32"), visible=())
        replay, results = TrainingPass(net, lambda span: True), {}
        for step in range(6):
            net.space.claim()
            net.space.values *= 1.01
            net.space.clear_gradients()
            if replayed:
                loss = replay.run(lambda span: None)
            else:
                loss = net.forward()
                net.backward(lambda span: None)
            results[f"loss {step}"] = np.array(float(loss))
            results[f"gradients {step}"] = net.context.engine.to_host(net.space.gradients)
        graphs = [each for each in replay.segments if isinstance(each, GraphSegment)]
        covered = [step for each in graphs if each.is_recorded for step in each.steps]
        return results, all(step in covered for step in net.steps if step.reads)

    recorded = []
    for name in drawn(kind, draws):
        found, was_recorded = run(name, True)
        assert_agree(found, run(name, False)[0], 1e-5)
        recorded.append(was_recorded)
    assert any(recorded) != (kind in UNCAPTURED), f"graphs recorded: {recorded}"
