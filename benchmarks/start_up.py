"""Seconds from launch to the end of the first iteration, on lenet.

Each case runs a fresh copy of the package: first with no compiled kernels, and then with them.
"""

import argparse
import os
import re
import shutil
import statistics
import tempfile
from datetime import datetime
from pathlib import Path

from runs import run_pinned, train_command
from workload import Workload, prepare

import mpicaffe

_DAY = 24 * 60 * 60


def install(site: Path, *, read_only: bool) -> None:
    package = Path(mpicaffe.__file__).parent
    shutil.copytree(package, site / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    if read_only:  # permissions do not stop root, but a file in the cache folder's place does
        for folder in {source.parent for source in site.rglob("*.py")}:
            (folder / "__pycache__").touch()


def first_and_second_run(workload: Workload, ranks: int, *, read_only: bool) -> list[float]:
    train = train_command(workload.solver(0), ranks)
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
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for name in ("NUMBA_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    print("| ranks | install | first run ever, s | later runs, s |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        workload = prepare("lenet", Path(folder))
        for ranks, read_only in ((1, False), (4, False), (4, True)):
            rounds = [
                first_and_second_run(workload, ranks, read_only=read_only)
                for _ in range(options.rounds)
            ]
            first, later = map(statistics.median, zip(*rounds, strict=True))
            kind = "read-only" if read_only else "writable"
            print(f"| {ranks} | {kind} | {first:.0f} | {later:.1f} |", flush=True)


if __name__ == "__main__":
    main()
