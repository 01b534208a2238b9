"""Telling ranks from the programs that they start, under each launcher."""

import os
from pathlib import Path

import pytest

from mpicaffe.errors import UserError
from mpicaffe.parallel import launch, launchers
from tests.support.jobs import BASIC, NET, STOPPED, is_mpich
from tests.support.nets import write_job
from tests.support.paths import PLUGINS
from tests.support.processes import PYTHON, command, execute, launcher, run

pytestmark = pytest.mark.usefixtures("folder")
PARENT = PLUGINS / "parent_script.py"
STEP = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}


def children(argv):
    write_job(BASIC, NET)
    path = f"{Path(launcher(1)[0]).parent}{os.pathsep}{os.environ['PATH']}"
    assert execute(argv, env=os.environ | {"PATH": path}).count("trained on 2 ranks") == 2
    return sorted(Path("children").read_text().splitlines())


def test_a_ranks_children_are_jobs_of_their_own():
    assert children(command("run", PARENT, "few", ranks=2)) == ["fork 1 (1, 2)", "system 1 (1, 2)"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["-pmi-port"]], ids=["plain", "port"])
def test_a_rank_starts_programs_by_any_means_even_before_mpi_has_started(options):
    if options and not is_mpich():
        pytest.skip("an option of MPICH's launcher")
    ways = "early fork system subprocess fork-worker spawn-worker forkserver-worker"
    expected = [f"{way} 1 (1, 2)" for way in ways.split()] + ["early 1 (0, 2)"]
    expected += ["mpirun 2 None"] * 2
    assert children([*launcher(2), *options, PYTHON, PARENT, "all"]) == sorted(expected)


@pytest.mark.slow
def test_a_layers_forked_worker_can_be_terminated_but_outlasts_a_term_for_the_job():
    Path("forking.py").write_text("""
import multiprocessing, os, signal, time, caffe
def start_worker():
    fork = multiprocessing.get_context("fork")
    started = fork.Event()
    worker = fork.Process(target=lambda: (started.set(), time.sleep(900)), daemon=True)
    worker.start()
    started.wait()
    return worker
class Layer(caffe.Layer):
    def setup(self, bottom, top):
        (worker := start_worker()).terminate()
        worker.join()
        self.worker = start_worker()
    def reshape(self, bottom, top): pass
    def forward(self, bottom, top):
        os.kill(os.getpid(), signal.SIGTERM)
        self.worker.terminate()
        self.worker.join(2)
        assert self.worker.is_alive()
""")
    python = 'layer { name: "p" type: "Python" python_param { module: "forking" layer: "Layer" } }'
    write_job(BASIC + "max_iter: 9", NET + python)
    assert "stopped early" in run("train", "solver.prototxt", status=STOPPED)


@pytest.fixture
def variables(monkeypatch):
    """The whole environment, which starts empty."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(launch, "_WAIT_FOR_FIRST", 0)
    return os.environ


@pytest.mark.parametrize(
    ("given", "place"),
    [
        ({}, None),
        ({"SLURM_PROCID": "0"}, (0, 1)),
        (STEP, (0, 2)),
        (STEP | {"PMI_RANK": "2", "PMI_SIZE": "4"}, (2, 4)),
        (STEP | {"PMIX_RANK": "0"}, (0, 2)),
        ({"PMIX_RANK": "3"}, (3, 4)),
        ({"PMI_ID": "0", "MPI_LOCALNRANKS": "3"}, (0, 3)),
    ],
)
def test_each_launchers_variables_are_read(variables, given, place):
    variables.update(given)
    assert launchers.announced() == place


def test_without_a_size_the_second_process_explains_the_refusal(variables):
    for rank, outcome in (("1", UserError), ("2", SystemExit)):
        variables["PMIX_RANK"] = rank
        with pytest.raises(outcome):
            launch._refuse(launchers.announced(), "the cause")


def test_a_slurm_tasks_child_is_no_rank_but_a_job_that_it_submits_is_new(variables):
    variables.update(STEP, PMI_RANK="1", PMI_SIZE="2", PMI_PORT="host:1")
    launchers.disconnect(launchers.Place(1, 2), os.getppid())
    assert launchers.parent_place() == (1, 2) and launch.connect() is None
    variables.update(SLURM_JOB_ID="8", SLURM_STEP_NUM_TASKS="1")
    launchers.claim()
    assert launchers.parent_place() is None and launchers.announced() == (0, 1)


def test_variables_that_mpi_has_set_behind_pythons_back_are_dropped(variables):
    os.putenv("OMPI_MCA_ess", "singleton")
    launchers.drop_connection()
    assert os.system('test -z "$OMPI_MCA_ess"') == 0


def test_only_a_command_typed_into_sruns_shell_runs_alone(variables):
    variables.update(STEP, SLURM_PTY_PORT="1", SLURM_TASK_PID=str(os.getpgrp()))
    assert not launchers.is_interactive()
    variables["SLURM_TASK_PID"] = str(os.getpgrp() + 1)
    assert launchers.is_interactive() and launch.connect() is None
    variables["MPI_LOCALNRANKS"] = "2"
    assert not launchers.is_interactive()
