"""Whole commands on the stand-in for a GPU: flags, ranks and transports."""

import importlib.util
import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import mpicaffe
from mpicaffe.parallel.job import Job
from tests.support import cases, fake_gpu
from tests.support.caffe_runs import assert_same_log, assert_weights_match, caffe_log, solver_text
from tests.support.cases import layer, learned
from tests.support.data_cases import window_data
from tests.support.data_files import noise, write_video
from tests.support.databases import write_sample_database
from tests.support.fake_gpu import machine
from tests.support.gpu_checks import assert_agree, build, engine, reference
from tests.support.gpu_fixtures import needs_compiler, stand_in  # noqa: F401
from tests.support.gpu_training import TRAINED_NETS, lenet, make_solver, trained, weights, write_job
from tests.support.paths import FIXTURES
from tests.support.processes import command, execute, failure, messages, run
from tests.support.results import assert_same_bits, saved

pytestmark = needs_compiler
slow = pytest.mark.slow
SGD = 'base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" '
LAST = "solver_iter_10.caffemodel.h5"
HOST = "by MPI, through pinned host memory"


@pytest.fixture
def call(capfd, monkeypatch):
    """Runs a command in this process, and returns its log."""
    monkeypatch.setattr(Job, "latest", None)

    def call(*argv, status=0):
        found, log = mpicaffe.main(list(argv)), capfd.readouterr().err
        assert found == status, log
        return log

    return call


def train(*flags, ranks=2, **settings):
    return run(
        "train", "solver.prototxt", *flags, ranks=ranks, env=fake_gpu.environment(**settings)
    )


@pytest.mark.parametrize(
    ("net", "gpus", "expected"),
    [
        ("BatchNorm net", "all", ["Using GPUs 0, 1", "by NCCL"]),
        pytest.param("LeNet", "1,1", ["Using GPUs 1, 1", "ranks share a GPU", HOST], marks=slow),
        pytest.param("LeNet", "1,0", ["Using GPUs 1, 0", "by NCCL"], marks=slow),
        pytest.param("BatchNorm net", "0,0", [HOST], marks=slow),
    ],
)
def test_two_gpus_get_a_rank_each_and_train_as_the_cpu_does(net, gpus, expected):
    write_job(TRAINED_NETS[net](3), cases.SOLVER_CASES["adam"] + cases.TESTING)
    run("train", "solver.prototxt", "--engine=reference", "--dtype=float64", ranks=2)
    on_cpu = saved(LAST)
    log = train("--gpu", gpus, "--precision=float64", ranks=1)
    assert all(words in log for words in expected), log
    assert re.search(r"Replaying forward and backward as [2-6] CUDA graph", log)
    assert_agree(saved(LAST), on_cpu, 1e-9)


@slow
@pytest.mark.parametrize(
    ("name", "flags", "settings", "expected"),
    [
        ("sgd", ["--transport=host"], {}, HOST),
        ("clipped", [], {}, "by NCCL"),
        ("accumulated_l1", [], {"missing": ("nccl",)}, "NCCL is not used: it is not installed"),
        ("after_backward", ["--exchange=bfloat16"], {}, "--exchange is ignored"),
        ("adam", ["--plugin=aware.py"], {"missing": ("nccl",)}, "by CUDA-aware MPI"),
    ],
)
def test_three_ranks_match_caffe(name, flags, settings, expected):
    write_sample_database(".")
    Path("aware.py").write_text(
        "from mpicaffe.parallel import gpu_transports\n"
        "gpu_transports.mpi_is_cuda_aware = lambda: True\n"
    )
    Path("net.prototxt").write_text(cases.training_net(cases.RANK_BATCH))
    Path("solver.prototxt").write_text(solver_text(name).replace("CPU", "GPU") + cases.TESTING)
    log = train(*flags, ranks=3, gpus=4, **settings)
    assert "Using GPUs 0, 1, 2" in log and expected in log
    assert_weights_match(LAST, name)
    assert_same_log(messages(log), caffe_log(name))


