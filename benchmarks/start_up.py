"""Seconds from launch to the end of the first iteration, on lenet.

Each case runs a fresh copy of the package: first with no compiled kernels, and then with them.
A second table has whole jobs of one iteration on a long, shuffled list of images, on one core.
"""

import argparse
import compileall
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
from harness.runs import run_pinned, train_command
from harness.workload import NETS, Workload, definition, prepare

import mpicaffe

_DAY = 24 * 60 * 60
# Permissions stop root only once it has given up this capability.
_OBEY_PERMISSIONS = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def install(site: Path, *, read_only: bool) -> None:
    """Copy the package and compile it to bytecode, as pip does."""
    package = site / "mpicaffe"
    source = Path(mpicaffe.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(package, quiet=1)
    if read_only:
        for folder, _, _ in os.walk(package):
            os.chmod(folder, 0o555)


def first_and_second_run(workload: Workload, ranks: int, *, read_only: bool) -> list[float]:
    train = _OBEY_PERMISSIONS * (os.geteuid() == 0) + train_command(workload.solver(0), ranks)
    seconds = []
    with tempfile.TemporaryDirectory() as site:
        install(Path(site), read_only=read_only)
        settings = ["env", f"PYTHONPATH={site}", f"XDG_CACHE_HOME={site}/cache"]
        for _ in range(2):
            began, command = datetime.now(), [*settings, *train]
            log, _ = run_pinned(command, workload.folder, 2, max(1, 2 // ranks))
            (clock,) = re.findall(r"^I\d+ (\S+) .*Optimization Done", log, re.MULTILINE)
            ended = datetime.fromisoformat(f"{began.date()} {clock}")
            seconds.append((ended - began).total_seconds() % _DAY)
        if read_only and any(Path(site, "mpicaffe").rglob("*.nbc")):
            sys.exit("kernels were cached inside the install, so it was not read-only")
    return seconds


def write_listed_job(workload: Workload, lines: int) -> Path:
    """The solver of the same net on a list. Its lines are like ImageNet's, and come round again."""
    names = [f"train/n{label:08}/n{label:08}_12345.JPEG" for label in range(1000)]
    for name in names:
        (workload.folder / name).parent.mkdir(parents=True)
        cv2.imwrite(str(workload.folder / name), np.full((28, 28), 128, np.uint8))
    entries = cycle(f"{name} {label}\n" for label, name in enumerate(names))
    with open(workload.folder / "list.txt", "w") as file:
        file.writelines(islice(entries, lines))
    param = definition(workload)
    data, score = param.layer[0], param.layer[-2]
    data.type, score.inner_product_param.num_output = "ImageData", len(names)
    data.ClearField("data_param")
    listed = data.image_data_param
    listed.source, listed.batch_size, listed.shuffle = "list.txt", workload.batch_size, True
    net, solver = workload.folder / "listed.prototxt", workload.solver(0)
    net.write_text(str(param))
    solver.write_text(solver.read_text().replace(f"{NETS / workload.name}.prototxt", str(net)))
    return solver


def time_long_list(workload: Workload, options: argparse.Namespace) -> None:
    solver = write_listed_job(workload, options.lines)
    commands = {"mpicaffe": train_command(solver, 1)}
    if options.caffe:
        commands["Caffe"] = [options.caffe, "train", f"--solver={solver}"]

    def run(command: list[str]) -> tuple[float, float, float]:
        began, before = time.perf_counter(), sum(os.times()[2:4])
        _, peak = run_pinned(command, workload.folder, 1, 1)
        return time.perf_counter() - began, sum(os.times()[2:4]) - before, peak

    rounds = [list(map(run, commands.values())) for _ in range(options.rounds)]
    print(f"| {options.lines:,} lines | s | CPU s | peak MB |\n|---|---|---|---|")
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, used, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {seconds:.1f} | {used:.1f} | {peak:.0f} |")


def time_installs(workload: Workload, options: argparse.Namespace) -> None:
    print("| ranks | install | first run ever, s | later runs, s |\n|---|---|---|---|")
    for ranks, read_only in ((1, False), (4, False), (4, True)):
        rounds = [
            first_and_second_run(workload, ranks, read_only=read_only)
            for _ in range(options.rounds)
        ]
        first, later = map(statistics.median, zip(*rounds, strict=True))
        kind = "read-only" if read_only else "writable"
        print(f"| {ranks} | {kind} | {first:.0f} | {later:.1f} |", flush=True)


def main() -> None:
    tables = {"installs": time_installs, "list": time_long_list}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lines", type=int, default=10**7, help="of the list")
    parser.add_argument("--caffe", type=os.path.abspath, help="the caffe program, for the list")
    options = parser.parse_args()
    for name in ("NUMBA_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder:
        workload = prepare("lenet", Path(folder))
        for name in [options.only] if options.only else tables:
            tables[name](workload, options)
            print()


if __name__ == "__main__":
    main()
