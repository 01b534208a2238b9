"""The checks of launch/gpu-check, by the row of its table that reports them."""

from collections.abc import Callable
from typing import NamedTuple
from unittest import SkipTest

from mpicaffe.core.context import EVERYTHING
from mpicaffe.engines import devices
from tests.support import cases, gpu_checks, gpu_commands, gpu_forks, gpu_training, residual_cases

_USUAL = ("float32", "bfloat16")


class Check(NamedTuple):
    group: str
    name: str
    function: Callable
    arguments: list


def _resumes():
    for net, precision in zip(gpu_training.TRAINED_NETS, _USUAL, strict=True):
        yield f"{net} in {precision}", gpu_commands.check_resume, net, precision
    yield "with autotune", gpu_commands.check_resume, "BatchNorm net", "tf32", "autotune: true "


def _ranks(transport):
    for net in gpu_training.TRAINED_NETS:
        yield net, _check_two_ranks, net, transport
        if transport == "nccl":  # one rank still goes through all of its calls
            yield f"{net} on one rank", gpu_training.check_ranks, net, transport, 1


def _check_two_ranks(net, transport):
    if transport == "nccl" and devices.device_count() < 2:
        raise SkipTest("two ranks need two GPUs")
    gpu_training.check_ranks(net, transport)


def _fork_nets():
    for precision in _USUAL:
        for name in gpu_forks.NETS:
            yield f"{name} in {precision}", gpu_forks.check_training, name, precision


def _fork_layers(family):
    for precision in _USUAL:
        for name in gpu_forks.FAMILIES[family][1]:
            yield f"{name} in {precision}", gpu_forks.check_layer, family, name, precision


def _layers(precision):
    for kind in gpu_checks.KINDS:
        yield f"{kind} in {precision}", gpu_checks.check_layer, kind, precision, 3


def _graphs():
    for kind in gpu_checks.KINDS:
        yield f"{kind} in a graph", gpu_checks.check_replay, kind, 2


def _kernels(precision, visible=()):
    for name, text in gpu_checks.WIDE_CASES.items():
        yield f"{name} in {precision}", gpu_checks.check_net, text, precision
    for net in gpu_training.TRAINED_NETS:
        yield f"{net} in {precision}", gpu_training.check_solver, "sgd", net, precision, visible


def _residual_blocks(*names):
    for name in names:
        for precision in ("float64", "bfloat16"):
            yield f"{name} in {precision}", residual_cases.check_residual_blocks, name, precision


def _whole_nets():
    for name in ("cifar_quick", "resnet50", "squeezenet", "mobilenet", "inception"):
        yield name, gpu_checks.check_whole_net, name


def _chains():
    for name, text in cases.LAYER_CASES.items():
        yield name, gpu_checks.check_net, text, "float64"


def _solvers(visible=()):
    for name in cases.SOLVER_CASES:
        yield name, gpu_training.check_solver, name, "LeNet", "float64", visible
    if not visible:
        yield "the recipe", gpu_training.check_recipe, "float64"


# The longest come first, so that no core is left with one at the end.
GROUPS = {
    "two ranks under mpirun": [("sharing a GPU", gpu_commands.check_shared_gpu)],
    "resume": [*_resumes()],
    "train from JPEG records": [("LMDB", gpu_commands.check_jpeg_records)],
    "pycaffe": [("set_mode_gpu", gpu_commands.check_script)],
    "test": [("LeNet", gpu_commands.check_test)],
    "device_query": [("GPU 0", gpu_commands.check_device_query)],
    "ranks through the host": [*_ranks("host")],
    "ranks over NCCL": [*_ranks("nccl")],
    "training the forks' nets": [*_fork_nets()],
    **{f"kernels in {name}": [*_kernels(name)] for name in gpu_checks.TOLERANCES},
    "whole nets": [*_whole_nets()],
    "residual blocks": [*_residual_blocks(*residual_cases.CASES, "large")],
    "solvers": [*_solvers()],
    "fused and in-place layers": [*_chains()],
    **{f"layers for {family}": [*_fork_layers(family)] for family in gpu_forks.FAMILIES},
    "Caffe's layers": [*_layers("float32"), *_layers("bfloat16"), *_graphs()],
}
# Without CuPy's pool memory is freed at any time, which no capture survives: so no graphs.
_SANITIZED = [
    *(check for precision in (*_USUAL, "float16") for check in _kernels(precision, EVERYTHING)),
    *_residual_blocks(*residual_cases.CASES),
    *_solvers(EVERYTHING),
    *_layers("bfloat16"),
]
SANITIZERS = ("memcheck", "racecheck")


def listed(sanitizer=None):
    """The groups take turns. CuPy compiles a kernel for each new kind of array operation, and
    keeps it on disk: like checks that ran side by side would each compile the same ones.
    """
    groups = {sanitizer: _SANITIZED} if sanitizer else GROUPS
    return [
        Check(group, *checks[turn][:2], checks[turn][2:])
        for turn in range(max(map(len, groups.values())))
        for group, checks in groups.items()
        if turn < len(checks)
    ]