@slow
def test_ranks_resume_to_the_same_bits_and_score_alike():
    write_job(TRAINED_NETS["BatchNorm net"](3), SGD + "snapshot: 4 solver_mode: GPU")
    flags = "--precision=bfloat16", "--sync_batch_norm"
    train(*flags)
    expected = saved(LAST)
    train(*flags, "--snapshot=solver_iter_4.solverstate.h5")
    assert_same_bits(saved(LAST), expected)
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace("mirror: true", ""))
    scoring, environment = ("test", "net.prototxt", LAST, "--iterations=3"), fake_gpu.environment()
    logs = [run(*scoring, f"--gpu={gpus}", env=environment) for gpus in ("all", "")]
    losses = [float(re.search(r"Loss: (\S+)", log)[1]) for log in logs]
    assert "Using GPUs 0, 1" in logs[0]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@slow
def test_over_nccl_a_steady_iteration_neither_allocates_nor_waits():
    Path("counting.py").write_text(
        "import atexit\n"
        "from tests.support import fake_gpu\n"
        "counts = fake_gpu.machine.counts\n"
        "atexit.register(lambda: print('counted', counts['waits'], counts['allocations']))\n"
    )
    write_job(TRAINED_NETS["BatchNorm net"](2), SGD + "snapshot_after_train: false")
    short, long = (
        sorted(re.findall(r"counted \d+ \d+", train("--gpu=all", "--plugin=counting.py", limit)))
        for limit in ("--set=max_iter=5", "--set=max_iter=9")
    )
    assert len(short) == 2 and short == long


@slow
def test_all_ranks_skip_a_step_that_overflows():
    write_job(
        f"default_forward_type: FLOAT16 default_backward_type: FLOAT16 global_grad_scale: {2**23}\n"
        + lenet(3),
        SGD,
    )
    log = train("--gpu=all")
    assert "cuda engine, float16" in log and "overflowing step(s) skipped" in log
    assert all(np.isfinite(array).all() for array in saved(LAST).values())


