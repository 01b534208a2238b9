"""The choice among cuDNN's engines, on the stand-in, and what runs where it has none."""

import pytest

from mpicaffe.engines import create_engine
from mpicaffe.engines.cuda import unfolded_convolution
from mpicaffe.engines.cuda.cudnn_plans import Pass
from tests.support import cases
from tests.support.fake_gpu import cudnn, machine
from tests.support.gpu_checks import WIDE_CASES, build, check_net, engine, reference
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_training import lenet, make_solver, trained, weights, write_job
from tests.support.results import assert_close, assert_same_bits
from tests.support.special_values import SHAPE, convolution

pytestmark = needs_compiler
SGD = 'base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" '
TENSOR_CORES, WINOGRAD, PLAIN, FASTEST = 7, 5, 1, 9  # of the stand-in's engines


def engines_chosen(text, precision):
    choices = build(text, engine(precision)).nodes[1].layer.op._choices
    return {direction: choice.offer.number for direction, choice in choices.items()}


@pytest.mark.parametrize(
    ("kind", "exact"), [("Convolution", Pass.FORWARD), ("Deconvolution", Pass.INPUT)]
)
def test_float32_has_no_tensor_cores_and_winograd_only_for_gradients(kind, exact):
    text = convolution(SHAPE, "num_output: 4 kernel_size: 3", kind)
    assert engines_chosen(text, "float32") == dict.fromkeys(Pass, WINOGRAD) | {exact: PLAIN}
    assert engines_chosen(text, "tf32") == dict.fromkeys(Pass, TENSOR_CORES)


@pytest.mark.parametrize("precision", ["tf32", "bfloat16"])
@pytest.mark.parametrize("shape", [(2, 3, 9), (2, 3, 7, 6), (2, 1, 7, 6), (2, 2, 4, 5, 4)])
def test_a_first_layers_channels_are_padded_on_any_number_of_axes(shape, precision):
    check_net(cases.convolution_net(shape, "num_output: 8 kernel_size: 3 stride: 2"), precision)
    padded = {spec.input_shape[1] for spec, _ in engine(precision).choices}
    assert padded == {4 if precision == "tf32" else 8}
    assert machine.cudnn_engines.count(TENSOR_CORES) == 3 + 2 * 3  # its check, and two passes


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["convolution", "strided_groups", "pointwise"])
def test_convolutions_do_without_cudnn(name, precision, logged, monkeypatch):
    monkeypatch.setattr(unfolded_convolution, "_COLUMN_ELEMENTS", 1)  # one image at a time
    machine.missing = ("cudnn",)
    check_net(WIDE_CASES[name], precision)
    assert "Convolutions use im2col" in logged.text


@pytest.mark.parametrize(
    ("quirk", "implementation", "warning"),
    [
        (None, "cuDNN", None),
        ("wrong", "cuDNN", "eng5_k2=6 disagrees with im2col"),
        ("nothing", "im2col + cuBLAS", "offers no sound and deterministic algorithm"),
        ("fails", "im2col + cuBLAS", "CUDNN_STATUS_NOT_SUPPORTED"),
    ],
)
def test_a_misbehaving_cudnn_changes_no_result(quirk, implementation, warning, logged):
    machine.cudnn_quirk = quirk
    text = WIDE_CASES["convolution"]
    assert build(text, engine("float32")).steps[1].implementation == implementation
    assert warning in logged.text if warning else "WARNING" not in logged.text
    check_net(text, "float32")


def test_a_cudnn_that_fails_later_is_replaced(logged):
    net, expected = (build(WIDE_CASES["pointwise"], on) for on in (engine("float32"), reference()))
    machine.cudnn_quirk = "fails"
    for each in (net, expected):
        each.blobs["x"].data = 1
        each.forward()
    assert_close(net.blobs["y"].data, expected.blobs["y"].data)
    assert net.steps[1].implementation == "cuDNN and im2col" and "slower than cuDNN" in logged.text


def engines_of_a_step(solver):
    solver.step(1)
    machine.cudnn_engines.clear()
    solver.step(1)
    return set(machine.cudnn_engines)


def test_a_resume_repeats_the_timed_choices(monkeypatch, logged):
    write_job(lenet(4), SGD + "snapshot: 2")
    assert engines_of_a_step(make_solver(create_engine("cuda", "tf32"))) == {TENSOR_CORES}
    write_job(lenet(4), SGD + "snapshot: 2 autotune: true")
    unbroken = make_solver(create_engine("cuda", "tf32"))
    assert engines_of_a_step(unbroken) == {FASTEST}  # of those that are deterministic
    monkeypatch.setattr(cudnn.ENGINES[TENSOR_CORES], "milliseconds", 0.5)
    resumed = make_solver(create_engine("cuda", "tf32"))
    resumed.snapshots.restore("solver_iter_2.solverstate.h5")
    assert engines_of_a_step(resumed) == {FASTEST}
    unbroken.step(2)
    assert_same_bits(weights(resumed), weights(unbroken))
    assert logged.text.count("Timing cuDNN's algorithms") == 1

    monkeypatch.delitem(cudnn.ENGINES, FASTEST)  # as on another GPU
    moved = make_solver(create_engine("cuda", "tf32"))
    moved.snapshots.restore("solver_iter_2.solverstate.h5")
    assert engines_of_a_step(moved) == {TENSOR_CORES} and "lacks the algorithm" in logged.text


def test_a_fast_engine_that_is_wrong_is_not_chosen(monkeypatch):
    machine.cudnn_quirk = "wrong"
    monkeypatch.setattr(cudnn.ENGINES[TENSOR_CORES], "milliseconds", 0.5)
    write_job(lenet(4), SGD + "autotune: true")
    assert engines_of_a_step(make_solver(engine("tf32"))) == {FASTEST}


def test_autotune_is_reported_as_ignored_on_the_cpu(logged):
    write_job(lenet(4), SGD + "autotune: true")
    trained(reference(), steps=1)
    assert "autotune is ignored" in logged.text
