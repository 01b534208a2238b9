"""The convolutions and poolings of C3D and video-caffe, and TSN's Gather and solver fields."""

import itertools
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, schema
from mpicaffe.tools.onnx_export import build_model
from tests.support import gpu_checks
from tests.support.cases import AFFINE, inputs, layer, learned, single_layer_net
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.layer_trials import spoiling
from tests.support.nets import make_net
from tests.support.results import assert_close, recorded

CLIPS = (2, 3, 5, 6, 7)


def c3d(kind, options):
    return single_layer_net(kind, CLIPS, f"{kind.lower()}_param", options)


def nd(kind, shape, options, kernel, stride=(), pad=()):
    for name, dims in {"kernel": kernel, "stride": stride, "pad": pad}.items():
        options += f" {name}_shape {{ dim: {list(dims)} }}" * bool(dims)
    return single_layer_net(f"Nd{kind}", shape, f"{kind.lower()}_param", options)


# fixtures/c3d.npz has what C3D's own code gives for these.
C3D_CASES = {
    "max": c3d("Pooling3D", "kernel_size: 2 stride: 2 kernel_depth: 2 temporal_stride: 2"),
    "max_frames": c3d("Pooling3D", "kernel_size: 3 stride: 2 kernel_depth: 1"),
    "average": c3d(
        "Pooling3D", "pool: AVE kernel_size: 3 stride: 2 pad: 1 kernel_depth: 2 temporal_stride: 2"
    ),
    "average_in_pad": c3d("Pooling3D", "pool: AVE kernel_size: 2 stride: 2 pad: 1 kernel_depth: 5"),
    "convolution": c3d(
        "Convolution3D",
        "num_output: 4 kernel_size: 3 stride: 2 pad: 1 kernel_depth: 2 temporal_pad: 1",
    ),
}


def passes(net, x, dy, parameters=()):
    blobs = net.nodes[-1].layer.blobs
    for blob, array in zip(blobs, parameters, strict=True):
        assert blob.shape == array.shape
        blob.data[...] = array
    net.blobs["x"].data[...] = x
    net.forward()
    assert net.blobs["y"].shape == dy.shape
    found = {"y": net.blobs["y"].data.copy()}
    net.blobs["y"].diff[...] = dy
    net.backward()
    return found | {"dx": net.blobs["x"].diff} | {f"dw{i}": b.diff for i, b in enumerate(blobs)}


def exported(net, x):
    model = build_model(net)
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def check_against_c3d(name, net, bias_shape=None):
    arrays = recorded("c3d.npz", f"{name}/")
    parameters = [arrays[key] for key in ("w0", "w1") if key in arrays]
    if bias_shape:
        parameters[1], arrays["dw1"] = (
            a.reshape(bias_shape) for a in (arrays["w1"], arrays["dw1"])
        )
    for key, array in passes(net, arrays["x"], arrays["dy"], parameters).items():
        assert_close(array, arrays[key], what=key)
    return arrays


@pytest.mark.parametrize("engine", ["tuned", "reference"])
@pytest.mark.parametrize("name", C3D_CASES)
def test_layers_match_c3d(name, engine):
    net = make_net("force_backward: true " + C3D_CASES[name], engine)
    arrays = check_against_c3d(name, net)
    if engine == "reference":
        assert_close(exported(net, arrays["x"]), arrays["y"])


@needs_compiler
@pytest.mark.parametrize("name", ["max", "average", "convolution"])
def test_layers_match_c3d_on_a_device(name):
    text = "force_backward: true " + C3D_CASES[name]
    check_against_c3d(name, gpu_checks.build(text, gpu_checks.engine("float32")))


def test_nd_convolution_is_c3ds_with_a_flat_bias():
    text = nd("Convolution", CLIPS, "num_output: 4", (2, 3, 3), (1, 2, 2), (1, 1, 1))
    check_against_c3d("convolution", make_net("force_backward: true " + text), bias_shape=4)


def pool_by_hand(x, dy, method, kernel, stride, pad):
    y, dx = np.zeros_like(dy), np.zeros_like(x)
    for n, c, *place in itertools.product(*map(range, dy.shape)):
        starts = np.multiply(place, stride) - pad
        box = (n, c, *map(slice, starts.clip(0), starts + kernel))
        at, share = (n, c, *place), np.zeros(x[box].shape)
        if method == "MAX":
            share.flat[x[box].argmax()] = 1
        else:
            share += 1 / math.prod(kernel)
        y[at] = (share * x[box]).sum()
        dx[box] += share * dy[at]
    return {"y": y, "dx": dx}


@pytest.mark.parametrize(
    ("method", "sizes", "window", "counts"),
    [
        ("MAX", (5, 6, 7), ((2, 3, 2), (2, 2, 2), (1, 1, 0)), (3, 4, 4)),
        ("AVE", (5, 6, 7), ((3, 2, 3), (2, 2, 1), (1, 0, 1)), (3, 3, 7)),
        ("MAX", (7,), ((3,), (2,), (0,)), (3,)),
        ("MAX", (3, 4, 3, 4), ((2, 2, 2, 2), (1, 2, 1, 2), (0, 0, 0, 0)), (2, 2, 2, 2)),
    ],
)
def test_nd_pooling_takes_the_first_maximum_or_the_mean(method, sizes, window, counts):
    random = np.random.default_rng(0)
    x, dy = (random.integers(-3, 3, (2, 3, *each)).astype(np.float32) for each in (sizes, counts))
    net = make_net("force_backward: true " + nd("Pooling", x.shape, f"pool: {method}", *window))
    expected = pool_by_hand(x, dy, method, *window)
    for key, array in passes(net, x, dy).items():
        assert_close(array, expected[key], what=key)
    if len(sizes) <= 3:  # the runtime's limit
        assert_close(exported(net, x), expected["y"])


