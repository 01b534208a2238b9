"""BatchNorm as NVCaffe and Intel Caffe have it."""

import numpy as np
import pytest

from mpicaffe.errors import UserError
from mpicaffe.formats import schema
from mpicaffe.formats.contents import LayerWeights, Weights
from mpicaffe.net.weights import export_weights, import_weights
from tests.support.cases import inputs, layer
from tests.support.nets import make_net, parameters
from tests.support.results import assert_close

pytestmark = pytest.mark.usefixtures("folder")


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
