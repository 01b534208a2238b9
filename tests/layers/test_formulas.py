"""Layers that the Caffe 1.0 program cannot run on a CPU, against plain formulas and loops."""

import numpy as np
import pytest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.formats import schema
from tests.support.cases import inputs, layer, pooling_net
from tests.support.layer_choices import Case, Dice, block
from tests.support.layer_draws import results
from tests.support.layer_trials import (
    assert_gradients_match_differences,
    filled_net,
    layer_under_test,
)
from tests.support.nets import ENGINES, make_net, parameters
from tests.support.results import assert_close


def swish(dice):
    beta = dice.pick(1, 0.3, -2)
    case = Case("Swish", block("swish", beta=beta), {"x": dice.shape()})
    return case, lambda x: x / (1 + np.exp(-beta * x))


def clip(dice):
    low, high = dice.pick((-0.5, 0.75), (0, 6))
    case = Case("Clip", block("clip", min=low, max=high), {"x": dice.shape()})
    return case, np.vectorize(lambda x: float(max(low, min(x, high))))


def pad(dice):
    top, left, bottom, right = (dice.pick(0, 1, 3) for _ in range(4))
    value = dice.pick(0, -1.5)
    options = block("pad", top=top, left=left, bottom=bottom, right=right, value=value)
    widths = (0, 0), (0, 0), (top, bottom), (left, right)
    case = Case("Pad", options, {"x": [2, dice.pick(1, 3), 4, 5]})
    return case, lambda x: np.pad(x, widths, constant_values=value)


def axpy(dice):
    shape = [2, dice.pick(3, 19), *dice.sizes(2, 1, 4)]
    bottoms = {"a": shape[:2] + dice.pick([], [1, 1]), "x": shape, "z": shape}
    return Case("Axpy", "", bottoms), lambda a, x, z: a.reshape(2, -1, 1, 1) * x + z


def shuffle_channel(dice):
    groups, size = dice.sizes(2, 1, 4)
    order = [group * size + index for index in range(size) for group in range(groups)]
    bottoms = {"x": [2, groups * size, *dice.sizes(2, 1, 3)]}
    case = Case("ShuffleChannel", block("shuffle_channel", group=groups), bottoms)
    return case, lambda x: x[:, order]


def depthwise(kind):
    def draw(dice):
        shape, stride = dice.image(), dice.integer(1, 2)
        count = dice.pick(None, shape[1])
        options = {
            "kernel_size": 3,
            "pad": 1,
            "stride": stride,
            "group": count,
            "num_output": count,
        }

        def formula(x, weights, bias):
            padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
            y = np.zeros(x.shape)
            for n, c, i, j in np.ndindex(x.shape):
                y[n, c, i, j] = (padded[n, c, i : i + 3, j : j + 3] * weights[c, 0]).sum() + bias[c]
            return y[:, :, ::stride, ::stride]

        return Case(kind, block("convolution", **options), {"x": shape}), formula

    return draw


def interp(options, sizes, crop=(0, 7), shape=(7, 5), **like):
    def formula(x):
        x = x[..., crop[0] : crop[1], crop[0] : crop[1] - 2]
        for axis, size in zip((2, 3), sizes, strict=True):
            known = np.arange(x.shape[axis])
            places = np.arange(size) * known[-1] / max(size - 1, 1)
            x = np.apply_along_axis(lambda v, p, k: np.interp(p, k, v), axis, x, places, known)
        return x

    def draw(dice):
        bottoms = {"x": [2, dice.pick(1, 3), *shape], **like}
        return Case("Interp", f"interp_param {{ {options} }}", bottoms), formula

    return draw


FORMULAS = {
    "Swish": swish,
    "Clip": clip,
    "Pad": pad,
    "Axpy": axpy,
    "ShuffleChannel": shuffle_channel,
    "ConvolutionDepthwise": depthwise("ConvolutionDepthwise"),
    "DepthwiseConvolution": depthwise("DepthwiseConvolution"),
    "Interp to a size": interp("height: 10 width: 3", (10, 3)),
    "Interp of a large image": interp("height: 70 width: 3", (70, 3), (0, 40), (40, 38)),
    "Interp to a point": interp("height: 1 width: 1", (1, 1)),
    "Interp zoomed": interp("zoom_factor: 3", (19, 13)),
    "Interp shrunk": interp("shrink_factor: 4", (2, 2)),
    "Interp shrunk and zoomed": interp("shrink_factor: 3 zoom_factor: 2", (5, 3)),
    "Interp cropped": interp("zoom_factor: 2 pad_beg: -1 pad_end: -2", (7, 3), crop=(1, 5)),
    "Interp like a bottom": interp("", (4, 9), fixed=[2, 1, 4, 9]),
}


def draws(kind):
    for name in (f"{kind}/{index}" for index in range(4)):
        yield name, *FORMULAS[kind](Dice(name))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", FORMULAS)
def test_matches_its_formula(kind, engine):
    for name, case, formula in draws(kind):
        net = filled_net(name, case, engine)
        net.forward()
        operands = [blob.data for key, blob in parameters(net).items() if "weights" not in key]
        assert_close(net.blobs["y"].data, formula(*operands), what=str(case))


