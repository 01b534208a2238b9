"""Two residual blocks whose inner blobs nobody reads, on the terms of gpu_checks.py."""

import numpy as np

from tests.support import cases
from tests.support.cases import inputs, layer
from tests.support.gpu_checks import TOLERANCES, assert_agree, build, engine, parameters, reference


def _blocks(shape=(4, 16, 9, 7), norm="", also=""):
    def block(x, y):
        inner = f"{y}_inner"
        text = layer("Power", x, inner, "power_param { power: 2 scale: 0.5 }")
        text += layer("BatchNorm", inner, inner, f"batch_norm_param {{ {norm} }}", name=f"{y}_bn")
        if "scale_bias" not in norm:
            text += layer("Scale", inner, inner, cases.AFFINE, name=f"{y}_scale")
        return text + layer("Eltwise", f"{x} {inner}", y) + layer("ReLU", y, y, name=f"{y}_relu")

    head = "force_backward: true\n" + inputs(x=shape, target=shape)
    loss = layer("EuclideanLoss", "z target", "loss", "loss_weight: 1")
    return head + block("x", "y") + block("y", "z") + also + loss


CASES = {
    "plain": _blocks(),
    "odd channels": _blocks((3, 5, 4, 3)),
    "many channels": _blocks((3, 264, 4, 4)),
    "two axes": _blocks((32, 8)),
    "with a gain": _blocks(norm="scale_bias: true"),
    "frozen": _blocks(norm="use_global_stats: true"),
    "in groups": _blocks(norm="stats_batch_size: 2"),
    "three readers": _blocks(also=layer("Reduction", "y", "sum", "loss_weight: 1")),
    "a reader without a gradient": _blocks(also=layer("Silence", "z", "", name="silence")),
}
LARGE = _blocks((24, 64, 47, 45))  # more rows than all of a real GPU's threads take at once


def _gradients(text, on):
    net, random = build(text, on, visible=()), np.random.default_rng(0)
    for node in net.nodes:
        if node.layer.param.type == "BatchNorm":
            for blob in node.layer.blobs[:3]:
                blob.data[...] = random.integers(1, 3, blob.shape)
    for name in ("x", "target"):
        net.blobs[name].data = np.round(random.normal(size=net.blobs[name].shape) * 32) / 32
    for _ in range(2):  # the second pass adds to the parameters' gradients
        loss = net.forward()
        net.backward()
    found = {key: blob.diff for key, blob in parameters(net).items()}
    # In 16 bits a few ReLUs flip, and each changes its own element entirely.
    return found | {"loss": np.array(float(loss)), "x": np.abs(net.blobs["x"].diff).sum(axis=0)}


def check_residual_blocks(name, precision, on=None):
    text = LARGE if name == "large" else CASES[name]
    expected = _gradients(text, reference())
    assert_agree(_gradients(text, on or engine(precision)), expected, 3 * TOLERANCES[precision])
