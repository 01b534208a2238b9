import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import mpicaffe
from mpicaffe.cli.parsing import parse
from tests.support import cases
from tests.support.caffe_runs import assert_weights_match, caffe_log, solver_text
from tests.support.nets import write_job
from tests.support.paths import FIXTURES
from tests.support.processes import PYTHON, execute, failure, messages, run
from tests.support.results import saved

pytestmark = pytest.mark.usefixtures("folder")
NET = cases.training_net(3 * cases.RANK_BATCH)
START = FIXTURES / "start.caffemodel"


@pytest.mark.parametrize("words", ["-solver x", "--solver x", "-solver=x", "--solver=x"])
def test_flag_spellings(words):
    for argv in (f"train {words} -level -2", f"{words} --level=-2 train"):
        arguments = parse(argv.split())
        assert (arguments.command, arguments.given) == ("train", {"solver": "x", "level": "-2"})


@pytest.mark.parametrize(
    "off", ["--noresume", "-noresume", "--no-resume", "--resume=false", "--resume=No"]
)
def test_switches_and_typed_values(off):
    assert parse(["--resume", "train", "x"]).resume is True
    words = f"train --resume x {off} --snapshot-keep 2 --set a=1 -set=b=2 --stage a,b --v 1"
    found = parse(words.split())
    assert (found.solver, found.resume, found.snapshot_keep) == ("x", False, 2)
    assert (found.set, found.stage, found.level) == (["a=1", "b=2"], ["a", "b"], None)


def test_words_that_look_like_flags():
    found = parse(["predict", "m", "--mean_value", "-1,-2", "w", "--", "-a.png"])
    assert (found.weights, found.mean_value, found.rest) == (["w"], ["-1", "-2"], ["-a.png"])
    found = parse(["--resume", "run", "-engine", "portable", "s.py", "--engine=x", "--", "-h"])
    assert (found.resume, found.engine) == (True, "portable")
    assert found.rest == ["--engine=x", "--", "-h"]


def test_train_logs_in_caffes_format():
    write_job(solver_text("sgd", weights=False).replace("CPU", "GPU") + cases.TESTING, NET)
    log = run("train", "-solver", "solver.prototxt", "-weights", START, "--iterations=3")
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")
    prefix = r"^I\d{4} \d\d:\d\d:\d\d\.\d{6} +\d+ \w+\.py:\d+\] "
    for line in (
        "Solving small",
        r"Iteration 9 \([\d.]+ iter/s, [\d.e-]+s/1 iters\), loss = [\d.]+",
        r"    Test net output #0: accuracy = [\d.]+",
        r"Snapshotting to HDF5 file solver_iter_10\.caffemodel\.h5",
        r"Optimization Done\.",
    ):
        assert re.search(prefix + line + "$", log, re.MULTILINE), line
    warnings = "\n".join(line for line in log.splitlines() if line.startswith("W"))
    assert "training on the CPU" in warnings and "--iterations is ignored" in warnings


def test_dtype_engine_level_and_stage():
    extra = cases.layer("Scale", "data", "extra", 'include { min_level: 2 stage: ["a", "b"] }')
    write_job(solver_text("sgd"), NET + extra)
    options = ["--dtype=float64", "--engine=reference", "--level=2", "--stage=a,b"]
    assert "reference engine, float64" in run("train", "solver.prototxt", *options)
    assert saved("solver_iter_10.caffemodel.h5")["extra/0"].dtype == np.float64


def test_test_prints_each_batch_and_caffes_means():
    write_job("", NET)
    lines = messages(run("test", "--model=net.prototxt", f"--weights={START}", "-iterations", 4))
    assert sum(line.startswith("Batch ") for line in lines) == 8
    expected = [float(line.split(" = ")[1].split()[0]) for line in caffe_log("sgd")[2:4]]
    assert [line.split()[0] for line in lines[-3:]] == ["Loss:", "accuracy", "loss"]
    assert [float(line.split()[2]) for line in lines[-2:]] == pytest.approx(expected, rel=1e-4)


def test_time_lists_every_layer():
    write_job("", NET)
    log = run("time", "net.prototxt", "--iterations=2", "--phase=TEST")
    for name in ("conv", "relu", "score", "accuracy"):
        assert re.search(rf" {name}\tforward: \S+ ms.*\n.* {name}\tbackward: \S+ ms", log)
    assert re.search(r"score\tbackward: .*matrix product, \d+ GFLOP/s", log)
    assert "fused into conv" in log and "Average Forward-Backward" in log


def test_a_trace_shows_every_kind_of_work_on_every_rank():
    write_job(solver_text("sgd"), NET)
    run("train", "solver.prototxt", "--trace=trace.json", ranks=2)
    events = [
        e for e in json.loads(Path("trace.json").read_text())["traceEvents"] if e["ph"] == "X"
    ]
    kinds = ("forward", "backward", "exchange", "update", "data", "wait")
    assert {(e["pid"], e["cat"]) for e in events} == {(r, kind) for r in (0, 1) for kind in kinds}
    assert sum((e["cat"], e["name"]) == ("backward", "conv") for e in events) == 20
    assert "cannot be written" in failure("train", "solver.prototxt", "--trace=none/t", ranks=2)


def test_version_and_help():
    script = Path(PYTHON).with_name("mpicaffe")
    assert execute([script, "--version"]) == f"mpicaffe version {mpicaffe.__version__}\n"
    usage = run("--help")
    assert all(f"\n  {name} " in usage for name in ("train", "test", "time"))
    usage = run("train", "-h")
    assert "train SOLVER" in usage and "--dtype" in usage and "--iterations" not in usage


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ("", "give a command"),
        ("trian", 'unknown command "trian" (did you mean "train"?)'),
        ("train", "train needs --solver"),
        ("train none.prototxt", "none.prototxt: cannot be read: No such file"),
        ("train a b", "no further argument: b"),
        ("train a --solver=b", "--solver is given twice"),
        ("train a --snapshot=b --weights=c", "not both"),
        ("train a --snapshto=b", 'unknown flag --snapshto (did you mean "snapshot"?)'),
        ("train a --sigint_effect=quit", "must be one of stop, snapshot, none"),
        ("train a --weights", "--weights needs a value"),
        ("train a --gpu first", '"all", or GPU numbers'),
        ("train a --plugin=nowhere", "no such module"),
        ("time a --iterations=0", "--iterations must be from 1"),
        ("test a", "test needs --weights"),
    ],
)
def test_mistakes(argv, message):
    assert message in failure(*argv.split())


def test_one_process_trains_without_mpi_and_several_are_refused():
    write_job(solver_text("sgd"), NET)
    without_mpi = os.environ | {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}
    run("train", "solver.prototxt", env=without_mpi)
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")
    assert "no MPI library" in failure("train", "solver.prototxt", ranks=2, env=without_mpi)


def test_the_launcher_of_another_mpi_is_refused():
    foreign = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    assert "4 processes were started" in failure("train", "solver.prototxt", env=foreign)
