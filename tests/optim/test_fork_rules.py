"""The rate policies and update rules of NVCaffe and Intel Caffe."""

import numpy as np
import pytest

from mpicaffe.formats import schema
from mpicaffe.optim.schedule import Schedule
from tests.support.cases import layer
from tests.support.nets import make_solver, parameters
from tests.support.results import assert_close

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"rampup_interval": 4, "rampup_lr": 1}, [1, 1.5, 3, 5.5, 9, 9]),
        ({"warmup_iter": 4, "warmup_start_lr": 1}, [1, 3, 5, 7, 9, 9]),
        ({"lr_policy": "poly", "power": 1, "min_lr": 3}, [9, 8, 7, 6, 5, 4]),
        ({"lr_policy": "exp", "gamma": 0.5, "min_lr": 2}, [9, 4.5, 2.25, 2, 2, 2]),
    ],
)
def test_rates(options, rates):
    param = schema.SolverParameter(**{"lr_policy": "fixed", "base_lr": 9, "max_iter": 6} | options)
    assert list(map(Schedule(param).rate, range(6))) == pytest.approx(rates)


def _larc(weights, gradient, rate):
    return 0.5 * 0.01 * np.linalg.norm(weights) / np.linalg.norm(gradient)


def _lars(weights, gradient, rate):
    norm = np.linalg.norm(weights)
    return rate * 0.01 * norm / (np.linalg.norm(gradient) + 0.1 * norm)


@pytest.mark.parametrize(
    ("options", "local_rate"),
    [
        ("larc: true larc_eta: 0.01", lambda w, g, rate: rate * _larc(w, g, rate)),
        ('larc: true larc_eta: 0.01 larc_policy: "clip"', lambda *a: min(a[2], _larc(*a))),
        ("local_lr_auto: true local_gw_ratio: 0.01", _lars),
        ("", lambda w, g, rate: rate * 3),
    ],
)
def test_local_rates_under_warm_up(options, local_rate):
    shape = "shape { dim: 1 dim: 2 }"
    net = layer("DummyData", "", "x", f"dummy_data_param {{ {shape} data_filler {{ value: 2 }} }}")
    net += layer(
        "InnerProduct",
        *("x", "y"),
        "loss_weight: 1 param { lr_mult: 3 } inner_product_param "
        '{ num_output: 1 bias_term: false weight_filler { type: "gaussian" } }',
    )
    solver = make_solver(
        'net: "net.prototxt" base_lr: 0.04 lr_policy: "fixed" momentum: 0.5 weight_decay: 0.1 '
        f"iter_size: 2 warmup_iter: 2 warmup_start_lr: 0.0001 {options}",
        net,
    )
    blob, gradient = parameters(solver.net)["y/0"], np.full(2, 2.0)
    weights, history = blob.data[0].astype(float), 0
    for rate in (0.0001, 0.02005, 0.04):
        step = local_rate(weights, gradient, rate) * (gradient + 0.1 * weights)
        history = 0.5 * history + step
        weights -= history
    solver.step(3)
    assert_close(solver.net.space.history_blobs()[0][0], history, 1e-5)
    assert_close(blob.data[0], weights, 1e-5)


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        # The sum over t < 10 of (0.01 + 0.007 t) (1 - 0.9 ** (10 - t)) / 0.1
        ("max_iter: 10 base_lr: 0.08 momentum: 0.9 warmup_iter: 10 warmup_start_lr: 0.01", 1.367),
        # Both norms are 1: 2 * 0.3 / (1 + 0.5) * (1 + 0.5)
        ("max_iter: 1 base_lr: 2 weight_decay: 0.5 local_lr_auto: true local_gw_ratio: 0.3", 0.6),
    ],
)
def test_updates_are_those_of_intel_caffes_sgd_fusion(options, moved):
    net = layer("Parameter", "", "w", "loss_weight: 1 parameter_param { shape { dim: 1 } }")
    solver = make_solver(f'net: "net.prototxt" lr_policy: "fixed" {options}', net)
    weight = parameters(solver.net)["w/0"]
    weight.data = 1
    solver.step(solver.param.max_iter)
    assert 1 - weight.data.item() == pytest.approx(moved, abs=5e-4)
