"""Running one program on one workload, pinned to some cores."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.workload import Workload

LAYOUTS = ("contiguous_format", "channels_last")
HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Result:
    seconds: float  # for one step
    peak_megabytes: float  # of the largest process


def add_compiled_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compiled",
        action="append",
        default=[],
        choices=LAYOUTS,
        help="try torch.compile in this layout too; may be repeated",
    )


def train_command(solver: Path, ranks: int, python: str = sys.executable) -> list[str]:
    launcher = [str(Path(python).with_name("mpirun")), "-np", str(ranks)] * (ranks > 1)
    return [*launcher, python, "-m", "mpicaffe", "train", str(solver)]


def thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))


def run_mpicaffe(
    workload: Workload, steps: int, *, cores: int = 1, ranks: int = 1, flags: Sequence[str] = ()
) -> Result:
    command = [*train_command(workload.solver(steps), ranks), *flags]
    return _caffe_style(command, workload, steps, cores, max(1, cores // ranks))


def steps_for(workload: Workload) -> int:
    """The steps that take mpicaffe about a second on one core."""
    return max(2, round(1 / run_mpicaffe(workload, 2).seconds))


def run_caffe(workload: Workload, steps: int, caffe: str) -> Result:
    command = [caffe, "train", f"--solver={workload.solver(steps)}"]
    return _caffe_style(command, workload, steps, 1, 1)


def run_torch(
    workload: Workload,
    steps: int,
    python: str,
    layout: str,
    mode: str,
    *,
    cores: int = 1,
    ranks: int = 1,
) -> Result:
    launcher = [
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    script = [str(HERE / "torch_peer.py"), str(workload.description), layout, mode, str(steps)]
    command = [python, *(launcher if ranks > 1 else []), *script]
    output, peak = run_pinned(command, workload.folder, cores, cores // ranks)
    return Result(float(re.findall(r"seconds per step: (\S+)", output)[0]), peak)


def _caffe_style(
    command: list[str], workload: Workload, steps: int, cores: int, threads: int
) -> Result:
    output, peak = run_pinned(command, workload.folder, cores, threads)
    return Result(float(re.findall(r"iter/s, (\S+)s/", output)[-1]) / steps, peak)


def run_pinned(command: list[str], folder: Path, cores: int, threads: int) -> tuple[str, float]:
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | thread_limits(threads) | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=log,
            stderr=log,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{output[-3000:]}")
    return output, usage.ru_maxrss / 1024
