"""CUDA graphs around the layers that run on the host, on the stand-in for a GPU."""

import gc
from pathlib import Path

import pytest

from mpicaffe.core.context import EVERYTHING
from tests.support.cases import AFFINE, data_layer, layer, learned
from tests.support.databases import write_sample_database
from tests.support.fake_gpu import machine
from tests.support.gpu_checks import assert_agree, engine
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_training import make_solver, weights, write_job

pytestmark = needs_compiler

HOST_LAYERS = """
import mpicaffe

class Double(mpicaffe.Layer):
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = 2 * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 2 * top[0].diff

class Pick(mpicaffe.Layer):
    '''Like a layer that proposes regions, it gives a varying number of rows.'''
    passes = 0

    def reshape(self, bottom, top):
        top[0].reshape(4 if self.passes < 7 else 2 + self.passes % 2)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data.sum(axis=(1, 2, 3)).argsort()[: top[0].count]
        self.passes += 1

    def backward(self, top, propagate_down, bottom):
        pass
"""


def python(name, bottom, top, options=""):
    options += f' python_param {{ module: "host_layers" layer: "{name}" }}'
    return layer("Python", bottom, top, options, name=name)


def shared(bottom, top):
    options = 'num_output: 4 kernel_size: 1 weight_filler { type: "xavier" }'
    return layer(
        "Convolution", bottom, top, f'param {{ name: "w" }} convolution_param {{ {options} }}'
    )


def head(bottom, label="label"):
    return learned("InnerProduct", bottom, "y", 3) + layer("SoftmaxWithLoss", f"y {label}", "loss")


TRUNK = (
    data_layer(4)
    + learned("Convolution", "data", "a", 4, "kernel_size: 3")
    + layer("BatchNorm", "a", "a", name="norm")
    + layer("Scale", "a", "a", AFFINE, name="scale")
    + layer("ReLU", "a", "a", name="relu")
    + shared("a", "b")
    + layer("Dropout", "b", "b", name="drop")
)
# Each with the graphs that its last pass launches.
NETS = {
    "a shortcut and a weight shared across it": (
        TRUNK
        + python("Double", "b", "c")
        + layer("PReLU", "c", "c", name="prelu")
        + shared("c", "d")
        + layer("Eltwise", "d a", "sum")
        + layer("ReLU", "sum", "r")
        + head("r"),
        3,
    ),
    "in place": (TRUNK + python("Double", "b", "b") + head("b"), 3),
    "built in": (
        TRUNK + layer("Interp", "b", "c", "interp_param { zoom_factor: 2 }") + head("c"),
        3,
    ),
    "at the end": (TRUNK + head("b") + layer("ArgMax", "y", "best"), 2),
    "a residual block's reader that gives no gradient": (
        TRUNK
        + layer("BatchNorm", "b", "b", name="last_norm")
        + layer("Eltwise", "b a", "sum")
        + layer("ReLU", "sum", "sum", name="last_relu")
        + layer("ArgMax", "sum", "best")
        + head("sum"),
        3,
    ),
    "shapes that begin to vary": (
        TRUNK
        + python("Pick", "data", "rows")
        + layer("BatchReindex", "b rows", "c")
        + layer("BatchReindex", "label rows", "picked")
        + head("c", "picked"),
        2,
    ),
}


@pytest.mark.parametrize(
    ("name", "iter_size", "precision"),
    [(name, 1, "float32") for name in NETS]
    + [
        (next(iter(NETS)), 2, "float32"),
        pytest.param(next(iter(NETS)), 1, "bfloat16", marks=pytest.mark.slow),
    ],
)
def test_the_rest_of_a_net_is_replayed(name, iter_size, precision, monkeypatch):
    write_sample_database(".")
    Path("host_layers.py").write_text(HOST_LAYERS)
    monkeypatch.syspath_prepend(Path.cwd())
    text, graphs = NETS[name]
    write_job(text, f'base_lr: 0.01 momentum: 0.9 lr_policy: "fixed" iter_size: {iter_size}')

    def run(visible):
        solver = make_solver(engine(precision), visible=visible)
        solver.step(9)
        before = machine.counts["graphs"]
        solver.step(1)
        return weights(solver), machine.counts["graphs"] - before

    (found, launched), (expected, _) = run(()), run(EVERYTHING)
    assert_agree(found, expected, 1e-5)
    assert launched == graphs * iter_size


def test_a_capture_that_fails_costs_only_its_own_segment(logged):
    write_sample_database(".")
    write_job(NETS["built in"][0], 'base_lr: 0.01 lr_policy: "fixed"')
    machine.cudnn_quirk = "spoils capture"
    solver = make_solver(engine("float32"))
    solver.step(8)
    before = machine.counts["graphs"]
    solver.step(1)
    assert 'without a CUDA graph from "a" to "drop": it cannot be recorded' in logged.text
    assert machine.counts["graphs"] - before == 1  # the head's


def test_no_garbage_is_collected_during_a_capture():
    recorder = engine("float32").recorder()
    for end in (recorder.stop, recorder.abandon):
        recorder.start()
        is_paused = not gc.isenabled()
        end()
        assert is_paused and gc.isenabled()


def test_a_segment_that_never_settles_is_named(logged, monkeypatch):
    write_sample_database(".")
    Path("host_layers.py").write_text(HOST_LAYERS)
    monkeypatch.syspath_prepend(Path.cwd())
    write_job(NETS["shapes that begin to vary"][0], 'base_lr: 0.01 lr_policy: "fixed"')
    make_solver(engine("float32")).step(30)
    (warning,) = [message for message in logged.messages if "without a CUDA graph" in message]
    assert warning.endswith('to "loss": its shapes keep changing')
