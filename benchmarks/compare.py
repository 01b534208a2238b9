"""Whole training steps on one core: mpicaffe beside PyTorch and BVLC Caffe.

The programs stay alive and take turns on one core, and each ratio is the median over the turns.
PyTorch's figure is that of its fastest variant. Several cores each take a net of their own.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from harness.contest import (
    Variant,
    add_compiled_flag,
    add_turn_flags,
    fastest,
    print_header,
    print_means,
    print_row,
    race,
    torch_variants,
)
from harness.runs import steps_for, thread_limits
from harness.turns import clean_up_when_terminated, frozen, frozen_job
from harness.workload import Workload, add_nets_argument, prepare

_NEED_A_FORK = ("se_depthwise", "se_resnet", "se_swish", "shufflenet", "video3d")


def measure(workload: Workload, core: int, options: argparse.Namespace) -> dict[str, Variant]:
    flags = [f"--engine={options.engine}"]
    steps = steps_for(workload, flags) // 2  # which also compiles the kernels
    torch = partial(torch_variants, workload, steps, [core], options.torch_python)
    programs = {
        "mpicaffe": [Variant("mpicaffe", frozen_job(workload, steps, [core], 1, flags=flags))],
        "eager": torch(),
        "compiled": torch("compiled", options.compiled),
    }
    if options.caffe and workload.name not in _NEED_A_FORK:
        command = [options.caffe, "train", *_caffe_flags(workload, steps)]
        job = frozen(command, workload, steps, [core], thread_limits(1))
        programs["Caffe"] = [Variant("Caffe", job)]
    results = race(programs, options.turns, cpu_time=options.cpu_time)
    torch_best = fastest(results[mode] for mode in ("eager", "compiled") if mode in results)
    return results | {"PyTorch": torch_best}


def _caffe_flags(workload: Workload, steps: int) -> list[str]:
    """Caffe 1.0 takes weights only as a flag."""
    solver, text = (
        workload.folder / "caffe.prototxt",
        workload.solver(steps, last=10**9).read_text(),
    )
    solver.write_text(text.replace(f'weights: "{workload.statistics}"', ""))
    return [
        f"--solver={solver}",
        *[f"--weights={workload.statistics}"] * workload.statistics.exists(),
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_nets_argument(parser)
    add_turn_flags(parser, 7)
    parser.add_argument("--cores", type=int, default=2, help="how many nets are timed at once")
    parser.add_argument("--engine", default="tuned")
    parser.add_argument("--caffe", type=os.path.abspath, help="the caffe program, to time it too")
    parser.add_argument(
        "--torch-python", type=os.path.abspath, default=sys.executable, help="one with PyTorch"
    )
    add_compiled_flag(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    peers = ["PyTorch", *["eager", "compiled"] * bool(options.compiled)]
    peers += ["Caffe"] * bool(options.caffe)
    cores, free = sorted(os.sched_getaffinity(0))[-options.cores :], SimpleQueue[int]()
    for core in cores:
        free.put(core)

    def on_a_free_core(name: str) -> tuple[int, dict[str, Variant]]:
        core = free.get()
        os.sched_setaffinity(0, [core])  # of this thread, so that it disturbs no other net
        try:
            with tempfile.TemporaryDirectory() as folder:
                workload = prepare(name, Path(folder))
                return workload.batch_size, measure(workload, core, options)
        finally:
            free.put(core)

    clean_up_when_terminated()
    columns = [column for peer in peers for column in (f"{peer} img/s", "ratio")]
    print_header("net", "mpicaffe img/s", *columns, "memory ratio", "PyTorch's fastest")
    ratios: dict[str, dict[str, float]] = {f"over {peer}": {} for peer in peers}
    with ThreadPoolExecutor(len(cores)) as pool:
        measured = pool.map(on_a_free_core, options.nets)
        for name, (batch_size, results) in zip(options.nets, measured, strict=True):
            ours, torch = results["mpicaffe"], results["PyTorch"]
            cells = [name, _speed(batch_size, ours)]
            for peer in peers:
                if peer in results:
                    ratio = ratios[f"over {peer}"][name] = ours.over(results[peer])
                    cells += [_speed(batch_size, results[peer]), f"{ratio:.2f}"]
                else:
                    cells += ["", ""]
            print_row(*cells, f"{ours.peak_megabytes / torch.peak_megabytes:.2f}", torch.name)
    print_means(ratios)


def _speed(batch_size: int, variant: Variant) -> str:
    speed = batch_size * variant.speed
    return f"{speed:.0f}" if speed >= 100 else f"{speed:.1f}"


if __name__ == "__main__":
    main()
