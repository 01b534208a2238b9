"""A script that calls `solver.step(1)` and reads the loss, against `mpicaffe train`.

The two jobs take turns on one core. The ratio of speeds is the median over the turns.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from harness.contest import Variant, add_turn_flags, print_header, print_means, print_row, race
from harness.runs import run_pinned, steps_for, thread_limits
from harness.turns import clean_up_when_terminated, frozen, frozen_job
from harness.workload import Workload, add_nets_argument, prepare

SCRIPT = """
import sys
import caffe

solver = caffe.SGDSolver(sys.argv[1])
for _ in range(int(sys.argv[2])):
    solver.step(1)
    loss = float(solver.net.blobs["loss"].data)
"""


def measure(workload: Workload, options: argparse.Namespace) -> dict[str, Variant]:
    steps, core = steps_for(workload) // 2, [max(os.sched_getaffinity(0))]
    (workload.folder / "solve.py").write_text(SCRIPT)
    solver = workload.solver(steps, last=10**9)
    script = [sys.executable, "-m", "mpicaffe", "run", "solve.py", str(solver)]
    run_pinned([*script, "3"], workload.folder, 1, 1)  # a job that compiles would peak higher
    jobs = {
        "script": frozen([*script, str(10**9)], workload, steps, core, thread_limits(1)),
        "train": frozen_job(workload, steps, core, 1),
    }
    programs = {name: [Variant(name, job)] for name, job in jobs.items()}
    return race(programs, options.turns, cpu_time=options.cpu_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_nets_argument(parser, ["lenet", "resnet20", "mobilenet", "resnet50", "densenet", "fcn"])
    add_turn_flags(parser, 9)
    options = parser.parse_args()
    clean_up_when_terminated()
    print_header("net", "script's speed over train's", "script's MB", "train's MB", "ratio")
    speeds, memory = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.nets:
            script, train = measure(prepare(name, Path(folder)), options).values()
            speeds[name] = script.over(train)
            memory[name] = script.peak_megabytes / train.peak_megabytes
            peaks = (f"{job.peak_megabytes:.0f}" for job in (script, train))
            print_row(name, f"{speeds[name]:.2f}", *peaks, f"{memory[name]:.2f}")
    print_means({"speed": speeds, "memory": memory})


if __name__ == "__main__":
    main()
