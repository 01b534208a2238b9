"""Stored statistics, Scale and Bias, folded into a convolution."""

import gc

import numpy as np
import pytest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines import shelves
from mpicaffe.formats import schema
from mpicaffe.net.weights import assign
from tests.support.cases import AFFINE, inputs, layer, learned
from tests.support.nets import make_net, parameters
from tests.support.plans import assert_same_results, chains, head

FROZEN = "param { lr_mult: 0 } "
STORED = "batch_norm_param { use_global_stats: true }"
NORM, SCALE, RELU = ("BatchNorm", STORED), ("Scale", AFFINE), ("ReLU", "")
WITH_GAIN = "BatchNorm", "batch_norm_param { use_global_stats: true use_weight_bias: true }"


def net_of(*layers, options="", extra="", in_place=True):
    text = inputs(x=(4, 3, 6, 6), target=(4, 2))
    text += learned("Convolution", "x", "first", 4, "kernel_size: 1")
    text += learned("Convolution", "first", "c", 4, "kernel_size: 3 pad: 1 " + options, extra)
    top = "c"
    for index, (kind, settings) in enumerate(layers):
        bottom, top = top, top if in_place else f"l{index}"
        text += layer(kind, bottom, top, settings, name=f"l{index}")
    return text + head(top)


def filled(text, *arguments, **options):
    """With a gain of 0, which no gradient may be divided by."""
    net, random = make_net(text, *arguments, **options), np.random.default_rng(1)
    for node in (node for node in net.nodes if node.name[1:].isdigit()):
        for index, blob in enumerate(node.layer.blobs):
            values = random.uniform(0.5, 2, blob.shape)
            values.flat[0] *= node.layer.param.type != "Scale"
            assign(node.layer, index, values)
    return net


NETS = {
    "all learned": (net_of(NORM, SCALE, RELU), ["c l0 l1 l2"]),
    "not in place": (net_of(NORM, SCALE, RELU, in_place=False), ["c l0 l1 l2"]),
    "frozen scale": (
        net_of(NORM, ("Scale", 2 * FROZEN + AFFINE), options="bias_term: false"),
        ["c l0 l1"],
    ),
    "all frozen": (net_of(NORM, RELU, extra=2 * FROZEN), ["c l0 l1"]),
    "only the scale learns": (net_of(NORM, SCALE, RELU, extra=2 * FROZEN), ["l0 l1 l2"]),
    "any order": (net_of(("Bias", ""), ("Scale", ""), WITH_GAIN, SCALE), ["c l0 l1 l2 l3"]),
    "BN of a fork": (net_of(("BN", "bn_param { frozen: true }"), RELU), ["c l0 l1"]),
    "depthwise": (net_of(NORM, SCALE, ("TanH", ""), options="group: 4"), ["c l0 l1"]),
    "measured statistics": (net_of(("BatchNorm", ""), SCALE), ["l0 l1"]),
    "scale of rows": (net_of(("Scale", "scale_param { axis: 2 }")), []),
}


@pytest.mark.parametrize("name", NETS)
def test_results_and_gradients_are_those_of_the_layers(name):
    text, fused = NETS[name]
    net = filled(text, dtype="float64", visible=())
    assert chains(net.steps) == fused
    assert_same_results(net, filled(text, "reference", "float64"))


def test_a_visible_diff_is_the_convolutions():
    text = NETS["all learned"][0]
    nets = [filled(text, name, "float64", visible=EVERYTHING) for name in ("tuned", "reference")]
    assert chains(nets[0].steps) == ["c l0 l1 l2"]
    assert_same_results(*nets, "c")
    np.testing.assert_allclose(*(net.blobs["c"].diff for net in nets), rtol=1e-8, atol=1e-10)


def test_kept_weights_follow_every_parameter_and_change_no_bit():
    def scores(net):
        net.blobs["x"].data = np.random.default_rng(0).normal(size=net.blobs["x"].shape)
        return [(net.forward(), net.blobs["y"].data.copy())[1] for _ in range(3)]

    text, options = NETS["all learned"][0], {"phase": schema.TEST, "forward_only": True}
    net, plain = (filled(text, name, visible=["y"], **options) for name in ("tuned", "reference"))
    gc.collect()
    used = shelves.Shelf.used_bytes
    scores(net)
    assert shelves.Shelf.used_bytes > used
    for name in parameters(net):
        for each in (net, plain):
            parameters(each)[name].data *= 1.5
        first, _, last = scores(net)
        np.testing.assert_array_equal(first, last)
        np.testing.assert_allclose(last, scores(plain)[0], rtol=1e-4, atol=1e-4)
    held = [blob.data for each in (net, plain) for blob in parameters(each).values()]
    scores(net)
    for array in held:
        array *= 0.5
    np.testing.assert_allclose(scores(net)[0], scores(plain)[0], rtol=1e-4, atol=1e-4)
