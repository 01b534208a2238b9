"""Training in one process on the stand-in for a GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.engines import create_engine
from mpicaffe.errors import UserError
from mpicaffe.formats import prototxt
from mpicaffe.solvers import Solver
from mpicaffe.solvers.observer import Observer
from tests.support import cases, gpu_training
from tests.support.caffe_runs import assert_same_log, assert_weights_match, caffe_log, solver_text
from tests.support.cases import layer
from tests.support.databases import write_sample_database
from tests.support.fake_gpu import machine
from tests.support.gpu_checks import assert_agree, engine, reference
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_training import (
    TRAINED_NETS,
    check_solver,
    lenet,
    make_solver,
    trained,
    weights,
    write_job,
)
from tests.support.results import assert_same_bits

pytestmark = needs_compiler
SGD = 'base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" '
REPLAYING = "Replaying forward and backward as 1 CUDA graph(s)"


@pytest.mark.parametrize("name", [*cases.SOLVER_CASES, "debug_info"])
def test_weights_and_log_match_caffe(name, logged):
    write_sample_database(".")
    Path("net.prototxt").write_text(cases.training_net(3 * cases.RANK_BATCH))
    rule, extra = ("sgd", " debug_info: true") if name == "debug_info" else (name, cases.TESTING)
    Path("solver.prototxt").write_text(solver_text(rule) + extra)
    make_solver(engine("float32"), visible=EVERYTHING if name == "debug_info" else ()).solve()
    assert_weights_match("solver_iter_10.caffemodel.h5", rule)
    assert_same_log(logged.messages, caffe_log(name), whole=name != "debug_info")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("net", TRAINED_NETS)
def test_training_follows_the_reference(net, precision, logged):
    check_solver("sgd", net, precision)
    assert REPLAYING in logged.messages


@pytest.mark.parametrize(
    "options",
    [
        "larc: true",
        'larc: true larc_policy: "clip" weight_decay: 0.1',
        "local_lr_auto: true",
        "rampup_interval: 4 rampup_lr: 0.001",
        "warmup_iter: 4",
    ],
)
def test_rates_for_large_batches_follow_the_reference(options):
    write_job(lenet(4), SGD + options)
    assert_agree(trained(engine("float32"), steps=6), trained(reference(), steps=6), 1e-4)


class Counter(Observer):
    def __init__(self):
        self.counts = []

    def on_start(self):
        self.counts.append(machine.counts.copy())


@pytest.mark.parametrize(("net", "precision"), [("LeNet", "float16"), ("BatchNorm net", "float32")])
def test_a_steady_iteration_neither_allocates_nor_waits(net, precision):
    write_job(TRAINED_NETS[net](4), SGD + "display: 10")
    solver, counter = make_solver(engine(precision)), Counter()
    solver.observers.append(counter)
    solver.step(12)
    steady, displaying = (counter.counts[b] - counter.counts[a] for a, b in ((6, 10), (10, 11)))
    assert steady.keys() == {"graphs", "launches"} and steady["graphs"] == 4
    assert steady["launches"] <= 4 * 7 and displaying["waits"]


@pytest.mark.parametrize("option", ["clip_gradients: 0.01", "larc: true", "local_lr_auto: true"])
def test_norms_stay_on_the_device(option, logged):
    write_job(lenet(4), f"{SGD} display: 10 {option}")
    solver, counter = make_solver(engine("float32")), Counter()
    solver.observers.append(counter)
    solver.step(12)
    assert counter.counts[6]["waits"] == counter.counts[10]["waits"] < counter.counts[11]["waits"]
    assert logged.text.count("Gradient clipping") == 12 * option.startswith("clip")


def test_losses_that_are_read_late_are_logged_as_on_the_cpu(logged):
    write_job(lenet(4), SGD + "display: 4 average_loss: 3 snapshot_after_train: false")
    make_solver(reference()).solve()
    lines = [re.sub(cases.SPEED, "", line) for line in logged.messages]
    logged.clear()
    make_solver(engine("float32")).solve()
    assert_same_log(logged.messages, [line for line in lines if re.match(cases.RESULT_LINE, line)])


@pytest.mark.parametrize("net", TRAINED_NETS)
@pytest.mark.parametrize(("iter_size", "recordings"), [(2, 2), (4, 3)])
def test_each_kind_of_pass_has_its_graph_under_iter_size(net, iter_size, recordings, logged):
    write_job(TRAINED_NETS[net](2), f"{SGD} iter_size: {iter_size} display: 1")

    def run(visible):
        logged.clear()
        solver = make_solver(engine("float32"), visible=visible)
        solver.step(7)
        return weights(solver), re.findall(r"\), loss = (\S+)", logged.text)

    plain, plain_losses = run(visible=EVERYTHING)
    replayed, losses = run(visible=())
    assert_agree(replayed, plain, 1e-5)
    assert len(losses) == 7
    assert np.allclose(np.array(losses, float), np.array(plain_losses, float), rtol=1e-4)
    assert logged.messages.count(REPLAYING) == recordings


def test_a_replayed_lstm_carries_its_state_between_batches(logged):
    text = cases.inputs(x=(3, 2, 4), cont=(3, 2), target=(3, 2, 5))
    filler = 'weight_filler { type: "uniform" min: -1 }'
    text += layer("LSTM", "x cont", "y", f"recurrent_param {{ num_output: 5 {filler} }}")
    write_job(text + layer("EuclideanLoss", "y target", "loss"), SGD)

    def run(on):
        solver = make_solver(on)
        solver.net.blobs["x"].data = np.linspace(-1, 1, 24).reshape(3, 2, 4)
        solver.net.blobs["cont"].data = np.ones((3, 2))
        solver.step(9)
        return weights(solver)

    assert_agree(run(engine("float32")), run(reference()), 1e-5)
    assert REPLAYING in logged.messages


def test_stochastic_pooling_draws_on_the_device():
    write_job(lenet(4).replace("pooling_param {", "pooling_param { pool: STOCHASTIC"), SGD)
    solver, counter = make_solver(engine("float32")), Counter()
    solver.observers.append(counter)
    solver.step(6)
    assert counter.counts[2]["waits"] == counter.counts[5]["waits"]


@pytest.mark.parametrize("iter_size", [1, 3])
def test_a_graph_that_cannot_be_recorded_changes_nothing(iter_size, logged):
    write_job(TRAINED_NETS["BatchNorm net"](4), f"{SGD} iter_size: {iter_size}")
    expected = trained(engine("float32"), steps=6)
    machine.cudnn_quirk = "spoils capture"
    assert_same_bits(trained(engine("float32"), steps=6), expected)
    assert "Going on without a CUDA graph" in logged.text


def test_a_graph_survives_tests_and_other_passes(logged):
    write_job(lenet(4), SGD + "test_iter: 2 test_interval: 5")

    def run(visible):
        solver = make_solver(engine("float32"), visible=visible)
        solver.step(7)
        solver.net.forward()
        solver.step(6)
        return weights(solver)

    assert_same_bits(run(visible=()), run(visible=EVERYTHING))
    assert logged.messages.count(REPLAYING) == 2


def test_a_graph_is_dropped_when_the_input_changes_shape(logged):
    text = cases.inputs(x=(2, 3), label=(2,)) + cases.learned("InnerProduct", "x", "y", 3)
    write_job(text + layer("SoftmaxWithLoss", "y label", "loss"), SGD)

    def run(on):
        solver = make_solver(on)
        for batch in (2, 5, 1):
            for name, values in (("x", np.eye(batch, 3)), ("label", np.arange(batch) % 3)):
                solver.net.blobs[name].reshape(*values.shape)
                solver.net.blobs[name].data = values
            solver.step(6)
        return weights(solver)

    assert_agree(run(engine("float32")), run(reference()), 1e-5)
    assert logged.messages.count(REPLAYING) == 3


def test_a_layer_that_cannot_be_captured_is_named(logged):
    write_job(lenet(4) + layer("ArgMax", "score", "best"), SGD)
    make_solver(engine("float32"))
    assert 'The layer "best" (ArgMax) runs outside CUDA graphs' in logged.messages


def test_a_resumed_run_repeats_the_bits():
    write_job(lenet(4), SGD + "snapshot: 5")
    expected, solver = trained(engine("bfloat16")), make_solver(engine("bfloat16"))
    solver.snapshots.restore("solver_iter_5.solverstate.h5")
    solver.step(5)
    assert_same_bits(weights(solver), expected)


@pytest.mark.parametrize(("first", "second"), [("cpu", "float16"), ("bfloat16", "cpu")])
def test_snapshots_move_between_cpu_gpu_and_precisions(first, second):
    write_job(lenet(4), cases.SOLVER_CASES["adam"] + " snapshot: 2")
    writer, reader = (
        make_solver(create_engine("reference") if name == "cpu" else engine(name))
        for name in (first, second)
    )
    writer.step(2)
    reader.snapshots.restore("solver_iter_2.solverstate.h5")

    def state(solver):
        history = map(solver.context.engine.to_host, solver.net.space.history)
        return weights(solver) | dict(enumerate(history))

    assert_same_bits(state(reader), state(writer))


def test_an_overflow_skips_the_step_and_lowers_the_loss_scale(logged, monkeypatch):
    monkeypatch.setattr("mpicaffe.optim.loss_scale._PATIENCE", 2)
    write_job(f"global_grad_scale: {2**23}\n" + lenet(4), SGD)
    solver = make_solver(engine("float16"))
    start, factors = weights(solver), []
    solver.step(1)
    assert_same_bits(weights(solver), start)
    assert "1 overflowing step(s) skipped so far" in logged.text
    for _ in range(11):
        solver.step(1)
        factors.append(solver.optimizer.loss_scale.read()[0])
    assert factors[0] == 2**21 and 2 in np.divide(factors[1:], factors[:-1])
    assert 0 < np.abs(weights(solver)["conv1/0"] - start["conv1/0"]).max() < 1


def test_a_resume_keeps_the_loss_scale(monkeypatch):
    monkeypatch.setattr("mpicaffe.optim.loss_scale._PATIENCE", 3)
    write_job(f"global_grad_scale: {2**19}\n" + lenet(4), SGD + "snapshot: 5")
    unbroken, resumed = make_solver(engine("float16")), make_solver(engine("float16"))
    unbroken.step(5)
    resumed.snapshots.restore("solver_iter_5.solverstate.h5")
    assert resumed.optimizer.loss_scale.read()[0] < 2**19
    unbroken.step(3), resumed.step(3)
    assert resumed.optimizer.loss_scale.save() == unbroken.optimizer.loss_scale.save()
    assert_same_bits(weights(resumed), weights(unbroken))


def test_the_loss_scale_saves_small_gradients():
    def change(precision, header=""):
        net = header + lenet(4).replace('top: "loss"', 'top: "loss" loss_weight: 1e-7')
        write_job(net, 'base_lr: 1e5 lr_policy: "fixed" weight_decay: 0')
        solver = make_solver(engine(precision))
        start = weights(solver)["conv1/0"]
        solver.step(1)
        return {"change": weights(solver)["conv1/0"] - start}

    expected = change("float32")
    assert_agree(change("float16", "global_grad_scale: 1e6\n"), expected, 0.05)
    with pytest.raises(AssertionError):
        assert_agree(change("float16", "global_grad_scale: 2\n"), expected, 0.05)


def test_divergence_is_dated_although_it_is_seen_late():
    write_job(lenet(4), 'base_lr: 1e30 lr_policy: "fixed" snapshot: 8')
    with pytest.raises(UserError, match="training diverged: the loss is nan at iteration 1;"):
        make_solver(engine("float32")).solve()
    assert not list(Path().glob("*.caffemodel*"))


@mpicaffe.register_solver("Halving")
class Halving(mpicaffe.Solver):
    def compute_update(self, gradient, history, rate):
        history[0][...] = np.add(history[0], gradient) / 2
        return rate * np.asarray(history[0])


def test_a_users_solver_gets_numpy_arrays():
    write_job(lenet(4), SGD)

    def run(on):
        param = prototxt.read_solver("solver.prototxt")
        param.type = "Halving"
        solver = Solver(param, Context(on, 1, visible=()))
        solver.step(5)
        return weights(solver)

    assert_agree(run(engine("float32")), run(reference()), 1e-4)


def test_weights_and_gradients_that_a_user_holds_take_part_in_training():
    write_job(lenet(4), SGD)

    def run(on):
        solver = make_solver(on, visible=EVERYTHING)
        blob = gpu_training.parameters(solver.net)["score/0"]
        values, gradient = blob.data, blob.diff

        class Pruner(Observer):
            needs_gradients = True

            def on_gradients_ready(self):
                gradient[:, ::2] = 0

        solver.observers.append(Pruner())
        for _ in range(3):
            solver.step(1)
            values[0] *= 0.5
        return weights(solver) | {"held": values}

    assert_agree(run(engine("float32")), run(reference()), 1e-4)
