"""Whole training steps on one core: mpicaffe beside PyTorch and BVLC Caffe.

The programs take turns, and each ratio is the median over the rounds. PyTorch's figure in a
round is that of its fastest variant.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from harness.runs import (
    LAYOUTS,
    Result,
    add_compiled_flag,
    run_caffe,
    run_mpicaffe,
    run_torch,
    steps_for,
)
from harness.workload import Workload, net_names, prepare


def measure_round(workload: Workload, steps: int, options: argparse.Namespace) -> dict[str, Result]:
    torch = partial(run_torch, workload, steps, options.torch_python)
    results = {"mpicaffe": run_mpicaffe(workload, steps, flags=[f"--engine={options.engine}"])}
    results["eager"] = _fastest(torch(layout, "eager") for layout in LAYOUTS)
    if options.compiled:
        results["compiled"] = _fastest(torch(layout, "compiled") for layout in options.compiled)
    results["PyTorch"] = _fastest(
        results[mode] for mode in ("eager", "compiled") if mode in results
    )
    if options.caffe:
        results["Caffe"] = run_caffe(workload, steps, options.caffe)
    return results


def _fastest(results: Iterable[Result]) -> Result:
    return min(results, key=lambda result: result.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=net_names())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", default="tuned")
    parser.add_argument("--caffe", help="the caffe program; without it, Caffe is left out")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    add_compiled_flag(parser)
    options = parser.parse_args()

    peers = (
        ["PyTorch"]
        + ["eager", "compiled"] * bool(options.compiled)
        + ["Caffe"] * bool(options.caffe)
    )
    header = ["net", "mpicaffe img/s", *(f"{peer} img/s | ratio" for peer in peers), "memory ratio"]
    print("| " + " | ".join(header) + " |\n" + "|---" * (3 + 2 * len(peers)) + "|", flush=True)
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            workload = prepare(name, Path(folder))
            steps = steps_for(workload)
            rounds = [measure_round(workload, steps, options) for _ in range(options.rounds)]
            cells = [name, _speed(workload, rounds, "mpicaffe")]
            for peer in peers:
                ratios[peer].append(_ratio(rounds, "seconds", peer, "mpicaffe"))
                cells += [_speed(workload, rounds, peer), f"{ratios[peer][-1]:.2f}"]
            cells.append(f"{_ratio(rounds, 'peak_megabytes', 'mpicaffe', 'PyTorch'):.2f}")
            print("| " + " | ".join(cells) + " |", flush=True)
    means = [f" | {statistics.geometric_mean(ratios[peer]):.2f}" for peer in peers]
    print("| geometric mean | | " + " | ".join(means) + " | |")


def _speed(workload: Workload, rounds: list[dict[str, Result]], program: str) -> str:
    speed = workload.batch_size / statistics.median(row[program].seconds for row in rounds)
    return f"{speed:.0f}" if speed >= 100 else f"{speed:.1f}"


def _ratio(rounds: list[dict[str, Result]], field: str, above: str, below: str) -> float:
    return statistics.median(
        getattr(row[above], field) / getattr(row[below], field) for row in rounds
    )


if __name__ == "__main__":
    main()
