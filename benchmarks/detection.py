"""Whole training steps of MobileNet-SSD on one core: mpicaffe beside SSD's Caffe.

Both read the same net and database, and decode and augment on that core too. They stay alive and
take turns, and the ratio is the median over the rounds. The images are made-up JPEGs of VOC's size,
with one to four boxes each.
"""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from harness import mobilenet_ssd
from harness.images import photograph
from harness.runs import run_pinned, thread_limits
from harness.turns import clean_up_when_terminated, frozen
from harness.workload import Workload

MPICAFFE = [sys.executable, "-m", "mpicaffe"]
IMAGES, HEIGHT, WIDTH = 120, 375, 500
SOLVER = """net: "net.prototxt" solver_mode: CPU snapshot_after_train: false random_seed: 1
type: "RMSProp" lr_policy: "fixed" base_lr: 0.0005 weight_decay: 0.00005 max_iter: 1000000
"""


def write_database(folder: Path) -> None:
    random, size = np.random.default_rng(0), np.array([WIDTH, HEIGHT])
    for index in range(IMAGES):
        cv2.imwrite(str(folder / f"{index}.jpg"), photograph(random, HEIGHT, WIDTH))
        sides = random.uniform(0.1, 0.8, (random.integers(1, 5), 2)) * size
        near = random.random(sides.shape) * (size - sides)
        labels = random.integers(1, mobilenet_ssd.CLASSES, len(sides))
        np.savetxt(folder / f"{index}.txt", np.column_stack([labels, near, near + sides]), "%d")
    (folder / "list.txt").write_text("".join(f"{i}.jpg {i}.txt\n" for i in range(IMAGES)))
    flags = ["--anno_type=detection", "--label_type=txt", "--encoded"]
    run_pinned([*MPICAFFE, "convert_annoset", *flags, "./", "list.txt", "database"], folder, 1, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--caffe", help="the caffe program of SSD's fork; without it, no ratio")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=24)
    options = parser.parse_args()
    # Each program's command, and the steps in its turn, so that the turns are about as long.
    programs = {"mpicaffe": (MPICAFFE, 3)}
    if options.caffe:
        programs["SSD's Caffe"] = ([str(Path(options.caffe).absolute())], 1)

    clean_up_when_terminated()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workload = Workload("mobilenet_ssd", folder, options.batch_size)
        write_database(folder)
        net = mobilenet_ssd.definition("database", workload.batch_size)
        (folder / "net.prototxt").write_text(net)
        jobs, core = [], [max(os.sched_getaffinity(0))]
        for program, steps in programs.values():
            solver = folder / f"solver{len(jobs)}.prototxt"
            solver.write_text(f"{SOLVER} display: {steps}")
            command = [*program, "train", f"--solver={solver}"]
            job = frozen(command, workload, steps, core, thread_limits(1))
            jobs.append(stack.enter_context(job))
        rounds = [[job.take_turn() for job in jobs] for _ in range(options.rounds)]

        print("| program | img/s | mpicaffe's speed over it | least and most | peak MB |")
        print("|---" * 5 + "|")
        for index, (name, job) in enumerate(zip(programs, jobs, strict=True)):
            speed = workload.batch_size * statistics.median(turns[index] for turns in rounds)
            ratios = [turns[0] / turns[index] for turns in rounds]
            print(
                f"| {name} | {speed:.2f} | {statistics.median(ratios):.2f} "
                f"| {min(ratios):.2f} to {max(ratios):.2f} | {job.peak_megabytes():.0f} |"
            )


if __name__ == "__main__":
    main()
