"""Unusual solver values with which Caffe 1.0 trains."""

import pytest

from mpicaffe.errors import UserError
from tests.support.cases import layer
from tests.support.nets import make_solver, parameters

pytestmark = pytest.mark.usefixtures("folder")
# One weight, whose gradient is 1.
NET = layer(
    "DummyData", "", "x", "dummy_data_param { shape { dim: 1 dim: 1 } data_filler { value: 1 } }"
)
NET += layer(
    "InnerProduct",
    "x",
    "w",
    "loss_weight: 1 inner_product_param { num_output: 1 bias_term: false }",
)
BASIC = 'net: "net.prototxt" base_lr: 1 max_iter: 4 snapshot_after_train: false '
FIXED = 'lr_policy: "fixed" '
# Each with the weight that the real Caffe 1.0 ends on.
TAKEN = {
    'lr_policy: "sigmoid" gamma: -1 stepsize: 2': -2.380797,
    'lr_policy: "sigmoid" gamma: -1': -0.935570,
    'lr_policy: "inv" gamma: -0.25 power: -1': -2.5,
    FIXED + 'type: "Adam" momentum: -0.5': -4,
    FIXED + 'regularization_type: "none"': -4,
    FIXED + "test_iter: 0 test_interval: 2": -4,
    FIXED + "test_iter: -1 test_interval: 2": -4,
    FIXED + "test_interval: -1 display: -2 snapshot: -9 snapshot_prefix: 's'": -4,
}


@pytest.mark.parametrize(("options", "weight"), TAKEN.items())
def test_taken(options, weight, logged):
    solver = make_solver(BASIC + options, NET)
    solver.solve()
    assert parameters(solver.net)["w/0"].data.item() == pytest.approx(weight, rel=1e-4)
    assert "Test net output" not in logged.text
    assert ("Iteration 2, lr" in logged.text) == ("display" in options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ('lr_policy: "exp" gamma: -0.5', "would change its sign"),
        ('lr_policy: "inv" gamma: -0.5 power: 0.75', "stay above 0"),
        (FIXED + 'type: "Adam" momentum: 1', "momentum must be"),
        (FIXED + 'regularization_type: "none" weight_decay: 0.1', "regularization_type must"),
        (FIXED + "test_iter: 1 test_interval: -1", "test_interval above 0"),
    ],
)
def test_refused(options, message):
    with pytest.raises(UserError, match=message):
        make_solver(BASIC + options, NET)
