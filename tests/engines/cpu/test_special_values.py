"""The tuned engines against the reference, on zeros, flat regions, NaN and infinities."""

from typing import get_args

import numpy as np
import pytest

from mpicaffe.engines.operations import UpdateRule, UpdateSpec
from mpicaffe.engines.operations.pointwise import LSTMCellSpec
from tests.support.cases import inputs, layer
from tests.support.nets import ENGINES, engine, make_net
from tests.support.results import assert_close
from tests.support.special_values import (
    KERNELS,
    RELU,
    WINOGRAD,
    check_not_finite,
    convolution,
    filters,
    passes,
)


def spots(shape):
    """Black, but for a patch and a few lone pixels in each image."""
    random, images = np.random.default_rng(1), np.zeros(shape)
    for image in images:
        top, left = random.integers(0, 8, 2)
        image[:, top : top + 5, left : left + 4] = 1
        image[:, random.integers(shape[2], size=3), random.integers(shape[3], size=3)] = 1
    return images * random.random(shape)


def assert_same_zeros_and_gradients(text, edit=None):
    values, gradients = passes(text, engine("reference"), spots, edit=edit)
    found_values, found_gradients = passes(text, engine("tuned"), spots, edit=edit)
    for key in values:
        np.testing.assert_array_equal(found_values[key] == 0, values[key] == 0, key)
        assert_close(found_values[key], values[key], what=key)
        assert_close(found_gradients[key], gradients[key], what=key)


@pytest.mark.parametrize("algorithm", WINOGRAD)
@pytest.mark.parametrize(
    "rest",
    [
        RELU,
        layer("ReLU", "y", "z"),
        layer("Scale", "y", "y", name="scale") + layer("PReLU", "y", "z"),
        layer("Pooling", "y", "z", "pooling_param { kernel_size: 3 stride: 2 }"),
    ],
    ids=["fused", "apart", "scaled", "pooled"],
)
def test_winograd_leaves_black_margins_black(algorithm, rest):
    text = convolution(*WINOGRAD[algorithm]) + rest
    assert make_net(text).steps[1].implementation == f"Winograd {algorithm}"
    assert_same_zeros_and_gradients(text)


@pytest.mark.parametrize("algorithm", WINOGRAD)
def test_winograd_keeps_the_zeros_of_masked_filters(algorithm):
    def mask(blobs):
        weights = blobs["y/0"].data
        weights[::3, :, 1:] = 0  # these see only the rows above
        weights[1, :, :, :-1] = weights[1, 1:] = 0

    assert_same_zeros_and_gradients(convolution(*WINOGRAD[algorithm]) + RELU, mask)


@pytest.mark.parametrize("algorithm", ["F(4, 3)", "F(4, 5)"])
def test_a_deconvolution_leaves_black_margins_black(algorithm):
    text = convolution(*WINOGRAD[algorithm], "Deconvolution") + RELU
    assert "Winograd" in make_net(text).steps[1].implementation
    assert_same_zeros_and_gradients(text)


def test_whichever_maximum_of_a_flat_region_wins_the_parameters_get_the_same_gradients():
    shape, options = WINOGRAD["F(4, 3)"]
    text = convolution(shape, options) + RELU + layer("Convolution", "y", "z", filters(options))
    text += layer("Pooling", "z", "pool", "pooling_param { kernel_size: 2 stride: 2 }")
    expected, found = (
        passes(text, engine(name), lambda shape: spots(shape) - 0.5)[1]
        for name in ("reference", "tuned")
    )
    for key in ("y/0", "y/1", "z/0", "z/1"):
        assert_close(found[key], expected[key], what=key)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("kernel", KERNELS)
def test_values_that_are_not_finite_pass_as_through_the_reference(kernel, value):
    check_not_finite(KERNELS[kernel], engine(), value)


@pytest.mark.parametrize("name", ENGINES)
def test_a_fused_relu_gives_caffes_results(name):
    """Caffe computes max(x, 0) + 0 * min(x, 0)."""
    net = make_net(
        convolution((1, 1, 1, 6), "num_output: 1 kernel_size: [1, 2] stride: 2") + RELU, name
    )
    net.nodes[1].layer.blobs[0].data[...] = 1
    for x, y in (
        ([np.nan, np.inf, -np.inf], [np.nan, np.inf, np.nan]),
        ([-1, 1e-30, 3e38], [0, 1e-30, 3e38]),
    ):
        net.blobs["x"].data[..., ::2] = x
        net.forward()
        np.testing.assert_array_equal(net.blobs["y"].data.ravel(), np.float32(y))


def test_a_nan_weight_spoils_its_channel_even_on_black_images():
    def spoil(blobs):
        blobs["y/0"].data[5, 0, 1, 1] = np.nan

    y = passes(KERNELS["F(4, 3)"], engine("tuned"), np.zeros, edit=spoil)[0]["y"]
    assert np.isnan(y[:, 5]).all() and not np.delete(y, 5, axis=1).any()


@pytest.mark.parametrize("name", ENGINES)
@pytest.mark.parametrize(("method", "tops"), [("MAX", "y"), ("MAX", "y mask"), ("STOCHASTIC", "y")])
def test_a_pooling_picks_a_nan_wherever_in_its_window(name, method, tops):
    options = f"pooling_param {{ pool: {method} kernel_size: 2 }}"
    net = make_net(inputs(x=(4, 1, 2, 2)) + layer("Pooling", "x", tops, options), name)
    net.blobs["x"].data[...] = np.where(np.eye(4), np.nan, 1).reshape(4, 1, 2, 2)
    net.forward()
    assert np.isnan(net.blobs["y"].data).all()


@pytest.mark.parametrize("rule", get_args(UpdateRule))
@pytest.mark.parametrize("l1", [False, True])
def test_a_gradient_that_is_not_finite_spoils_its_weight_and_no_other(rule, l1):
    weights, gradient, *history = np.ones((4, 20), np.float32)
    gradient[:3] = np.nan, np.inf, -np.inf
    update = engine().prepare(UpdateSpec(rule, l1, momentum=0.9, square_decay=0.99, delta=1e-8))
    update.apply(weights, gradient, history, 1.0, 0.1, 0.01)
    np.testing.assert_array_equal(np.isfinite(weights), np.arange(20) >= 3)


def test_nan_passes_through_each_of_an_lstms_gates():
    found = []
    for name in ("reference", "tuned"):
        gates = np.where(np.eye(4), np.nan, 1).astype(np.float32)
        (cont, before, c, h, dh, dc), dsums = np.ones((6, 4, 1), np.float32), gates.copy()
        cell = engine(name).prepare(LSTMCellSpec(1))
        cell.forward(gates, cont, before, c, h)
        cell.backward(gates, before, c, dh, dc, dsums)
        assert np.isnan(h).all()
        found.append(np.isnan(np.hstack([c, dc, dsums])))
    np.testing.assert_array_equal(*found)
