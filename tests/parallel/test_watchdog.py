"""A job in which a rank hangs is ended, and says where it hung."""

import os
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from mpicaffe.parallel import sentinel
from mpicaffe.parallel.watchdog import Status, verdict
from tests.support.jobs import (
    BASIC,
    HOST,
    NET,
    TRAIN,
    probe,
    seconds_since_fault,
)
from tests.support.nets import write_job
from tests.support.processes import PYTHON, execute, run, started

pytestmark = pytest.mark.usefixtures("folder")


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
