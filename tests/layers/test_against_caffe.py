"""Every layer against the real Caffe's recorded results, and against finite differences."""

import numpy as np
import pytest

from mpicaffe.errors import UserError
from tests.support import cases
from tests.support.cases import inputs, layer
from tests.support.nets import ENGINES, make_net, parameters
from tests.support.results import assert_close, recorded

DIFFERENTIABLE = [name for name in cases.LAYER_CASES if name not in cases.FORWARD_ONLY]
CASES_WITHOUT_ORACLE = {
    "dropout": inputs(x=cases.IMAGE) + layer("Dropout", "x", "y"),
    "pooling_floor": cases.pooling_net(cases.IMAGE, "kernel_size: 3 stride: 2 round_mode: FLOOR"),
    # Caffe overwrites what these chains' backward passes need.
    "softmax_then_scale": cases.in_place_net(("Softmax", ""), ("Scale", cases.AFFINE)),
    "relu_then_scale": cases.in_place_net(("ReLU", ""), ("Scale", cases.AFFINE), ("LRN", "")),
    "flipping_relu": cases.in_place_net(("ReLU", "relu_param { negative_slope: -0.5 }")),
    "product_in_place": inputs(a=(2, 3), b=(2, 3))
    + layer("Scale", "a", "y")
    + layer("Eltwise", "y b", "y", "eltwise_param { operation: PROD }", name="product"),
    "branch_in_place": inputs(x=(2, 3))
    + layer("Split", "x", "y z")
    + layer("ReLU", "y", "y", name="relu")
    + layer("Scale", "z", "w"),
    "loss_with_a_reader": inputs(a=(2, 3), b=(2, 3))
    + layer("EuclideanLoss", "a b", "distance")
    + layer("Scale", "distance", "y", "scale_param { num_axes: 0 }"),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", cases.LAYER_CASES)
def test_matches_caffe(name, engine, dtype):
    backward = name in DIFFERENTIABLE
    net = make_net(f"force_backward: {backward}\n{cases.LAYER_CASES[name]}", engine, dtype)
    expected = recorded("layers.npz", f"{name}/")
    blobs = net.blobs | parameters(net)
    assert [node.name for node in net.nodes] == list(expected.pop("layers"))

    def of_kind(*kinds):
        for key, array in expected.items():
            kind, _, blob = key.partition("/")
            if kind in kinds:
                yield blob, array

    for blob, array in of_kind("input", "start"):
        blobs[blob].data[...] = array
    net.forward()
    assert {blob for blob, _ in of_kind("data")} == blobs.keys()
    for blob, array in of_kind("data"):
        assert_close(blobs[blob].data, array, what=blob)
    if backward:
        for blob, array in of_kind("seed"):
            blobs[blob].diff[...] = array
        net.backward()
    for blob, array in of_kind("diff"):
        assert_close(blobs[blob].diff, array, what=blob)


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("name", [*DIFFERENTIABLE, *CASES_WITHOUT_ORACLE])
def test_gradients_match_finite_differences(name, engine):
    text = (cases.LAYER_CASES | CASES_WITHOUT_ORACLE)[name]
    net = make_net("force_backward: true\n" + text, engine, "float64")
    random = np.random.default_rng(0)
    variables = {blob: net.blobs[blob] for blob in net.nodes[0].layer.param.top} | parameters(net)
    for key, blob in list(variables.items()):
        blob.data[...] = random.normal(size=blob.shape)
        if key == "label":
            variables.pop(key).data[...] = random.integers(3, size=blob.shape)
    for node in net.nodes:
        if node.layer.param.type == "BatchNorm":
            for index in range(3):
                np.abs(node.layer.blobs[index].data, out=variables.pop(f"{node.name}/{index}").data)
    free = [blob for blob in net.outputs.values() if blob not in net.loss_weights]
    seeds = [random.normal(size=blob.shape) for blob in free]

    def objective():
        net.cursor.rounds = 0  # the same dropout mask each time
        loss = net.forward()
        return loss + sum((blob.data * seed).sum() for blob, seed in zip(free, seeds, strict=True))

    objective()
    for blob, seed in zip(free, seeds, strict=True):
        blob.diff[...] = seed
    net.backward()
    for key, blob in variables.items():
        start, gradient = blob.data.copy(), blob.diff.copy()
        for _ in range(3):
            step = 1e-7 * random.normal(size=blob.shape)
            blob.data[...] = start + step
            above = objective()
            blob.data[...] = start - step
            slope = (above - objective()) / 2e-7
            assert slope == pytest.approx((gradient * step).sum() / 1e-7, rel=1e-5, abs=1e-6), key
        blob.data[...] = start


@pytest.mark.parametrize("engine", ["reference", "tuned"])
def test_dropout_drops_its_share_afresh_each_pass(engine):
    options = "dropout_param { dropout_ratio: 0.25 }"
    net = make_net(inputs(x=(100, 400)) + layer("Dropout", "x", "y", options), engine)
    net.blobs["x"].data[...] = 3
    masks = []
    for _ in range(2):
        net.forward()
        assert set(np.unique(net.blobs["y"].data)) == {0, 4}
        masks.append(net.blobs["y"].data == 0)
    assert masks[0].mean() == pytest.approx(0.25, abs=0.01)
    for first, second in ((masks[0], masks[1]), (masks[0][:, 1:], masks[0][:, :-1])):
        assert (first & second).mean() == pytest.approx(0.25**2, abs=0.005)


def test_dropout_masks_do_not_depend_on_the_rank_count_or_engine():
    def output(batch, **options):
        net = make_net(inputs(x=(batch, 3, 4, 5)) + layer("Dropout", "x", "y"), **options)
        net.blobs["x"].data[...] = 1
        net.forward()
        return net.blobs["y"].data

    parts = [output(2, rank=rank, ranks=3) for rank in range(3)]
    np.testing.assert_array_equal(np.concatenate(parts), output(6, name="reference"))


def test_accuracy_counts_a_tie_against_the_label():
    net = make_net(inputs(x=(2, 3), label=(2,)) + layer("Accuracy", "x label", "y"))
    net.blobs["x"].data[...] = [[1, 1, 0], [2, 1, 0]]
    net.forward()
    assert net.blobs["y"].data == 0.5


def test_floor_mode_drops_the_overhanging_window():
    assert make_net(CASES_WITHOUT_ORACLE["pooling_floor"]).blobs["y"].shape == (2, 3, 2, 2)


def test_softmax_loss_offers_its_probabilities():
    net = make_net(inputs(x=(1, 2), label=(1,)) + layer("SoftmaxWithLoss", "x label", "loss p"))
    net.blobs["x"].data[...] = np.log([1, 3])
    assert net.forward() == pytest.approx(np.log(4))
    assert_close(net.blobs["p"].data, [[0.25, 0.75]])


def test_dummy_data_draws_again_for_each_pass_and_rank():
    options = 'dummy_data_param { shape { dim: 9 } data_filler { type: "gaussian" } }'
    seen = set()
    for rank in range(2):
        net = make_net(layer("DummyData", "", "y", options), rank=rank, ranks=2)
        for _ in range(2):
            net.forward()
            seen.add(net.blobs["y"].data.tobytes())
    assert len(seen) == 4


@pytest.mark.parametrize("kind", ["SoftmaxWithLoss", "Accuracy"])
@pytest.mark.parametrize("label", [3, -1, np.nan])
def test_a_label_out_of_range_is_an_error(kind, label):
    net = make_net(inputs(x=(2, 3), label=(2,)) + layer(kind, "x label", "y"))
    net.blobs["label"].data[1] = label
    with pytest.raises(UserError, match=f'layer "y".*label {label} is outside the range 0 to 2'):
        net.forward()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (cases.convolution_net(cases.IMAGE, "num_output: 2"), "kernel_size is missing"),
        (cases.convolution_net(cases.IMAGE, "kernel_size: 2"), "num_output is missing"),
        (cases.convolution_net(cases.IMAGE, "num_output: 2 kernel_size: 7"), "2x3x6x5.*too small"),
        (
            cases.convolution_net(cases.IMAGE, "num_output: 2 kernel_size: 1 group: 2"),
            "must divide",
        ),
        (
            cases.convolution_net(cases.IMAGE, "num_output: 2 kernel_size: 1 group: 0"),
            "must divide",
        ),
        (
            cases.convolution_net(cases.IMAGE, "num_output: 2 kernel_size: 1 stride: 0"),
            "at least 1",
        ),
        (cases.convolution_net(cases.IMAGE, "num_output: 2 kernel_h: 1"), "kernel_h and kernel_w"),
        (cases.pooling_net(cases.IMAGE, "kernel_size: 2 pad: 2"), "pad must be smaller"),
        (cases.pooling_net(cases.IMAGE, "kernel_size: 2 global_pooling: true"), "takes no kernel"),
        (cases.pooling_net((2, 3), "kernel_size: 2"), "four axes"),
        (cases.single_layer_net("LRN", cases.IMAGE, "lrn_param", "local_size: 4"), "must be odd"),
        (cases.single_layer_net("Dropout", (2,), "dropout_param", "dropout_ratio: 1"), "below 1"),
        (cases.single_layer_net("Softmax", (2, 3), "softmax_param", "axis: 2"), "no axis 2"),
        (cases.single_layer_net("BatchNorm", (2, 3), "param", "lr_mult: 1"), "lr_mult: 0"),
        (cases.labelled_net("SoftmaxWithLoss", (2, 3), (3,)), 'needs 2 labels.*"label" is 3'),
        (inputs(a=(2, 3), b=(2, 4)) + layer("Eltwise", "a b", "y"), '"a" is 2x3, "b" is 2x4'),
        (inputs(a=(2, 3), b=(3, 4)) + layer("Concat", "a b", "y"), "only on axis 1"),
        (inputs(a=(2, 3), b=(4,)) + layer("Scale", "a b", "y"), "shape 4 does not fit"),
    ],
)
def test_bad_options_name_the_layer_and_the_cause(text, message):
    with pytest.raises(UserError, match=f'layer "y" .*{message}'):
        make_net(text)
