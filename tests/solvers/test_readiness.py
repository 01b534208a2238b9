"""Nets that cannot learn, or be tested, as they stand are named before training."""

import numpy as np
import pytest

from tests.support.cases import layer, learned
from tests.support.data_cases import database
from tests.support.mistakes import (
    CLASSIFIER,
    DATA,
    SCORES,
    SOLVER,
    assert_refused,
    complaints,
    python,
    script,
)
from tests.support.nets import make_solver, write_job

pytestmark = pytest.mark.usefixtures("folder")


def normalised(frozen, extra=""):
    options = f"batch_norm_param {{ use_global_stats: {frozen} }} {extra}"
    return DATA + layer("BatchNorm", "data", "data", options, name="norm") + CLASSIFIER


def test_frozen_batch_norm_needs_statistics_by_the_first_step():
    assert_refused(
        normalised("true"), 'layer "norm" (BatchNorm): has use_global_stats: true, but no'
    )
    measuring = script(normalised("false"))
    measuring.step(1)
    measuring.net.save("weights.caffemodel")
    solver = script(normalised("true"))
    solver.net.copy_from("weights.caffemodel")
    solver.step(1)
    assert complaints("check", "solver.prototxt", "--weights=weights.caffemodel") == (0, "")


def test_frozen_batch_norm_may_share_the_statistics_of_another():
    shared = "".join(f'param {{ name: "{name}" }} ' for name in "abc")
    solver = script(normalised("true", shared) + layer("BatchNorm", "data", "other", shared))
    solver.step(1)
    assert solver.net.params["norm"][2].data == 1


def named_by_phase(kind, options=""):
    rules = {"trained": "include { phase: TRAIN } ", "tested": "include { phase: TEST } "}
    layers = (layer(kind, "data", "data", rule + options, name=n) for n, rule in rules.items())
    return DATA + "".join(layers) + CLASSIFIER


def test_a_test_nets_batch_norm_needs_a_namesake_that_measures():
    solver = SOLVER + " test_iter: 1 test_interval: 5"
    write_job(solver, named_by_phase("BatchNorm"))
    for verb in ("check", "train"):
        status, said = complaints(verb, "solver.prototxt")
        assert status == 1 and 'layer "tested" (BatchNorm): has no namesake' in said
    write_job(solver, DATA + layer("BatchNorm", "data", "data", name="norm") + CLASSIFIER)
    assert complaints("check", "solver.prototxt") == (0, "")


@pytest.mark.parametrize("rate", [0, 1])
def test_a_test_nets_layer_that_is_never_trained_is_named_unless_it_is_fixed(rate, logged):
    net = named_by_phase("Scale", f"param {{ lr_mult: {rate} }}")
    make_solver(SOLVER + " test_iter: 1 test_interval: 5", net).step(1)
    assert ("tested untrained: tested\n" in logged.text) == bool(rate)


@pytest.mark.parametrize("tested", ["", "std_value: 50"])
def test_a_test_that_forgets_std_value_is_named(tested):
    net = "".join(
        database("train_lmdb", "batch_size: 4 backend: LMDB", transform).replace(
            "data_param", f"include {{ phase: {phase} }} data_param"
        )
        for phase, transform in (("TRAIN", "std_value: 50"), ("TEST", tested))
    )
    write_job(SOLVER + " test_iter: 1 test_interval: 5", net + CLASSIFIER)
    assert ("another std_value" in complaints("check", "solver.prototxt")[1]) == (not tested)


def test_a_run_that_has_trained_without_statistics_may_go_on(logged):
    solver = make_solver(SOLVER, normalised("true"))
    solver.optimizer.iteration = 8
    solver.solve()
    assert solver.iter == 9 and "but no statistics" in logged.text


def test_a_training_net_needs_a_loss():
    assert_refused(DATA + SCORES + python("scores", "error", "1"), "the training net has no loss")


def test_layers_that_no_loss_reaches_are_named(logged):
    make_solver(SOLVER, DATA + CLASSIFIER + learned("InnerProduct", "data", "head", 1)).step(1)
    assert "No loss sends a gradient, so these learn nothing: head" in logged.messages


def test_a_script_may_supply_the_gradients(logged):
    for way in ("apply_update", "callback", "force_backward"):
        solver = script(f"force_backward: {way == 'force_backward'}\n" + DATA + SCORES)
        bias = solver.net.params["scores"][1]
        before = bias.data.copy()
        if way == "apply_update":
            bias.diff[...] = 4
            solver.apply_update()
        elif way == "callback":
            solver.add_callback(lambda: None, lambda bias=bias: bias.diff.fill(4))
            solver.step(1)
        else:
            solver.net.blobs["scores"].diff[...] = 1
            solver.step(1)
        np.testing.assert_allclose(before - bias.data, 0.04, 1e-4, err_msg=way)
    assert "no loss" not in logged.text.lower()
