"""A small net for each kernel, and the check that NaN and the infinities pass through it."""

import numpy as np

from tests.support import cases
from tests.support.cases import inputs, layer
from tests.support.gpu_checks import build, parameters
from tests.support.nets import engine

RELU = layer("ReLU", "y", "y", name="relu")
NORM = layer("BatchNorm", "x", "y", "batch_norm_param { use_global_stats: true }")
WINOGRAD = {
    "F(4, 3)": ((3, 16, 16, 15), "num_output: 32 kernel_size: 3 pad: 1"),
    "F(5, 3)": ((3, 48, 20, 15), "num_output: 64 kernel_size: 3 pad: 1"),
    "F(4, 5)": ((4, 40, 16, 15), "num_output: 50 kernel_size: 5 pad: [2, 1] group: 2"),
}


def filters(options):
    return f"convolution_param {{ {options} weight_filler {{ type: 'msra' }} }}"


def convolution(shape, options, kind="Convolution"):
    return inputs(x=shape) + layer(kind, "x", "y", filters(options))


def passes(text, on, x, dy=None, edit=None):
    """Copies of the values and gradients of all blobs, after a forward and a backward pass."""
    net = build("force_backward: true\n" + text, on)
    net.blobs["x"].data[...] = x(net.blobs["x"].shape)
    if edit:
        edit(parameters(net))
    net.forward()
    for blob in net.outputs.values():
        blob.diff[...] = (dy or noise)(blob.shape)
    net.backward()
    blobs = net.blobs | parameters(net)
    return [{key: getattr(b, side).copy() for key, b in blobs.items()} for side in ("data", "diff")]


def noise(shape):
    return np.random.default_rng(0).normal(size=shape)


def with_one(value):
    def fill(shape):
        array = noise(shape)
        array[tuple(size // 2 for size in shape)] = value
        return array

    return fill


SHAPE = (2, 16, 9, 9)
KERNELS = {
    **{name: convolution(*case) + RELU for name, case in WINOGRAD.items()},
    "winograd_alone": convolution(*WINOGRAD["F(4, 3)"]),
    "few_channels": convolution((2, 3, 9, 60), "num_output: 16 kernel_size: 3") + RELU,
    "strided": convolution(SHAPE, "num_output: 12 kernel_size: 3 stride: 2") + RELU,
    "pointwise": convolution(SHAPE, "num_output: 12 kernel_size: 1") + RELU,
    "sliding": convolution(SHAPE, "num_output: 16 group: 16 kernel_size: 3") + RELU,
    "depthwise": convolution(SHAPE, "num_output: 16 group: 16 kernel_size: 3 stride: 2") + RELU,
    "sum": inputs(x=SHAPE, other=SHAPE) + layer("Eltwise", "x other", "y") + RELU,
    "batch_norm": inputs(x=SHAPE) + layer("BatchNorm", "x", "y") + RELU,
    "frozen_norm": inputs(x=SHAPE) + NORM + layer("Scale", "y", "y", name="scale") + RELU,
    "max_pooling": cases.pooling_net(SHAPE, "pool: MAX kernel_size: 3 stride: 2"),
    "lone_maxima": cases.pooling_net(SHAPE, "pool: MAX kernel_size: 1 stride: 2"),
    "average_pooling": cases.pooling_net(SHAPE, "pool: AVE kernel_size: 3 stride: 2"),
    **{
        kind: inputs(x=SHAPE) + layer(kind, "x", "y")
        for kind in [
            "ReLU",
            "PReLU",
            "ELU",
            "Sigmoid",
            "TanH",
            "Swish",
            "HardSwish",
            "BNLL",
            "LRN",
            "Dropout",
        ]
    },
}


def kinds(array):
    """0 for a finite number; NaN and the infinities stand for themselves."""
    return np.where(np.isfinite(array), 0, array)


def check_not_finite(text, on, value):
    """With one such value in the input, and then with one in the result's gradient."""
    for x, dy in ((with_one(value), noise), (noise, with_one(value))):
        values, gradients = passes(text, engine("reference"), x, dy)
        found_values, found_gradients = passes(text, on, x, dy)
        assert np.isnan(values["y"]).any() or not np.isnan(values["x"]).any()
        np.testing.assert_array_equal(kinds(found_values["y"]), kinds(values["y"]))
        for key, expected in gradients.items():  # Winograd's backward spreads them further
            assert not np.isfinite(found_gradients[key][~np.isfinite(expected)]).any(), key
