"""Speed and peak memory of this checkout over those of another, such as the one before a change.

    python benchmarks/checkouts.py ../before/.venv/bin/python lenet resnet20

The two jobs take turns on the same cores. The speed ratio is the median over the turns, with its
quartiles. Memory is that of the largest process.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.runs import run_pinned, steps_for, train_command
from harness.turns import clean_up_when_terminated, frozen_job
from harness.workload import Workload, add_nets_argument, prepare

COLUMNS = "net", "ranks", "img/s", "other's", "ratio", "quartiles", "MB", "other's", "ratio"


def package_of(python: str, folder: Path) -> str:
    script = "import mpicaffe; print(*mpicaffe.__path__)"
    return subprocess.check_output([python, "-c", script], cwd=folder, text=True).strip()


def compare(workload: Workload, steps: int, ranks: int, options: argparse.Namespace) -> list[str]:
    pythons, count = (sys.executable, options.other), ranks * options.threads
    cores = sorted(os.sched_getaffinity(0))[-count:]
    for python in pythons:  # a job that compiles its kernels would peak higher
        command = train_command(workload.solver(1), ranks, python)
        run_pinned(command, workload.folder, count, options.threads)
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(frozen_job(workload, steps, cores, ranks, python))
            for python in pythons
        ]
        turns = [[job.take_turn() for job in jobs] for _ in range(options.turns)]
        peak, other_peak = (job.peak_megabytes() for job in jobs)
    images = workload.batch_size * ranks
    speeds = [f"{images * statistics.median(each):.1f}" for each in zip(*turns, strict=True)]
    low, median, high = statistics.quantiles([a / b for a, b in turns], method="inclusive")
    memory = f"{peak:.0f}", f"{other_peak:.0f}", f"{peak / other_peak:.3f}"
    return [workload.name, str(ranks), *speeds, f"{median:.3f}", f"{low:.2f}-{high:.2f}", *memory]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", help="the other checkout's Python, with its mpirun beside it")
    add_nets_argument(parser)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--threads", type=int, default=1, help="of each rank")
    parser.add_argument("--turns", type=int, default=15, help="of about half a second")
    options = parser.parse_args()
    if not (other := shutil.which(options.other)):
        parser.error(f"{options.other} is not a program")
    options.other = os.path.abspath(other)  # not resolved: a venv's Python is a link
    if options.turns < 2:
        parser.error("--turns must be at least 2")
    if max(options.ranks) * options.threads > len(os.sched_getaffinity(0)):
        parser.error("there are fewer cores than ranks times threads")
    clean_up_when_terminated()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(f"{package_of(sys.executable, folder)} over {package_of(options.other, folder)}\n")
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
        for name in options.nets:
            workload = prepare(name, folder)
            steps = steps_for(workload) // 2
            for ranks in options.ranks:
                print(f"| {' | '.join(compare(workload, steps, ranks, options))} |", flush=True)


if __name__ == "__main__":
    main()