def volume_net():
    window = "kernel_size: 2 stride: 2 kernel_depth: 2 temporal_stride: 2"
    filters = "num_output: 4 kernel_size: 1 kernel_depth: 1 weight_filler { type: 'xavier' }"
    return (
        inputs(x=(2, 3, 8, 8, 8), target=(2, 2))
        + layer("Convolution3D", "x", "c", f"convolution3d_param {{ {filters} }}")
        + layer("ReLU", "c", "c", name="relu")
        + layer("Pooling3D", "c", "p", f"pooling3d_param {{ {window} }}")
        + layer("BatchNorm", "p", "n")
        + layer("Scale", "n", "s", AFFINE)
        + layer("Dropout", "s", "d")
        + layer("Eltwise", "d p", "sum")
        + layer("Concat", "sum s", "both")
        + layer("Pooling3D", "both", "mean", f"pooling3d_param {{ pool: AVE {window} }}")
        + learned("InnerProduct", "mean", "y", 2)
        + layer("EuclideanLoss", "y target", "loss")
    )


def test_volumes_stay_channels_last_in_memory_that_is_shared(monkeypatch):
    net, plain = spoiling(make_net(volume_net(), visible=())), make_net(volume_net(), "reference")
    assert [node.name for node in net.steps[1].nodes] == ["c", "relu", "p"]
    convert, reordered = net.context.engine.convert, set()

    def noting(source, target):
        if source.strides != target.strides:
            reordered.add(source.shape)
        convert(source, target)

    monkeypatch.setattr(net.context.engine, "convert", noting)
    for each in (net, plain):
        each.blobs["x"].data = np.random.default_rng(0).normal(size=each.blobs["x"].shape)
        each.forward()
        each.backward()
    assert_close(net.space.gradients, plain.space.gradients)
    assert reordered <= {net.blobs[name].shape for name in ("x", "mean")}


def test_global_nd_pooling():
    net = make_net(nd("Pooling", CLIPS, "pool: AVE global_pooling: true", (1, 1, 1)))
    x = net.blobs["x"].data = np.random.default_rng(0).random(CLIPS)
    net.forward()
    assert_close(net.blobs["y"].data, x.mean((2, 3, 4), keepdims=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (c3d("Pooling3D", "kernel_size: 2"), "kernel_depth must be at least 1"),
        (c3d("Pooling3D", "kernel_size: 2 kernel_depth: 1 pad: 1"), "only AVE takes a pad"),
        (c3d("Pooling3D", "kernel_size: 2 kernel_depth: 6"), "too small for the 6x2x2 kernel"),
        (single_layer_net("Convolution3D", (1, 3, 4, 4)), "needs a bottom with 5 axes"),
        (nd("Pooling", CLIPS, "", (2, 2)), "needs a bottom with 4 axes"),
        (nd("Pooling", CLIPS, "pool: AVE", (2, 2, 2), (2, 2, 2)), "overhangs an axis of 5"),
        (nd("Convolution", CLIPS, "num_output: 1", ()), "kernel_shape is missing"),
        (nd("Convolution", CLIPS, "num_output: 1", (1, 1, 1), (1,)), "stride_shape has 1 dims"),
    ],
)
def test_bad_options_are_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        make_net(text)


def test_gather_hands_on_values_and_gradients():
    text = inputs(x=(2, 3), label=(2,)) + layer("Gather", "x label", "y all_labels")
    net = make_net("force_backward: true " + text)
    net.blobs["label"].data = [4, 5]
    x, dy = np.random.default_rng(0).random((2, 2, 3), np.float32)
    found = passes(net, x, dy)
    assert np.array_equal(found["y"], x) and np.array_equal(found["dx"], dy)
    assert net.blobs["all_labels"].data.tolist() == [4, 5]
    single = make_net(single_layer_net("Gather", (2, 3)), phase=schema.TEST)
    assert np.array_equal(exported(single, x), x)


def test_gathered_labels_need_no_gradient():
    net = make_net(
        inputs(x=(2, 3), label=(2,))
        + learned("InnerProduct", "x", "score", 3)
        + layer("Gather", "score label", "scores labels")
        + layer("SoftmaxWithLoss", "scores labels", "loss")
    )
    net.forward()
    net.backward()
    assert net.nodes[-1].propagate_down == [True, False] and net.nodes[1].layer.blobs[1].diff.any()


def test_a_bare_bn_beside_gather_has_four_blobs():
    net = make_net(inputs(x=(2, 3, 2, 2)) + layer("BN", "x", "y") + layer("Gather", "y", "all"))
    assert len(net.nodes[1].layer.blobs) == 4


@pytest.mark.parametrize("devices", ["device_id: [2, 0]", "device_id: 2\ndevice_id: 0"])
def test_a_solver_may_list_devices(devices, caplog):
    Path("solver.prototxt").write_text(f'snapshot_prefix: "device_id"\n{devices} richness: 200')
    solver = prototxt.read_solver("solver.prototxt")
    assert solver.device_ids == [2, 0] and solver.snapshot_prefix == "device_id"
    assert "richness" in caplog.text
