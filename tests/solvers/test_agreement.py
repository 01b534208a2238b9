"""Ranks must agree on the job and on the weights."""

import os
import re
from pathlib import Path

import pytest

from tests.support.databases import datum, sample_records, write_lmdb, write_sample_database
from tests.support.jobs import (
    BASIC,
    NET,
    TRAIN,
    snapshots,
    train_here,
)
from tests.support.nets import write_job
from tests.support.processes import command, execute, failure, launcher

pytestmark = pytest.mark.usefixtures("folder")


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
