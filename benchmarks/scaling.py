"""Two cores: how mpicaffe's ranks and threads scale, and how they compare with PyTorch's.

For the scaling, live jobs take short turns, and each figure is the median over the turns. Two
separate jobs show how much of a second core the machine really gives.

With --torch-python, two ranks take turns with PyTorch instead. Its speed is the best of two threads
and two DistributedDataParallel ranks, eager in either memory layout or, if asked for, compiled.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from harness.contest import (
    Variant,
    add_compiled_flag,
    print_header,
    print_means,
    print_row,
    race,
    torch_variants,
)
from harness.runs import steps_for
from harness.turns import Job, clean_up_when_terminated, frozen_job
from harness.workload import Workload, add_nets_argument, prepare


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


def over_torch(workload: Workload, steps: int, options: argparse.Namespace) -> tuple[float, str]:
    """The ratio of speeds, and PyTorch's fastest variant."""
    cores = sorted(os.sched_getaffinity(0))[-2:]
    torch = partial(torch_variants, workload, steps, cores, options.torch_python)
    programs = {
        "mpicaffe": [Variant("2 ranks", frozen_job(workload, steps, cores, 2), 2)],
        "PyTorch": torch() + torch("compiled", options.compiled),
    }
    ours, theirs = race(programs, options.turns or 5).values()
    return ours.over(theirs), theirs.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_nets_argument(parser)
    parser.add_argument("--turns", type=int, help="if not 15, or 5 against PyTorch")
    parser.add_argument("--torch-python", type=os.path.abspath, help="a Python with PyTorch")
    add_compiled_flag(parser)
    options = parser.parse_args()
    if options.compiled and not options.torch_python:
        parser.error("--compiled needs --torch-python")
    clean_up_when_terminated()
    ratios: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            workload, notes = prepare(name, Path(folder)), {}
            steps = steps_for(workload) // 2
            if options.torch_python:
                ratio, notes["PyTorch's fastest"] = over_torch(workload, steps, options)
                figures = {"2 ranks over PyTorch": ratio}
            else:
                figures = scaling(workload, steps, options.turns or 15)
            if not ratios:
                print_header("net", *figures, *notes)
            for column, value in figures.items():
                ratios.setdefault(column, {})[name] = value
            print_row(name, *(f"{value:.2f}" for value in figures.values()), *notes.values())
    print_means(ratios)


if __name__ == "__main__":
    main()
