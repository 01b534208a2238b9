"""Seconds from launch to the end of the first iteration, on lenet.

Each case runs a fresh copy of the package: first with no compiled kernels, and then with them.
"""

import argparse
import compileall
import os
import re
import shutil
import statistics
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from harness.runs import run_pinned, train_command
from harness.workload import Workload, prepare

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
