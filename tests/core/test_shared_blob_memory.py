"""Nets whose blobs share memory, against nets that keep every blob."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpicaffe.core.context import EVERYTHING, Context
from mpicaffe.engines.cpu import jit, scratch
from mpicaffe.formats import prototxt
from mpicaffe.solvers import Solver
from tests.support import cases
from tests.support.cases import AFFINE, inputs, layer, learned
from tests.support.layer_choices import DRAWERS
from tests.support.layer_draws import RECORDED_DRAWS, draw, fill, net_text
from tests.support.marks import slow
from tests.support.nets import benchmark_net, engine, make_net, parameters
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_same_bits
from tests.support.threads import threads_even_for_little_work  # noqa: F401


class Trial:
    """Runs a net on new numbers in each pass, and keeps all that could be seen of it."""

    def __init__(self, text, **options):
        self.net = make_net(text, **options)
        self.random, self.seen = np.random.default_rng(0), {}

    def fill(self):
        net = self.net
        sources = {key: net.blobs[key] for key in net.nodes[0].layer.param.top if key != "label"}
        for key, blob in (sources | parameters(net)).items():
            least = 0.1 if key in sources or len(blob.shape) == 1 else -0.15
            blob.data[...] = self.random.uniform(least, 0.2, blob.shape)

    def forward(self):
        self.fill()
        _spoil_unused_memory(self.net)
        self.see(self.net.forward())
        self.see(*(blob.values.read() for blob in self.net.outputs.values()))

    def both(self, *, clear=True, final=True):
        net = self.net
        self.forward()
        if clear:
            net.space.gradients[...] = 7
            net.space.clear_gradients()
        for blob in net.outputs.values():
            blob.diff[...] = self.random.normal(size=blob.shape)
        _spoil_unused_memory(net)
        gradients = net.space.gradients
        net.backward((lambda span: self.see(gradients[span.start : span.stop])) if final else None)
        self.see(gradients, net.space.statistics)
        self.see(*(blob.grads.read() for blob in net.nodes[0].top))

    def see(self, *arrays):
        for array in arrays:
            self.seen[len(self.seen)] = np.array(array)


def _spoil_unused_memory(net):
    """So that a read of released memory, or a missing write, shows in the results."""
    for buffer in scratch._memory.buffers.values():
        buffer[...] = 0xFF
    for region, start, stop in net.pool._free_extents:
        net.pool._regions[region][start : min(stop, start + (1 << 20))] = 0xFF  # NaN


def compare(text, script, kind=Trial, **options):
    trials = [kind(text, visible=visible, **options) for visible in ((), EVERYTHING)]
    for trial in trials:
        script(trial)
    assert_same_bits(trials[0].seen, trials[1].seen)
    assert all(np.isfinite(array).all() for array in trials[1].seen.values())


def train(trial):
    """An iteration of one pass, then one of two."""
    trial.both()
    trial.both(final=False)
    trial.both(clear=False)


IMAGES = inputs(x=(4, 3, 5, 5))
CASES = cases.LAYER_CASES | {
    "nvcaffe": IMAGES + layer("BatchNorm", "x", "y", "batch_norm_param { scale_bias: true }"),
    "groups": IMAGES + layer("BatchNorm", "x", "y", "batch_norm_param { stats_batch_size: 2 }"),
    "overwritten": IMAGES + layer("Split", "x", "y z") + layer("ReLU", "y", "y", name="relu"),
}


@pytest.mark.parametrize(
    "options",
    [{}, {"threads": 3}, {"dtype": "float64"}],
    ids=["tuned", "threads", "float64"],
)
@pytest.mark.parametrize("case", CASES)
def test_sharing_memory_changes_no_bit(case, options):
    compare("force_backward: true\n" + CASES[case], train, **options)


FAST = "BatchNorm Concat Convolution Eltwise InnerProduct LRN Pooling ReLU Split"


@pytest.mark.parametrize("kind", [kind for kind in DRAWERS if kind.split()[0] in FAST.split()])
def test_drawn_layers_change_no_bit(kind):
    for name in (f"{kind}/{number}" for number in range(RECORDED_DRAWS)):
        case = draw(name)

        class Drawn(Trial):
            def fill(self, name=name, case=case):
                fill(name, case, self.net.blobs, parameters(self.net))
                self.net.space.values *= self.random.uniform(0.5, 1)

        compare(net_text(case), train, Drawn)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "name", ["lenet", "cifar_quick", "resnet20", "mobilenet", *slow("squeezenet", "resnet50")]
)
def test_a_whole_net_changes_no_bit(name, threads):
    compare(benchmark_net(name), train, threads=threads)


def test_kernels_run_without_openmp(monkeypatch):
    monkeypatch.setattr(jit, "openmp_launcher", lambda: 0)
    compare(BLOCKS, train, threads=2)


def _normalized(bottom, top, options):
    return (
        learned("Convolution", bottom, top, 16, options)
        + layer("BatchNorm", top, top, name=f"{top}_bn")
        + layer("Scale", top, top, AFFINE, name=f"{top}_scale")
    )


# The TanH stands between a BatchNorm and the layer that needs its top made again.
BLOCKS = (
    inputs(data=(2, 3, 12, 12), label=(2,))
    + _normalized("data", "a", "kernel_size: 3 pad: 1")
    + layer("ReLU", "a", "a", name="a_relu")
    + layer("TanH", "data", "side")
    + _normalized("a", "b", "kernel_size: 3 pad: 1")
    + learned("Convolution", "side", "shortcut", 16, "kernel_size: 1")
    + _normalized("b", "c", "kernel_size: 3 pad: 1 group: 16")
    + layer("Eltwise", "c shortcut", "sum")
    + layer("ReLU", "sum", "sum", name="sum_relu")
    + layer("Dropout", "sum", "sum", name="drop")
    + layer("Pooling", "sum", "pooled", "pooling_param { pool: AVE global_pooling: true }")
    + learned("InnerProduct", "pooled", "score", 3)
    + layer("SoftmaxWithLoss", "score label", "loss")
)


def _resize(trial, images, size):
    trial.net.blobs["data"].reshape(images, 3, size, size)
    trial.net.blobs["label"].reshape(images)


def _forward_by_steps(trial):
    trial.fill()
    trial.see(sum(sum(trial.net.runner.forward_steps([step])) for step in trial.net.steps))
    trial.net.backward()


def _expose(trial, name):
    held = trial.net.blobs[name].data
    trial.both()
    trial.see(held)


def _expose_before_backward(trial):
    trial.forward()
    held = trial.net.blobs["pooled"].data
    trial.net.space.clear_gradients()
    trial.net.backward(lambda span: None)
    _spoil_unused_memory(trial.net)
    trial.see(held)


def _borrow_from_the_arena(trial):
    memory = trial.net.pool.take(5000, np.dtype(np.float32))
    memory[...] = 7
    trial.both()
    trial.see(memory)
    trial.net.pool.give(memory)


def _move_the_parameters(trial):
    space = trial.net.space
    space.relocate(space.values.copy(), space.gradients.copy(), [])


DISTURBANCES = {
    "forward alone": Trial.forward,
    "accumulate": lambda trial: trial.both(clear=False, final=False),
    "larger batch": lambda trial: _resize(trial, 3, 12),
    "smaller images": lambda trial: _resize(trial, 2, 7),
    "first shape": lambda trial: _resize(trial, 2, 12),
    "by steps": _forward_by_steps,
    "reshape": lambda trial: trial.net.reshape(),
    "expose a": lambda trial: _expose(trial, "a"),
    "expose b": lambda trial: _expose(trial, "b"),
    "expose before backward": _expose_before_backward,
    "borrow": _borrow_from_the_arena,
    "relocate": _move_the_parameters,
}


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(list(DISTURBANCES)), st.integers(1, 2)), max_size=4))
def test_whatever_happens_between_passes_changes_no_bit(events):
    def script(trial):
        for name, passes in [("first shape", 1), *events]:
            DISTURBANCES[name](trial)
            for _ in range(passes):
                trial.both()

    compare(BLOCKS, script)


@pytest.mark.parametrize("name", DISTURBANCES)
def test_training_goes_on_after_a_disturbance(name):
    def script(trial):
        train(trial)
        DISTURBANCES[name](trial)
        train(trial)

    compare(BLOCKS, script)


@pytest.mark.usefixtures("folder")
def test_a_job_with_tests_and_iter_size_changes_no_bit():
    with open("net.prototxt", "w") as net, open("solver.prototxt", "w") as solver:
        net.write(random_net(4))
        solver.write(RANDOM_SOLVER.replace("snapshot: 5", "snapshot_after_train: false"))

    def run(visible):
        param = prototxt.read_solver("solver.prototxt")
        solver = Solver(param, Context(engine(), 1, visible=visible))
        solver.solve()
        return {key: blob.data for key, blob in parameters(solver.net).items()}

    assert_same_bits(run(visible=()), run(visible=EVERYTHING))
