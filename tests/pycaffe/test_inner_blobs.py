"""A script's net makes its inner blobs on demand. They are what a net that keeps them all shows."""

import gc
import weakref
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mpicaffe as caffe
from mpicaffe.engines.shelves import Shelf
from mpicaffe.layers.pooling import Pooling
from mpicaffe.pycaffe import settings as script_settings
from mpicaffe.pycaffe.lean import demand, plans
from mpicaffe.pycaffe.lean.passes import LeanPasses
from mpicaffe.pycaffe.lean.plans import LeanPlans
from tests.support.cases import AFFINE, inputs, layer, learned
from tests.support.layer_choices import DRAWERS
from tests.support.layer_draws import draw, fill, net_text
from tests.support.nets import parameters
from tests.support.processes import run
from tests.support.results import assert_close

SAVES_MEMORY = LeanPlans.saves_memory
POINTWISE = "kernel_size: 1"
FROZEN = "batch_norm_param { use_global_stats: true }"
SOURCE = layer(
    "DummyData",
    "",
    "x target",
    "dummy_data_param { shape { dim: [4, 3, 8, 8] } shape { dim: [4, 2] } "
    "data_filler { type: 'gaussian' } }",
)


def python(kind, bottoms, tops):
    return layer(
        "Python", bottoms, tops, f'python_param {{ module: "{__name__}" layer: "{kind}" }}'
    )


def in_place(kind, blob, options=""):
    return layer(kind, blob, blob, options, name=f"{blob}_{kind}")


def body(middle=""):
    return (
        learned("Convolution", "x", "c", 8, POINTWISE)
        + in_place("ReLU", "c")
        + layer("Pooling", "c", "p", "pooling_param { kernel_size: 2 stride: 2 }")
        + learned("Convolution", "p", "branch", 8, POINTWISE)
        + in_place("BatchNorm", "branch")
        + in_place("Scale", "branch", AFFINE)
        + layer("Eltwise", "p branch", "sum")
        + in_place("ReLU", "sum")
        + learned("Convolution", "sum", "d", 8, POINTWISE)
        + layer("BatchNorm", "d", "n", FROZEN)
        + layer("Scale", "n", "s", AFFINE)
        + layer("ReLU", "s", "r")
        + learned("Convolution", "r", "e", 8, POINTWISE)
        + layer("ReLU", "e", "f")
        + layer("Concat", "f r sum", "both")
        + in_place("Dropout", "both")
        + (middle or layer("TanH", "both", "t"))
        + learned("InnerProduct", "t", "y", 2)
    )


LOSS = layer("EuclideanLoss", "y target", "loss")
NETS = {
    "built in": SOURCE + body() + LOSS,
    "python": python("Counter", "", "x target") + body(python("Noisy", "both", "t")) + LOSS,
}
DEPLOY = inputs(x=(4, 3, 8, 8)) + body()


class Counter(caffe.Layer):
    calls = 0

    def reshape(self, bottom, top):
        top[0].reshape(4 - self.calls % 2, 3, 8, 8)
        top[1].reshape(4 - self.calls % 2, 2)

    def forward(self, bottom, top):
        self.calls += 1
        for blob in top:
            blob.data[...] = np.random.default_rng(self.calls).normal(size=blob.shape)


class Noisy(caffe.Layer):
    """No two of its passes are alike."""

    calls, spy = 0, None

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        self.advance()
        top[0].data[...] = bottom[0].data * np.cos(self.calls)

    def backward(self, top, propagate_down, bottom):
        self.advance()
        bottom[0].diff[...] = top[0].diff * np.cos(self.calls)

    def advance(self):
        self.calls += 1
        if self.spy:
            self.spy(self.calls)


@pytest.fixture(autouse=True)
def fresh_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(script_settings, "_settings", script_settings._Settings())
    monkeypatch.setattr(LeanPlans, "saves_memory", lambda *_, **__: True)  # these nets are tiny


@pytest.fixture
def replays(monkeypatch):
    made, replay = [], LeanPasses._replay
    monkeypatch.setattr(
        LeanPasses, "_replay", lambda *a, **options: (made.append(options), replay(*a, **options))
    )
    return made


def with_statistics(net):
    net.params["n"][1].data[...] = np.arange(1, 9)
    net.params["n"][2].data[...] = 3
    return net


def make_solver(name="built in", options=""):
    Path("net.prototxt").write_text(NETS[name])
    Path("solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.003 momentum: 0.9 lr_policy: "fixed" random_seed: 1 '
        f'test_iter: 1 test_interval: 3 test_initialization: false snapshot_prefix: "job" {options}'
    )
    solver = caffe.get_solver("solver.prototxt")
    with_statistics(solver.net)
    return solver


