"""The scheduler scripts in launch/: under a real Slurm, and under stand-ins for PBS's commands."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import cases
from tests.support import slurm as cluster
from tests.support.caffe_runs import assert_weights_match, solver_text
from tests.support.jobs import (
    BASIC,
    NET,
    STOPPED,
    TRAIN,
    probe,
    remove_snapshots,
    snapshots,
    wait_until,
)
from tests.support.nets import write_job
from tests.support.paths import PLUGINS, ROOT
from tests.support.processes import PYTHON, command, execute, launcher, run
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_close, assert_same_bits, saved

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("folder")]
LAUNCH = ROOT / "launch"
LONG_SOLVER = RANDOM_SOLVER.replace("max_iter: 12 snapshot: 5", "max_iter: 100 display: 1")
LAST = "solver_iter_100.caffemodel.h5"


@pytest.fixture(scope="module")
def slurm():
    if not cluster.is_available():
        pytest.skip(f"needs root, and {', '.join(cluster.PROGRAMS)}: see .ci/cluster")
    with cluster.running() as running:
        yield running


def submit(slurm, options=("--ntasks=2", "--output=log"), flags=(), job=TRAIN[1:]):
    programs = {"PYTHON": PYTHON, "MPIRUN": launcher(1)[0], "RETRIES": "1"}
    return slurm("sbatch", "--parsable", *options, LAUNCH / "slurm.sh", *job, *flags, **programs)


def log(name="log"):
    return Path(name).read_text() if os.path.exists(name) else ""


def write_long_job():
    write_job(LONG_SOLVER + "random_seed: 1", random_net(4) + probe("Brake", "loss", "copy"))


def start_slowly(slurm, words=TRAIN[1:]):
    Path("brake").touch()
    job = submit(slurm, job=words)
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


def test_a_requeued_script_on_two_ranks_ends_on_the_weights_of_one_unbroken_process(slurm):
    images = 'python_param { module: "__main__" layer: "Images" }'
    net = (
        f'layer {{ name: "data" type: "Python" top: "data" top: "label" {images} }}'
        + cases.learned("Convolution", "data", "conv", 4, "kernel_size: 3 pad: 1")
        + cases.layer("Dropout", "conv", "conv", name="drop")
        + cases.learned("Convolution", "conv", "score", 3, "kernel_size: 1")
        + cases.layer("SoftmaxWithLoss", "score label", "loss", "loss_param { ignore_label: 255 }")
    )
    options = BASIC + "momentum: 0.9 max_iter: 100 display: 1 random_seed: 1 "
    write_job(options, net)
    Path("alone.prototxt").write_text(options + "iter_size: 2")
    script = PLUGINS / "segmentation_script.py"
    for _ in ("making the first weights", "training"):
        run("run", script, "alone.prototxt", "first")
    expected = saved("final")
    os.remove("final")
    job = start_slowly(slurm, ["--snapshot_keep=1", script, "solver.prototxt", "first"])
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: "has been stopped" in log(), pause=0.1)
    assert not os.path.exists("final")
    os.remove("brake")
    assert slurm.see_through(job) == "COMPLETED" and slurm.state_and_restarts(job)[1] == 1, log()
    assert "Resuming from solver_iter_" in log() and "trying again" not in log()
    assert [path.name for path in Path().glob("*.solverstate")] == ["solver_iter_100.solverstate"]
    for name, array in saved("final").items():
        assert_close(array, expected[name], 1e-5, name)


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


def test_a_log_that_cannot_be_written_does_not_end_the_job(slurm):
    write_job(BASIC + "max_iter: 4", NET)
    job = submit(slurm, ["--ntasks=2", "--output=log", "--error=/dev/full"])
    assert slurm.see_through(job) == "COMPLETED" and snapshots() == [4]


def test_an_arrays_last_task_requeues_itself_and_none_of_its_siblings(slurm):
    write_long_job()
    Path("brake").touch()
    options = ["--array=0-2", "--ntasks=1", "--output=log%a"]
    array = submit(slurm, options, ['--set=snapshot_prefix="task%a"'])
    cancelled, running, last = tasks = [f"{array}_{index}" for index in range(3)]
    wait_until(lambda: all("Iteration 1 (" in log(f"log{i}") for i in range(3)), pause=0.1)
    slurm("scancel", cancelled)
    assert slurm.see_through(cancelled) == "CANCELLED"
    slurm("scancel", "--batch", "--signal=USR1", last)
    wait_until(lambda: "stopped early" in log("log2"), pause=0.1)
    wait_until(lambda: slurm.state_and_restarts(last)[0] != "RUNNING", pause=0.1)
    os.remove("brake")
    assert slurm.see_through(last) == slurm.see_through(running) == "COMPLETED", log("log2")
    assert [slurm.state_and_restarts(task)[1] for task in tasks] == [0, 0, 1]
    finished = sorted(path.name[:5] for path in Path().glob("*_iter_100.caffemodel.h5"))
    assert finished == ["task1", "task2"] and "Resuming from task2" in log("log2")


@pytest.mark.parametrize(
    ("mpi", "nested"), [("none", "2 processes were started"), ("pmi2", "] 2 rank(s)")]
)
def test_a_command_typed_into_sruns_shell_trains_alone(slurm, mpi, nested):
    write_job(BASIC + "max_iter: 2", NET)
    train = shlex.join(command(*TRAIN))
    typed = f"{train} 2>log; srun --overlap --mpi={mpi} {train} 2>nested; exit\n"
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal, "r+b", 0) as screen:
        keys.write(typed.encode())
        argv = ["srun", "--ntasks=2", f"--mpi={mpi}", "--pty", "bash", "--norc", "+o", "history"]
        subprocess.run(argv, stdin=screen, stdout=screen, env=slurm.environment, timeout=200)
    assert "] 1 rank(s)" in log() and "Optimization Done" in log(), log()
    assert nested in log("nested")


def test_a_task_of_srun_starts_programs_of_its_own(slurm):
    write_job(BASIC, NET)
    script = PLUGINS / "parent_script.py"
    output = slurm("srun", "--ntasks=2", "--mpi=pmi2", PYTHON, script, "few")
    assert output.count("trained on 2 ranks") == 2
    assert log("children").splitlines() == ["system 1 (1, 2)", "fork 1 (1, 2)"]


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
    Path("solve.py").write_text("import sys; open('given', 'w').write(str(sys.argv[1:]))")
    submissions(0, SOLVER="", SCRIPT="solve.py", ARGUMENTS="0 -x", FLAGS="--snapshot_keep=1")
    assert log("given") == "['0', '-x']"


def test_the_hosts_script_tells_a_script_from_a_plugin():
    def launched(*words):
        argv = ["bash", LAUNCH / "hosts.sh", "a", "1", *words]
        return execute(argv, env=os.environ | {"MPIRUN": "echo", "PYTHON": PYTHON})

    assert launched("--resume", "solve.py", "0").endswith(" run --resume solve.py 0\n")
    assert launched("solver", "--plugin", "a.py").endswith(" train solver --plugin a.py\n")


def test_the_multi_host_script_starts_its_ranks():
    write_job(solver_text("sgd"), cases.training_net(cases.RANK_BATCH))
    programs = os.environ | {"PYTHON": PYTHON, "MPIRUN": launcher(1)[0]}
    script = ROOT / "launch" / "hosts.sh"
    execute(["bash", script, "localhost", "3", "solver.prototxt"], env=programs)
    assert_weights_match("solver_iter_10.caffemodel.h5", "sgd")
