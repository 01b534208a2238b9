"""Two cores: how mpicaffe's ranks and threads scale, and how they compare with PyTorch's.

For the scaling, live jobs take short turns, and each figure is the median over the turns. Two
separate jobs show how much of a second core the machine really gives.

Against PyTorch, whole runs alternate. Its speed in a round is the best of two threads and two
DistributedDataParallel ranks, eager in either memory layout or, if asked for, compiled.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness.runs import LAYOUTS, add_compiled_flag, run_mpicaffe, run_torch, steps_for
from harness.turns import Job, clean_up_when_terminated, frozen_job
from harness.workload import Workload, net_names, prepare


def scaling(workload: Workload, steps: int, turns: int) -> dict[str, float]:
    cores = sorted(os.sched_getaffinity(0))[-2:]
    shapes = [(cores[:1], 1), (cores[1:], 1), (cores, 1), (cores, 2), (cores, 4)]
    with ExitStack() as stack:
        jobs = [stack.enter_context(frozen_job(workload, steps, *shape)) for shape in shapes]
        rows = [_ratios(*jobs) for _ in range(turns)]
    return {column: statistics.median(row[column] for row in rows) for column in rows[0]}


def _ratios(first: Job, second: Job, threaded: Job, pair: Job, crowd: Job) -> dict[str, float]:
    before, threads = first.take_turn(), threaded.take_turn()
    two, one = pair.take_turn(), (before + second.take_turn()) / 2
    with ThreadPoolExecutor() as pool:
        slower = min(pool.map(Job.take_turn, (first, second)))
    return {
        "2 separate jobs over twice 1": slower / one,
        "2 threads over 1": threads / one,
        "2 ranks over twice 1": two / one,
        "4 ranks over 2": 2 * crowd.take_turn() / two,
    }


def over_torch(workload: Workload, steps: int, options: argparse.Namespace) -> float:
    variants = [(layout, "eager") for layout in LAYOUTS]
    variants += [(layout, "compiled") for layout in options.compiled]
    ours, python = run_mpicaffe(workload, steps, cores=2, ranks=2), options.torch_python
    return (2 / ours.seconds) / max(
        ranks / run_torch(workload, steps, python, *variant, cores=2, ranks=ranks).seconds
        for variant in variants
        for ranks in (1, 2)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=net_names())
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--rounds", type=int, default=3, help="against PyTorch")
    parser.add_argument(
        "--torch-python", help="a Python with PyTorch; without it, that is left out"
    )
    add_compiled_flag(parser)
    options = parser.parse_args()
    clean_up_when_terminated()
    with tempfile.TemporaryDirectory() as folder:
        for index, name in enumerate(options.nets):
            workload = prepare(name, Path(folder))
            steps = steps_for(workload)
            figures = scaling(workload, steps // 2, options.turns)
            if options.torch_python:
                rounds = (over_torch(workload, steps, options) for _ in range(options.rounds))
                figures["2 ranks over PyTorch"] = statistics.median(rounds)
            if index == 0:
                print(f"| net | {' | '.join(figures)} |\n{'|---' * (1 + len(figures))}|")
            cells = " | ".join(f"{value:.2f}" for value in figures.values())
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
