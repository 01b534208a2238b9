"""One process against the real Caffe's recorded runs. tests/parallel does it on three ranks."""

import os
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.errors import UserError
from tests.support import cases
from tests.support.caffe_runs import assert_same_log, assert_weights_match, caffe_log, solver_text
from tests.support.cases import layer
from tests.support.nets import make_solver, parameters
from tests.support.results import assert_close, saved

pytestmark = pytest.mark.usefixtures("folder")
NET = cases.training_net(3 * cases.RANK_BATCH)
BASIC = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 max_iter: 2 '


@pytest.mark.parametrize(
    ("engine", "dtype"), [("reference", "float32"), ("tuned", "float32"), ("tuned", "float64")]
)
@pytest.mark.parametrize("name", cases.SOLVER_CASES)
def test_weights_and_log_match_caffe(name, engine, dtype, logged):
    make_solver(solver_text(name) + cases.TESTING, NET, engine, dtype).solve()
    assert_weights_match("solver_iter_10.caffemodel.h5", name)
    assert_same_log(logged.messages, caffe_log(name))


@pytest.mark.parametrize("least", [1, 100])
def test_updates_that_run_during_backward_match_caffe(least, monkeypatch):
    monkeypatch.setattr("mpicaffe.parallel.reducer._LEAST_UPDATE", least)
    make_solver(solver_text("sgd"), NET).solve()
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")


def test_debug_info_matches_caffe(logged):
    make_solver(solver_text("sgd") + " debug_info: true", NET).solve()
    assert_same_log(logged.messages, caffe_log("debug_info"), whole=False)
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")


def constant_net(value, rule=""):
    options = f"dummy_data_param {{ shape {{ dim: 1 }} data_filler {{ value: {value} }} }} {rule}"
    return layer("DummyData", "", f"v{value}", options)


def test_test_nets_from_every_source_come_in_caffes_order(logged):
    Path("file.prototxt").write_text(constant_net(2))
    generic = (
        constant_net(0, "include { phase: TRAIN }")
        + constant_net(3, 'include { stage: "a" }')
        + constant_net(4, 'include { stage: "b" }')
    )
    text = f"""lr_policy: "fixed" test_interval: 1 test_iter: [1, 2, 3, 4] net_param {{ {generic} }}
        test_net: "file.prototxt" test_net_param {{ {constant_net(1)} }}
        test_state {{ }} test_state {{ }} test_state {{ stage: "a" }} test_state {{ stage: "b" }}"""
    make_solver(text).test_all()
    outputs = [line.split(": ")[1] for line in logged.messages if "Test net output" in line]
    assert outputs == [f"v{value} = {value}" for value in (1, 2, 3, 4)]


@pytest.mark.parametrize("field", ["train_net", "train_net_param"])
def test_train_net_and_train_state(field):
    net = constant_net(1) + constant_net(2, "include { min_level: 1 }")
    source = f"{field} {{ {net} }}" if field.endswith("param") else f'{field}: "net.prototxt"'
    solver = make_solver(f'lr_policy: "fixed" {source} train_state {{ level: 1 }}', net)
    assert list(solver.net.outputs) == ["v1", "v2"]


def test_test_initialization_and_snapshot_after_train_can_be_off(logged):
    options = "test_iter: 1 test_interval: 1 test_initialization: false snapshot_after_train: false"
    make_solver(BASIC + options, NET).solve()
    tested = [line for line in logged.messages if "Testing net" in line]
    assert tested == [f"Iteration {i}, Testing net (#0)" for i in (1, 2)]
    assert not [name for name in os.listdir() if "_iter_" in name]


def test_weights_that_get_no_gradient_still_decay():
    unused = layer("Scale", "data", "aside")
    solver = make_solver(BASIC + "weight_decay: 10", NET + unused)
    solver.step(2)
    assert_close(parameters(solver.net)["aside/0"].data, [0.81, 0.81], 1e-6)


def test_later_weights_files_override_earlier_ones(logged):
    first = make_solver(BASIC + 'snapshot_prefix: "first"', NET, seed=1)
    second = make_solver(
        BASIC + 'snapshot_prefix: "second"', NET.replace('name: "conv"', 'name: "c"'), seed=2
    )
    first.snapshots.save(), second.snapshots.save()
    files = "first_iter_0.caffemodel.h5, second_iter_0.caffemodel.h5"
    net = make_solver(
        BASIC + f'weights: "{files}"', NET.replace('name: "wide"', 'name: "new"'), seed=3
    ).net
    for key, source in (("conv/0", "first"), ("score/0", "second")):
        np.testing.assert_array_equal(
            parameters(net)[key].data, saved(f"{source}_iter_0.caffemodel.h5")[key]
        )
    assert "Not in the weights, and left as filled: new" in logged.messages


def test_divergence_stops_the_job_and_writes_no_snapshot():
    solver = make_solver(BASIC + "snapshot: 1", NET)
    parameters(solver.net)["wide/0"].data[0, 0] = np.inf
    with pytest.raises(UserError, match=r'diverged.*iteration 0, first in layer "wide"'):
        solver.solve()
    with pytest.raises(UserError, match="non-finite parameters"):
        solver.snapshots.save()
    assert not [name for name in os.listdir() if "_iter_" in name]


def test_unused_fields_are_reported(logged):
    make_solver(BASIC + "gamma: 0.1 rms_decay: 0.5", NET)
    assert "gamma is ignored" in logged.text and "rms_decay is ignored" in logged.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASIC + 'type: "adam"', 'unknown solver type "adam" .did you mean "Adam"'),
        (BASIC + 'type: "AdaGrad" momentum: 0.9', "AdaGrad takes no momentum"),
        (BASIC + 'type: "RMSProp" rms_decay: 1', "rms_decay must be"),
        (BASIC + 'regularization_type: "L3" weight_decay: 1', "L3"),
        (BASIC + "iter_size: 0", "iter_size must be at least 1"),
        (BASIC + "test_iter: 1", "need a test_interval"),
        (BASIC + 'test_net: "net.prototxt"', "one test_iter for each"),
        (BASIC + 'train_net: "net.prototxt"', "exactly one of"),
        (BASIC + 'snapshot_prefix: "net.prototxt/x"', "cannot be written to net.prototxt"),
        (BASIC.replace("fixed", "step"), "needs a stepsize"),
        (BASIC.replace("fixed", "cyclic"), 'unknown lr_policy "cyclic"'),
        (BASIC.replace("fixed", "Cosine"), 'did you mean "cosine"'),
    ],
)
def test_mistakes_name_the_solver_file(text, message):
    with pytest.raises(UserError, match=rf"^solver.prototxt(:1)?: .*{message}"):
        make_solver(text, NET)
