"""The checks of launch/gpu-check, in groups that each get a process.

Usage: python -m tests.support.gpu_suite GROUP SIZE, where SIZE is "full" or "small".
Prints a line of JSON for each check, and carries on past failures.
"""

import functools
import json
import logging
import sys
import traceback

from mpicaffe.engines import devices
from mpicaffe.log import log
from tests.support import cases, gpu_checks, gpu_training

# CuPy compiles a kernel for each new kind of array operation, so the layers need many processes.
_SHARES = [gpu_checks.KINDS[start : start + 8] for start in range(0, len(gpu_checks.KINDS), 8)]


def _layers(kinds):
    for kind in kinds:
        for precision in ("float32", "bfloat16"):
            yield f"{kind} in {precision}", gpu_checks.check_layer, kind, precision, 3
        yield f"{kind} in a graph", gpu_checks.check_replay, kind, 2


def _kernels(precision):
    for name, text in gpu_checks.WIDE_CASES.items():
        yield name, gpu_checks.check_net, text, precision
    for net in gpu_training.TRAINED_NETS:
        yield net, gpu_training.check_solver, "sgd", net, precision


def _chains():
    for name, text in cases.LAYER_CASES.items():
        yield name, gpu_checks.check_net, text, "float64"


def _solvers():
    for name in cases.SOLVER_CASES:
        yield name, gpu_training.check_solver, name, "LeNet", "float64"


def _ranks(transport):
    # NCCL refuses two ranks on one GPU; one rank still goes through all of its calls.
    ranks = 2 if transport == "host" else min(2, devices.device_count())
    for net in gpu_training.TRAINED_NETS:
        yield f"{net} on {ranks} rank(s)", gpu_training.check_ranks, net, transport, ranks


GROUPS = {
    **{f"layers {kinds[0]} to {kinds[-1]}": functools.partial(_layers, kinds) for kinds in _SHARES},
    **{f"kernels in {name}": functools.partial(_kernels, name) for name in gpu_checks.TOLERANCES},
    "fused and in-place layers": _chains,
    "solvers": _solvers,
    "ranks through the host": functools.partial(_ranks, "host"),
    "ranks over NCCL": functools.partial(_ranks, "nccl"),
}


class _Fallbacks(logging.Handler):
    """They keep the results right, but are what a first run on a new GPU should bring to light."""

    def emit(self, record):
        if any(word in record.getMessage() for word in ("cuDNN", "CUDA graph", "NCCL")):
            print(json.dumps({"note": record.getMessage()}), flush=True)


def main(group, size):
    log.addHandler(_Fallbacks(logging.WARNING))
    checks = list(GROUPS[group]())[: 1 if size == "small" else None]
    print(json.dumps({"planned": [name for name, *_ in checks]}), flush=True)
    for name, check, *arguments in checks:
        try:
            check(*arguments)
            failure = None
        except Exception as error:
            traceback.print_exc()
            failure = f"{type(error).__name__}: {error}"
        print(json.dumps({"check": name, "failure": failure}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
