import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from tests.support import cases
from tests.support.cases import inputs, layer, learned
from tests.support.mistakes import CLASSIFIER, DATA
from tests.support.nets import make_net, parameters
from tests.support.results import assert_close

SOURCE = inputs(x=(2, 3), target=(2, 3))


def names(net):
    return [node.name for node in net.nodes]


def trained(text):
    net = make_net(SOURCE + text)
    net.blobs["x"].data[...] = 1
    net.forward()
    net.backward()
    return net


@pytest.mark.parametrize(
    ("rule", "included"),
    [
        ("include { phase: TRAIN }", True),
        ("include { phase: TEST }", False),
        ("exclude { phase: TRAIN }", False),
        ("include { min_level: 2 max_level: 2 }", True),
        ("include { min_level: 3 }", False),
        ("include { max_level: 1 }", False),
        ('include { stage: "a" stage: "b" }', True),
        ('include { stage: "a" stage: "c" }', False),
        ('include { not_stage: "b" }', False),
        ('include { stage: "c" } include { not_stage: "c" }', True),
        ('exclude { stage: "a" phase: TEST }', True),
    ],
)
def test_rules(rule, included):
    net = make_net('state { level: 2 stage: ["a", "b"] }' + SOURCE + layer("ReLU", "x", "y", rule))
    assert ("y" in names(net)) == included


def test_outputs_are_the_unread_blobs_in_name_order():
    assert list(make_net(SOURCE + layer("ReLU", "x", "a")).outputs) == ["a", "target"]


def test_an_unnamed_loss_counts_but_is_no_output():
    net = make_net(SOURCE + layer("EuclideanLoss", "x target", "", name="loss"))
    net.blobs["x"].data[...] = 2
    assert net.forward() == 6 and not net.outputs


def test_backward_runs_only_between_parameters_and_losses():
    net = trained(
        layer("ReLU", "x", "before")
        + learned("InnerProduct", "before", "a", 3)
        + learned("InnerProduct", "a", "aside", 3)
        + layer("EuclideanLoss", "a target", "loss")
    )
    assert [node.name for node in net.nodes if node.layer.needs_backward] == [
        "a",
        "a_a_0_split",
        "loss",
    ]
    assert not net.blobs["before"].diff.any() and not parameters(net)["aside/0"].diff.any()
    assert parameters(net)["a/0"].diff.all()


def test_propagate_down_false_stops_the_gradient():
    net = trained(
        learned("InnerProduct", "x", "a", 3)
        + learned("InnerProduct", "a", "b", 3, extra="propagate_down: false")
        + layer("EuclideanLoss", "b target", "loss")
    )
    assert parameters(net)["b/0"].diff.all() and not parameters(net)["a/0"].diff.any()


def test_gradients_lie_in_one_aligned_buffer_in_backward_order(folder):
    space = (net := make_net(cases.training_net(4))).space
    spans = list(space.spans.values())
    assert [net.nodes[index].name for index in space.spans] == [
        "score",
        "borrower",
        "owner",
        "wide",
        "conv",
    ]
    assert [span.start for span in spans] == [0] + [span.stop for span in spans[:-1]]
    assert spans[-1].stop == len(space.gradients)
    for key, blob in parameters(net).items():
        assert np.shares_memory(blob.diff, space.gradients) != key.startswith("frozen")
        assert np.shares_memory(blob.data, space.values) and blob.data.ctypes.data % 64 == 0


def test_permissive_sharing_keeps_each_shape():
    spec = 'param { name: "w" share_mode: PERMISSIVE }'
    net = trained(
        learned("InnerProduct", "x", "a", 2, extra=spec)
        + learned("InnerProduct", "a", "b", 3, extra=spec)
        + layer("EuclideanLoss", "b target", "loss")
    )
    first, second = (parameters(net)[key] for key in ("a/0", "b/0"))
    assert (first.data.shape, second.data.shape) == ((2, 3), (3, 2))
    assert np.shares_memory(first.data, second.data) and np.shares_memory(first.diff, second.diff)


def test_inline_blobs_are_the_first_values():
    net = make_net(SOURCE + layer("Scale", "x", "y", "blobs { shape { dim: 3 } data: [1, 2, 3] }"))
    assert parameters(net)["y/0"].data.tolist() == [1, 2, 3]


