"""The compiled softmax, alone and under its loss, against the reference in float64."""

import numpy as np
import pytest

from mpicaffe.engines.layout import Layout
from mpicaffe.engines.operations.softmax import SoftmaxSpec
from tests.support.cases import inputs, layer, learned
from tests.support.nets import engine, make_net
from tests.support.results import assert_close
from tests.support.threads import threads_even_for_little_work  # noqa: F401


def softmax(scores, name, dtype, threads=1):
    """In place, on channels-last scores. Checks that nothing after them is written."""
    op = engine(name, dtype, threads).prepare(SoftmaxSpec(scores.shape, 1, Layout.CHANNELS_LAST))
    assert op.name == ("reference" if name == "reference" else "compiled")
    memory = np.full(scores.size + 20, 7, dtype)
    values = op.layout.view(memory, scores.shape)
    values[...] = scores
    with np.errstate(invalid="ignore"):
        op.forward(values, values)
    assert (memory[scores.size :] == 7).all()
    return values


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape",
    [(5, 8001), (3, 2, 40, 31), (2, 21, 13, 9), (1, 16, 5, 5), (2, 150, 30), (9, 1), (0, 4)],
)
def test_probabilities_are_right_down_to_the_least_normal_float(shape, threads):
    scores = np.random.default_rng(0).normal(-500, 20, shape).astype("f")
    found, expected = (
        softmax(scores, "tuned", "float32", threads),
        softmax(scores, "reference", "float64"),
    )
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1.2e-38)


@pytest.mark.parametrize("classes", [3, 16, 21])
def test_a_score_that_is_not_finite_affects_its_own_prediction_alone(classes):
    scores = np.random.default_rng(0).normal(size=(13, classes)).astype("f")
    scores[1, 0], scores[3, -1], scores[5, 0], scores[7, 1] = np.nan, np.nan, np.inf, -np.inf
    scores[9], scores[11, 0] = -np.inf, 3e38
    found, expected = softmax(scores, "tuned", "float32"), softmax(scores, "reference", "float64")
    np.testing.assert_allclose(found, expected, rtol=2e-6)


@pytest.mark.parametrize(
    "kind, options",
    [
        ("SoftmaxWithLoss", "loss_param { ignore_label: 2 }"),
        (
            "SoftmaxWithLoss",
            "loss_param { label_smoothing: 0.1 } softmax_param { class_weight: [1, 0, 2, 3, 4] }",
        ),
        ("SoftmaxWithLoss", "softmax_param { axis: 3 }"),
        ("InfogainLoss", ""),
    ],
)
def test_losses_take_channels_last_scores(kind, options):
    bottoms = "y label gains" if kind == "InfogainLoss" else "y label"
    text = inputs(x=(2, 3, 4, 5), label=(2, 4, 5), gains=(5, 5))
    text += learned("Convolution", "x", "y", 5, "kernel_size: 1")
    text += layer(kind, bottoms, "loss p", options + " loss_weight: [2, 0]")
    results = []
    for net in (make_net(text), make_net(text, "reference")):
        random = np.random.default_rng(0)
        for name in ("x", "label", "gains"):
            net.blobs[name].data[...] = random.integers(5, size=net.blobs[name].shape)
        net.forward()
        net.backward()
        results.append([net.blobs["loss"].data, net.blobs["p"].data, net.blobs["y"].diff])
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected, 1e-5)
