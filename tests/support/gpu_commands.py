"""The command line on a GPU, as real processes, on the terms of gpu_checks.py."""

import importlib.util
import re
from pathlib import Path
from unittest import SkipTest

from tests.support import cases, processes
from tests.support.gpu_checks import assert_agree
from tests.support.gpu_training import TRAINED_NETS, image_layer, lenet, residual_net, write_job
from tests.support.results import assert_same_bits, saved

_SGD = 'base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" display: 5 '
_TRAIN, _LAST = ("train", "solver.prototxt"), "solver_iter_10.caffemodel.h5"
_ON_CPU = "--engine=reference"
_SCRIPT = """
import sys
import caffe

if sys.argv[1] == "gpu":
    caffe.set_device(0)
    caffe.set_mode_gpu()
solver = caffe.get_solver("solver.prototxt")
solver.step(2)
solver.net.params["score"][0].data[...] *= 0.5
solver.net.params["score"][1].data[...] += solver.net.blobs["pool1"].data.mean()
solver.step(2)
solver.net.save_hdf5(sys.argv[1] + ".h5")
"""


def _run(*arguments, ranks=1):
    """Its log is printed, where gpu-check looks for slow paths."""
    print("$ mpicaffe", *arguments, flush=True)
    with processes.started(processes.command(*arguments, ranks=ranks)) as process:
        lines = []
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
        status = process.wait()
    assert not status, f"{arguments[0]} exits with {status}: {''.join(lines[-1:])}"
    return "".join(lines)


def _train_on_gpu(*flags, ranks=1):
    log = _run(*_TRAIN, "--gpu=0", *flags, ranks=ranks)
    assert "cuda engine" in log, "it has not trained on the GPU"
    assert re.search("Replaying forward|without a CUDA graph", log), "no graph has been tried"
    return saved(_LAST)


def _assert_trains_as_the_cpu(ranks=1):
    found = _train_on_gpu(ranks=ranks)
    _run(*_TRAIN, _ON_CPU, ranks=ranks)
    assert_agree(found, saved(_LAST), 5e-4)


def check_device_query():
    log = _run("device_query", "--gpu=0")
    assert re.search(r"Maximum memory pitch: +\d+\n.*Kernel execution timeout", log, re.S)


def check_jpeg_records():
    if not importlib.util.find_spec("lmdb"):
        raise SkipTest("lmdb is not installed")
    transform = "scale: 0.01 crop_size: 10 mirror: true mean_value: [100, 90, 110]"
    net = residual_net(6).replace(image_layer(6), cases.data_layer(6, "", "db", transform))
    _run("convert_imageset", "./", "images.txt", "db", "--encoded", "--encode_type=jpg")
    write_job(net, _SGD + cases.TESTING)
    _assert_trains_as_the_cpu()


def check_resume(net, precision, options=""):
    write_job(TRAINED_NETS[net](6), _SGD + options + "snapshot: 4")
    unbroken = _train_on_gpu(f"--precision={precision}")
    Path(_LAST).unlink()
    resumed = _train_on_gpu(f"--precision={precision}", "--snapshot=solver_iter_4.solverstate.h5")
    assert_same_bits(resumed, unbroken)


def check_test():
    write_job(lenet(6).replace("mirror: true", ""), _SGD)
    _run(*_TRAIN, _ON_CPU)
    scoring = "test", "net.prototxt", _LAST, "--iterations=3"
    logs = [_run(*scoring, flag) for flag in ("--gpu=0", _ON_CPU)]
    assert "cuda engine" in logs[0], "it has not tested on the GPU"
    assert_agree(*({"loss": float(re.search(r"Loss: (\S+)", log)[1])} for log in logs), 1e-4)


def check_script():
    write_job(lenet(6), _SGD)
    Path("script.py").write_text(_SCRIPT)
    for mode in ("gpu", "cpu"):
        _run("run", "script.py", mode)
    assert_agree(saved("gpu.h5"), saved("cpu.h5"), 5e-4)


def check_shared_gpu():
    try:
        processes.launcher(2)
    except AssertionError:
        raise SkipTest("there is no mpirun") from None
    if not importlib.util.find_spec("mpi4py"):
        raise SkipTest("mpi4py is not installed")
    write_job(residual_net(3), _SGD)
    _assert_trains_as_the_cpu(ranks=2)
