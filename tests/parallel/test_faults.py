"""Ranks that fail, hang or disagree, and training that diverges."""

import os
import re
import signal
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from mpicaffe.errors import UserError
from mpicaffe.parallel import sentinel
from mpicaffe.parallel.watchdog import Status, verdict
from tests.support.cases import data_layer, layer, learned
from tests.support.databases import datum, sample_records, write_lmdb, write_sample_database
from tests.support.jobs import BASIC, NET, TRAIN, probe, seconds_since_fault, snapshots, train_here
from tests.support.marks import slow
from tests.support.nets import make_solver, write_job
from tests.support.paths import PLUGINS
from tests.support.processes import PYTHON, command, execute, failure, launcher, run, started

pytestmark = pytest.mark.usefixtures("folder")
HOST = socket.gethostname()


@pytest.mark.parametrize("rank", [*slow(0), 2])
def test_an_exception_on_one_rank_ends_the_job(rank):
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", f"raise {rank}"))
    log = run(*TRAIN, ranks=3, status=1)
    assert log.count("ZeroDivisionError: a bug in a layer") == 1 and seconds_since_fault() < 10
    assert f"(on rank {rank}, host {HOST})" in log


def test_an_exception_on_the_update_thread_ends_the_job():
    write_job(BASIC + 'max_iter: 8 type: "Broken"', NET)
    assert run(*TRAIN, ranks=3, status=1).count("ZeroDivisionError: a bug in a solver") == 1


def test_a_bad_record_on_one_ranks_prefetch_thread_ends_the_job():
    records = list(map(datum, *sample_records()))
    records[30] = b"\xff"
    write_lmdb("bad", records)
    write_job(BASIC + "max_iter: 8", NET.replace("train_lmdb", "bad"))
    assert "bad: record '00000030': is not a Datum" in failure(*TRAIN, ranks=3)


def test_a_crash_in_native_code_prints_a_backtrace():
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", "crash 1"))
    log = run(*TRAIN, ranks=2, status=None)
    assert "Segmentation fault" in log and re.search(r'probes.py", line \d+ in forward', log)


def test_a_mistake_is_reported_once():
    write_job(BASIC, NET.replace("ReLU", "Relu"))
    assert failure(*TRAIN, ranks=4).startswith('net.prototxt:5: layer "relu" (Relu): unknown')
    write_job(BASIC, NET)
    assert failure(*TRAIN, "--weights=none", ranks=4).startswith("none: cannot be read")


def test_a_killed_rank_ends_the_job():
    write_job(BASIC + "max_iter: 8 snapshot: 1", NET + probe("Fault", "loss", "copy", "SIGKILL 1"))
    log = run(*TRAIN, ranks=2, status=None)
    assert seconds_since_fault() < 10 and snapshots()
    assert re.search(rf"On host {HOST}, rank 0 is process \d+, rank 1 is process \d+", log)


@pytest.mark.parametrize(
    ("how", "rank", "message"),
    [
        ("none", 0, ""),
        ("raise", 1, "ZeroDivisionError: a bug in a script"),
        ("exit", 0, f"rank 0, host {HOST} exited while the others still needed it"),
        pytest.param("exit", 1, f"rank 1, host {HOST} exited", marks=pytest.mark.slow),
    ],
)
def test_a_scripts_rank_that_leaves_ends_the_job(how, rank, message):
    script = [PYTHON, PLUGINS / "leaving_script.py", how, str(rank)]
    assert message in execute([*launcher(2), *script], status=int(bool(message)))


@pytest.mark.parametrize(
    ("ranks", "action", "rank"),
    [
        (2, "hang", 1),
        pytest.param(1, "hang", 0, marks=pytest.mark.slow),
        pytest.param(3, "SIGSTOP", 2, marks=pytest.mark.slow),
        pytest.param(3, "SIGSTOP", 0, marks=pytest.mark.slow),
    ],
)
def test_a_stalled_rank_is_named(ranks, action, rank):
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", f"{action} {rank}"))
    log = run(*TRAIN, "--stall_timeout=4", ranks=ranks, status=None)
    assert seconds_since_fault() > 4
    if action == "hang":
        assert f"rank {rank}, host {HOST} hangs, here:" in log and "time.sleep(300)" in log
    else:
        assert f"no answer from rank {rank}, host {HOST}:" in log


@pytest.mark.slow
def test_native_code_that_hangs_with_the_interpreters_lock_shows_its_stack():
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", "seize 1"))
    log = run(*TRAIN, "--stall_timeout=4", ranks=2, status=None)
    assert "no answer from rank 1" in log and re.search(r'probes.py", line \d+ in forward', log)


def test_a_hang_before_the_watchdogs_first_tick_shows_its_stack():
    script = """
import ctypes
from mpicaffe.parallel.watchdog import Watchdog
def seize():
    ctypes.PyDLL(None).sleep(3)
with Watchdog(None, ["here"], 1):
    seize()
"""
    assert "line 5 in seize" in execute([PYTHON, "-c", script])


