"""A rank that fails ends the job, and the cause is shown once."""

import re

import pytest

from tests.support.databases import datum, sample_records, write_lmdb
from tests.support.jobs import (
    BASIC,
    HOST,
    NET,
    TRAIN,
    probe,
    seconds_since_fault,
    snapshots,
)
from tests.support.marks import slow
from tests.support.nets import write_job
from tests.support.paths import PLUGINS
from tests.support.processes import PYTHON, execute, failure, launcher, run

pytestmark = pytest.mark.usefixtures("folder")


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
