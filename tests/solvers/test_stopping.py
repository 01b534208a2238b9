"""Stopping by signal and by the clock."""

import signal
import time

import pytest

from mpicaffe.errors import UserError
from mpicaffe.solvers.clock import parse_duration
from tests.support.jobs import (
    BASIC,
    FINAL,
    NET,
    STOPPED,
    TRAIN,
    is_mpich,
    probe,
    remove_snapshots,
    snapshots,
    train_here,
)
from tests.support.nets import write_job
from tests.support.processes import command, messages, run, started
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_same_bits, saved

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("SIGINT", [], [4]),
        ("SIGHUP", [], [4, 8]),
        ("SIGTERM", [], [4]),
        ("SIGUSR1", [], [4]),
        ("SIGINT", ["--sigint_effect=none"], [8]),
        ("SIGHUP", ["-sighup_effect", "stop"], [4]),
        ("SIGTERM", ["--sigterm_effect=snapshot"], [4, 8]),
        ("SIGUSR1", ["--sigusr1_effect=none"], [8]),
    ],
)
def test_each_signal_has_its_effect(name, flags, expected, logged):
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", f"{name} 0"))
    assert train_here(*flags) == (0 if 8 in expected else STOPPED)
    assert snapshots() == expected
    assert ("Optimization stopped early." in logged.messages) == (expected == [4])


@pytest.mark.parametrize(("name", "expected"), [("SIGTERM", [4]), ("SIGHUP", [4, 8])])
def test_a_signal_to_one_rank_acts_on_all(name, expected):
    write_job(BASIC + "max_iter: 8", NET + probe("Fault", "loss", "copy", f"{name} 1"))
    run(*TRAIN, ranks=2, status=0 if 8 in expected else STOPPED)
    assert snapshots() == expected


@pytest.mark.parametrize(("ranks", "name"), [(1, "SIGINT"), (2, "SIGINT"), (2, "SIGUSR1")])
def test_a_signal_to_the_launcher_stops_with_a_snapshot(ranks, name):
    if (ranks, name) == (2, "SIGINT") and not is_mpich():
        pytest.skip("Open MPI's launcher kills the ranks")
    write_job(BASIC + "max_iter: 100000000 display: 50 snapshot_after_train: false", NET)
    with started(command(*TRAIN, ranks=ranks)) as job:
        assert any("Iteration 50" in line for line in job.stdout)
        job.send_signal(signal.Signals[name])
        assert "Optimization stopped early." in job.communicate(timeout=60)[0]
    assert job.returncode == STOPPED and len(snapshots()) == 1


def test_a_stop_in_the_last_iteration_is_a_finished_job():
    write_job(BASIC + "max_iter: 4", NET + probe("Fault", "loss", "copy", "SIGTERM 0"))
    assert train_here() == 0 and snapshots() == [4]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_test_is_cut_short_and_done_again_by_the_next_run(ranks, logged):
    def train(status):
        if ranks > 1:
            return messages(run(*TRAIN, "--resume", ranks=ranks, status=status))
        logged.clear()
        assert train_here("--resume") == status
        return logged.messages

    def scores(lines):
        return [line for line in lines if "Test net output" in line]

    fault = probe("Fault", "accuracy", "copy", "SIGUSR1 1", "include { phase: TEST }")
    solver = RANDOM_SOLVER.replace("test_iter: 4", "test_iter: 16") + "random_seed: 1"
    write_job(solver, random_net(4) + fault)
    first = train(STOPPED)
    assert "Test interrupted." in first and snapshots() == [5, 9]
    second, weights = train(0), saved(FINAL)
    remove_snapshots()
    assert scores(first + second) == scores(train(0))
    assert_same_bits(weights, saved(FINAL))


def test_a_time_limit_stops_in_time_and_every_run_makes_progress(logged):
    write_job(BASIC + "max_iter: 100000000", NET)
    assert train_here("--time_limit=0") == STOPPED and snapshots() == [2]
    began = time.monotonic()
    assert train_here("--time_limit=0:03", "--resume") == STOPPED
    assert time.monotonic() - began < 30 and snapshots()[1] > 2
    assert "The time limit is near" in logged.text
    write_job(BASIC + "max_iter: 20")
    assert train_here("--time_limit=1h") == train_here("--time_limit=UNLIMITED") == 0


def test_snapshots_by_the_clock():
    write_job(BASIC + "max_iter: 20", NET + probe("Slow", "loss", "copy", "0.05 0"))
    began = time.monotonic()
    train_here("--snapshot_minutes=0.004")
    assert 2 <= len(snapshots()) <= 1 + (time.monotonic() - began) / 0.24


def test_durations():
    texts = ("90", "90s", "1.5m", "1:30", "0:01:30", "0-00:01:30", "0.025H")
    assert [parse_duration(text) for text in texts] == pytest.approx([90] * len(texts))
    assert parse_duration("2-03:04:05") == parse_duration("2d") + 3 * 3600 + 4 * 60 + 5
    for flag in ("time_limit=soon", "stall_timeout=-1", "snapshot_minutes=-1", "snapshot_keep=-1"):
        with pytest.raises(UserError, match=f"--{flag.partition('=')[0]} must be"):
            train_here(f"--{flag}")