@slow
def test_ranks_count_gpus_as_cuda_visible_devices_does(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    write_job(lenet(3), SGD + "solver_mode: GPU")
    log = train(gpus=4)
    assert "Using GPUs 0, 0" in log and HOST in log


@slow
@pytest.mark.parametrize(
    ("flags", "settings", "message"),
    [
        (["--gpu=0,0", "--transport=nccl"], {}, "NCCL cannot be used: ranks share a GPU"),
        (["--gpu=0,1"], {"busy": (1,)}, "GPU 1 cannot be used"),
    ],
)
def test_a_rank_without_what_it_needs_ends_the_job(flags, settings, message):
    write_job(lenet(3), SGD)
    environment = fake_gpu.environment(**settings)
    assert message in failure("train", "solver.prototxt", *flags, ranks=2, env=environment)


_HANGING_ABORT = """
import time
from cupy.cuda.nccl import NcclCommunicator
NcclCommunicator.abort = lambda _: time.sleep(999)
"""


@slow
@pytest.mark.parametrize("prelude", ["", _HANGING_ABORT], ids=["aborts", "cannot abort"])
def test_a_bad_record_on_one_rank_ends_a_job_over_nccl(prelude):
    write_job(lenet(3), SGD)
    Path("33.ppm").write_text("not an image")  # of rank 1, in the sixth iteration
    Path("exits.py").write_text(f"import atexit; atexit.register(print, 'exits')\n{prelude}")
    argv = command("train", "solver.prototxt", "--gpu=all", "--plugin=exits.py", ranks=2)
    log = execute(argv, None if prelude else 1, env=fake_gpu.environment())
    assert "by NCCL" in log and len(re.findall(r"^E\d{4} .*33\.ppm", log, re.M)) == 1
    assert log.count("exits") == (0 if prelude else 2)


@slow
def test_nccl_that_starts_on_no_rank_is_passed_over_and_on_some_ends_the_job():
    write_job(lenet(3), SGD)
    log = train("--gpu=all", "--set=max_iter=1", nccl_fails_on=(0, 1))
    assert "NCCL is not used: NCCL_ERROR_SYSTEM_ERROR" in log and HOST in log
    Path("hasty.py").write_text(
        "from mpicaffe.parallel import gpu_transports\ngpu_transports._START_PATIENCE = 0.5\n"
    )
    arguments = "train", "solver.prototxt", "--gpu=all", "--plugin=hasty.py"
    message = failure(*arguments, ranks=2, env=fake_gpu.environment(nccl_fails_on=(1,)))
    assert re.match("NCCL does not start: .* on rank 1", message)


@pytest.mark.skipif(bool(importlib.util.find_spec("cupy")), reason="CuPy is installed")
def test_without_cupy_gpu_says_what_to_install():
    message = failure("train", "solver.prototxt", "--gpu=0")
    assert message.startswith("--gpu 0: CuPy is not installed") and "[cuda13]" in message


@pytest.mark.parametrize(
    ("header", "options", "flags", "expected"),
    [
        ("", "solver_mode: GPU", [], ["Using GPUs 1", "GPU 1: Stand-in", "cuda engine, float32"]),
        ("", "solver_mode: GPU device_id: 2", ["--precision=tf32"], ["Using GPUs 2", "tf32"]),
        ("", "solver_mode: GPU device_id: [2, 1]", [], ["Using GPUs 2", "device_id names 2 GPUs"]),
        ("", "solver_mode: CPU device_id: 2", ["--gpu=1"], ["GPUs 1", "device_id is ignored"]),
        ("", "solver_mode: GPU", ["--engine=reference"], ["training on the CPU", "Use CPU."]),
        ("", "", ["--precision=float64", "--transport=host"], ["float64", "--transport is ign"]),
        (
            "default_forward_type: FLOAT16 default_backward_type: FLOAT16",
            "",
            ["--gpu=1"],
            ["cuda engine, float16"],
        ),
        (
            "default_forward_type: FLOAT16 global_grad_scale: 100",
            "",
            ["--gpu=1"],
            ["engine, float32", "default_forward_type is ignored", "global_grad_scale is ignored"],
        ),
        (
            "default_backward_type: FLOAT16",
            "",
            [],
            ["Use CPU.", "default_backward_type is ignored"],
        ),
    ],
)
def test_flags_and_fields_choose_device_and_precision(header, options, flags, expected, call):
    machine.gpus, machine.busy = 3, (0,)
    write_job(f"{header}\n{lenet(2)}", SGD + options)
    log = call("train", "solver.prototxt", "--set=max_iter=0", *flags)
    assert all(words in log for words in expected), log


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ("", ["--gpu=2"], "--gpu 2: there is no GPU 2: this process sees 2"),
        ("", ["--gpu=0;1"], '--gpu must be "all", or GPU numbers'),
        ("", ["--gpu=-1"], '--gpu must be "all", or GPU numbers'),
        ("solver_mode: GPU device_id: 5", [], "device_id: there is no GPU 5"),
        ("", ["--precision=bfloat16"], "--precision bfloat16 needs a GPU"),
        ("", ["--gpu=0", "--precision=tf32", "--dtype=float64"], "contradict each other"),
    ],
)
def test_impossible_choices_are_refused(options, flags, message, call):
    write_job(lenet(2), SGD + options)
    assert message in call("train", "solver.prototxt", *flags, status=1)


def test_solver_mode_gpu_falls_back_and_says_why(call):
    machine.gpus = 0
    write_job(lenet(2), SGD + "solver_mode: GPU")
    log = call("train", "solver.prototxt", "--set=max_iter=0")
    assert "training on the CPU: no GPU is visible" in log


def test_device_query_has_caffes_lines(call):
    lines = messages(call("device_query", "-gpu", "1"))
    assert lines[:2] == ["Querying GPUs 1", "Device id:                     1"]
    assert "Maximum dimension of block:    1024, 1024, 64" in lines
    assert len(lines) == 19 and lines[-1] == "Kernel execution timeout:      No"
    assert call("device_query").count("Name:                          Stand-in") == 2
    machine.driver = 0
    assert "no NVIDIA driver" in call("device_query", status=1)


def test_time_names_each_implementation(call):
    write_job(lenet(2), SGD)
    log = call("time", "net.prototxt", "--gpu=0,1", "--iterations=1")
    assert re.search(r"conv1\tforward.*\(cuDNN", log) and re.search(r"loss\tb.*CUDA kernel", log)
    assert "Only 1 of the GPUs is used" in log