@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize("kind", FORMULAS)
def test_gradients_match_finite_differences(kind, engine, visible):
    for name, case, _ in draws(kind):
        in_place = kind in ("Swish", "Clip") and visible == ()
        options = {"engine": engine, "visible": visible, "in_place": in_place}
        assert_gradients_match_differences(name, case, **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("top", ["x", "y"])
def test_hard_swish_has_pytorchs_values_and_slopes(top, engine):
    text = inputs(x=(1, 7)) + layer("HardSwish", "x", top, name="tested")
    net = make_net(f"force_backward: true {text}", engine)
    net.blobs["x"].data[...] = [-9, -3, -1.5, 0, 1.5, 3, 9]
    net.forward()
    assert_close(net.blobs[top].data, np.array([[0, 0, -0.375, 0, 1.125, 3, 9]]))
    net.blobs[top].diff[...] = 2
    net.backward()
    assert_close(net.blobs["x"].diff, np.array([[0, 0, 0, 1, 2, 2, 2]]))


STOCHASTIC = "pooling_param { pool: STOCHASTIC kernel_size: 3 stride: 2 }"
STATES = {"x": [3, 2, 4], "mark": [3, 2], "z": [2, 5], "h0": [1, 2, 3]}
EXPOSED = "recurrent_param { num_output: 3 expose_hidden: true }"
GRADIENTS_THAT_CAFFE_LACKS = {
    "stochastic": Case("Pooling", STOCHASTIC, {"positive": [2, 3, 6, 5]}),
    "stochastic at test time": Case(
        "Pooling", STOCHASTIC + "phase: TEST", {"positive": [2, 3, 6, 5]}
    ),
    "stochastic pyramid": Case(
        "SPP", block("spp", pyramid_height=2, pool="STOCHASTIC"), {"positive": [2, 3, 6, 5]}
    ),
    "largest values": Case("ArgMax", block("argmax", top_k=2, out_max_val=1), {"x": [2, 3, 2, 2]}),
    "step": Case("Threshold", "", {"x": [2, 3]}),
    "LSTM states": Case("LSTM", EXPOSED, STATES | {"c0": [1, 2, 3]}, "y h c"),
    "RNN state": Case("RNN", EXPOSED, STATES, "y h"),
}


@pytest.mark.parametrize("visible", [EVERYTHING, ()], ids=["everything", "results"])
@pytest.mark.parametrize("name", GRADIENTS_THAT_CAFFE_LACKS)
def test_gradients_that_caffe_lacks(name, visible):
    case = GRADIENTS_THAT_CAFFE_LACKS[name]
    assert_gradients_match_differences(name, case, visible=visible)


def stochastic_output(window, batch, passes=1, **options):
    net = make_net(inputs(x=(batch, 50, 2, 2)) + layer("Pooling", "x", "y", STOCHASTIC), **options)
    net.blobs["x"].data[...] = window
    for _ in range(passes):
        net.forward()
    return net.blobs["y"].data


def test_stochastic_pooling_picks_in_proportion_and_afresh():
    first, second = (stochastic_output([[1, 0], [2, 5]], 200, passes) for passes in (1, 2))
    shares = [(first == value).mean() for value in (0, 1, 2, 5)]
    assert shares == pytest.approx([0, 1 / 8, 2 / 8, 5 / 8], abs=0.02)
    assert (first == second).mean() == pytest.approx(30 / 64, abs=0.02)


def test_stochastic_pooling_does_not_depend_on_the_rank_count_or_engine():
    parts = [stochastic_output([[1, 2], [3, 4]], 2, rank=rank, ranks=3) for rank in range(3)]
    whole = stochastic_output([[1, 2], [3, 4]], 6, name="reference")
    np.testing.assert_array_equal(np.concatenate(parts), whole)


@pytest.mark.parametrize(("window", "mean"), [([[1, 0], [2, 5]], 30 / 8), (0, 0)])
def test_stochastic_pooling_gives_its_mean_at_test_time(window, mean):
    assert (stochastic_output(window, 1, phase=schema.TEST) == mean).all()


@pytest.mark.parametrize(("mode", "sizes"), [("true", (3, 2)), ("false", (2, 2))])
def test_ceil_mode_chooses_the_rounding(mode, sizes):
    net = make_net(pooling_net((1, 1, 6, 5), f"kernel_size: 3 stride: 2 ceil_mode: {mode}"))
    assert net.blobs["y"].shape[2:] == sizes


@pytest.mark.parametrize("engine", ["reference", "tuned"])
@pytest.mark.parametrize(("method", "value"), [("MAX", 5), ("AVE", 2.5)])
def test_a_pooling_window_may_be_far_larger_than_the_image(method, value, engine):
    options = f"pool: {method} kernel_size: 4000000000 stride: 4000000000"
    net = make_net(pooling_net((1, 1, 2, 3), options), engine)
    net.blobs["x"].data[...] = np.arange(6).reshape(2, 3)
    net.forward()
    assert_close(net.blobs["y"].data, [[[[value]]]])


@pytest.mark.parametrize(
    ("options", "implementation"),
    [("kernel_size: 3", "Winograd"), ("kernel_size: 16 stride: 8 group: 2", ("direct", "im2col"))],
)
def test_deconvolution_through_the_fast_convolutions(options, implementation):
    options = f"convolution_param {{ num_output: 32 {options} }}"
    case = Case("Deconvolution", options, {"x": [2, 48, 10, 10]})
    nets = [filled_net(options, case, engine) for engine in ("tuned", "reference")]
    assert layer_under_test(nets[0]).implementation.startswith(implementation)
    found, expected = (results(case, n.blobs, parameters(n), n.forward, n.backward) for n in nets)
    for key in expected.keys() - {"loss"}:
        assert_close(found[key], expected[key], what=key)