def make_deploy():
    Path("deploy.prototxt").write_text(DEPLOY)
    caffe.set_random_seed(1)
    net = with_statistics(caffe.Net("deploy.prototxt", caffe.TEST))
    net.params["branch_BatchNorm"][1].data[...] = net.params["branch_BatchNorm"][2].data[...] = 1
    net.blobs["x"].data[...] = np.random.default_rng(0).normal(size=net.blobs["x"].shape)
    return net


def keeping_all(*nets):
    for net in nets:
        net._passes._does_pay = lambda: False


def everything(net):
    blobs = [*net.blobs.values(), *(blob for each in net.params.values() for blob in each)]
    return [array.copy() for blob in blobs for array in (blob.data, blob.diff)]


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)


def act(solver, action, name, held):
    """Returns what the script sees."""
    net, test = solver.net, solver.test_nets[0]
    match action:
        case "step":
            solver.step(1)
        case "steps":
            solver.step(3)
        case "forward":
            return [net.forward()["loss"].copy()]
        case "by hand":
            net.forward()
            net.backward()
        case "cut":
            net.forward(end="p")
            net.forward()
        case "test":
            return [test.forward()["loss"].copy()]
        case "data" | "diff":
            return [getattr(net.blobs[name], action).copy()]
        case "test data":
            return [test.blobs[name].data.copy()]
        case "hold":
            held.append(net.blobs[name].data)
        case "hold diff":
            held.append(net.blobs[name].diff)
        case "scale":
            net.params["c"][0].data[...] *= 0.5
            net.params["n"][0].data[...] += 0.1
        case "spoil":
            net.blobs["x"].data[...] = 0
            net.clear_param_diffs()
    return []


ACTIONS = ["forward", "by hand", "cut", "test", "test data", "hold", "hold diff", "scale", "spoil"]
ACTIONS += ["step", "steps", "data", "diff"] * 3
BLOBS = ["c", "p", "branch", "sum", "d", "n", "s", "r", "e", "f", "both", "t", "y"]


@pytest.mark.parametrize(
    ("net", "options"),
    [("built in", "ema_decay: 0.5"), ("built in", "iter_size: 2"), ("python", "")],
)
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.sampled_from(BLOBS)), min_size=10))
def test_any_script_sees_the_bits_of_a_net_that_keeps_every_blob(net, options, monkeypatch, script):
    monkeypatch.setattr(demand, "PATIENCE", 2)
    lean, full = make_solver(net, options), make_solver(net, options)
    keeping_all(full.net, *full.test_nets)
    seen = []
    for solver in (lean, full):
        held, arrays = [], []
        for action, name in script:
            if net == "built in" or "hold" not in action:  # an array lasts as long as its shape
                arrays += act(solver, action, name, held) + [array.copy() for array in held]
        seen.append(arrays + everything(solver.net) + everything(solver.test_nets[0]))
    assert_same(*seen)


@pytest.mark.parametrize("name", NETS)
def test_blobs_after_a_step_are_the_reference_engines(name, replays):
    solver = make_solver(name)
    script_settings._settings.engine = "reference"
    plain = make_solver(name)
    for each in (solver, plain):
        each.step(2)
    assert not replays and solver.net._core.blobs["sum"].values.is_cleared
    for found, expected in zip(everything(solver.net), everything(plain.net), strict=True):
        assert_close(found, expected, 1e-3)
    assert replays == [{"backward": True}]


@pytest.mark.slow
@pytest.mark.parametrize("kind", DRAWERS)
def test_every_layer_is_replayed_or_recorded(kind):
    name, seen = f"{kind}/0", []
    case = draw(name)
    text = f'base_lr: 1e-4 lr_policy: "fixed" random_seed: 1 net_param {{ {net_text(case)} }}'
    Path("solver.prototxt").write_text(text)
    lean, full = (caffe.get_solver("solver.prototxt") for _ in range(2))
    keeping_all(full.net)
    for solver in (lean, full):
        fill(name, case, solver.net.blobs, parameters(solver.net._core))
        solver.step(2)
        seen.append(everything(solver.net))
        solver.step(1)
        seen[-1] += everything(solver.net)
    assert_same(*seen)


def test_a_step_has_the_fusions_of_train_that_change_no_bit():
    steps = make_solver().net._passes.plans.training
    chains = {step.head.name: len(step.nodes) for step in steps if step.nodes[1:]}
    assert chains == {"c": 3, "branch_BatchNorm": 5, "e": 2}


