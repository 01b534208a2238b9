"""Running one program on one workload, pinned to some cores."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.workload import Workload


def train_command(solver: Path, ranks: int, python: str = sys.executable) -> list[str]:
    launcher = [str(Path(python).with_name("mpirun")), "-np", str(ranks)] * (ranks > 1)
    return [*launcher, python, "-m", "mpicaffe", "train", str(solver)]


def pinned(command: list[str], cores: Iterable[int]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def run_mpicaffe(workload: Workload, steps: int, *, flags: Sequence[str] = ()) -> float:
    """The seconds of one step on one core."""
    command = [*train_command(workload.solver(steps), 1), *flags]
    output, _ = run_pinned(command, workload.folder, 1, 1)
    return float(re.findall(r"iter/s, (\S+)s/", output)[-1]) / steps


def steps_for(workload: Workload, flags: Sequence[str] = ()) -> int:
    """The steps that take mpicaffe about a second on one core."""
    return max(2, round(1 / run_mpicaffe(workload, 1, flags=flags)))


def run_pinned(command: list[str], folder: Path, cores: int, threads: int) -> tuple[str, float]:
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            pinned(command, allowed),
            cwd=folder,
            env=os.environ | thread_limits(threads),
            stdout=log,
            stderr=log,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return output, usage.ru_maxrss / 1024