@pytest.mark.parametrize("explicit", [True, False])
def test_reshaping_the_input_reshapes_the_net(explicit):
    def body(shape):
        return (
            inputs(x=shape)
            + learned("Convolution", "x", "y", 4, "kernel_size: 3")
            + layer("BatchNorm", "y", "y", name="bn")
            + layer("ReLU", "y", "y", name="relu")
            + layer("Pooling", "y", "z", "pooling_param { kernel_size: 2 }")
        )

    net, fresh = make_net(body((1, 3, 5, 5))), make_net(body((3, 3, 9, 7)))
    net.forward()
    net.blobs["x"].reshape(3, 3, 9, 7)
    if explicit:
        net.reshape()
        assert net.blobs["z"].shape == (3, 4, 6, 4)
    for each in (net, fresh):
        each.blobs["x"].data[...] = np.random.default_rng(0).normal(size=(3, 3, 9, 7))
        each.forward()
    np.testing.assert_array_equal(net.blobs["z"].data, fresh.blobs["z"].data)


def test_arrays_that_a_user_holds_stay_live():
    net = make_net("force_backward: true " + cases.pooling_net((1, 2, 2, 2), "kernel_size: 1"))
    x, y = net.blobs["x"], net.blobs["y"]
    held = [x.data, y.data, y.diff, x.diff]
    assert all(array.flags.c_contiguous and array.flags.writeable for array in held)
    for factor in (1, 2):
        held[0].reshape(-1)[:] = held[2].reshape(-1)[:] = factor * np.arange(8)
        net.forward()
        net.backward()
        assert_close(held[1].ravel(), factor * np.arange(8))
        assert_close(held[3].ravel(), factor * np.arange(8))


def test_a_test_net_uses_the_training_nets_values(folder):
    net = make_net(cases.training_net(4))
    test_net = make_net(cases.training_net(4), phase=schema.TEST, lender=net)
    assert np.shares_memory(parameters(test_net)["conv/0"].data, net.space.values)
    assert len(test_net.space.values) == 0


def test_old_style_inputs():
    assert make_net('input: "x" input_dim: [1, 2, 3, 4]').blobs["x"].shape == (1, 2, 3, 4)
    assert make_net('input: "x" input_shape { dim: 5 }').blobs["x"].shape == (5,)


def test_unused_options_are_reported(logged):
    make_net(SOURCE + layer("ReLU", "x", "y", "lrn_param { k: 1 }"))
    assert 'Layer "y": lrn_param is ignored' in logged.text


def tied(first, second, outputs=3):
    return learned("InnerProduct", "x", "a", 3, extra=f'param {{ name: "w" {first} }}') + learned(
        "InnerProduct", "a", "y", outputs, extra=f'param {{ name: "w" {second} }}'
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (layer("Relu", "x", "y"), 'unknown layer type "Relu" .did you mean "ReLU"'),
        (layer("ReLU", "targt", "y"), 'the bottom "targt" .did you mean "target"'),
        (layer("ReLU", "x", "target", name="y"), "already produced"),
        (layer("ReLU", "x target", "y"), "takes 1 bottom"),
        (learned("InnerProduct", "x", "x", 3, name="y"), "cannot work in place"),
        (layer("ReLU", "x", "y", "loss_weight: [1, 2]"), "once for each top"),
        (layer("ReLU", "x", "y", "propagate_down: [true, true]"), "once for each bottom"),
        (layer("ReLU", "x", "y", "param { lr_mult: 1 }"), "1 param entries"),
        (layer("ReLU", "x", "y", "include { phase: TRAIN } exclude { phase: TEST }"), "not both"),
        (tied("", "", outputs=2), "3x3 in an earlier layer and 2x3 here"),
        (tied("lr_mult: 1", "lr_mult: 2"), "another lr_mult"),
    ],
)
def test_wiring_mistakes(text, message):
    with pytest.raises(UserError, match=f'^net.prototxt: layer "y" .*{message}'):
        make_net(SOURCE + text, origin="net.prototxt")


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("surplus", ['input: "data"', "input_dim: 1 "])
def test_what_caffe_drops_of_an_input_is_dropped(surplus, logged):
    assert make_net(surplus + DATA + CLASSIFIER).forward() == make_net(DATA + CLASSIFIER).forward()
    assert "ignored" in logged.text
