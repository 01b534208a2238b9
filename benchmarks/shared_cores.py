"""What OpenMP's spinning gives a job that has its cores alone, and costs two that share them.

    python benchmarks/shared_cores.py lenet resnet20 --spins 300000 10000

Each value of GOMP_SPINCOUNT is compared with the first. 300000 is libgomp's own default.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.runs import thread_limits, train_command
from harness.turns import Job, clean_up_when_terminated, frozen
from harness.workload import net_names, prepare


def measure(name: str, folder: Path, spins: list[str], steps: int, rounds: int) -> None:
    workload, cores = prepare(name, folder), os.sched_getaffinity(0)
    command = train_command(workload.solver(steps, last=10**9), 1)
    with ExitStack() as stack, ThreadPoolExecutor(2) as pool:

        def start(spin: str) -> Job:
            env = thread_limits(len(cores)) | {"GOMP_SPINCOUNT": spin}
            return stack.enter_context(frozen(command, workload, steps, cores, env))

        pairs = [(start(spin), start(spin)) for spin in spins]
        alone = [[job.take_turn() for job, _ in pairs] for _ in range(rounds)]
        shared = [
            [min(pool.map(Job.take_turn, pair)) for pair in pairs] for _ in range(-(-rounds // 4))
        ]
    baseline = statistics.median(speeds[0] for speeds in alone)
    for index, spin in enumerate(spins):
        one = statistics.median(speeds[index] / speeds[0] for speeds in alone)
        two = statistics.median(speeds[index] for speeds in shared) / baseline
        print(f"{name}, {spin} spins: alone {one:.3f}, each of two {two:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("nets", nargs="+", choices=net_names())
    parser.add_argument("--spins", nargs="+", default=["300000", "10000", "1000"])
    parser.add_argument("--steps", type=int, default=10, help="in each turn")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    clean_up_when_terminated()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            measure(name, Path(folder), options.spins, options.steps, options.rounds)


if __name__ == "__main__":
    main()
