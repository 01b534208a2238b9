"""What real machines do to a job: a lost stderr, a CPU quota, a small /dev/shm."""

import errno
import math
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.parallel import cgroups, host_memory, threads
from mpicaffe.parallel.job import Job
from mpicaffe.solvers.sync import Sync
from tests.support.cases import learned
from tests.support.jobs import BASIC, NET, TRAIN, is_mpich, snapshots
from tests.support.marks import slow
from tests.support.nets import write_job
from tests.support.processes import PYTHON, command, execute

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("fault", ["closed", *slow("no reader", "full")])
def test_training_goes_on_without_stderr(fault):
    write_job(BASIC + "max_iter: 4 display: 1", NET)
    Path("noisy.py").write_text("import sys; print('loaded', file=sys.stderr)")
    redirection = {"closed": "<&- >&- 2>&-", "no reader": "", "full": "2>/dev/full"}[fault]
    reading, writing = os.pipe()
    os.close(reading)
    argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *command(*TRAIN, "--plugin=noisy.py")]
    with open(writing, "wb") as pipe:
        assert subprocess.run(argv, stderr=pipe).returncode == 0
    assert snapshots() == [4]


def test_no_log_line_lands_in_a_file_that_takes_the_number_of_stderr():
    script = """
import os, mpicaffe as caffe
caffe.log("shown")
os.close(2)
with open("victim", "w") as file:
    assert file.fileno() == 2
    caffe.log("lost")
caffe.log("lost too")
assert os.path.samefile("/dev/fd/2", os.devnull)
os.dup2(os.open("chosen", os.O_WRONLY | os.O_CREAT), 2)
caffe.log("redirected")
"""
    assert "shown" in execute([PYTHON, "-c", script])
    assert not Path("victim").read_text() and "redirected" in Path("chosen").read_text()


def quotas_in(folder, own, mounted, files):
    """`own` is a line of /proc/self/cgroup, and `mounted` the group that is the mount's root."""
    for name, text in files.items():
        path = folder / "c g" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    kind = "cgroup2" if own.startswith("0::") else "cgroup"
    (folder / "cgroup").write_text(f"5:cpuset:/elsewhere\n{own}\n")
    (folder / "mountinfo").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        f"2 1 0:33 {mounted} {folder}/c\\040g rw shared:9 - {kind} {kind} rw\n"
    )
    return cgroups.cpu_quotas(folder)


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 50000}


@pytest.mark.parametrize(
    ("own", "mounted", "files", "expected"),
    [
        ("0::/", "/", {"cpu.max": "250000 100000"}, [2.5]),
        ("0::/a/b", "/", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, [4]),
        ("0::/a", "/", {"other/cpu.max": "100000 100000"}, []),
        ("2:cpu,cpuacct:/a/b", "/", version_1("a", 100000) | version_1("a/b", 150000), [3, 2]),
        ("2:cpu:/docker/a", "/docker/a", version_1(".", 25000), [0.5]),
        ("2:cpu:/", "/", version_1(".", -1), []),
    ],
)
def test_cpu_quotas_are_found(folder, own, mounted, files, expected):
    assert list(quotas_in(folder, own, mounted, files).values()) == expected


def test_ranks_share_the_quotas_of_the_groups_that_they_are_in():
    job, one, other = {(0, 1): 6.0}, {(0, 2): 1.0}, {(0, 3): 8.0}
    on_host = [job | one, job | other, {}]
    assert [threads.quota_share(own, on_host) for own in on_host] == [1, 3, math.inf]


@pytest.mark.parametrize(("quota", "budget"), [(0.5, 1), (2.9, 2), (100, 16)])
def test_a_quota_bounds_the_threads(monkeypatch, quota, budget):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(Job, "latest", None)
    monkeypatch.setattr(threads, "usable_cores", lambda: frozenset(range(16)))
    monkeypatch.setattr(cgroups, "cpu_quotas", lambda: {(0, 1): quota})
    assert Job(None).threads == threads.usable_cpus() == budget


def with_shared_folder(size, argv):
    if not is_mpich() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs MPICH, and the right to make a mount namespace")
    mount = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", mount, "sh", *argv]


@pytest.mark.slow
@pytest.mark.parametrize(("size", "ranks"), [("4k", 1), ("11m", 2), ("16m", 3)])
def test_a_small_dev_shm_is_enough_for_larger_weights(size, ranks):
    write_job(BASIC + "max_iter: 2", NET + learned("InnerProduct", "data", "large", 40000))
    log = execute(with_shared_folder(size, command(*TRAIN, ranks=ranks)))
    assert snapshots() == [2] and ("by shared memory" in log) == (ranks > 1)


@pytest.mark.slow
def test_too_small_a_dev_shm_is_named():
    log = execute(with_shared_folder("2m", command(*TRAIN, ranks=2)), status=None)
    assert "has 2.0 MB free, and MPI needs 2.2 MB for 2 rank(s)" in log and "/dev/shm" in log


def test_memory_that_the_kernel_would_deny_later_is_not_shared(monkeypatch):
    def deny(*_):
        raise OSError(errno.ENOSPC, "no memory")

    host, setting = Sync(), Path("overcommit_memory")
    host.barrier = lambda: None
    monkeypatch.setattr(os, "posix_fallocate", deny)
    monkeypatch.setattr(host_memory, "_OVERCOMMIT", setting)
    for mode, is_shared in (("0\n", True), ("2\n", False)):
        setting.write_text(mode)
        assert (host_memory.share_zeros(host, [4], np.dtype("f4")) is not None) == is_shared
