"""What the tests of whole training jobs share."""

import functools
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from mpicaffe.cli.command import find_command
from mpicaffe.cli.job import Job
from mpicaffe.cli.parsing import parse
from mpicaffe.parallel import job
from tests.support import cases
from tests.support.paths import PLUGINS
from tests.support.processes import execute, launcher

TRAIN = ("train", "solver.prototxt", f"--plugin={PLUGINS}/probes.py")
NET = cases.training_net(cases.RANK_BATCH)
BASIC = 'net: "net.prototxt" lr_policy: "fixed" base_lr: 0.01 '
FINAL = "solver_iter_12.caffemodel.h5"
STOPPED = 75
HOST = socket.gethostname()


def probe(kind, bottom, top, argument="", options=""):
    return cases.layer(kind, bottom, top, f'python_param {{ param_str: "{argument}" }} {options}')


def snapshots():
    return sorted(int(path.name.split("_")[2].split(".")[0]) for path in Path().glob("*state.h5"))


def remove_snapshots():
    for path in Path().glob("*_iter_*"):
        path.unlink()


def train_here(*flags):
    return command_here("train", "solver.prototxt", *flags)


def command_here(*words):
    """The exit status of `train` or `run`, in this process and without MPI."""
    from tests.support.plugins import probes  # noqa: F401

    arguments = parse(list(map(str, words)))
    caught = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR1)
    handlers, latest = {number: signal.getsignal(number) for number in caught}, job.Job.latest
    try:
        return find_command(words[0])(arguments, Job(arguments, None)).run()
    finally:
        job.Job.latest = latest
        for number, handler in handlers.items():
            signal.signal(number, handler)


@functools.cache
def is_mpich():
    return "HYDRA" in execute([launcher(1)[0], "--version"])


def on_hosts(count):
    """An environment in which the ranks take themselves to be on so many hosts."""
    if count > 1 and not is_mpich():
        pytest.skip("only MPICH can split one host into several")
    return os.environ | {"MPIR_CVAR_NUM_CLIQUES": str(count)}


def seconds_since_fault():
    return time.time() - float(Path("fault_time").read_text())


def wait_until(condition, seconds=300, pause=0.002):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result
