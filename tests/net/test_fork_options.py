"""Layers that mean something else in NVCaffe or Intel Caffe. Values follow from their source."""

from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.net import read_net
from mpicaffe.net.weights import export_weights, import_weights
from tests.support.cases import inputs, layer
from tests.support.nets import make_net, make_solver, parameters
from tests.support.paths import FIXTURES
from tests.support.results import assert_close, saved

pytestmark = pytest.mark.usefixtures("folder")
X = np.random.default_rng(0).normal(1, 2, (4, 3, 4, 4))
NORMALISED = (X - X.mean((0, 2, 3), keepdims=True)) / np.sqrt(
    X.var((0, 2, 3), keepdims=True) + 1e-5
)
MKL = 'engine: "MKLDNN" '
INPUT = inputs(x=list(X.shape))


def norm(options="", more=""):
    return layer("BatchNorm", "x", "y", f"batch_norm_param {{ {options} }} {more}", name="norm")


def scale(options="bias_term: true", more=""):
    return layer("Scale", "y", "y", f"scale_param {{ {options} }} {more}", name="scale")


def build(text, name="reference", **options):
    """Through a file, as that is where hints are dropped."""
    Path("net").write_text(INPUT + text)
    return make_net(str(read_net("net")), name, **options)


def forward(net, x=X):
    net.blobs["x"].data = x
    net.forward()
    return net.blobs["y"].data


@pytest.mark.parametrize(
    ("text", "gain", "shift", "blobs"),
    [
        (norm("filler { value: 0 }") + scale(), 0, 0, 3),
        (norm("filler { value: 2 } bias_filler { value: 3 }") + scale(), 2, 3, 3),
        (norm("filler { value: 2 }") + scale("filler { value: 5 }"), 2, 0, 3),
        (norm("filler { value: 2 } bias_filler { value: 3 }"), 2, 3, 5),
        (norm("filler { value: 2 } bias_term: false"), 2, 0, 4),
        (norm("filler { value: 2 } use_weight_bias: false"), 1, 0, 3),
        (norm("filler { value: 2 } engine: CAFFE") + scale("filler { value: 5 }"), 5, 0, 3),
        (norm() + scale("filler { value: 5 }"), 5, 0, 3),
        (MKL + norm() + scale("filler { value: 5 }"), 1, 0, 3),
        (MKL + norm("bias_filler { value: 3 }") + scale(), 1, 3, 3),
        (MKL + norm(), 1, 0, 5),
        (MKL + norm(more='engine: "CAFFE"'), 1, 0, 3),
        (norm("engine: MKL2017"), 1, 0, 5),
        (norm("engine: CUDNN"), 1, 0, 3),
        (MKL + norm("scale_filler { value: 2 }"), 2, 0, 5),  # NVCaffe's, whatever the engine
    ],
)
def test_intels_gain_and_shift(text, gain, shift, blobs):
    net = build(text)
    assert_close(forward(net), gain * NORMALISED + shift)
    assert len(net.nodes[1].layer.blobs) == blobs


def test_a_scale_is_told_only_of_a_filler_that_it_loses(logged):
    build(MKL + norm() + scale('filler { type: "constant" value: 1 } bias_filler {}'))
    assert "filler" not in logged.text
    build(MKL + norm() + scale("filler { value: 5 }"))
    assert '"scale": filler is ignored: Intel Caffe takes that of "norm"' in logged.text


def test_the_solvers_engine_replaces_the_nets():
    solver = make_solver(
        f'{MKL} net: "net.prototxt" lr_policy: "fixed"',
        'engine: "CAFFE"' + INPUT + norm(more="loss_weight: 1"),
    )
    assert len(parameters(solver.net)) == 5


@pytest.mark.parametrize("name", ["reference", "tuned"])
@pytest.mark.parametrize("bias", ["true", "false"])
def test_intels_own_gain_trains_as_a_scale_does(name, bias):
    statistics, specs = "param { lr_mult: 0 } " * 3, "param { lr_mult: 3 decay_mult: 0 }"
    options = f"filler {{ value: 2 }} bias_term: {bias}"
    results = []
    for text in (
        norm(more=statistics) + scale(options, specs),
        norm(options, statistics + specs),
        norm(options, statistics + specs) + scale(f"bias_term: {bias}"),
    ):
        solver = make_solver(
            'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 weight_decay: 0.5',
            INPUT + text + layer("ReLU", "y", "z", "loss_weight: 1"),
            name,
        )
        solver.net.blobs["x"].data = X
        solver.step(2)
        results.append(np.concatenate([blob.data for blob in parameters(solver.net).values()]))
    assert_close(results[1], results[0])
    assert_close(results[2], results[0])


