"""Changing the job of a script that calls `caffe` itself, without an edit to either."""

import os
from pathlib import Path

import pytest

from mpicaffe.cli import gpus
from mpicaffe.cli.parsing import parse
from mpicaffe.errors import UserError
from tests.support import cases
from tests.support.caffe_runs import assert_weights_match, solver_text
from tests.support.jobs import train_here
from tests.support.nets import write_job
from tests.support.processes import execute, failure
from tests.support.tool_cases import call

pytestmark = pytest.mark.usefixtures("folder")
SCRIPT = ["sh", "-c", "build/tools/caffe train --solver=solver.prototxt --gpu 0,1,2,3"]


def test_added_flags_win_and_add_to_repeated_ones(monkeypatch):
    monkeypatch.setenv("MPICAFFE_FLAGS", " --gpu=1 --set 'snapshot_prefix=a b' ")
    arguments = parse(["train", "s", "--gpu=0,1", "--set=max_iter=1", "--level=2"])
    assert (arguments.gpu, arguments.level) == ("1", 2)
    assert arguments.set == ["max_iter=1", "snapshot_prefix=a b"]
    assert parse(["predict", "net", "weights", "image"]).gpu == ""


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--cpus", "unknown flag --cpus"),
        ("cpu", "may hold only flags, not: cpu"),
        ("--ranks 0", "--ranks must be from 1"),
        ("--set 'a", "no closing quotation"),
        ("--set", "--set needs a value"),
    ],
)
def test_a_mistake_names_the_variable(text, message, monkeypatch):
    monkeypatch.setenv("MPICAFFE_FLAGS", text)
    with pytest.raises(UserError, match=f"^MPICAFFE_FLAGS: {message}"):
        parse(["train", "s"])


@pytest.mark.parametrize(
    ("flags", "count"),
    [("--gpu=0,1,2,3", 4), ("--gpu=0,1,2,3 --ranks=2", 2), ("--gpu=all", 1), ("", 1)],
)
def test_on_the_cpu_each_listed_gpu_still_gets_a_rank(flags, count):
    assert gpus.wanted_ranks(parse(["train", "s", "--cpu", *flags.split()])) == count


def test_a_script_for_four_gpus_trains_on_two_ranks_of_the_cpu():
    write_job(solver_text("sgd").replace("CPU", "GPU"), cases.training_net(1))
    call("link", ".")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "export MPICAFFE_FLAGS=--cpu" in execute(SCRIPT, status=1, env=hidden)
    half = 3 * cases.RANK_BATCH // 2
    flags = f"--cpu --ranks 2 --set batch_size={half}"
    log = execute(SCRIPT, env=hidden | {"MPICAFFE_FLAGS": flags})
    assert f"Flags from MPICAFFE_FLAGS: {flags}" in log
    assert "--gpu names 4 GPUs, but the job has 2 rank(s)" in log
    assert_weights_match("solver_iter_10.caffemodel", "sgd")


@pytest.mark.slow
def test_ranks_must_agree_with_the_launcher():
    message = failure("train", "solver.prototxt", "--ranks=3", ranks=2)
    assert message == "--ranks is 3, but the launcher has started 2"


def test_a_solvers_batch_size_needs_a_layer_to_take_it():
    Path("net.prototxt").write_text(
        """layer { name: "d" type: "DummyData" top: "x" dummy_data_param { shape { dim: 2 } } }
        layer { name: "t" type: "Data" top: "y" include { phase: TEST }
          data_param { batch_size: 1 } }"""
    )
    write_job('net: "net.prototxt" lr_policy: "fixed" base_lr: 0.1 max_iter: 1')
    with pytest.raises(UserError, match="no layer of the training net has one to replace"):
        train_here("--set=batch_size=2")
    with pytest.raises(UserError, match="batch_size must be at least 1"):
        train_here("--set=batch_size=0")