def test_a_blob_that_is_read_in_each_step_is_kept_and_then_let_go(replays):
    solver = make_solver()
    assert all(blob.data.shape == blob.shape for blob in solver.net.blobs.values())
    for _ in range(3):
        solver.step(1)
        assert solver.net.blobs["y"].data.any()
    own = solver.net._core.blobs
    assert replays == [{"backward": False}] and own["sum"].values.is_cleared
    solver.step(demand.PATIENCE + 1)
    assert own["y"].values.is_cleared


@pytest.mark.parametrize("moment", [3, 4], ids=["forward", "backward"])
def test_a_python_layer_may_look_at_any_blob_while_it_runs(moment):
    def spied(solver):
        seen, noisy = [], solver.net.layer_dict["t"]
        noisy.spy = lambda call: call == moment and seen.extend(everything(solver.net)[:-32])
        solver.step(2)
        assert seen and noisy.calls == 4
        return seen + everything(solver.net)

    full = make_solver("python")
    keeping_all(full.net)
    assert_same(spied(make_solver("python")), spied(full))


def test_a_resumed_script_repeats_the_bits_whatever_the_first_run_looked_at():
    first = make_solver()
    first.step(2)
    everything(first.net)
    first.snapshot()
    first.step(2)
    second = make_solver()
    second.restore("job_iter_2.solverstate")
    second.step(2)
    assert_same(everything(second.net), everything(first.net))


RANK_SCRIPT = """
import caffe, numpy as np
from mpicaffe.pycaffe.lean.plans import LeanPlans

seen = []
for is_lean in (True, False):
    LeanPlans.saves_memory = lambda *_, **__: is_lean
    solver = caffe.SGDSolver("solver.prototxt")
    solver.net.params["n"][1].data[...] = solver.net.params["n"][2].data[...] = 1
    solver.step(2)
    assert solver.net._core.blobs["sum"].values.is_cleared == is_lean
    blobs = solver.net.blobs.values() if caffe.solver_rank() == 1 else []
    seen.append([array.copy() for blob in blobs for array in (blob.data, blob.diff)])
    solver.step(1)
    seen[-1].append(solver.net.params["c"][0].data)
with open(f"same{caffe.solver_rank()}", "w") as file:
    file.write(str(all(np.array_equal(*pair) for pair in zip(*seen))))
"""


def test_one_rank_may_read_blobs_whose_passes_needed_all_ranks():
    make_solver()
    labels = "dummy_data_param { shape { dim: 4 } data_filler { type: 'uniform' max: 1.9 } }"
    Path("net.prototxt").write_text(
        SOURCE
        + layer("DummyData", "", "label", labels)
        + body()
        + layer("SoftmaxWithLoss", "y label", "loss", "loss_param { ignore_label: 0 }")
    )
    Path("script.py").write_text(RANK_SCRIPT)
    run("run", "script.py", ranks=2)
    assert Path("same0").read_text() == Path("same1").read_text() == "True"


@pytest.mark.parametrize(("batch", "is_lean"), [(1, False), (200, True)])
def test_blobs_share_memory_if_that_saves_more_than_the_weights_take(batch, is_lean, monkeypatch):
    monkeypatch.setattr(LeanPlans, "saves_memory", SAVES_MEMORY)
    monkeypatch.setattr(plans, "_LEAST_GAIN", 0)
    text = inputs(x=(batch, 20), target=(batch, 2)) + learned("InnerProduct", "x", "h", 30)
    text += learned("InnerProduct", "h", "y", 2) + LOSS
    Path("solver.prototxt").write_text(f'lr_policy: "fixed" net_param {{ {text} }}')
    solver = caffe.get_solver("solver.prototxt")
    solver.step(1)
    assert solver.net._core.blobs["h"].values.is_cleared == is_lean


def test_a_net_keeps_its_blobs_while_the_script_holds_weights_that_outweigh_them(monkeypatch):
    monkeypatch.setattr(LeanPlans, "saves_memory", SAVES_MEMORY)
    text = inputs(x=(1, 20)) + learned("InnerProduct", "x", "h", 30)
    Path("deploy.prototxt").write_text(text + learned("InnerProduct", "h", "y", 2))
    net, held = caffe.Net("deploy.prototxt", caffe.TEST), []
    for holds in (False, True, False):
        held[:] = [net.params["h"][0].data] * holds
        net.forward()
        assert net._core.blobs["h"].values.is_cleared != holds


def test_diffs_outlast_the_last_forward_pass_of_solve():
    lean, full = (make_solver(options="max_iter: 2 display: 1") for _ in range(2))
    keeping_all(full.net)
    for solver in (lean, full):
        solver.solve()
    assert lean.net.blobs["p"].diff.any()
    assert_same(everything(lean.net), everything(full.net))


