"""The memory that a host's ranks share, when there is little of it."""

import errno
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mpicaffe.core.communicator import Communicator
from mpicaffe.parallel import host_memory
from tests.support.cases import learned
from tests.support.jobs import BASIC, NET, TRAIN, is_mpich, snapshots
from tests.support.nets import write_job
from tests.support.processes import command, execute

pytestmark = pytest.mark.usefixtures("folder")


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

    host, setting = Communicator(), Path("overcommit_memory")
    monkeypatch.setattr(os, "posix_fallocate", deny)
    monkeypatch.setattr(host_memory, "_OVERCOMMIT", setting)
    for mode, is_shared in (("0\n", True), ("2\n", False)):
        setting.write_text(mode)
        assert (host_memory.share_zeros(host, [4], np.dtype("f4")) is not None) == is_shared
