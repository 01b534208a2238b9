"""What a cluster does to a job: random kills, and a real network."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from benchmarks.harness import namespaces
from tests.support.jobs import BASIC, FINAL, NET, TRAIN, is_mpich, remove_snapshots, wait_until
from tests.support.nets import write_job
from tests.support.processes import command, execute, launcher, run, started
from tests.support.random_job import RANDOM_SOLVER, random_net
from tests.support.results import assert_same_bits, saved

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("folder")]
KILLS, ITERATIONS = 50, 150


def ranks_of(launcher_id):
    """The process ids of the ranks that a launcher has started so far."""
    parents, ranks = {}, []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(folder.name)] = int(
                (folder / "stat").read_text().rpartition(")")[2].split()[1]
            )
            if (folder / "cmdline").read_bytes().split(b"\0")[1:3] == [b"-m", b"mpicaffe"]:
                ranks.append(int(folder.name))
    return sorted(r for r in ranks if launcher_id in (parents[r], parents.get(parents[r])))


def wait_for_moment(job, moment, chance):
    """The log is the clock, so that the moments fall within the job on a machine of any speed."""

    def wait_for(condition):
        wait_until(lambda: job.poll() is not None or condition())

    if moment == "start-up":
        time.sleep(chance)
        return
    wait_for(lambda: Path("log").read_text().count(", lr = ") > 30 * chance)
    if moment == "snapshot":
        wait_for(lambda: any(Path().glob(".*.partial")))


def test_fifty_kills_never_change_the_final_weights():
    options = f"max_iter: {ITERATIONS} snapshot: 7 display: 1 random_seed: 1"
    write_job(RANDOM_SOLVER.replace("max_iter: 12 snapshot: 5", options), random_net(4))
    last, flags = f"solver_iter_{ITERATIONS}.caffemodel.h5", ("--resume", "--snapshot_keep=2")
    run(*TRAIN, ranks=2)
    expected = saved(last)
    remove_snapshots()
    dice, kills, while_writing, finished = random.Random(0), 0, 0, 0
    while kills < KILLS:
        moment = dice.choice(["start-up", "training", "training", "snapshot", "snapshot"])
        number, victim = dice.choice([signal.SIGTERM, signal.SIGKILL]), dice.randrange(3)
        with open("log", "w") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            job = subprocess.Popen(command(*TRAIN, *flags, ranks=2), **pipes)
        try:
            ranks = wait_until(lambda job=job: (r := ranks_of(job.pid))[1:] and r, pause=0.02)
            wait_for_moment(job, moment, dice.random())
            if job.poll() is None:
                while_writing += moment == "snapshot"
                with suppress(ProcessLookupError):
                    os.kill([*ranks, job.pid][victim], number)
                    kills += 1
            job.wait(timeout=120)
        finally:
            job.kill()
        text = Path("log").read_text()
        assert not re.search("another job|is damaged|are missing", text), text
        if "Optimization Done." in text or "Nothing to do" in text:
            run(*TRAIN, *flags, ranks=2)
            assert_same_bits(saved(last), expected)
            remove_snapshots()
            finished += 1
    run(*TRAIN, *flags, ranks=2)
    assert_same_bits(saved(last), expected)
    assert while_writing >= 5 and finished >= 1 and not list(Path().glob(".*"))


@pytest.fixture
def network():
    """The names of two linked namespaces."""
    if os.geteuid() or not shutil.which("ip") or not is_mpich():
        pytest.skip("needs root, iproute2 and MPICH")
    if subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("this machine allows no network namespaces")
    with namespaces.linked_namespaces() as names:
        yield names


def over_tcp(network, *flags):
    argv = [launcher(1)[0], *namespaces.one_rank_in_each(network, command(*TRAIN, *flags))]
    return {"argv": argv, "env": os.environ | namespaces.OVER_TCP}


def test_ranks_in_separate_network_namespaces_match_shared_memory(network):
    write_job(RANDOM_SOLVER + "random_seed: 1", random_net(4))
    assert "by shared memory" in run(*TRAIN, ranks=2)
    expected = saved(FINAL)
    remove_snapshots()
    assert "by an optimiser sharded" in execute(**over_tcp(network))
    assert_same_bits(saved(FINAL), expected)
    assert namespaces.bytes_sent(network[1]) > 12 * sum(array.nbytes for array in expected.values())


def test_a_cut_link_ends_the_job_with_a_message(network):
    write_job(BASIC + "max_iter: 100000000 display: 20", NET)
    with started(**over_tcp(network, "--stall_timeout=10")) as job:
        before = ""
        while "Iteration 20" not in before:
            line = job.stdout.readline()
            assert line, before
            before += line
        namespaces.cut_link(network)
        log = job.communicate(timeout=120)[0]
    assert job.returncode and re.search("no answer from rank 1, .*the network is down", log), log