def test_intels_sums_load_as_they_were_saved():
    trained, fresh = build(MKL + norm()), build(MKL + norm())
    forward(trained)
    forward(trained)
    import_weights(fresh.nodes, export_weights("", trained.nodes))
    assert parameters(fresh)["norm/2"].data == pytest.approx([1.999])


def test_the_first_releases_snapshot_of_intels_batch_norm_gets_a_neutral_gain():
    released = FIXTURES / "format_1" / "intel_batch_norm"
    solver = make_solver((released / "solver.prototxt").read_text())
    solver.snapshots.restore(str(released / "solver_iter_3.solverstate"))
    gain, shift = solver.net.nodes[1].layer.blobs[3:]
    assert (gain.data == 1).all() and not shift.data.any()
    solver.step(1)
    for key, array in saved(released / "solver_iter_4.caffemodel").items():
        assert_close(parameters(solver.net)[key].data, array, what=key)


@pytest.mark.parametrize("mark", ["scale_bias: true", "scale_bias: false", "bias_filler {}"])
def test_nvcaffes_batch_norm_follows_the_phase_with_its_least_eps(mark, logged):
    small = X / 1000
    mean, variance = small.mean((0, 2, 3), keepdims=True), small.var((0, 2, 3), keepdims=True)
    net = build(norm(f"{mark} use_global_stats: true eps: 1e-9", "param { lr_mult: 1 }"))
    assert_close(forward(net, small), (small - mean) / np.sqrt(variance + 1e-5))
    assert "use_global_stats is ignored" in logged.text and "eps is ignored" in logged.text

    net = build(norm(f"{mark} use_global_stats: false"), phase=schema.TEST)
    blobs = [np.ones(3), np.full(3, 4.0), np.zeros(1), np.ones(3), np.zeros(3)]  # an old build's
    saved = dict(enumerate(blobs[: len(parameters(net))]))
    import_weights(net.nodes, Weights("", [LayerWeights("norm", saved)]))
    assert_close(forward(net), (X - 1) / np.sqrt(4 + 1e-5))


@pytest.mark.parametrize(
    ("engine", "options", "k"),
    [
        ("", "", 2),
        ("", "engine: MKL2017", 2),
        ("", "engine: MKLDNN", 1),
        (MKL, "", 1),
        (MKL, "engine: CAFFE", 2),
        ("", "norm_region: WITHIN_CHANNEL", 1),
        ("", "norm_region: WITHIN_CHANNEL engine: CUDNN", 2),
    ],
)
def test_the_engine_decides_whether_lrn_reads_k(engine, options, k):
    net = build(engine + layer("LRN", "x", "y", f"lrn_param {{ local_size: 1 k: 2 {options} }}"))
    assert_close(forward(net), X / (k + X**2) ** 0.75)


def pooling(options):
    return layer("Pooling", "x", "y", f"pooling_param {{ {options} }}")


def test_intels_pooling():
    assert_close(forward(build(MKL + pooling("kernel_size: 1 stride: 2"))), X[..., ::2, ::2])
    for fitting in ("kernel_size: 3 pad: 1", "kernel_size: 3 stride: 2"):
        text = pooling(f"pool: AVE {fitting}")
        assert_close(forward(build(MKL + text)), forward(build(text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pooling("pool: AVE kernel_size: 3 stride: 2 pad: 1 engine: MKL2017"), "engine: CAFFE"),
        (MKL + layer("EuclideanLoss", "x x", "y", "loss_param { normalization: NONE }"), "NONE"),
        (norm("scale_bias: true filler {}"), "NVCaffe's scale_bias with Intel Caffe's filler"),
        (layer("Data", "", "y", "transform_param { forward_packing: NHWC }"), "forward_packing"),
    ],
)
def test_what_would_differ_from_the_fork_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        build(text)
