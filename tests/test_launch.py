"""The scheduler scripts in launch/: under a real Slurm, and under stand-ins for PBS's commands."""

import os
from pathlib import Path

import pytest
import slurm as cluster
from helpers import PYTHON, TESTS, assert_same_bits, execute, launcher, run, saved, write_job
from jobs import BASIC, NET, STOPPED, TRAIN, probe, remove_snapshots, snapshots, wait_until
from random_job import RANDOM_SOLVER, random_net

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("folder")]
LAUNCH = TESTS.parent / "launch"
LONG_SOLVER = RANDOM_SOLVER.replace("max_iter: 12 snapshot: 5", "max_iter: 100 display: 1")
LAST = "solver_iter_100.caffemodel.h5"


@pytest.fixture(scope="module")
def slurm():
    if not cluster.is_available():
        pytest.skip(f"needs root, and {', '.join(cluster.PROGRAMS)}: see .ci/cluster")
    with cluster.running() as running:
        yield running


def submit(slurm):
    options = ["--parsable", "--ntasks=2", "--output=log"]
    programs = {"PYTHON": PYTHON, "MPIRUN": launcher(1)[0], "RETRIES": "1"}
    return slurm("sbatch", *options, LAUNCH / "slurm.sh", *TRAIN[1:], **programs)


def log():
    return Path("log").read_text() if os.path.exists("log") else ""


def write_long_job():
    write_job(LONG_SOLVER + "random_seed: 1", random_net(4) + probe("Brake", "loss", "copy"))


def start_slowly(slurm):
    Path("brake").touch()
    job = submit(slurm)
    wait_until(lambda: "Iteration 5 (" in log(), pause=0.1)
    return job


def test_slurm_warns_the_job_which_requeues_and_ends_on_the_same_bits(slurm):
    write_long_job()
    run(*TRAIN, ranks=2)
    expected = saved(LAST)
    remove_snapshots()
    job = start_slowly(slurm)
    slurm("scancel", "--batch", "--signal=USR1", job)
    (stop,) = wait_until(snapshots)
    os.remove("brake")
    assert slurm.see_through(job) == "COMPLETED", log()
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    assert f"Resuming from solver_iter_{stop}." in log() and "trying again" not in log()
    assert_same_bits(saved(LAST), expected)


def test_a_cancelled_job_leaves_a_snapshot_and_stays_cancelled(slurm):
    write_long_job()
    job = start_slowly(slurm)
    slurm("scancel", job)
    assert slurm.see_through(job) == "CANCELLED"
    assert len(snapshots()) == 1, log()


def test_a_failing_job_is_tried_again_but_not_for_ever(slurm):
    write_job(BASIC, NET.replace("ReLU", "Relu"))
    assert slurm.see_through(submit(slurm)) == "FAILED"
    assert log().count("unknown layer") == 2 and not list(Path().glob(".mpicaffe*"))


def test_the_pbs_script_submits_its_successor_until_the_job_is_done(folder):
    stand_ins = {"qstat": "echo '    Resource_List.walltime = 00:01:00'", "qsub": "echo $@ >>queue"}
    for name, text in stand_ins.items():
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        os.chmod(name, 0o755)
    variables = os.environ | {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "PBS_JOBID": "7.server",
        "PBS_O_WORKDIR": str(folder),
        "SOLVER": "solver.prototxt",
        "PYTHON": PYTHON,
        "MPIRUN": " ".join(launcher(2)),
    }

    def submissions(status, **more):
        execute(["bash", LAUNCH / "pbs.sh"], status, env=variables | more, cwd="/")
        return Path("queue").read_text().splitlines()

    write_job(BASIC + "max_iter: 4", NET)
    next_run = f"-W depend=afterany:7.server {LAUNCH / 'pbs.sh'}"
    assert submissions(STOPPED) == submissions(0) == [next_run] and snapshots() == [2, 4]
    assert (
        len(submissions(1, SOLVER="none")) == len(submissions(1, SOLVER="none", FAILURES="2")) == 2
    )