def test_a_deploy_net_is_folded_and_gives_the_same_bits_once_its_blobs_are_read():
    net = make_deploy()
    y = net.forward()["y"].copy()
    assert [*"dnsr"] in ([node.name for node in step.nodes] for step in net._passes._ran.values())
    first = everything(net)
    np.testing.assert_array_equal(net.forward()["y"], y)
    assert_same(everything(net), first)
    script_settings._settings.engine = "reference"
    plain = make_deploy()
    plain.forward()
    for found, expected in zip(first, everything(plain), strict=True):
        assert_close(found, expected)


@contextmanager
def writing_input(net):
    yield
    net.blobs["x"].data[...] = 1


@contextmanager
def writing_weights_taken_before(net):
    weights = net.params["c"][0].data[1:]
    yield
    weights[...] = 0


@contextmanager
def loading_weights(net):
    other = make_deploy()
    other.params["e"][0].data[...] = 1
    other.save("other.caffemodel")
    yield
    net.copy_from("other.caffemodel")


@contextmanager
def assigning_weights(net):
    other = make_deploy()
    other.params["c"][0].data[...] = 1
    yield
    net.params["c"] = other.params["c"]


@contextmanager
def reshaping_input(net):
    yield
    net.blobs["x"].reshape(2, 3, 8, 8)


@pytest.mark.parametrize(
    "change",
    [
        writing_input,
        writing_weights_taken_before,
        loading_weights,
        assigning_weights,
        reshaping_input,
    ],
)
def test_a_change_after_forward_does_not_reach_its_blobs(change):
    lean, full, seen = make_deploy(), make_deploy(), []
    keeping_all(full)
    for net in (lean, full):
        with change(net):
            net.forward()
        seen.append([net.blobs[name].data.copy() for name in BLOBS])
        net.forward()
        seen[-1] += everything(net)
    assert_same(*seen)


def test_reshaping_the_net_replays_nothing_until_a_blob_is_read(replays):
    net, other = make_deploy(), make_deploy()
    other.forward()
    net.forward()
    net.blobs["x"].reshape(2, 3, 8, 8)
    net.reshape()
    assert not replays
    assert net.blobs["sum"].data.shape == (2, 8, 4, 4)
    assert_close(net.forward()["y"], other.blobs["y"].data[:2])


def test_a_blob_outlives_its_net_which_is_freed_with_it():
    net, other = make_deploy(), make_deploy()
    net.forward()
    other.forward()
    gc.disable()
    try:
        blob, core = net.blobs["sum"], weakref.ref(net._core)
        del net
        np.testing.assert_array_equal(blob.data, other.blobs["sum"].data)
        del blob
        assert core() is None
    finally:
        gc.enable()


def test_statistics_that_a_borrower_measures_reach_the_folded_weights():
    net, plain = make_deploy(), make_deploy()
    Path("measuring.prototxt").write_text(DEPLOY.replace(FROZEN, ""))
    measuring = caffe.Net("measuring.prototxt", caffe.TRAIN)
    measuring.share_with(net)
    for _ in range(3):
        net.forward()
    measuring.forward(x=net.blobs["x"].data)
    plain.forward()
    assert_same([net.blobs["sum"].data], [plain.blobs["sum"].data])  # as before the measurement
    net.save("measured.caffemodel")
    plain.copy_from("measured.caffemodel")
    assert_same(net.forward().values(), plain.forward().values())


def test_nets_that_borrow_weights_leave_no_folded_copies_behind():
    net, used = make_deploy(), []
    for _ in range(2):
        borrower = make_deploy()
        borrower.share_with(net)
        for _ in range(3):
            borrower.forward()
        gc.collect()
        used.append(Shelf.used_bytes)
    assert used[0] == used[1] > 0


def interrupt(*_):
    raise KeyboardInterrupt


def test_blobs_beyond_a_python_layer_that_failed_show_the_pass_before():
    text = SOURCE + body(python("Noisy", "both", "m") + layer("TanH", "m", "t")) + LOSS
    Path("failing.prototxt").write_text(text)
    net = with_statistics(caffe.Net("failing.prototxt", caffe.TRAIN))
    net.forward()
    expected, net.layer_dict["m"].spy = np.tanh(net.blobs["m"].data), interrupt
    with pytest.raises(KeyboardInterrupt):
        net.forward()
    assert_close(net.blobs["t"].data, expected)


@pytest.mark.parametrize("side", ["data", "diff"])
def test_a_read_that_was_interrupted_can_be_tried_again(side, monkeypatch):
    lean, full = make_solver(), make_solver()
    keeping_all(full.net)
    for solver in (lean, full):
        solver.step(1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Pooling, "forward", interrupt)
        getattr(lean.net.blobs["sum"], side)
    assert_same(everything(lean.net), everything(full.net))
