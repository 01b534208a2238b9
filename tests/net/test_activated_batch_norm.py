"""BatchNorm, Scale and an activation other than the plain ReLU, as one step."""

import numpy as np
import pytest

from tests.support.cases import AFFINE, inputs, layer, learned
from tests.support.layer_trials import spoiling
from tests.support.nets import engine, make_net
from tests.support.plans import chains, head, results
from tests.support.special_values import passes, with_one

SLOPES = 'prelu_param { filler { type: "uniform" min: -1 } }'
ACTIVATIONS = {
    "swish": ("Swish", "swish_param { beta: 1.5 }"),
    "hard_swish": ("HardSwish", ""),
    "elu": ("ELU", ""),
    "softplus": ("BNLL", ""),
    "clip": ("Clip", "clip_param { min: -0.2 max: 0.7 }"),
    "relu6": ("ReLU6", ""),
    "leaky_relu6": ("ReLU6", "relu6_param { negative_slope: 0.1 }"),
    "leaky": ("ReLU", "relu_param { negative_slope: 0.1 }"),
    "prelu": ("PReLU", SLOPES),
    "shared_prelu": ("PReLU", "prelu_param { channel_shared: true }"),
}
WIDE = "scale_param { bias_term: true filler { value: 4 } }"  # to reach where they are flat


def chain(name, norm="", scale=WIDE, bottom="c"):
    kind, options = ACTIVATIONS[name]
    text = layer("BatchNorm", bottom, "n", norm) + layer("Scale", "n", "n", scale, name="s")
    return text + layer(kind, "n", "n", options, name="a")


@pytest.mark.parametrize(
    ("name", "norm", "size", "threads"),
    [
        *((name, "", 6, 1) for name in ACTIVATIONS),
        ("prelu", "batch_norm_param { stats_batch_size: 2 }", 6, 1),
        ("prelu", "", 45, 3),
    ],
)
def test_results_and_gradients_are_those_of_the_layers(name, norm, size, threads):
    text = inputs(x=(4, 3, size, size), target=(4, 2))
    text += learned("Convolution", "x", "c", 13, "kernel_size: 1 bias_term: false")
    text += chain(name, norm) + head("n")
    net = spoiling(make_net(text, visible=(), threads=threads))
    assert chains(net.steps) == ["n s a"]
    for found, expected in zip(results(net), results(make_net(text, "reference")), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["clip", "relu6", "leaky", "prelu", "swish"])
def test_no_special_value_is_hidden_in_a_blob_or_a_diff(name, value):
    stored = "batch_norm_param { use_global_stats: true eps: 1 }"
    text = inputs(x=(2, 5, 3, 3)) + chain(name, stored, AFFINE, "x")
    found, expected = (passes(text, engine(on), with_one(value)) for on in ("tuned", "reference"))
    for side, reference in zip(found, expected, strict=True):
        for key, array in side.items():
            finite = np.isfinite(array)  # a diff may lose the whole channel
            assert finite.mean() >= 0.8
            np.testing.assert_allclose(array[finite], reference[key][finite], 1e-4, 1e-5)
