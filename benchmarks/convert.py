"""convert_imageset beside BVLC Caffe's, from start to exit, on one core and on all.

The programs take turns, and each ratio is the median over the rounds. The images are made up:
photographs as smooth noise with grain, at the size of ImageNet's, and thumbnails as in CIFAR.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from harness.images import photograph
from harness.runs import run_pinned

RESIZED = ["--resize_height=256", "--resize_width=256"]
# Rows, columns, suffix, count and flags.
SETS = {
    "500x375 JPEG to 256x256": (375, 500, "jpg", 4000, RESIZED),
    "the same, stored as JPEG": (375, 500, "jpg", 4000, [*RESIZED, "--encoded"]),
    "32x32 PNG": (32, 32, "png", 50_000, []),
}
DISTINCT = 200  # images, which the files repeat


def write_images(folder: Path, height: int, width: int, suffix: str, count: int) -> None:
    random, contents = np.random.default_rng(0), []
    for _ in range(DISTINCT):
        contents.append(cv2.imencode(f".{suffix}", photograph(random, height, width))[1])
    for index in range(count):
        (folder / f"{index}.{suffix}").write_bytes(contents[index % DISTINCT])
    (folder / "list.txt").write_text("".join(f"{i}.{suffix} {i % 10}\n" for i in range(count)))


def measure(program: list[str], folder: Path, cores: int) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    began = time.perf_counter()
    _, peak = run_pinned([*program, "./", "list.txt", "database"], folder, cores, cores)
    seconds = time.perf_counter() - began
    shutil.rmtree(folder / "database")
    return seconds, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caffe", help="the caffe program, with convert_imageset beside it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the number of images")
    options = parser.parse_args()
    ours = [sys.executable, "-m", "mpicaffe", "convert_imageset"]
    theirs = [str(Path(options.caffe).absolute().with_name("convert_imageset"))]

    print("| images | cores | mpicaffe img/s | Caffe img/s | ratio | mpicaffe MB | Caffe MB |")
    print("|---" * 7 + "|", flush=True)
    for name, (height, width, suffix, count, flags) in SETS.items():
        count = round(count * options.scale)
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder), height, width, suffix, count)
            for cores in sorted({1, len(os.sched_getaffinity(0))}):
                rounds = [
                    [measure([*program, *flags], Path(folder), cores) for program in (ours, theirs)]
                    for _ in range(options.rounds)
                ]
                seconds, peaks = np.median(rounds, axis=0).T
                ratio = statistics.median(caffe[0] / mpicaffe[0] for mpicaffe, caffe in rounds)
                cells = [f"{count} of {name}", cores, *(f"{count / each:.0f}" for each in seconds)]
                cells += [f"{ratio:.2f}", *(f"{peak:.0f}" for peak in peaks)]
                print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
