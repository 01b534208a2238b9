"""Whole training steps on one core: mpicaffe beside PyTorch and BVLC Caffe.

The programs take turns, and each ratio is the median over the rounds. PyTorch's figure in a
round is that of its fastest variant.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runs import LAYOUTS, Result, run_caffe, run_mpicaffe, run_torch, steps_for
from workload import Workload, net_names, prepare


def contenders(
    workload: Workload, options: argparse.Namespace
) -> dict[str, Callable[[int], Result]]:
    runs = {"mpicaffe": partial(run_mpicaffe, workload, flags=[f"--engine={options.engine}"])}
    for layout in LAYOUTS:
        for mode in ("eager", "compiled")[: 1 + options.compiled]:
            runs[f"PyTorch {layout} {mode}"] = partial(
                run_torch, workload, python=options.torch_python, layout=layout, mode=mode
            )
    if options.caffe:
        runs["Caffe"] = partial(run_caffe, workload, caffe=options.caffe)
    return runs


def measure(workload: Workload, options: argparse.Namespace) -> list[dict[str, Result]]:
    runs = contenders(workload, options)
    steps = steps_for(workload)
    rounds = []
    for _ in range(options.rounds):
        results = {name: run(steps) for name, run in runs.items()}
        variants = [result for name, result in results.items() if name.startswith("PyTorch")]
        rounds.append(results | {"PyTorch": min(variants, key=lambda result: result.seconds)})
    return rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=net_names())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engine", default="tuned")
    parser.add_argument("--caffe", help="the caffe program; without it, Caffe is left out")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--compiled", action="store_true", help="try torch.compile too")
    options = parser.parse_args()

    peers = ["PyTorch", *(["Caffe"] if options.caffe else [])]
    header = ["net", "mpicaffe img/s", *(f"{peer} img/s | ratio" for peer in peers), "memory ratio"]
    print("| " + " | ".join(header) + " |\n" + "|---" * (3 + 2 * len(peers)) + "|", flush=True)
    ratios: dict[str, list[float]] = {peer: [] for peer in peers}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            workload = prepare(name, Path(folder))
            rounds = measure(workload, options)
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