_HEAD = learned("InnerProduct", "data", "score", 9) + layer(
    "SoftmaxWithLoss", "score label", "loss"
)
_PYTHON_LAYERS = """
import numpy as np
import caffe

class Batches(caffe.Layer):
    def setup(self, bottom, top):
        self.random = np.random.default_rng(0)

    def reshape(self, bottom, top):
        top[0].reshape(4, 2, 3, 3)
        top[1].reshape(4)

    def forward(self, bottom, top):
        top[0].data[...] = self.random.random(top[0].data.shape)
        top[1].data[...] = self.random.integers(3, size=4)

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = 1

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data

    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()
"""


def _python(name, bottoms, tops):
    return layer("Python", bottoms, tops, f'python_param {{ module: "on_gpu" layer: "{name}" }}')


SOURCES = {
    "Python": _python("Batches", "", "data label"),
    "Python with weights": _python("Batches", "", "raw label") + _python("Gain", "raw", "data"),
    "HDF5Data": layer(
        "HDF5Data", "", "data label", 'hdf5_data_param { source: "h5.txt" batch_size: 4 }'
    ),
    "mean file": cases.data_layer(
        4,
        transform=f'mean_file: "{FIXTURES}/mean.binaryproto" crop_size: 5 scale: 0.01 mirror: true',
    ),
    "DummyData": layer(
        "DummyData",
        "",
        "data label",
        'dummy_data_param { shape { dim: [4, 5] } shape { dim: 4 } data_filler { type: "gaussian" }'
        " data_filler { value: 1 } }",
    ),
    "WindowData": window_data(
        FIXTURES / "data/windows.txt",
        f'root_folder: "{FIXTURES}/data/images/" batch_size: 4 fg_fraction: 0.5 scale: 0.002',
    ),
    "VideoData": layer(
        "VideoData",
        "",
        "data",
        'video_data_param { video_type: VIDEO video_file: "a.avi" } data_param { batch_size: 4 }'
        " transform_param { scale: 0.001 }",
    )
    + layer("DummyData", "", "label", "dummy_data_param { shape { dim: 4 } }"),
    "BatchNorm in place": cases.data_layer(4)
    + layer("BatchNorm", "data", "data", "batch_norm_param { scale_bias: true }", "norm"),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_kind_of_source_trains_as_on_the_cpu(name, logged, monkeypatch):
    write_sample_database(".")
    Path("on_gpu.py").write_text(_PYTHON_LAYERS)
    monkeypatch.syspath_prepend(Path.cwd())
    with h5py.File("a.h5", "w") as file:
        file["data"], file["label"] = np.arange(50.0).reshape(10, 5) / 50, np.arange(10) % 3
    Path("h5.txt").write_text("a.h5\n")
    write_video("a.avi", noise(10, 8, 10, 3))
    write_job(SOURCES[name] + _HEAD, SGD)
    assert_agree(trained(engine("float32")), trained(reference()), 1e-4)
    assert "Replaying forward" in logged.text


def test_memory_data_trains_as_on_the_cpu():
    options = "memory_data_param { batch_size: 4 channels: 2 height: 3 width: 3 }"
    write_job(layer("MemoryData", "", "data label", options) + _HEAD, SGD)

    def run(on):
        solver = make_solver(on)
        solver.net.data_layers["data"].reset(noise(12, 2, 3, 3) / 255, np.arange(12) % 3)
        solver.step(10)
        return weights(solver)

    assert_agree(run(engine("float32")), run(reference()), 1e-4)


def test_hdf5_output_writes_what_the_gpu_holds():
    output = 'hdf5_output_param { file_name: "out.h5" }'
    text = cases.inputs(data=(2, 3), label=(2,)) + layer(
        "HDF5Output", "data label", "", output, "o"
    )
    net = build(text, engine("float32"))
    net.blobs["data"].data = 7
    net.forward()
    del net
    with h5py.File("out.h5") as file:
        assert (file["data"][...] == 7).all()


@pytest.mark.parametrize(
    ("major", "precision", "advice"),
    [
        (9, "float32", ["tf32 or bfloat16 or float16"]),
        (7, "float32", ["float16"]),
        (6, "float32", []),
        (9, "tf32", []),
    ],
)
def test_the_log_names_the_faster_precisions(major, precision, advice, logged):
    write_job(lenet(2), 'base_lr: 0.01 lr_policy: "fixed"')
    machine.major = major
    make_solver(engine(precision))
    assert re.findall("faster with --precision (.*)", logged.text) == advice
