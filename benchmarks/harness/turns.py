"""Jobs that stay alive and take short turns, frozen in between.

A shared machine's speed changes within seconds, so turns that lie close together compare far
better than whole runs do.
"""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from harness.runs import pinned, thread_limits, train_command
from harness.workload import Workload

_PROGRESS = re.compile(r"Iteration \d+.*, loss = ")


class Job:
    def __init__(self, process: subprocess.Popen[str], steps: int) -> None:
        self._process, self._steps = process, steps
        self._members: list[int] = []

    def take_turn(self, *, cpu_time: bool = False) -> float:
        """Run up to the next progress line. Returns each rank's steps per second."""
        clock = self._cpu_seconds if cpu_time else time.perf_counter
        began = clock()
        self.send(signal.SIGCONT)
        lines = []
        for line in self._process.stdout or ():
            if _PROGRESS.search(line):
                self.send(signal.SIGSTOP)
                return self._steps / (clock() - began)
            lines.append(line)
        status = self._process.wait()
        sys.exit(f"{self._process.args} ended with status {status}:\n{''.join(lines[-30:])}")

    def _cpu_seconds(self) -> float:
        """In user and system mode, of all processes."""
        stats = (Path(f"/proc/{pid}/stat").read_text() for pid in self._members)
        ticks = (tick for stat in stats for tick in stat.rpartition(")")[2].split()[11:13])
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        """Of the largest process, so far."""
        statuses = "".join(Path(f"/proc/{pid}/status").read_text() for pid in self._members)
        return max(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) / 1024

    def send(self, number: int) -> None:
        # A dead launcher lists no children, and its frozen ranks would never end by themselves.
        if self._process.poll() is None:
            self._members = _family(self._process.pid)
        for member in self._members:
            with suppress(ProcessLookupError):
                os.kill(member, number)


def clean_up_when_terminated() -> None:
    """Frozen ranks would outlive a benchmark that SIGTERM ended on the spot."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def frozen_job(
    workload: Workload,
    steps: int,
    cores: Sequence[int],
    ranks: int,
    python: str = sys.executable,
    flags: Sequence[str] = (),
) -> AbstractContextManager[Job]:
    """A warmed-up `mpicaffe train`, whose turns are `steps` long."""
    command = [*train_command(workload.solver(steps, last=10**9), ranks, python), *flags]
    return frozen(command, workload, steps, cores, thread_limits(max(1, len(cores) // ranks)))


@contextmanager
def frozen(
    command: list[str], workload: Workload, steps: int, cores: Iterable[int], env: dict[str, str]
) -> Iterator[Job]:
    with subprocess.Popen(
        pinned(command, cores),
        cwd=workload.folder,
        env=os.environ | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        job = Job(process, steps)
        try:
            for _ in range(2):
                job.take_turn()
            yield job
        finally:
            job.send(signal.SIGKILL)


def _family(pid: int) -> list[int]:
    """A process and its descendants. mpirun gives each rank a process group of its own."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in _family(child))]
