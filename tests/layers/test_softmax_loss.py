"""Smoothing and class weights. tests/optim/test_recipe.py compares them with PyTorch's."""

import numpy as np
import pytest

from mpicaffe.errors import UserError
from tests.support import gpu_checks
from tests.support.cases import labelled_net, single_layer_net
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.nets import make_net
from tests.support.results import assert_close


def loss_net(scores, weights=(), options="", kind="SoftmaxWithLoss"):
    fields = f"softmax_param {{ class_weight: {list(weights)} }}" * bool(weights)
    labels = (scores[0], *scores[2:])
    return labelled_net(kind, scores, labels, f"{fields} loss_param {{ {options} }}")


@pytest.mark.parametrize(("normalization", "divisor"), [("VALID", 5.25), ("BATCH_SIZE", 2)])
def test_each_pixel_has_its_own_weighted_target(normalization, divisor):
    weights, labels = [0.5, 2, 0.25], np.array([[0, 1, 7], [2, 1, 0]])
    options = f"label_smoothing: 0.25 ignore_label: 7 normalization: {normalization}"
    net = make_net("force_backward: true\n" + loss_net((2, 3, 3), weights, options))
    scores = np.random.default_rng(0).normal(size=(2, 3, 3))
    net.blobs["x"].data, net.blobs["label"].data = scores, labels
    probabilities = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    is_label, counts = labels[:, None] == np.arange(3)[:, None], labels[:, None] != 7
    targets = (0.75 * is_label + 0.25 / 3) * np.array(weights)[:, None] * counts / divisor
    assert net.forward() == pytest.approx(-(targets * np.log(probabilities)).sum(), rel=1e-5)
    net.backward()
    assert_close(net.blobs["x"].diff, probabilities * targets.sum(axis=1, keepdims=True) - targets)


@needs_compiler
@pytest.mark.parametrize("scores", [(11, 100), (3, 4, 5, 2)])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_gpu_agrees(scores, is_weighted):
    weights = [(1 + index % 3) / 4 for index in range(scores[1] * is_weighted)]
    gpu_checks.check_net(
        loss_net(scores, weights, "label_smoothing: 0.1 ignore_label: 1"), "float32"
    )


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ({"weights": [1, 2]}, "class_weight: has 2 weights for 3 classes"),
        ({"weights": [1, -2, 1]}, "class_weight: each weight must be finite"),
        ({"weights": [0, 0, 0]}, "class_weight: all are 0"),
        ({"options": "label_smoothing: 10"}, "label_smoothing must be between 0 and 1"),
        ({"options": "label_smoothing: 0.1", "kind": "InfogainLoss"}, "only SoftmaxWithLoss"),
        (
            {"options": "label_smoothing: 0.1", "kind": "SigmoidCrossEntropyLoss"},
            "only SoftmaxWithLoss",
        ),
        (
            {"weights": [1, 2, 3], "options": "weight_by_label_freqs: true class_weighting: 1"},
            "give class_weight or class_weighting, not both",
        ),
    ],
)
def test_mistakes_are_refused(case, cause):
    with pytest.raises(UserError, match=f'layer "y".*{cause}'):
        make_net(loss_net((2, 3), **case))


def test_a_softmax_reports_class_weights_as_ignored(logged):
    make_net(single_layer_net("Softmax", (2, 2), "softmax_param", "class_weight: [1, 2]"))
    assert "class_weight is ignored" in logged.text
