"""Old syntax, and the fields of NVCaffe and Intel Caffe."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe import main
from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt, schema, snapshot_files
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.formats.saved_schema import SavedNet
from mpicaffe.net import read_net
from mpicaffe.net.weights import export_weights, import_weights
from mpicaffe.solvers.schedule import Schedule
from tests.support.cases import inputs, layer
from tests.support.nets import make_net, make_solver, parameters
from tests.support.paths import FIXTURES
from tests.support.results import assert_close

pytestmark = pytest.mark.usefixtures("folder")
OLD = FIXTURES / "old_syntax"


@pytest.mark.parametrize("name", ["v0", "v1"])
def test_old_nets_are_upgraded_as_caffe_does_it(name):
    expected = prototxt.parse(str(OLD / f"{name}.upgraded.prototxt"), schema.NetParameter())
    assert prototxt.read_net(str(OLD / f"{name}.prototxt")) == expected
    assert main(["upgrade_net_proto_text", str(OLD / f"{name}.prototxt"), "new"]) == 0
    assert prototxt.parse("new", schema.NetParameter()) == expected

    old = prototxt.parse(str(OLD / f"{name}.prototxt"), schema.NetParameter())
    Path("old.caffemodel").write_bytes(old.SerializeToString())
    assert main(["upgrade_net_proto_binary", "old.caffemodel", "new"]) == 1  # it exists
    assert main(["upgrade_net_proto_binary", "old.caffemodel", "new", "--overwrite"]) == 0
    assert schema.NetParameter.FromString(Path("new").read_bytes()) == expected


def test_upgrading_keeps_weights_and_solver_fields():
    old = schema.NetParameter(input=["data"])
    old.layers.add(name="ip", type="INNER_PRODUCT").blobs.add(
        num=1, channels=1, height=1, width=2, data=[3, 4]
    )
    Path("old").write_bytes(old.SerializeToString())
    Path("solver").write_text('solver_type: ADAM net: "n"')
    assert main(["upgrade_net_proto_binary", "old", "new"]) == 0
    assert main(["upgrade_solver_proto_text", "solver", "new_solver"]) == 0
    assert snapshot_files.read_weights("new").layers[0].blobs[0].ravel().tolist() == [3, 4]
    assert Path("new_solver").read_text() == 'net: "n"\ntype: "Adam"\n'


def test_hints_get_one_notice(logged):
    Path("n").write_text(
        'engine: "MKL2017" eltwise_mem_sharing: true\n'
        + layer("Data", "", "x", "data_param { cache: true threads: 4 shuffle: true }")
        + layer("ReLU", "x", "y", "relu_param { engine: MKLDNN } split_param { engine: CAFFE }")
        + layer("LRN", "y", "z", "lrn_param { engine: CUDNN k: 2 } forward_type: FLOAT16")
    )
    net = read_net("n")
    assert net.layer[0].data_param.shuffle and net.layer[2].lrn_param.k == 2
    (notice,) = logged.messages
    assert "engine, eltwise_mem_sharing, cache, threads, split_param, forward_type" in notice


def test_all_that_is_missing_is_refused_in_one_message():
    Path("n").write_text(
        layer("AnnotatedData", "", "x", "transform_param { distort_param { hue_prob: 1 } }")
        + layer("Pooling", "x", "y", "pooling_param { torch_pooling: true kernel_sise: 2 }")
        + layer("SmoothL1Loss", "y", "z")
    )
    with pytest.raises(UserError) as refusal:
        read_net("n")
    for part in (
        'type "AnnotatedData" at line 1',
        'type "SmoothL1Loss" at line 3',
        'no field "distort_param" at line 1',
        'no field "torch_pooling" at line 2',
        '"kernel_sise" (did you mean "kernel_size"?) at line 2',
    ):
        assert part in str(refusal.value)
    with pytest.raises(UserError, match=r'unknown layer types "PriorBox", "Permute"'):
        make_net(inputs(x=[1]) + layer("PriorBox", "x", "y") + layer("Permute", "y", "z"))


@pytest.mark.parametrize(("code", "dtype"), [(0, "<f8"), (1, "<f4"), (2, "<f2")])
def test_raw_data_weights(code, dtype):
    net, values = SavedNet(), np.array([[0.5, -2, 3]], dtype)
    blob = net.layer.add(name=b"ip").blobs.add(raw_data_type=code, raw_data=values.tobytes())
    blob.shape.dim.extend(values.shape)
    Path("w").write_bytes(net.SerializeToString())
    assert snapshot_files.read_weights("w").layers[0].blobs[0].tolist() == [[0.5, -2, 3]]


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"rampup_interval": 4, "rampup_lr": 1}, [1, 1.5, 3, 5.5, 9, 9]),
        ({"warmup_iter": 4, "warmup_start_lr": 1}, [1, 3, 5, 7, 9, 9]),
        ({"lr_policy": "poly", "power": 1, "min_lr": 3}, [9, 8, 7, 6, 5, 4]),
        ({"lr_policy": "exp", "gamma": 0.5, "min_lr": 2}, [9, 4.5, 2.25, 2, 2, 2]),
    ],
)
def test_rates(options, rates):
    param = schema.SolverParameter(**{"lr_policy": "fixed", "base_lr": 9, "max_iter": 6} | options)
    assert list(map(Schedule(param).rate, range(6))) == pytest.approx(rates)


def _larc(weights, gradient, rate):
    return 0.5 * 0.01 * np.linalg.norm(weights) / np.linalg.norm(gradient)


def _lars(weights, gradient, rate):
    norm = np.linalg.norm(weights)
    return rate * 0.01 * norm / (np.linalg.norm(gradient) + 0.1 * norm)


@pytest.mark.parametrize(
    ("options", "local_rate"),
    [
        ("larc: true larc_eta: 0.01", lambda w, g, rate: rate * _larc(w, g, rate)),
        ('larc: true larc_eta: 0.01 larc_policy: "clip"', lambda *a: min(a[2], _larc(*a))),
        ("local_lr_auto: true local_gw_ratio: 0.01", _lars),
        ("", lambda w, g, rate: rate * 3),
    ],
)
def test_local_rates_under_warm_up(options, local_rate):
    shape = "shape { dim: 1 dim: 2 }"
    net = layer("DummyData", "", "x", f"dummy_data_param {{ {shape} data_filler {{ value: 2 }} }}")
    net += layer(
        "InnerProduct",
        *("x", "y"),
        "loss_weight: 1 param { lr_mult: 3 } inner_product_param "
        '{ num_output: 1 bias_term: false weight_filler { type: "gaussian" } }',
    )
    solver = make_solver(
        'net: "net.prototxt" base_lr: 0.04 lr_policy: "fixed" momentum: 0.5 weight_decay: 0.1 '
        f"iter_size: 2 warmup_iter: 2 warmup_start_lr: 0.0001 {options}",
        net,
    )
    blob, gradient = parameters(solver.net)["y/0"], np.full(2, 2.0)
    weights, history = blob.data[0].astype(float), 0
    for rate in (0.0001, 0.02005, 0.04):
        step = local_rate(weights, gradient, rate) * (gradient + 0.1 * weights)
        history = 0.5 * history + step
        weights -= history
    solver.step(3)
    assert_close(solver.net.space.history_blobs()[0][0], history, 1e-5)
    assert_close(blob.data[0], weights, 1e-5)


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        # The sum over t < 10 of (0.01 + 0.007 t) (1 - 0.9 ** (10 - t)) / 0.1
        ("max_iter: 10 base_lr: 0.08 momentum: 0.9 warmup_iter: 10 warmup_start_lr: 0.01", 1.367),
        # Both norms are 1: 2 * 0.3 / (1 + 0.5) * (1 + 0.5)
        ("max_iter: 1 base_lr: 2 weight_decay: 0.5 local_lr_auto: true local_gw_ratio: 0.3", 0.6),
    ],
)
def test_updates_are_those_of_intel_caffes_sgd_fusion(options, moved):
    net = layer("Parameter", "", "w", "loss_weight: 1 parameter_param { shape { dim: 1 } }")
    solver = make_solver(f'net: "net.prototxt" lr_policy: "fixed" {options}', net)
    weight = parameters(solver.net)["w/0"]
    weight.data = 1
    solver.step(solver.param.max_iter)
    assert 1 - weight.data.item() == pytest.approx(moved, abs=5e-4)


def _normalizing(affine, top="x", options="", images=4, **net_options):
    """BatchNorm with its own gain and shift, or followed by a Scale; then a ReLU."""
    text = "force_backward: true " + inputs(x=[images, 3, 2, 2])
    options += " moving_average_fraction: 0.75" + " scale_bias: true" * affine
    text += layer("BatchNorm", "x", top, f"batch_norm_param {{ {options} }}", name="norm")
    if not affine:
        text += layer("Scale", top, top, "scale_param { bias_term: true }", name="scale")
    net = make_net(text + layer("ReLU", top, top, name="relu"), **net_options)
    for blob, values in zip(
        list(parameters(net).values())[3:], ([2, -1, 3], [1, 0.5, 0]), strict=True
    ):
        blob.data = values
    return net


def _passes(net, x, dy):
    (top,) = net.outputs.values()
    net.blobs["x"].data = x
    net.forward()
    y, top.diff = top.data.copy(), dy
    net.backward()
    return [
        y,
        net.blobs["x"].diff.copy(),
        *(b.diff.copy() for b in list(parameters(net).values())[3:]),
    ]


X, DY = np.random.default_rng(0).normal(1, 2, (2, 4, 3, 2, 2))


@pytest.mark.parametrize("name", ["reference", "tuned"])
@pytest.mark.parametrize("top", ["x", "y"])
def test_scale_bias_is_batch_norm_and_scale(name, top):
    own, apart = (_normalizing(affine, top, name=name) for affine in (True, False))
    for actual, expected in zip(_passes(own, X, DY), _passes(apart, X, DY), strict=True):
        assert_close(actual, expected)
    _passes(own, 2 * X, DY)
    mean, variance, weight = (blob.data for blob in own.nodes[1].layer.blobs[:3])
    assert_close(mean, (0.75 + 0.25 * 2) * X.mean((0, 2, 3)))
    assert_close(variance, (0.75 + 0.25 * 4) * X.var((0, 2, 3), ddof=1))
    assert weight.tolist() == [1]


@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_weights_load_into_the_other_form(affine):
    trained = _normalizing(affine)
    _passes(trained, X, DY)
    _passes(trained, X + DY, DY)
    results = []
    for form in (True, False):
        net = _normalizing(form, phase=schema.TEST)
        for blob in parameters(net).values():
            blob.data = 7
        assert len(import_weights(net.nodes, export_weights("net", trained.nodes))) == 5
        results.append(_passes(net, X, DY)[0])
    assert results[0].any()
    assert_close(*results)


def test_the_batch_norm_of_old_nvcaffe():
    gain, shift, mean, variance = np.arange(1.0, 13).reshape(4, 1, 3, 1, 1)
    saved = LayerWeights("norm", dict(enumerate([gain, shift, mean, variance, np.zeros(1)])))
    net = _normalizing(False, phase=schema.TEST)
    import_weights(net.nodes, Weights("", [saved]))
    expected = np.maximum((X - mean) / np.sqrt(variance + 1e-5) * gain + shift, 0)
    assert_close(_passes(net, X, DY)[0], expected)


@pytest.mark.parametrize("name", ["reference", "tuned"])
def test_stats_batch_size_normalises_each_group_alone(name):
    whole = _normalizing(False, options="stats_batch_size: 2", name=name)
    half = _normalizing(False, images=2, name=name)
    first, second = _passes(half, X[:2], DY[:2]), _passes(half, X[2:], DY[2:])
    expected = [*(np.concatenate(p) for p in zip(first[:2], second[:2], strict=True)), *second[2:]]
    for actual, wanted in zip(_passes(whole, X, DY), expected, strict=True):
        assert_close(actual, wanted)
    for key, blob in parameters(half).items():
        assert_close(parameters(whole)[key].data, blob.data)
    with pytest.raises(UserError, match="stats_batch_size 3 must divide"):
        make_net("bn_stats_batch_size: 3 " + inputs(x=[4, 2]) + layer("BatchNorm", "x", "x"))
