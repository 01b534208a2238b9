"""Two cores: how mpicaffe's ranks and threads scale, and how they compare with PyTorch's.

The runs take turns, and each figure is the median over the rounds. PyTorch's speed in a round is
the best of two threads and two DistributedDataParallel ranks, eager in either memory layout or,
if asked for, compiled.
Two separate jobs show how much of a second core the machine really gives.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from runs import LAYOUTS, add_compiled_flag, run_mpicaffe, run_side_by_side, run_torch, steps_for
from workload import Workload, net_names, prepare


def measure(workload: Workload, steps: int, options: argparse.Namespace) -> dict[str, float]:
    def speed(cores: int, ranks: int) -> float:
        return ranks / run_mpicaffe(workload, steps, cores=cores, ranks=ranks).seconds

    one, threads, two, four = speed(1, 1), speed(2, 1), speed(2, 2), speed(2, 4)
    figures = {
        "2 separate jobs over twice 1": 1 / run_side_by_side(workload, steps) / one,
        "2 threads over 1": threads / one,
        "2 ranks over twice 1": two / (2 * one),
        "4 ranks over 2": four / two,
    }
    if python := options.torch_python:
        variants = [(layout, "eager") for layout in LAYOUTS]
        variants += [(layout, "compiled") for layout in options.compiled]
        figures["2 ranks over PyTorch"] = two / max(
            ranks / run_torch(workload, steps, python, *variant, cores=2, ranks=ranks).seconds
            for variant in variants
            for ranks in (1, 2)
        )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=net_names())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--torch-python", help="a Python with PyTorch; without it, that is left out"
    )
    add_compiled_flag(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for index, name in enumerate(options.nets):
            workload = prepare(name, Path(folder))
            steps = steps_for(workload)
            rounds = [measure(workload, steps, options) for _ in range(options.rounds)]
            columns = list(rounds[0])
            if index == 0:
                print(f"| net | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
            medians = (statistics.median(row[column] for row in rounds) for column in columns)
            print(f"| {name} | {' | '.join(f'{value:.2f}' for value in medians)} |", flush=True)


if __name__ == "__main__":
    main()