@pytest.mark.slow
def test_a_job_whose_ranks_all_hang_with_the_interpreters_lock_is_ended():
    Path("seize.py").write_text("import ctypes\nctypes.PyDLL(None).sleep(900)")
    python = 'layer { name: "p" type: "Python" python_param { module: "seize" layer: "Any" } }'
    write_job(BASIC, NET + python)
    log = run(*TRAIN, "--stall_timeout=4", ranks=2, status=None)
    assert f"host {HOST} hangs in native code, and is killed" in log and "seize.py" in log


def test_the_sentinel_kills_a_silent_process_but_not_while_it_is_suspended(monkeypatch):
    with started(["sleep", "300"]) as rank, monkeypatch.context() as patch:
        rank.send_signal(signal.SIGSTOP)
        os.waitpid(rank.pid, os.WUNTRACED)
        ticks = []

        def silence(*_):
            ticks.append(rank.poll())
            if len(ticks) == 10:
                rank.send_signal(signal.SIGCONT)
            return [], [], []

        patch.setattr(sentinel, "select", SimpleNamespace(select=silence))
        patch.setattr(os, "getppid", lambda: rank.pid)
        sentinel.main(rank.pid, 1, "")
        assert rank.wait() == -signal.SIGKILL and ticks[:11] == [None] * 11


def test_a_job_is_not_stalled_while_any_rank_works():
    places, waiting, working = ["a", "b"], Status(60, True), Status(1, False)
    assert verdict({0: waiting, 1: working}, places, 10) is None
    assert "every rank waits" in verdict({0: waiting, 1: waiting}, places, 10)


def in_two_folders(*flags):
    """Rank 1 works in the folder "other"."""
    program, (mpirun, *one) = command(*TRAIN), launcher(1)
    elsewhere = ["-wdir", os.path.abspath("other")]
    return [mpirun, *one, *program, *flags, ":", *one, *elsewhere, *program, *flags]


@pytest.fixture
def other(folder):
    write_job(BASIC + "max_iter: 4", NET)
    os.mkdir("other")
    write_sample_database("other")
    for name in ("solver.prototxt", "net.prototxt"):
        Path("other", name).write_text(Path(name).read_text())
    return Path("other")


def test_only_rank_0_needs_the_snapshots(other):
    write_job(BASIC + "max_iter: 2")
    train_here()
    write_job(BASIC + "max_iter: 4")
    assert "Resuming from solver_iter_2" in execute(in_two_folders("--resume"))
    assert snapshots() == [2, 4] and len(os.listdir(other)) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data", 'the number of records of "data" in the training net: 500 on rank 1'),
        pytest.param("net", "layer #1 of the training net: ... ", marks=pytest.mark.slow),
        pytest.param("solver", "the solver's max_iter: 5 on rank 1", marks=pytest.mark.slow),
        pytest.param("version", "the version of mpicaffe: 0.0 on rank 1", marks=pytest.mark.slow),
    ],
)
def test_ranks_that_differ_are_refused(other, change, message):
    Path("extra.py").touch()
    (other / "extra.py").touch()
    if change == "data":
        write_lmdb(other / "train_lmdb", [datum(sample_records()[0][0])] * 500)
    elif change == "net":
        (other / "net.prototxt").write_text(NET.replace("num_output: 4", "num_output: 6", 1))
    elif change == "solver":
        (other / "solver.prototxt").write_text(BASIC + "max_iter: 5")
    else:
        (other / "extra.py").write_text(
            "from mpicaffe.cli.commands import train\ntrain.__version__ = '0.0'"
        )
    log = execute(in_two_folders("--plugin=extra.py"), status=1)
    assert log.count(f"the ranks differ in {message}") == 1 and not snapshots()


def test_weights_that_have_drifted_apart_are_not_saved():
    write_job(BASIC + 'max_iter: 8 snapshot: 2 type: "Drifting"', NET)
    message = failure(*TRAIN, ranks=2)
    assert re.search(r"no snapshot is written at iteration 4.*weights of layer.*on rank 1", message)
    assert snapshots() == [2]


@pytest.mark.parametrize("after", ["Slow", "Censor"])
def test_a_gradient_that_is_not_finite_is_traced_to_its_layer(after):
    from tests.support.plugins import probes  # noqa: F401

    net = (
        data_layer(4)
        + learned("InnerProduct", "data", "first", 4)
        + learned("InnerProduct", "first", "second", 4)
        + probe("BadGradient", "second", "spoiled")
        + probe(after, "spoiled", "passed", "0 0")
        + learned("InnerProduct", "passed", "score", 3)
        + layer("SoftmaxWithLoss", "score label", "loss")
    )
    with pytest.raises(UserError, match=r'diverged: a gradient.*first in layer "second"'):
        make_solver(BASIC + "max_iter: 8", net).solve()
    assert not snapshots()
